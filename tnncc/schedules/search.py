"""Chooses among a convolution's schedules."""

import functools
import math
from collections.abc import Collection
from types import ModuleType

from tnncc.ir.index import Index
from tnncc.ir.schedule import MOST_VECTORS, AmxGemm, ConvSchedule, Gemm, Schedule, Winograd
from tnncc.ir.types import Array
from tnncc.schedules import amx, gemm, winograd
from tnncc.schedules.problem import Estimate, Problem
from tnncc.targets.isa import Core

# Each of these modules has `candidates` and `estimate`.
_ALGORITHMS: dict[type[Schedule], ModuleType] = {Gemm: gemm, Winograd: winograd, AmxGemm: amx}

# A layer may be slowed by between these shares, so that a package's variants hold its weights only once.
_LEAST_SHARING_COST, _MOST_SHARING_COST = 0.03, 0.2
_CYCLES_PER_WEIGHT = 1.5  # what each weight that is saved is worth, within those limits


def candidates(core: Core, problem: Problem, weights: Array | None) -> list[ConvSchedule]:
    return [each for algorithm in _ALGORITHMS.values() for each in algorithm.candidates(core, problem, weights)]


def best_algorithm(
    core: Core, problem: Problem, weights: Array | None, packed_already: Collection[Schedule] = ()
) -> ConvSchedule:
    """The one whose best tile is fastest. Tiles are taken to stay within a row, as they can in any layout.

    Other variants have packed these weights in some ways already, which are taken if they cost little.
    """

    def cycles(schedule: ConvSchedule) -> float:
        own = _estimate(core, problem, schedule, problem.line).cycles
        return _if_shared(problem, own) if schedule.packing(problem.weights) in packed_already else own

    return min(candidates(core, problem, weights), key=cycles)


def least_cycles(core: Core, problem: Problem) -> float:
    return _estimate(core, problem, best_algorithm(core, problem, None), problem.line).cycles


def tiled(
    core: Core, problem: Problem, schedule: ConvSchedule, line: Index, panels: Collection[int] = ()
) -> ConvSchedule:
    """`schedule` with its best tile. `line` pixels lie evenly spaced in every operand, and a tile stays within them.

    Other variants read these weights in `panels` of some widths, which are taken if they cost little.
    """
    best = _estimate(core, problem, schedule, line)
    lanes, others = core.isa.microkernel(schedule.step).lanes, []
    if core.isa.compact_weights:
        return best.schedule.replace(part=lanes)
    for panel in (panel for panel in sorted(panels) if panel % lanes == 0):
        widths = [panel] if problem.weight_zeros else range(panel, MOST_VECTORS * lanes + 1, panel)
        for cols in widths:
            cycles, wide = _estimate(core, problem, schedule, line, cols)
            others.append(Estimate(cycles, wide.replace(part=panel if cols > panel else None)))
    other = min(others, key=lambda each: each.cycles, default=best)
    return (other if _if_shared(problem, other.cycles) <= best.cycles else best).schedule


def _if_shared(problem: Problem, cycles: float) -> float:
    worth = _CYCLES_PER_WEIGHT * math.prod(problem.weights) / max(cycles, 1)
    return cycles / (1 + min(max(_LEAST_SHARING_COST, worth), _MOST_SHARING_COST))


@functools.cache
def _estimate(core: Core, problem: Problem, schedule: ConvSchedule, line: Index, cols: int | None = None) -> Estimate:
    return _ALGORITHMS[type(schedule)].estimate(core, problem, schedule, line, cols)
