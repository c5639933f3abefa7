"""Which input shapes a graph with free sizes takes."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnncc import limits
from tnncc.errors import FreeSizeError, ShapeError
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Condition, Index, Size, round_up
from tnncc.ir.parser import is_reserved
from tnncc.ir.sizes import only_size, sizes_in, with_sizes
from tnncc.ir.types import Shape

Extent = int | range | tuple[int, int] | str | None  # a size, a range of them such as (1, 8) or "1..8", or any

_SEARCHED = 256  # values in a row. If a size fits at none of them, it is taken to fit at none beyond
_TYPICAL_SIDE, _TYPICAL_LENGTH = 512, 128


class Axis(NamedTuple):
    """The sizes that an input may have along one. The runtime, which cannot import this, has its like."""

    typical: int
    least: int
    most: int
    grain: int = 1


def input_shape(extents: Sequence[Extent], taken: Iterable[Size], names: Sequence[object] = ()) -> Shape:
    """With a new size for each extent that is no number. It is called after the axis, if that has one of `names`."""
    sizes, shape = list(taken), []
    for axis, extent in enumerate(extents):
        least, most = _ends(extent)
        if least == most:
            shape.append(least)
            continue
        stem = _stem(names[axis] if axis < len(names) else extent, axis, len(extents))
        spellings = (f"{stem}{count if count > 1 else ''}" for count in itertools.count(1))
        name = next(name for name in spellings if name not in {size.name for size in sizes})
        is_batch = axis == 0 < len(extents) - 1 or "batch" in stem
        wanted = 1 if is_batch else _TYPICAL_SIDE if len(extents) == 4 else _TYPICAL_LENGTH
        sizes.append(Size(name, least, most, min(max(wanted, least), most)))
        shape.append(sizes[-1].index)
    return tuple(shape)


def _ends(extent: Extent) -> tuple[int, int]:
    match extent:
        case None:
            return 1, limits.FREE_SIZE
        case int() | np.integer():
            ends = [extent, extent]
        case range(step=1):
            ends = [extent.start, extent.stop - 1]
        case [int() | np.integer(), int() | np.integer()]:
            ends = list(extent)
        case str() if match := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", extent):
            ends = [int(match[1]), int(match[2])]
        case _:
            ends = [0, 0]
    if not 0 < ends[0] <= ends[1]:
        raise ShapeError(f"sizes must be positive whole numbers, or ranges of them from least to most, not {extent!r}")
    if ends[0] < ends[1]:
        limits.check("the end of a range of sizes", ends[1], limits.TENSOR_BYTES)
    return int(ends[0]), int(ends[1])


def _stem(name: object, axis: int, rank: int) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:24] if isinstance(name, str) else ""
    if stem[:1].isalpha() and not is_reserved(stem) and not stem.startswith("count"):  # which `measured` takes
        return stem
    return "batch" if axis == 0 < rank - 1 else {(4, 2): "height", (4, 3): "width"}.get((rank, axis), "length")


def settled(graph: Graph) -> Graph:
    """`graph`, or a copy with one size for those that must be equal, and with typical sizes that fit together."""
    for node in graph.computed() if graph.input_sizes else ():
        if all(x.known_type for x in node.operands):
            with graph.noting(node.layer_names[0]):
                node.op.result_type(node.operand_types)
    while same := list(filter(_joins_two_sizes, graph.conditions)):
        first, second = (size for size in graph.input_sizes if size in sizes_in(same[0]))
        least, most = max(first.least, second.least), min(first.most, second.most)
        both = Size(first.name, least, most, min(max(first.typical, least), most)).index if least < most else least
        graph = graph.copy({first: both, second: both})
    values = nearest_fit(graph, {size: size.typical for size in graph.input_sizes})
    if broken := _broken(graph.conditions, values):
        raise FreeSizeError(
            f"layer '{graph.conditions[broken[0]]}' needs {broken[0]}, and no sizes were found that fit it"
        )
    changed = {size: replace(size, typical=value).index for size, value in values.items() if value != size.typical}
    return graph.copy(changed) if changed else graph


def nearest_fit(graph: Graph, wanted: Mapping[Size, int]) -> dict[Size, int]:
    """Sizes near the `wanted` ones at which the graph's shapes agree, as far as any are found."""
    values = dict(wanted)
    for group in _groups(wanted):
        conditions = [each for each in graph.conditions if not set(group).isdisjoint(sizes_in(each))]
        near = (values[group[0]] + step * sign for step in range(_SEARCHED) for sign in (1, -1))
        trials = (dict.fromkeys(group, value) for value in near if all(x.least <= value <= x.most for x in group))
        values |= next((trial for trial in trials if not _broken(conditions, values | trial)), {})
    return values


def other_sizes(graph: Graph) -> dict[Size, int]:
    """Sizes that fit, and are unlike the typical ones if they can be: mostly smaller, and odd."""
    wanted = {
        size: 2 if size.typical == 1 else size.typical // (3 + i % 2) | 1 for i, size in enumerate(graph.input_sizes)
    }
    values = nearest_fit(graph, {size: min(max(value, size.least), size.most) for size, value in wanted.items()})
    return {size: size.typical for size in values} if _broken(graph.conditions, values) else values


def _joins_two_sizes(condition: Condition) -> bool:
    return condition.is_equality and all(map(only_size, (condition.left, condition.right)))


def _groups(sizes: Iterable[Size]) -> list[list[Size]]:
    """Each size alone, and then together with those like it, as a picture's height is with its width."""
    alike = [list(group) for _, group in itertools.groupby(sizes, key=lambda size: size.typical)]
    return [*([size] for group in alike for size in group), *(group for group in alike if len(group) > 1)]


def _broken(conditions: Iterable[Condition], values: Mapping[Size, Index]) -> list[Condition]:
    return [condition for condition in conditions if not with_sizes(condition, values).simplified]


def bounds(graph: Graph, size: Size) -> tuple[int, int]:
    """Its range, less the ends that the conditions on it alone rule out."""
    own = [condition for condition in graph.conditions if sizes_in(condition) == [size]]

    def first_fit(values: range) -> int | None:
        return next((value for value in values[:_SEARCHED] if not _broken(own, {size: value})), None)

    def farthest(end: int) -> int:
        good, inward = size.typical, 1 if end < size.typical else -1
        while (found := first_fit(range(end, size.typical + inward, inward))) is None:
            middle = (good + end) // 2
            if first_fit(range(middle, size.typical + inward, inward)) is None:
                end = middle
            elif abs(end - (good := middle)) <= _SEARCHED:
                end += inward * _SEARCHED
        return found

    return farthest(size.least), farthest(size.most)


def grain(graph: Graph, size: Size) -> int:
    """The least power of two whose multiples all fit, within its bounds. It is 0 if there is none."""
    own, (least, most) = [each for each in graph.conditions if size in sizes_in(each)], bounds(graph, size)
    typicals = {each: each.typical for each in graph.input_sizes}
    for unit in (1 << shift for shift in range(_SEARCHED.bit_length())):
        multiples = range(round_up(least, unit), most + 1, unit)[:16]
        if multiples and not any(_broken(own, typicals | {size: value}) for value in multiples):
            return unit
    return 0


def axes(graph: Graph, x: Value) -> list[Axis]:
    return [
        Axis(size.typical, *bounds(graph, size), grain(graph, size))
        if (size := only_size(extent))
        else Axis(extent, extent, extent)
        for extent in x.shape
    ]


def bind_sizes(graph: Graph, shapes: Sequence[Shape]) -> dict[Size, Index]:
    """The value of each of the inputs' sizes, if they have these shapes. A package makes the same checks."""
    values: dict[Size, Index] = {}
    for x, shape in zip(graph.inputs, shapes):
        for size, extent in zip(map(only_size, x.shape), shape):
            if size and size.least <= extent <= size.most:
                values.setdefault(size, extent)
        if with_sizes(x.shape, values) != tuple(shape):
            ranges = "".join(f", with {size} in {size.least}..{size.most}" for size in sizes_in(x.shape))
            raise ShapeError(f"input '{x.name}' is {x.type}{ranges}, but the array has shape {list(shape)}")
    if broken := _broken(graph.conditions, values):
        given = ", ".join(f"'{x.name}' has shape {list(shape)}" for x, shape in zip(graph.inputs, shapes))
        raise ShapeError(f"input {given}, but {disagreement(graph, broken[0])}")
    return values


def disagreement(graph: Graph, condition: Condition) -> str:
    return f"layer '{graph.conditions[condition]}' needs {condition}"
