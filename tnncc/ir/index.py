"""Whole-number expressions over named variables, for indices and sizes.

They are written with Python's operators, and whatever is constant folds to a plain `int`. So code that works on an
`Index` serves known and unknown sizes alike. `str` gives text that Python and Cython both read. `repr` is for messages:
it shortens a long expression to the form `f(height, width)`.

`==` compares forms, so it may miss that two are equal. `<` and its kin give a `bool` where the variables' bounds decide
it, and otherwise a `Condition`. Whatever needs the number itself raises `SymbolicSizeError`, and so does asking for the
truth of a condition that the facts in force (see `assuming`) do not settle.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from tnncc import limits
from tnncc.errors import SymbolicSizeError

FIRST_CAPACITY = 16

_PROOF_STEPS = 3  # atoms that a bound may look into, one after the other
_LONGEST_IN_MESSAGES = 40  # characters of one expression

_facts: ContextVar[Iterable["Condition"]] = ContextVar("facts", default=())


@dataclass(frozen=True)
class Variable:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Size(Variable):
    """A size that is only known at run time. Tuning is for the `typical` value, at which the model's shapes agree."""

    least: int
    most: int
    typical: int
    bound: "Index | None" = None  # if a node finds it in the data: the most that it can be, in terms of other sizes
    grows: bool = False  # its bound is only a limit: memory is planned for its `capacity`, which grows on demand

    @property
    def index(self) -> "Sum":
        return Sum({(self,): 1})

    @property
    def capacity(self) -> "Size":
        """A pass that finds the size to be larger than this stops, and is repeated with more memory."""
        return Size(f"{self.name}.capacity", FIRST_CAPACITY, max(self.most, FIRST_CAPACITY), FIRST_CAPACITY)


class _Applied(NamedTuple):
    operator: str
    left: "Index"
    right: "Index"

    def __str__(self) -> str:
        if self.operator.isalpha():
            return f"{self.operator}({self.left}, {self.right})"
        return f"{_grouped(self.left, leading=True)} {self.operator} {_grouped(self.right)}"


_Atom = Variable | _Applied  # what a polynomial cannot take apart
_Product = tuple[_Atom, ...]  # in the order of their text

# To a type checker a `Sum` is an int, as it may stand wherever one does.
_Number = int if TYPE_CHECKING else object


class Sum(_Number):  # type: ignore[misc, valid-type]
    """A polynomial in atoms that is not constant. With any variable but a `Size`, no dividend may be negative."""

    __array_ufunc__ = None  # so that a numpy integer on the left leaves the arithmetic to us

    def __init__(self, terms: Mapping[_Product, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Sum):
            return Sum(self.terms, self.constant + self._whole(other))
        return _collected([*_parts(self), *_parts(other)])

    def __mul__(self, other: Any) -> Any:
        ours, theirs = _parts(self), _parts(other if isinstance(other, Sum) else self._whole(other))
        limits.check("the number of terms in a size", len(ours) * len(theirs), limits.TERMS)
        return _collected((_joined(a, b), m * n) for a, m in ours for b, n in theirs)

    def __floordiv__(self, divisor: Any) -> Any:
        return _floor_divided(self, divisor if isinstance(divisor, Sum) else self._whole(divisor))

    def __rfloordiv__(self, dividend: Any) -> Any:
        return _floor_divided(self._whole(dividend), self)

    def __mod__(self, divisor: Any) -> Any:
        if self.is_size or (type(divisor) is int and all(factor % divisor == 0 for factor in self.terms.values())):
            return self - self // divisor * divisor
        return _applied("%", self, divisor)

    def __rmod__(self, dividend: Any) -> Any:
        return dividend - dividend // self * self

    def __neg__(self) -> Any:
        return self._negated

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __le__(self, other: Any) -> Any:
        return _at_most(self, other)

    def __ge__(self, other: Any) -> Any:
        return _at_most(other, self)

    def __lt__(self, other: Any) -> Any:
        return _at_most(self, other - 1)

    def __gt__(self, other: Any) -> Any:
        return _at_most(other + 1, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and (self.terms, self.constant) == (other.terms, other.constant)

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        if len(self._text) <= _LONGEST_IN_MESSAGES:
            return self._text
        return f"f({', '.join(map(str, self.variables))})"

    def _is_unknown(self, *_: object) -> NoReturn:
        raise SymbolicSizeError(f"it needs a fixed size, not {self!r}")

    __index__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _is_unknown

    def _whole(self, other: Any) -> int:
        try:
            return operator.index(other)
        except TypeError:
            self._is_unknown()

    @functools.cached_property
    def _negated(self) -> "Index":
        return self * -1

    @functools.cached_property
    def _text(self) -> str:
        text = plus(self)
        return text[3:] if text.startswith(" + ") else f"0{text}"

    @functools.cached_property
    def _hash(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    @functools.cached_property
    def variables(self) -> tuple[Variable, ...]:
        found: list[Variable] = []
        for atom in _atoms(self):
            operands = [x for x in atom[1:] if isinstance(x, Sum)] if isinstance(atom, _Applied) else []
            found += [each for x in operands for each in x.variables] if isinstance(atom, _Applied) else [atom]
        return tuple(dict.fromkeys(found))

    @property
    def is_size(self) -> bool:
        return all(isinstance(each, Size) for each in self.variables)


Index = int | Sum


@dataclass(frozen=True)
class Condition:
    """That `left` equals `right`, or is at most that, where only the sizes at run time can tell."""

    left: Index
    right: Index
    is_equality: bool = False

    @property
    def simplified(self) -> "Truth":
        return equal(self.left, self.right) if self.is_equality else self.left <= self.right

    @property
    def slacks(self) -> list[Index]:
        """The condition holds where none of these is negative."""
        gap = self.right - self.left
        return [gap, -gap] if self.is_equality else [gap]

    @property
    def is_proved(self) -> bool:
        """Whether it follows from the facts in force."""
        return all(map(_is_never_negative, self.slacks))

    @property
    def is_refuted(self) -> bool:
        return any(_is_never_negative(-slack - 1) for slack in self.slacks)

    def __bool__(self) -> bool:
        if self.is_proved:
            return True
        if self.is_refuted:
            return False
        raise SymbolicSizeError(f"it must know whether {self!r}")

    def __repr__(self) -> str:
        left, right = repr(self.left), repr(self.right)
        if left.startswith("f(") and right.startswith("f("):
            right = f"g{right[1:]}"
        return f"{left} {'==' if self.is_equality else '<='} {right}"

    def __str__(self) -> str:
        return f"{self.left} {'==' if self.is_equality else '<='} {self.right}"


Truth = bool | Condition


@contextmanager
def assuming(facts: Iterable[Condition]) -> Iterator[None]:
    """Lets `facts` settle other conditions. They never change an expression's form, which depends on bounds alone."""
    token = _facts.set(facts)
    try:
        yield
    finally:
        _facts.reset(token)


def _is_never_negative(index: Index) -> bool:
    """By its bounds, or because it is at least as large as the slack of one fact."""
    slacks = (slack for fact in _facts.get() for slack in fact.slacks)
    return least(index) >= 0 or any(least(index - slack) >= 0 for slack in slacks)


def variable(name: str) -> Sum:
    return Sum({(Variable(name),): 1})


def is_symbolic(*indices: Index) -> bool:
    return any(isinstance(index, Sum) for index in indices)


def equal(a: Index, b: Index) -> Truth:
    if not is_symbolic(gap := a - b):
        return gap == 0
    return Condition(a, b, is_equality=True) if least(gap) <= 0 <= most(gap) else False


def _at_most(a: Index, b: Index) -> Truth:
    return True if least(b - a) >= 0 else False if most(b - a) < 0 else Condition(a, b)


def is_settled(truth: Truth) -> bool:
    """Whether bounds, or the facts in force, say that it holds or that it does not."""
    return not isinstance(truth, Condition) or truth.is_proved or truth.is_refuted


def surely(truth: Truth) -> bool:
    return not isinstance(truth, Condition) and bool(truth)


def possibly(truth: Truth) -> bool:
    return isinstance(truth, Condition) or bool(truth)


def minimum(a: Index, b: Index) -> Index:
    return a if surely(a <= b) else b if surely(b <= a) else _extreme("min", a, b)


def maximum(a: Index, b: Index) -> Index:
    return a if surely(a >= b) else b if surely(b >= a) else _extreme("max", a, b)


def largest(indices: Iterable[Index]) -> Index:
    """The maximum of one or more. It is a balanced tree, so hundreds that cannot be compared still nest shallowly."""
    distinct = list(dict.fromkeys(indices))
    if len(distinct) == 1:
        return distinct[0]
    half = len(distinct) // 2
    return maximum(largest(distinct[:half]), largest(distinct[half:]))


def ceil_div(amount: int, unit: int) -> int:
    return (amount + unit - 1) // unit


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def exact_quotient(dividend: Index, divisor: Index) -> Index | None:
    """By long division, if that leaves nothing."""

    def leading(index: Index) -> tuple[Counter[_Atom], int]:
        product, factor = max(_parts(index), key=lambda part: (len(part[0]), list(map(str, part[0]))))
        return Counter(product), factor

    quotient: Index = 0
    below, unit = leading(divisor)
    while dividend != 0:
        above, factor = leading(dividend)
        if factor % unit or not below <= above:
            return None
        part = _collected([(tuple((above - below).elements()), factor // unit)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def substituted(index: Index, values: Callable[[Size], Any]) -> Any:
    """With the value of each size in its place, which may be an expression."""

    def value(atom: _Atom) -> Any:
        if isinstance(atom, _Applied):
            return _OPERATORS[atom.operator](substituted(atom.left, values), substituted(atom.right, values))
        return values(atom) if isinstance(atom, Size) else variable(atom.name)

    return sum(factor * math.prod(map(value, product)) for product, factor in _parts(index))


def interval(index: Index, ranges: Mapping[Size, tuple[int, int]]) -> tuple[int, int]:
    """Bounds on its value while each size is within its range, by interval arithmetic. They are exact at a point."""
    low = high = 0
    for product, factor in _parts(index):
        term = (factor, factor)
        for atom in product:
            if isinstance(atom, _Applied):
                term = _times(term, _apply(atom.operator, interval(atom.left, ranges), interval(atom.right, ranges)))
            else:
                term = _times(term, ranges[atom])  # type: ignore[index]
        low, high = low + term[0], high + term[1]
    return low, high


def ceiling(index: Index) -> Index:
    """An upper bound that is known before any node runs: it has no size that is found in the data."""

    def ends(x: Index) -> tuple[Index, Index]:
        if not any(getattr(each, "bound", None) is not None for each in getattr(x, "variables", ())):
            return x, x
        low = high = 0
        for product, factor in _parts(x):
            lows, highs = zip(*map(ends_of_atom, product)) if product else ((), ())
            if len(lows) > 1 and any(least(each) < 0 for each in lows):
                return int(least(x)), int(most(x))
            small, large = (factor * math.prod(side) for side in ((lows, highs) if factor > 0 else (highs, lows)))
            low, high = low + small, high + large
        return low, high

    def ends_of_atom(atom: _Atom) -> tuple[Index, Index]:
        if isinstance(atom, Size) and atom.bound is not None:
            return atom.least, atom.capacity.index if atom.grows else ends(atom.bound)[1]
        if not isinstance(atom, _Applied):
            return _alone(atom), _alone(atom)
        (a, b), (c, d), apply = ends(atom.left), ends(atom.right), _OPERATORS[atom.operator]
        return (apply(a, d), apply(b, maximum(c, 1))) if atom.operator == "//" else (apply(a, c), apply(b, d))

    return ends(index)[1]


def products(index: Index) -> Iterator[list[Index]]:
    """The factors of each term."""
    return ([factor, *map(_alone, product)] for product, factor in _parts(index))


def plus(index: Index) -> str:
    """The text that adds `index` to whatever stands before it, with no zeros or ones."""
    text = ""
    for product, factor in _parts(index):
        words = [_grouped(_alone(atom), leading=not i) for i, atom in enumerate(product)]
        words += [str(abs(factor))] if abs(factor) > 1 or not product else []
        text += f" {'-' if factor < 0 else '+'} {' * '.join(words)}"
    return text


# Bounds. They are true, but not always the tightest.


def least(index: Index) -> Any:
    return _least(index, _PROOF_STEPS) if isinstance(index, Sum) else index


def most(index: Index) -> Any:
    return -least(-index)


@functools.lru_cache(1 << 16)
def _least(index: Index, steps: int) -> Any:
    """The best of its terms' own bounds, and of what is known after one atom is traded for what bounds it."""
    if not isinstance(index, Sum) or not index.is_size:
        return -math.inf if isinstance(index, Sum) else index
    best = sum(factor * _product_bounds(product)[factor < 0] for product, factor in _parts(index))
    if not steps or len(index.terms) == 1:
        return best
    lowering_first = sorted(index.terms.items(), key=lambda term: term[1] > 0)
    for product, factor in lowering_first[:_PROOF_STEPS]:
        atom, rest = product[0], index - Sum({product: factor})
        others = _collected([(product[1:], factor)])
        if _product_bounds(product[1:])[0] < 0:
            continue
        if isinstance(atom, Size) and atom.bound is not None and factor < 0:
            best = max(best, _least(rest + others * atom.bound, steps - 1))
        elif isinstance(atom, _Applied) and atom.operator in ("min", "max"):
            either = max if (atom.operator == "min") == (factor < 0) else min
            best = max(best, either(_least(rest + others * x, steps - 1) for x in atom[1:]))
        elif isinstance(atom, _Applied) and atom.operator == "//" and not is_symbolic(unit := atom.right):
            dividend = atom.left - (unit - 1 if factor > 0 else 0)
            best = max(best, ceil_div(_least(rest * unit + others * dividend, steps - 1), unit))
    if len(set(map(math.copysign, [1] * len(index.terms), index.terms.values()))) > 1:
        best = max(best, _least_if_rising(index))
    return best


def _least_if_rising(index: Sum) -> Any:
    """If it grows with every atom, as `h * w - w` does, it is least where they all are."""
    shifted: Index = 0
    for product, factor in _parts(index):
        shifted += factor * math.prod(_alone(atom) + _atom_bounds(atom)[0] for atom in product)
    parts = dict(_parts(shifted))
    constant = parts.pop((), 0)
    return constant if all(factor > 0 for factor in parts.values()) else -math.inf


@functools.lru_cache(1 << 16)
def _atom_bounds(atom: _Atom) -> tuple[int, int]:
    if isinstance(atom, Size):
        return atom.least, atom.most
    assert isinstance(atom, _Applied)
    return _apply(atom.operator, (least(atom.left), most(atom.left)), (least(atom.right), most(atom.right)))


def _product_bounds(product: _Product) -> tuple[int, int]:
    return functools.reduce(_times, map(_atom_bounds, product), (1, 1))


def _times(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _apply(name: str, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    """The bounds of an atom, from those of its operands."""
    if name == "//":  # a dividend is never negative and a divisor is positive, whatever their loose bounds say
        return max(a[0], 0) // b[1], a[1] // max(b[0], 1)
    extreme = min if name == "min" else max
    return extreme(a[0], b[0]), extreme(a[1], b[1])


# Forms. Equal sizes should come out in the same one wherever that is cheap to arrange.


def _floor_divided(dividend: Index, divisor: Index) -> Index:
    is_size = all(x.is_size for x in (dividend, divisor) if isinstance(x, Sum))
    if isinstance(divisor, Sum):
        if (quotient := exact_quotient(dividend, divisor)) is not None:
            return quotient
        return _quotient_of_sizes(dividend, maximum(divisor, 1)) if is_size else _applied("//", dividend, divisor)
    assert isinstance(dividend, Sum)
    if divisor < 0:
        return -dividend // -divisor
    uneven = [factor for factor in dividend.terms.values() if factor % divisor]
    if uneven and not is_size:
        return _applied("//", dividend, divisor)
    if uneven and max(uneven) < 0:
        return -ceil_div(-dividend, divisor)
    whole = _collected((product, factor // divisor) for product, factor in _parts(dividend))
    return whole + (_fraction(dividend - whole * divisor, divisor) if uneven else 0)


def _quotient_of_sizes(dividend: Index, divisor: Index) -> Index:
    """A symbolic divisor is an extent, so it counts as 1 where it is less: nothing is computed along an empty axis."""
    if dividend == 0 or not is_symbolic(divisor):
        return dividend // divisor
    if least(dividend) >= 0:
        return _applied("//", dividend, divisor)
    # C rounds a negative quotient the other way, so the two signs are divided apart.
    above, below = maximum(dividend, 0), maximum(-dividend, 0)
    return _applied("//", above, divisor) - _applied("//", below + divisor - 1, divisor)


def _fraction(dividend: Any, divisor: int) -> Index:
    """Each factor of `dividend` is positive, and less than `divisor`."""
    if (common := math.gcd(divisor, *dividend.terms.values())) > 1:
        return dividend // common // (divisor // common)
    for product, factor in dividend.terms.items():
        inner = product[0]
        if (len(product), factor) == (1, 1) and isinstance(inner, _Applied) and inner.operator == "//":  # noqa: SIM102
            if not is_symbolic(unit := inner.right):
                return (inner.left + (dividend - _alone(inner)) * unit) // (unit * divisor)
    low, high = least(dividend) // divisor, most(dividend) // divisor
    if low == high:
        return low
    shift = min(low, 0)  # C rounds a negative quotient the other way
    return _applied("//", dividend - shift * divisor, divisor) + shift


def _extreme(name: str, a: Index, b: Index) -> Sum:
    if all(x.is_size for x in (a, b) if isinstance(x, Sum)):
        a, b = sorted((a, b), key=lambda x: (not is_symbolic(x), str(x)))
    return _applied(name, a, b)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": minimum,
    "max": maximum,
}


def renamed(size: Size, name: str) -> Size:
    """For generated code, where a bound in terms of other sizes is of no more use."""
    return replace(size, name=name, bound=None, grows=False)


def _parts(index: Index) -> list[tuple[_Product, int]]:
    terms, constant = (index.terms, index.constant) if isinstance(index, Sum) else ({}, index)
    return [*terms.items(), ((), constant)] if constant else [*terms.items()]


def _atoms(index: Sum) -> Iterator[_Atom]:
    return (atom for product in index.terms for atom in product)


def _collected(parts: Iterable[tuple[_Product, int]]) -> Index:
    totals: dict[_Product, int] = {}
    for product, factor in parts:
        totals[product] = totals.get(product, 0) + factor
    constant = totals.pop((), 0)
    terms = {product: factor for product, factor in totals.items() if factor}
    return Sum(terms, constant) if terms else constant


def _joined(a: _Product, b: _Product) -> _Product:
    return tuple(sorted((*a, *b), key=str)) if a and b else a or b


def _alone(atom: _Atom) -> Sum:
    return Sum({(atom,): 1})


def _applied(operator: str, left: Index, right: Index) -> Sum:
    return _alone(_Applied(operator, left, right))


def _grouped(index: Index, leading: bool = False) -> str:
    """As an operand of `*`, `//` or `%`, which group from the left."""
    if not isinstance(index, Sum):
        return str(index)
    (product, factor), *others = _parts(index)
    if not others and (factor, len(product)) == (1, 1):
        is_infix = isinstance(product[0], _Applied) and not product[0].operator.isalpha()
        return f"({product[0]})" if is_infix and not leading else str(product[0])
    return str(index) if leading and not others and factor > 0 else f"({index})"
