"""The microkernel for WebAssembly's relaxed dot product, whose result is only defined if one operand has 7 bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.schedule import Gemm
from tnncc.ir.types import Array, Pair, Shape
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile


@dataclass(frozen=True, eq=False, kw_only=True)
class SignMagnitude(VectorMicrokernel):
    """Multiplies by each weight's magnitude, and moves its sign to the input.

    Negating an input of -128 would overflow, so the input is complemented: for a negative w, ~x * -w is x * w + w.
    The bias repays that last term. `multiply_add` takes the sums, the inputs, the magnitudes and the negatives.
    """

    magnitudes: str  # a spelling, of the weights
    negatives: str  # and one that has all bits set where they are negative

    def registers(self, rows: int, vectors: int) -> int:
        return rows * vectors + 2 * vectors + 1 + self.spare_registers

    def instructions(self, rows: int, vectors: int) -> tuple[int, float]:
        """Taking a vector of weights apart costs about as much as one more row."""
        return (rows + 1) * vectors, rows + 2 * vectors

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        """In halves, the bytes are in the order that a microkernel for pairs reads, so two variants can share them."""
        return super().weight_layout(weights, groups, dilation).replace(halved=self.lanes, complements=True)

    def is_exact(self, weights: Array, groups: int = 1, dilation: Pair = (1, 1)) -> bool:
        """The magnitude of -128 has 8 bits."""
        return bool(weights.min() > np.iinfo(np.int8).min)

    def emit(self, tile: VectorTile, rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        code, parts = tile.code, []
        for w in self._loaded_weights(code, weights[0]):
            negatives = code.let(self.weight_ctype, f"{w}_negatives", spell(self.negatives, w))
            parts.append((code.let(self.weight_ctype, w, spell(self.magnitudes, w)), negatives))
        for sums, row in zip(tile.sums, rows):
            x = code.let(self.input_ctype, "a", spell(self.load_inputs, row))
            for acc, (magnitudes, negatives) in zip(sums, parts):
                code.line(f"{acc} = {spell(self.multiply_add, acc, x, magnitudes, negatives)}")
