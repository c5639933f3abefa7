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
_FEW_CHANNELS = 12  # fewer leave much of a vector idle


@pattern(ops.ConvTranspose)
def narrow_conv_transpose(node: Node[ops.ConvTranspose], rw: Rewriter) -> None:
    """With a few filters and windows that do not overlap, one convolution computes all phases side by side."""
    op, (x, weights, bias) = node.op, node.operands
    channels, filters, block, _ = weights.shape
    if op == ops.ConvTranspose((block, block)) and weights.shape[3] == block and filters < _FEW_CHANNELS:
        stacked = ops.reshape(rw, rw(ops.Transpose((2, 3, 1, 0)), weights), (-1, channels, 1, 1))
        y = rw(ops.Conv(), x, stacked, ops.tile(rw, bias, [block * block]))
        rw.replace(node, ops.depth_to_space(rw, y, block, channels_first=False))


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


def _is_narrow(node: Value) -> bool:
    """Whether the channels of an image cannot fill vectors: they are few, or an output has them in planes."""
    return node.type.rank == 4 and (node.shape[1] < _FEW_CHANNELS or node.is_output)


@pattern(ops.Resample)
def resample_rows_last(node: Node[ops.Resample], rw: Rewriter) -> None:
    """Then only the pass along the columns, which sees the fewer rows, works a pixel at a time."""
    x, *tables = node.operands
    if node.op.axes == (2, 3) and _is_narrow(node) and node.shape[2] > x.shape[2]:
        wide = rw(ops.Resample((3,)), x, *tables[1::2])
        wide = rw(ops.Copy((0, 1, 2, 3)), wide) if node.is_output and node.shape[1] > 1 else wide
        rw.replace(node, rw(ops.Resample((2,)), wide, *tables[::2]))


@pattern(ops.Resample)
def join_gathers(node: Node[ops.Resample], rw: Rewriter) -> None:
    """A reflecting pad, say, moves its pixels once and not once for each axis."""
    inner, *tables = node.operands
    if (inner.op, node.op) == (ops.Resample((2,)), ops.Resample((3,))) and len(tables) == len(inner.operands) - 1 == 1:
        if not inner.only_user or _is_narrow(node):
            return rw.decline("the rows are needed as they are, or are quicker to move whole")
        rw.replace(node, rw(ops.Resample((2, 3)), *inner.operands, *tables))


@pattern(ops.Reduce)
def split_long_reduction(node: Node[ops.Reduce], rw: Rewriter) -> None:
    """Row by row first, float32 sums stay accurate and threads have rows to share."""
    x = node.operands[0]
    axes = [axis for axis in node.op.axes if x.shape[axis] > 1]
    if len(axes) < 2 or math.prod(x.shape[axis] for axis in axes) <= _LONG_REDUCTION or node.op.term or node.op.finish:
        return
    if math.prod(x.shape[axes[-2] + 1 : axes[-1]]) > 1:
        return rw.decline("it is row by row already")
    rows = axes[:-2] + axes[-1:] if node.type.size == 1 else axes[-1:]
    rest = [axis for axis in axes if axis not in rows]
    rw.replace(node, rw(node.op.replace(axes=rest), rw(node.op.replace(axes=rows), x)))


decompose = pattern_pass(
    "decompose",
    "Rewrite each op that has no kernel into ops that have.",
    [
        *(narrow_conv_transpose, expand_composite, unpackable_conv, channel_multiplier, constant_gather),
        *(resample_rows_last, join_gathers, split_long_reduction, small_power),
    ],
)
