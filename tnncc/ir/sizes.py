"""Symbolic sizes (dynamic dimensions) in shapes, types and ops: finding, substituting and constraining them."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tnncc.errors import ShapeError, SymbolicSizeError
from tnncc.ir.index import Condition, Index, Size, Sum, Truth, equal, is_symbolic, most, products, substituted

T = TypeVar("T")

_TYPICAL_COUNT = 100  # of the things that a node finds in the data
_SOME_BATCH = 8
_SCALARS = frozenset([int, float, bool, str, type(None)])


class _Notes(NamedTuple):
    conditions: list[Condition]
    always_runs: bool  # whether the ops that require them run in every pass


_notes: ContextVar[_Notes | None] = ContextVar("notes", default=None)


def _inside(value: Any) -> Any:
    """The parts of a tuple or a dataclass that could hold a size."""
    if isinstance(value, tuple | list):
        return () if value and isinstance(value[0], float) else value
    return vars(value).values() if hasattr(value, "__dataclass_fields__") else ()


def sizes_in(*values: Any) -> list[Size]:
    found: list[Any] = []
    for value in values:
        if isinstance(value, Sum):
            found += [each for each in value.variables if isinstance(each, Size)]
        elif type(value) not in _SCALARS:
            found += sizes_in(*_inside(value))
    return list(dict.fromkeys(found))


def with_sizes(value: T, values: Mapping[Size, Index]) -> T:
    """A copy of an index, or of tuples and dataclasses that hold some. Sizes that `values` lacks stay."""

    def one(size: Size) -> Index:
        if size in values or size.bound is None:
            return values.get(size, size.index)
        return found_size(size.name, with_sizes(size.bound, values), size.grows).index

    def each(part: Any) -> Any:
        if isinstance(part, Sum):
            return substituted(part, one)
        if type(part) in _SCALARS or not sizes_in(part):
            return part
        if isinstance(part, tuple | list):
            return type(part)(map(each, part))
        return dataclasses.replace(part, **{name: each(field) for name, field in vars(part).items()})

    return each(value) if values else value


def found_size(name: str, bound: Index, grows: bool = False) -> Size:
    """One that a node finds in the data. It may be anything from 0 to `bound`."""
    return Size(name, 0, max(most(bound), 0), min(typical(bound), _TYPICAL_COUNT), bound, grows)


def only_size(index: Index) -> Size | None:
    """The size that `index` is, with no arithmetic on it."""
    return next((size for size in sizes_in(index) if size.index == index), None)


def typical(value: T) -> T:
    """What tuning should take it to be."""
    return with_sizes(value, {size: size.typical for size in sizes_in(value)})


def likely(index: Index) -> list[int]:
    """The typical value and then, if it is symbolic, a smaller one and a larger one."""

    def scaled(factor: float) -> Callable[[Size], int]:
        def value(size: Size) -> int:
            wanted = _SOME_BATCH if size.typical == 1 and factor > 1 else round(size.typical * factor)
            return min(max(wanted, size.least), size.most)

        return value

    return [substituted(index, scaled(factor)) for factor in (1, 0.72, 1.37)] if is_symbolic(index) else [index]


def generous(index: Index) -> int:
    """A value at which no symbolic size is 1, for putting strides in order."""
    return likely(index)[-1]


def remainders(extent: Index, step: int) -> list[int]:
    """The tiles for what is left of `extent` after those of `step`, largest first. Each is used once, if it fits.

    A symbolic extent gets one for its typical remainder, and a power of two for each digit of any other.
    """
    rest = extent % step
    if not is_symbolic(rest):
        return [rest] if rest else []
    unit = math.gcd(step, *(factor for factor, *_ in products(extent)))
    powers = {unit << shift for shift in range((step // unit - 1).bit_length())}
    return sorted({size for size in (*powers, typical(rest)) if 0 < size <= most(extent)}, reverse=True)


def agreed(*extents: Index) -> Index | None:
    """The simplest of some sizes that must be equal, or None if they never are. That they are is `require`d."""
    simplest, *others = sorted(set(extents), key=lambda extent: (len(str(extent)), str(extent)))
    truths = [equal(simplest, other) for other in others]
    if any(truth is False for truth in truths):
        return None
    for truth in truths:
        require(truth, "")
    return simplest


def require_same(a: Sequence[Index], b: Sequence[Index], message: str) -> None:
    require(len(a) == len(b), message)
    for pair in zip(a, b):
        require(equal(*pair), message)


def require(condition: Truth | object, message: str) -> None:
    """Where only the sizes at run time can tell, the condition goes to whoever is `noting`, to be checked then."""
    if not isinstance(condition, Condition):
        if not condition:
            raise ShapeError(message)
        return
    if (notes := _notes.get()) is None:
        return
    if notes.always_runs and not depends_on_data(condition):
        if condition.is_equality and not (is_symbolic(condition.left) and is_symbolic(condition.right)):
            raise SymbolicSizeError(f"it needs {condition!r}", condition)  # the size is not dynamic after all
    elif condition.is_proved:
        return
    notes.conditions.append(condition)


def depends_on_data(*values: Any) -> bool:
    return any(size.bound is not None for size in sizes_in(*values))


def is_limit(condition: Condition) -> bool:
    """Whether it states one end of a size's range. A graph keeps such a one to know which layer set that end."""
    if condition.is_equality:
        return False
    if size := only_size(condition.right):
        return condition.left == size.least
    return bool((size := only_size(condition.left)) and condition.right == size.most)


@contextmanager
def noting(always_runs: bool = True) -> Iterator[list[Condition]]:
    """Gathers the conditions that are required meanwhile. Ops in a branch or a loop do not always run."""
    conditions: list[Condition] = []
    token = _notes.set(_Notes(conditions, always_runs))
    try:
        yield conditions
    finally:
        _notes.reset(token)
