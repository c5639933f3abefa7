"""The microkernel whose instruction is itself a small matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, ceil_div, round_up
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile


@dataclass(frozen=True, eq=False, kw_only=True)
class SmallMatrix(VectorMicrokernel):
    """Each register of sums is a block of two rows by two filters (smmla). `load_inputs` takes both rows."""

    regroup: tuple[str, str]  # of two registers: their low halves, and their high ones. That turns blocks into rows

    def registers(self, rows: int, vectors: int) -> int:
        return round_up(rows, 2) * vectors + ceil_div(rows, 2) + 2 + self.spare_registers

    def instructions(self, rows: int, vectors: int) -> tuple[int, float]:
        return round_up(rows, 2) * vectors, rows + 2 * vectors

    def tile_class(self, length: Index) -> type[VectorTile]:
        return _TileOfBlocks

    def packed_loads(self, vectors: Sequence[Pointer]) -> list[str]:
        """A register of weights has only two filters."""
        offsets = range(0, self.lanes * self.depth, 2 * self.depth)
        return super().packed_loads([start + offset for start in vectors for offset in offsets])

    def emit(self, tile: VectorTile, rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        code = tile.code
        pairs = zip(rows[::2], [*rows[1::2], rows[-1]])  # an odd last row is taken twice
        inputs = [code.let(self.input_ctype, f"a{i}", spell(self.load_inputs, *pair)) for i, pair in enumerate(pairs)]
        for load, column in zip(weights[0], zip(*tile.sums)):
            (w,) = self._loaded_weights(code, [load])
            for acc, x in zip(column, inputs):
                code.line(f"{acc} = {spell(self.multiply_add, acc, x, w)}")


class _TileOfBlocks(VectorTile):
    microkernel: SmallMatrix

    def _declare(self, rows: int, initial: Sequence[str]) -> list[list[str]]:
        starts = [self.v.let(f"start{j}", vector) for j, vector in enumerate(initial)]
        blocks = [spell(half, start, start) for start in starts for half in self.microkernel.regroup]
        return super()._declare(ceil_div(rows, 2), blocks)

    def results(self) -> tuple[Vectors, list[list[str]]]:
        rows = [
            [spell(half, left, right) for left, right in zip(blocks[::2], blocks[1::2])]
            for blocks in self.sums
            for half in self.microkernel.regroup
        ]
        return self.v, rows[: self.rows]
