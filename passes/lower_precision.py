"""Puts float layers in half precision or in bfloat16, and converts only where they meet what stays in float32.

Convolutions and the matrix products between them multiply halves, and what only moves their operands moves halves.
Everything else computes in float32 between conversions, which later fuse into it. So reductions, normalisations and
softmax keep their range, and so does all that follows the last convolution, such as a detector's decoding.

bfloat16 is only for what is multiplied, where that is no slower, and for what moves it. In both types, a recurrent
layer has narrow weights, and keeps its states in float32.

With no precision asked for, only the products that the quantizer marked become bfloat16.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.op import Input, Movement, Op
from tnncc.ir.rewrite import Rewriter, apply_patterns, pattern
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, DType
from tnncc.passes.decompose import expand_composite
from tnncc.passes.manager import Context, graph_pass
from tnncc.schedules import products
from tnncc.schedules.problem import Problem
from tnncc.schedules.search import least_cycles
from tnncc.targets.isa import Core


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(DTYPES[dtype]).max)


@dataclass(frozen=True)
class _Policy:
    """Where one 16-bit type is used."""

    suits: Callable[[Value, Core], bool]  # whether a layer that multiplies should be narrow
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


def _has_short_sums(node: Value, core: Core) -> bool:
    """A depthwise kernel has no float32 totals to gather a long sum in."""
    if not isinstance(node.op, ops.Conv):
        return True
    weights = node.operands[1].shape
    return weights[1] != 1 or math.prod(weights[2:]) <= LONGEST_HALF_SUM


def _is_from_a_cache(x: Value) -> bool:
    """Whether any of it is an input whose length varies."""
    if isinstance(x.op, Movement):
        return any(map(_is_from_a_cache, x.operands))
    return isinstance(x.op, Input) and x.type.rank == 4 and is_symbolic(x.shape[2])


def _is_no_slower_in_bfloat(node: Value, core: Core) -> bool:
    if isinstance(node.op, ops.MatMul):
        left = node.operands[0].type
        return products.repays_packing(left, node.type) and products.can_pack(left)
    if isinstance(node.op, ops.Attention):
        # With few queries, or with a decoder's cache, converting the keys and values takes longer than using them.
        return typical(node.shape[-2]) > products.few_queries(core) and not _is_from_a_cache(node.operands[1])
    if not isinstance(node.op, ops.Conv):
        return True
    if (weights := node.operands[1].shape)[1] == 1:  # with no pairs to multiply, it can only gain from smaller images
        return node.op.is_depthwise(weights)
    problem = Problem.of(node.op, node.operand_types, node.type)
    return least_cycles(core, replace(problem, dtype="bf16")) <= least_cycles(core, problem)


_POLICIES: dict[DType, _Policy] = {
    "f16": _Policy(
        _has_short_sums,
        conv_operands=3,
        between=(ops.MatMul, ops.AveragePool),
        blends=(ops.Resample,),
        unfuses_attention=True,
    ),
    "bf16": _Policy(_is_no_slower_in_bfloat, conv_operands=2, always=(ops.Attention,), between=(ops.MatMul,)),
}


def _is_excluded(node: Value, exclude: frozenset[str]) -> bool:
    return not exclude.isdisjoint((node.name, *node.layers))


def tolerates_bfloat(node: Value) -> bool:
    return isinstance(node.op, ops.MatMul | ops.Attention) and node.op.tolerates_bfloat


def _narrow_type(context: Context) -> DType:
    """Where no 16-bit type is asked for, bfloat16 is still used for the products that tolerate it."""
    return "bf16" if context.precision == "f32" else context.precision


def half_layers(graph: Graph, context: Context) -> set[Value]:
    """The nodes whose operands become 16-bit floats."""
    dtype, exclude = _narrow_type(context), context.scheme.exclude
    policy = _POLICIES[dtype]

    def may(node: Value, *kinds: type) -> bool:
        if not isinstance(node.op, kinds) or getattr(node.op, "epilogue", None) or _is_excluded(node, exclude):
            return False
        constants = (x.data for x in policy.data(node) if x.is_constant)
        is_float = all(x.type.dtype == "f32" for x in policy.data(node))
        fits = is_float and all(np.abs(x).max(initial=0) <= largest(dtype) for x in constants)
        return fits and policy.suits(node, context.core)

    chosen = {node for node in graph if dtype == "bf16" and tolerates_bfloat(node) and may(node, Op)}
    is_asked_for = context.precision == dtype
    if is_asked_for:
        chosen |= {node for node in graph if may(node, ops.Conv, *policy.always)}
        chosen |= {node for node in graph if may(node, ops.Recurrent) and node.operands[0].is_constant}
    after = graph.downstream(chosen)
    between = after & graph.upstream(chosen) if is_asked_for else set()
    for node in reversed(graph.computed()):
        if node in between and may(node, *policy.between):
            chosen.add(node)
        feeds = any(user in chosen and node in policy.data(user) for user in node.users)
        if feeds and node in after and not node.is_output and may(node, Movement, ops.MaxPool, *policy.blends):
            chosen.add(node)
    return chosen


def _unfuse_attention(graph: Graph, context: Context) -> None:
    """Only where its products will be narrow."""
    chosen, exclude = half_layers(graph, context), context.scheme.exclude
    between = graph.downstream(chosen) & graph.upstream(chosen)
    wanted = {node for node in between if isinstance(node.op, ops.Attention) and not _is_excluded(node, exclude)}

    @pattern(ops.Attention)
    def unfuse(node: Node[ops.Attention], rw: Rewriter) -> None:
        if node in wanted:
            rw.replace(node, node.op.unfused(rw, *node.operands))

    if wanted:
        apply_patterns(graph, [unfuse, expand_composite], context.trace)


def _is_only_narrowed(node: Value) -> bool:
    """Whether nothing reads it but through a conversion to 16 bits."""

    def narrows(user: Value) -> bool:
        return isinstance(user.op, ops.Convert) or (isinstance(user.op, Movement) and _is_only_narrowed(user))

    return not node.is_output and all(map(narrows, node.users))


@graph_pass("lower-precision")
def lower_precision(graph: Graph, context: Context) -> None:
    """Put convolutions, and the values between them, in 16 bits, if that is asked for and the target has it."""
    dtype, exclude = _narrow_type(context), context.scheme.exclude
    if not context.core.isa.multiplies(dtype):
        return
    policy = _POLICIES[dtype]
    if policy.unfuses_attention:
        _unfuse_attention(graph, context)
    if not (chosen := half_layers(graph, context)):
        return
    rw = Rewriter(graph)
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
    for node in graph:
        if node.op == ops.Gelu() and _is_only_narrowed(node):
            node.op = ops.RoughGelu()
