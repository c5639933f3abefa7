"""Int8 to an error budget: the quickest mix of int8, 16 bits and float that lets the outputs meet it.

The planner's predictions say what to try. Only a measurement of the whole quantized graph, on samples that
calibration never saw, says whether that was enough.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tnncc import progress
from tnncc.errors import Error
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import Sample
from tnncc.ir.sizes import typical
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.mixed_precision.planner import Planner, Promotions, promoted
from tnncc.quantization.scheme import Scheme

_log = logging.getLogger(__name__)

_HOLD_OUT_EVERY = 4
_MOST_HELD_OUT = 64  # they stay in memory
_CLOSE_ENOUGH = 0.5  # dB above the budget, within which no cheaper choice is looked for
_MOST_RETRIES = 3  # for a cheaper choice, once one has met the budget
_BUILD_OPERATIONS = 2e10  # the interpreter does about this many in the time of one build

Moves = tuple[Promotions, ...]  # some of the planner's moves, in its order


def _promotions(plan: Moves) -> Promotions:
    return frozenset().union(*plan)


@dataclass
class _Trial:
    plan: Moves
    graph: Graph
    sqnr: float  # of the worst output


@dataclass
class Testbed:
    """What the search asks of the compiler: to quantize on one part of the samples, and to run the other."""

    graph: Graph
    scheme: Scheme
    held_out: Sequence[Sample]
    quantize: Callable[[Scheme], Graph]
    weigh: Callable[[Scheme], Planner]
    build: Callable[[Graph], Callable[[Sample], Sample]]

    def __post_init__(self) -> None:
        self.judge = Judge(self.graph)
        self.expected = self._compiled(self.graph) or list(map(self.judge.expected, self._tracked()))

    def attempt(self, plan: Moves, scheme: Scheme) -> _Trial:
        int8 = self.quantize(scheme)
        actual = self._compiled(int8) or self._interpreted(int8)
        return _Trial(plan, int8, min(self.judge.sqnr(actual, self.expected).values()))

    def _compiled(self, graph: Graph) -> list[Sample] | None:
        """None if a build would not pay, or if a choice must be replayed, which only the interpreter can do."""
        work = sum(typical(node.op.operations(node.operand_types, node.type)) for node in graph.computed())
        if work * len(self.held_out) < _BUILD_OPERATIONS or self.judge.replayed:
            return None
        return list(map(self.build(self.judge.tapped(graph)), self._tracked()))

    def _interpreted(self, graph: Graph) -> list[Sample]:
        tapped = self.judge.tapped(graph)
        return [self.judge.actual(tapped, *pair) for pair in zip(self._tracked(), self.expected)]

    def _tracked(self) -> Iterator[Sample]:
        return progress.track(self.held_out, "Measuring", len(self.held_out))


def hold_out_every(samples: int) -> int:
    """One in how many samples is kept from calibration."""
    if samples < _HOLD_OUT_EVERY:
        raise Error(f"--min-sqnr holds some samples out, so it needs {_HOLD_OUT_EVERY} files or arrays at least")
    return max(_HOLD_OUT_EVERY, samples // _MOST_HELD_OUT)


def quantize_within_budget(testbed: Testbed, min_sqnr: float) -> Graph:
    """An int8 copy of a simplified graph, each of whose outputs has `min_sqnr` decibels. The choice is logged."""
    if not abs(min_sqnr) < 300:
        raise Error(f"--min-sqnr takes decibels, such as 25, not {min_sqnr}")
    first = testbed.attempt((), testbed.scheme)
    measured = f"{first.sqnr:.1f} dB on {len(testbed.held_out)} held-out samples"
    if first.sqnr >= min_sqnr:
        _log.info(f"int8 gives {measured}, so no layer needs more bits")
        return first.graph
    search = _Search(testbed, testbed.weigh(testbed.scheme))
    trials = search.trials(first, min_sqnr)
    if not (passing := [trial for trial in trials if trial.sqnr >= min_sqnr]):
        closest = max(trials, key=lambda trial: trial.sqnr)
        floats = f"{len(promoted(_promotions(closest.plan), 'f32'))} of {len(search.planner.convs)}"
        raise Error(
            f"--min-sqnr {min_sqnr:g} cannot be met in int8: all layers in int8 give {measured}, and the best that "
            f"was found is {closest.sqnr:.1f} dB, with {floats} in float. Lower the budget, or leave the model in float"
        )
    best = min(passing, key=lambda trial: search.time(trial.plan))
    result = f"With these promoted, in about {search.time(best.plan):.0%} more time, {best.sqnr:.1f} dB:"
    _log.info("\n".join([f"all layers in int8 give {measured}. {result}", *search.planner.describe(best.plan)]))
    return best.graph


class _Search:
    def __init__(self, testbed: Testbed, planner: Planner) -> None:
        self.testbed, self.planner = testbed, planner
        self.moves: Moves = tuple(planner.best_first([*planner.widenings(), *planner.floatings()]))

    def time(self, plan: Moves) -> float:
        return self.planner.time(_promotions(plan))

    def noise(self, plan: Moves) -> float:
        return self.planner.noise(_promotions(plan))

    def trials(self, trial: _Trial, min_sqnr: float) -> list[_Trial]:
        """Each measurement corrects the prediction that the next plan is made with."""
        trials, retries, margin = {trial.plan: trial}, 0, _CLOSE_ENOUGH / 4
        while retries < _MOST_RETRIES and not min_sqnr <= trial.sqnr <= min_sqnr + _CLOSE_ENOUGH:
            passing = [each.plan for each in trials.values() if each.sqnr >= min_sqnr]
            excess = min(trial.sqnr - min_sqnr - margin, 100)
            plan = self._quickest(self.noise(trial.plan) * 10 ** (excess / 10))
            if passing:
                if plan in trials or self.time(plan) >= min(map(self.time, passing)):
                    break
                retries += 1
            elif plan in trials:  # the prediction is of no more help: go halfway from here to the end of the list
                reached = max((self.moves.index(each[-1]) + 1 for each in trials if each), default=0)
                if (plan := self.moves[: (reached + len(self.moves) + 1) // 2]) in trials:
                    break
            trial = trials[plan] = self.testbed.attempt(plan, self.planner.applied(_promotions(plan)))
            margin *= 1 if passing else 2
        return list(trials.values())

    def _quickest(self, allowed: float) -> Moves:
        """Of the plans found whose predicted noise is no more than `allowed`, or else all the moves."""
        moves = self.moves
        count = next((count for count in range(len(moves)) if self.noise(moves[:count]) <= allowed), len(moves))
        # The last move may be more than is needed, or may make earlier ones needless.
        others = ((*moves[: count - 1], move) for move in moves[count:] if count)
        plan = min([moves[:count], *(each for each in others if self.noise(each) <= allowed)], key=self.time)
        for move in sorted(plan, key=lambda move: -self.time((move,))):
            if self.noise(rest := tuple(each for each in plan if each != move)) <= allowed:
                plan = rest
        return plan
