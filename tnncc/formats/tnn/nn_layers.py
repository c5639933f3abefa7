"""TNN's convolutions, dense layers and normalisations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.composites import volumes
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import maximum
from tnncc.ir.ops.window import Window, same_padding
from tnncc.ir.sizes import require
from tnncc.ir.types import Shape

EXPLICIT, SAME, VALID = -1, 0, 1
ACTIVATIONS: dict[int, ops.Elementwise | None] = {0: None, 1: ops.Relu(), 2: ops.Clip(0, 6), 256: ops.Silu()}


class ConvParams(NamedTuple):
    groups: int
    filters: int
    window: Window
    has_bias: bool
    pad_type: int
    activation: ops.Elementwise | None

    @classmethod
    def of(cls, n: TnnLayer) -> "ConvParams":
        groups, _, filters = n.p.integers(None, None, None)  # the input knows its channels better
        if n.kind == "Convolution1D":
            k, s, after, before, has_bias, pad_type, d, activation = n.p.integers(*[None] * 5, 0, 1, 0)
            window = Window((1, k), (1, s), (1, d), (0, before, 0, after))
        else:
            kh, kw, sh, sw, ph, pw, has_bias, pad_type, dh, dw, activation = n.p.integers(*[None] * 7, 0, 1, 1, 0)
            window = Window((kh, kw), (sh, sw), (dh, dw), (ph, pw, ph, pw))
        return cls.checked(n, groups, filters, window, has_bias, pad_type, activation)

    @classmethod
    def checked(
        cls, n: TnnLayer, groups: int, filters: int, window: Window, has_bias: int, pad_type: int, activation: int
    ) -> "ConvParams":
        window.check()
        if activation not in ACTIVATIONS:
            raise UnsupportedError(f"activation {activation} is not supported")
        fits = groups > 0 and n.channels % groups == filters % groups == 0 < filters
        require(fits, f"{filters} filters in {groups} groups do not fit {n[0].type}")
        return cls(groups, filters, window, bool(has_bias), pad_type, ACTIVATIONS[activation])


def window_pads(size: Sequence[int], window: Window, pad_type: int) -> list[int]:
    """Outside explicit mode TNN centres the windows, even where that makes a pad negative."""
    if pad_type == EXPLICIT:
        return list(window.pads)
    if pad_type not in (SAME, VALID):
        raise FormatError(f"there is no pad type {pad_type}")
    sizes = zip(size, window.span, window.stride)
    totals = [same_padding(n, span, s) if pad_type == SAME else -((n - span) % s) for n, span, s in sizes]
    before = [maximum(total, 0) // 2 - maximum(-total, 0) // 2 for total in totals]
    return [*before, *(maximum(total - lead, 0) for total, lead in zip(totals, before))]


def image_of(n: TnnLayer, x: Value) -> Value:
    x = ops.unsqueeze(n.b, x, [2]) if n.kind.endswith("1D") else x
    require(x.type.rank == 4, f"expected an NCHW image, not {x.type}")
    return x


def conv_parts(n: TnnLayer, x: Value) -> tuple[ConvParams, ops.Conv, Value, Shape]:
    """The parameters, the op, its input once negative pads are cut off, and the shape of its weights."""
    params, x = ConvParams.of(n), image_of(n, x)
    x, pads = ops.crop_negative_pads(n.b, x, window_pads(x.shape[2:], params.window, params.pad_type))
    op = ops.Conv(tuple(params.window.stride), pads, tuple(params.window.dilation), params.groups)  # type: ignore[arg-type]
    return params, op, x, (params.filters, n.channels // params.groups, *params.window.kernel)


@reads("Convolution", "Convolution1D")
def _convolution(n: TnnLayer) -> Value:
    params, op, x, shape = conv_parts(n, n[0])
    y = n.b(op, x, n.weights(shape), n.per_channel("bias", params.filters, 0, params.has_bias))
    y = ops.squeeze(n.b, y, [2]) if n.kind.endswith("1D") else y
    return n.b(params.activation, y) if params.activation else y


@reads("Convolution3D")
def _convolution_3d(n: TnnLayer) -> Value:
    require(n[0].type.rank == 5, f"expected an NCDHW volume, not {n[0].type}")
    groups, _, filters, kd, kh, kw, sd, sh, sw, pd, ph, pw, has_bias, pad_type = n.p.integers(*[None] * 14)
    dd, dh, dw, activation = n.p.integers(1, 1, 1, 0)
    plane = Window((kh, kw), (sh, sw), (dh, dw), (ph, pw, ph, pw))
    params = ConvParams.checked(n, groups, filters, plane, has_bias, pad_type, activation)
    depth = Window((kd, 1), (sd, 1), (dd, 1), (pd, 0, pd, 0))
    depth.check()
    sides = (window_pads((n[0].shape[2], 1), depth, pad_type), window_pads(n[0].shape[3:], plane, pad_type))
    (front, _, back, _), (top, left, bottom, right) = sides
    x = ops.take(n.b, n[0], {i: range(max(-pad, 0), n[0].shape[i]) for i, pad in enumerate((front, top, left), 2)})
    op = ops.Conv((sh, sw), (max(top, 0), max(left, 0), bottom, right), (dh, dw), groups)
    weights = n.b.constant(n.weights((filters, n.channels // groups, kd, kh, kw)))
    bias = n.b.constant(n.per_channel("bias", filters, 0, params.has_bias))
    y = volumes.conv(n.b, op, depth._replace(pads=(max(front, 0), 0, back, 0)), x, weights, bias)
    return n.b(params.activation, y) if params.activation else y


@reads("Deconvolution")
def _deconvolution(n: TnnLayer) -> Value:
    params, x = ConvParams.of(n), image_of(n, n[0])
    window, pads = params.window, list(params.window.pads)
    if params.pad_type not in (EXPLICIT, SAME, VALID, 2, 3):
        raise FormatError(f"there is no pad type {params.pad_type}")
    if params.pad_type != EXPLICIT:
        for i in range(2):
            stride, span = window.stride[i], window.span[i]
            total = span - stride - {VALID: max(span - stride, 0), 2: 2 - stride - span}.get(params.pad_type, 0)
            pads[i] = max(total, 0) - max(total, 0) // 2 if params.pad_type == 3 else int(total / 2)
            pads[2 + i] = total - pads[i]
    op = ops.ConvTranspose(window.stride, pads, window.dilation, params.groups)  # type: ignore[arg-type]
    weights = n.weights((n.channels, params.filters // params.groups, *window.kernel))
    y = n.b(op, x, weights, n.per_channel("bias", params.filters, 0, params.has_bias))
    return n.b(params.activation, y) if params.activation else y


def dense_parts(n: TnnLayer) -> tuple[bool, Shape, Shape]:
    """Whether there is a bias, the shape of the weights, and the shape of the result."""
    filters, has_bias, _ = n.p.integers(None, None, 0)
    axis = n.axis(1)
    return bool(has_bias), (filters, math.prod(n[0].shape[axis:])), (*n[0].shape[:axis], filters)


@reads("InnerProduct")
def _inner_product(n: TnnLayer) -> Value:
    has_bias, shape, result = dense_parts(n)
    x = ops.reshape(n.b, n[0], (-1, shape[1]))
    return ops.reshape(n.b, n.b(ops.Dense(), x, n.weights(shape), n.per_channel("bias", shape[0], 0, has_bias)), result)


@reads("MatMul")
def _matmul(n: TnnLayer) -> Value:
    on_left = n.p.integer(-1) == 0
    if len(n.inputs) > 1:
        n.allow_copies(*(x.data for x in (n[0], n[1]) if x.is_constant))
        return ops.matmul(n.b, n[0], n[1])
    depth = (n[0].shape[-2:] or (1,))[0 if on_left else -1]
    weights = n.b.constant(n.weights((depth, depth)) if n.invent else n.stored("weights"))
    return ops.matmul(n.b, weights, n[0]) if on_left else ops.matmul(n.b, n[0], weights)


def _affine(n: TnnLayer, x: Value, has_bias: bool = True) -> Value:
    scale, bias = n.per_channel("weights", n.channels, 1), n.per_channel("bias", n.channels, 0, has_bias)
    return n.b(ops.BatchNorm(), x, scale, bias)


@reads("BatchNormCxx", "Scale")
def _batch_norm(n: TnnLayer) -> Value:
    return _affine(n, n[0], n.kind != "Scale" or bool(n.p.integers(1, 1, 0)[2]))


@reads("BiasAdd")
def _bias_add(n: TnnLayer) -> Value:
    if not n.invent and n.raw("weights").dtype.kind != "f":
        raise UnsupportedError("a bias of integers has no scale")
    return n.b(ops.BatchNorm(), n[0], np.ones(n.channels), n.per_channel("weights", n.channels, 0))


@reads("InstBatchNormCxx")
def _instance_norm(n: TnnLayer) -> Value:
    n.p.skip(1)  # the number of channels
    return _affine(n, n.b(ops.Standardize(tuple(range(2, n[0].type.rank)), n.p.real(1e-5)), n[0]))


@reads("GroupNorm", "LayerNorm")
def _group_or_layer_norm(n: TnnLayer) -> Value:
    b, rank, count, epsilon = n.b, n[0].type.rank, n.p.integer(0), n.p.real(1e-5)
    if n.kind == "GroupNorm":
        y, scale, bias = ops.group_norm(b, n[0], count, epsilon), *(ops.per_channel(b, n[i], rank) for i in (1, 2))
    else:
        require(0 <= count <= rank, f"{n[0].type} does not have {count} axes")
        y, scale, bias = b(ops.Standardize(tuple(range(rank - count, rank)), epsilon), n[0]), n[1], n[2]
    return b(ops.Add(), b(ops.Mul(), y, scale), bias)


@reads("Normalize", exceptions="across_spatial")
def _normalize(n: TnnLayer) -> Value:
    across, epsilon, _, axis, p = n.p.integer(0), n.p.real(1e-12), n.p.integer(1), n.axis(1), n.p.integer(2)
    kinds = {1: "l1", 2: "l2", 2**31 - 1: "max", -(2**31): "min"}
    if across or p not in kinds:
        raise UnsupportedError(f"across_spatial = {across} with p = {p} is not supported")
    norm = ops.reduction(n.b, n[0], kinds[p], [axis])
    return n.b(ops.Div(), n[0], n.b(ops.Clip(low=epsilon), norm) if p == 2 else norm)


@reads("LRN")
def _lrn(n: TnnLayer) -> Value:
    alpha, beta, bias, size = n.p.real(), n.p.real(), n.p.real(), n.p.integer()
    odd = size - 1 + size % 2  # an even size covers one channel fewer, but still divides by itself
    return n.b(ops.LocalResponseNorm(odd, alpha * odd / max(size, 1), beta, bias), n[0])


@reads("Softmax", "LogSoftmax")
def _softmax(n: TnnLayer) -> Value:
    return n.b(ops.Softmax(n.axis(1), n.kind == "LogSoftmax"), n[0])
