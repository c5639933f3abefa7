"""The register tile at the heart of every matrix product."""

from collections.abc import Sequence

from tnncc.codegen.code import Function
from tnncc.codegen.tensor import Pointer
from tnncc.codegen.vectors import Vectors, spell
from tnncc.ir.types import ALIGNMENT
from tnncc.targets.isa import MultiplyStep


class Tile:
    """`rows` by `len(initial)` accumulators. Each step adds the outer product of inputs and weights to them."""

    def __init__(self, code: Function, step: MultiplyStep, rows: int, initial: Sequence[str]) -> None:
        self.code, self.step, self.v = code, step, Vectors(code, step.sums)
        self.sums = [[code.declare(self.v.ctype, f"acc{i}_{j}") for j in range(len(initial))] for i in range(rows)]
        for column, value in zip(zip(*self.sums), initial):
            code.line(" = ".join([*column, value]))

    def packed(self, weights: Pointer, columns: Sequence[int]) -> list[str]:
        """Loads of a step's packed weights, for the vectors that start at these filters."""
        return [spell(self.step.load_weights, weights + column * self.step.k) for column in columns]

    def multiply(self, inputs: Pointer, pitch: int, weights: Sequence[str]) -> None:
        """One step. The rows' inputs lie `pitch` apart, and `weights` are loads, one for each column."""
        code, step = self.code, self.step
        columns = [code.let(step.weight_ctype, f"w{j}", load) for j, load in enumerate(weights)]
        for i, sums in enumerate(self.sums):
            x = code.let(step.input_ctype, "a", spell(step.load_inputs, inputs + i * pitch))
            for acc, w in zip(sums, columns):
                code.line(f"{acc} = {spell(step.accumulate, acc, x, w)}")


def prefetch_ahead(code: Function, pointer: Pointer, size: int) -> None:
    """Fetch the next `size` bytes at a variable into the cache, and move it past them."""
    for offset in range(0, size, ALIGNMENT):
        code.line(f"prefetch({pointer + offset})")
    code.advance(pointer, size)
