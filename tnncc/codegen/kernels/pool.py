"""Pooling. Windows are clipped to the image, so the input needs no halo."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tnncc.codegen.emit.formulas import computing_in
from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import Index, is_symbolic, maximum, minimum
from tnncc.ir.ops.pool import AveragePool, MaxPool, Pool

_VECTORS = 4  # accumulated side by side, to hide their latency
_LOWEST_BYTES = {"u8": 0, "i8": -0x7F7F7F80}  # four of them


class _Cells(NamedTuple):
    """Those of a window that count, along one axis."""

    first: Index
    end: Index
    stride: int

    @contextmanager
    def loop(self, code: Function, name: str) -> Iterator[Index]:
        with code.loop(name, self.end, self.first) as cell:
            yield cell * self.stride


@generates(MaxPool)
def max_pool(code: Kernel, op: MaxPool, y: MemRef, x: MemRef, *extras: MemRef) -> None:
    some_empty = op.may_be_empty(x.shape[2:])
    if (
        x.dtype == code.core.isa.byte_type
        and y.shape[1] % 4 == 0
        and not is_symbolic(y.shape[1])
        and not (op.epilogue or some_empty)
    ):
        return _byte_maximum(code, op, y, x)
    epilogue = Epilogue(code, op.epilogue, y, extras)
    v = computing_in(code, None, [x.dtype])
    for place, window in _windows(code, op, y, x, _VECTORS * v.lanes):
        rows, columns = _clipped(code, op, x, place)
        best = _combined(v, "max", -math.inf, window, place[1].size, rows, columns)
        if some_empty:
            with code.block(f"if {rows.first} >= {rows.end} or {columns.first} >= {columns.end}"):
                code.line(" = ".join([*best, v.constant(0)]))
        epilogue.locate_row(*place)
        epilogue.finish(v, [best], place[1].size)


@generates(AveragePool)
def average_pool(code: Kernel, op: AveragePool, y: MemRef, x: MemRef, *extras: MemRef) -> None:
    epilogue, v = Epilogue(code, op.epilogue, y, extras), Vectors(code, "f32")
    for place, window in _windows(code, op, y, x, _VECTORS * v.lanes):
        rows, columns = _clipped(code, op, x, place)
        sums = _combined(v, "add", 0, window, place[1].size, rows, columns)
        if op.count_pads:
            rows, columns = _clipped(code, op, x, place, with_pads=True)
        count = v("splat", maximum(1, (rows.end - rows.first) * (columns.end - columns.first)))
        epilogue.locate_row(*place)
        epilogue.finish(v, [[v("div", acc, count) for acc in sums]], place[1].size)


def _windows(code: Kernel, op: Pool, y: MemRef, x: MemRef, chunk: int) -> Iterator[tuple[list[Span], Pointer]]:
    """Runs the loops. Yields the place in `y` of each `chunk` of channels, and the start of its window."""
    batch, channels, height, width = y.shape
    code.summary += f", window {list(op.kernel)}"
    outer = [Loop("image", batch), Loop("row", height), Loop("channel", channels, chunk)]
    for image, row, channel, column in code.shared(outer, [Loop("column", width)]):
        place = [image, channel, row, column]
        yield place, code.pointer("window", window_origins(op.window, x, y.shape).at(*place))


def _clipped(code: Kernel, op: Pool, x: MemRef, place: list[Span], with_pads: bool = False) -> Iterator[_Cells]:
    """For the rows and then the columns, the kernel's cells that lie in the image, or in it and its padding."""
    for axis, (position, _) in enumerate(place[2:]):
        size, pad, gap = x.shape[2 + axis], op.pads[axis], op.dilation[axis]
        bounds: list[Index] = [0, op.kernel[axis]]
        if op.fewest_cells(x.shape[2:], axis, with_pads) != op.kernel[axis]:
            edges = (0, pad + size + op.pads[2 + axis]) if with_pads else (pad, pad + size)
            cells = (maximum(0, edge + gap - 1 - position * op.stride[axis]) // gap for edge in edges)
            names = (f"{end}_{'yx'[axis]}" for end in ("first", "end"))
            bounds = [code.index(name, minimum(op.kernel[axis], cell)) for name, cell in zip(names, cells)]
        yield _Cells(bounds[0], bounds[1], x.strides[2 + axis] * gap)


def _combined(
    v: Vectors, primitive: str, identity: float, window: Pointer, channels: int, rows: _Cells, columns: _Cells
) -> list[str]:
    """Each row is combined apart, which keeps a global average accurate and shortens the chain of latencies."""
    chunks = list(v.chunks(channels))
    totals = v.start("acc", len(chunks), v.constant(identity))
    with rows.loop(v.code, "ky") as down:
        parts = v.start("part", len(chunks), v.constant(identity))
        with columns.loop(v.code, "kx") as across:
            for part, (start, count) in zip(parts, chunks):
                v.update(part, primitive, v.load(window + down + across + start, count))
        for total, part in zip(totals, parts):
            v.update(total, primitive, part)
    return totals


def _byte_maximum(code: Kernel, op: MaxPool, y: MemRef, x: MemRef) -> None:
    """Four bytes travel in each lane."""
    v = Vectors(code, "i32")
    for place, window in _windows(code, op, y, x, 4 * _VECTORS * v.lanes):
        (rows, columns), words = _clipped(code, op, x, place), place[1].size // 4
        chunks = list(v.chunks(words))
        best = v.start("best", len(chunks), v("splat", _LOWEST_BYTES[x.dtype]))
        with rows.loop(code, "ky") as down, columns.loop(code, "kx") as across:
            for acc, (start, count) in zip(best, chunks):
                v.update(acc, "max_bytes", v("load_i32", (window + down + across + 4 * start).cast("i32"), count))
        v.store(code.pointer("y_tile", y.at(*place).cast("i32")), best, words)
