"""Normalisations. None has a kernel: each expands into reductions and element-wise ops, which then fuse."""

import functools

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.op import Op, require_axes, require_float
from tnncc.ir.ops.elementwise import Add, Cast, Div, Equal, Exp, Log1p, Mul, Pow, Sqrt, Sub, Where
from tnncc.ir.ops.reduce import Reduce, Statistic
from tnncc.ir.ops.shape import Pad, Steps, per_channel, reshape, take
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, Shape, TensorType, along


class BatchNorm(Op, name="batch_norm"):
    """x * scale + shift for each channel. Mean and variance are already part of the two."""

    def infer(self, x: TensorType, scale: TensorType, shift: TensorType) -> TensorType:
        require_float(x, scale, shift)
        fits = x.rank >= 2 and scale.shape == shift.shape == x.shape[1:2]
        require(fits, f"scale {scale} and shift {shift} do not fit the channels of {x}")
        return x.bare

    def reference(self, x: Array, scale: Array, shift: Array) -> Array:
        return x * along(scale, 1, x.ndim) + along(shift, 1, x.ndim)

    def expand(self, b: Builder, x: Value, scale: Value, shift: Value) -> Value:
        return b(Add(), b(Mul(), x, per_channel(b, scale, x.type.rank)), per_channel(b, shift, x.type.rank))


class Standardize(Op, name="standardize"):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: the core of instance, group and layer norm."""

    axes: Shape
    epsilon: float = 1e-5

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require_axes(self.axes, x)
        return x.bare

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        return (x - x.mean(self.axes, keepdims=True)) / np.sqrt(x.var(self.axes, keepdims=True) + self.epsilon)

    def expand(self, b: Builder, x: Value) -> Value:
        mean = Statistic("mean", self.axes)
        centre = b(mean, x)
        # Subtracting twice lets each subtraction fuse into its reader, which beats storing the difference.
        deviation = b(Sub(), x, centre)
        spread = b(Sqrt(), b(Add(), b(mean, b(Mul(), deviation, deviation)), self.epsilon))
        return b(Mul(), b(Sub(), x, centre), b(Div(), 1.0, spread))


def group_norm(b: Builder, x: Value, groups: int, epsilon: float) -> Value:
    fits = x.type.rank >= 2 and groups > 0 and x.shape[1] % groups == 0
    require(fits, f"the channels of {x.type} do not form {groups} groups")
    grouped = reshape(b, x, (x.shape[0], groups, -1, *x.shape[2:]))
    return reshape(b, b(Standardize(tuple(range(2, grouped.type.rank)), epsilon), grouped), x.shape)


class Softmax(Op, name="softmax"):
    axis: int = 1
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require_axes([self.axis], x)
        return x.bare

    def reference(self, x: Array) -> Array:
        shifted = x.astype(np.float64) - x.max(self.axis, keepdims=True)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return shifted - np.log(total) if self.log else np.exp(shifted) / total

    def expand(self, b: Builder, x: Value) -> Value:
        total = Reduce("sum", (self.axis,))
        shifted = b(Sub(), x, b(Reduce("max", (self.axis,)), x))
        powers = b(Exp(), shifted)
        if not self.log:
            return b(Mul(), powers, b(Div(), 1.0, b(total, powers)))
        # A row's maximum gives exp(0) = 1. Those terms are summed apart, or they would swamp the small ones.
        ones = b(Cast("f32"), b(Equal(), shifted, 0.0))
        rest = b(total, b(Where(), b(Equal(), shifted, 0.0), 0.0, powers))
        return b(Sub(), shifted, b(Log1p(), b(Add(), rest, b(Sub(), b(total, ones), 1.0))))


class LocalResponseNorm(Op, name="lrn"):
    """x / (bias + alpha / size * the sum of squares over `size` neighbouring channels) ** beta"""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        require(x.rank >= 2 and 0 < self.size <= 256, f"a window of {self.size} channels does not fit {x}")
        return x.bare

    def _padding(self, rank: int) -> Pad:
        others = (0,) * (rank - 2)
        return Pad((0, (self.size - 1) // 2, *others), (0, self.size // 2, *others))

    def reference(self, x: Array) -> Array:
        squares = self._padding(x.ndim).reference(x.astype(np.float64) ** 2)
        total = sum(squares[:, i : i + x.shape[1]] for i in range(self.size))
        return x / (self.bias + self.alpha / self.size * total) ** self.beta

    def expand(self, b: Builder, x: Value) -> Value:
        squares = b(self._padding(x.type.rank), b(Mul(), x, x))
        neighbours = [take(b, squares, {1: Steps(i, x.shape[1])}) for i in range(self.size)]
        total = functools.reduce(functools.partial(b, Add()), neighbours)
        return b(Mul(), x, b(Pow(), b(Add(), b(Mul(), total, self.alpha / self.size), self.bias), -self.beta))
