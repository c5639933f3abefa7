"""Rewrites each op that has no kernel into ops that have."""

import math

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.op import Op, require
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.passes.canonicalize import small_power
from tnncc.passes.manager import pattern_pass

_LONG_REDUCTION = 256


@pattern(Op)
def expand_composite(node: Value, rw: Rewriter) -> None:
    if node.op.is_composite:
        rw.replace(node, node.op.expand(rw, *node.operands))


@pattern(ops.Conv)
def unpackable_conv(node: Node[ops.Conv], rw: Rewriter) -> None:
    x, weights, bias, *_ = node.operands
    if weights.is_constant and bias.is_constant:
        return
    require(x.type.dtype == "f32" and not node.op.epilogue, "its weights and bias must be constants")
    if weights.is_constant:
        y = rw(node.op, x, weights, np.zeros(bias.shape, np.float32))
        return rw.replace(node, rw(ops.Add(), y, ops.per_channel(rw, bias, x.type.rank)))
    rw.replace(node, node.op.as_matmul(rw, x, weights, bias))


@pattern(ops.Conv)
def channel_multiplier(node: Node[ops.Conv], rw: Rewriter) -> None:
    """A few filters for each channel would leave most lanes idle. Repeating the channels makes it depthwise."""
    op, (x, *others) = node.op, node.operands
    filters = node.shape[1]
    if 1 < op.groups == x.shape[1] < filters <= 8 * op.groups:
        source = np.repeat(np.arange(op.groups), filters // op.groups)
        zeros = op.input_zero if len(op.input_zero) == 1 else np.take(op.input_zero, source)
        rw.replace(node, rw(op.replace(groups=filters, input_zero=zeros), rw(ops.Gather(1), x, source), *others))


@pattern(ops.Gather)
def constant_gather(node: Node[ops.Gather], rw: Rewriter) -> None:
    """Evenly spaced indices are a slice, which is free. Others become a table."""
    (x, indices), axis = node.operands, node.op.axis
    if not indices.is_constant:
        return
    picks = ops.Gather().reference(np.arange(x.shape[axis]), indices.data.ravel())
    steps = set(np.diff(picks).tolist()) or {1}
    if len(steps) == 1 and (step := steps.pop()):
        y = ops.take(rw, x, {axis: range(picks[0], picks[-1] + step, step)})
    else:
        y = rw(ops.Resample((axis,)), x, picks.astype(np.int32)[:, None])
    rw.replace(node, ops.reshape(rw, y, node.shape))


@pattern(ops.Reduce)
def split_long_reduction(node: Node[ops.Reduce], rw: Rewriter) -> None:
    """One axis at a time, float32 sums stay accurate and threads have rows to share."""
    (x,) = node.operands
    axes = tuple(axis for axis in node.op.axes if x.shape[axis] > 1)
    if len(axes) > 1 and math.prod(x.shape[axis] for axis in axes) > _LONG_REDUCTION:
        rw.replace(node, rw(node.op.replace(axes=axes[:-1]), rw(node.op.replace(axes=axes[-1:]), x)))


decompose = pattern_pass(
    "decompose",
    "Rewrite each op that has no kernel into ops that have.",
    [expand_composite, unpackable_conv, channel_multiplier, constant_gather, split_long_reduction, small_power],
)
