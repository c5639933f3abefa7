"""Samples an image at places that are only known at run time."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import equal
from tnncc.ir.sizes import require
from tnncc.ir.strides import dense_strides


class Sampling(NamedTuple):
    nearest: bool = False  # or else linear
    padding: str = "zeros"  # or "border", or "reflection"
    align_corners: bool = False


def _reflected(b: Builder, x: Value, low: float, high: float) -> Value:
    """Folded into low..high, as by two mirrors."""
    period = max(2 * (high - low), 1e-30)
    moved = b(ops.Sub(), x, low)
    turns = b(ops.Mul(), b(ops.Round(), b(ops.Div(), moved, period)), period)
    return b(ops.Add(), b(ops.Abs(), b(ops.Sub(), moved, turns)), low)


def _taps(b: Builder, grid: Value, size: int, how: Sampling) -> list[tuple[Value, Value]]:
    """Along one axis, the indices and weights of the cells that make each sample."""
    margin = 0.0 if how.align_corners else 0.5
    place = b(ops.Add(), b(ops.Mul(), grid, (size - 1) / 2 + margin), (size - 1) / 2)
    if how.nearest:
        taps = [(b(ops.Round(), place), b.constant(1.0))]
    else:
        first = b(ops.Floor(), place)
        part = b(ops.Sub(), place, first)
        taps = [(first, b(ops.Sub(), 1.0, part)), (b(ops.Add(), first, 1.0), part)]
    result = []
    for cell, weight in taps:
        if how.padding == "reflection":
            cell = b(ops.Round(), _reflected(b, cell, -margin, size - 1 + margin))
        inside = b(ops.Clip(0, size - 1), cell)
        if how.padding == "zeros":
            weight = b(ops.Where(), b(ops.Equal(), inside, cell), weight, 0.0)
        result.append((b(ops.Cast("i32"), inside), weight))
    return result


def grid_sample(b: Builder, x: Value, grid: Value, how: Sampling) -> Value:
    """The grid's last axis holds coordinates in -1..1, for the axes of `x` from last to first."""
    rank = x.type.rank
    fits = grid.type.rank == rank > 2 and grid.shape[-1] == rank - 2 and equal(grid.shape[0], x.shape[0])
    require(fits, f"the grid {grid.type} does not fit {x.type}")
    channels_last = ops.Transpose((0, *range(2, rank), 1))
    pixels = ops.reshape(b, b(channels_last, x), (-1, x.shape[1]))
    images = b(ops.Cast("i32"), ops.positions(b, x.shape[0], 0, rank - 1))
    images = b(ops.Mul(), images, np.int32(operator.index(math.prod(x.shape[2:]))))
    coordinates = [b(ops.Gather(rank - 1), grid, np.int64(i)) for i in reversed(range(rank - 2))]
    terms = []
    for corner in itertools.product(*(_taps(b, at, size, how) for at, size in zip(coordinates, x.shape[2:]))):
        place = images
        for (cell, _), stride in zip(corner, dense_strides(x.shape[2:])):
            place = b(ops.Add(), place, b(ops.Mul(), cell, np.int32(stride)))
        weight = functools.reduce(functools.partial(b, ops.Mul()), (weight for _, weight in corner))
        terms.append(b(ops.Mul(), b(ops.Gather(), pixels, place), ops.unsqueeze(b, weight, [-1])))
    return b(channels_last.inverse, functools.reduce(functools.partial(b, ops.Add()), terms))
