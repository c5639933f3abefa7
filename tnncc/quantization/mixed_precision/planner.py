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


class Promotion(NamedTuple):
    node: Value
    dtype: DType  # i16 for a value, with the weights that it meets, or f32 for a convolution


Promotions = frozenset[Promotion]


def promoted(promotions: Iterable[Promotion], dtype: DType) -> frozenset[Value]:
    return frozenset(promotion.node for promotion in promotions if promotion.dtype == dtype)


class Planner:
    """A move is a set of promotions that only pay together. `noise` and `time` predict what any set of them gives."""

    def __init__(
        self, graph: Graph, scheme: Scheme, inherited: Mapping[Value, Sequence[Value]], noises: Noises, timing: Timing
    ) -> None:
        """`inherited` has each value that is to be quantized, with the operands that its scale comes from."""
        self.graph = graph
        self.scheme = scheme
        self.noises = noises
        self.outputs = max(len(Judge(graph).values), 1)
        self.convs = list(noises.weights)
        self._inherited = inherited
        self._computing, self._storing = functools.cache(timing.computing), functools.cache(timing.storing)
        self._selection = functools.cache(self._select)
        self.noise, self.time = functools.cache(self._noise), functools.cache(self._time)

    def applied(self, promotions: Promotions) -> Scheme:
        """The scheme that makes these promotions, and no others."""
        floats, wide = ({node.name for node in promoted(promotions, dtype)} for dtype in ("f32", "i16"))
        return replace(self.scheme, exclude=self.scheme.exclude | floats, wide=frozenset(wide), may_promote=False)

    def sqnr(self, promotions: Promotions) -> float:
        return decibels(self.noise(promotions) / self.outputs)

    def widenings(self) -> list[Promotions]:
        """Values that share a scale, such as the parts of a concat, can only be widened together."""
        sharing: nx.Graph[Value] = nx.from_dict_of_lists(dict(self._inherited))
        groups = nx.connected_components(sharing) if self.scheme.destination.has_shorts else []
        return [frozenset(Promotion(node, "i16") for node in group) for group in groups]

    def floatings(self) -> list[Promotions]:
        """A value stays float only if all its readers do and, in TNN's files, the layer that makes it too."""
        convs, groups = set(self.convs), []
        for conv in self.convs:
            readers = convs.intersection(conv.operands[0].users)
            groups += [{conv}, readers, readers.union(_makers(conv.operands[0], convs))]
        return list(dict.fromkeys(frozenset(Promotion(conv, "f32") for conv in group) for group in groups))

    def best_first(
        self, moves: Sequence[Promotions], most_time: float = math.inf, chosen: Promotions = frozenset()
    ) -> Iterator[Promotions]:
        """The moves to add to `chosen`: greedily, by the noise removed for the time.

        A move is skipped if it would take the total over `most_time`, or leave no convolution in integers.
        """
        queue = [(-math.inf, index) for index in range(len(moves))]
        while queue:
            index = heapq.heappop(queue)[1]
            move = moves[index] - chosen
            if move and self.time(chosen | move) <= most_time and self._selection(promoted(chosen | move, "f32")).convs:
                cost = max(self.time(chosen | move) - self.time(chosen), _LEAST_TIME)
                entry = ((self.noise(chosen | move) - self.noise(chosen)) / cost, index)
                if queue and entry > queue[0]:  # its worth was out of date
                    heapq.heappush(queue, entry)
                else:
                    chosen |= move
                    yield move

    def describe(self, moves: Sequence[Promotions]) -> list[str]:
        """A line for each of the moves that remove the most noise, and one for all the others."""
        promotions, whole = frozenset().union(*moves), self.noise(frozenset()) or math.inf
        ranked, lines = sorted(moves, key=lambda move: -self.noise(promotions - move)), []
        rest = [frozenset().union(*ranked[_MOST_LINES:])] if ranked[_MOST_LINES:] else []
        for move in ranked[:_MOST_LINES] + rest:
            nodes = sorted((promotion.node for promotion in move), key=lambda node: node.position)
            layers = {n.layer_names[0]: None for n in nodes if n in self.noises.values or n in self.convs}
            share, time = (measure(promotions - move) - measure(promotions) for measure in (self.noise, self.time))
            kind = " or ".join(word for dtype, word in _WORDS.items() if promoted(move, dtype))
            names = f"{len(layers)} more" if move in rest else ", ".join(map(repr, layers))
            lines.append(f"  {names} in {kind}: {share / whole:.0%} of the noise for {-time:.1%} of the time")
        return lines

    def _select(self, floats: frozenset[Value]) -> Selection:
        return select(self.graph, replace(self.scheme, exclude=self.scheme.exclude | {conv.name for conv in floats}))

    def _types(self, promotions: Promotions) -> tuple[dict[Value, DType], dict[Value, DType]]:
        """That `promotions` gives each rounded value, and each convolution's input, where that is not a byte."""
        wide, everything, left = (
            promoted(promotions, "i16"),
            *map(self._selection, (frozenset(), promoted(promotions, "f32"))),
        )
        values: dict[Value, DType] = dict.fromkeys(wide, "i16")
        convs: dict[Value, DType] = {conv: "i16" for conv in self.convs if conv.operands[0] in wide}
        if left is not everything:
            values |= dict.fromkeys(everything.rounded - left.rounded, "f32")
            convs |= dict.fromkeys(set(self.convs).difference(left.convs), "f32")
        return values, convs

    def _noise(self, promotions: Promotions) -> float:
        return math.fsum(
            {"i8": noise.in_bytes, "i16": noise.in_shorts, "f32": 0.0}[types.get(node, "i8")]
            for noises, types in zip(self.noises, self._types(promotions))
            for node, noise in noises.items()
        )

    def _time(self, promotions: Promotions) -> float:
        return math.fsum(
            measure(node, dtype) - measure(node, "i8")
            for measure, types in zip((self._storing, self._computing), self._types(promotions))
            for node, dtype in types.items()
        )


def _makers(value: Value, convs: Collection[Value]) -> Iterator[Value]:
    """The convolution whose result `value` is, or is made of by an activation."""
    while value not in convs and len(sources := {x for x in value.operands if not x.is_constant}) == 1:
        (value,) = sources
    if value in convs:
        yield value
