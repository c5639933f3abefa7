"""Direct convolution, as an implicit matrix product in vector registers."""

import math
from collections.abc import Iterator

from tnncc.ir.index import Index, ceil_div
from tnncc.ir.schedule import Gemm
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, Array
from tnncc.microkernels.base import Microkernel
from tnncc.schedules.problem import Estimate, Problem, band, with_weight_traffic
from tnncc.schedules.tiles import best_tile
from tnncc.targets.isa import Core

_FEW_CHANNELS = 16  # a layer with fewer has so few weights that a package can afford to hold them twice


def candidates(core: Core, problem: Problem, weights: Array | None) -> Iterator[Gemm]:
    """One for each microkernel that is exact for these weights. With no weights, all are taken to be."""
    for microkernel in core.isa.vector_microkernels_for(problem.dtype):
        layout = microkernel.weight_layout(problem.weights, problem.groups, problem.dilation)
        if layout.complements and not problem.has_constant_bias:
            continue
        if core.isa.compact_weights and _pads_more_than_others(core, problem, microkernel):
            continue  # another variant could not share its weights
        if weights is None or microkernel.is_exact(weights, problem.groups, problem.dilation):
            # Whichever of the weights and the input is too large for the cache is read only once.
            cached = min(core.cache_bytes // 2, max(problem.input_bytes, core.cache_bytes // 8))
            weights_outer = _weight_bytes(problem, microkernel) > cached
            yield layout.replace(
                weights_outer=weights_outer,
                band=band(core, problem, DTYPES[microkernel.inputs].itemsize) if weights_outer else None,
                sum_lanes=microkernel.lanes if problem.weight_zeros else None,
            )


def _pads_more_than_others(core: Core, problem: Problem, microkernel: Microkernel) -> bool:
    channels = problem.weights[1]
    least = min(-channels % each.depth for each in core.isa.microkernels_for(problem.dtype))
    return channels >= _FEW_CHANNELS and -channels % microkernel.depth > least


def estimate(core: Core, problem: Problem, schedule: Gemm, line: Index, cols: int | None) -> Estimate:
    microkernel, filters = core.isa.microkernel(schedule.step), problem.weights[0]
    runs, length = schedule.runs(problem.weights)
    steps, extra_vectors = runs * ceil_div(length, microkernel.depth), int(problem.weight_zeros)
    tile = best_tile(core, microkernel, line, filters // problem.groups, steps, extra_vectors, cols)
    lines = problem.groups * math.prod(problem.result) / filters / max(typical(line), 1)
    cycles = with_weight_traffic(core, tile.cycles * lines, _weight_bytes(problem, microkernel))
    return Estimate(cycles, schedule.replace(rows=tile.rows, cols=tile.cols))


def _weight_bytes(problem: Problem, microkernel: Microkernel) -> int:
    return math.prod(problem.weights) * DTYPES[microkernel.weights].itemsize
