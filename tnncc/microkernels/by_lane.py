"""The microkernel that multiplies by one lane of a register, as 64-bit Arm does."""

from collections.abc import Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.index import round_up
from tnncc.ir.schedule import Gemm
from tnncc.ir.types import Pair, Shape
from tnncc.microkernels.base import Rows
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile


@dataclass(frozen=True, eq=False, kw_only=True)
class ByLane(VectorMicrokernel):
    """Holds a register of inputs for each row, and multiplies the weights by one lane of it at a time (fmla, sdot).

    `multiply_add` takes the lane as its fourth operand, and `load_inputs` fills only the first lane.
    """

    steps_per_load: int
    load_all_lanes: str

    def registers(self, rows: int, vectors: int) -> int:
        return rows * vectors + rows + vectors + self.spare_registers

    def instructions(self, rows: int, vectors: int) -> tuple[int, float]:
        return rows * vectors, rows / self.steps_per_load + vectors

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        layout = super().weight_layout(weights, groups, dilation)
        return layout if layout.planar else layout.replace(loaded=self.depth * self.steps_per_load)

    def reduction_loop(self, inputs: Rows) -> Loop:
        fills_lanes = inputs.stride == 1 and (inputs.may_overread or inputs.length % self.steps_per_load == 0)
        return Loop("k", round_up(inputs.length, self.depth), self.depth * (self.steps_per_load if fills_lanes else 1))

    def emit(self, tile: VectorTile, rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        """Loads go together and are used in their order, so that a core that cannot reorder has each in time."""
        code = tile.code
        load = self.load_all_lanes if len(weights) > 1 else self.load_inputs
        inputs = [code.let(self.input_ctype, f"a{i}", spell(load, row)) for i, row in enumerate(rows)]
        for lane, loads in enumerate(weights):
            for w, column in zip(self._loaded_weights(code, loads), zip(*tile.sums)):
                for acc, x in zip(column, inputs):
                    code.line(f"{acc} = {spell(self.multiply_add, acc, x, w, lane)}")
