"""Puts float layers in half precision, and converts only where they meet what stays in float32.

Convolutions and the matrix products between them multiply halves, and what only moves their operands moves halves.
Everything else computes in float32 between conversions, which later fuse into it. So reductions, normalisations and
softmax keep their range, and so does all that follows the last convolution, such as a detector's decoding.
"""

import math

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Movement
from tnncc.ir.rewrite import Rewriter
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.passes.manager import Context, graph_pass

LARGEST_HALF = float(np.finfo(np.float16).max)


def _data(node: Value) -> tuple[Value, ...]:
    """The operands that would be halves, as against indices and tables."""
    return node.operands[:1] if isinstance(node.op, ops.Resample | ops.Gather | ops.Pool) else node.operands


def _is_long_depthwise(conv: Value) -> bool:
    """Its kernel has no float32 totals to gather a long sum in."""
    _, channels, *kernel = conv.operands[1].shape
    return channels == 1 and math.prod(kernel) > LONGEST_HALF_SUM


def half_layers(graph: Graph, exclude: frozenset[str]) -> set[Value]:
    """The nodes whose operands become halves."""

    def may(node: Value, *kinds: type) -> bool:
        if not isinstance(node.op, kinds) or getattr(node.op, "epilogue", None):
            return False
        constants = (x.data for x in _data(node) if x.is_constant)
        is_float = all(x.type.dtype == "f32" for x in _data(node))
        is_excluded = not exclude.isdisjoint((node.name, *node.layers))
        return is_float and not is_excluded and all(np.abs(data).max() <= LARGEST_HALF for data in constants)

    chosen = {node for node in graph if may(node, ops.Conv) and not _is_long_depthwise(node)}
    after = graph.downstream(chosen)
    between = after & graph.upstream(chosen)
    for node in reversed(graph.computed()):
        if node in between and may(node, ops.MatMul, ops.AveragePool):
            chosen.add(node)
        feeds = node in after and not node.is_output and any(user in chosen for user in node.users)
        if feeds and may(node, Movement, ops.MaxPool, ops.Resample):
            chosen.add(node)
    return chosen


@graph_pass("lower-precision")
def lower_precision(graph: Graph, context: Context) -> None:
    """Put convolutions, and the values between them, in half precision, if that is asked for and the target has it."""
    if context.precision == "f32" or context.precision not in context.core.isa.vectors:
        return
    exclude, rw = context.scheme.exclude, Rewriter(graph)
    chosen = half_layers(graph, exclude)
    after = graph.downstream(chosen)
    halves: dict[Value, Value] = {}

    def half(x: Value) -> Value:
        if x not in halves:
            rw.focus(x)
            halves[x] = rw(ops.Convert("f16"), x)
        return halves[x]

    # A value that is stored as halves anyway is not stored in float32 too.
    shared = {x for node in chosen for x in _data(node) if x in after}
    for node in graph.computed():
        if node in chosen:
            graph.set_operands(node, [half(x) if x in _data(node) else x for x in node.operands])
            node.known_type = node.op.result_type(node.operand_types).bare
            if node.type.dtype == "f16":
                halves[node] = node
            continue
        keeps = not exclude.isdisjoint((node.name, *node.layers))
        narrow = {
            x: half(x) for x in node.operands if (x.type.dtype == "f16" and x in chosen) or (x in shared and not keeps)
        }
        rw.focus(node)  # each reader has a conversion of its own, so that it can fuse
        widened = {x: rw(ops.Convert("f32"), value) for x, value in narrow.items()}
        graph.set_operands(node, [widened.get(x, x) for x in node.operands])
    for name, y in graph.outputs.items():
        if halves.get(y) is y:
            rw.focus(y)
            graph.outputs[name] = rw(ops.Convert("f32"), y)
    for node in graph:
        graph.erase_if_dead(node)
