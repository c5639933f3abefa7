"""Loop nests over whole tensors, for the kernels that have no tile of their own."""

import math
from collections.abc import Iterator, Sequence

from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.tensors import MemRef, Span, merge_axes
from tnncc.ir.sizes import typical
from tnncc.ir.strides import memory_order

_ENOUGH_ITEMS = 48  # to share out evenly; loops below them stay plain, which is cheaper


def shared_tiles(code: Function, loops: Sequence[Loop]) -> Iterator[list[Span]]:
    """Run `loops`, with as many of the outer ones shared between threads as it takes."""
    outer = next(
        (n for n in range(len(loops)) if typical(math.prod(x.tiles for x in loops[:n])) >= _ENOUGH_ITEMS), len(loops)
    )
    return code.shared(loops[:outer], loops[outer:])


def aligned(y: MemRef, operands: Sequence[MemRef]) -> list[MemRef]:
    """All with one shape, with the fewest axes, in the order of the result's memory."""
    return merge_axes([x.pick(memory_order(y.strides)) for x in (y, *(x.broadcast(y.shape) for x in operands))])


def loops_over(shape: Sequence[int], steps: dict[int, int] | None = None) -> list[Loop]:
    return [Loop(f"i{axis}", extent, (steps or {}).get(axis, 1)) for axis, extent in enumerate(shape)]


def tile_offsets(tensor: MemRef, counts: Sequence[int]) -> list[int]:
    """The offset of each element of a tile from its first, with the last axis running fastest."""
    offsets = [0]
    for count, stride in zip(counts, tensor.strides):
        offsets = [offset + index * stride for offset in offsets for index in range(count)]
    return offsets
