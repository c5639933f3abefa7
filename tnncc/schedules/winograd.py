"""Winograd's algorithm: where it is accurate enough, and what it costs."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tnncc.ir.index import Index, ceil_div
from tnncc.ir.schedule import Winograd
from tnncc.ir.types import BYTES, DTYPES, Array, DType, Pair
from tnncc.ir.winograd import MOST_POINTS
from tnncc.microkernels.base import CACHE_BYTES_PER_CYCLE
from tnncc.schedules.problem import Estimate, Problem, with_weight_traffic
from tnncc.schedules.tiles import TILE_OVERHEAD, tile_counts, tile_shapes
from tnncc.targets.isa import Core

# For a layer of each float type: the types in which its transformed operands may be held, and the most interpolation
# points that each can bear. The error grows with the points.
_FLOAT_FORMS: dict[DType, dict[DType, int]] = {
    "f32": {"f32": MOST_POINTS},
    "f16": {"f16": 5},
    "bf16": {"bf16": 4, "f32": MOST_POINTS},
}
_TRANSFORMED_BYTES: DType = "i16"
_LARGEST_EXACT_SUM = 1 << 25  # of the sign and 31 bits, the exact form's gain of 576 takes 6
_AXES = [(1, 1), (2, 1), (3, 1), (5, 1), (3, 2)]  # the filter sizes and strides that have transforms
_FEWEST_CHANNELS = 8
_CYCLES_TO_TRANSFORM = 8  # a register, counted in multiplies


def candidates(core: Core, problem: Problem, weights: Array | None) -> Iterator[Winograd]:
    """With no weights, only the float forms are offered, since the exact one depends on them."""
    for held_as, points in _FLOAT_FORMS.get(problem.dtype, {}).items():
        microkernels = core.isa.vector_microkernels_for(held_as)
        for microkernel, patch in itertools.product(microkernels, _patches(problem, points)):
            yield Winograd(
                microkernel.name,
                patch,
                stride=problem.stride,
                depth=microkernel.depth,
                widened=held_as != problem.dtype,
                sum_bytes=DTYPES[microkernel.sums].itemsize,
                compact=core.isa.compact_weights,
            )
    if weights is not None and _TRANSFORMED_BYTES in core.isa.vectors and _has_exact_form(problem, weights):
        patches = [patch for patch in _patches(problem, 6) if set(patch) <= {2, 4}]
        for microkernel, patch in itertools.product(core.isa.vector_microkernels_for(_TRANSFORMED_BYTES), patches):
            yield Winograd(
                microkernel.name, patch, exact=True, depth=microkernel.depth, compact=core.isa.compact_weights
            )


def _patches(problem: Problem, points: int) -> Iterator[Pair]:
    if problem.groups > 1 or problem.dilation != (1, 1) or problem.weights[1] < _FEWEST_CHANNELS:
        return
    axes = list(zip(problem.weights[2:], problem.stride))
    if max(problem.weights[2:]) == 1 or not all(axis in _AXES for axis in axes):
        return
    sizes = [[1] if k == 1 else range(2, min(5, points + 1 - ceil_div(k, s)) + 1) for k, s in axes]
    yield from itertools.product(*sizes)


def _has_exact_form(problem: Problem, weights: Array) -> bool:
    """Whether it is a convolution of bytes whose sums are small enough to be recovered after they have wrapped."""
    if problem.dtype not in BYTES or problem.weight_zeros or (problem.weights[2:], problem.stride) != ((3, 3), (1, 1)):
        return False
    rows, bounds = weights.reshape(len(weights), -1), np.iinfo(DTYPES[problem.dtype])
    positive, negative = np.maximum(rows, 0).sum(1, np.int64), np.minimum(rows, 0).sum(1, np.int64)
    extremes = positive * bounds.max + negative * bounds.min, positive * bounds.min + negative * bounds.max
    return bool(np.abs(extremes).max() < _LARGEST_EXACT_SUM)


def estimate(core: Core, problem: Problem, schedule: Winograd, line: Index, cols: int | None) -> Estimate:
    """Its tiles are of patches, so `line` does not matter."""
    microkernel = core.isa.microkernel(schedule.step)
    filters, channels = problem.weights[:2]
    down, across = schedule.transforms(problem.weights)
    positions = len(down.input) * len(across.input)
    patches = problem.result[0] * math.prod(map(ceil_div, problem.result[2:], schedule.patch))
    itemsize, lanes = DTYPES[microkernel.weights].itemsize, microkernel.lanes
    weight_bytes = itemsize * filters * channels * len(down.filter) * len(across.filter)
    vectors, steps = ceil_div(filters, lanes), ceil_div(channels, microkernel.depth)

    def with_tile(rows: int, width: int) -> tuple[float, int, int, int]:
        """The cycles of the products, and then the schedule's `rows`, `cols` and `block`."""
        tiles = ceil_div(patches, rows)
        computed = patches / rows + 0.5 if problem.is_symbolic else tiles  # on average, half of the last is wasted
        step = sum(count * microkernel.step_cycles(core, rows, size) for size, count in tile_counts(vectors, width))
        cycles = positions * computed * (steps * step + rows * vectors + TILE_OVERHEAD * ceil_div(vectors, width))
        # A block's two scratch buffers should stay in the cache, but each block reads all the weights again.
        tile_bytes = positions * rows * (channels * itemsize + width * lanes * schedule.sum_bytes)
        fewest_patches = 24 if weight_bytes > core.cache_bytes / 2 else 1
        most_tiles = max(int(core.cache_bytes * 0.6 / tile_bytes), ceil_div(fewest_patches, rows))
        blocks = ceil_div(tiles, most_tiles)
        if 1 < blocks < 8:  # so that two threads get the same
            blocks += blocks % 2
        cycles += 0.2 * (blocks - 1) * weight_bytes / CACHE_BYTES_PER_CYCLE
        block = min(most_tiles if problem.is_symbolic else ceil_div(tiles, blocks), 4096 // rows)
        return cycles, rows, width * lanes, rows * block

    shapes = tile_shapes(core, microkernel, cols=cols)
    options = [with_tile(rows, width) for rows, width in shapes if rows <= patches and width <= vectors]
    cycles, rows, cols, block = min(options, default=(math.inf, 1, 1, 1))
    registers = ceil_div(channels, core.isa.vectors[core.isa.held_as(microkernel.inputs)].lanes) + vectors
    transforms = patches * positions * registers * _CYCLES_TO_TRANSFORM / core.per_cycle[microkernel.name]
    cycles = with_weight_traffic(core, cycles, weight_bytes) + transforms
    return Estimate(cycles, schedule.replace(rows=rows, cols=cols, block=block))
