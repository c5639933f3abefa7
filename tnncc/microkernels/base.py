"""What a microkernel is. The loops around it, for convolution, attention and the rest, are the same for all.

A microkernel keeps a tile of sums in registers: some rows, such as pixels, by some vectors of `lanes` filters. Each
step of the reduction adds `depth` products to every sum.

    inputs   [rows, length]       read in place, each row through its own pointer
    weights  [length / depth, filters, depth]   packed ahead of time, unless `weight_layout` says otherwise
    sums     [rows, filters]
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, round_up
from tnncc.ir.schedule import MOST_VECTORS, Gemm, reads_whole_rows
from tnncc.ir.types import DTYPES, Array, DType, Pair, Shape

MOST_ROWS = 14
CACHE_BYTES_PER_CYCLE = 32
_LATENCY = 4  # of a multiply-add: a step can go no faster, however few accumulators it has
_PLANAR_CHANNELS = 4  # a kernel that loads inputs one by one reads this many planes as well as it reads pixels

# Given how many inputs into a turn of the loop a step starts, the load of each of its registers of weights.
WeightLoads = Callable[[int], list[str]]


class Rates(Protocol):
    """What a microkernel's cost depends on. `targets.isa.Core` describes each."""

    @property
    def per_cycle(self) -> Mapping[str, float]: ...
    @property
    def loads_per_cycle(self) -> float: ...
    @property
    def in_order(self) -> bool: ...


class Rows(NamedTuple):
    """A tile's inputs."""

    first: Pointer
    pitch: Index  # elements between rows
    length: Index
    stride: Index = 1  # between the elements of a row
    may_overread: bool = False  # whether a load may pass the end of a row by more than a step does


@dataclass(frozen=True, eq=False, kw_only=True)
class Microkernel(ABC):
    name: str  # schedules and cores refer to it by this
    inputs: DType
    weights: DType
    sums: DType
    lanes: int  # filters in a vector of sums
    depth: int = 1  # products that a step adds to each sum
    input_ctype: str
    weight_ctype: str
    load_inputs: str  # a spelling, as are the next two
    load_weights: str
    multiply_add: str  # of sums, inputs and weights
    spare_registers: int = 0  # that it needs besides its operands

    # Legal tiles, and their cost

    @abstractmethod
    def registers(self, rows: int, vectors: int) -> int:
        """How many a tile of this shape needs."""

    def tile_shapes(self, registers: int, extra_vectors: int = 0) -> Iterator[Pair]:
        """The rows and vectors of each tile that fits, even if it is wider by `extra_vectors`."""
        for vectors in range(1, MOST_VECTORS + 1):
            for rows in range(1, MOST_ROWS + 1):
                if self.registers(rows, vectors + extra_vectors) <= registers:
                    yield rows, vectors

    def instructions(self, rows: int, vectors: int) -> tuple[int, float]:
        """The multiplies and the loads in one step of a tile."""
        return rows * vectors, rows + vectors

    def step_cycles(self, core: Rates, rows: int, vectors: int) -> float:
        multiply_count, load_count = self.instructions(rows, vectors)
        multiplies, loads = multiply_count / core.per_cycle[self.name], load_count / core.loads_per_cycle
        weights = vectors * self.lanes * self.depth * DTYPES[self.weights].itemsize / CACHE_BYTES_PER_CYCLE
        if core.in_order:  # loads take their turn, and a few hold up the multiplies after them as long as many do
            return max(multiplies, 2 * _LATENCY) + max(loads, _LATENCY)
        # The three never overlap perfectly, which is what favours a large, square tile.
        # Each row is also one more stream for the prefetcher and the cache's ways to keep up with.
        return max(multiplies, loads, weights, _LATENCY) + 0.1 * (loads + weights) + 0.3 + 0.1 * max(rows - 8, 0)

    @property
    def products_per_multiply(self) -> int:
        return self.lanes * self.depth

    # What it asks of its operands

    @property
    def takes_plain_matrices(self) -> bool:
        """Whether inputs may lie at any stride, and weights may be the unpacked rows of a matrix."""
        return self.depth == 1

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        """How it reads a convolution's weights and inputs. The schedule has no tile yet."""
        planar = self.takes_plain_matrices and weights[1] * groups <= _PLANAR_CHANNELS
        whole_rows = reads_whole_rows(weights, groups, dilation, self.depth)
        return Gemm(self.name, depth=self.depth, whole_rows=whole_rows, planar=planar)

    def is_exact(self, weights: Array, groups: int = 1, dilation: Pair = (1, 1)) -> bool:
        """Whether no input can make a step with these weights saturate."""
        return True

    # The inner loop

    def start(self, code: Function, rows: int, initial: Sequence[str], length: Index) -> "Tile":
        """Each row's sums start as the vectors `initial`, and will get `length` products in all."""
        return Tile(code, self, rows, initial)

    def reduction_loop(self, inputs: Rows, length: Index) -> Loop:
        """The loop over `length` of the inputs. It passes their end in mid-step, where the weights are zeros."""
        return Loop("k", round_up(length, self.depth), self.depth)

    @abstractmethod
    def emit(self, tile: "Tile", rows: Sequence[Pointer], count: int, weights: Sequence[Sequence[str]]) -> None:
        """One turn of that loop, over `count` inputs from each of `rows`. `weights` has the loads of each step."""

    def packed_loads(
        self, weights: Pointer, columns: Sequence[int], panel: int | None = None, pitch: int = 0
    ) -> list[str]:
        """The loads of a step's packed weights, for the vectors that start at these filters.

        The weights may be in several panels of `panel` filters, which lie `pitch` apart.
        """
        places = (divmod(column, panel) if panel else (0, column) for column in columns)
        return [spell(self.load_weights, weights + index * pitch + start * self.depth) for index, start in places]

    def as_weights(self, floats: Sequence[str]) -> str:
        """A register of weights that is made at run time, from a vector of float32 for each product of a step."""
        (only,) = floats
        return only

    def _loaded_weights(self, code: Function, loads: Sequence[str]) -> list[str]:
        return [code.let(self.weight_ctype, f"w{j}", load) for j, load in enumerate(loads)]


class Tile:
    """A microkernel's sums, while a kernel is being written."""

    def __init__(self, code: Function, microkernel: Microkernel, rows: int, initial: Sequence[str]) -> None:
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

    def multiply(self, inputs: Rows, weights: WeightLoads) -> Iterator[int]:
        """Add the products of a run of inputs.

        At the end of each turn of the loop it yields the number of steps, for the caller to move its weights on.
        """
        return self._multiply_part(inputs, 0, inputs.length, weights)

    def _multiply_part(self, inputs: Rows, start: Index, length: Index, weights: WeightLoads) -> Iterator[int]:
        for (k,) in self.code.tiles([self.microkernel.reduction_loop(inputs, length)]):
            first = inputs.first + (start + k.start) * inputs.stride
            steps = [weights(offset) for offset in range(0, k.size, self.microkernel.depth)]
            self.microkernel.emit(self, [first + row * inputs.pitch for row in range(self.rows)], k.size, steps)
            yield len(steps)

    def end_run(self, loop_products: int) -> None:
        """Call it after each run in a loop of runs, with the number of products in that whole loop."""

    def end_runs(self) -> None:
        """Call it after such a loop, or after a run that stands alone."""

    def results(self) -> tuple[Vectors, list[list[str]]]:
        """The registers' type, and each row's sums."""
        return self.v, self.sums
