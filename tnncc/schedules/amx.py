"""Direct convolution on AMX."""

import math
from collections.abc import Iterator

from tnncc.ir.index import Index, ceil_div
from tnncc.ir.schedule import AmxGemm
from tnncc.ir.types import Array
from tnncc.microkernels.amx import BLOCK_ROWS, Amx
from tnncc.schedules.problem import Estimate, Problem, band, with_weight_traffic
from tnncc.targets.isa import Core

_VECTORS = 2  # across a tile
_TILE_OVERHEAD = 100  # cycles: the latency of the last multiply, and storing the sums


def candidates(core: Core, problem: Problem, weights: Array | None) -> Iterator[AmxGemm]:
    for microkernel in core.isa.microkernels_for(problem.dtype):
        if not isinstance(microkernel, Amx):
            continue
        # Whichever of the weights and the input is too large for the cache is read only once.
        cached = min(core.cache_bytes, max(problem.input_bytes, core.cache_bytes // 8))
        weights_outer = math.prod(problem.weights) * microkernel.itemsize > cached
        sum_lanes = microkernel.lanes if problem.weight_zeros else None
        yield microkernel.weight_layout(problem.weights, problem.groups, problem.dilation).replace(
            rows=2 * BLOCK_ROWS,
            cols=_VECTORS * microkernel.lanes - (sum_lanes or 0),
            weights_outer=weights_outer,
            band=band(core, problem, microkernel.itemsize) if weights_outer else None,
            sum_lanes=sum_lanes,
        )


def estimate(core: Core, problem: Problem, schedule: AmxGemm, line: Index, cols: int | None) -> Estimate:
    """Its tile is fixed, and reads no other width of panel. It can join an image's rows, so `line` does not matter."""
    if cols:
        return Estimate(math.inf, schedule)
    microkernel = core.isa.microkernel(schedule.step)
    assert isinstance(microkernel, Amx)
    batch, filters, height, width = problem.result
    if (height, width) == (1, 1):
        lines, length = 1, batch
    elif problem.stride == (1, 1):
        lines, length = batch, height * (width + (problem.weights[3] - 1) * problem.dilation[1])
    else:
        lines, length = batch * height, width
    per_line = ceil_div(length, BLOCK_ROWS)
    blocks = lines * per_line
    rows = min(blocks, 2) * ceil_div(length, max(per_line, 1))

    filters //= problem.groups
    vectors = min(ceil_div(filters, microkernel.lanes) + problem.weight_zeros, _VECTORS)
    steps = schedule.packed_shape(problem.weights, problem.groups)[2]
    tile = steps * microkernel.step_cycles(core, rows, vectors) + rows * vectors + _TILE_OVERHEAD
    cycles = ceil_div(blocks, 2) * problem.groups * ceil_div(filters, schedule.cols) * tile
    return Estimate(with_weight_traffic(core, cycles, math.prod(problem.weights) * microkernel.itemsize), schedule)
