"""Turns float ops between `dequantize` and `quantize` into integer ones.

ONNX's QDQ models arrive in that form, and `lower-int8` puts graphs into it.
"""

import math

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.ops.quantized import bytes_of, in_steps, quant_of
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.sizes import typical
from tnncc.ir.types import Quant
from tnncc.passes.manager import pattern_pass


@pattern(ops.Conv)
def integer_conv(node: Node[ops.Conv], rw: Rewriter) -> None:
    """conv(dequantize(x), w, b) -> qconv(x, ...), where w is annotated with the scales that it came from"""
    source, weights, bias, *_ = node.operands
    x, qparams = bytes_of(source), weights.type.quant
    if not (x and qparams and weights.is_constant and bias.is_constant) or quant_of(x.type).is_wide:
        return
    if not quant_of(x.type).per_tensor or not (qparams.per_tensor or qparams.axis == 0):
        return rw.decline("a scale varies along an axis that is summed")
    scales = np.array(qparams.scale, np.float32) * np.float32(quant_of(x.type).scale[0])
    with np.errstate(all="ignore"):
        steps = np.rint(bias.data.astype(np.float64) / scales)
    if not (np.abs(steps) < 2**31 - 255 * 255 * math.prod(weights.shape[1:])).all():
        return rw.decline("the sum could overflow int32")
    shift = 128 if qparams.dtype == "u8" else 0
    integers = np.rint(in_steps(weights.data, qparams, weights.type.rank)) + qparams.zeros(weights.type.rank) - shift
    weights = rw.constant(integers.astype(np.int8), Quant.of(scales, np.subtract(qparams.zero, shift), "i8", 0))
    rw.replace(node, rw(ops.QConv(node.op), x, weights, steps.astype(np.int32)))


def _peel_clip(x: Value) -> tuple[Value, ops.Clip | None]:
    if isinstance(x.op, ops.Relu | ops.Clip) and x.only_user:
        return x.operands[0], x.op if isinstance(x.op, ops.Clip) else ops.Clip(0)
    return x, None


def _is_real_qconv(x: Value) -> bool:
    return isinstance(x.op, ops.QConv) and x.op.to is None and x.only_user is not None


@pattern(ops.Quantize)
def requantize_in_conv(node: Node[ops.Quantize], rw: Rewriter) -> None:
    """quantize(clip(qconv(...) + dequantize(r))) -> qconv(..., r), with or without the clip and the residual"""
    (last,) = node.operands
    total, clip = _peel_clip(last)
    conv, residuals, clip_first = total, [], False
    if isinstance(total.op, ops.Add) and total.only_user:
        for branch, other in (total.operands, total.operands[::-1]):
            inner, inner_clip = (branch, None) if clip else _peel_clip(branch)
            residual = bytes_of(other)
            if _is_real_qconv(inner) and residual and residual.shape == inner.shape:
                conv, residuals, clip, clip_first = inner, [residual], clip or inner_clip, bool(inner_clip)
                break
    if not _is_real_qconv(conv):
        return
    if any(quant.axis != 1 for quant in [node.op.to, *(quant_of(x.type) for x in residuals)]):
        return rw.decline("a scale varies along another axis than the channels")
    rw.absorb(conv, total, last)
    fused = ops.QConv(conv.op.conv, node.op.to, node.op.rounding, clip, clip_first)
    rw.replace(node, rw(fused, *conv.operands, *residuals))


@pattern(ops.Quantize)
def cancel_conversions(node: Node[ops.Quantize], rw: Rewriter) -> None:
    x = bytes_of(node.operands[0])
    if x and x.type.quant == node.op.to:
        rw.replace(node, x)


@pattern(ops.Quantize)
def quantize_each_part(node: Node[ops.Quantize], rw: Rewriter) -> None:
    """quantize(concat(a, b)) -> concat(quantize(a), quantize(b))"""
    concat, to = node.operands[0].produced_by(ops.Concat), node.op.to
    if not (concat and concat.only_user and (to.per_tensor or to.axis == concat.op.axis == 1)):
        return
    stops = np.cumsum([typical(x.shape[concat.op.axis]) for x in concat.operands])
    scales, zeros = (np.split(values, stops[:-1]) for values in to.spread(stops[-1]))
    qparams_of = [Quant.of(scale, zero, to.dtype) for scale, zero in zip(scales, zeros)]
    rw.absorb(concat)
    rw.replace(
        node, rw(concat.op, *(rw(node.op.replace(to=qparams), x) for qparams, x in zip(qparams_of, concat.operands)))
    )


@pattern(ops.MaxPool, ops.Relu, ops.Reshape, ops.Transpose, ops.Slice, ops.Resize)
def keep_bytes(node: Value, rw: Rewriter) -> None:
    """f(dequantize(x)) -> dequantize(f(x)), where f only picks elements"""
    op, x = ops.QRelu() if isinstance(node.op, ops.Relu) else node.op, bytes_of(node.operands[0])
    if x is None or getattr(op, "epilogue", None):
        return
    if isinstance(op, ops.MaxPool) and op.may_be_empty(x.shape[2:]):
        return rw.decline("an empty window's 0 is not the zero point")
    try:
        op.result_type([x.type])
    except ShapeError:
        return rw.decline("the op needs floats, or would part the channels from their scales")
    rw.replace(node, rw(ops.Dequantize(), rw(op, x)))


@pattern(ops.AveragePool)
def average_bytes(node: Node[ops.AveragePool], rw: Rewriter) -> None:
    x = bytes_of(node.operands[0])
    if x and quant_of(x.type).axis == 1 and not node.op.epilogue:
        rw.replace(node, rw(node.op, x))


PATTERNS = [integer_conv, cancel_conversions, requantize_in_conv, quantize_each_part, keep_bytes, average_bytes]

fuse_quantized = pattern_pass(
    "fuse-quantized", "Turn float ops between dequantize and quantize into integer ones.", PATTERNS
)
