"""Dynamic quantization: the scale and zero point are found at run time, from the extremes of the whole tensor."""

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.types import DType


def to_bytes(b: Builder, x: Value, scale: Value, zero: Value | float, dtype: DType) -> Value:
    steps = b(ops.Round(), b(ops.Div(), x, scale))
    return b(ops.Saturate(dtype), b(ops.Add(), steps, zero))  # type: ignore[arg-type]


def quantize(b: Builder, x: Value) -> list[Value]:
    """The unsigned bytes, their scale and their zero point."""
    axes = tuple(range(x.type.rank))
    low = b(ops.Clip(high=0), ops.reshape(b, b(ops.Reduce("min", axes), x), ()))
    high = b(ops.Relu(), ops.reshape(b, b(ops.Reduce("max", axes), x), ()))
    scale = b(ops.Where(), b(ops.Equal(), low, high), 1.0, b(ops.Div(), b(ops.Sub(), high, low), 255.0))
    zero = b(ops.Saturate("u8"), b(ops.Div(), b(ops.Neg(), low), scale))
    return [to_bytes(b, x, scale, b(ops.Cast("f32"), zero), "u8"), scale, zero]


def dense(b: Builder, x: Value, weights: Value, scales: Value, bias: Value) -> Value:
    """A dense layer on the quantized `x`. Its weights are whole numbers, with a scale for each filter."""
    steps, scale, zero = quantize(b, x)
    centred = b(ops.Sub(), b(ops.Cast("f32"), steps), b(ops.Cast("f32"), zero))
    sums = b(ops.Dense(), centred, weights, b(ops.Broadcast(bias.shape), 0.0))
    return b(ops.Add(), b(ops.Mul(), sums, b(ops.Mul(), scale, scales)), bias)
