"""What a microkernel is. The loops around it, for convolution, attention and the rest, are the same for all.

A microkernel keeps a tile of sums in registers: some rows, such as pixels, by some vectors of `lanes` filters. Each
step of the reduction adds `depth` products to every sum.

    inputs   [rows, length]       read in place, each row through its own pointer
    weights  [length / depth, filters, depth]   packed ahead of time, unless `weight_layout` says otherwise
    sums     [rows, filters]
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index
from tnncc.ir.schedule import Gemm
from tnncc.ir.types import Array, DType, Pair, Shape

MOST_ROWS = 14  # of a tile in vector registers
CACHE_BYTES_PER_CYCLE = 32

# Emits other work at the end of a turn of the reduction loop, given the number of steps in that turn.
Interleaved = Callable[[int], None]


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


class Weights(NamedTuple):
    """A tile's weights."""

    first: Pointer  # a variable, which the tile moves past each step that it has done
    pitch: Index  # elements between steps
    starts: Sequence[Index]  # of each vector, within a step
    counts: Sequence[int] | None = None  # the filters in each vector, if they are a plain matrix's and not packed


@dataclass(frozen=True, eq=False, kw_only=True)
class Microkernel(ABC):
    name: str  # schedules and cores refer to it by this
    inputs: DType
    weights: DType
    sums: DType
    lanes: int  # filters in a vector of sums
    depth: int = 1  # products that a step adds to each sum
    interleave: str = "{0}"  # a spelling: one step's weights, from a vector of float32 for each of its products
    pays_with: tuple[str, ...] = ()  # features without which it runs, but slower than a plainer instruction set

    # Legal tiles, and their cost

    @abstractmethod
    def fits(self, rows: int, vectors: int, registers: int) -> bool:
        """Whether it can hold a tile of this shape, on a CPU with so many vector registers."""

    @abstractmethod
    def tile_shapes(self, registers: int, extra_vectors: int = 0) -> Iterator[Pair]:
        """The rows and vectors of each tile that is worth trying, and that fits if it is wider by `extra_vectors`."""

    @abstractmethod
    def step_cycles(self, core: Rates, rows: int, vectors: int) -> float: ...

    def instructions(self, rows: int, vectors: int) -> tuple[int, float]:
        """The multiplies and the loads in one step of a tile. A multiply makes `products_per_multiply` products."""
        return rows * vectors, rows + vectors

    @property
    def products_per_multiply(self) -> int:
        return self.lanes * self.depth

    # What it asks of its operands

    @property
    def takes_plain_matrices(self) -> bool:
        """Whether inputs may lie at any stride, and weights may be the unpacked rows of a matrix."""
        return self.depth == 1

    @property
    def chunk(self) -> int:
        """Each run of weights must be padded with zeros to a multiple of so many inputs."""
        return self.depth

    @abstractmethod
    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> Gemm:
        """How it reads a convolution's weights and inputs. The schedule has no tile yet."""

    def is_exact(self, weights: Array, groups: int = 1, dilation: Pair = (1, 1)) -> bool:
        """Whether no input can make a step with these weights saturate."""
        return True

    # The inner loop

    def configured(self, code: Function, rows: Index, chunk: int | None = None) -> Self:
        """Call it once, at the top of a kernel whose tiles have up to so many rows, and use what it returns.

        `chunk` is that of the weights' layout, if they were packed ahead of time.
        """
        return self

    @abstractmethod
    def start(self, code: Function, rows: int, vectors: int, length: Index, initial: Sequence[str] = ()) -> "Tile":
        """Each row's sums start as the vectors `initial`, or else as zeros. They will get `length` products in all."""

    def packed(
        self, first: Pointer, width: Index, columns: Iterable[Index], panel: int | None = None, panel_pitch: int = 0
    ) -> Weights:
        """Packed weights with `width` filters in a step, of which a tile takes the vectors that start at `columns`.

        They may be in several panels of `panel` filters, which lie `panel_pitch` elements apart.
        """
        places = ((column // panel, column % panel) if panel else (0, column) for column in columns)
        return Weights(first, width * self.depth, [index * panel_pitch + start * self.depth for index, start in places])


class Tile(ABC):
    """A microkernel's sums, while a kernel is being written."""

    @abstractmethod
    def multiply(self, inputs: Rows, weights: Weights, interleaved: Interleaved | None = None) -> None:
        """Add the products of a run of inputs."""

    def end_run(self, loop_products: int) -> None:  # noqa: B027  (most tiles need nothing here)
        """Call it after each run in a loop of runs, with the number of products in that whole loop."""

    def end_runs(self) -> None:  # noqa: B027
        """Call it after such a loop, or after a run that stands alone."""

    @abstractmethod
    def results(self) -> tuple[Vectors, list[list[str]]]:
        """The registers' type, and each row's sums."""

    def store_rows(self, first: Pointer, pitch: Index) -> None:
        """Store the sums as they are, in rows that lie `pitch` elements apart."""
        v, rows = self.results()
        for i, sums in enumerate(rows):
            v.store(first + i * pitch, sums, len(sums) * v.lanes)
