"""Convolution as an implicit im2col matrix product, in vector registers."""

import math
from collections.abc import Sequence

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.bands import Bands
from tnncc.codegen.kernels.im2col import Im2col
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.prefetch import Lookahead, fetch_stream
from tnncc.ir.index import Index, possibly, variable
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Gemm
from tnncc.ir.sizes import typical
from tnncc.microkernels.base import Interleaved
from tnncc.schedules.problem import leaves_cache

_FEW_ROWS = 4


@generates(Gemm)
def conv(code: Kernel, op: PackedConv, y: MemRef, x: MemRef, weights: MemRef, bias: MemRef, *extras: MemRef) -> None:
    """Each item of work is one register tile: a few pixels of one line, by one panel of filters."""
    gemm = _GemmConv(code, Im2col(code, op, y, x, extras), weights, bias)
    schedule = gemm.schedule
    code.summary += f", in tiles of {schedule.rows}x{schedule.cols}"
    if not schedule.weights_outer:
        for *pixels, group, panel in code.shared(gemm.pixel_loops + gemm.panel_loops):
            gemm.tile(pixels, group.start, panel)
        return
    begin, end = code.takes_share(gemm.bands.items)
    with code.loop("item", end, begin) as item:
        if gemm.bands.count != 1:
            tile, panel_number = gemm.bands.tile_and_panel(item)
            with code.block(f"if {(tile := code.index('tile', tile))} >= {gemm.tiles}"):
                code.line("continue")
            item = code.index("unbanded", panel_number * gemm.tiles + tile)
        for group, panel, *pixels in code.tile_at(gemm.panel_loops + gemm.pixel_loops, item):
            gemm.tile(pixels, group.start, panel)


class _GemmConv:
    def __init__(self, code: Kernel, layer: Im2col, weights: MemRef, bias: MemRef) -> None:
        self.code = code
        self.layer = layer
        self.weights, self.bias = weights, bias
        self.schedule = layer.schedule
        self.microkernel = code.core.isa.microkernel(self.schedule.step)
        self.v = Vectors(code, self.microkernel.sums)
        *lines, length = layer.origins.shape
        self.pixel_loops = [Loop(f"line{i}", extent) for i, extent in enumerate(lines)]
        self.pixel_loops.append(Loop("pixel", length, self.schedule.rows))
        self.parts = self.schedule.cols // self.schedule.panel  # the panels that a tile reads
        self.tiles = math.prod(loop.tiles for loop in self.pixel_loops)
        self.panel_loops = [Loop("group", layer.op.conv.groups), Loop("filter", layer.filters, self.schedule.cols)]
        self.bands = Bands(self.tiles, math.prod(loop.tiles for loop in self.panel_loops), self.schedule.band_tiles)
        self.lookahead = None
        if self.schedule.weights_outer and typical(self.tiles) > 1:
            self.lookahead = Lookahead.of(code, self.parts * weights.strides[2] * weights.itemsize, self.bands.length)

    def tile(self, pixels: Sequence[Span], group: Index, panel: Span) -> None:
        """Compute and store one tile."""
        code, v, layer, rows = self.code, self.v, self.layer, pixels[-1].size
        channel, epilogue = group * layer.filters + panel.start, layer.epilogue
        x = code.pointer("x_tile", layer.first_input(pixels, group))
        w = code.pointer("w", self.weights.at(group, panel.start // self.schedule.panel))
        epilogue.locate(layer.first_results(pixels, channel), layer.result_pitches)
        y = epilogue.tensors[0]
        if y.strides[0] and leaves_cache(code.core, y.type.nbytes):  # a strip has no stride between images
            epilogue.prefetch(rows, panel.size)

        columns = layer.columns(v, panel)
        biases = [v.load(self.bias.at(channel + start), count) for start, count in v.chunks(panel.size)]
        initial = biases + [v("splat", 0)] * (len(columns) - len(biases))
        tile = self.microkernel.start(code, rows, len(columns), math.prod(layer.op.weights[1:]), initial)
        weights = self.microkernel.packed(
            w, self.weights.shape[3], columns, self.schedule.part, self.weights.strides[1]
        )
        fetch = self._fetching_ahead(w, rows)
        for offset in layer.runs(tile):
            tile.multiply(layer.rows_from(code.pointer("run", x + offset)), weights, fetch)
        v, sums = tile.results()
        epilogue.finish(v, [layer.less_weight_zeros(v, row, channel, panel.size) for row in sums], panel.size)

    def _fetching_ahead(self, w: Pointer, rows: int) -> Interleaved | None:
        """While one panel meets every pixel, each tile fetches its share of the next.

        A lone tile, as in a classifier or a decoder's step, only waits for memory. It fetches its own stream.
        """
        code, lookahead = self.code, self.lookahead
        is_lone = self.tiles <= 1 if rows <= _FEW_ROWS and self.parts == 1 else False
        if not (self.schedule.weights_outer and (lookahead or possibly(is_lone))):
            return None
        if lookahead:
            panel_bytes, steps = self.parts * self.weights.strides[1] * w.itemsize, self.weights.shape[2]
            distance = panel_bytes + variable("item") % self.bands.length * lookahead.share * steps
            ahead = code.pointer("ahead", w.cast("u8") + distance)

        def fetch(steps: int) -> None:
            for lone in code.either(is_lone):
                if lone:
                    fetch_stream(code, w, steps * self.weights.strides[2] * w.itemsize)
                elif lookahead:
                    lookahead.fetch(code, ahead, steps)
                else:
                    code.line("pass")

        return fetch
