"""Depthwise convolution, with the channels across the lanes."""

import itertools

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import Pointer, Tensor
from tnncc.codegen.emit.vectors import Vectors, spell
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Depthwise
from tnncc.ir.types import FLOATS
from tnncc.targets.isa import MultiplyStep

Cells = list[list[int]]  # for each pixel of a tile, and each weight in a row of the kernel: the offset of its input


@generates(Depthwise)
def depthwise(
    code: Kernel, op: PackedConv, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor, *extras: Tensor
) -> None:
    """Each item of work is a row of the result."""
    schedule, window, x = op.schedule, op.conv.window(op.weights), x.as_image()
    assert isinstance(schedule, Depthwise)
    in_floats = weights.dtype in FLOATS
    v = Vectors(code, weights.dtype if in_floats else bias.dtype)
    epilogue = Epilogue(code, op.conv.epilogue, y, extras)
    origins = window_origins(window, x, epilogue.tensors[0].shape)
    (batch, channels, height, width), rows_left = origins.shape, window.kernel[0] % schedule.depth

    inner = [Loop("column", width, schedule.pixels), Loop("channel", channels, schedule.lanes)]
    for image, row, column, channel in code.shared([Loop("image", batch), Loop("row", height)], inner):
        run = code.pointer("run", origins.at(image, channel, row, column))
        w = code.pointer("w", weights.pointer + channel.start * (weights.strides[0] // schedule.lanes))
        rows = [run + k * x.strides[2] * window.dilation[0] for k in range(schedule.depth)]
        starts = [v.load(bias.at(channel) + start, count) for start, count in v.chunks(channel.size)]
        starts = [v.constant(0)] if schedule.split_bias else starts
        sums = [list(pixel) for pixel in zip(*(v.start(f"acc{j}_", column.size, x) for j, x in enumerate(starts)))]
        taps = range(0, window.span[1], window.dilation[1])
        cells = [[(i * window.stride[1] + tap) * x.strides[3] for tap in taps] for i in range(column.size)]
        for turns, depth in filter(all, [(window.kernel[0] // schedule.depth, schedule.depth), (1, rows_left)]):
            with code.loop("ky", turns):
                if schedule.depth > 1:
                    _stacked(v, sums, rows[:depth], cells, w, code.library.core.isa.step(schedule.step))
                else:
                    (_floats if in_floats else _bytes)(v, sums, run, cells, w, channel.size)
                code.advance(run, x.strides[2] * window.dilation[0] * depth)
                code.advance(w, weights.strides[1])
        held = Vectors(code, bias.dtype) if schedule.split_bias else v
        if schedule.split_bias:
            sums = [
                [held("add", *held.converted(v, pixel), held.load(bias.at(channel), channel.size))] for pixel in sums
            ]
        epilogue.locate_row(image, channel, row, column)
        epilogue.finish(held, sums, channel.size)


def _floats(v: Vectors, sums: list[list[str]], x: Pointer, cells: Cells, w: Pointer, channels: int) -> None:
    """One row of the kernel. Each input is loaded once: just before its use or, for an in-order core, well ahead."""
    weights = [v.let(f"w{j}", v.load(w + j * v.lanes, v.lanes)) for j in range(len(cells[0]))]
    products = [(cell, i, j) for i, pixel in enumerate(cells) for j, cell in enumerate(pixel)]
    inputs: dict[int, str] = {}

    def loaded(cell: int) -> str:
        if cell not in inputs:
            inputs[cell] = v.let(f"a{len(inputs)}", v.load_once(x + cell, channels))
        return inputs[cell]

    if v.code.library.core.in_order:
        products.sort(key=lambda product: product[2])
        for cell, _, _ in products:
            loaded(cell)
    else:
        products.sort()
    for cell, i, j in products:
        v.let(sums[i][0], v("fma", loaded(cell), weights[j], sums[i][0]))


def _stacked(
    v: Vectors, sums: list[list[str]], rows: list[Pointer], cells: Cells, w: Pointer, step: MultiplyStep
) -> None:
    """Several rows at once: each lane gets a column of one channel, which a dot product takes in one step."""
    loads = (spell(step.load_weights, w + j * step.n * step.k) for j in range(len(cells[0])))
    weights = [v.let(f"w{j}", load) for j, load in enumerate(loads)]
    products = sorted((cell, i, j) for i, pixel in enumerate(cells) for j, cell in enumerate(pixel))
    for cell, uses in itertools.groupby(products, lambda product: product[0]):
        column = v.constant(0)
        for k, row in enumerate(rows):
            column = v.let("stacked", spell(step.stack, column, row + cell, k))
        for _, i, j in uses:
            v.let(sums[i][0], spell(step.accumulate, sums[i][0], column, weights[j]))


def _bytes(v: Vectors, sums: list[list[str]], x: Pointer, cells: Cells, w: Pointer, channels: int) -> None:
    """The same in integers, where a few products are added in 16 bits before they are widened."""
    code, step = v.code, v.code.library.core.isa.channel_step
    assert step
    weights = [code.let(step.ctype, f"w{j}", spell(step.load, w + j * step.lanes)) for j in range(len(cells[0]))]
    offsets = sorted({cell for pixel in cells for cell in pixel})
    inputs = {cell: code.let(step.ctype, f"a{index}", spell(step.load, x + cell)) for index, cell in enumerate(offsets)}
    for first in range(0, len(weights), len(step.products)):
        for j, product in zip(range(first, len(weights)), step.products):
            for i, pixel in enumerate(cells):
                code.let(step.product_ctype, f"p{i}", spell(product, f"p{i}", inputs[pixel[j]], weights[j]))
        for i, pixel_sums in enumerate(sums):
            for acc, accumulate in zip(pixel_sums, step.accumulate):
                v.let(acc, spell(accumulate, acc, f"p{i}"))
