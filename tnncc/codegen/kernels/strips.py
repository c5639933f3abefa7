"""Runs a chain of kernels a few rows at a time, with the images between them in the thread's own scratch."""

from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.kernels.kernel import Kernel, build_kernel, generates
from tnncc.ir.index import Index, minimum, variable
from tnncc.ir.ops.strips import Strips


@generates(Strips)
def strips(code: Kernel, op: Strips, y: MemRef, x: MemRef, *others: MemRef) -> None:
    """Each item of work is a row of the last result. A thread first computes the earlier rows that its share needs.

    The stages are ordinary kernels, whose items go row by row.
    """
    stages, (scratch, resumed) = op.unfold([tensor.type for tensor in (x, *others)]), code.scratch()
    code.library.headers.add("strips")
    code.summary = f"{x.type} -> {' -> '.join(str(stage.result) for stage in stages)}, {op.rows} rows at a time"
    names, images = [], [x]
    for index, strip in enumerate(op.strips(stages)[0]):
        (_, channels, height, _), itemsize = strip.image.shape, strip.image.itemsize
        sizes = (elements * itemsize for elements in (strip.pitch, strip.left * channels, strip.right * channels))
        arguments = (scratch + strip.start, strip.rows, *sizes, height, strip.fill)
        names.append(code.let("Strip*", f"strip{index}", f"<Strip*>{scratch} + {index}"))
        with code.block(f"if not {resumed}"):
            code.line(f"{names[-1]}[0] = open_strip({', '.join(map(str, arguments))})")
        origin = Pointer(f"{names[-1]}.origin", "u8").cast(strip.image.dtype)
        images.append(MemRef(origin, strip.image.shape, (0, 1, strip.pitch, channels)))
    kernels = [
        build_kernel(code.library, code.core, code.table, stage, result, [source, *operands])
        for (stage, operands), source, result in zip(op.split([x, *others]), images, [*images[1:], y])
    ]

    batch, _, height, _ = y.shape
    begin, end = code.takes_share(batch * height)
    with code.block(f"while {begin} < {end}"):
        image = code.index("image", begin // height if batch != 1 else 0)
        first = code.index("first", begin - image * height)
        last = code.index("last", minimum(first + minimum(op.rows, end - begin), height))
        rows: list[tuple[Index, Index]] = [(variable(f"{name}.first"), variable(f"{name}.last")) for name in names]
        rows.append((first, last))
        for name, reader, (start, stop) in reversed(list(zip(names, stages[1:], rows[1:]))):
            stride, pad, span = reader.window.stride[0], reader.window.pads[0], reader.window.span[0]
            code.line(f"slide({name}, {image}, {start * stride - pad}, {(stop - 1) * stride - pad + span})")
        for kernel, stage, bounds in zip(kernels, stages, rows):
            per_row = kernel.as_caller_knows(kernel.items) // (batch * stage.result.shape[2])
            share = [(image * stage.result.shape[2] + row) * per_row for row in bounds]
            code.line(
                code.call(kernel, *kernel.size_arguments, *(tensor.pointer for _, tensor in kernel.arguments), *share)
            )
        code.line(f"{begin} += {last - first}")
