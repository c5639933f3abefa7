"""Puts float layers in half precision or in bfloat16, and converts only where they meet what stays in float32.

Convolutions and the matrix products between them multiply halves, and what only moves their operands moves halves.
Everything else computes in float32 between conversions, which later fuse into it. So reductions, normalisations and
softmax keep their range, and so does all that follows the last convolution, such as a detector's decoding.

bfloat16 is only for what convolutions and attention multiply, and for what moves those. In both types, a recurrent
layer has narrow weights, and keeps its states in float32.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.op import Movement, Op
from tnncc.ir.rewrite import Rewriter, Trace, apply_patterns, pattern
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.ir.types import DTYPES, DType, Shape
from tnncc.passes.decompose import expand_composite
from tnncc.passes.manager import Context, graph_pass


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(DTYPES[dtype]).max)


@dataclass(frozen=True)
class _Policy:
    """Where one 16-bit type is used."""

    suits: Callable[[ops.Conv, Shape], bool]  # a convolution with weights of this shape
    conv_operands: int  # how many of a convolution's are narrow. A bias is not, if it starts a float32 sum
    always: tuple[type[Op], ...] = ()  # besides convolutions
    between: tuple[type[Op], ...] = ()  # those that are narrow between two narrow layers
    blends: tuple[type[Op], ...] = ()  # those that are narrow if they feed a narrow layer, as moves always are
    unfuses_attention: bool = False  # so that its two products can be narrow, which its own kernel's cannot

    def data(self, node: Value) -> tuple[Value, ...]:
        """The operands that would be narrow, as against indices, tables and masks."""
        if isinstance(node.op, ops.Conv):
            return node.operands[: self.conv_operands]
        if isinstance(node.op, ops.Attention):
            return node.operands[:3]
        only_first = isinstance(node.op, ops.Resample | ops.Gather | ops.Pool | ops.Recurrent)
        return node.operands[:1] if only_first else node.operands


def _has_short_depthwise_sums(conv: ops.Conv, weights: Shape) -> bool:
    """A depthwise kernel has no float32 totals to gather a long sum in."""
    return weights[1] != 1 or math.prod(weights[2:]) <= LONGEST_HALF_SUM


def _has_channel_pairs(conv: ops.Conv, weights: Shape) -> bool:
    """bfloat16 multiplies faster only on those. A depthwise layer gains from its smaller operands."""
    return weights[1] > 1 or conv.is_depthwise(weights)


_POLICIES: dict[DType, _Policy] = {
    "f16": _Policy(
        _has_short_depthwise_sums,
        conv_operands=3,
        between=(ops.MatMul, ops.AveragePool),
        blends=(ops.Resample,),
        unfuses_attention=True,
    ),
    "bf16": _Policy(_has_channel_pairs, conv_operands=2, always=(ops.Attention,)),
}


def _is_excluded(node: Value, exclude: frozenset[str]) -> bool:
    return not exclude.isdisjoint((node.name, *node.layers))


def half_layers(graph: Graph, exclude: frozenset[str], dtype: DType) -> set[Value]:
    """The nodes whose operands become `dtype`."""
    policy = _POLICIES[dtype]

    def may(node: Value, *kinds: type) -> bool:
        if not isinstance(node.op, kinds) or getattr(node.op, "epilogue", None) or _is_excluded(node, exclude):
            return False
        constants = (x.data for x in policy.data(node) if x.is_constant)
        is_float = all(x.type.dtype == "f32" for x in policy.data(node))
        return is_float and all(np.abs(x).max(initial=0) <= largest(dtype) for x in constants)

    chosen = {node for node in graph if may(node, ops.Conv) and policy.suits(node.op, node.operands[1].shape)}
    chosen |= {node for node in graph if may(node, ops.Recurrent) and node.operands[0].is_constant}
    chosen |= {node for node in graph if may(node, *policy.always)}
    after = graph.downstream(chosen)
    between = after & graph.upstream(chosen)
    for node in reversed(graph.computed()):
        if node in between and may(node, *policy.between):
            chosen.add(node)
        feeds = any(user in chosen and node in policy.data(user) for user in node.users)
        if feeds and node in after and not node.is_output and may(node, Movement, ops.MaxPool, *policy.blends):
            chosen.add(node)
    return chosen


def _unfuse_attention(graph: Graph, exclude: frozenset[str], dtype: DType, trace: Trace | None) -> None:
    """Only where its products will be narrow."""
    chosen = half_layers(graph, exclude, dtype)
    between = graph.downstream(chosen) & graph.upstream(chosen)
    wanted = {node for node in between if isinstance(node.op, ops.Attention) and not _is_excluded(node, exclude)}

    @pattern(ops.Attention)
    def unfuse(node: Node[ops.Attention], rw: Rewriter) -> None:
        if node in wanted:
            rw.replace(node, node.op.unfused(rw, *node.operands))

    if wanted:
        apply_patterns(graph, [unfuse, expand_composite], trace)


@graph_pass("lower-precision")
def lower_precision(graph: Graph, context: Context) -> None:
    """Put convolutions, and the values between them, in 16 bits, if that is asked for and the target has it."""
    dtype, exclude = context.precision, context.scheme.exclude
    if dtype not in _POLICIES or not context.core.isa.multiplies(dtype):
        return
    policy = _POLICIES[dtype]
    if policy.unfuses_attention:
        _unfuse_attention(graph, exclude, dtype, context.trace)
    chosen, rw = half_layers(graph, exclude, dtype), Rewriter(graph)
    after = graph.downstream(chosen)
    halves: dict[Value, Value] = {}

    def half(x: Value) -> Value:
        if x not in halves:
            rw.focus(x)
            halves[x] = rw(ops.Convert(dtype), x)  # type: ignore[arg-type]
        return halves[x]

    # A value that is stored as halves anyway is not stored in float32 too.
    shared = {x for node in chosen for x in policy.data(node) if x in after}
    for node in graph.computed():
        data = [half(x) for x in policy.data(node)] if node in chosen else []
        others, keeps = node.operands[len(data) :], _is_excluded(node, exclude)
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
