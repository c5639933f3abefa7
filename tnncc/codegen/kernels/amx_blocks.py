"""How a convolution on AMX cuts its pixels into blocks, and the blocks into tiles.

A block is up to 16 evenly spaced pixels, and all blocks have the same size. So a line's last block moves back over the
one before, and the rows that it repeats are not stored.
"""

import math
from typing import NamedTuple

from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.kernels.im2col import Im2col
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.ir.index import Index, ceil_div, is_symbolic, minimum
from tnncc.microkernels.amx import BLOCK_ROWS

_WORTH_JOINING = 0.9  # rows are joined if that leaves less than this share of the blocks


class Block(NamedTuple):
    line: list[Index]  # its place among the lines
    start: Index  # its first pixel in that line
    repeated: Index  # how many of its first rows another block has too


class Blocks:
    def __init__(self, layer: Im2col) -> None:
        *self.lines, self.width = layer.origins.shape
        self.length = self.width
        self.joined_pitch = None if layer.schedule.by_rows else self._pitch_if_joined(layer.origins)
        if self.joined_pitch:
            self.length += (self.lines.pop() - 1) * self.joined_pitch
        self.per_line = ceil_div(self.length, BLOCK_ROWS)
        self.per_tile = 1 if self.per_line == 1 and (layer.schedule.by_rows or math.prod(self.lines) == 1) else 2
        if layer.schedule.by_rows:
            tiles_per_line = ceil_div(self.per_line, self.per_tile)
            self.per_line = tiles_per_line * self.per_tile
            self.tiles = tiles_per_line * math.prod(self.lines)
        else:
            self.tiles = ceil_div(self.per_line * math.prod(self.lines), self.per_tile)

    @staticmethod
    def _pitch_if_joined(origins: MemRef) -> int | None:
        """A narrow image is read as one line, halo and all, and the halo's results are dropped.

        Returns how many pixels apart its rows then start, or None if that would not pay.
        """
        if len(origins.shape) < 2 or is_symbolic(*origins.shape[-2:], *origins.strides[-2:]):
            return None
        (height, width), (row_stride, pixel_stride) = origins.shape[-2:], origins.strides[-2:]
        if pixel_stride == 0 or row_stride % pixel_stride or (pitch := row_stride // pixel_stride) < width:
            return None
        joined = ceil_div((height - 1) * pitch + width, BLOCK_ROWS)
        return pitch if joined < _WORTH_JOINING * height * ceil_div(width, BLOCK_ROWS) else None

    def locate(self, code: Kernel, tile: Index, half: int, rows: Index) -> Block:
        """If the blocks are odd in number, the last tile has its block twice."""
        wanted, last = tile * self.per_tile + half, self.per_line * math.prod(self.lines) - 1
        block = code.index(f"block{half}", minimum(wanted, last))
        first = block % self.per_line * rows
        start = code.index(f"start{half}", minimum(first, self.length - rows))
        line = block // self.per_line
        place = [line // math.prod(self.lines[axis + 1 :]) % extent for axis, extent in enumerate(self.lines)]
        return Block(place, start, first - start + (wanted - block) * rows)
