"""Exporters spell one thing in many ways. These rules pick one spelling, so that later passes need know only it."""

import math
import operator

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import least
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.sizes import sizes_in
from tnncc.passes.manager import pattern_pass


def scalar(node: Value) -> float | None:
    """The second operand of a float op, if it is one number that does not change the shape."""
    x, other = node.operands
    is_scalar = other.is_constant and other.type.size == 1 and other.type.dtype == "f32" and x.shape == node.shape
    return other.data.item() if is_scalar else None


@pattern(ops.Add, ops.Mul, ops.Maximum, ops.Minimum)
def constant_to_the_right(node: Value, rw: Rewriter) -> None:
    left, right = node.operands
    if left.is_constant and not right.is_constant:
        rw.replace(node, rw(node.op, right, left))


@pattern(ops.Reshape, ops.Broadcast, ops.Cast, ops.Retag, ops.Pad, ops.Concat, ops.Transpose, ops.Slice)
def drop_identity(node: Value, rw: Rewriter) -> None:
    op, x = node.op, node.operands[0]
    reorders = isinstance(op, ops.Transpose) and list(op.order) != sorted(op.order)
    if x.type.bare == node.type.bare and not reorders and min(getattr(op, "step", ()), default=1) > 0:
        rw.replace(node, x)


@pattern(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow)
def drop_neutral_operand(node: Value, rw: Rewriter) -> None:
    """Exporters leave whole arrays of these, such as a mask that hides nothing."""
    (x, other), neutral = node.operands, 0 if isinstance(node.op, ops.Add | ops.Sub) else 1
    if other.is_constant and x.type.bare == node.type.bare and (other.data == neutral).all():
        rw.replace(node, x)


@pattern(ops.Reshape, ops.Retag)
def skip_overwritten(node: Value, rw: Rewriter) -> None:
    """reshape(reshape(x)) -> reshape(x), and the same for retag"""
    if inner := node.operands[0].produced_by(type(node.op)):
        rw.replace(node, rw(node.op, *inner.operands))


@pattern(ops.Transpose)
def compose_transposes(node: Node[ops.Transpose], rw: Rewriter) -> None:
    if inner := node.operands[0].produced_by(ops.Transpose):
        rw.replace(node, rw(ops.Transpose(tuple(inner.op.order[axis] for axis in node.op.order)), *inner.operands))


@pattern(ops.Cast)
def skip_round_trip_through_integers(node: Node[ops.Cast], rw: Rewriter) -> None:
    """f32(i32(round(x))) -> round(x)"""
    inner = node.operands[0].produced_by(ops.Cast)
    if inner and (node.op.to, inner.op.to) == ("f32", "i32") and isinstance(inner.operands[0].op, ops.Round):
        rw.replace(node, inner.operands[0])


@pattern(ops.Maximum, ops.Minimum)
def bound_to_clip(node: Value, rw: Rewriter) -> None:
    if (bound := scalar(node)) is not None and not math.isnan(bound):
        clip = ops.Clip(low=bound) if isinstance(node.op, ops.Maximum) else ops.Clip(high=bound)
        rw.replace(node, rw(clip, node.operands[0]))


@pattern(ops.Clip)
def simplify_clip(node: Node[ops.Clip], rw: Rewriter) -> None:
    (x,), low, high = node.operands, node.op.low, node.op.high
    if (low, high) == (0, math.inf):
        rw.replace(node, rw(ops.Relu(), x))
    elif isinstance(x.op, ops.Relu | ops.Clip) and x.only_user:
        inner = x.op if isinstance(x.op, ops.Clip) else ops.Clip(0)
        low, high = (min(max(bound, low), high) for bound in (inner.low, inner.high))
        rw.absorb(x)
        rw.replace(node, rw(ops.Clip(low, high), *x.operands))


@pattern(ops.Pow)
def small_power(node: Value, rw: Rewriter) -> None:
    x, exponent = node.operands[0], scalar(node)
    if exponent in (2, 3):
        square = rw(ops.Mul(), x, x)
        rw.replace(node, square if exponent == 2 else rw(ops.Mul(), square, x))
    elif exponent == -0.75:  # nearly every LRN's
        root = rw(ops.Sqrt(), x)
        rw.replace(node, rw(ops.Div(), 1.0, rw(ops.Mul(), root, rw(ops.Sqrt(), root))))
    elif exponent in (0.5, -0.5, -1):
        base = x if exponent == -1 else rw(ops.Sqrt(), x)
        rw.replace(node, base if exponent == 0.5 else rw(ops.Div(), 1.0, base))


@pattern(ops.Mul)
def gated_activation(node: Value, rw: Rewriter) -> None:
    """x * sigmoid(x) -> silu(x), and x * hard_sigmoid(x) -> hard_swish(x)"""
    for x, gate in (node.operands, node.operands[::-1]):
        if type(gate.op) in (ops.Sigmoid, ops.HardSigmoid) and gate.operands[0] is x:
            rw.absorb(gate)
            op = ops.Silu() if isinstance(gate.op, ops.Sigmoid) else ops.HardSwish(gate.op.alpha, gate.op.beta)
            return rw.replace(node, rw(op, x))


def _shifted_relu6(node: Value) -> Value | None:
    """x, if `node` is clip(x + 3, 0, 6)."""
    add = node.op == ops.Clip(0, 6) and node.operands[0].produced_by(ops.Add)
    return add.operands[0] if add and scalar(add) == 3 else None


@pattern(ops.Mul, ops.Div)
def spelled_out_hard_activation(node: Value, rw: Rewriter) -> None:
    """relu6(x + 3) / 6 -> hard_sigmoid(x), and x * relu6(x + 3) / 6 -> hard_swish(x)"""
    inner, sixth = node.operands[0], 1 / 6 if isinstance(node.op, ops.Mul) else 6
    if not math.isclose(scalar(node) or 0, sixth, rel_tol=1e-6):
        return
    if source := _shifted_relu6(inner):
        rw.absorb(inner)
        return rw.replace(node, rw(ops.HardSigmoid(), source))
    if not isinstance(inner.op, ops.Mul):
        return
    for x, gate in (inner.operands, inner.operands[::-1]):
        if _shifted_relu6(gate) is x:
            rw.absorb(gate, inner)
            return rw.replace(node, rw(ops.HardSwish(), x))


def _reduced_axis(total: Value, kind: str, x: Value) -> int | None:
    """The axis, if `total` is that reduction of `x` along one."""
    op = total.op
    plain = isinstance(op, ops.Reduce) and len(op.axes) == 1 and op == ops.Reduce(kind, op.axes)  # type: ignore[arg-type]
    return op.axes[0] if plain and total.operands[0] is x else None


@pattern(ops.Sub)
def spelled_out_log_softmax(node: Value, rw: Rewriter) -> None:
    """s - log(sum(exp(s))) with s = x - max(x) -> log_softmax(x), which keeps the smallest results accurate"""
    shifted, log = node.operands
    if not (isinstance(shifted.op, ops.Sub) and isinstance(log.op, ops.Log) and log.operands[0].is_computed):
        return
    (x, peak), (total,) = shifted.operands, log.operands
    powers, axis = total.operands[0], _reduced_axis(peak, "max", x)
    if axis is not None and powers.op == ops.Exp() and powers.operands[0] is shifted:  # noqa: SIM102
        if _reduced_axis(total, "sum", powers) == axis:
            rw.absorb(peak, shifted, powers, total, log)
            rw.replace(node, rw(ops.Softmax(axis, log=True), x))


@pattern(ops.Conv, ops.AveragePool)
def absorb_zero_padding(node: Value, rw: Rewriter) -> None:
    op, (source, *others) = node.op, node.operands
    if not (pad := source.produced_by(ops.Pad)):
        return
    spatial = pad.type.rank == 4 and not any(pad.op.before[:2] + pad.op.after[:2]) and not sizes_in(pad.op)
    if not spatial or (pad.op.mode, pad.op.value, pad.type.dtype) != ("constant", 0, "f32"):
        return rw.decline("the padding is not zeros round an image")
    if isinstance(op, ops.AveragePool):
        if any(op.pads) and not op.count_pads:
            return rw.decline("the average counts one padding and not the other")
        op = op.replace(count_pads=True)
    pads = tuple(map(operator.add, op.pads, pad.op.before[2:] + pad.op.after[2:]))
    rw.absorb(pad)
    rw.replace(node, rw(op.replace(pads=pads), *pad.operands, *others))


def _fits_window(x: Value) -> bool:
    return all(0 < least(extent) <= 4096 for extent in x.shape[2:])


@pattern(ops.Statistic)
def spatial_mean_to_pool(node: Node[ops.Statistic], rw: Rewriter) -> None:
    (x,) = node.operands
    if (node.op.kind, node.op.axes, x.type.rank) == ("mean", (2, 3), 4) and _fits_window(x):
        rw.replace(node, rw(ops.AveragePool((x.shape[2], x.shape[3])), x))


@pattern(ops.MatMul)
def matmul_to_dense(node: Value, rw: Rewriter) -> None:
    x, weights = node.operands
    if not weights.is_constant or math.prod(weights.shape[:-2]) > 1:
        return rw.decline("the right operand is not one constant matrix")
    depth, filters = weights.shape[-2:]
    weights = rw(ops.Transpose((1, 0)), ops.reshape(rw, weights, (depth, filters)))
    y = rw(ops.Dense(), ops.reshape(rw, x, (-1, depth)), weights, np.zeros(filters, np.float32))
    rw.replace(node, ops.reshape(rw, y, node.shape))


@pattern(ops.RecurInPanels)
def upgrade_stored_op(node: Node[ops.RecurInPanels], rw: Rewriter) -> None:
    rw.replace(node, node.op.upgrade(rw, *node.operands))


canonicalize = pattern_pass(
    "canonicalize",
    "Drop ops that do nothing, and give each common idiom one spelling.",
    [
        upgrade_stored_op,
        constant_to_the_right,
        drop_identity,
        drop_neutral_operand,
        skip_overwritten,
        compose_transposes,
        skip_round_trip_through_integers,
        bound_to_clip,
        simplify_clip,
        small_power,
        gated_activation,
        spelled_out_hard_activation,
        spelled_out_log_softmax,
        absorb_zero_padding,
        spatial_mean_to_pool,
        matmul_to_dense,
    ],
)
