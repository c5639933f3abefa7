"""Activation functions."""

import math

import numpy as np

from tnncc.ir import lanes
from tnncc.ir.lanes import Lanes, NumpyLanes
from tnncc.ir.ops.elementwise import Binary, Elementwise, Erf
from tnncc.ir.types import Array, TensorType


class Relu(Elementwise, name="relu"):
    suits_half = True

    def reference(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def formula(self, x: Lanes) -> Lanes:
        return x.at_least(0.0)


class Clip(Elementwise, name="clip"):
    suits_half = True
    low: float = -math.inf
    high: float = math.inf

    def reference(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high)

    def formula(self, x: Lanes) -> Lanes:
        return x.clamp(self.low, self.high)


class PRelu(Binary, name="prelu"):
    """A leaky ReLU whose second operand is the slope."""

    accepts = ("f32",)
    suits_half = True

    def reference(self, a: Array, b: Array) -> Array:
        return np.where(a < 0, a * b, a)

    def formula(self, x: Lanes, slope: Lanes) -> Lanes:
        return x.if_less(0.0, x * slope, x)


class Sigmoid(Elementwise, name="sigmoid"):
    def reference(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def formula(self, x: Lanes) -> Lanes:
        return 1.0 / (lanes.exp(-x) + 1.0)


class Silu(Elementwise, name="silu"):
    def reference(self, x: Array) -> Array:
        return x / (1 + np.exp(-x))

    def formula(self, x: Lanes) -> Lanes:
        return x / (lanes.exp(-x) + 1.0)


class HardSigmoid(Elementwise, name="hard_sigmoid"):
    suits_half = True
    alpha: float = 1 / 6
    beta: float = 0.5

    def reference(self, x: Array) -> Array:
        return np.clip(x * self.alpha + self.beta, 0, 1)

    def formula(self, x: Lanes) -> Lanes:
        return x.fma(self.alpha, self.beta).clamp(0.0, 1.0)


class HardSwish(HardSigmoid, name="hard_swish"):
    def reference(self, x: Array) -> Array:
        return x * super().reference(x)

    def formula(self, x: Lanes) -> Lanes:
        return x * super().formula(x)


class Elu(Elementwise, name="elu"):
    """SELU too, when `gamma` is not 1."""

    alpha: float = 1.0
    gamma: float = 1.0

    def reference(self, x: Array) -> Array:
        return self.gamma * np.where(x < 0, self.alpha * np.expm1(x), x)

    def formula(self, x: Lanes) -> Lanes:
        return x.if_less(0.0, lanes.expm1(x) * self.alpha, x) * self.gamma


class Softplus(Elementwise, name="softplus"):
    def reference(self, x: Array) -> Array:
        return np.logaddexp(x, 0)

    def formula(self, x: Lanes) -> Lanes:
        return x.at_least(0.0) + lanes.log1p(lanes.exp(-abs(x)))


class Gelu(Elementwise, name="gelu"):
    tanh: bool = False  # the tanh approximation in place of erf

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.tanh:
            return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return x / 2 * (1 + Erf().reference(x / math.sqrt(2)))

    def formula(self, x: Lanes) -> Lanes:
        if self.tanh:
            return x / (lanes.exp((x * x).fma(0.044715, 1.0) * (x * -math.sqrt(8 / math.pi))) + 1.0)
        size = abs(x).at_most(20.0)
        return x.at_least(0.0) - size * lanes.normal_tail(size)


class RoughGelu(Elementwise, name="rough_gelu"):
    """GELU to within 0.000003, in half the instructions. That is enough for a result that becomes a 16-bit float."""

    def reference(self, x: Array) -> Array:
        return Exact(self).reference(x)

    def formula(self, x: Lanes) -> Lanes:
        size = abs(x).at_most(lanes.TAIL_REACH)
        return x.at_least(0.0) - size * lanes.rough_normal_tail(size)


class CoarseSilu(Elementwise, name="coarse_silu"):
    """SiLU to within 0.003, with no exponential. That is enough for a result that becomes int8.

    silu(x) = relu(x) - a / (1 + exp(a)) with a = |x|, and that divisor is fitted by a parabola to the fourth.
    """

    def reference(self, x: Array) -> Array:
        return Exact(self).reference(x)

    def formula(self, x: Lanes) -> Lanes:
        a = abs(x)
        root = (a * 0.06863 + 0.10048) * a + 1.23920
        square = root * root
        return x.at_least(0.0) - a / (square * square + -0.24536)


class CoarseGelu(Elementwise, name="coarse_gelu"):
    """GELU to within 0.0003, in under half the instructions.

    gelu(x) = relu(x) - a * tail(a) with a = |x|, and the normal distribution's tail is fitted by a cubic to the eighth.
    """

    def reference(self, x: Array) -> Array:
        return Exact(self).reference(x)

    def formula(self, x: Lanes) -> Lanes:
        a = abs(x).at_most(4.5)
        tail = ((a * 0.004841 + -0.038488) * a + -0.089091) * a + 0.917
        for _ in range(3):
            tail = tail * tail
        return x.at_least(0.0) - a * tail


class Exact(Elementwise, name="exact"):
    """`op`, defined by its formula with no fused multiply-add, so that every ISA and numpy give the same bits."""

    op: Elementwise

    def infer(self, *operands: TensorType) -> TensorType:
        return self.op.result_type(operands)

    def reference(self, *operands: Array) -> Array:
        result = self.formula(*map(NumpyLanes, operands))
        assert isinstance(result, NumpyLanes)
        return result.values

    def formula(self, *operands: Lanes) -> Lanes:
        return self.op.formula(*operands)
