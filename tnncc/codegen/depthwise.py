"""Depthwise convolution, with the channels across the lanes."""

from collections import defaultdict

from tnncc.codegen.code import Loop
from tnncc.codegen.epilogue import Epilogue, window_origins
from tnncc.codegen.kernel import Kernel, generates
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.vectors import Vectors
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Depthwise


@generates(Depthwise)
def depthwise(
    code: Kernel, op: PackedConv, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor, *extras: Tensor
) -> None:
    """Each item of work is a row of the result."""
    schedule, window, x = op.schedule, op.conv.window(op.weights), x.as_image()
    assert isinstance(schedule, Depthwise)
    v = Vectors(code, code.library.core.isa.step(schedule.step).sums)
    epilogue = Epilogue(code, op.conv.epilogue, y, extras)
    origins = window_origins(window, x, epilogue.tensors[0].shape)
    batch, channels, height, width = origins.shape

    inner = [Loop("column", width, schedule.pixels), Loop("channel", channels, v.lanes)]
    for image, row, column, channel in code.shared([Loop("image", batch), Loop("row", height)], inner):
        run = code.pointer("run", origins.at(image, channel, row, column))
        w = code.pointer("w", weights.pointer + channel.start * (weights.strides[0] // v.lanes))
        start = v.constant(0) if schedule.split_bias else v.load(bias.at(channel), channel.size)
        sums = v.start("acc", column.size, start)
        with code.loop("ky", window.kernel[0]):
            readers = defaultdict(list)  # of each cell in this row of the input
            for j in range(window.kernel[1]):
                weight = v.let(f"w{j}", v.load(w + j * v.lanes, v.lanes))
                for i, acc in enumerate(sums):
                    readers[i * window.stride[1] + j * window.dilation[1]].append((acc, weight))
            for cell, products in sorted(readers.items()):
                value = v.let("a", v.load_once(run + cell * x.strides[3], channel.size))
                for acc, weight in reversed(products):
                    code.line(f"{acc} = {v('fma', value, weight, acc)}")
            code.advance(run, x.strides[2] * window.dilation[0])
            code.advance(w, weights.strides[1])
        held = Vectors(code, bias.dtype) if schedule.split_bias else v
        if schedule.split_bias:
            sums = [held("add", acc, held.load(bias.at(channel), channel.size)) for acc in held.converted(v, sums)]
        epilogue.locate_row(image, channel, row, column)
        epilogue.finish(held, [[acc] for acc in sums], channel.size)
