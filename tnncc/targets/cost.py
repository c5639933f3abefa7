"""The cost model that chooses each convolution's algorithm and tile. Costs are estimated cycles on one core."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tnncc.ir import winograd
from tnncc.ir.index import Index, ceil_div, is_free, round_up
from tnncc.ir.ops.conv import Conv, as_image
from tnncc.ir.schedule import MOST_VECTORS, Depthwise, Gemm, Schedule, Winograd, reads_whole_rows
from tnncc.ir.sizes import likely, remainders, typical
from tnncc.ir.types import BYTES, DTYPES, DType, Pair, Shape, TensorType
from tnncc.targets.isa import Core, MultiplyStep

_LATENCY = 4  # of a multiply-add: a step can go no faster, however few accumulators it has
_MOST_ROWS = 14
_TILE_OVERHEAD = 20
_CACHE_BYTES_PER_CYCLE = 32
_MOST_POINTS = {"f32": winograd.MOST_POINTS, "f16": 5, "bf16": 4}  # Winograd's error grows with them
_SHARING_COST = 0.03, 0.2  # the least and the most that a layer may be slowed, for a package to hold its weights once,
_CYCLES_PER_WEIGHT = 1.5  # and between those, what each is worth
_PLANAR_CHANNELS = 4  # a kernel that loads inputs one by one reads this many planes as well as it reads pixels


@dataclass(frozen=True)
class Problem:
    """A convolution, as far as its speed goes, at the typical sizes."""

    weights: Shape  # out, in / groups, height, width
    result: Shape  # NCHW
    input_bytes: int
    stride: Pair
    dilation: Pair
    groups: int
    weight_zeros: bool
    dtype: DType = "f32"  # of the input
    is_free: bool = False  # whether the result's size may be far from this one

    @classmethod
    def of(cls, conv: Conv, operands: Sequence[TensorType], result: TensorType) -> "Problem":
        shapes = as_image(operands[1].shape), typical(as_image(result.shape))
        return cls(
            *shapes,
            typical(operands[0].nbytes),
            conv.stride,
            conv.dilation,
            conv.groups,
            any(conv.weight_zero),
            operands[0].dtype,
            is_free(*as_image(result.shape)[2:]),
        )

    @property
    def line(self) -> int:
        """The pixels that lie evenly spaced in any layout."""
        return self.result[3] if self.result[2:] != (1, 1) else self.result[0]


class Estimate(NamedTuple):
    cycles: float
    schedule: Schedule


def leaves_cache(core: Core, size: int) -> bool:
    """Whether an image of `size` bytes is pushed out of the private cache before the next layer has read it."""
    return typical(size) > core.cache_bytes * 0.4


@functools.cache
def best_algorithm(
    core: Core, problem: Problem, steps: tuple[MultiplyStep, ...], shared: frozenset[Schedule] = frozenset()
) -> Schedule:
    """The one whose best tile is fastest. Tiles are taken to stay within a row, as they can in any layout.

    Another variant has packed these weights in the `shared` ways, which are taken if they cost little.
    """

    def cycles(schedule: Schedule) -> float:
        own = _estimate(core, problem, schedule, problem.line).cycles
        return _if_shared(problem, own) if schedule.packing in shared else own

    return min(algorithms(core, problem, steps), key=cycles)


def least_cycles(core: Core, problem: Problem, steps: Sequence[MultiplyStep]) -> float:
    return _estimate(core, problem, best_algorithm(core, problem, tuple(steps)), problem.line).cycles


def _if_shared(problem: Problem, cycles: float) -> float:
    least, most = _SHARING_COST
    return cycles / (1 + min(max(least, _CYCLES_PER_WEIGHT * math.prod(problem.weights) / max(cycles, 1)), most))


def algorithms(core: Core, problem: Problem, steps: Sequence[MultiplyStep]) -> list[Schedule]:
    return [schedule for step in steps for schedule in _algorithms(core, problem, step)]


def _algorithms(core: Core, problem: Problem, step: MultiplyStep) -> Iterator[Schedule]:
    if step.inputs == "i16" and problem.dtype in BYTES:  # what they become in Winograd's transforms
        if problem.weights[2:] == (3, 3) and problem.stride == (1, 1):
            patches = (patch for patch in _patches(problem, 6) if set(patch) <= {2, 4})
            yield from (Winograd(step.name, patch, exact=True, depth=step.k) for patch in patches)
        return
    if step.inputs == problem.dtype:
        yield _direct(core, problem, step)
    if step.inputs in _MOST_POINTS:
        for patch in _patches(problem, _MOST_POINTS[step.inputs]):
            yield Winograd(step.name, patch, stride=problem.stride, depth=step.k)


def _direct(core: Core, problem: Problem, step: MultiplyStep) -> Gemm:
    weight_bytes = math.prod(problem.weights) * DTYPES[step.weights].itemsize
    planar = step.k == 1 and problem.weights[1] * problem.groups <= _PLANAR_CHANNELS
    return Gemm(
        step.name,
        depth=step.k,
        halved=step.lanes if step.halves else None,
        loaded=1 if planar or step.by_lane == 1 else step.k * step.by_lane,
        whole_rows=reads_whole_rows(problem.weights, problem.groups, problem.dilation, step.k),
        planar=planar,
        weights_outer=weight_bytes > min(core.cache_bytes // 2, max(problem.input_bytes, core.cache_bytes // 8)),
        sum_lanes=step.lanes if problem.weight_zeros else None,
    )


def _patches(problem: Problem, points: int) -> Iterator[Pair]:
    if problem.groups > 1 or problem.dilation != (1, 1) or problem.weights[1] < 8:
        return
    axes = list(zip(problem.weights[2:], problem.stride))
    if max(problem.weights[2:]) == 1 or not all((k, s) in [(1, 1), (2, 1), (3, 1), (5, 1), (3, 2)] for k, s in axes):
        return
    sizes = [[1] if k == 1 else range(2, min(5, points + 1 - ceil_div(k, s)) + 1) for k, s in axes]
    yield from itertools.product(*sizes)


def tiled(core: Core, problem: Problem, schedule: Schedule, line: int, shared: Collection[int] = ()) -> Schedule:
    """`schedule` with its best tile. `line` pixels lie evenly spaced in every operand, and a tile stays within them.

    Other variants read these weights in panels of the `shared` widths, which are taken if they cost little.
    """
    if isinstance(schedule, Depthwise):
        return schedule.replace(pixels=_depthwise_pixels(core, problem, schedule))
    best = _estimate(core, problem, schedule, line)
    lanes, others = core.isa.step(schedule.step).lanes, []
    for panel in (panel for panel in sorted(shared) if panel % lanes == 0):
        for cols in [panel] if problem.weight_zeros else range(panel, MOST_VECTORS * lanes + 1, panel):
            cycles, wide = _estimate(core, problem, schedule, line, cols)
            others.append(Estimate(cycles, wide.replace(part=panel if cols > panel else None)))
    other = min(others, key=lambda each: each.cycles, default=best)
    return (other if _if_shared(problem, other.cycles) <= best.cycles else best).schedule


@functools.cache
def _estimate(core: Core, problem: Problem, schedule: Schedule, line: int, cols: int | None = None) -> Estimate:
    step = core.isa.step(schedule.step)
    if isinstance(schedule, Winograd):
        return _winograd(core, problem, step, schedule, cols)
    assert isinstance(schedule, Gemm)
    return _gemm(core, problem, step, schedule, line, cols)


def _parts(extent: int, step: int, of: Index = 0) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover `extent`, each with how many there are of it. It may be a value `of` a size."""
    parts, rest = [(step, extent // step)], extent % step
    for size in remainders(of or extent, step):
        parts.append((size, int(size <= rest)))
        rest -= size * (size <= rest)
    return [(size, count) for size, count in parts if count]


def _step_cycles(core: Core, step: MultiplyStep, rows: int, vectors: int) -> float:
    multiplies = round_up(rows, step.m) * vectors / core.per_cycle[step.name]
    loads = (rows / step.by_lane + vectors * step.m) / core.loads_per_cycle
    weights = vectors * step.lanes * step.k * DTYPES[step.weights].itemsize / _CACHE_BYTES_PER_CYCLE
    if core.in_order:  # loads take their turn, and a few hold up the multiplies after them as long as many do
        return max(multiplies, 2 * _LATENCY) + max(loads, _LATENCY)
    # The three never overlap perfectly, which is what favours a large, square tile.
    # Each row is also one more stream for the prefetcher and the cache's ways to keep up with.
    return max(multiplies, loads, weights, _LATENCY) + 0.1 * (loads + weights) + 0.3 + 0.1 * max(rows - 8, 0)


def register_tiles(core: Core, step: MultiplyStep, extra_vectors: int = 0, cols: int | None = None) -> Iterator[Pair]:
    """The rows and vectors of each tile that fits in the registers, and that is `cols` wide if that is given."""
    for vectors in range(1, MOST_VECTORS + 1):
        for rows in range(1, _MOST_ROWS + 1):
            if step.registers(rows, vectors + extra_vectors) <= core.isa.registers and cols in (
                None,
                vectors * step.lanes,
            ):
                yield rows, vectors


@functools.cache
def best_tile(
    core: Core, step: MultiplyStep, line: int, filters: int, steps: int, extra: int = 0, cols: int | None = None
) -> tuple[float, int, int]:
    """The cycles for a `line` by `filters` product, and the rows and columns of the tile that achieves them.

    Where sizes are free, it is the tile that wastes least over a few likely ones.
    """
    lines, widths = ([max(size, 1) for size in likely(extent)] for extent in (line, filters))
    depth, weights = typical(steps), [lines[0] / each / len(lines) for each in lines]

    def cycles(length: int, rows: int, vectors: int) -> float:
        across = _parts(ceil_div(widths[0], step.lanes), vectors)
        shapes = list(itertools.product(_parts(length, rows, line), across))
        total = sum(
            m * n * (depth * _step_cycles(core, step, r, v + extra) + r * v + _TILE_OVERHEAD)
            for (r, m), (v, n) in shapes
        )
        # Each further shape of tile is more code to compile and to fetch, so it must gain something.
        return total * (1 + 0.004 * len(shapes))

    options = [
        (sum(cycles(each, rows, vectors) * weight for each, weight in zip(lines, weights)), rows, vectors * step.lanes)
        for rows, vectors in register_tiles(core, step, extra, cols)
        if rows <= max(lines) and vectors <= ceil_div(max(widths), step.lanes)
    ]
    return min(options, default=(math.inf, 1, 1))


def _with_weights(core: Core, cycles: float, weight_bytes: int) -> float:
    """Weights come from memory on every pass, mostly but not wholly behind the arithmetic."""
    return math.hypot(cycles**2, (weight_bytes / core.memory_bytes_per_cycle) ** 2) ** 0.5


def _gemm(core: Core, problem: Problem, step: MultiplyStep, schedule: Gemm, line: int, cols: int | None) -> Estimate:
    filters, (runs, length) = problem.weights[0], schedule.runs(problem.weights)
    steps = runs * ceil_div(length, step.k)
    cycles, rows, cols = best_tile(core, step, line, filters // problem.groups, steps, problem.weight_zeros, cols)
    cycles *= problem.groups * math.prod(problem.result) / filters / max(typical(line), 1)
    weight_bytes = math.prod(problem.weights) * DTYPES[step.weights].itemsize
    return Estimate(_with_weights(core, cycles, weight_bytes), schedule.replace(rows=rows, cols=cols))


def _winograd(core: Core, problem: Problem, step: MultiplyStep, schedule: Winograd, cols: int | None) -> Estimate:
    filters, channels = problem.weights[:2]
    (down, across), itemsize = schedule.transforms(problem.weights), DTYPES[step.weights].itemsize
    sum_size, positions = DTYPES[step.sums].itemsize, len(down.input) * len(across.input)
    patches = problem.result[0] * math.prod(map(ceil_div, problem.result[2:], schedule.patch))
    weight_bytes = itemsize * filters * channels * len(down.filter) * len(across.filter)
    vectors = ceil_div(filters, step.lanes)
    options = []
    for rows, width in register_tiles(core, step, cols=cols):
        tiles = ceil_div(patches, rows)
        computed = patches / rows + 0.5 if problem.is_free else tiles  # on average, half of the last is wasted
        each = sum(n * _step_cycles(core, step, rows, v) for v, n in _parts(vectors, width))
        cycles = (
            positions
            * computed
            * (ceil_div(channels, step.k) * each + rows * vectors + _TILE_OVERHEAD * ceil_div(vectors, width))
        )
        # A block's two scratch buffers should stay in the cache, but each block reads all the weights again.
        room = core.cache_bytes * 0.6 / (positions * rows * (channels * itemsize + width * step.lanes * sum_size))
        largest = max(int(room), ceil_div(24 if weight_bytes > core.cache_bytes / 2 else 1, rows))
        blocks = ceil_div(tiles, largest)
        if 1 < blocks < 8:
            blocks += blocks % 2
        cycles += 0.2 * (blocks - 1) * weight_bytes / _CACHE_BYTES_PER_CYCLE
        if rows <= patches and width <= vectors:
            block = min(largest if problem.is_free else ceil_div(tiles, blocks), 4096 // rows)
            options.append((cycles, rows, width * step.lanes, rows * block))
    cycles, rows, cols, block = min(options, default=(math.inf, 1, 1, 1))
    registers = ceil_div(channels, core.isa.vectors[core.isa.held_as(step.inputs)].lanes) + vectors
    transforms = patches * positions * registers * 8 / core.per_cycle[step.name]
    cycles = _with_weights(core, cycles, weight_bytes) + transforms
    return Estimate(cycles, schedule.replace(rows=rows, cols=cols, block=block))


def _depthwise_pixels(core: Core, problem: Problem, schedule: Depthwise) -> int:
    width, kernel = problem.result[3], problem.weights[3]
    inputs = min(problem.stride[1] * (kernel if problem.dilation[1] > 1 else 1), kernel)  # more for each further pixel
    if schedule.depth > 1:
        room = core.isa.registers - kernel - 4
    elif schedule.weights in BYTES:  # each pixel has two registers of sums and one of products
        room = (core.isa.registers - 2 * kernel) // (3 + inputs)
    elif core.in_order:  # all of a row's inputs are loaded first
        room = (core.isa.registers - 2 * kernel) // (1 + inputs)
    else:
        room = core.isa.registers - kernel - 3
    most = max(1, min(_MOST_ROWS, room))
    even = [pixels for pixels in range(most, min(6, most) - 1, -1) if width % pixels == 0]
    return even[0] if even else ceil_div(width, ceil_div(width, most))
