"""The cost model that chooses each convolution's algorithm and tile. Costs are estimated cycles on one core."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tnncc.ir import winograd
from tnncc.ir.schedule import Depthwise, Gemm, Schedule, Winograd, ceil_div, reads_whole_rows
from tnncc.ir.types import Pair, Shape
from tnncc.targets.isa import ISA, DotStep

_LATENCY = 4  # of a multiply-add: a step can go no faster, however few accumulators it has
_MOST_ROWS = 14
_MOST_VECTORS = 6
_TILE_OVERHEAD = 20
_CACHE_BYTES_PER_CYCLE = 32


@dataclass(frozen=True)
class Problem:
    """A convolution, as far as its speed goes."""

    weights: Shape  # out, in / groups, height, width
    result: Shape  # NCHW
    input_bytes: int
    dtype: str
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    groups: int = 1
    line: int = 1  # pixels that lie evenly spaced in every operand, which a tile must stay within
    weight_zeros: bool = False
    by_rows: bool = False  # it may become a stage of `strips`
    tame: bool = False  # integer weights that `quick_byte_dot` gets right


def leaves_cache(isa: ISA, size: int) -> bool:
    """Whether an image of `size` bytes is pushed out of the private cache before the next layer has read it."""
    return size > isa.cache_bytes * 0.4


def _parts(extent: int, step: int) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover `extent`, each with how many there are of it."""
    return [(size, count) for size, count in ((step, extent // step), (extent % step, 1)) if size and count]


def _step_cycles(isa: ISA, dot: DotStep, rows: int, vectors: int) -> float:
    multiplies, loads = rows * vectors / dot.per_cycle, (rows + vectors) / isa.loads_per_cycle
    weights = vectors * isa.lanes * 4 / _CACHE_BYTES_PER_CYCLE
    # The three never overlap perfectly, which is what favours a large, square tile.
    # Each row is also one more stream for the prefetcher and the cache's ways to keep up with.
    return max(multiplies, loads, weights, _LATENCY) + 0.1 * (loads + weights) + 0.3 + 0.1 * max(rows - 8, 0)


def _register_tiles(isa: ISA, dot: DotStep, extra_vectors: int = 0) -> Iterator[Pair]:
    for vectors in range(1, _MOST_VECTORS + 1):
        held = vectors + extra_vectors
        for rows in range(1, _MOST_ROWS + 1):
            if rows * held + held + 1 + dot.scratch_registers <= isa.registers:
                yield rows, vectors


@functools.cache
def best_tile(isa: ISA, dot: DotStep, line: int, filters: int, steps: int, extra: int = 0) -> tuple[float, int, int]:
    """The cycles for a `line` by `filters` product, and the rows and columns of the tile that achieves them."""
    options = []
    for rows, vectors in _register_tiles(isa, dot, extra):
        if rows <= line and vectors <= ceil_div(filters, isa.lanes):
            shapes = list(itertools.product(_parts(line, rows), _parts(ceil_div(filters, isa.lanes), vectors)))
            cycles = sum(
                m * n * (steps * _step_cycles(isa, dot, r, v + extra) + r * v + _TILE_OVERHEAD)
                for (r, m), (v, n) in shapes
            )
            # Each further shape of tile is more code to compile and to fetch, so it must gain something.
            options.append((cycles * (1 + 0.004 * len(shapes)), rows, vectors * isa.lanes))
    return min(options)


def _with_weights(isa: ISA, cycles: float, weight_bytes: int) -> float:
    """Weights come from memory on every pass, mostly but not wholly behind the arithmetic."""
    return math.hypot(cycles**2, (weight_bytes / isa.memory_bytes_per_cycle) ** 2) ** 0.5


def _gemm(isa: ISA, problem: Problem) -> tuple[float, Schedule]:
    dot, filters = isa.dot(problem.dtype, 4 if problem.tame else None), problem.weights[0]
    whole_rows = reads_whole_rows(problem.weights, problem.groups, problem.dilation, dot.depth)
    runs, length = Gemm(1, 1, whole_rows=whole_rows).runs(problem.weights)
    steps = runs * ceil_div(length, dot.depth)
    cycles, rows, cols = best_tile(isa, dot, problem.line, filters // problem.groups, steps, problem.weight_zeros)
    cycles *= problem.groups * math.prod(problem.result) / filters / problem.line
    weight_bytes = math.prod(problem.weights) * (4 if problem.dtype == "f32" else 1)
    weights_outer = weight_bytes > min(isa.cache_bytes // 2, max(problem.input_bytes, isa.cache_bytes // 8))
    sum_lanes = isa.lanes if problem.weight_zeros else None
    by_rows = problem.by_rows and not weights_outer
    schedule = Gemm(rows, cols, dot.depth, whole_rows, weights_outer, sum_lanes, by_rows)
    return _with_weights(isa, cycles, weight_bytes), schedule


def _winograd(isa: ISA, problem: Problem, patch: Pair) -> tuple[float, Schedule]:
    filters, channels, *kernel = problem.weights
    down, across = (winograd.transforms(*axis) for axis in zip(patch, kernel, problem.stride))
    positions = len(down.input) * len(across.input)
    patches = problem.result[0] * math.prod(map(ceil_div, problem.result[2:], patch))
    weight_bytes = 4 * filters * channels * len(down.filter) * len(across.filter)
    vectors = ceil_div(filters, isa.lanes)
    options = []
    for rows, width in _register_tiles(isa, isa.float_dot):
        tiles = ceil_div(patches, rows)
        step = sum(n * _step_cycles(isa, isa.float_dot, rows, v) for v, n in _parts(vectors, width))
        cycles = positions * tiles * (channels * step + rows * vectors + _TILE_OVERHEAD * ceil_div(vectors, width))
        # A block's two scratch buffers should stay in the cache, but each block reads all the weights again.
        room = isa.cache_bytes * 0.6 / (4 * positions * rows * (channels + width * isa.lanes))
        blocks = ceil_div(tiles, max(int(room), ceil_div(24 if weight_bytes > isa.cache_bytes / 2 else 1, rows)))
        if 1 < blocks < 8:
            blocks += blocks % 2
        cycles += 0.2 * (blocks - 1) * weight_bytes / _CACHE_BYTES_PER_CYCLE
        if rows <= patches and width <= vectors:
            options.append((cycles, rows, width * isa.lanes, rows * ceil_div(tiles, blocks)))
    cycles, rows, cols, block = min(options)
    transforms = patches * positions * (ceil_div(channels, isa.lanes) + vectors) * 8 / isa.float_dot.per_cycle
    return _with_weights(isa, cycles, weight_bytes) + transforms, Winograd(patch, rows, cols, block, problem.stride)


def _patches(problem: Problem) -> Iterator[Pair]:
    if problem.dtype != "f32" or problem.groups > 1 or problem.dilation != (1, 1) or problem.weights[1] < 8:
        return
    axes = list(zip(problem.weights[2:], problem.stride))
    if max(problem.weights[2:]) == 1 or not all((k, s) in [(1, 1), (2, 1), (3, 1), (5, 1), (3, 2)] for k, s in axes):
        return
    sizes = [[1] if k == 1 else range(2, min(5, winograd.MOST_POINTS + 1 - ceil_div(k, s)) + 1) for k, s in axes]
    yield from itertools.product(*sizes)


def depthwise_schedule(isa: ISA, problem: Problem) -> Depthwise:
    width = problem.result[3]
    most = max(1, min(_MOST_ROWS, isa.registers - problem.weights[3] - 3))
    even = [pixels for pixels in range(most, min(6, most) - 1, -1) if width % pixels == 0]
    return Depthwise(even[0] if even else ceil_div(width, ceil_div(width, most)), isa.lanes)


@functools.cache
def conv_schedule(isa: ISA, problem: Problem) -> Schedule:
    options = [_gemm(isa, problem), *(_winograd(isa, problem, patch) for patch in _patches(problem))]
    return min(options, key=lambda option: option[0])[1]
