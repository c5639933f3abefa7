"""Rewrites float ops that TNN has no layer for, or computes wrongly, into ones that it has."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tnncc.formats.tnn.writing import geometry
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.op import Op
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import NO_PADS, along

LOWEST = float(np.finfo(np.float32).min)
_MOST_JOINED = 24  # by one layer, as TNN cuts a line that lists too many names
_SOFTPLUS_IS_LINEAR = 20.0  # from here on, to float32's precision


def padded(rw: Rewriter, x: Value, pads: Sequence[int], value: float = 0.0) -> Value:
    return rw(ops.Pad((0, 0, *pads[:2]), (0, 0, *pads[2:]), value=value), x) if any(pads) else x


@pattern(ops.Conv)
def computed_filters(node: Node[ops.Conv], rw: Rewriter) -> None:
    if not all(x.is_constant for x in node.operands[1:]):
        rw.replace(node, node.op.as_matmul(rw, *node.operands))


@pattern(ops.Conv, ops.ConvTranspose)
def other_dilation(node: Value, rw: Rewriter) -> None:
    """The gaps become zeros in the filters. TNN's deconvolution misses taps if it has both a stride and gaps."""
    x, weights, bias = node.operands
    if x.type.rank != 4 or not weights.is_constant:
        return
    gap = geometry.common_dilation(weights.shape[2:], node.op.dilation)
    if not gap or (isinstance(node.op, ops.ConvTranspose) and gap > 1 and max(node.op.stride) > 1):
        (down, across), (height, width) = node.op.dilation, weights.shape[2:]
        filters = np.zeros((*weights.shape[:2], (height - 1) * down + 1, (width - 1) * across + 1), np.float32)
        filters[..., ::down, ::across] = weights.data
        rw.replace(node, rw(node.op.replace(dilation=(1, 1)), x, filters, bias))


@pattern(ops.Conv)
def uneven_conv_padding(node: Node[ops.Conv], rw: Rewriter) -> None:
    x, weights, bias = node.operands
    if not geometry.padding(node, node.op.window(weights.shape)):
        rw.replace(node, rw(node.op.replace(pads=NO_PADS), padded(rw, x, node.op.pads), weights, bias))


@pattern(ops.ConvTranspose)
def uneven_cropping(node: Node[ops.ConvTranspose], rw: Rewriter) -> None:
    (x, weights, bias), pads = node.operands, node.op.pads
    even = tuple(max(min(pads[i], pads[2 + i]), 0) for i in range(2)) * 2
    if even == pads and bias.is_constant:
        return
    is_late = min(pads) < 0 or not bias.is_constant  # rows that are added to the result get the bias too
    y = rw(node.op.replace(pads=even), x, weights, np.zeros(bias.shape) if is_late else bias)
    y = padded(rw, *ops.crop_negative_pads(rw, y, np.subtract(even, pads).tolist()))
    rw.replace(node, rw(ops.Add(), y, ops.per_channel(rw, bias, 4)) if is_late else y)


@pattern(ops.Pool)
def empty_windows(node: Node[ops.Pool], rw: Rewriter) -> None:
    """A window with no input in it gives 0. TNN's average would divide by 0, and a maximum would find our padding."""
    op, (x,) = node.op, node.operands
    if op.dilation != (1, 1) or (isinstance(op, ops.MaxPool) and geometry.pool_padding(node)):
        return
    filled = [np.flatnonzero(op.cells(x.shape[2:], axis)).tolist() for axis in range(2)]
    if not all(filled) or tuple(map(len, filled)) == node.shape[2:]:
        return
    pads, overhang, gaps = list(op.pads), [0, 0], [0] * 4
    for axis, places in enumerate(filled):
        first, last, stride = places[0], places[-1], op.stride[axis]
        beyond = max(last * stride + op.kernel[axis] - op.pads[axis] - x.shape[2 + axis], 0)
        pads[axis], pads[2 + axis] = op.pads[axis] - first * stride, min(beyond, op.pads[2 + axis])
        overhang[axis] = beyond - pads[2 + axis]
        gaps[axis], gaps[2 + axis] = first, node.shape[2 + axis] - 1 - last
    x, kept_pads = ops.crop_negative_pads(rw, x, pads)
    rw.replace(node, padded(rw, rw(op.replace(pads=kept_pads, overhang=overhang), x), gaps))


@pattern(ops.Pool)
def uneven_pool_padding(node: Node[ops.Pool], rw: Rewriter) -> None:
    op, (x,) = node.op, node.operands
    if geometry.pool_padding(node) or op.dilation != (1, 1):
        return
    plain = type(op)(op.kernel, op.stride)
    if isinstance(op, ops.MaxPool):
        return rw.replace(node, rw(plain, padded(rw, x, op.window.pads, LOWEST)))
    assert isinstance(op, ops.AveragePool)
    y = rw(plain, padded(rw, x, op.window.pads))
    counts = np.outer(*(op.cells(x.shape[2:], axis, op.count_pads) for axis in range(2)))
    correction = math.prod(op.kernel) / np.maximum(counts, 1)
    rw.replace(node, y if (correction == 1).all() else rw(ops.Mul(), y, correction))


def _with_rank(rw: Rewriter, x: Value, rank: int) -> Value:
    return ops.reshape(rw, x, (1,) * (rank - x.type.rank) + x.shape)


@pattern(ops.Elementwise, ops.Broadcast)
def equal_ranks(node: Value, rw: Rewriter) -> None:
    if any(x.type.rank != node.type.rank for x in node.operands):
        rw.replace(node, rw(node.op, *(_with_rank(rw, x, node.type.rank) for x in node.operands)))


@pattern(ops.MatMul)
def equal_batches(node: Value, rw: Rewriter) -> None:
    """TNN repeats the smaller batch from its start, which is right only for a single matrix."""
    batch = node.shape[:-2]
    operands = [
        x if x.shape[:-2] in ((), batch) else rw(ops.Broadcast((*batch, *x.shape[-2:])), x) for x in node.operands
    ]
    if operands != list(node.operands):
        rw.replace(node, rw(node.op, *operands))


@pattern(ops.Gather)
def flat_indices(node: Node[ops.Gather], rw: Rewriter) -> None:
    x, indices = node.operands
    if indices.type.rank != 1:
        rw.replace(node, ops.reshape(rw, rw(node.op, x, ops.reshape(rw, indices, [-1])), node.shape))


@pattern(ops.Slice)
def backward_slice(node: Node[ops.Slice], rw: Rewriter) -> None:
    """TNN counts a negative end from the back each time that it reads it, so it has no end before the first element."""
    (y,), op = node.operands, node.op
    if min(op.step) > 0:
        return
    ranges = dict(enumerate(range(a, a + size * step, step) for a, size, step in zip(op.start, op.size, op.step)))
    y = ops.take(rw, y, {axis: picks for axis, picks in ranges.items() if picks.step > 0})
    for axis, picks in ranges.items():
        y = rw(ops.Gather(axis), y, np.array(picks, np.int32)) if picks.step < 0 else y
    rw.replace(node, y)


@pattern(ops.Resample)
def gather_taps(node: Node[ops.Resample], rw: Rewriter) -> None:
    (y, *tables), count = node.operands, len(node.op.axes)
    for i, axis in enumerate(node.op.axes):
        taps = [rw(ops.Gather(axis), y, column) for column in tables[i].data.T]
        if tables[count:]:
            weights = tables[count + i].data.T
            taps = [rw(ops.Mul(), tap, along(column, axis, y.type.rank)) for tap, column in zip(taps, weights)]
        y = functools.reduce(functools.partial(rw, ops.Add()), taps)
    rw.replace(node, y)


@pattern(ops.Reduce, ops.Statistic)
def reduction_along_no_axis(node: Value, rw: Rewriter) -> None:
    """To TNN, no axes mean all of them."""
    if not node.op.axes:
        y = rw(node.op.replace(axes=(0,)), ops.unsqueeze(rw, node.operands[0], [0]))
        rw.replace(node, ops.reshape(rw, y, node.shape))


@pattern(ops.ArgReduce)
def last_extreme(node: Node[ops.ArgReduce], rw: Rewriter) -> None:
    """TNN always finds the first."""
    (x,), axis = node.operands, node.op.axis
    if node.op.last:
        first = rw(node.op.replace(last=False), ops.take(rw, x, {axis: range(x.shape[axis])[::-1]}))
        rw.replace(node, rw(ops.Cast("i64"), rw(ops.Sub(), x.shape[axis] - 1, rw(ops.Cast("f32"), first))))


@pattern(ops.HardSwish)
def hard_swish_of_high_rank(node: Node[ops.HardSwish], rw: Rewriter) -> None:
    """TNN's layer walks only four axes."""
    (x,) = node.operands
    if x.type.rank > 4:
        rw.replace(node, rw(ops.Mul(), x, rw(ops.HardSigmoid(node.op.alpha, node.op.beta), x)))


@pattern(ops.HardSigmoid)
def falling_hard_sigmoid(node: Node[ops.HardSigmoid], rw: Rewriter) -> None:
    """TNN's layer takes it that the slope rises."""
    op, (x,) = node.op, node.operands
    if op.alpha < 0 and not isinstance(op, ops.HardSwish):
        rw.replace(node, rw(op.replace(alpha=-op.alpha), rw(ops.Neg(), x)))


@pattern(ops.Softplus)
def softplus_overflow(node: Value, rw: Rewriter) -> None:
    """TNN takes the exponential of any number. Where that would overflow, the result is the number itself."""
    (x,) = node.operands
    if not (isinstance(x.op, ops.Clip) and x.op.high <= _SOFTPLUS_IS_LINEAR):
        rw.replace(node, rw(ops.Maximum(), x, rw(node.op, rw(ops.Clip(high=_SOFTPLUS_IS_LINEAR), x))))


@pattern(ops.Softmax)
def log_softmax_underflow(node: Node[ops.Softmax], rw: Rewriter) -> None:
    """TNN takes the logarithm of a probability, which may have been rounded to 0."""
    (x,), axes = node.operands, (node.op.axis,)
    if not node.op.log:
        return
    total, shifted = ops.Reduce("sum", axes), rw(ops.Sub(), x, rw(ops.Reduce("max", axes), x))
    powers = rw(ops.Exp(), shifted)
    # A row's maximum gives exp(0) = 1. Those terms are summed apart, or they would swamp the small ones.
    ones = rw(ops.Floor(), powers)
    excess = rw(ops.Add(), rw(total, rw(ops.Sub(), powers, ones)), rw(ops.Sub(), rw(total, ones), 1.0))
    rw.replace(node, rw(ops.Sub(), shifted, _log_of_one_plus(rw, excess)))


def _log_of_one_plus(b: Rewriter, x: Value) -> Value:
    """What the sum rounds away is put back, to first order."""
    total = b(ops.Add(), x, 1.0)
    lost = b(ops.Sub(), x, b(ops.Sub(), total, 1.0))
    return b(ops.Add(), b(ops.Log(), total), b(ops.Div(), lost, total))


@pattern(ops.Equal)
def infinite_maximum(node: Value, rw: Rewriter) -> None:
    """This is how attention finds a row that is all masked. But TNN's maximum starts from the lowest finite number."""
    peak, bound = node.operands
    is_maximum = isinstance(peak.op, ops.Reduce) and peak.op.kind == "max" and peak.shape == node.shape
    if is_maximum and bound.is_constant and (bound.data == -np.inf).all():
        masked = rw(ops.Cast("f32"), rw(ops.Equal(), peak.operands[0], -np.inf))
        rw.replace(node, rw(ops.Less(), 0.5, rw(peak.op.replace(kind="min"), masked)))


@pattern(ops.PRelu)
def general_slope(node: Value, rw: Rewriter) -> None:
    x, slope = node.operands
    by_channel = x.type.rank > 1 and slope.type.size in (1, slope.shape[1])
    if not (slope.is_constant and by_channel and x.shape == node.shape):
        rw.replace(node, rw(ops.Add(), rw(ops.Relu(), x), rw(ops.Mul(), rw(ops.Clip(high=0), x), slope)))


def _has_layer(node: Value) -> bool:
    op, rank = node.op, node.type.rank
    match op:
        case ops.BatchNorm():
            return all(x.is_constant for x in node.operands[1:])
        case ops.Standardize():
            return sorted(op.axes) == list(range(rank - len(op.axes), rank))
        case ops.LocalResponseNorm():
            return rank == 4 and op.size % 2 == 1
        case ops.Pad():
            reflects_once = all(
                max(widths) < size for size, *widths in zip(node.operands[0].shape, op.before, op.after)
            )
            return node.type.dtype == "f32" and (op.mode == "constant" or (op.mode == "reflect" and reflects_once))
    return geometry.upsampling(node) is not None


@pattern(ops.BatchNorm, ops.Standardize, ops.LocalResponseNorm, ops.Pad, ops.Resize)
def expand_other_forms(node: Value, rw: Rewriter) -> None:
    if not _has_layer(node):
        rw.replace(node, node.op.expand(rw, *node.operands))


def _times_sign(b: Rewriter, size: Value, x: Value) -> Value:
    return b(ops.Mul(), size, b(ops.Sign(), x))


def _round(b: Rewriter, x: Value) -> Value:
    """Ties go to even when the rounding is toward the nearest even number."""
    even = b(ops.Mul(), b(ops.Floor(), b(ops.Add(), b(ops.Mul(), x, 0.5), 0.5)), 2.0)
    rest = b(ops.Sub(), x, even)
    return b(ops.Add(), even, _times_sign(b, b(ops.Ceil(), b(ops.Sub(), b(ops.Abs(), rest), 0.5)), rest))


def _tanh_gelu(b: Rewriter, x: Value) -> Value:
    cubic = b(ops.Mul(), x, b(ops.Add(), b(ops.Mul(), b(ops.Mul(), x, x), 0.044715), 1.0))
    return b(ops.Mul(), x, b(ops.Sigmoid(), b(ops.Mul(), cubic, math.sqrt(8 / math.pi))))


def _half_exponentials(b: Rewriter, join: Op, x: Value) -> Value:
    return b(ops.Mul(), b(join, b(ops.Exp(), x), b(ops.Exp(), b(ops.Neg(), x))), 0.5)


def _asinh(b: Rewriter, x: Value) -> Value:
    """log(a + sqrt(a * a + 1)), with a large `a` taken out of the root so that its square cannot overflow."""
    size = b(ops.Abs(), x)
    large, small = b(ops.Clip(low=1), size), b(ops.Clip(high=1), size)
    root = b(ops.Sqrt(), b(ops.Add(), b(ops.Mul(), small, small), b(ops.Pow(), large, -2.0)))
    return _times_sign(b, b(ops.Add(), b(ops.Log(), large), b(ops.Log(), b(ops.Add(), small, root))), x)


def _acosh(b: Rewriter, x: Value) -> Value:
    root = b(ops.Mul(), b(ops.Sqrt(), b(ops.Sub(), x, 1.0)), b(ops.Sqrt(), b(ops.Add(), x, 1.0)))
    return b(ops.Log(), b(ops.Add(), x, root))


_IDENTITIES: dict[Op, Callable[..., Value]] = {
    ops.Round(): _round,
    ops.Trunc(): lambda b, x: _times_sign(b, b(ops.Floor(), b(ops.Abs(), x)), x),
    ops.Gelu(tanh=True): _tanh_gelu,
    ops.CoarseGelu(): lambda b, x: b(ops.Gelu(), x),
    ops.CoarseSilu(): lambda b, x: b(ops.Silu(), x),
    ops.Sinh(): lambda b, x: _half_exponentials(b, ops.Sub(), x),
    ops.Cosh(): lambda b, x: _half_exponentials(b, ops.Add(), x),
    ops.Asinh(): _asinh,
    ops.Acosh(): _acosh,
    ops.Atanh(): lambda b, x: b(ops.Mul(), b(ops.Log(), b(ops.Div(), b(ops.Add(), x, 1), b(ops.Sub(), 1, x))), 0.5),
    ops.Or(): lambda b, x, y: b(ops.Not(), b(ops.And(), b(ops.Not(), x), b(ops.Not(), y))),
}


@pattern(ops.Elementwise)
def use_identity(node: Value, rw: Rewriter) -> None:
    if isinstance(node.op, ops.Exact):
        rw.replace(node, rw(node.op.op, *node.operands))
    elif node.op in _IDENTITIES:
        rw.replace(node, _IDENTITIES[node.op](rw, *node.operands))


@pattern(ops.Concat)
def wide_concat(node: Node[ops.Concat], rw: Rewriter) -> None:
    if len(parts := node.operands) > _MOST_JOINED and not node.type.is_quantized:
        groups = [ops.concat(rw, parts[i : i + _MOST_JOINED], node.op.axis) for i in range(0, len(parts), _MOST_JOINED)]
        rw.replace(node, rw(node.op, *groups))


@pattern(ops.Recurrent)
def unroll(node: Node[ops.Recurrent], rw: Rewriter) -> None:
    rw.replace(node, node.op.unrolled(rw, *node.operands))


PATTERNS = [
    *(computed_filters, other_dilation, uneven_conv_padding, uneven_cropping, empty_windows, uneven_pool_padding),
    *(equal_ranks, equal_batches, flat_indices, gather_taps, last_extreme, general_slope),
    *(hard_swish_of_high_rank, falling_hard_sigmoid, softplus_overflow, log_softmax_underflow, infinite_maximum),
    *(backward_slice, reduction_along_no_axis, expand_other_forms, use_identity, unroll, wide_concat),
]
