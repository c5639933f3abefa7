"""Int8 to an error budget: keeps the fewest, cheapest convolutions in float that let the outputs meet it.

Each rounding's own noise says which convolutions to try. Only a measurement of the whole quantized graph, on
samples that calibration never saw, says whether that was enough.
"""

import functools
import heapq
import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tnncc import progress
from tnncc.errors import Error
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, interpret
from tnncc.quantization.measures import decibels, output_sqnr
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import select
from tnncc.quantization.sensitivity import Rounding, WeightRounding, output_noises, roundings

_log = logging.getLogger(__name__)

_HOLD_OUT_EVERY = 4
_MOST_HELD_OUT = 64  # they stay in memory
_CLOSE_ENOUGH = 0.5  # dB above the budget, within which no cheaper choice is looked for
_MOST_RETRIES = 3  # for a cheaper choice, once one has met the budget
_BUILD_OPERATIONS = 2e10  # the interpreter does about this many in the time of one build

Floats = frozenset[Value]  # the convolutions that stay in float


def _operations(nodes: Iterable[Value]) -> int:
    return sum(node.op.operations(node.operand_types, node.type) for node in nodes)


def _keeping(scheme: Scheme, floats: Iterable[Value]) -> Scheme:
    return replace(scheme, exclude=scheme.exclude | {conv.name for conv in floats})


class _Planner:
    """Predicts the noise of a choice, as the sum of the roundings that it leaves."""

    def __init__(self, graph: Graph, scheme: Scheme, noises: dict[Rounding, float]) -> None:
        self.graph, self.scheme, self.noises = graph, scheme, noises
        self.everything = select(graph, scheme)
        self._known: dict[Floats, float] = {}
        self.moves = self._best_moves_first()

    def noise(self, floats: Floats) -> float:
        if floats not in self._known:
            left = select(self.graph, _keeping(self.scheme, floats))
            convs, values = set(self.everything.convs) - set(left.convs), self.everything.rounded - left.rounded
            self._known[floats] = sum(
                noise
                for source, noise in self.noises.items()
                if source.node not in (convs if isinstance(source, WeightRounding) else values)
            )
        return self._known[floats]

    def cost(self, floats: Collection[Value]) -> float:
        """Their arithmetic, and a little for each, which also stands for the conversions round it."""
        convs = self.everything.convs
        return _operations(floats) + len(floats) * _operations(convs) / len(convs) / 4

    def _best_moves_first(self) -> list[Floats]:
        """Greedily, by the noise removed for the cost. A value stays float only if all its readers do."""
        convs = self.everything.convs
        siblings = [frozenset(user for user in conv.operands[0].users if user in convs) for conv in convs]
        moves = list(dict.fromkeys([*(frozenset([conv]) for conv in convs), *siblings]))
        chosen: Floats = frozenset()
        queue, order = [(-math.inf, index) for index in range(len(moves))], []
        while queue:
            index = heapq.heappop(queue)[1]
            if move := moves[index] - chosen:
                entry = ((self.noise(chosen | move) - self.noise(chosen)) / self.cost(move), index)
                if queue and entry > queue[0]:  # its worth was out of date
                    heapq.heappush(queue, entry)
                else:
                    chosen |= move
                    order.append(move)
        return order

    def plan(self, allowed: float) -> Floats:
        """The cheapest choice found whose predicted noise is no more than `allowed`."""
        chosen: Floats = frozenset()
        count = 0
        while count < len(self.moves) and self.noise(chosen) > allowed:
            chosen, count = chosen | self.moves[count], count + 1
        # The last move may be more than is needed, or may make earlier ones needless.
        before = chosen - self.moves[count - 1] if count else chosen
        enough = (before | move for move in self.moves[count:] if self.noise(before | move) <= allowed)
        chosen = min([chosen, *enough], key=self.cost)
        for conv in sorted(chosen, key=lambda conv: (-self.cost([conv]), conv.position)):
            chosen -= {conv} if self.noise(chosen - {conv}) <= allowed else set()
        return chosen


@dataclass
class _Trial:
    floats: Floats
    graph: Graph
    sqnr: float  # of the worst output


@dataclass
class Bench:
    """What the search asks of the compiler: to quantize on one part of the samples, and to run the other."""

    graph: Graph
    scheme: Scheme
    held_out: Sequence[Sample]
    quantize: Callable[[Scheme], Graph]
    build: Callable[[Graph], Callable[[Sample], Sample]]

    def __post_init__(self) -> None:
        self.expected = self._outputs(self.graph)

    def attempt(self, floats: Floats) -> _Trial:
        int8 = self.quantize(_keeping(self.scheme, floats))
        return _Trial(floats, int8, min(output_sqnr(self._outputs(int8), self.expected).values()))

    def _outputs(self, graph: Graph) -> list[Sample]:
        is_small = _operations(graph.computed()) * len(self.held_out) < _BUILD_OPERATIONS
        run = functools.partial(interpret, graph) if is_small else self.build(graph)
        return [run(sample) for sample in progress.track(self.held_out, "Measuring", len(self.held_out))]


def hold_out_every(samples: int) -> int:
    """One in how many samples is kept from calibration."""
    if samples < _HOLD_OUT_EVERY:
        raise Error(f"--min-sqnr holds some samples out, so it needs {_HOLD_OUT_EVERY} files or arrays at least")
    return max(_HOLD_OUT_EVERY, samples // _MOST_HELD_OUT)


def quantize_within_budget(bench: Bench, min_sqnr: float) -> Graph:
    """An int8 copy of a simplified graph, each of whose outputs has `min_sqnr` decibels. The choice is logged."""
    if not abs(min_sqnr) < 300:
        raise Error(f"--min-sqnr takes decibels, such as 25, not {min_sqnr}")
    graph, scheme = bench.graph, bench.scheme
    first = bench.attempt(frozenset())
    measured = f"{first.sqnr:.1f} dB on {len(bench.held_out)} held-out samples"
    if first.sqnr >= min_sqnr:
        _log.info(f"int8 gives {measured}, so no more layers need to stay in float")
        return first.graph
    planner = _Planner(graph, scheme, output_noises(graph, roundings(graph, first.graph), bench.held_out))
    trials = _search(bench, planner, first, min_sqnr)
    if not (passing := [trial for trial in trials if trial.sqnr >= min_sqnr]):
        closest = max(trials, key=lambda trial: trial.sqnr)
        raise Error(
            f"--min-sqnr {min_sqnr:g} cannot be met in int8: all layers in int8 give {measured}, and the best that "
            f"was found is {closest.sqnr:.1f} dB, with {len(closest.floats)} of {len(planner.everything.convs)} in "
            "float. Lower the budget, or leave the model in float"
        )
    best = min(passing, key=lambda trial: planner.cost(trial.floats))
    _log.info("\n".join([f"all layers in int8 give {measured}.", *_reasons(planner, best)]))
    return best.graph


def _search(bench: Bench, planner: _Planner, trial: _Trial, min_sqnr: float) -> list[_Trial]:
    """Each measurement corrects the prediction that the next choice is made with."""
    trials, convs = {trial.floats: trial}, frozenset(planner.everything.convs)
    retries, margin = 0, _CLOSE_ENOUGH / 4
    while retries < _MOST_RETRIES and not min_sqnr <= trial.sqnr <= min_sqnr + _CLOSE_ENOUGH:
        passing = [each.floats for each in trials.values() if each.sqnr >= min_sqnr]
        excess = min(trial.sqnr - min_sqnr - margin, 100)
        floats = planner.plan(planner.noise(trial.floats) * 10 ** (excess / 10))
        if passing:
            if floats in trials or planner.cost(floats) >= min(map(planner.cost, passing)):
                break
            retries += 1
        elif floats in trials or floats == convs:
            # The prediction is of no more help: go on down the list, as far as the last layer that can be int8.
            start = trial.floats if floats in trials else convs - planner.moves[-1]
            further = [start, *(start | move for move in planner.moves)]
            if not (floats := next((each for each in further if each not in trials and each != convs), frozenset())):
                break
        trial = trials[floats] = bench.attempt(floats)
        margin *= 1 if passing else 2
    return list(trials.values())


def _reasons(planner: _Planner, best: _Trial) -> Sequence[str]:
    convs = planner.everything.convs
    work, noise = _operations(convs), planner.noise(frozenset()) or math.inf
    share = _operations(best.floats) / work
    lines = [f"With these {len(best.floats)} of {len(convs)} in float ({share:.0%} of the work), {best.sqnr:.1f} dB:"]
    for conv in sorted(best.floats, key=lambda conv: conv.position):
        added = planner.noise(best.floats - {conv}) - planner.noise(best.floats)
        reason = f"{added / noise:.1%} of the noise ({decibels(added):.1f} dB alone)"
        lines.append(f"  {conv.layer_names[0]!r}: {reason} for {_operations([conv]) / work:.1%} of the work")
    return lines
