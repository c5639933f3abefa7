"""The matrix product of two activations."""

from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import Index, ceil_div, round_up, variable
from tnncc.ir.ops.conv import MatMul
from tnncc.ir.schedule import MatrixTiles
from tnncc.ir.types import ALIGNMENT
from tnncc.microkernels.base import Microkernel, Rows, Weights


@generates(MatrixTiles)
def matmul(code: Kernel, op: MatMul, y: MemRef, left: MemRef, right: MemRef) -> None:
    """Each item of work is one register tile. Those that share a panel of `right` follow each other."""
    assert op.schedule
    (*batch, height, width), depth = y.shape, left.shape[-1]
    left, right = left.broadcast((*batch, height, depth)), right.broadcast((*batch, depth, width))
    microkernel = code.core.isa.microkernel(op.schedule.step).configured(code, op.schedule.rows)
    v, cols = Vectors(code, microkernel.sums), op.schedule.cols
    loops = [Loop(f"batch{i}", extent) for i, extent in enumerate(batch)]
    loops += [Loop("column", width, cols), Loop("row", height, op.schedule.rows)]
    packed = _PackedPanel(code, microkernel, depth, cols) if op.schedule.copies_panel else None
    for *outer, column, row in code.shared(loops):
        starts, counts = zip(*v.chunks(column.size))
        panel, pitch = right.at(*outer, 0, column), right.strides[-2]
        if packed and (column.size == cols or not microkernel.takes_plain_matrices):
            # At a symbolic width, the last item has several narrow panels, which their first columns tell apart.
            number = variable("item") // loops[-1].tiles * cols + column.start % cols
            weights = microkernel.packed(code.pointer("w", packed.holding(number, panel, pitch, counts)), cols, starts)
        else:
            weights = Weights(code.pointer("w", panel), pitch, starts, counts)
        tile = microkernel.start(code, row.size, len(starts), depth)
        x = code.pointer("x_tile", left.at(*outer, row))
        tile.multiply(Rows(x, left.strides[-2], depth, left.strides[-1]), weights)
        tile.end_runs()
        (held, rows_of_sums), target = tile.results(), code.pointer("y_tile", y.at(*outer, row, column))
        for i, sums in enumerate(rows_of_sums):
            held.store(target + i * y.strides[-2], sums, column.size)


class _PackedPanel:
    """A thread's copy of one panel. In place, its rows would lie far apart, and often in the same sets of the cache."""

    def __init__(self, code: Kernel, microkernel: Microkernel, length: Index, cols: int) -> None:
        self.code = code
        self.microkernel = microkernel
        self.v = Vectors(code, microkernel.sums)
        self.length, self.cols = length, cols
        scratch, resumed = code.scratch()
        self.number = code.pointer("held", scratch.cast("i64"))[0]
        self.steps = code.pointer("packed", (scratch + ALIGNMENT).cast(self.v.dtype))
        with code.block(f"if not {resumed}"):
            code.line(f"{self.number} = -1")

    def holding(self, number: Index, panel: Pointer, pitch: Index, counts: Sequence[int]) -> Pointer:
        """The copy of the panel with this number, which is made now unless it is the last one that was."""
        code, v, depth, chunk = self.code, self.v, self.microkernel.depth, self.microkernel.chunk
        zero = v.constant(0)
        with code.block(f"if {self.number} != {number}"):
            code.line(f"{self.number} = {number}")
            for (k,) in code.tiles([Loop("k", self.length, depth)]):
                vectors = []
                for j, count in enumerate(counts):
                    rows = [v.load(panel + (k.start + i) * pitch + j * v.lanes, count) for i in range(k.size)]
                    vectors.append(spell(self.microkernel.interleave, *rows, *[zero] * (depth - k.size)))
                self._store(k.start // depth, vectors)
            if chunk != depth:
                with code.loop("k", round_up(self.length, chunk) // depth, ceil_div(self.length, depth)) as step:
                    self._store(step, [zero] * len(counts))
        return replace(self.steps.cast(self.microkernel.weights), writable=False)

    def _store(self, step: Index, vectors: Sequence[str]) -> None:
        self.v.store(self.steps + step * self.cols, vectors, len(vectors) * self.v.lanes)
