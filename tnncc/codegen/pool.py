"""Pooling. Windows are clipped to the image, so the input needs no halo."""

import math
from collections.abc import Sequence

from tnncc.codegen.code import INDEX, Loop, Span, total
from tnncc.codegen.kernel import Epilogue, Kernel
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.vectors import Vectors
from tnncc.ir.ops.pool import AveragePool, Pool

_VECTORS = 4  # accumulated side by side, to hide their latency


def pool(v: Vectors, op: Pool, y: Tensor, operands: Sequence[Tensor]) -> Kernel:
    x, *extras = operands
    code = Kernel(op.mnemonic, f"{x.dtype}{list(x.shape)} -> {list(y.shape)}, window {list(op.kernel)}")
    x = code.takes("x", x)
    epilogue = Epilogue(code, v, op.epilogue, y, extras)
    batch, channels, height, width = y.shape
    average = isinstance(op, AveragePool)
    some_empty = any(op.cells(x.shape[2:], axis).min() == 0 for axis in range(2))
    on_bytes = x.dtype == v.isa.byte_dot.inputs and channels % 4 == 0 and not (average or op.epilogue or some_empty)
    chunk = Loop("channel", channels, _VECTORS * v.lanes * (4 if on_bytes else 1))

    for image, row, channel, column in code.shared(
        [Loop("image", batch), Loop("row", height), chunk], [Loop("column", width)]
    ):
        rows, columns = (_clip(code, op, x, axis, span.start) for axis, span in enumerate((row, column)))
        origin = [(row.start, x.strides[2] * op.stride[0]), (column.start, x.strides[3] * op.stride[1])]
        corner = -op.pads[0] * x.strides[2] - op.pads[1] * x.strides[3]
        code.let(f"const {x.ctype}*", "window", x.at(*x.terms([image, channel]), *origin, corner))
        pixel = (image, Span("0", channel.count), row, column)
        epilogue.locate(code, [tensor.terms(pixel) for tensor in epilogue.tensors], channel.start)
        if on_bytes:
            _byte_maximum(code, v, op, x, channel.count, rows, columns)
            continue
        sums = _float_window(code, v, op, x, channel.count, rows, columns)
        if isinstance(op, AveragePool):
            if op.count_pads:
                rows, columns = (_clip(code, op, x, i, span.start, True) for i, span in enumerate((row, column)))
            count = v("splat", f"max(1, ({rows[1]} - {rows[0]}) * ({columns[1]} - {columns[0]}))")
            sums = [v("div", acc, count) for acc in sums]
        elif some_empty:
            with code.block(f"if {rows[0]} >= {rows[1]} or {columns[0]} >= {columns[1]}"):
                code.line(" = ".join([*sums, v.constant(0)]))
        epilogue.finish(code, [sums], channel.count, [0] * len(epilogue.tensors))
    return code


Bounds = tuple[int | str, int | str]


def _clip(code: Kernel, op: Pool, x: Tensor, axis: int, position: str, with_pads: bool = False) -> Bounds:
    """The first and the end kernel cell that lie in the image, or in it and its padding."""
    if op.cells(x.shape[2:], axis, with_pads).min() == op.kernel[axis]:
        return 0, op.kernel[axis]
    size, pad, gap = x.shape[2 + axis], op.pads[axis], op.dilation[axis]
    edges = (0, pad + size + op.pads[2 + axis]) if with_pads else (pad, pad + size)
    bounds = []
    for name, edge in zip(("first", "end"), edges):
        cells = f"max(0, {total((position, -op.stride[axis]), edge + gap - 1)})" + f" // {gap}" * (gap > 1)
        bounds.append(code.let(INDEX, f"{name}_{'yx'[axis]}", f"min({op.kernel[axis]}, {cells})"))
    return bounds[0], bounds[1]


def _cell(op: Pool, x: Tensor, ky: str, kx: str, offset: int) -> str:
    return total("window", (ky, x.strides[2] * op.dilation[0]), (kx, x.strides[3] * op.dilation[1]), offset)


def _float_window(
    code: Kernel, v: Vectors, op: Pool, x: Tensor, count: int, rows: Bounds, columns: Bounds
) -> list[str]:
    """Each row is combined apart, which keeps a global average accurate and shortens the chain of latencies."""
    combine, identity = ("add", 0.0) if isinstance(op, AveragePool) else ("max", -math.inf)
    chunks = list(v.chunks(count))
    sums, parts = ([code.declare(v.floats, f"{name}{j}") for j in range(len(chunks))] for name in ("acc", "part"))
    code.line(" = ".join([*sums, v.constant(identity)]))
    with code.loop("ky", rows[1], rows[0]) as ky:
        code.line(" = ".join([*parts, v.constant(identity)]))
        with code.loop("kx", columns[1], columns[0]) as kx:
            for part, (start, n) in zip(parts, chunks):
                code.line(f"{part} = {v(combine, part, v.load(x.dtype, _cell(op, x, ky, kx, start), n))}")
        for acc, part in zip(sums, parts):
            code.line(f"{acc} = {v(combine, acc, part)}")
    return sums


def _byte_maximum(code: Kernel, v: Vectors, op: Pool, x: Tensor, count: int, rows: Bounds, columns: Bounds) -> None:
    chunks = list(v.chunks(count // 4))
    best = [code.declare(v.ints, f"best{j}") for j in range(len(chunks))]
    code.line(" = ".join([*best, v("int_splat", 0 if x.dtype == "u8" else -0x7F7F7F80)]))  # four of the lowest byte
    with code.loop("ky", rows[1], rows[0]) as ky, code.loop("kx", columns[1], columns[0]) as kx:
        for acc, (start, n) in zip(best, chunks):
            cell = v("load_ints", f"<const int32_t*>({_cell(op, x, ky, kx, 4 * start)})", n)
            code.line(f"{acc} = {v('max_bytes', acc, cell)}")
    for acc, (start, n) in zip(best, chunks):
        code.line(v("store_ints", f"<int32_t*>({total('y_tile', 4 * start)})", acc, n))
