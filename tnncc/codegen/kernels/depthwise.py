"""Depthwise convolution, with the channels across the lanes."""

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Depthwise
from tnncc.microkernels.depthwise import DepthwiseStep


@generates(Depthwise)
def depthwise(
    code: Kernel, op: PackedConv, y: MemRef, x: MemRef, weights: MemRef, bias: MemRef, *extras: MemRef
) -> None:
    """Each item of work is a row of the result."""
    schedule, window, x = op.schedule, op.conv.window(op.weights), x.as_image()
    assert isinstance(schedule, Depthwise)
    microkernel = code.core.isa.depthwise_microkernel(schedule.step)
    v = Vectors(code, microkernel.sums)
    epilogue = Epilogue(code, op.conv.epilogue, y, extras)
    origins = window_origins(window, x, epilogue.tensors[0].shape)
    batch, channels, height, width = origins.shape
    row_pitch = x.strides[2] * window.dilation[0]
    whole_steps, rows_left = divmod(window.kernel[0], microkernel.depth)

    inner = [Loop("column", width, schedule.pixels), Loop("channel", channels, schedule.lanes)]
    for image, row, column, channel in code.shared([Loop("image", batch), Loop("row", height)], inner):
        run = code.pointer("run", origins.at(image, channel, row, column))
        w = code.pointer("w", weights.pointer + channel.start * (weights.strides[0] // schedule.lanes))
        if schedule.split_bias:
            starts = [v.constant(0)]
        else:
            starts = [v.load(bias.at(channel) + start, count) for start, count in v.chunks(channel.size)]
        sums = [list(pixel) for pixel in zip(*(v.start(f"acc{j}_", column.size, x) for j, x in enumerate(starts)))]
        taps = range(0, window.span[1], window.dilation[1])
        offsets = [[(i * window.stride[1] + tap) * x.strides[3] for tap in taps] for i in range(column.size)]
        for steps, depth in ((whole_steps, microkernel.depth), (1, rows_left)):
            if not (steps and depth):
                continue
            with code.loop("ky", steps):
                rows = [run + k * row_pitch for k in range(depth)]
                microkernel.emit(code.core, v, DepthwiseStep(sums, rows, offsets, w, channel.size))
                code.advance(run, row_pitch * depth)
                code.advance(w, weights.strides[1])
        held = v
        if schedule.split_bias:
            held = Vectors(code, bias.dtype)
            late_bias = held.load(bias.at(channel), channel.size)
            sums = [[held("add", *held.converted(v, pixel), late_bias)] for pixel in sums]
        epilogue.locate_row(image, channel, row, column)
        epilogue.finish(held, sums, channel.size)
