"""The microkernel for bytes on 64-bit Arm cores that have no dot product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.index import ceil_div
from tnncc.ir.schedule import Gemm
from tnncc.ir.types import Array, Pair, Shape
from tnncc.microkernels.saturation import fits_16_bits, weights_by_step
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile

_PRODUCTS_IN_FLIGHT = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class Widening(VectorMicrokernel):
    """Multiplies each half of a step into the same 16-bit products (smull, smlal2), and then widens those (sadalp).

    In `multiply_add`, the products take the place of the inputs.
    """

    product_ctype: str
    halves: tuple[str, str]  # of the products so far, inputs and weights

    def registers(self, rows: int, vectors: int) -> int:
        in_flight = min(rows, _rows_together(vectors)) * (len(self.halves) + vectors)
        return rows * vectors + vectors + in_flight + self.spare_registers

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        return super().weight_layout(weights, groups, dilation).replace(halved=self.lanes)

    def is_exact(self, weights: Array, groups: int = 1, dilation: Pair = (1, 1)) -> bool:
        steps = weights_by_step(self.weight_layout(weights.shape, groups, dilation), weights)
        return fits_16_bits(np.split(steps, 2, axis=1), self.inputs)

    def emit(self, tile: VectorTile, rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        """Each of a step's instructions is done for several sums before the next one, which needs its result."""
        code = tile.code
        held = self._loaded_weights(code, weights[0])
        together = _rows_together(len(held))

        def load_rows(first: int) -> list[str]:
            group = rows[first : first + together]
            return [code.let(self.input_ctype, f"a{i}", spell(self.load_inputs, row)) for i, row in enumerate(group)]

        inputs = load_rows(0)
        for first in range(0, len(rows), together):
            work = [(acc, x, w) for sums, x in zip(tile.sums[first:], inputs) for acc, w in zip(sums, held)]
            for half in self.halves:
                for index, (_, x, w) in enumerate(work):
                    code.let(self.product_ctype, f"p{index}", spell(half, f"p{index}", x, w))
            inputs = load_rows(first + together)  # they arrive while the products are added
            for index, (acc, _, w) in enumerate(work):
                code.line(f"{acc} = {spell(self.multiply_add, acc, f'p{index}', w)}")


def _rows_together(vectors: int) -> int:
    """Enough that each product is ready by the time that it is needed."""
    return ceil_div(_PRODUCTS_IN_FLIGHT, vectors)
