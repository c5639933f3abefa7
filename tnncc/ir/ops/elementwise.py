"""Element-wise ops with numpy's broadcasting: arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir import lanes
from tnncc.ir.lanes import Lanes
from tnncc.ir.needs import ELEMENT_BY_ELEMENT, Needs
from tnncc.ir.op import Op
from tnncc.ir.sizes import agreed, require
from tnncc.ir.types import DTYPES, FLOATS, QUANTIZED, Array, DType, Shape, TensorType

NUMBERS: tuple[DType, ...] = ("f32", "i8", "u8", "i32", "i64")


def broadcast_shape(*types: TensorType) -> Shape:
    shapes = {operand.shape for operand in types}
    if len(shapes) == 1:
        return shapes.pop()
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [x.shape[axis] for x in types if x.rank >= -axis and x.shape[axis] != 1]
        if (extent := agreed(*extents or [1])) is None:
            clash = " against ".join(map(str, dict.fromkeys(extents)))
            raise ShapeError(f"cannot broadcast {' with '.join(map(str, types))}: {clash}")
        result.append(extent)
    return tuple(result)


class Elementwise(Op):
    """`formula` is the op's kernel: the same function as `reference`, over vector registers.

    Registers hold float32, and a boolean is 0.0 or 1.0 there.
    """

    arity: ClassVar[int] = 1
    accepts: ClassVar[tuple[DType, ...]] = ("f32",)
    gives: ClassVar[DType | None] = None  # by default, the operands' type
    suits_half: ClassVar[bool] = False  # whether `formula` may run in half-precision registers

    if TYPE_CHECKING:
        formula: ClassVar[Callable[..., Lanes]]

    def infer(self, *operands: TensorType) -> TensorType:
        require(len(operands) == self.arity, f"{self.mnemonic} cannot take {len(operands)} operands")
        dtype = operands[-1].dtype
        if dtype not in self.accepts or any(x.dtype != dtype or x.is_quantized for x in operands):
            raise ShapeError(f"{self.mnemonic} cannot take {' and '.join(map(str, operands))}")
        return TensorType(broadcast_shape(*operands), self.gives or dtype)

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([ELEMENT_BY_ELEMENT] * len(operands))

    def vectorises(self, operands: Sequence[TensorType]) -> bool:
        """Whether `formula` is right for these types. Integer arithmetic has scalar kernels."""
        return all(operand.dtype in ("f32", "bool") for operand in operands)


class Unary(Elementwise):
    function: ClassVar[Callable[..., Array]]

    def reference(self, x: Array) -> Array:
        return type(self).function(x)


class Binary(Elementwise):
    arity = 2
    accepts = NUMBERS
    function: ClassVar[Callable[..., Array]]

    def reference(self, a: Array, b: Array) -> Array:
        return type(self).function(a, b)


class Add(Binary, name="add"):
    function = np.add
    suits_half = True

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a + b


class Sub(Binary, name="sub"):
    function = np.subtract
    suits_half = True

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a - b


class Mul(Binary, name="mul"):
    function = np.multiply
    suits_half = True

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a * b


class Div(Binary, name="div"):
    """Integers are truncated toward zero, and give 0 when divided by 0."""

    def reference(self, a: Array, b: Array) -> Array:
        return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a / b


class Mod(Binary, name="mod"):
    """The integer remainder, with the sign of the divisor or, if `truncated`, of the dividend."""

    accepts = NUMBERS[1:]
    truncated: bool = False

    def reference(self, a: Array, b: Array) -> Array:
        return np.fmod(a, b) if self.truncated else np.mod(a, b)


class Maximum(Binary, name="maximum"):
    function = np.maximum
    suits_half = True

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.maximum(b)


class Minimum(Binary, name="minimum"):
    function = np.minimum
    suits_half = True

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.minimum(b)


class AtLeast(Maximum, name="at_least"):
    """`maximum`, with the promise that the second operand is not NaN."""

    accepts = ("f32",)

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.at_least(b)


class AtMost(Minimum, name="at_most"):
    accepts = ("f32",)

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.at_most(b)


class Pow(Binary, name="pow"):
    accepts = ("f32",)
    function = np.power
    formula = staticmethod(lanes.power)


class Equal(Binary, name="equal"):
    accepts = (*NUMBERS, "bool")
    gives = "bool"
    function = np.equal

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.if_equal(b, 1.0, 0.0)


class Less(Binary, name="less"):
    gives = "bool"
    function = np.less

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.if_less(b, 1.0, 0.0)


class And(Binary, name="and"):
    accepts = ("bool",)
    function = np.logical_and

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.at_most(b)


class Or(Binary, name="or"):
    accepts = ("bool",)
    function = np.logical_or

    def formula(self, a: Lanes, b: Lanes) -> Lanes:
        return a.at_least(b)


class Not(Unary, name="not"):
    accepts = ("bool",)
    function = np.logical_not

    def formula(self, x: Lanes) -> Lanes:
        return 1.0 - x


class Where(Elementwise, name="where"):
    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:  # type: ignore[override]
        require(condition.dtype == "bool" and a.dtype == b.dtype, f"where cannot take {condition}, {a} and {b}")
        return TensorType(broadcast_shape(condition, a, b), a.dtype)

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def formula(self, condition: Lanes, a: Lanes, b: Lanes) -> Lanes:
        return condition.if_equal(0.0, b, a)


class Cast(Elementwise, name="cast"):
    """Floats become integers by truncation, and NaN becomes 0."""

    to: DType

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        require(not x.is_quantized, f"the quantized {x} needs dequantize or retag, not cast")
        return TensorType(x.shape, self.to)

    def vectorises(self, operands: Sequence[TensorType]) -> bool:
        return operands[0].dtype in ("f32", "bool", *QUANTIZED) and self.to in ("f32", "bool")

    def reference(self, x: Array) -> Array:
        if x.dtype.kind == "f" and DTYPES[self.to].kind in "iu":
            x = np.where(np.isnan(x), 0, x)
        return x.astype(DTYPES[self.to])

    def formula(self, x: Lanes) -> Lanes:
        return x.if_equal(0.0, 0.0, 1.0) if self.to == "bool" else x


class Convert(Elementwise, name="convert"):
    """Between float32 and a 16-bit float. Unlike `cast`, it rounds only if its result is stored."""

    suits_half = True
    to: Literal["f32", "f16", "bf16"]

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        require(x.dtype in FLOATS, f"convert cannot take {x}")
        return TensorType(x.shape, self.to)

    def vectorises(self, operands: Sequence[TensorType]) -> bool:
        return True

    def reference(self, x: Array) -> Array:
        return x.astype(DTYPES[self.to])

    def formula(self, x: Lanes) -> Lanes:
        return x


class Neg(Unary, name="neg"):
    accepts = NUMBERS
    function = np.negative

    def formula(self, x: Lanes) -> Lanes:
        return -x


class Abs(Unary, name="abs"):
    accepts = NUMBERS
    function = np.abs

    def formula(self, x: Lanes) -> Lanes:
        return abs(x)


class Sign(Unary, name="sign"):
    accepts = NUMBERS
    function = np.sign

    def formula(self, x: Lanes) -> Lanes:
        return x.if_less(0.0, -1.0, (-x).if_less(0.0, 1.0, x))


class Floor(Unary, name="floor"):
    function = np.floor
    formula = staticmethod(Lanes.floor)


class Ceil(Unary, name="ceil"):
    function = np.ceil

    def formula(self, x: Lanes) -> Lanes:
        return -(-x).floor()


class Round(Unary, name="round"):
    function = np.rint
    formula = staticmethod(Lanes.round)


class Trunc(Unary, name="trunc"):
    function = np.trunc
    formula = staticmethod(Lanes.trunc)


class Sqrt(Unary, name="sqrt"):
    function = np.sqrt
    formula = staticmethod(Lanes.sqrt)


class Exp(Unary, name="exp"):
    function = np.exp
    formula = staticmethod(lanes.exp)


class Log(Unary, name="log"):
    function = np.log
    formula = staticmethod(lanes.log)


class Expm1(Unary, name="expm1"):
    function = np.expm1
    formula = staticmethod(lanes.expm1)


class Log1p(Unary, name="log1p"):
    function = np.log1p
    formula = staticmethod(lanes.log1p)


class Erf(Unary, name="erf"):
    function = np.vectorize(math.erf, otypes=[np.float64])
    formula = staticmethod(lanes.erf)


class Sin(Unary, name="sin"):
    function = np.sin
    formula = staticmethod(lanes.sin)


class Cos(Unary, name="cos"):
    function = np.cos

    def formula(self, x: Lanes) -> Lanes:
        return lanes.sin(x, 1)


class Tan(Unary, name="tan"):
    function = np.tan

    def formula(self, x: Lanes) -> Lanes:
        return lanes.sin(x) / lanes.sin(x, 1)


class Asin(Unary, name="asin"):
    function = np.arcsin

    def formula(self, x: Lanes) -> Lanes:
        return lanes.atan(x / ((1.0 - x) * (1.0 + x)).sqrt())


class Acos(Unary, name="acos"):
    function = np.arccos

    def formula(self, x: Lanes) -> Lanes:
        return lanes.atan(((1.0 - x) / (1.0 + x)).sqrt()) * 2.0


class Atan(Unary, name="atan"):
    function = np.arctan
    formula = staticmethod(lanes.atan)


class Sinh(Unary, name="sinh"):
    function = np.sinh

    def formula(self, x: Lanes) -> Lanes:
        return (lanes.expm1(x) - lanes.expm1(-x)) * 0.5


class Cosh(Unary, name="cosh"):
    function = np.cosh

    def formula(self, x: Lanes) -> Lanes:
        return (lanes.exp(x) + lanes.exp(-x)) * 0.5


class Tanh(Unary, name="tanh"):
    function = np.tanh
    formula = staticmethod(lanes.tanh)


class Asinh(Unary, name="asinh"):
    function = np.arcsinh

    def formula(self, x: Lanes) -> Lanes:
        size = abs(x)
        return x.sign_on(lanes.log1p(size + size / (1.0 / size + (1.0 / (size * size) + 1.0).sqrt())))


class Acosh(Unary, name="acosh"):
    function = np.arccosh

    def formula(self, x: Lanes) -> Lanes:
        return lanes.log1p(x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt())


class Atanh(Unary, name="atanh"):
    function = np.arctanh

    def formula(self, x: Lanes) -> Lanes:
        return (lanes.log1p(x) - lanes.log1p(-x)) * 0.5
