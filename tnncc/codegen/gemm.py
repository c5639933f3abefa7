"""Convolution as an implicit im2col matrix product, and the plain matrix product of two activations."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.code import Loop, Span, Term, total
from tnncc.codegen.kernel import Epilogue, Kernel
from tnncc.codegen.tensor import Tensor, merge_axes
from tnncc.codegen.tile import Tile, prefetch_ahead
from tnncc.codegen.vectors import Vectors, spell
from tnncc.ir.ops.conv import PackedConv, as_image
from tnncc.ir.schedule import Gemm, ceil_div
from tnncc.targets.cost import best_tile, leaves_cache

_PIXEL_AXES = (0, 2, 3)


def describe(op: PackedConv, x: Tensor, y: Tensor) -> str:
    kernel = "x".join(map(str, as_image(op.weights)[2:]))
    return f"{x.dtype}{list(x.shape)} -> {y.dtype}{list(y.shape)}, kernel {kernel}, stride {list(op.conv.stride)}"


def window_origins(op: PackedConv, x: Tensor, result: Tensor) -> tuple[Tensor, int]:
    """The input cell at which each result's window starts, and the offset of the first, which is in the halo."""
    batch, channel, row, column = x.strides
    (down, across), (top, left, _, _) = op.conv.stride, op.conv.pads
    origins = replace(x, shape=result.shape, strides=(batch, channel, row * down, column * across))
    return origins, -top * row - left * column


class GemmConv:
    """Each item of work is one register tile: a few pixels of one line, by one panel of filters."""

    def __init__(self, v: Vectors, op: PackedConv, y: Tensor, operands: Sequence[Tensor], zeros: Tensor | None) -> None:
        assert isinstance(op.schedule, Gemm)
        x, packed, bias, *extras = operands
        self.v, self.op, self.schedule, self.dot = v, op, op.schedule, v.isa.dot(x.dtype, op.schedule.depth)
        self.code = code = Kernel("conv", f"{describe(op, x, y)}, in tiles of {op.schedule.rows}x{op.schedule.cols}")
        self.x = code.takes("x", x).as_image()
        self.packed, self.bias = code.takes("weights", packed), code.takes("bias", bias)
        self.zeros = code.takes("weight_zeros", zeros) if zeros else None
        self.epilogue = Epilogue(code, v, op.conv.epilogue, y, extras)
        origins, self.corner = window_origins(op, self.x, self.epilogue.tensors[0])
        pixels = [tensor.pick(_PIXEL_AXES) for tensor in (origins, *self.epilogue.tensors)]
        self.pixels = pixels if self.schedule.by_rows else merge_axes(pixels)
        *lines, length = self.pixels[0].shape
        self.pixel_loops = [Loop(f"line{i}", extent) for i, extent in enumerate(lines)]
        self.pixel_loops.append(Loop("pixel", length, self.schedule.rows))
        self.filters = op.weights[0] // op.conv.groups

    def emit(self) -> Kernel:
        panels = [Loop("group", self.op.conv.groups), Loop("filter", self.filters, self.schedule.cols)]
        if self.schedule.weights_outer and not self.schedule.by_rows:
            for group, panel, *pixels in self.code.shared(panels + self.pixel_loops):
                self._tile(pixels, group.start, panel)
        else:
            for *pixels, group, panel in self.code.shared(self.pixel_loops + panels):
                self._tile(pixels, group.start, panel)
        return self.code

    def _tile(self, pixels: list[Span], group: str, panel: Span) -> None:
        code, v, x = self.code, self.v, self.x
        channel = total((group, self.filters), panel.start)
        channel = channel if " " not in channel else code.let("Py_ssize_t", "channel", channel)
        first_input: Term = (group, self.op.weights[1] * x.strides[1])
        code.let(f"const {x.ctype}*", "x_tile", x.at(*self.pixels[0].terms(pixels), first_input, self.corner))
        steps, width, depth = self.packed.shape[2:]
        panel_size = steps * width * depth
        index = int(panel.start) // self.schedule.cols if panel.start.isdigit() else None
        offset: Term = index * panel_size if index is not None else (f"filter // {self.schedule.cols}", panel_size)
        code.let(f"const {self.packed.ctype}*", "w", self.packed.at((group, self.packed.strides[0]), offset))

        pitches = [tensor.strides[-1] for tensor in self.pixels[1:]]
        self.epilogue.locate(code, [tensor.terms(pixels) for tensor in self.pixels[1:]], channel)
        result = self.epilogue.tensors[0]
        if result.strides[0] and leaves_cache(v.isa, math.prod(result.shape) * result.itemsize):  # not a strip
            self.epilogue.prefetch(code, pixels[-1].count, panel.count, pitches)

        chunks = list(v.chunks(panel.count))
        biases = [(self.bias.at(channel, start), n) for start, n in chunks]
        initial = [v.load("f32", *bias) if x.dtype == "f32" else v("load_ints", *bias) for bias in biases]
        columns = [start for start, _ in chunks] + [self.schedule.cols] * bool(self.zeros)
        tile = Tile(code, v, self.dot, pixels[-1].count, initial + [v("int_splat", 0)] * bool(self.zeros))
        self._reduce(tile, columns, self._plan_prefetch(panel_size * self.packed.itemsize, steps))

        sums = tile.sums
        if self.zeros:  # the zero points are stored negated, and each row's last column has the sum of its inputs
            zeros = [v("load_ints", self.zeros.at(channel, start), n) for start, n in chunks]
            sums = [[v("int_add", acc, v("int_mul", z, row[-1])) for acc, z in zip(row, zeros)] for row in sums]
        if x.dtype != "f32":
            sums = [[v("to_float", acc) for acc in row] for row in sums]
        self.epilogue.finish(code, sums, panel.count, pitches)

    def _plan_prefetch(self, panel_bytes: int, steps: int) -> int:
        """While one panel meets every pixel, each tile fetches its share of the next. Returns the bytes a step."""
        tiles = math.prod(loop.tiles for loop in self.pixel_loops)
        if not self.schedule.weights_outer or tiles == 1:  # a single stream is the hardware's job
            return 0
        size = ceil_div(panel_bytes, tiles * steps)
        self.code.let("const char*", "ahead", f"<const char*>w + {panel_bytes} + item % {tiles} * {size * steps}")
        return size

    def _reduce(self, tile: Tile, columns: list[int], prefetch: int) -> None:
        code, depth = self.code, self.schedule.depth
        _, channels, height, width = as_image(self.op.weights)
        _, channel_stride, row_stride, column_stride = self.x.strides
        down, across = self.op.conv.dilation
        gapless = column_stride * across == channels * channel_stride
        if self.schedule.whole_rows or (gapless and channels % depth == 0):
            channels, width = channels * width, 1
        with code.loop("ky", height) as ky, code.loop("kx", width) as kx:
            run = code.let(
                f"const {self.x.ctype}*", "run", total("x_tile", (ky, row_stride * down), (kx, column_stride * across))
            )
            with code.loop("k", channels, step=depth) as k:
                pitch = self.pixels[0].strides[-1]
                inputs = [total(run, (k, channel_stride or 1), i * pitch) for i in range(len(tile.sums))]
                tile.step(inputs, [spell(self.dot.load_weights, total("w", column * depth)) for column in columns])
                code.line(f"w += {self.packed.strides[2]}")
                if prefetch:
                    prefetch_ahead(code, "ahead", prefetch)


def matmul(v: Vectors, y: Tensor, a: Tensor, b: Tensor) -> Kernel:
    """The rows of `b` and `y` must be contiguous; `a` is read one element at a time, with any strides."""
    *batch, height, width = y.shape
    depth = a.shape[-1]
    code = Kernel("matmul", f"{list(a.shape)} @ {list(b.shape)}")
    a = code.takes("left", a.broadcast((*batch, height, depth)))
    b = code.takes("right", b.broadcast((*batch, depth, width)))
    y = code.takes("y", y, writes=True)
    rows, cols = best_tile(v.isa, v.isa.float_dot, height, width, depth)[1:]
    loops = [Loop(f"batch{i}", extent) for i, extent in enumerate(batch)]
    for *outer, column, row in code.shared([*loops, Loop("column", width, cols), Loop("row", height, rows)]):
        chunks = list(v.chunks(column.count))
        tile = Tile(code, v, v.isa.float_dot, row.count, [v.constant(0)] * len(chunks))
        with code.loop("k", depth) as k:
            left = code.let("const float*", "a_tile", a.at(*a.terms([*outer, row, Span(k, 1)])))
            right = code.let("const float*", "b_tile", b.at(*b.terms([*outer, Span(k, 1), column])))
            inputs = [total(left, i * a.strides[-2]) for i in range(row.count)]
            tile.step(inputs, [v.load("f32", total(right, start), n) for start, n in chunks])
        target = code.let("float*", "y_tile", y.at(*y.terms([*outer, row, column])))
        for i, sums in enumerate(tile.sums):
            v.store(code, "f32", total(target, i * y.strides[-2]), sums, column.count)
    return code
