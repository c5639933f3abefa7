"""Runs a chain of kernels a few rows at a time, with the images between them in the thread's own scratch."""

from collections.abc import Sequence

from tnncc.codegen.code import INDEX, Functions, total
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.tensor import C_TYPES, Tensor
from tnncc.ir.memory import ALIGNMENT, OVERREAD
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.ops.strips import Strips
from tnncc.ir.types import TensorType


class StripChain:
    """Each item of work is a row of the last result. A thread first computes the earlier rows that its share needs.

    The stages are ordinary kernels, whose items go row by row. They are built on the tensors in `between`.
    """

    def __init__(self, op: Strips, images: Sequence[TensorType]) -> None:
        self.op, self.images = op, images
        self.code = code = Kernel("strips", f"{' -> '.join(map(str, images))}, {op.rows} rows at a time")
        for ctype, name in (("char*", "weights"), ("char*", "arena"), ("char**", "tensors")):
            code.arguments.append(code.parameter(ctype, name))
        self.between: list[Tensor] = []
        size = 0
        for index, (image, reader, rows) in enumerate(zip(images[1:], op.stages[1:], op.rows_held())):
            _, channels, height, width = image.shape
            conv = reader.conv if isinstance(reader, PackedConv) else None
            left, right, fill = (*conv.pads[1::2], conv.input_zero[0]) if conv else (0, 0, 0)
            pitch, pixel = (left + width + right) * channels, channels * image.itemsize
            arguments = (
                total("scratch", size),
                rows,
                pitch * image.itemsize,
                left * pixel,
                right * pixel,
                height,
                fill,
            )
            strip = code.let("Strip", f"strip{index}", f"open_strip({', '.join(map(str, arguments))})")
            pointer = f"<{C_TYPES[image.dtype]}*>{strip}.origin"
            self.between.append(Tensor(pointer, image.dtype, image.shape, (0, 1, pitch, channels)))
            size += rows * pitch * image.itemsize + OVERREAD
            size += -size % ALIGNMENT
        code.takes_scratch(size)

    def emit(self, functions: Functions, stages: Sequence[Kernel]) -> Kernel:
        code, (batch, _, height, _) = self.code, self.images[-1].shape
        code.takes_share(batch * height)
        with code.block("while begin < end"):
            image = code.let(INDEX, "image", f"begin // {height}") if batch > 1 else "0"
            code.let(INDEX, "first", total("begin", (image, -height)))
            code.let(INDEX, "last", f"min(first + min({self.op.rows}, end - begin), {height})")
            ranges = [(f"strip{index}.first", f"strip{index}.last") for index in range(len(stages) - 1)]
            ranges.append(("first", "last"))
            for index, window in reversed(list(enumerate(self.op.windows[1:]))):
                (first, last), stride, pad = ranges[index + 1], window.stride[0], window.pads[0]
                top, bottom = total((first, stride), -pad), total((last, stride), window.span[0] - stride - pad)
                code.line(f"slide(&strip{index}, {image}, {top}, {bottom})")
            for stage, result, rows in zip(stages, self.images[1:], ranges):
                per_row = stage.items // (batch * result.shape[2])
                share = [total((image, result.shape[2] * per_row), (row, per_row)) for row in rows]
                code.line(f"{functions.define(stage.stem, stage)}({', '.join(stage.arguments + share)})")
            code.line("begin += last - first")
        return code
