"""Solves conditions on symbolic sizes, by branch and bound over their ranges.

A range is halved until interval arithmetic rules it out, or until it yields a point that satisfies the conditions. So a
distant solution takes about as few steps as a near one.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import networkx as nx

from tnncc.ir.index import Condition, Index, Size, interval
from tnncc.ir.sizes import only_size, sizes_in, with_sizes

Ranges = dict[Size, tuple[int, int]]  # with both ends included

# Intervals cannot rule out a condition on remainders, such as that a size be both even and odd. This ends that search.
_MOST_STEPS = 20_000


def is_ruled_out(condition: Condition, ranges: Ranges) -> bool:
    low, high = interval(condition.right - condition.left, ranges)
    return high < 0 or (condition.is_equality and low > 0)


def feasible_end(conditions: Sequence[Condition], size: Size, ranges: Ranges, greatest: bool) -> int | None:
    """The least or the `greatest` value of `size` that no condition rules out, or None if they rule out all."""
    pending = [ranges[size]]
    for _ in range(_MOST_STEPS):
        if not pending:
            return None
        low, high = pending.pop()
        end = high if greatest else low
        if not any(is_ruled_out(each, ranges | {size: (end, end)}) for each in conditions):
            break
        if not any(is_ruled_out(each, ranges | {size: (low, high)}) for each in conditions):
            middle = (low + high) // 2
            halves = [(low, middle), (middle + 1, high)]
            pending += halves if greatest else reversed(halves)
    return end


def nearest_solution(conditions: Iterable[Condition], wanted: Mapping[Size, int]) -> dict[Size, int] | None:
    """The values that satisfy all conditions and differ from the `wanted` ones by the smallest ratios.

    A size that an equation gives is no free choice: it follows from the others, whatever is wanted for it.
    """
    derived, remaining = _eliminate(list(conditions))
    values = {size: min(max(value, size.least), size.most) for size, value in wanted.items() if size not in derived}
    for group in _independent_groups(remaining):
        if (found := _search(group, values)) is None:
            return None
        values |= found
    return {size: with_sizes(derived.get(size, size.index), values) for size in wanted}


def _eliminate(conditions: list[Condition]) -> tuple[dict[Size, Index], list[Condition]]:
    """Each size that an equation gives in terms of others, and the conditions that are left on those others."""
    derived: dict[Size, Index] = {}
    while definition := next(filter(None, map(_definition, conditions)), None):
        size, value = definition
        within_range = [Condition(size.least, value), Condition(value, size.most)]
        conditions = [with_sizes(each, {size: value}) for each in conditions] + within_range
        conditions = [each for each in conditions if each.simplified is not True]
        derived = {other: with_sizes(index, {size: value}) for other, index in derived.items()} | {size: value}
    return derived, conditions


def _definition(condition: Condition) -> tuple[Size, Index] | None:
    """For an equation with a size alone on one side, that size and the other side."""
    if condition.is_equality:
        for side, other in itertools.permutations((condition.left, condition.right)):
            if (size := only_size(side)) and size not in sizes_in(other):
                return size, other
    return None


def _independent_groups(conditions: list[Condition]) -> list[list[Condition]]:
    """Groups that have no size in common, each with its conditions on the fewest sizes first."""
    links: nx.Graph[object] = nx.Graph()
    links.add_nodes_from(conditions)
    links.add_edges_from((condition, size) for condition in conditions for size in sizes_in(condition))
    ordered = sorted(conditions, key=lambda condition: len(sizes_in(condition)))
    return [[each for each in ordered if each in part] for part in nx.connected_components(links)]


def _search(conditions: list[Condition], wanted: Mapping[Size, int]) -> dict[Size, int] | None:
    """Best first: each set of ranges is ranked by its point that is nearest to `wanted`."""
    queue: list[tuple[float, int, Ranges, Ranges]] = []
    serial = itertools.count()

    def consider(ranges: Ranges) -> None:
        if not any(is_ruled_out(condition, ranges) for condition in conditions):
            nearest = {size: min(max(wanted[size], low), high) for size, (low, high) in ranges.items()}
            distance = sum(math.log((value + 1) / (wanted[size] + 1)) ** 2 for size, value in nearest.items())
            point = {size: (value, value) for size, value in nearest.items()}
            heapq.heappush(queue, (distance, next(serial), ranges, point))

    consider({size: (size.least, size.most) for size in sizes_in(*conditions)})
    for _ in range(_MOST_STEPS):
        if not queue:
            break
        _, _, ranges, point = heapq.heappop(queue)
        broken = next((condition for condition in conditions if is_ruled_out(condition, point)), None)
        if broken is None:
            return {size: value for size, (value, _) in point.items()}
        widths = {size: ranges[size][1] - ranges[size][0] for size in sizes_in(broken)}
        widest = max(widths, key=widths.__getitem__)
        low, high = ranges[widest]
        middle = (low + high) // 2
        consider(ranges | {widest: (low, middle)})
        consider(ranges | {widest: (middle + 1, high)})
    return None
