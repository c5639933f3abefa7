"""Which input shapes a graph with symbolic sizes takes: the bounds and the typical values that its conditions leave."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tnncc.errors import ShapeError, SymbolicSizeError
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Condition, Index, Size, round_up
from tnncc.ir.sizes import only_size, sizes_in, with_sizes
from tnncc.ir.solver import feasible_end, is_ruled_out, nearest_solution
from tnncc.ir.types import Shape

_GRAINS = [1 << shift for shift in range(11)]
_MULTIPLES_TRIED = 16  # of a grain


class AxisRange(NamedTuple):
    """The sizes that an input may have along one. The runtime, which cannot import this, has its like."""

    typical: int
    least: int
    most: int
    grain: int = 1


def settled(graph: Graph) -> Graph:
    """`graph`, or a copy whose sizes have the bounds that its conditions leave, and typical values that agree."""
    if not graph.input_sizes:
        return graph
    graph = graph.copy()
    for node in graph.computed():
        if all(x.known_type for x in node.operands):
            with graph.noting(node.layer_names[0], node.owner):
                node.op.result_type(node.operand_types)
    for sizes in narrowings(graph):
        graph.substitute(sizes)
    wanted = wanted_sizes(graph)
    if (values := nearest_solution(graph.conditions, wanted)) is None:
        broken = _broken(graph.conditions, wanted)[0]
        raise SymbolicSizeError(f"{disagreement(graph, broken)}, and no sizes fit both that and the other layers")
    if changed := {size: replace(size, typical=value).index for size, value in values.items() if value != size.typical}:
        graph.substitute(changed)
    return graph


def narrowings(graph: Graph) -> Iterator[dict[Size, Index]]:
    """Turns conditions into bounds, so that later proofs use them. The caller substitutes each result in the graph.

    Two sizes that must be equal become one, and each range loses the ends that cannot fit.
    """
    while same := list(filter(_joins_two_sizes, graph.conditions)):
        first, second = (size for size in graph.input_sizes if size in sizes_in(same[0]))
        both = _within(first, max(first.least, second.least), min(first.most, second.most))
        yield {first: both, second: both}
    narrower = {}
    for size in graph.input_sizes:
        least, most = bounds(graph, size)
        if least > size.least:
            graph.conditions[Condition(least, size.index)] = _layer_that_refuses(graph, size, least - 1)
        if most < size.most:
            graph.conditions[Condition(size.index, most)] = _layer_that_refuses(graph, size, most + 1)
        if (least, most) != (size.least, size.most):
            narrower[size] = _within(size, least, most)
    if narrower:
        yield narrower


def _joins_two_sizes(condition: Condition) -> bool:
    return condition.is_equality and all(map(only_size, (condition.left, condition.right)))


def _within(size: Size, least: int, most: int) -> Index:
    return Size(size.name, least, most, min(max(size.typical, least), most)).index if least < most else least


def _conditions_on(graph: Graph, size: Size) -> list[Condition]:
    return [condition for condition in graph.conditions if size in sizes_in(condition)]


def _ranges(graph: Graph) -> dict[Size, tuple[int, int]]:
    return {size: (size.least, size.most) for size in graph.input_sizes}


def _layer_that_refuses(graph: Graph, size: Size, value: int) -> str:
    own, ranges = _conditions_on(graph, size), _ranges(graph) | {size: (value, value)}
    return graph.conditions[next((condition for condition in own if is_ruled_out(condition, ranges)), own[0])]


def bounds(graph: Graph, size: Size) -> tuple[int, int]:
    """Its range, less the ends that the conditions rule out."""
    if not (own := _conditions_on(graph, size)):
        return size.least, size.most
    least, most = (feasible_end(own, size, _ranges(graph), greatest) for greatest in (False, True))
    if least is None or most is None:
        problem = f"and no {size} in {size.least}..{size.most} fits both that and the other layers"
        raise SymbolicSizeError(f"{disagreement(graph, own[-1])}, {problem}")
    return least, most


def limiting_layers(graph: Graph, size: Size) -> list[str | None]:
    """The layer that sets its least value, and the one that sets its greatest. None stands for the user's range."""
    return [
        graph.conditions.get(each) for each in (Condition(size.least, size.index), Condition(size.index, size.most))
    ]


def wanted_sizes(graph: Graph) -> dict[Size, int]:
    """The typical sizes, but for those that a layer has pushed up to their least.

    At its least input, a model's last maps have a single element, and kernels should not be tuned for that.
    """
    wanted = {size: size.typical for size in graph.input_sizes}
    for x in graph.inputs:
        symbolic = sizes_in(x.shape[1:] if x.type.rank > 1 else x.shape)
        growth = 64 if len(symbolic) == 1 and x.type.rank < 4 else 2  # a signal's length, or a picture's sides
        for size in symbolic:
            if size.typical == size.least and limiting_layers(graph, size)[0]:
                wanted[size] = min(size.least * growth, size.most)
    return wanted


def nearest_fit(graph: Graph, wanted: Mapping[Size, int]) -> dict[Size, int]:
    """The sizes nearest to the `wanted` ones at which the graph's shapes agree."""
    return nearest_solution(graph.conditions, wanted) or {size: size.typical for size in wanted}


def other_sizes(graph: Graph) -> dict[Size, int]:
    """Sizes that fit, and are unlike the typical ones if they can be: mostly smaller, and odd."""
    wanted = {
        size: 2 if size.typical == 1 else size.typical // (3 + i % 2) | 1 for i, size in enumerate(graph.input_sizes)
    }
    return nearest_fit(graph, wanted)


def _broken(conditions: Iterable[Condition], values: Mapping[Size, Index]) -> list[Condition]:
    return [condition for condition in conditions if not with_sizes(condition, values).simplified]


def grain(graph: Graph, size: Size) -> int:
    """The least power of two whose multiples fit, within its bounds. It is 0 if there is none."""
    own, (least, most) = _conditions_on(graph, size), bounds(graph, size)
    typicals = {each: each.typical for each in graph.input_sizes}
    for unit in _GRAINS:
        multiples = range(round_up(max(least, 1), unit), most + 1, unit)[:_MULTIPLES_TRIED]
        if multiples and not any(_broken(own, typicals | {size: value}) for value in multiples):
            return unit
    return 0


def axes(graph: Graph, x: Value) -> list[AxisRange]:
    return [
        AxisRange(size.typical, *bounds(graph, size), grain(graph, size))
        if (size := only_size(extent))
        else AxisRange(extent, extent, extent)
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
    return f"layer '{graph.conditions[condition]}' needs {condition!r}"


def failed_check(graph: Graph, condition: Condition, layer: str) -> str:
    """The error for a condition that is found not to hold during a pass."""
    sizes = sizes_in(condition)
    origins = [
        f"{x.op.found} is a length from layer '{x.layer_names[0]}'" for x in graph.measures if x.op.found in sizes
    ]
    return f"layer '{layer}' needs {condition!r}" + (f", where {' and '.join(origins)}" if origins else "")


def too_long(measure: Value) -> str:
    return f"layer '{measure.layer_names[0]}' computes a length that is over the limit of {measure.op.found.most:,}"
