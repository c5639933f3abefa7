"""Chooses the register tile for a matrix product."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tnncc.ir.index import Index, ceil_div
from tnncc.ir.sizes import likely, remainders, typical
from tnncc.ir.types import Pair
from tnncc.microkernels.base import Microkernel
from tnncc.targets.isa import Core

TILE_OVERHEAD = 20  # cycles


class BestTile(NamedTuple):
    cycles: float  # for the whole product
    rows: int
    cols: int


def tile_counts(extent: int, step: int, of: Index = 0) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover `extent`, each with how many there are of it.

    `extent` may be one value `of` a symbolic size, whose remainder takes a few smaller tiles.
    """
    parts, rest = [(step, extent // step)], extent % step
    for size in remainders(of or extent, step):
        if size <= rest:
            parts.append((size, 1))
            rest -= size
    return [(size, count) for size, count in parts if count]


def tile_shapes(
    core: Core, microkernel: Microkernel, extra_vectors: int = 0, cols: int | None = None
) -> Iterator[Pair]:
    """The rows and vectors of each tile that fits in the registers, and that is `cols` wide if that is given."""
    for rows, vectors in microkernel.tile_shapes(core.isa.registers, extra_vectors):
        if cols in (None, vectors * microkernel.lanes):
            yield rows, vectors


@functools.cache
def best_tile(
    core: Core,
    microkernel: Microkernel,
    height: Index,
    width: Index,
    steps: Index,
    extra_vectors: int = 0,
    cols: int | None = None,
) -> BestTile:
    """For a result of `height` by `width`. With symbolic sizes, it wastes least over a few likely ones."""
    heights, widths = ([max(size, 1) for size in likely(extent)] for extent in (height, width))
    lanes, depth = microkernel.lanes, typical(steps)

    def tile_cycles(rows: int, vectors: int) -> float:
        return depth * microkernel.step_cycles(core, rows, vectors + extra_vectors) + rows * vectors + TILE_OVERHEAD

    def cycles_at(length: int, rows: int, vectors: int) -> float:
        down, across = tile_counts(length, rows, height), tile_counts(ceil_div(widths[0], lanes), vectors)
        shapes = list(itertools.product(down, across))
        total = sum(m * n * tile_cycles(r, v) for (r, m), (v, n) in shapes)
        # Each further shape of tile is more code to compile and to fetch, so it must gain something.
        return total * (1 + 0.004 * len(shapes))

    def mean_cycles(rows: int, vectors: int) -> float:
        return sum(cycles_at(length, rows, vectors) * (heights[0] / length / len(heights)) for length in heights)

    options = [
        BestTile(mean_cycles(rows, vectors), rows, vectors * lanes)
        for rows, vectors in tile_shapes(core, microkernel, extra_vectors, cols)
        if rows <= max(heights) and vectors <= ceil_div(max(widths), lanes)
    ]
    return min(options, default=BestTile(math.inf, 1, 1))
