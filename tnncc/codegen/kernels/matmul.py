"""The matrix product of two activations."""

import functools
from dataclasses import replace

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import Pointer, Tensor
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.tile import Tile
from tnncc.ir.index import Index, variable
from tnncc.ir.ops.conv import MatMul
from tnncc.ir.sizes import typical
from tnncc.ir.types import ALIGNMENT
from tnncc.targets.cost import best_tile


@generates(MatMul)
def matmul(code: Kernel, op: MatMul, y: Tensor, left: Tensor, right: Tensor) -> None:
    """Each item of work is one register tile. Those that share a panel of `right` follow each other."""
    (*batch, height, width), depth, core = y.shape, left.shape[-1], code.library.core
    left, right = left.broadcast((*batch, height, depth)), right.broadcast((*batch, depth, width))
    step = core.isa.steps_for(left.dtype)[0]
    v, (_, rows, cols) = Vectors(code, step.sums), best_tile(core, step, height, width, depth)
    loops = [Loop(f"batch{i}", extent) for i, extent in enumerate(batch)]
    loops += [Loop("column", width, cols), Loop("row", height, rows)]
    repays = typical(height) > rows and typical(width) > cols
    packed = _Packed(code, v, depth, cols) if repays and op.scratch(depth) else None
    for *outer, column, row in code.shared(loops):
        chunks = list(v.chunks(column.size))
        panel, pitch = right.at(*outer, 0, column), right.strides[-2]
        if packed and column.size == cols:
            panel, pitch = packed.holding(variable("item") // loops[-1].tiles, panel, pitch), cols
        tile = Tile(code, step, row.size, [v.constant(0)] * len(chunks), depth)
        x, w = code.pointer("x_tile", left.at(*outer, row)), code.pointer("w", panel)
        weights = functools.partial(_row_of, v, w, pitch, chunks)
        for steps in tile.run(x, left.strides[-1], left.strides[-2], depth, weights, overreads=False):
            code.advance(w, steps * pitch)
        tile.gather()
        (held, rows_of_sums), target = tile.results(), code.pointer("y_tile", y.at(*outer, row, column))
        for i, sums in enumerate(rows_of_sums):
            held.store(target + i * y.strides[-2], sums, column.size)


def _row_of(v: Vectors, w: Pointer, pitch: Index, chunks: list[tuple[int, int]], row: Index) -> list[str]:
    return [v.load(w + row * pitch + start, count) for start, count in chunks]


class _Packed:
    """A thread's copy of one panel. In place, its rows would lie far apart, and often in the same sets of the cache."""

    def __init__(self, code: Kernel, v: Vectors, depth: Index, cols: int) -> None:
        self.code, self.v, self.depth, self.cols = code, v, depth, cols
        scratch, resumed = code.scratch()
        self.number = code.pointer("held", scratch.cast("i64"))[0]
        self.rows = code.pointer("packed", (scratch + ALIGNMENT).cast(v.dtype))
        with code.block(f"if not {resumed}"):
            code.line(f"{self.number} = -1")

    def holding(self, number: Index, panel: Pointer, pitch: Index) -> Pointer:
        code, v, cols = self.code, self.v, self.cols
        with code.block(f"if {self.number} != {number}"):
            code.line(f"{self.number} = {number}")
            with code.loop("k", self.depth) as k:
                v.store(self.rows + k * cols, _row_of(v, panel, pitch, list(v.chunks(cols)), k), cols)
        return replace(self.rows, writable=False)
