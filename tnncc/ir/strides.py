"""Arithmetic on strides, for the passes that choose them and the kernels that follow them."""

from collections.abc import Sequence

from tnncc.ir.sizes import generous
from tnncc.ir.types import Shape


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps, where `order` lists the axes from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def innermost(axis: int, rank: int) -> Shape:
    """The order in which `axis` runs fastest."""
    return (*(other for other in range(rank) if other != axis), axis)


def memory_order(strides: Shape) -> list[int]:
    """The axes from the longest stride to the shortest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(generous(strides[axis])))


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    own = (0 if extent == 1 else stride for extent, stride in zip(shape, strides))
    return (*[0] * (rank - len(shape)), *own)


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Joins neighbouring axes wherever each set of strides allows it. At least one axis is left."""
    extents: list[int] = []
    columns: list[Shape] = []
    for extent, column in zip(shape, zip(*strides)):
        if extent == 1:
            continue
        if columns and columns[-1] == tuple(stride * extent for stride in column):
            extents[-1], columns[-1] = extents[-1] * extent, column
        else:
            extents.append(extent)
            columns.append(column)
    return tuple(extents or [1]), list(zip(*columns or [(1,) * len(strides)]))
