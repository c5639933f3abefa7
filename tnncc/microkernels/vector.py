"""What the microkernels that keep their sums in vector registers share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, ceil_div, round_up
from tnncc.ir.schedule import MOST_VECTORS, Gemm, reads_whole_rows
from tnncc.ir.types import DTYPES, Pair, Shape
from tnncc.microkernels.base import (
    CACHE_BYTES_PER_CYCLE,
    MOST_ROWS,
    Interleaved,
    Microkernel,
    Rates,
    Rows,
    Tile,
    Weights,
)

_LATENCY = 4  # of a multiply-add: a step can go no faster, however few accumulators it has
_PLANAR_CHANNELS = 4  # a kernel that loads inputs one by one reads this many planes as well as it reads pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorMicrokernel(Microkernel):
    input_ctype: str
    weight_ctype: str
    load_inputs: str  # a spelling, as are the next two
    load_weights: str
    multiply_add: str  # of sums, inputs and weights
    spare_registers: int = 0  # that it needs besides its operands

    @abstractmethod
    def registers(self, rows: int, vectors: int) -> int:
        """How many a tile of this shape needs."""

    @abstractmethod
    def emit(self, tile: "VectorTile", rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        """One turn of the reduction loop, over `count` inputs from each of `rows`. `weights` has each step's loads."""

    def fits(self, rows: int, vectors: int, registers: int) -> bool:
        return self.registers(rows, vectors) <= registers

    def tile_shapes(self, registers: int, extra_vectors: int = 0) -> Iterator[Pair]:
        for vectors in range(1, MOST_VECTORS + 1):
            for rows in range(1, MOST_ROWS + 1):
                if self.fits(rows, vectors + extra_vectors, registers):
                    yield rows, vectors

    def step_cycles(self, core: Rates, rows: int, vectors: int) -> float:
        multiply_count, load_count = self.instructions(rows, vectors)
        multiplies, loads = multiply_count / core.per_cycle[self.name], load_count / core.loads_per_cycle
        weights = vectors * self.lanes * self.depth * DTYPES[self.weights].itemsize / CACHE_BYTES_PER_CYCLE
        if core.in_order:  # loads take their turn, and a few hold up the multiplies after them as long as many do
            return max(multiplies, 2 * _LATENCY) + max(loads, _LATENCY)
        # The three never overlap perfectly, which is what favours a large, square tile.
        # Each row is also one more stream for the prefetcher and the cache's ways to keep up with.
        return max(multiplies, loads, weights, _LATENCY) + 0.1 * (loads + weights) + 0.3 + 0.1 * max(rows - 8, 0)

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        planar = self.takes_plain_matrices and weights[1] * groups <= _PLANAR_CHANNELS
        whole_rows = reads_whole_rows(weights, groups, dilation, self.depth)
        return Gemm(self.name, depth=self.depth, whole_rows=whole_rows, planar=planar)

    def start(self, code: Function, rows: int, vectors: int, length: Index, initial: Sequence[str] = ()) -> Tile:
        zeros = [Vectors(code, self.sums).constant(0)] * vectors
        return self.tile_class(length)(code, self, rows, initial or zeros)

    def tile_class(self, length: Index) -> type["VectorTile"]:
        return VectorTile

    def reduction_loop(self, inputs: Rows) -> Loop:
        """The loop over the inputs. It passes their end in mid-step, where the weights are zeros."""
        return Loop("k", round_up(inputs.length, self.depth), self.depth)

    def packed_loads(self, vectors: Sequence[Pointer]) -> list[str]:
        """The load of each register of a step's weights, given where each vector of filters starts."""
        return [spell(self.load_weights, start) for start in vectors]

    def _loaded_weights(self, code: Function, loads: Sequence[str]) -> list[str]:
        return [code.let(self.weight_ctype, f"w{j}", load) for j, load in enumerate(loads)]


class VectorTile(Tile):
    """Each vector of sums is a variable."""

    def __init__(self, code: Function, microkernel: VectorMicrokernel, rows: int, initial: Sequence[str]) -> None:
        self.code = code
        self.microkernel = microkernel
        self.rows = rows
        self.v = Vectors(code, microkernel.sums)
        self.sums = self._declare(rows, initial)

    def _declare(self, rows: int, initial: Sequence[str]) -> list[list[str]]:
        sums = [[self.code.declare(self.v.ctype, f"acc{i}_{j}") for j in range(len(initial))] for i in range(rows)]
        for column, value in zip(zip(*sums), initial):
            self.code.line(" = ".join([*column, value]))
        return sums

    def multiply(self, inputs: Rows, weights: Weights, interleaved: Interleaved | None = None) -> None:
        for (k,) in self.code.tiles([self.microkernel.reduction_loop(inputs)]):
            first = inputs.first + k.start * inputs.stride
            steps = [self._loads(weights, step) for step in range(ceil_div(k.size, self.microkernel.depth))]
            self.microkernel.emit(self, [first + row * inputs.pitch for row in range(self.rows)], k.size, steps)
            self.code.advance(weights.first, len(steps) * weights.pitch)
            if interleaved:
                interleaved(len(steps))

    def _loads(self, weights: Weights, step: int) -> list[str]:
        vectors = [weights.first + step * weights.pitch + start for start in weights.starts]
        if weights.counts:
            return list(map(self.v.load, vectors, weights.counts))
        return self.microkernel.packed_loads(vectors)

    def results(self) -> tuple[Vectors, list[list[str]]]:
        return self.v, self.sums
