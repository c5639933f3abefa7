"""Reductions. They keep their axes, with length 1."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, least, most
from tnncc.ir.needs import Need, Needs
from tnncc.ir.op import Op, require_axes, require_float
from tnncc.ir.ops.activation import Clip
from tnncc.ir.ops.dynamic_sizes import size_tensor
from tnncc.ir.ops.elementwise import Abs, Add, Cast, Div, Exp, Log, Mul, Sqrt, Sub
from tnncc.ir.sizes import generous, require
from tnncc.ir.types import Array, Shape, TensorType, bounds_of


def _reduced(x: TensorType, axes: Sequence[int]) -> Shape:
    require_axes(axes, x)
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))


class Reduce(Op, name="reduce"):
    """Combines the elements of its operand or, once fused, the values of `term` and then applies `finish`."""

    kind: Literal["sum", "max", "min", "prod"]
    axes: Shape
    term: Expression | None = None
    finish: Expression | None = None

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        terms = self.term.infer([x, *others]) if self.term else x
        dtypes = ("f32",) if self.term or self.finish else ("f32", "i32", "i64")
        require(terms.dtype in dtypes and (self.term or not others), f"reduce cannot take {terms}")
        result = TensorType(_reduced(terms, self.axes), terms.dtype)
        require(not self.finish or self.finish.infer([result]) == result, f"the finish must keep the type {result}")
        return result

    def reference(self, *operands: Array) -> Array:
        x = self.term.evaluate(operands) if self.term else operands[0]
        low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        of_none = {"sum": 0, "prod": 1, "max": low, "min": high}[self.kind]
        x = x.astype(np.float64) if x.dtype.kind == "f" else x
        total = getattr(np, self.kind)(x, self.axes, keepdims=True, initial=of_none)
        return self.finish.evaluate([np.asarray(total, np.float32)]) if self.finish else total

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return max((x.size for x in operands), key=generous) * (1 + (self.term.size if self.term else 0))


class Statistic(Op, name="statistic"):
    """A sum with something element-wise before or after it."""

    kind: Literal["mean", "l1", "l2", "sum_square", "log_sum", "log_sum_exp"]
    axes: Shape

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return TensorType(_reduced(x, self.axes))

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.kind == "log_sum_exp":
            return np.logaddexp.reduce(x, self.axes, keepdims=True)
        terms = np.abs(x) if self.kind == "l1" else x * x if self.kind in ("l2", "sum_square") else x
        total = (np.mean if self.kind == "mean" else np.sum)(terms, self.axes, keepdims=True)
        return np.sqrt(total) if self.kind == "l2" else np.log(total) if self.kind == "log_sum" else total

    def expand(self, b: Builder, x: Value) -> Value:
        total = Reduce("sum", self.axes)
        match self.kind:
            case "mean":
                count = size_tensor(b, math.prod(x.shape[axis] for axis in self.axes))
                return b(Div(), b(total, x), b(Cast("f32"), count))
            case "l1":
                return b(total, b(Abs(), x))
            case "l2":
                return b(Sqrt(), b(total, b(Mul(), x, x)))
            case "sum_square":
                return b(total, b(Mul(), x, x))
            case "log_sum":
                return b(Log(), b(total, x))
        peak = b(Clip(-3e38, 3e38), b(Reduce("max", self.axes), x))
        return b(Add(), b(Log(), b(total, b(Exp(), b(Sub(), x, peak)))), peak)


def reduction(b: Builder, x: Value, kind: str, axes: Sequence[int]) -> Value:
    """A `Reduce` or a `Statistic`, whichever has this kind."""
    if x.type.dtype in ("bool", "i8", "u8"):
        y = reduction(b, b(Cast("f32"), x), kind, axes)
        if kind in ("max", "min") and any(least(x.shape[axis]) < 1 for axis in axes):  # of no elements, it is infinite
            y = b(Clip(*((0, 1) if x.type.dtype == "bool" else bounds_of(x.type.dtype))), y)
        return b(Cast(x.type.dtype), y)
    op = Reduce if kind in ("sum", "max", "min", "prod") else Statistic
    return b(op(kind, tuple(sorted(axes))), x)  # type: ignore[arg-type]


class ArgReduce(Op, name="arg_reduce"):
    """The indices of the `count` most extreme elements along an axis, best first.

    NaN is more extreme than any number. Of equals, the first comes first, unless `last`.
    """

    kind: Literal["max", "min"]
    axis: int
    last: bool = False
    count: Index = 1

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype not in ("f16", "bf16") and not x.is_quantized, f"arg_reduce cannot take {x}")
        shape = list(_reduced(x, [self.axis]))
        problem = f"axis {self.axis} of {x} does not have {self.count} elements"
        require(most(self.count) > 0 <= least(self.count), problem)
        require(self.count <= x.shape[self.axis], problem)
        shape[self.axis] = self.count
        return TensorType(tuple(shape), "i64")

    def reference(self, x: Array) -> Array:
        keys = x if self.kind == "min" else -x if x.dtype.kind == "f" else ~x
        keys = np.flip(keys, self.axis) if self.last else keys
        best = np.take(np.lexsort((keys, keys == keys), self.axis), range(self.count), self.axis)
        return x.shape[self.axis] - 1 - best if self.last else best

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return operands[0].size

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need()], scratch=0 if self.count == 1 else 16 * self.count)  # a heap of keys and indices


class CumulativeSum(Op, name="cumulative_sum"):
    """Each element plus all those before it along an axis, added in that order."""

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        require_axes([self.axis], x)
        require(x.dtype in ("f32", "i32", "i64"), f"cannot add up {x}")
        return x.bare

    def reference(self, x: Array) -> Array:
        return np.cumsum(x, self.axis, x.dtype)
