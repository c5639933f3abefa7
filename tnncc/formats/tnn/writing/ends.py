"""Gives a graph the inputs and outputs that TNN can run."""

from tnncc.formats.tnn.writing.draft import STORED
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph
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


def compute_constant_outputs(graph: Graph) -> None:
    """TNN crashes on an output that it folds away, so each is joined to an input's first element and cut off again."""
    b = Builder(graph)
    for name, y in list(graph.outputs.items()):
        if not (y.is_constant and graph.inputs) or y.type.is_quantized:
            continue
        b.stem, x, dtype = name, graph.inputs[0], STORED[y.type.dtype]
        first = ops.take(b, ops.reshape(b, b(ops.Cast(dtype), x), [1, -1]), {1: range(1)})
        joined = b(ops.Concat(1), y.data.astype(DTYPES[dtype]).reshape(1, -1), first)
        graph.outputs[name] = ops.reshape(b, ops.take(b, joined, {1: range(y.type.size)}), y.shape)
