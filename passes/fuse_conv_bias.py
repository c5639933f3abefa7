"""Folds per-channel arithmetic after a convolution into its weights and bias."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import Array, along
from tnncc.passes.manager import pattern_pass


def _scale_and_shift(node: Value) -> tuple[Array, Array] | None:
    """`node` as x * scale + shift, with one number of each for every channel."""
    x, *others = node.operands
    if not all(other.is_constant for other in others) or x.shape != node.shape:
        return None
    if isinstance(node.op, ops.BatchNorm):
        return others[0].data, others[1].data
    shape = (1,) * (x.type.rank - others[0].type.rank) + others[0].shape
    if shape[1] != others[0].type.size:
        return None
    values = np.resize(others[0].data, x.shape[1]).astype(np.float64)
    if isinstance(node.op, ops.Add | ops.Sub):
        return np.ones_like(values), values if isinstance(node.op, ops.Add) else -values
    with np.errstate(divide="ignore"):
        return values if isinstance(node.op, ops.Mul) else 1 / values, np.zeros_like(values)


@pattern(ops.BatchNorm, ops.Add, ops.Sub, ops.Mul, ops.Div)
def fold_into_conv(node: Value, rw: Rewriter) -> None:
    """conv(x, w, b) * scale + shift -> conv(x, w * scale, b * scale + shift)"""
    conv = node.operands[0]
    if not isinstance(conv.op, ops.Conv | ops.ConvTranspose):
        return
    x, weights, bias, *_ = conv.operands
    if getattr(conv.op, "epilogue", None) or x.type.dtype != "f32":
        return rw.decline("the convolution is on integers, or has an epilogue")
    if not conv.only_user:
        return rw.decline("the convolution's result is needed as it is")
    if not (weights.is_constant and bias.is_constant):
        return rw.decline("the weights or the bias are only known at run time")
    affine = _scale_and_shift(node)
    if affine is None or not np.isfinite(affine).all():
        return rw.decline("the operand is not one finite constant for each channel")
    scale, shift = affine
    if (scale != 1).any():
        groups, data = conv.op.groups, weights.data
        if isinstance(conv.op, ops.ConvTranspose):
            scaled = data.reshape(groups, -1, *data.shape[1:]) * scale.reshape(groups, 1, -1, 1, 1)
        else:
            scaled = data * along(scale, 0, data.ndim)
        weights = rw.constant(scaled.reshape(data.shape))
    rw.absorb(conv)
    rw.replace(node, rw(conv.op, x, weights, bias.data * scale + shift))


fuse_conv_bias = pattern_pass(
    "fuse-conv-bias", "Fold bias adds, batch norm and per-channel scales into the convolution before.", [fold_into_conv]
)
