"""The matrix product of two activations."""

import functools
from dataclasses import replace

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import Index, variable
from tnncc.ir.ops.conv import MatMul
from tnncc.ir.schedule import MatrixTiles
from tnncc.ir.types import ALIGNMENT
from tnncc.microkernels.base import Rows


@generates(MatrixTiles)
def matmul(code: Kernel, op: MatMul, y: MemRef, left: MemRef, right: MemRef) -> None:
    """Each item of work is one register tile. Those that share a panel of `right` follow each other."""
    assert op.schedule
    (*batch, height, width), depth = y.shape, left.shape[-1]
    left, right = left.broadcast((*batch, height, depth)), right.broadcast((*batch, depth, width))
    microkernel, cols = code.core.isa.microkernel(op.schedule.step), op.schedule.cols
    v = Vectors(code, microkernel.sums)
    loops = [Loop(f"batch{i}", extent) for i, extent in enumerate(batch)]
    loops += [Loop("column", width, cols), Loop("row", height, op.schedule.rows)]
    packed = _PanelCopy(code, v, depth, cols) if op.schedule.copies_panel else None
    for *outer, column, row in code.shared(loops):
        chunks = list(v.chunks(column.size))
        panel, pitch = right.at(*outer, 0, column), right.strides[-2]
        if packed and column.size == cols:
            panel, pitch = packed.holding(variable("item") // loops[-1].tiles, panel, pitch), cols
        tile = microkernel.start(code, row.size, [v.constant(0)] * len(chunks), depth)
        x, w = code.pointer("x_tile", left.at(*outer, row)), code.pointer("w", panel)
        weights = functools.partial(_row_of, v, w, pitch, chunks)
        for steps in tile.multiply(Rows(x, left.strides[-2], depth, left.strides[-1]), weights):
            code.advance(w, steps * pitch)
        tile.end_runs()
        (held, rows_of_sums), target = tile.results(), code.pointer("y_tile", y.at(*outer, row, column))
        for i, sums in enumerate(rows_of_sums):
            held.store(target + i * y.strides[-2], sums, column.size)


def _row_of(v: Vectors, w: Pointer, pitch: Index, chunks: list[tuple[int, int]], row: Index) -> list[str]:
    return [v.load(w + row * pitch + start, count) for start, count in chunks]


class _PanelCopy:
    """A thread's copy of one panel. In place, its rows would lie far apart, and often in the same sets of the cache."""

    def __init__(self, code: Kernel, v: Vectors, depth: Index, cols: int) -> None:
        self.code = code
        self.v = v
        self.depth, self.cols = depth, cols
        scratch, resumed = code.scratch()
        self.number = code.pointer("held", scratch.cast("i64"))[0]
        self.rows = code.pointer("packed", (scratch + ALIGNMENT).cast(v.dtype))
        with code.block(f"if not {resumed}"):
            code.line(f"{self.number} = -1")

    def holding(self, number: Index, panel: Pointer, pitch: Index) -> Pointer:
        """The copy of the panel with this number, which is made now unless it is the last one that was."""
        code, v, cols = self.code, self.v, self.cols
        with code.block(f"if {self.number} != {number}"):
            code.line(f"{self.number} = {number}")
            with code.loop("k", self.depth) as k:
                v.store(self.rows + k * cols, _row_of(v, panel, pitch, list(v.chunks(cols)), k), cols)
        return replace(self.rows, writable=False)
