"""A direct convolution as a matrix product whose left operand is never built. The vector and AMX kernels share this.

Each row of that operand is one pixel's window. It is read in place, as runs of consecutive channels.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tnncc.codegen.emit.tensors import MemRef, Pointer, Span, merge_axes
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.ir.index import Index, round_up
from tnncc.ir.ops.conv import PackedConv, as_image
from tnncc.ir.schedule import Gemm
from tnncc.microkernels.base import Rows, Tile

_PIXEL_AXES = (0, 2, 3)

Place = Sequence[Index | Span]  # of a pixel, in the axes of `origins`


class Im2col:
    """`origins` and `results` have an element for each pixel. Their last axis is a line of evenly spaced ones."""

    def __init__(self, code: Kernel, op: PackedConv, y: MemRef, x: MemRef, extras: Sequence[MemRef]) -> None:
        assert isinstance(op.schedule, Gemm)
        self.code = code
        self.op = op
        self.schedule = op.schedule
        self.x = x.as_image()
        self.epilogue = Epilogue(code, op.conv.epilogue, y, extras)
        self.filters = op.weights[0] // op.conv.groups  # in each group
        zeros = np.resize(op.conv.weight_zero, op.weights[0]).astype(np.int32)
        self._zeros = code.table(zeros, "weight_zeros") if self.schedule.sum_lanes else None
        origins = window_origins(op.conv.window(op.weights), self.x, self.epilogue.tensors[0].shape)
        pixels = [tensor.pick(_PIXEL_AXES) for tensor in (origins, *self.epilogue.tensors)]
        self.origins, *self.results = pixels if self.schedule.by_rows else merge_axes(pixels)
        self.result_pitches = [line.strides[-1] for line in self.results]

        _, channels, self._height, width = as_image(op.weights)
        code.summary += f", kernel {[self._height, width]}"
        # A row of the window is one run if its pixels lie with no gap between them.
        gapless = self.x.strides[3] * op.conv.dilation[1] == channels * self.x.strides[1]
        is_one_run = self.schedule.whole_rows or (gapless and channels % self.schedule.chunk == 0)
        self.run_length = channels * width if is_one_run else channels
        self._runs_across = 1 if is_one_run else width

    def first_input(self, place: Place, group: Index) -> Pointer:
        return self.origins.at(*place) + group * self.op.weights[1] * self.x.strides[1]

    def first_results(self, place: Place, channel: Index) -> list[Pointer]:
        """In each of the epilogue's tensors."""
        images = self.epilogue.tensors
        return [line.at(*place) + channel * image.strides[1] for line, image in zip(self.results, images)]

    def runs(self, tile: Tile | None = None) -> Iterator[Index]:
        """The loops over the window, which yield the offset of each run. They tell a tile where its runs end."""
        _, _, row_stride, column_stride = self.x.strides
        down, across = self.op.conv.dilation
        with self.code.loop("ky", self._height) as ky:
            with self.code.loop("kx", self._runs_across) as kx:
                yield ky * row_stride * down + kx * column_stride * across
                if tile:
                    tile.end_run(self.run_length * self._runs_across)
            if tile:
                tile.end_runs()

    def rows_from(self, run: Pointer) -> Rows:
        return Rows(run, self.origins.strides[-1], self.run_length, self.x.strides[1] or 1, self.schedule.may_overread)

    def columns(self, v: Vectors, filters: Span) -> list[Index]:
        """Where each of a tile's vectors starts in its panel. With weight zero points, a last one sums the inputs."""
        columns: list[Index] = [*range(0, filters.size, v.lanes)]
        if self.schedule.ones_apart:
            columns.append(round_up(self.filters, self.schedule.panel) - filters.start)
        elif self._zeros:
            columns.append(self.schedule.cols)
        return columns

    def less_weight_zeros(self, v: Vectors, sums: Sequence[str], channel: Index, filters: int) -> Sequence[str]:
        """One pixel's sums for so many filters, from its vector for each of `columns`."""
        if not self._zeros:
            return sums
        zeros = [v.load(self._zeros.at(channel + start), count) for start, count in v.chunks(filters)]
        return [v("sub", acc, v("mul", zero, sums[-1])) for acc, zero in zip(sums, zeros)]
