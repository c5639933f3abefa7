"""Rewrites each op that has no kernel into ops that have."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.op import Op
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.sizes import require
from tnncc.ir.types import DTYPES
from tnncc.passes.manager import pattern_pass

FEW_CHANNELS = 12  # fewer leave much of a vector idle


@pattern(ops.ConvTranspose)
def narrow_conv_transpose(node: Node[ops.ConvTranspose], rw: Rewriter) -> None:
    """With a few filters and windows that do not overlap, one convolution computes all phases side by side."""
    op, (x, weights, bias) = node.op, node.operands
    channels, filters, block, _ = weights.shape
    if op == ops.ConvTranspose((block, block)) and weights.shape[3] == block and filters < FEW_CHANNELS:
        stacked = ops.reshape(rw, rw(ops.Transpose((2, 3, 1, 0)), weights), (-1, channels, 1, 1))
        y = rw(ops.Conv(), x, stacked, ops.tile(rw, bias, [block * block]))
        rw.replace(node, ops.depth_to_space(rw, y, block, channels_first=False))


@pattern(ops.PackedConv, ops.Strips)
def start_over(node: Value, rw: Rewriter) -> None:
    """A graph that was stored after lowering has the schedules of some target, and of some release."""
    y, *others = node.operands
    if isinstance(node.op, ops.Strips):
        for stage, operands in node.op.split(node.operands):
            y = rw(stage, y, *operands)
    else:
        packed, bias, *extras = others
        weights, term = node.op.unpack(packed.data, np.zeros(bias.shape, DTYPES[bias.type.dtype]), DTYPES[y.type.dtype])
        y = rw(
            node.op.conv.replace(schedule=None), y, weights, rw(ops.Add(), bias, term) if term.any() else bias, *extras
        )
    rw.replace(node, y)


@pattern(ops.PackedRecurrent)
def unpack_recurrent(node: Node[ops.PackedRecurrent], rw: Rewriter) -> None:
    packed, _, *others = node.operands
    weights = node.op.schedule.unpack(packed.data, node.op.weights)
    rw.replace(node, rw(node.op.layer.replace(schedule=None), weights, *others))


@pattern(Op)
def expand_composite(node: Value, rw: Rewriter) -> None:
    if hasattr(node.op, "expand"):
        rw.replace(node, node.op.expand(rw, *node.operands))


@pattern(ops.Conv)
def unpackable_conv(node: Node[ops.Conv], rw: Rewriter) -> None:
    x, weights, bias, *_ = node.operands
    if weights.is_constant and bias.is_constant:
        return
    if weights.is_constant and bias.type.dtype == "i32" and not any(node.op.pads) and weights.shape[1] > 1:
        # The kernel reads such a bias as it is, so the input's zero point goes into it now.
        if any(node.op.input_zero):
            bias = rw(ops.Add(), bias, node.op.input_zero_term(weights.data))
            rw.replace(node, rw(node.op.replace(input_zero=(0,)), x, weights, bias, *node.operands[3:]))
        return
    require(x.type.dtype == "f32" and not node.op.epilogue, "its weights and bias must be constants")
    if weights.is_constant:
        y = rw(node.op, x, weights, np.zeros(bias.shape, np.float32))
        return rw.replace(node, rw(ops.Add(), y, ops.per_channel(rw, bias, x.type.rank)))
    rw.replace(node, node.op.as_matmul(rw, x, weights, bias))


decompose = pattern_pass(
    "decompose",
    "Rewrite each op that has no kernel into ops that have.",
    [start_over, unpack_recurrent, narrow_conv_transpose, expand_composite, unpackable_conv],
)
