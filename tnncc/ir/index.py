"""Whole-number expressions over named variables, for indices and sizes.

They are written with Python's operators, and whatever is constant folds to a plain `int`. So code that works on an
`Index` serves known and unknown sizes alike. `str` gives text that Python and Cython both read.
"""

from collections.abc import Mapping
from typing import NamedTuple


class _Atom(NamedTuple):
    """What a sum cannot take apart: a variable, or an operator with its operands."""

    name: str
    operands: tuple["Index", ...] = ()

    def __str__(self) -> str:
        if not self.operands:
            return self.name
        if self.name.isalpha():
            return f"{self.name}({', '.join(map(str, self.operands))})"
        left, right = self.operands
        return f"{_grouped(left, leading=True)} {self.name} {_grouped(right)}"


class Sum:
    """A constant plus multiples of one or more atoms. `//` and `%` are for values that are not negative."""

    __slots__ = ("constant", "terms")
    __array_ufunc__ = None  # so that a numpy integer on the left leaves the arithmetic to us

    def __init__(self, terms: Mapping[_Atom, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    def __add__(self, other: "Index") -> "Index":
        if not isinstance(other, Sum):
            return Sum(self.terms, self.constant + int(other))
        terms = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in (*self.terms, *other.terms)}
        return _folded(terms, self.constant + other.constant)

    def __mul__(self, other: "Index") -> "Index":
        if isinstance(other, Sum):
            return _applied("*", self, other)
        return _folded({atom: factor * int(other) for atom, factor in self.terms.items()}, self.constant * int(other))

    def __floordiv__(self, divisor: int) -> "Index":
        if self._steps_by(divisor):
            return Sum({atom: factor // divisor for atom, factor in self.terms.items()}, self.constant // divisor)
        return _applied("//", self, divisor)

    def __mod__(self, divisor: int) -> "Index":
        return self.constant % divisor if self._steps_by(divisor) else _applied("%", self, divisor)

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: "Index") -> "Index":
        return self + -other

    def __rsub__(self, other: int) -> "Index":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and (self.terms, self.constant) == (other.terms, other.constant)

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __repr__(self) -> str:
        text = plus(self)
        return text[3:] if text.startswith(" + ") else f"0{text}"

    def _steps_by(self, divisor: int) -> bool:
        return all(factor % divisor == 0 for factor in self.terms.values())


Index = int | Sum


def variable(name: str) -> Sum:
    return Sum({_Atom(name): 1})


def minimum(a: Index, b: Index) -> Index:
    gap = a - b
    return _applied("min", a, b) if isinstance(gap, Sum) else a if gap < 0 else b


def maximum(a: Index, b: Index) -> Index:
    gap = a - b
    return _applied("max", a, b) if isinstance(gap, Sum) else b if gap < 0 else a


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def plus(index: Index) -> str:
    """The text that adds `index` to whatever stands before it, with no zeros or ones."""
    terms, constant = (index.terms, index.constant) if isinstance(index, Sum) else ({}, index)
    parts = [(factor, f"{atom} * {abs(factor)}" if abs(factor) > 1 else atom) for atom, factor in terms.items()]
    if constant:
        parts.append((constant, str(abs(constant))))
    return "".join(f" {'-' if factor < 0 else '+'} {text}" for factor, text in parts)


def _folded(terms: Mapping[_Atom, int], constant: int) -> Index:
    terms = {atom: factor for atom, factor in terms.items() if factor}
    return Sum(terms, constant) if terms else constant


def _applied(operator: str, *operands: Index) -> Sum:
    return Sum({_Atom(operator, operands): 1})


def _grouped(index: Index, leading: bool = False) -> str:
    """As an operand of `*`, `//` or `%`, which group from the left."""
    if not isinstance(index, Sum):
        return str(index)
    (atom, factor), *others = index.terms.items()
    is_one_term = not others and not index.constant and factor > 0
    return str(index) if is_one_term and (leading or (factor == 1 and not atom.operands)) else f"({index})"
