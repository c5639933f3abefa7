"""Microkernels that broadcast each row's inputs across a register, as x86 does."""

from collections.abc import Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.types import Array, Pair
from tnncc.microkernels.base import Rows
from tnncc.microkernels.saturation import fits_16_bits, weights_by_step
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile


@dataclass(frozen=True, eq=False, kw_only=True)
class Broadcast(VectorMicrokernel):
    """Holds a step's weights in registers, and passes the rows by them one at a time (vfmadd, vpdpbusd)."""

    def registers(self, rows: int, vectors: int) -> int:
        return rows * vectors + vectors + 1 + self.spare_registers

    def emit(self, tile: VectorTile, rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        code = tile.code
        held = self._loaded_weights(code, weights[0])
        for sums, row in zip(tile.sums, rows):
            x = code.let(self.input_ctype, "a", self._load(row, count))
            for acc, w in zip(sums, held):
                code.line(f"{acc} = {spell(self.multiply_add, acc, x, w)}")

    def _load(self, row: Pointer, count: int) -> str:
        return spell(self.load_inputs, row)


@dataclass(frozen=True, eq=False, kw_only=True)
class HoistedBroadcast(Broadcast):
    """For a compiler that may move all of a step's loads in front of its arithmetic, as Node 20 and 22 do."""

    def registers(self, rows: int, vectors: int) -> int:
        return rows * vectors + vectors + rows + self.spare_registers


@dataclass(frozen=True, eq=False, kw_only=True)
class SaturatingBroadcast(Broadcast):
    """Adds neighbouring products of bytes in 16 bits first (vpmaddubsw), so it cannot take all weights."""

    def is_exact(self, weights: Array, groups: int = 1, dilation: Pair = (1, 1)) -> bool:
        steps = weights_by_step(self.weight_layout(weights.shape, groups, dilation), weights)
        return fits_16_bits([steps[:, 0::2], steps[:, 1::2]], self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatPairBroadcast(Broadcast):
    """Multiplies pairs of 16-bit floats (vdpbf16ps).

    A run of odd length must not read the next element, because a weight of 0 would not cancel a NaN there.
    """

    depth: int = 2
    load_single_input: str  # with a zero beside it

    def reduction_loop(self, inputs: Rows) -> Loop:
        return Loop("k", inputs.length, self.depth)

    def _load(self, row: Pointer, count: int) -> str:
        return spell(self.load_inputs if count == self.depth else self.load_single_input, row)
