"""ONNX's quantized ops, and ONNX Runtime's. Each becomes its float op between `dequantize` and `quantize`.

`fuse-quantized` then makes integer kernels of those. Where a scale is only known at run time, the op becomes float
arithmetic on whole numbers, and `integer-products` finds its products again.
"""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.composites import dynamic
from tnncc.formats.onnx import nn_ops
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.formats.onnx.tensors import boundary_dtype, inner_dtype, own_dtype
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require
from tnncc.ir.types import BYTES, DType, Quant

_OTHER_TYPES = "types other than int32 and integers of 8 or 16 bits"


def _along(n: OnnxNode, x: Value, axis: int, rank: int) -> Value:
    """A scale or a zero point as floats that broadcast along `axis`."""
    x = x if x.type.dtype == "f32" else n.b(ops.Cast("f32"), x)
    if block := n.attribute("block_size", 0):
        require(block > 0 and x.type.rank == rank, f"{x.type} in blocks of {block} does not fit {n[0].type}")
        axis = ops.positive_axis(axis, rank)
        return n.b(ops.Gather(axis), x, np.arange(n[0].shape[axis]) // block)
    if x.type.size == 1 or x.type.rank > 1:
        return x if x.type.size > 1 else ops.reshape(n.b, x, ())
    return ops.reshape(n.b, x, [-1 if i == axis % rank else 1 for i in range(rank)])


def _qparams(n: OnnxNode, first: int, dtype: DType, axis: int, rank: int) -> Quant | None:
    """From the scale at input `first` and the zero point after it, if both are known now."""
    scale, zero = n[first], n.optional(first + 1)
    if n.attribute("block_size", 0) or (scale.type.rank > 1 and scale.type.size > 1):
        return None
    if dtype not in BYTES or not scale.is_constant or (zero and not zero.is_constant) or (scale.data <= 0).any():
        return None
    return Quant.of(scale.data, zero.data if zero else 0, dtype, axis % max(rank, 1))


def _centred(n: OnnxNode, x: Value, zero: Value | None, axis: int) -> Value:
    floats = n.b(ops.Cast("f32"), n.b(ops.Retag(), x) if x.type.is_quantized else x)
    return n.b(ops.Sub(), floats, _along(n, zero, axis, x.type.rank)) if zero else floats


def _dequantized(n: OnnxNode, index: int, axis: int = 1) -> Value:
    """Input `index`, whose scale and zero point are the next two."""
    x = n[index]
    if qparams := _qparams(n, index + 1, x.type.dtype, axis, x.type.rank):
        return n.b(ops.Dequantize(), x if x.type.quant == qparams else n.b(ops.Retag(qparams), x))
    return n.b(ops.Mul(), _centred(n, x, n.optional(index + 2), axis), _along(n, n[index + 1], axis, x.type.rank))


def _quantized(n: OnnxNode, x: Value, first: int, axis: int = 1, default: DType = "u8") -> Value:
    zero, rank = n.optional(first + 1), x.type.rank
    dtype = zero.type.dtype if zero else default
    if dtype not in BYTES:
        raise UnsupportedError("only int8 and uint8 results are supported")
    if qparams := _qparams(n, first, dtype, axis, rank):
        return n.b(ops.Quantize(qparams), x)
    return dynamic.to_bytes(
        n.b, x, _along(n, n[first], axis, rank), _along(n, zero, axis, rank) if zero else 0.0, dtype
    )


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear", exceptions=_OTHER_TYPES)
def _quantize(n: OnnxNode) -> Value:
    n.ignore("saturate", "precision")  # one is for 8-bit floats, and the division is always in float32
    code, axis, zero = n.attribute("output_dtype", 0), n.attribute("axis", 1), n.optional(2)
    own = n.exact[zero].dtype if zero and zero in n.exact else own_dtype(code) if code else None
    if own in (np.int16, np.uint16):
        return _to_16_bits(n, axis, np.iinfo(own))  # type: ignore[arg-type]
    return _quantized(n, n[0], 1, axis, boundary_dtype(code) if code else "u8")


def _to_16_bits(n: OnnxNode, axis: int, bounds: np.iinfo) -> Value:
    """There are no kernels for these, so the layers on either side compute in float32."""
    b, rank, zero = n.b, n[0].type.rank, n.optional(2)
    steps = b(ops.Round(), b(ops.Div(), n[0], _along(n, n[1], axis, rank)))
    steps = b(ops.Add(), steps, _along(n, zero, axis, rank)) if zero else steps
    return b(ops.Cast("i32"), b(ops.Clip(bounds.min, bounds.max), steps))


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear", exceptions=_OTHER_TYPES, keeps_scales=True)
def _dequantize(n: OnnxNode) -> Value:
    if code := n.attribute("output_dtype", 0):
        inner_dtype(code)  # refuses those that float32 does not stand in for
    return _dequantized(n, 0, n.attribute("axis", 1))


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(n: OnnxNode) -> list[Value]:
    return dynamic.quantize(n.b, n[0])


@translates("ConvInteger", "MatMulInteger", exceptions="sums beyond 2^24 are rounded to float32")
def _integer_product(n: OnnxNode) -> Value:
    if n.kind == "ConvInteger":
        y = nn_ops.convolve(n, _centred(n, n[0], n.optional(2), 1), _centred(n, n[1], n.optional(3), 0), None)
    else:
        y = ops.matmul(n.b, _centred(n, n[0], n.optional(2), -2), _centred(n, n[1], n.optional(3), -1))
    return n.b(ops.Cast("i32"), n.b(ops.Round(), y))


def _real_bias(n: OnnxNode, index: int, scales: tuple[int, int]) -> Value | None:
    if (bias := n.optional(index)) is None:
        return None
    step = n.b(ops.Mul(), *(ops.reshape(n.b, n[i], [-1]) for i in scales))
    return n.b(ops.Mul(), n.b(ops.Cast("f32"), bias), step)


@translates("QLinearConv", keeps_scales=True)
def _qlinear_conv(n: OnnxNode) -> Value:
    return _quantized(n, nn_ops.convolve(n, _dequantized(n, 0), _dequantized(n, 3, 0), _real_bias(n, 8, (1, 4))), 6)


@translates("QLinearMatMul", keeps_scales=True)
def _qlinear_matmul(n: OnnxNode) -> Value:
    return _quantized(n, ops.matmul(n.b, _dequantized(n, 0, -2), _dequantized(n, 3, -1)), 6, -2)


@translates("com.microsoft.QGemm", keeps_scales=True)
def _qgemm(n: OnnxNode) -> Value:
    bias, alpha = _real_bias(n, 6, (1, 4)), n.attribute("alpha", 1.0)
    weights = _dequantized(n, 3, 0 if n.attribute("transB", 0) else 1)
    y = nn_ops.gemm(n, _dequantized(n, 0), weights, bias and n.b(ops.Mul(), bias, alpha))
    return _quantized(n, y, 7) if n.optional(7) else y


@translates("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", keeps_scales=True)
def _qlinear_binary(n: OnnxNode) -> Value:
    y = n.b(ops.Add() if n.kind.endswith("Add") else ops.Mul(), _dequantized(n, 0), _dequantized(n, 3))
    return _quantized(n, y, 6, default=n[0].type.dtype)


@translates("com.microsoft.QLinearConcat", keeps_scales=True)
def _qlinear_concat(n: OnnxNode) -> Value:
    parts = [_dequantized(n, index) for index in range(2, len(n.inputs), 3)]
    return _quantized(n, ops.concat(n.b, parts, n.attribute("axis")), 0)


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")


@translates(*(f"com.microsoft.QLinear{kind}" for kind in _UNARY), keeps_scales=True)
def _qlinear_unary(n: OnnxNode) -> Value:
    b, x, rank = n.b, _dequantized(n, 0), n[0].type.rank
    to_nchw = ops.Transpose((0, rank - 1, *range(1, rank - 1))) if n.attribute("channels_last", 0) else None
    x = b(to_nchw, x) if to_nchw else x
    match n.kind.removeprefix("com.microsoft.QLinear"):
        case "Sigmoid":
            y = b(ops.Sigmoid(), x)
        case "LeakyRelu":
            y = b(ops.PRelu(), x, np.float32(n.attribute("alpha", 0.01)))
        case "Softmax":
            y = nn_ops.softmax(n, x, n.attribute("opset"))
        case "AveragePool":
            y = nn_ops.pool(n, x, ops.AveragePool, count_pads=n.attribute("count_include_pad", 0))
        case _:
            y = ops.reduction(b, x, "mean", range(2, rank))
    return _quantized(n, b(to_nchw.inverse, y) if to_nchw else y, 3, default=n[0].type.dtype)
