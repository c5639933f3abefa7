"""Gives a graph the inputs and outputs that TNN can run."""

from tnncc.formats.tnn.writing.draft import STORED
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import DTYPES, DType, TensorType


def dtype_at_ends(dtype: DType) -> DType:
    """TNN takes any int8 input or output for a quantized one, and crashes for want of its scale."""
    return "i32" if STORED[dtype] == "i8" else STORED[dtype]


def _needs_widening(end: TensorType) -> bool:
    return dtype_at_ends(end.dtype) != STORED[end.dtype] and not end.is_quantized


def widen_byte_ends(graph: Graph) -> None:
    b = Builder(graph)
    for name, y in list(graph.outputs.items()):
        if _needs_widening(y.type):
            b.stem = name
            graph.outputs[name] = b(ops.Cast("i32"), y)
    for x in graph.inputs:
        if _needs_widening(x.type):
            dtype, users = x.type.dtype, list(x.users)
            b.stem, b.near = x.name, x
            x.known_type = x.type.replace(dtype="i32")
            graph.replace_uses(x, b(ops.Cast(dtype), x), users)


def computed_from(b: Builder, constant: Value, x: Value) -> Value:
    """The same numbers, which TNN cannot fold: they are joined to the first element of `x`, and cut off again."""
    dtype = STORED[constant.type.dtype]
    first = ops.take(b, ops.reshape(b, b(ops.Cast(dtype), x), [1, -1]), {1: range(1)})
    joined = b(ops.Concat(1), constant.data.astype(DTYPES[dtype]).reshape(1, -1), first)
    return ops.reshape(b, ops.take(b, joined, {1: range(constant.type.size)}), constant.shape)


def compute_constant_outputs(graph: Graph) -> None:
    """TNN crashes on an output that it folds away."""
    b = Builder(graph)
    for name, y in list(graph.outputs.items()):
        if y.is_constant and graph.inputs and not y.type.is_quantized:
            b.stem = name
            graph.outputs[name] = computed_from(b, y, graph.inputs[0])
