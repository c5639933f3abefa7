"""Depthwise convolution, with the channels across the lanes."""

from collections.abc import Sequence

from tnncc.codegen.code import Loop, Span, total
from tnncc.codegen.gemm import describe, window_origins
from tnncc.codegen.kernel import Epilogue, Kernel
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.vectors import Vectors
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Depthwise


def depthwise(v: Vectors, op: PackedConv, y: Tensor, operands: Sequence[Tensor], late_bias: Tensor | None) -> Kernel:
    """Each item of work is a row of the result. `late_bias`, if given, is added after the sum."""
    assert isinstance(op.schedule, Depthwise)
    x, packed, bias, *extras = operands
    code = Kernel("depthwise", describe(op, x, y))
    x, packed, bias = code.takes("x", x).as_image(), code.takes("weights", packed), code.takes("bias", bias)
    late_bias = late_bias and code.takes("late_bias", late_bias)
    epilogue = Epilogue(code, v, op.conv.epilogue, y, extras)
    origins, corner = window_origins(op, x, epilogue.tensors[0])
    batch, channels, height, width = origins.shape
    _, kernel_rows, kernel_columns, lanes = packed.shape
    stride, (down, across) = op.conv.stride[1], op.conv.dilation

    inner = [Loop("column", width, op.schedule.pixels), Loop("channel", channels, lanes)]
    for image, row, column, channel in code.shared([Loop("image", batch), Loop("row", height)], inner):
        place, n = (image, channel, row, column), channel.count
        code.let(f"const {x.ctype}*", "run", x.at(*origins.terms(place), corner))
        code.let("const float*", "w", packed.at((channel.start, kernel_rows * kernel_columns)))
        sums = [code.declare(v.floats, f"acc{i}") for i in range(column.count)]
        code.line(" = ".join([*sums, v.load("f32", bias.at(channel.start), n)]))
        with code.loop("ky", kernel_rows):
            weights = [code.let(v.floats, f"w{j}", v("load", total("w", j * lanes))) for j in range(kernel_columns)]
            readers: dict[int, list[tuple[str, str]]] = {}
            for i, acc in enumerate(sums):
                for j, weight in enumerate(weights):
                    readers.setdefault(i * stride + j * across, []).append((acc, weight))
            for cell, products in sorted(readers.items()):
                code.let(v.floats, "a", v.load_once(x.dtype, total("run", cell * x.strides[3]), n))
                for acc, weight in products:
                    code.line(f"{acc} = {v('fma', 'a', weight, acc)}")
            code.line(f"run += {x.strides[2] * down}")
            code.line(f"w += {kernel_columns * lanes}")
        if late_bias:
            sums = [v("add", acc, v.load("f32", late_bias.at(channel.start), n)) for acc in sums]
        pixel = (image, Span("0", channel.count), row, column)
        epilogue.locate(code, [tensor.terms(pixel) for tensor in epilogue.tensors], channel.start)
        epilogue.finish(code, [[acc] for acc in sums], n, [tensor.strides[3] for tensor in epilogue.tensors])
    return code
