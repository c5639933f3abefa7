"""Arithmetic that builds ops, so that one formula gives a table now or, where sizes are symbolic, at run time."""

from typing import Any

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import Index
from tnncc.ir.ops.activation import Clip
from tnncc.ir.ops.dynamic_sizes import positions, size_tensor
from tnncc.ir.ops.elementwise import Add, Cast, Div, Elementwise, Mul, Sub


class Real:
    """A float32 value of a graph, on which arithmetic works as it does on an array."""

    __array_ufunc__ = None

    def __init__(self, b: Builder, node: Value) -> None:
        self.b, self.node = b, node

    @classmethod
    def of_size(cls, b: Builder, size: Index) -> "Real":
        return cls(b, size_tensor(b, size)).apply(Cast("f32"))

    @classmethod
    def column(cls, b: Builder, count: Index) -> "Real":
        return cls(b, positions(b, count, 0, 2)).apply(Cast("f32"))

    def apply(self, op: Elementwise, *others: Any) -> "Real":
        return Real(self.b, self.b(op, self.node, *(x.node if isinstance(x, Real) else x for x in others)))

    def clip(self, low: float, high: float) -> "Real":
        return self.apply(Clip(low, high))

    def __add__(self, other: Any) -> "Real":
        return self.apply(Add(), other)

    def __sub__(self, other: Any) -> "Real":
        return self.apply(Sub(), other)

    def __rsub__(self, other: float) -> "Real":
        return self * -1.0 + other

    def __mul__(self, other: Any) -> "Real":
        return self.apply(Mul(), other)

    def __truediv__(self, other: Any) -> "Real":
        return self.apply(Div(), other)

    __radd__ = __add__
    __rmul__ = __mul__
