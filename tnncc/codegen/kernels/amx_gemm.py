"""Convolution on AMX. The loop is software-pipelined: the vector unit finishes one tile while AMX multiplies the next.

A tile is two blocks of pixels by one panel of filters.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.kernels.amx_blocks import Block, Blocks
from tnncc.codegen.kernels.bands import Bands
from tnncc.codegen.kernels.epilogue import Loaded
from tnncc.codegen.kernels.im2col import Im2col
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.prefetch import Lookahead
from tnncc.ir.index import Index, ceil_div, maximum, minimum
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import AmxGemm
from tnncc.ir.types import ALIGNMENT
from tnncc.microkernels.amx import BLOCK_ROWS, ROW_BYTES, Amx, AmxTile, Operand, StoredSums
from tnncc.microkernels.base import Rows

_NEAR_BYTES = 32 << 10  # that a panel may have, and stay in the first-level cache
_MOST_PADDED_RUNS = 8  # each takes 2 KiB of the stack
_TILES_AHEAD = 2


@generates(AmxGemm)
def amx(code: Kernel, op: PackedConv, y: MemRef, x: MemRef, weights: MemRef, bias: MemRef, *extras: MemRef) -> None:
    """Each item of work is one tile."""
    layer = Im2col(code, op, y, x, extras)
    blocks = Blocks(layer)
    bands = Bands(blocks.tiles, op.conv.groups * weights.shape[1], layer.schedule.band_tiles)
    begin, end = code.takes_share(bands.items)
    with code.block(f"if {begin} >= {end}"):
        code.line("return")
    conv = _AmxConv(code, layer, blocks, bands, weights, bias)
    pending = conv.locate_results(begin, done=conv.rows)  # no tile comes before the first
    with code.loop("item", end, begin) as item:
        conv.multiply(item, begin, pending)
        conv.locate_results(item, done=0)
    conv.finish_rows(pending, conv.rows)


class _Pending(NamedTuple):
    """The variables that describe the tile whose sums are stored, but not yet finished."""

    channel: Index  # its first
    panel: Index  # within its group
    blocks: list[tuple[list[Pointer], Index, Index]]  # each one's line in the epilogue's tensors, start and repeats
    uniform: Loaded  # the epilogue's operands that are the same for all its pixels
    done: Index  # how many rows of each block are finished


class _AmxConv:
    def __init__(
        self, code: Kernel, layer: Im2col, blocks: Blocks, bands: Bands, weights: MemRef, bias: MemRef
    ) -> None:
        self.code = code
        self.layer = layer
        self.blocks = blocks
        self.bands = bands
        self.weights, self.bias = weights, bias
        self.schedule = layer.schedule
        microkernel = code.core.isa.microkernel(self.schedule.step)
        assert isinstance(microkernel, Amx)
        self.rows = code.index("rows", ceil_div(blocks.length, maximum(blocks.per_line, 1)))
        self.microkernel = microkernel.configured(code, self.rows, self.schedule.chunk)
        self.stored = StoredSums(code, microkernel, vectors=2)
        self.columns = layer.columns(self.stored.v, Span(0, min(layer.filters, self.schedule.cols)))
        self.steps_per_turn = self.schedule.chunk // self.schedule.depth
        self.turns = weights.shape[2] // self.steps_per_turn
        self.lookahead = None
        if self.schedule.weights_outer:
            turn_bytes = self.steps_per_turn * weights.strides[2] * weights.itemsize
            self.lookahead = Lookahead.in_streams(turn_bytes, self.turns, bands.length)
        code.summary += f", in blocks of {self.rows}x{self.schedule.chunk}"

    def _decode(self, item: Index) -> tuple[Index, Index, Index]:
        """An item's tile of pixels, its group, and its panel within that group."""
        groups, panels = self.weights.shape[:2]
        if self.schedule.weights_outer:
            tile, panel = self.bands.tile_and_panel(item)
        else:
            tile, panel = item // (groups * panels), item % (groups * panels)
        panel = self.code.index("panel", panel)
        return (tile, panel // panels, panel % panels) if groups > 1 else (tile, 0, panel)

    def _blocks_of(self, tile: Index) -> Iterator[Block]:
        return (self.blocks.locate(self.code, tile, half, self.rows) for half in range(self.blocks.per_tile))

    def multiply(self, item: Index, first_item: Index, pending: _Pending) -> None:
        """Compute a tile's sums. After each turn of the loop, finish a few rows of the pending tile."""
        code, layer = self.code, self.layer
        pixels, group, panel = self._decode(item)
        inputs = [
            code.pointer(f"x{half}", layer.first_input(block.line, group) + block.start * layer.origins.strides[-1])
            for half, block in enumerate(self._blocks_of(pixels))
        ]
        w = code.pointer("w", self.weights.at(group, panel))
        if self.lookahead:  # while one panel meets every pixel, each tile fetches its share of the next
            next_panel = (w + self.weights.strides[1]).cast("u8")
            ahead = code.pointer("ahead", next_panel + item % self.bands.length * self.lookahead.share * self.turns)

        def interleaved(steps: int) -> None:
            if self.lookahead:
                self.lookahead.fetch(code, ahead, 1)
            until = code.index("until", minimum(pending.done + ceil_div(self.rows, self.turns), self.rows))
            self.finish_rows(pending, until)
            code.line(f"{pending.done} = {until}")

        rows = [self.microkernel.block_rows] * len(inputs)
        tile = AmxTile(code, self.microkernel, rows, len(self.columns), self._streamed)
        weights = self.microkernel.packed(w, self.weights.shape[3], self.columns)
        if self._pads_windows:
            with code.block(f"if {panel} == 0 or {item} == {first_item}"):
                self._pad_windows(inputs)
            pitch = ROW_BYTES // self.microkernel.itemsize
            with code.loop("turn", self.turns) as turn:
                first = self._windows + turn * 2 * BLOCK_ROWS * pitch
                tile.multiply(Rows(first, pitch, self.schedule.chunk), weights, interleaved)
        else:
            for offset in layer.runs(tile):
                firsts = [x + offset for x in inputs]
                tile.multiply_blocks(firsts, layer.rows_from(firsts[0]), weights, interleaved)
        tile.store()

    @property
    def _streamed(self) -> Operand:
        """The operand that is kept out of the first-level cache, so that the other stays in it."""
        panel_bytes = self.weights.strides[1] * self.weights.itemsize
        return "inputs" if self.schedule.weights_outer and panel_bytes <= _NEAR_BYTES else "weights"

    @property
    def _pads_windows(self) -> bool:
        """Runs of floats that end within a chunk must be copied. If they are few, one copy serves every panel."""
        is_short = self.layer.run_length < self.schedule.chunk and not self.microkernel.zero_cancels
        is_reused = not self.schedule.weights_outer and self.weights.shape[0] == 1
        return is_short and is_reused and self.turns <= _MOST_PADDED_RUNS

    @property
    def _windows(self) -> Pointer:
        vectors = self.turns * 2 * BLOCK_ROWS * ROW_BYTES // self.stored.vector_bytes
        name = self.code.array(self.stored.v.ctype, "windows", vectors)
        return Pointer(name, self.stored.v.dtype).cast(self.microkernel.inputs)

    def _pad_windows(self, inputs: Sequence[Pointer]) -> None:
        code, layer, itemsize = self.code, self.layer, self.microkernel.itemsize
        block = BLOCK_ROWS * ROW_BYTES // itemsize
        padded = code.pointer("padded", self._windows)
        for offset in layer.runs():
            for half, x in enumerate(inputs):
                sizes = f"{layer.origins.strides[-1] * itemsize}, {self.rows}, {layer.run_length * itemsize}"
                code.line(f"pad_rows({padded + half * block}, {x + offset}, {sizes})")
            code.advance(padded, 2 * block)

    def _widths_of(self, panel: Index) -> Iterator[int]:
        """A branch for each width that a panel may have."""
        whole, rest = divmod(self.layer.filters, self.schedule.cols)
        if not (whole and rest):
            yield rest or self.schedule.cols
            return
        with self.code.block(f"if {panel} < {whole}"):
            yield self.schedule.cols
        with self.code.block("else"):
            yield rest

    def locate_results(self, item: Index, done: Index) -> _Pending:
        """Make this item's tile the pending one. Each call assigns to the same variables."""
        code, layer, v = self.code, self.layer, self.stored.v
        pixels, group, panel = self._decode(item)
        channel = code.index("channel", group * layer.filters + panel * self.schedule.cols)
        panel = code.index("pending_panel", panel)
        blocks = []
        for half, block in enumerate(self._blocks_of(pixels)):
            firsts = layer.first_results(block.line, channel)
            lines = [code.pointer(f"{first.base}_line{half}", first) for first in firsts]
            blocks.append((lines, code.index(f"first{half}", block.start), code.index(f"skip{half}", block.repeated)))
        is_uniform = [not any(line.strides) for line in layer.results]
        uniform: Loaded = {}
        for width in self._widths_of(panel):
            for start, count in v.chunks(width):
                v.let(f"bias{start}", v.load(self.bias.at(channel + start), count))
            uniform |= layer.epilogue.load_uniform(v, blocks[0][0], is_uniform, width)
        return _Pending(channel, panel, blocks, uniform, code.index("done", str(done)))

    def finish_rows(self, pending: _Pending, stop: Index) -> None:
        """Add the bias to each block's rows up to `stop`, apply the epilogue, and store them."""
        code, joined_pitch = self.code, self.blocks.joined_pitch
        for width in self._widths_of(pending.panel):
            with code.loop("row", stop, pending.done) as row:
                for half, (_, start, repeated) in enumerate(pending.blocks):
                    pixel, is_wanted = [start + row], f"{row} >= {repeated}"
                    if joined_pitch:
                        pixel = [pixel[0] // joined_pitch, pixel[0] % joined_pitch]
                        is_wanted += f" and {pixel[1]} < {self.blocks.width}"
                    with code.block(f"if {is_wanted}"):
                        self._finish_pixel(pending, half, row, pixel, width)

    def _finish_pixel(self, pending: _Pending, half: int, row: Index, pixel: list[Index], width: int) -> None:
        layer, v, (lines, _, _) = self.layer, self.stored.v, pending.blocks[half]
        places = [
            first + sum(i * stride for i, stride in zip(pixel, result.strides[-len(pixel) :]))
            for first, result in zip(lines, layer.results)
        ]
        self._prefetch_results(places, width)
        stored = [self.stored.vector(half, row, j) for j in range(len(self.columns))]
        sums = layer.less_weight_zeros(v, stored, pending.channel, width)
        biased = [v("add", each, f"bias{start}") for each, (start, _) in zip(sums, v.chunks(width))]
        layer.epilogue.finish_pixel(v, biased, width, places, pending.uniform)

    def _prefetch_results(self, places: Sequence[Pointer], width: int) -> None:
        """Ask for the lines of the result, and of a residual, that a tile will soon need for the same row."""
        if not self.layer.epilogue.tensors[0].strides[0]:  # a strip, which is in the cache
            return
        for place, pitch in zip(places, self.layer.result_pitches):
            distance = _TILES_AHEAD * (self.schedule.cols if self.schedule.weights_outer else 2 * BLOCK_ROWS * pitch)
            for start in range(0, width, ALIGNMENT // place.itemsize) if pitch else ():
                self.code.line(f"prefetch({place + distance + start})")
