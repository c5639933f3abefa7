"""Depthwise convolution, with the channels across the lanes."""

from tnncc.codegen.code import Loop
from tnncc.codegen.epilogue import Epilogue, window_origins
from tnncc.codegen.kernel import Kernel, generates
from tnncc.codegen.tensor import Pointer, Tensor
from tnncc.codegen.vectors import Vectors, spell
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Depthwise
from tnncc.ir.types import FLOATS

Cells = list[list[int]]  # for each pixel of a tile, and each weight in a row of the kernel: the offset of its input


@generates(Depthwise)
def depthwise(
    code: Kernel, op: PackedConv, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor, *extras: Tensor
) -> None:
    """Each item of work is a row of the result."""
    schedule, window, x = op.schedule, op.conv.window(op.weights), x.as_image()
    assert isinstance(schedule, Depthwise)
    in_floats = weights.dtype in FLOATS
    v, multiply = Vectors(code, weights.dtype if in_floats else bias.dtype), _floats if in_floats else _bytes
    epilogue = Epilogue(code, op.conv.epilogue, y, extras)
    origins = window_origins(window, x, epilogue.tensors[0].shape)
    batch, channels, height, width = origins.shape

    inner = [Loop("column", width, schedule.pixels), Loop("channel", channels, schedule.lanes)]
    for image, row, column, channel in code.shared([Loop("image", batch), Loop("row", height)], inner):
        run = code.pointer("run", origins.at(image, channel, row, column))
        w = code.pointer("w", weights.pointer + channel.start * (weights.strides[0] // schedule.lanes))
        starts = [v.load(bias.at(channel) + start, count) for start, count in v.chunks(channel.size)]
        starts = [v.constant(0)] if schedule.split_bias else starts
        sums = [list(pixel) for pixel in zip(*(v.start(f"acc{j}_", column.size, x) for j, x in enumerate(starts)))]
        taps = range(0, window.span[1], window.dilation[1])
        cells = [[(i * window.stride[1] + tap) * x.strides[3] for tap in taps] for i in range(column.size)]
        with code.loop("ky", window.kernel[0]):
            multiply(v, sums, run, cells, w, channel.size)
            code.advance(run, x.strides[2] * window.dilation[0])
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
