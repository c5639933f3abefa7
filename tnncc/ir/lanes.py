"""Vector arithmetic with a few exact primitives, and the transcendental functions built from them.

An element-wise op writes its `formula` once over `Lanes`. Code generation runs it to get intrinsics, and
`NumpyLanes` runs it to get the very bits that those intrinsics give.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tnncc.ir.types import Array

Function = Callable[[float], float]


class Lanes:
    """Some float32 values side by side. Python numbers may stand in for any operand but the first."""

    def primitive(self, name: str, *operands: "Lanes | float") -> "Lanes":
        raise NotImplementedError

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self.primitive("add", self, other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self.primitive("sub", self, other)

    def __rsub__(self, other: float) -> "Lanes":
        return self.primitive("sub", other, self)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self.primitive("mul", self, other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self.primitive("div", self, other)

    def __rtruediv__(self, other: float) -> "Lanes":
        return self.primitive("div", other, self)

    def __neg__(self) -> "Lanes":
        return self * -1.0

    def __abs__(self) -> "Lanes":
        return self.primitive("abs", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def fma(self, factor: "Lanes | float", addend: "Lanes | float") -> "Lanes":
        """self * factor + addend, rounded once or twice."""
        return self.primitive("fma", self, factor, addend)

    def maximum(self, other: "Lanes | float") -> "Lanes":
        """NaN if either is."""
        return self.primitive("max", self, other)

    def minimum(self, other: "Lanes | float") -> "Lanes":
        return self.primitive("min", self, other)

    def at_least(self, low: "Lanes | float") -> "Lanes":
        """`maximum`, for a bound that is never NaN. That takes x86 one instruction in place of three."""
        return self.primitive("at_least", self, low)

    def at_most(self, high: "Lanes | float") -> "Lanes":
        return self.primitive("at_most", self, high)

    def number_at_least(self, low: float) -> "Lanes":
        """`at_least`, but NaN becomes the bound too."""
        return self.primitive("number_at_least", self, low)

    def clamp(self, low: float, high: float) -> "Lanes":
        x = self if low == -math.inf else self.at_least(low)
        return x if high == math.inf else x.at_most(high)

    def sqrt(self) -> "Lanes":
        return self.primitive("sqrt", self)

    def round(self) -> "Lanes":
        """To the nearest integer, with ties to even."""
        return self.primitive("round", self)

    def floor(self) -> "Lanes":
        return self.primitive("floor", self)

    def trunc(self) -> "Lanes":
        return self.primitive("trunc", self)

    def sign_on(self, magnitude: "Lanes | float") -> "Lanes":
        """`magnitude`, which is not negative, with the sign of `self`."""
        return self.primitive("with_sign", magnitude, self)

    def ldexp(self, power: "Lanes") -> "Lanes":
        """self * 2 ** power, for a whole power of at most 127. Below -126 the result may be zero.

        An instruction set that has `fraction` takes any power, and rounds it down.
        """
        return self.primitive("ldexp", self, power)

    def scaled(self, power: "Lanes") -> "Lanes":
        """A quicker `ldexp`, for a power that is at least -127."""
        return self.primitive("scaled", self, power)

    def fraction(self) -> "Lanes":
        """self - floor(self), and 0 for an infinity. Only some instruction sets have it."""
        return self.primitive("fraction", self)

    def exponent(self) -> "Lanes":
        """floor(log2(self)), for a positive normal number."""
        return self.primitive("exponent", self)

    def if_less(self, other: "Lanes | float", then: "Lanes | float", otherwise: "Lanes | float") -> "Lanes":
        return self.primitive("if_less", self, other, then, otherwise)

    def if_equal(self, other: "Lanes | float", then: "Lanes | float", otherwise: "Lanes | float") -> "Lanes":
        return self.primitive("if_equal", self, other, then, otherwise)


class NumpyLanes(Lanes):
    """Runs a formula in float32, rounding `fma` twice as every instruction set can."""

    PRIMITIVES: ClassVar[dict[str, Callable[..., Any]]] = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "fma": lambda a, b, c: a * b + c,
        "min": np.minimum,
        "max": np.maximum,
        "at_most": np.minimum,
        "at_least": np.maximum,
        "number_at_least": np.fmax,
        "abs": np.abs,
        "sqrt": np.sqrt,
        "round": np.rint,
        "floor": np.floor,
        "trunc": np.trunc,
        "with_sign": np.copysign,
        "ldexp": lambda x, power: np.ldexp(x, np.floor(power).clip(-999, 999).astype(np.int32)),
        "scaled": lambda x, power: np.ldexp(x, power.astype(np.int32)) * (power > -127),
        "fraction": lambda x: np.mod(np.where(np.isinf(x), 0, x), 1),
        "exponent": lambda x: np.frexp(x)[1] - 1,
        "if_less": lambda a, b, then, otherwise: np.where(a < b, then, otherwise),
        "if_equal": lambda a, b, then, otherwise: np.where(a == b, then, otherwise),
    }

    def __init__(self, values: Any) -> None:
        self.values: Array = np.asarray(values, np.float32)

    def primitive(self, name: str, *operands: Lanes | float) -> "NumpyLanes":
        arrays = [x.values if isinstance(x, NumpyLanes) else np.array(x, np.float32) for x in operands]
        return NumpyLanes(self.PRIMITIVES[name](*arrays))


def fitted(
    function: Function, low: float, high: float, degree: int, weight: Function | None = None
) -> Callable[[Lanes], Lanes]:
    """Close to the best polynomial of its degree: the Chebyshev interpolant or, with a `weight` for errors, a fit."""

    @functools.cache
    def coefficients() -> list[float]:
        if weight:
            places = np.linspace(low, high, 600).tolist()
            series = Chebyshev.fit(places, list(map(function, places)), degree, w=list(map(weight, places)))
        else:
            series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
        return series.convert(kind=Polynomial).coef.astype(np.float32).tolist()

    def horner(x: Lanes) -> Lanes:
        *rest, second, first = coefficients()
        total = x.fma(first, second)
        for coefficient in reversed(rest):
            total = total.fma(x, coefficient)
        return total

    return horner


def _odd(function: Function, high: float, degree: int) -> Callable[[Lanes], Lanes]:
    """An odd function on -high..high, as x times a polynomial in x squared."""
    even = fitted(lambda square: function(math.sqrt(square)) / math.sqrt(square), 0, high * high, degree)
    return lambda x: even(x * x) * x


# ln 2 and pi in pieces with few bits, so that their multiples are subtracted exactly.
_LN2 = (355 / 512, math.log(2) - 355 / 512)
_PI = (201 / 64, 2029 / 2**21, math.pi - 201 / 64 - 2029 / 2**21)
LARGEST_ANGLE = 2.0**17  # beyond it, multiples of the first piece of pi need more than 24 bits
TAIL_REACH = 5.5  # beyond it, the normal distribution's tail is under 2e-8

_twice_expm1_ratio = fitted(lambda r: 2 * math.expm1(r) / r if r else 2.0, -0.3466, 0.3466, 4)
_log1p_ratio = fitted(lambda f: math.log1p(f) / f, -0.293, 0.415, 8)
_small_tanh = _odd(math.tanh, 0.55, 4)
_small_erf = _odd(math.erf, 1.0, 5)
_log_erfc = fitted(lambda a: math.log(math.erfc(a + 2)), -1.0, 2.0, 8)
_root_of_tail = fitted(
    lambda a: _tail(a) ** (1 / 8), 0.0, TAIL_REACH, 5, lambda a: _tail(a) ** (7 / 8) * max(a, 1) + 1e-7
)
_log2_tail = fitted(lambda a: math.log2(_tail(a)), 0.0, 6.0, 8, lambda a: _tail(a) * max(a, 1) + 1e-7)
_small_sin = _odd(math.sin, 1.6, 5)
_small_atan = _odd(math.atan, 1.0, 8)


def exp(x: Lanes) -> Lanes:
    x = x.clamp(-104.0, 89.0)
    n = (x * math.log2(math.e)).round()
    r = n.fma(-_LN2[1], n.fma(-_LN2[0], x))
    # Twice the value at one power less, because the largest finite results have n = 128.
    return _twice_expm1_ratio(r).fma(r, 2.0).ldexp(n - 1.0)


@functools.cache
def _exp2_from(low: float, degree: int) -> Callable[[Lanes], Lanes]:
    """A polynomial for 2 ** x, from `low` to `low + 1`. It is exact at 0."""
    ratio = fitted(lambda f: math.expm1(f * math.log(2)) / f if f else math.log(2), low, low + 1, degree - 1)
    return lambda x: ratio(x).fma(x, 1.0)


def small_exp2(x: Lanes, degree: int = 5) -> Lanes:
    """2 ** x, for an x of at most 0. A `degree` of 5 is enough for float32, and one of 3 for bfloat16."""
    x = x.at_least(-127.0)
    return _exp2_from(-0.5, degree)(x - (n := x.round())).scaled(n)


def exp2_by_fraction(x: Lanes, degree: int = 5) -> Lanes:
    """The same in two instructions fewer, for an instruction set that has `fraction`."""
    return _exp2_from(0.0, degree)(x.fraction()).ldexp(x)


def _tail(a: float) -> float:
    return math.erfc(a / math.sqrt(2)) / 2


def normal_tail(a: Lanes) -> Lanes:
    """The chance that a standard normal number is over `a`, from 0 to 20. Past 6 its polynomial keeps falling."""
    return small_exp2(_log2_tail(a))


def rough_normal_tail(a: Lanes) -> Lanes:
    """The same with no exponential, to within 2e-6, for `a` up to `TAIL_REACH`: a polynomial to the eighth power."""
    tail = _root_of_tail(a)
    for _ in range(3):
        tail = tail * tail
    return tail


def expm1(x: Lanes) -> Lanes:
    return abs(x).if_less(0.3466, _twice_expm1_ratio(x) * (x * 0.5), exp(x) - 1.0)


def log(x: Lanes) -> Lanes:
    n = (x.at_most(2e38) * math.sqrt(2)).exponent()
    f = (x * 2.0).at_most(3.4e38).ldexp(-1.0 - n) - 1.0
    value = n.fma(_LN2[0], n.fma(_LN2[1], _log1p_ratio(f) * f))
    return x.if_equal(math.inf, x, x.if_less(0.0, math.nan, x.if_equal(0.0, -math.inf, value)))


def log1p(x: Lanes) -> Lanes:
    return abs(x).if_less(0.29, _log1p_ratio(x) * x, log(x + 1.0))


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    return size.if_less(0.55, _small_tanh(x), x.sign_on(1.0 - 2.0 / (exp(size + size) + 1.0)))


def erf(x: Lanes) -> Lanes:
    size = abs(x)
    return size.if_less(1.0, _small_erf(x), x.sign_on(1.0 - exp(_log_erfc(size.at_most(4.0) - 2.0))))


def sin(x: Lanes, quarter_turns: int = 0) -> Lanes:
    """sin(x + quarter_turns * pi / 2). It is NaN where x is too large to reduce exactly."""
    x = abs(x).if_less(LARGEST_ANGLE, x, math.nan)
    n = x.fma(1 / math.pi, quarter_turns / 2).round()
    multiple = n - quarter_turns / 2
    for piece in _PI:
        x = multiple.fma(-piece, x)
    value = _small_sin(x.clamp(-1.6, 1.6))
    return (n * 0.5).floor().if_equal(n * 0.5, value, -value)


def atan(x: Lanes) -> Lanes:
    size = abs(x)
    angle = _small_atan(size.at_most(1.0 / size))
    return x.sign_on(size.if_less(1.0, angle, math.pi / 2 - angle))


def power(x: Lanes, y: Lanes) -> Lanes:
    size = exp(y * log(abs(x)))
    signed = (y * 0.5).floor().if_equal(y * 0.5, size, y.floor().if_equal(y, -size, math.nan))
    return y.if_equal(0.0, 1.0, x.if_equal(1.0, x, x.if_less(0.0, signed, size)))
