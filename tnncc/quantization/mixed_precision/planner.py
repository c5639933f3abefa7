"""Chooses the values to hold in 16 bits, and the convolutions to keep in float, for the least time.

Roundings are close to independent, so the noise of a choice is predicted as the sum of those that it leaves.
"""

import functools
import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import networkx as nx

from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import DType
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.metrics import decibels
from tnncc.quantization.mixed_precision.noise_model import Noises
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import Selection, select

_LEAST_TIME = 1e-3  # that a move is taken to cost, as the estimates know nothing finer
_MOST_LINES = 8
_WORDS: dict[DType, str] = {"i16": "16 bits", "f32": "float"}


class Timing(Protocol):
    """In shares of the time that the graph takes all in int8."""

    def computing(self, conv: Value, dtype: DType) -> float: ...
    def storing(self, value: Value, dtype: DType) -> float: ...


class Lift(NamedTuple):
    node: Value
    dtype: DType  # i16 for a value, with the weights that it meets, or f32 for a convolution


Choice = frozenset[Lift]


def lifted(choice: Iterable[Lift], dtype: DType) -> frozenset[Value]:
    return frozenset(lift.node for lift in choice if lift.dtype == dtype)


class Planner:
    def __init__(
        self, graph: Graph, scheme: Scheme, inherited: Mapping[Value, Sequence[Value]], noises: Noises, timing: Timing
    ) -> None:
        """`inherited` has each value that is to be quantized, with the operands that its grid comes from."""
        self.graph, self.scheme, self.noises, self.outputs = graph, scheme, noises, max(len(Judge(graph).values), 1)
        self.convs, self._inherited = list(noises.weights), inherited
        self._computing, self._storing = functools.cache(timing.computing), functools.cache(timing.storing)
        self._selection = functools.cache(self._select)
        self.noise, self.time = functools.cache(self._noise), functools.cache(self._time)

    def applied(self, choice: Choice) -> Scheme:
        floats, wide = ({node.name for node in lifted(choice, dtype)} for dtype in ("f32", "i16"))
        return replace(self.scheme, exclude=self.scheme.exclude | floats, wide=frozenset(wide), may_lift=False)

    def sqnr(self, choice: Choice) -> float:
        return decibels(self.noise(choice) / self.outputs)

    def widenings(self) -> list[Choice]:
        """Values that share a grid, such as the parts of a concat, can only be widened together."""
        sharing: nx.Graph[Value] = nx.from_dict_of_lists(dict(self._inherited))
        groups = nx.connected_components(sharing) if self.scheme.destination.has_shorts else []
        return [frozenset(Lift(node, "i16") for node in group) for group in groups]

    def floatings(self) -> list[Choice]:
        """A value stays float only if all its readers do and, in TNN's files, the layer that makes it too."""
        convs, groups = set(self.convs), []
        for conv in self.convs:
            readers = convs.intersection(conv.operands[0].users)
            groups += [{conv}, readers, readers.union(_makers(conv.operands[0], convs))]
        return list(dict.fromkeys(frozenset(Lift(conv, "f32") for conv in group) for group in groups))

    def best_first(
        self, moves: Sequence[Choice], most_time: float = math.inf, chosen: Choice = frozenset()
    ) -> Iterator[Choice]:
        """The moves to add to `chosen`: greedily, by the noise removed for the time.

        A move is skipped if it would take the total over `most_time`, or leave no convolution in integers.
        """
        queue = [(-math.inf, index) for index in range(len(moves))]
        while queue:
            index = heapq.heappop(queue)[1]
            move = moves[index] - chosen
            if move and self.time(chosen | move) <= most_time and self._selection(lifted(chosen | move, "f32")).convs:
                cost = max(self.time(chosen | move) - self.time(chosen), _LEAST_TIME)
                entry = ((self.noise(chosen | move) - self.noise(chosen)) / cost, index)
                if queue and entry > queue[0]:  # its worth was out of date
                    heapq.heappush(queue, entry)
                else:
                    chosen |= move
                    yield move

    def describe(self, moves: Sequence[Choice]) -> list[str]:
        """A line for each of the moves that remove the most noise, and one for all the others."""
        choice, whole = frozenset().union(*moves), self.noise(frozenset()) or math.inf
        ranked, lines = sorted(moves, key=lambda move: -self.noise(choice - move)), []
        rest = [frozenset().union(*ranked[_MOST_LINES:])] if ranked[_MOST_LINES:] else []
        for move in ranked[:_MOST_LINES] + rest:
            nodes = sorted((lift.node for lift in move), key=lambda node: node.position)
            layers = {n.layer_names[0]: None for n in nodes if n in self.noises.values or n in self.convs}
            share, time = (measure(choice - move) - measure(choice) for measure in (self.noise, self.time))
            kind = " or ".join(word for dtype, word in _WORDS.items() if lifted(move, dtype))
            names = f"{len(layers)} more" if move in rest else ", ".join(map(repr, layers))
            lines.append(f"  {names} in {kind}: {share / whole:.0%} of the noise for {-time:.1%} of the time")
        return lines

    def _select(self, floats: frozenset[Value]) -> Selection:
        return select(self.graph, replace(self.scheme, exclude=self.scheme.exclude | {conv.name for conv in floats}))

    def _types(self, choice: Choice) -> tuple[dict[Value, DType], dict[Value, DType]]:
        """That `choice` gives each rounded value, and each convolution's input, where that is not a byte."""
        wide, everything, left = lifted(choice, "i16"), *map(self._selection, (frozenset(), lifted(choice, "f32")))
        values: dict[Value, DType] = dict.fromkeys(wide, "i16")
        convs: dict[Value, DType] = {conv: "i16" for conv in self.convs if conv.operands[0] in wide}
        if left is not everything:
            values |= dict.fromkeys(everything.rounded - left.rounded, "f32")
            convs |= dict.fromkeys(set(self.convs).difference(left.convs), "f32")
        return values, convs

    def _noise(self, choice: Choice) -> float:
        return math.fsum(
            {"i8": noise.in_bytes, "i16": noise.in_shorts, "f32": 0.0}[types.get(node, "i8")]
            for noises, types in zip(self.noises, self._types(choice))
            for node, noise in noises.items()
        )

    def _time(self, choice: Choice) -> float:
        return math.fsum(
            measure(node, dtype) - measure(node, "i8")
            for measure, types in zip((self._storing, self._computing), self._types(choice))
            for node, dtype in types.items()
        )


def _makers(value: Value, convs: Collection[Value]) -> Iterator[Value]:
    """The convolution whose result `value` is, or is made of by an activation."""
    while value not in convs and len(sources := {x for x in value.operands if not x.is_constant}) == 1:
        (value,) = sources
    if value in convs:
        yield value
