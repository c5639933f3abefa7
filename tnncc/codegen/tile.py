"""The register tile at the heart of every matrix product."""

from collections.abc import Sequence

from tnncc.codegen.code import Function, total
from tnncc.codegen.vectors import Vectors, spell
from tnncc.targets.isa import DotStep

CACHE_LINE = 64


class Tile:
    """`rows` by `len(initial)` accumulators. Each step adds the outer product of inputs and weights to them."""

    def __init__(self, code: Function, v: Vectors, dot: DotStep, rows: int, initial: Sequence[str]) -> None:
        self.code, self.dot = code, dot
        ctype = v.floats if dot.inputs == "f32" else v.ints
        first = [code.let(ctype, f"acc0_{j}", value) for j, value in enumerate(initial)]
        self.sums = [first]
        for i in range(1, rows):
            self.sums.append([code.declare(ctype, f"acc{i}_{j}") for j in range(len(first))])
        if rows > 1:
            for column in zip(*self.sums):
                code.line(" = ".join(reversed(column)))

    def step(self, inputs: Sequence[str], weights: Sequence[str]) -> None:
        """`inputs` point at one for each row; `weights` are loads, one for each column."""
        code, dot = self.code, self.dot
        columns = [code.let(dot.weight_type, f"w{j}", load) for j, load in enumerate(weights)]
        for sums, pointer in zip(self.sums, inputs):
            x = code.let(dot.input_type, "a", spell(dot.load_input, pointer))
            for acc, w in zip(sums, columns):
                code.line(f"{acc} = {spell(dot.accumulate, acc, x, w)}")


def prefetch_ahead(code: Function, pointer: str, size: int) -> None:
    """Fetch the next `size` bytes at a `const char*` variable into the cache, and move it past them."""
    for offset in range(0, size, CACHE_LINE):
        code.line(f"prefetch({total(pointer, offset)})")
    code.line(f"{pointer} += {size}")
