"""Puts float layers in half precision or in bfloat16, and converts only where they meet what stays in float32.

Convolutions and the matrix products between them multiply halves, and what only moves their operands moves halves.
Everything else computes in float32 between conversions, which later fuse into it. So reductions, normalisations and
softmax keep their range, and so does all that follows the last convolution, such as a detector's decoding.

bfloat16 is only for what convolutions and attention multiply, and for what moves those.
"""

import math

import ml_dtypes
import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Movement
from tnncc.ir.rewrite import Rewriter
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.ir.types import DTYPES, DType
from tnncc.passes.manager import Context, graph_pass


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(DTYPES[dtype]).max)


def _data(node: Value, dtype: DType) -> tuple[Value, ...]:
    """The operands that would be narrow, as against indices, tables, and a bias that starts a float32 sum."""
    if isinstance(node.op, ops.Conv) and dtype == "bf16":
        return node.operands[:2]
    if isinstance(node.op, ops.Attention):
        return node.operands[:3]
    return node.operands[:1] if isinstance(node.op, ops.Resample | ops.Gather | ops.Pool) else node.operands


def _suits(conv: Value, dtype: DType) -> bool:
    """A depthwise kernel has no float32 totals to gather a long sum in, and bfloat16 gains only on channel pairs."""
    _, channels, *kernel = shape = conv.operands[1].shape
    if dtype == "bf16":
        return channels > 1 or conv.op.is_depthwise(shape)
    return channels != 1 or math.prod(kernel) <= LONGEST_HALF_SUM


def half_layers(graph: Graph, exclude: frozenset[str], dtype: DType) -> set[Value]:
    """The nodes whose operands become `dtype`."""

    def may(node: Value, *kinds: type) -> bool:
        if not isinstance(node.op, kinds) or getattr(node.op, "epilogue", None):
            return False
        constants = (x.data for x in _data(node, dtype) if x.is_constant)
        is_float = all(x.type.dtype == "f32" for x in _data(node, dtype))
        is_excluded = not exclude.isdisjoint((node.name, *node.layers))
        return is_float and not is_excluded and all(np.abs(x).max(initial=0) <= largest(dtype) for x in constants)

    chosen = {node for node in graph if may(node, ops.Conv) and _suits(node, dtype)}
    chosen |= {node for node in graph if dtype == "bf16" and may(node, ops.Attention)}
    products, blends = ((ops.MatMul, ops.AveragePool), (ops.Resample,)) if dtype == "f16" else ((), ())
    after = graph.downstream(chosen)
    between = after & graph.upstream(chosen)
    for node in reversed(graph.computed()):
        if node in between and may(node, *products):
            chosen.add(node)
        feeds = any(user in chosen and node in _data(user, dtype) for user in node.users)
        if feeds and node in after and not node.is_output and may(node, Movement, ops.MaxPool, *blends):
            chosen.add(node)
    return chosen


@graph_pass("lower-precision")
def lower_precision(graph: Graph, context: Context) -> None:
    """Put convolutions, and the values between them, in 16 bits, if that is asked for and the target has it."""
    if (dtype := context.precision) == "f32" or not context.core.isa.multiplies(dtype):
        return
    exclude, rw = context.scheme.exclude, Rewriter(graph)
    chosen = half_layers(graph, exclude, dtype)
    after = graph.downstream(chosen)
    halves: dict[Value, Value] = {}

    def half(x: Value) -> Value:
        if x not in halves:
            rw.focus(x)
            halves[x] = rw(ops.Convert(dtype), x)  # type: ignore[arg-type]
        return halves[x]

    # A value that is stored as halves anyway is not stored in float32 too.
    shared = {x for node in chosen for x in _data(node, dtype) if x in after}
    for node in graph.computed():
        data = [half(x) for x in _data(node, dtype)] if node in chosen else []
        others, keeps = node.operands[len(data) :], not exclude.isdisjoint((node.name, *node.layers))
        narrow = {x: half(x) for x in others if (x.type.dtype == dtype and x in chosen) or (x in shared and not keeps)}
        rw.focus(node)  # each reader has a conversion of its own, so that it can fuse
        widened = {x: rw(ops.Convert("f32"), value) for x, value in narrow.items()}
        graph.set_operands(node, [*data, *(widened.get(x, x) for x in others)])
        if node in chosen:
            node.known_type = node.op.result_type(node.operand_types).bare
            if node.type.dtype == dtype:
                halves[node] = node
    for name, y in graph.outputs.items():
        if halves.get(y) is y:
            rw.focus(y)
            graph.outputs[name] = rw(ops.Convert("f32"), y)
    for node in graph:
        graph.erase_if_dead(node)
