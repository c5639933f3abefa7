"""Convolution as an implicit im2col matrix product."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span, merge_axes
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.prefetch import Lookahead
from tnncc.ir.index import Index, variable
from tnncc.ir.ops.conv import PackedConv, as_image
from tnncc.ir.schedule import Gemm
from tnncc.ir.sizes import typical
from tnncc.microkernels.base import Rows, Tile
from tnncc.schedules.problem import leaves_cache

_PIXEL_AXES = (0, 2, 3)


@generates(Gemm)
def conv(code: Kernel, op: PackedConv, y: MemRef, x: MemRef, weights: MemRef, bias: MemRef, *extras: MemRef) -> None:
    """Each item of work is one register tile: a few pixels of one line, by one panel of filters."""
    gemm = _GemmConv(code, op, x.as_image(), weights, bias, Epilogue(code, op.conv.epilogue, y, extras))
    schedule = gemm.schedule
    code.summary += f", kernel {list(as_image(op.weights)[2:])}, in tiles of {schedule.rows}x{schedule.cols}"
    panels = [Loop("group", op.conv.groups), Loop("filter", gemm.filters, schedule.cols)]
    if schedule.weights_outer:
        for group, panel, *pixels in code.shared(panels + gemm.pixel_loops):
            gemm.tile(pixels, group.start, panel)
    else:
        for *pixels, group, panel in code.shared(gemm.pixel_loops + panels):
            gemm.tile(pixels, group.start, panel)


class _GemmConv:
    """The input is never copied: each row of a tile reads its window in place, as runs of consecutive channels."""

    def __init__(
        self, code: Kernel, op: PackedConv, x: MemRef, weights: MemRef, bias: MemRef, epilogue: Epilogue
    ) -> None:
        assert isinstance(op.schedule, Gemm)
        self.code = code
        self.op = op
        self.x, self.weights, self.bias = x, weights, bias
        self.epilogue = epilogue
        self.schedule = op.schedule
        self.microkernel = code.core.isa.microkernel(op.schedule.step)
        self.v = Vectors(code, self.microkernel.sums)
        self.filters = op.weights[0] // op.conv.groups  # in each group
        zeros = np.resize(op.conv.weight_zero, op.weights[0]).astype(np.int32)
        self.zeros = code.table(zeros, "weight_zeros") if self.schedule.sum_lanes else None
        origins = window_origins(op.conv.window(op.weights), x, epilogue.tensors[0].shape)
        pixels = [tensor.pick(_PIXEL_AXES) for tensor in (origins, *epilogue.tensors)]
        self.origins, *self.results = pixels if self.schedule.by_rows else merge_axes(pixels)
        *lines, length = self.origins.shape
        self.pixel_loops = [Loop(f"line{i}", extent) for i, extent in enumerate(lines)]
        self.pixel_loops.append(Loop("pixel", length, self.schedule.rows))
        self.parts = self.schedule.cols // self.schedule.panel  # the panels that a tile reads
        self.tiles = math.prod(loop.tiles for loop in self.pixel_loops)
        self.lookahead = None
        if self.schedule.weights_outer and typical(self.tiles) > 1:  # a single stream is the hardware's job
            self.lookahead = Lookahead.of(code, self.parts * weights.strides[2] * weights.itemsize, self.tiles)

    def tile(self, pixels: Sequence[Span], group: Index, panel: Span) -> None:
        """Compute and store one tile."""
        code, v, epilogue, rows = self.code, self.v, self.epilogue, pixels[-1].size
        channel = group * self.filters + panel.start
        x = code.pointer("x_tile", self.origins.at(*pixels) + group * self.op.weights[1] * self.x.strides[1])
        w = code.pointer("w", self.weights.at(group, panel.start // self.schedule.panel))
        firsts = [line.at(*pixels) + channel * image.strides[1] for line, image in zip(self.results, epilogue.tensors)]
        epilogue.locate(firsts, [line.strides[-1] for line in self.results])
        y = epilogue.tensors[0]
        if y.strides[0] and leaves_cache(code.core, y.type.nbytes):  # a strip has no stride between images
            epilogue.prefetch(rows, panel.size)

        chunks = list(v.chunks(panel.size))
        columns = {start: v.load(self.bias.at(channel + start), count) for start, count in chunks}
        if self.zeros:  # a last column of ones sums each row's inputs
            columns[self.schedule.cols] = v("splat", 0)
        tile = self.microkernel.start(code, rows, list(columns.values()), math.prod(self.op.weights[1:]))
        self._reduce(tile, x, w, list(columns))
        v, sums = tile.results()
        if self.zeros:
            zeros = [v.load(self.zeros.at(channel + start), count) for start, count in chunks]
            sums = [[v("sub", acc, v("mul", zero, row[-1])) for acc, zero in zip(row, zeros)] for row in sums]
        epilogue.finish(v, sums, panel.size)

    def _first_ahead(self, w: Pointer) -> Pointer | None:
        """While one panel meets every pixel, each tile fetches its share of the next."""
        if not self.lookahead:
            return None
        panel_bytes, steps = self.parts * self.weights.strides[1] * w.itemsize, self.weights.shape[2]
        own = variable("item") % self.tiles * self.lookahead.share * steps
        return self.code.pointer("ahead", w.cast("u8") + panel_bytes + own)

    def _reduce(self, tile: Tile, x: Pointer, w: Pointer, columns: list[int]) -> None:
        """The loops over the window. A row of it is one run if its pixels lie with no gap between them."""
        code, depth, ahead = self.code, self.schedule.depth, self._first_ahead(w)
        _, channels, height, width = as_image(self.op.weights)
        _, channel_stride, row_stride, column_stride = self.x.strides
        down, across = self.op.conv.dilation
        gapless = column_stride * across == channels * channel_stride
        if self.schedule.whole_rows or (gapless and channels % depth == 0):
            channels, width = channels * width, 1
        per_input = self.weights.strides[2] // depth

        def weight_loads(offset: int) -> list[str]:
            first = w + offset * per_input
            return self.microkernel.packed_loads(first, columns, self.schedule.part, self.weights.strides[1])

        with code.loop("ky", height) as ky:
            with code.loop("kx", width) as kx:
                run = code.pointer("run", x + ky * row_stride * down + kx * column_stride * across)
                inputs = Rows(run, self.origins.strides[-1], channels, channel_stride or 1, self.schedule.may_overread)
                for steps in tile.multiply(inputs, weight_loads):
                    code.advance(w, steps * self.weights.strides[2])
                    if self.lookahead and ahead:
                        self.lookahead.fetch(code, ahead, steps)
                tile.end_run(channels * width)
            tile.end_runs()
