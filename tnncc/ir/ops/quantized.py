"""Ops on quantized values, and the two rounding rules.

Convolution is the only arithmetic that has a quantized op. Anything else is its float op between `dequantize`
and `quantize`, which fuse into one loop with bytes at both ends.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tnncc.ir.graph import Value
from tnncc.ir.lanes import Lanes, NumpyLanes
from tnncc.ir.op import Op, View, require_float
from tnncc.ir.ops.activation import Clip
from tnncc.ir.ops.conv import Conv
from tnncc.ir.ops.elementwise import Elementwise
from tnncc.ir.sizes import require
from tnncc.ir.types import BYTES, DTYPES, QUANTIZED, Array, Layout, Quant, Shape, Storage, TensorType, along, bounds_of

Rounding = Literal["even", "away"]  # where ties go: ONNX's rule and TNN's


class Saturate(Elementwise, name="saturate"):
    """Rounds a float, adds `offset`, and clamps it to the bounds of `to`. NaN becomes the lowest.

    `bounded` promises a number that lies within int32.
    """

    to: Storage
    rounding: Rounding = "even"
    offset: int = 0
    bounded: bool = False

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        require_float(x)
        require(abs(self.offset) < (512 if self.to in BYTES else 1), f"an offset of {self.offset} is out of range")
        return TensorType(x.shape, self.to)

    def formula(self, x: Lanes) -> Lanes:
        """Everything but the last steps, which the store does: round to even, add the offset, clamp."""
        if self.to not in BYTES:  # its bounds are not those that a store saturates at
            low, high = map(float, bounds_of(self.to))
            x = x.number_at_least(low).at_most(high)
        elif not self.bounded:
            x = x.number_at_least(-1024.0).at_most(1024.0)
        return (x + x.sign_on(0.5)).trunc() if self.rounding == "away" else x

    def reference(self, x: Array) -> Array:
        almost = self.formula(NumpyLanes(x))
        assert isinstance(almost, NumpyLanes)
        return np.clip(np.rint(almost.values) + self.offset, *bounds_of(self.to)).astype(DTYPES[self.to])


def round_and_saturate(steps: Array, quant: Quant, rounding: Rounding) -> Array:
    """Bytes from a value counted in steps. TNN adds the zero point before it rounds, and ONNX after."""
    zeros = quant.zeros(steps.ndim)
    return Saturate(quant.dtype, rounding).reference((steps if rounding == "away" else np.rint(steps)) + zeros)


def in_steps(values: Array | float, quant: Quant, rank: int) -> Array:
    """values / scale in float32, and 0 for a channel whose scale is 0."""
    scales = quant.scales(rank)
    alive = scales >= np.finfo(np.float32).tiny
    with np.errstate(over="ignore"):
        return np.where(alive, np.asarray(values, np.float32) / np.where(alive, scales, 1), 0).astype(np.float32)


def quant_of(x: TensorType) -> Quant:
    require(x.is_quantized, f"expected a quantized operand, not {x}")
    assert x.quant
    return x.quant


class Quantize(Op, name="quantize"):
    """Divides by the scale, or with `reciprocal` multiplies by its inverse, which is faster."""

    to: Quant
    rounding: Rounding = "even"
    reciprocal: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return TensorType(x.shape, self.to.dtype, self.to)

    def reference(self, x: Array) -> Array:
        steps = x * in_steps(1.0, self.to, x.ndim) if self.reciprocal else in_steps(x, self.to, x.ndim)
        return round_and_saturate(steps, self.to, self.rounding)


class Dequantize(Op, name="dequantize"):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, "f32", quant_of(x))

    def evaluate(self, types: Sequence[TensorType], arrays: Sequence[Array]) -> Array:
        quant, (x,) = quant_of(types[0]), arrays
        return (x.astype(np.float32) - quant.zeros(x.ndim)) * quant.scales(x.ndim)


def bytes_of(x: Value) -> Value | None:
    """The quantized value that `x` is the real form of, if it is one."""
    return x.operands[0] if isinstance(x.op, Dequantize) else None


class Retag(View, name="retag"):
    """The same bytes with another meaning, or as plain integers."""

    to: Quant | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype in QUANTIZED, f"retag cannot take {x}")
        return TensorType(x.shape, x.dtype, self.to)

    def reference(self, x: Array) -> Array:
        return x

    def view(self, shape: Shape, layout: Layout) -> Layout:
        return layout


class QRelu(Op, name="qrelu"):
    """max(x, zero point + floor) on the bytes."""

    floor: int = 0

    def infer(self, x: TensorType) -> TensorType:
        require(abs(self.floor) < 256 and quant_of(x), f"a floor of {self.floor} is out of range")
        return x.bare

    def evaluate(self, types: Sequence[TensorType], arrays: Sequence[Array]) -> Array:
        quant = quant_of(types[0])
        return np.minimum(np.maximum(arrays[0], quant.zeros(types[0].rank) + self.floor), quant.bounds[1])


class QConv(Op, name="qconv"):
    """qconv(x, weights, bias[, residual]): an integer convolution and what follows it, rounded once.

    The weights' scale includes the input's, so the real result is the int32 sum times that scale. With `to`, the
    sum goes straight to steps of that scale, where the residual is added and `clip` applied: in that order, unless
    `clip_first`. Without `to` the result is the real one, and any other activation follows as its float op.
    """

    conv: Conv
    to: Quant | None = None
    rounding: Rounding = "even"
    clip: Clip | None = None
    clip_first: bool = False

    def integer_conv(self, x: TensorType, weights: TensorType) -> Conv:
        return self.conv.replace(input_zero=quant_of(x).zero, weight_zero=quant_of(weights).zero)

    def infer(
        self, x: TensorType, weights: TensorType, bias: TensorType, residual: TensorType | None = None
    ) -> TensorType:
        result = self.integer_conv(x, weights).infer_raw(x, weights, bias)
        by_channel = [quant_of(x), self.to, residual and quant_of(residual)]
        fits = all(quant.axis == 1 for quant in by_channel if quant) and not self.conv.epilogue
        require(fits and (quant_of(weights).per_tensor or quant_of(weights).axis == 0), "scales must be per channel")
        require(self.to or not (residual or self.clip), "a residual or a clip needs a quantized result")
        require(not residual or residual.shape == result.shape, f"cannot add {residual} to {result}")
        return TensorType(result.shape, self.to.dtype, self.to) if self.to else result

    def factor(self, source: Quant, rank: int) -> Array:
        """What takes integers with another scale to the result's units."""
        real = along(np.array(source.scale, np.float32), 1, rank)
        return in_steps(real, self.to, rank) if self.to else real

    def bounds(self, rank: int) -> tuple[Array, Array]:
        """`clip`, in steps."""
        assert self.to and self.clip
        return in_steps(self.clip.low, self.to, rank), in_steps(self.clip.high, self.to, rank)

    def evaluate(self, types: Sequence[TensorType], arrays: Sequence[Array]) -> Array:
        rank = types[0].rank
        y = self.integer_conv(*types[:2]).reference_raw(*arrays[:3]) * self.factor(quant_of(types[1]), rank)
        if self.clip and self.clip_first:
            y = np.clip(y, *self.bounds(rank))
        if len(arrays) > 3:
            factor = self.factor(quant_of(types[3]), rank)
            y = y + (arrays[3].astype(np.float32) * factor - quant_of(types[3]).zeros(rank) * factor)
        if self.clip and not self.clip_first:
            y = np.clip(y, *self.bounds(rank))
        return round_and_saturate(y, self.to, self.rounding) if self.to else y

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return self.conv.operations(operands, result)


def weight_zeros(weights: Array) -> Array | None:
    """For each filter, the least that must be added to make its weights int8. None, if nothing would."""
    rows = weights.reshape(len(weights), -1)
    zeros = np.maximum(-128 - rows.min(1), 0) + np.minimum(127 - rows.max(1), 0)
    are_bytes = (rows == np.rint(rows)).all() and np.ptp(rows, axis=1).max() <= 255
    sums_fit = rows.shape[1] <= 2**31 // 255**2
    return zeros.astype(np.int32) if are_bytes and sums_fit and -128 <= zeros.min() <= zeros.max() <= 127 else None
