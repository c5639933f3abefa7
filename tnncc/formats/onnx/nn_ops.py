"""ONNX's convolutions, pooling, matrix products and normalisations."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.composites import volumes
from tnncc.formats.composites.einsum import einsum
from tnncc.formats.onnx.node import OnnxNode, defined_by_function, translates
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic, maximum, minimum
from tnncc.ir.ops.window import Window, same_padding
from tnncc.ir.sizes import require
from tnncc.ir.types import Pads, Pair, Shape

_PER_AXIS = ("kernel_shape", "strides", "dilations", "output_padding", "output_shape")

defined_by_function("Attention", "RotaryEmbedding", "GeGLU", "SwiGLU", "LinearAttention", "CausalConvWithState")
defined_by_function("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")


def as_2d(n: OnnxNode, x: Value) -> Value:
    """A 1-D signal is an image of one row."""
    if x.type.rank > 4:
        raise UnsupportedError(f"windows have at most three axes, and this one is for {x.type}")
    require(x.type.rank >= 3, f"expected a batch, channels and a length, not {x.type}")
    return ops.unsqueeze(n.b, x, [2]) if x.type.rank == 3 else x


def like_input(n: OnnxNode, y: Value) -> Value:
    return ops.squeeze(n.b, y, [2]) if n[0].type.rank == 3 else y


def _pair(n: OnnxNode, name: str, default: int, values: Sequence[int] | None = None) -> Pair:
    axes = n[0].type.rank - 2
    values = (n.attribute(name, None) or [default] * axes) if values is None else values
    if len(values) != axes:
        raise FormatError(f"{name} {list(values)} do not fit {n[0].type}")
    return (default, *values)[-2:]  # type: ignore[return-value]


def _auto_pad(n: OnnxNode) -> str:
    mode = n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode != "NOTSET":
        n.ignore("pads")  # exporters write both, and `auto_pad` wins
    return mode


def _explicit_pads(n: OnnxNode) -> Pads:
    if _auto_pad(n) != "NOTSET" or not (pads := n.attribute("pads", None)):
        return (0, 0, 0, 0)
    half = len(pads) // 2
    return (*_pair(n, "pads", 0, pads[:half]), *_pair(n, "pads", 0, pads[half:]))


def _check_kernel(n: OnnxNode, weights: Value) -> None:
    require(weights.type.rank == n[0].type.rank >= 3, f"weights {weights.type} do not fit {n[0].type}")
    kernel = n.attribute("kernel_shape", None)
    require(not kernel or tuple(kernel) == weights.shape[2:], f"kernel_shape {kernel} does not fit {weights.type}")


def _split_pads(totals: Sequence[int], more_at_end: bool) -> Pads:
    top, left = (total // 2 if more_at_end else total - total // 2 for total in totals)
    return (top, left, totals[0] - top, totals[1] - left)


def _geometry(n: OnnxNode, size: Shape, kernel: Sequence[int]) -> tuple[Pair, Pads, Pair]:
    """Stride, padding and dilation."""
    stride, dilation, mode = _pair(n, "strides", 1), _pair(n, "dilations", 1), _auto_pad(n)
    if not mode.startswith("SAME"):
        return stride, _explicit_pads(n), dilation
    totals = [maximum(same_padding(size[i], dilation[i] * (kernel[i] - 1) + 1, stride[i]), 0) for i in range(2)]
    return stride, _split_pads(totals, mode == "SAME_UPPER"), dilation


def _volume(
    n: OnnxNode, x: Value, weights: Value, op_of: Callable[[OnnxNode, Shape, Shape], Any]
) -> tuple[Any, Window]:
    """For a 3-D node, the op that `op_of` gives for each plane, and the window along the depth."""
    line = _along_axes(n, n.b.constant(np.zeros((1, 1, 1))), slice(1))  # of their inputs, only the rank is read
    plane = _along_axes(n, n.b.constant(np.zeros((1, 1, 1, 1))), slice(1, 3))
    op = op_of(line, (1, x.shape[2]), (1, weights.shape[2]))
    depth = Window((weights.shape[2], 1), op.stride[::-1], op.dilation[::-1], (op.pads[1], 0, op.pads[3], 0))
    return op_of(plane, x.shape[3:], weights.shape[3:]), depth


def _conv_op(n: OnnxNode, size: Shape, kernel: Shape) -> ops.Conv:
    return ops.Conv(*_geometry(n, size, kernel), n.attribute("group", 1))


def convolve(n: OnnxNode, x: Value, weights: Value, bias: Value | None) -> Value:
    _check_kernel(n, weights)
    bias = bias or n.b.constant(np.zeros(weights.shape[0]))
    if x.type.rank == 5:
        return volumes.conv(n.b, *_volume(n, x, weights, _conv_op), x, weights, bias)
    x, weights = as_2d(n, x), as_2d(n, weights)
    op = _conv_op(n, x.shape[2:], weights.shape[2:])
    x, pads = ops.crop_negative_pads(n.b, x, op.pads)
    return like_input(n, n.b(op.replace(pads=pads), x, weights, bias))


@translates("Conv")
def _conv(n: OnnxNode) -> Value:
    return convolve(n, n[0], n[1], n.optional(2))


def _conv_transpose_op(n: OnnxNode, size: Shape, kernel: Shape) -> ops.ConvTranspose:
    stride, dilation, extra = _pair(n, "strides", 1), _pair(n, "dilations", 1), _pair(n, "output_padding", 0)
    mode, shape = _auto_pad(n), n.attribute("output_shape", None)
    pads = _explicit_pads(n)
    if shape or mode.startswith("SAME"):
        wanted = (
            _pair(n, "output_shape", 1, shape[2 - n[0].type.rank :]) if shape else list(map(operator.mul, size, stride))
        )
        full = [(size[i] - 1) * stride[i] + extra[i] + dilation[i] * (kernel[i] - 1) + 1 for i in (0, 1)]
        totals = [int(full[i] - wanted[i]) for i in range(2)]
        top, left, _, _ = _split_pads([max(total, 0) for total in totals], mode == "SAME_UPPER")
        pads = (top, left, totals[0] - top, totals[1] - left)
    pads = (*pads[:2], pads[2] - extra[0], pads[3] - extra[1])
    return ops.ConvTranspose(stride, pads, dilation, n.attribute("group", 1))


@translates("ConvTranspose")
def _conv_transpose(n: OnnxNode) -> Value:
    x, weights = n[0], n[1]
    _check_kernel(n, weights)
    groups = n.attribute("group", 1)
    require(0 < groups <= weights.shape[0], f"the weights {weights.type} cannot form {groups} groups")
    bias = n.optional(2) or n.b.constant(np.zeros(weights.shape[1] * groups))
    if x.type.rank == 5:
        return volumes.conv_transpose(n.b, *_volume(n, x, weights, _conv_transpose_op), x, weights, bias)
    x, weights = as_2d(n, x), as_2d(n, weights)
    return like_input(n, n.b(_conv_transpose_op(n, x.shape[2:], weights.shape[2:]), x, weights, bias))


def _along_axes(n: OnnxNode, x: Value, axes: slice) -> OnnxNode:
    """A 3-D node cut down to some of its axes, for the input `x`."""
    lists = {name: value for name, value in n.attributes.items() if isinstance(value, list) and name in _PER_AXIS}
    for name, values in lists.items():
        if len(values) not in ((3, 5) if name == "output_shape" else (0, 3)):
            raise FormatError(f"{name} {values} do not fit {n[0].type}")
    lists = {name: values[-3:][axes] for name, values in lists.items()}
    if pads := n.attribute("pads", None):
        lists["pads"] = pads[:3][axes] + pads[3:][axes]
    return replace(n, inputs=[x], attributes=n.attributes | lists)


def pool(n: OnnxNode, x: Value, kind: Any, **options: Any) -> Value:
    if x.type.rank == 5:  # each plane, and then along the depth
        batch, channels, depth, *_ = x.shape
        planes = ops.reshape(n.b, x, (batch, -1, *x.shape[3:]))
        planes = pool(_along_axes(n, planes, slice(1, 3)), planes, kind, **options)
        lines = n.b(ops.Transpose((0, 2, 1)), ops.reshape(n.b, planes, (batch * channels, depth, -1)))
        lines = n.b(ops.Transpose((0, 2, 1)), pool(_along_axes(n, lines, slice(1)), lines, kind, **options))
        return ops.reshape(n.b, lines, (batch, channels, -1, *planes.shape[2:]))
    x = as_2d(n, x)
    return like_input(n, n.b(pool_op(n, x, kind, **options), x))


def pool_op(n: OnnxNode, x: Value, kind: Any, **options: Any) -> ops.Pool:
    kernel = _pair(n, "kernel_shape", 1, n.attribute("kernel_shape"))
    stride, pads, dilation = _geometry(n, x.shape[2:], kernel)
    overhang = [0, 0]
    rounds_up = n.attribute("ceil_mode", 0) and _auto_pad(n) != "VALID"  # as ONNX's formula has it
    axes_that_round_up = (0, 1) if rounds_up else ()
    for i in axes_that_round_up:
        room = x.shape[2 + i] + pads[i] + pads[2 + i] - dilation[i] * (kernel[i] - 1) - 1
        if is_symbolic(room):  # this gives the same windows at any size
            overhang[i] = maximum(minimum(stride[i] - 1, dilation[i] * (kernel[i] - 1) - pads[2 + i]), 0)
            continue
        extra = -room % stride[i]
        # Ceil mode adds one more window, unless that would start beyond the image.
        overhang[i] = extra if room + extra < x.shape[2 + i] + pads[i] else 0
    return kind(kernel, stride, pads, dilation, overhang, **options)


@translates("AveragePool", exceptions="counting the cells that `ceil_mode` adds; ONNX Runtime does not either")
def _average_pool(n: OnnxNode) -> Value:
    return pool(n, n[0], ops.AveragePool, count_pads=n.attribute("count_include_pad", 0))


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(n: OnnxNode) -> Value:
    return ops.reduction(n.b, n[0], "mean" if n.kind == "GlobalAveragePool" else "max", range(2, n[0].type.rank))


@translates("GlobalLpPool")
def _global_lp_pool(n: OnnxNode) -> Value:
    b, p, axes, sizes = n.b, n.attribute("p", 2), range(2, n[0].type.rank), n.b(ops.Abs(), n[0])
    require(p > 0, f"p must be positive, not {p}")
    unit = b(ops.Clip(2e-38, 3e38), ops.reduction(b, sizes, "max", axes))  # keeps the powers in range
    total = ops.reduction(b, b(ops.Pow(), b(ops.Div(), sizes, unit), p), "sum", axes)
    return b(ops.Mul(), b(ops.Pow(), total, 1 / p), unit)


@translates("Einsum", exceptions="products of integers")
def _einsum(n: OnnxNode) -> Value:
    return einsum(n.b, n.attribute("equation"), n.operands)


@translates("MatMul", exceptions="integers")
def _matmul(n: OnnxNode) -> Value:
    return ops.matmul(n.b, n[0], n[1])


def gemm(n: OnnxNode, left: Value, right: Value, addend: Value | None) -> Value:
    b, flip, alpha, beta = n.b, ops.Transpose((1, 0)), n.attribute("alpha", 1.0), n.attribute("beta", 1.0)
    if n.attribute("transA", 0) and (rank := left.type.rank) > 1:
        left = b(ops.Transpose((*range(rank - 2), rank - 1, rank - 2)), left)
    if addend and beta != 1:
        addend = b(ops.Mul(), addend, beta) if beta else None
    if not right.is_constant or left.type.rank != 2:
        y = ops.matmul(b, left, b(flip, right) if n.attribute("transB", 0) else right)
    else:
        weights = right if n.attribute("transB", 0) else b(flip, right)
        if alpha == 1 and addend and addend.shape in [weights.shape[:1], (1, *weights.shape[:1])]:
            return b(ops.Dense(), left, weights, ops.reshape(b, addend, [-1]))
        y = b(ops.Dense(), left, weights, np.zeros(weights.shape[0], np.float32))
    y = y if alpha == 1 else b(ops.Mul(), y, alpha)
    return b(ops.Add(), y, addend) if addend else y


@translates("Gemm")
def _gemm(n: OnnxNode) -> Value:
    return gemm(n, n[0], n[1], n.optional(2))


def _training_mode() -> UnsupportedError:
    return UnsupportedFormError("training mode is not supported", "export the model for inference")


@translates("BatchNormalization", exceptions="training mode")
def _batch_norm(n: OnnxNode) -> Value:
    # Before opset 14, it is the outputs for the statistics that ask for training.
    if n.attribute("training_mode", 0) or any(n.source.output[1:]):
        raise _training_mode()
    n.ignore("momentum", "spatial")  # one is for training, and the other shows in the shapes
    b, (x, scale, bias, mean, variance) = n.b, n.leading(5)
    factor = b(ops.Div(), scale, b(ops.Sqrt(), b(ops.Add(), variance, n.attribute("epsilon", 1e-5))))
    shift = b(ops.Sub(), bias, b(ops.Mul(), mean, factor))
    if x.type.rank < 2 or factor.type.rank > 1:  # the old `spatial = 0` has numbers for every position
        return b(ops.Add(), b(ops.Mul(), x, factor), shift)
    return b(ops.BatchNorm(), x, factor, shift)


@translates("InstanceNormalization")
def _instance_norm(n: OnnxNode) -> Value:
    y = n.b(ops.Standardize(tuple(range(2, n[0].type.rank)), n.attribute("epsilon", 1e-5)), n[0])
    return n.b(ops.BatchNorm(), y, n[1], n[2])


@translates("GroupNormalization")
def _group_norm(n: OnnxNode) -> Value:
    n.ignore("stash_type")  # statistics are always in float32
    y = ops.group_norm(n.b, n.ranked(0, 2), n.attribute("num_groups"), n.attribute("epsilon", 1e-5))
    # Before opset 21, scale and bias have one number for each group.
    spread = [np.arange(y.shape[1]) * x.type.size // y.shape[1] for x in (n[1], n[2])]
    return n.b(ops.BatchNorm(), y, *(n.b(ops.Gather(), x, picks) for x, picks in zip((n[1], n[2]), spread)))


def _inverse_root_mean_square(b: Builder, x: Value, axes: Shape, epsilon: float) -> Value:
    mean_square = b(ops.Statistic("mean", axes), b(ops.Mul(), x, x))
    return b(ops.Div(), 1.0, b(ops.Sqrt(), b(ops.Add(), mean_square, epsilon)))


def layer_norm(b: Builder, x: Value, scale: Value, bias: Value | None, axes: Shape, epsilon: float) -> list[Value]:
    """The result, the mean, and the inverse of the standard deviation."""
    y = b(ops.Mul(), b(ops.Standardize(axes, epsilon), x), scale)
    mean = b(ops.Statistic("mean", axes), x)
    inverse_deviation = _inverse_root_mean_square(b, b(ops.Sub(), x, mean), axes, epsilon)
    return [b(ops.Add(), y, bias) if bias else y, mean, inverse_deviation]


@translates("LayerNormalization")
def _layer_norm(n: OnnxNode) -> list[Value]:
    n.ignore("stash_type")
    axes = tuple(range(n.axis(-1), n[0].type.rank))
    return layer_norm(n.b, n[0], n[1], n.optional(2), axes, n.attribute("epsilon", 1e-5))


@translates("RMSNormalization")
def _rms_norm(n: OnnxNode) -> Value:
    n.ignore("stash_type")
    axes = tuple(range(n.axis(-1), n[0].type.rank))
    factor = _inverse_root_mean_square(n.b, n[0], axes, n.attribute("epsilon", 1e-5))
    return n.b(ops.Mul(), n.b(ops.Mul(), n[0], factor), n[1])


@translates("MeanVarianceNormalization")
def _mean_variance_norm(n: OnnxNode) -> Value:
    """Unlike in the other normalisations, epsilon is added after the root."""
    b, x, rank = n.b, n[0], n[0].type.rank
    axes = [ops.positive_axis(axis, rank) for axis in n.attribute("axes", [0, 2, 3]) or range(rank)]
    centred = b(ops.Sub(), x, ops.reduction(b, x, "mean", axes))
    deviation = b(ops.Sqrt(), ops.reduction(b, b(ops.Mul(), centred, centred), "mean", axes))
    return b(ops.Div(), centred, b(ops.Add(), deviation, n.attribute("epsilon", 1e-9)))


@translates("LpNormalization")
def _lp_norm(n: OnnxNode) -> Value:
    p = n.attribute("p", 2)
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = n.b(ops.Statistic("l1" if p == 1 else "l2", (n.axis(-1),)), n[0])
    return n.b(ops.Div(), n[0], n.b(ops.Clip(low=2e-38), norm))


@translates("LRN")
def _lrn(n: OnnxNode) -> Value:
    options = (n.attribute(name, default) for name, default in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    return n.b(ops.LocalResponseNorm(n.attribute("size"), *options), n[0])


def softmax(n: OnnxNode, x: Value, opset: int, log: bool = False) -> Value:
    """Before opset 13 it spans all axes from the given one."""
    axis = n.axis(-1 if opset >= 13 else 1)
    if opset >= 13 or set(x.shape[axis + 1 :]) <= {1}:
        return n.b(ops.Softmax(axis, log), x)
    return ops.reshape(n.b, n.b(ops.Softmax(1, log), ops.flatten(n.b, x, axis)), x.shape)


@translates("Softmax", "LogSoftmax")
def _softmax(n: OnnxNode) -> Value:
    return softmax(n, n[0], n.opset, log=n.kind == "LogSoftmax")


@translates("Dropout", exceptions="training mode", keeps_scales=True)
def _dropout(n: OnnxNode) -> list[Value]:
    if np.any(n.constant(2)) and n.numbers("ratio", 1, [0.5]) != [0]:
        raise _training_mode()
    n.ignore("ratio" if n.opset < 12 else 1, "seed")  # nothing is dropped
    return [n[0], n.b(ops.Broadcast(n[0].shape), np.True_)]
