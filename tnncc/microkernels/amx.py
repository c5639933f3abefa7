"""The microkernel for Intel's AMX, whose eight registers each hold a matrix of up to 16 rows of 64 bytes.

One instruction multiplies a block of inputs, which is up to 16 rows by a `chunk` of each, by one vector of filters.
Registers 0 to 3 hold the sums, 4 and 5 the inputs of up to two blocks, and 6 and 7 take turns with the weights. So a
tile is two blocks by two vectors, or one block by up to four. The weights are packed as they are for VNNI.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, ceil_div, is_symbolic, minimum, round_up, surely
from tnncc.ir.schedule import AmxGemm
from tnncc.ir.types import DTYPES, FLOATS, Pair, Shape
from tnncc.microkernels.base import CACHE_BYTES_PER_CYCLE, Interleaved, Microkernel, Rates, Rows, Tile, Weights

BLOCK_ROWS = 16
ROW_BYTES = 64
_SUM_REGISTERS = 4
_FIRST_INPUTS, _FIRST_WEIGHTS = 4, 6

Operand = Literal["inputs", "weights"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Amx(Microkernel):
    """`name` is its instruction (tdpbusd, tdpbf16ps). `configured` sets the last two fields for one kernel."""

    block_rows: Index = BLOCK_ROWS
    own_chunk: int | None = None

    @property
    def itemsize(self) -> int:
        return DTYPES[self.inputs].itemsize

    @property
    def chunk(self) -> int:
        return self.own_chunk or ROW_BYTES // self.itemsize

    @property
    def zero_cancels(self) -> bool:
        """Whether it may read past a run, where the weights are 0. Among floats, a NaN could lie there."""
        return self.inputs not in FLOATS

    def fits(self, rows: int, vectors: int, registers: int) -> bool:
        blocks = ceil_div(rows, BLOCK_ROWS)
        return blocks <= 2 and blocks * vectors <= _SUM_REGISTERS

    def tile_shapes(self, registers: int, extra_vectors: int = 0) -> Iterator[Pair]:
        for vectors in range(1, 3 - extra_vectors):
            for rows in (*range(1, BLOCK_ROWS + 1), 2 * BLOCK_ROWS):
                yield rows, vectors

    def step_cycles(self, core: Rates, rows: int, vectors: int) -> float:
        """A short block takes as long as a whole one. Both operands come from the second-level cache."""
        multiplies = round_up(rows, BLOCK_ROWS) * vectors / core.per_cycle[self.name]
        loaded_bytes = (rows + vectors * self.lanes) * self.depth * self.itemsize
        return max(multiplies, loaded_bytes / CACHE_BYTES_PER_CYCLE)

    def weight_layout(self, weights: Shape, groups: int = 1, dilation: Pair = (1, 1)) -> AmxGemm:
        """A run is cut into the fewest equal chunks."""
        _, channels, _, width = weights
        whole_rows = channels % self.chunk != 0 and width > 1 and groups == dilation[1] == 1
        length = channels * width if whole_rows else channels
        chunk = round_up(ceil_div(length, ceil_div(length, self.chunk)), self.depth)
        loaded = chunk if self.zero_cancels else 1
        return AmxGemm(self.name, depth=self.depth, loaded=loaded, whole_rows=whole_rows, chunk=chunk)

    def configured(self, code: Function, rows: Index, chunk: int | None = None) -> Self:
        """Other code on this thread may have changed the registers' shapes, so every kernel sets them."""
        own = replace(self, block_rows=minimum(rows, BLOCK_ROWS), own_chunk=chunk)
        code.line(f"shape_tiles({own.block_rows}, {own.chunk * own.itemsize})")
        return own

    def start(self, code: Function, rows: int, vectors: int, length: Index, initial: Sequence[str] = ()) -> Tile:
        assert not initial, "a register of sums can only start from zeros"
        return AmxTile(code, self, [min(rows - first, BLOCK_ROWS) for first in range(0, rows, BLOCK_ROWS)], vectors)


class AmxTile(Tile):
    """`blocks` has the rows of each. The operand that is `streamed` is read once, and so need not stay in the cache."""

    def __init__(
        self,
        code: Function,
        microkernel: Amx,
        blocks: Sequence[Index],
        vectors: int,
        streamed: Operand | None = None,
    ) -> None:
        self.code = code
        self.microkernel = microkernel
        self.blocks = blocks
        self.vectors = vectors
        self.streamed = streamed
        self.stored = StoredSums(code, microkernel, vectors)
        self._sums = [[2 * block + j for j in range(vectors)] for block in range(len(blocks))]
        for registers in self._sums:
            for register in registers:
                code.line(f"tile_zero({register})")

    def multiply(self, inputs: Rows, weights: Weights, interleaved: Interleaved | None = None) -> None:
        firsts = [inputs.first + block * BLOCK_ROWS * inputs.pitch for block in range(len(self.blocks))]
        self.multiply_blocks(firsts, inputs, weights, interleaved)

    def multiply_blocks(
        self, firsts: Sequence[Pointer], inputs: Rows, weights: Weights, interleaved: Interleaved | None = None
    ) -> None:
        """As `multiply`, where each block starts at a place of its own."""
        code, chunk = self.code, self.microkernel.chunk

        def turn(start: Index, count: Index) -> None:
            self._multiply_chunk([first + start for first in firsts], inputs.pitch, count, weights)
            steps = chunk // self.microkernel.depth
            code.advance(weights.first, steps * weights.pitch)
            if interleaved:
                interleaved(steps)

        overreads = inputs.may_overread and self.microkernel.zero_cancels
        rest = 0 if overreads else inputs.length % chunk
        if whole := inputs.length - rest:
            with code.loop("k", whole, step=chunk) as k:
                turn(k, chunk)
        if is_symbolic(rest):
            with code.block(f"if {rest} > 0"):
                turn(whole, rest)
        elif rest:
            turn(whole, rest)

    def _multiply_chunk(self, firsts: Sequence[Pointer], pitch: Index, count: Index, weights: Weights) -> None:
        """Each load comes just before the first multiply that needs it."""
        code = self.code
        load_inputs, load_weights = (
            "tile_stream" if self.streamed == each else "tile_load" for each in ("inputs", "weights")
        )
        sources = [self._whole_block(block, first, pitch, count) for block, first in enumerate(firsts)]
        for j, start in enumerate(weights.starts):
            w = _FIRST_WEIGHTS + j % 2
            code.line(f"{load_weights}({w}, {weights.first + start}, {weights.pitch * weights.first.itemsize})")
            for block, (source, pitch_bytes) in enumerate(sources):
                if j == 0:
                    code.line(f"{load_inputs}({_FIRST_INPUTS + block}, {source}, {pitch_bytes})")
                code.line(f"{self.microkernel.name}({self._sums[block][j]}, {_FIRST_INPUTS + block}, {w})")

    def _whole_block(self, block: int, first: Pointer, pitch: Index, count: Index) -> tuple[object, Index]:
        """Where to load a block from, and at what pitch in bytes.

        A register loads all its rows whole. So a block that is short or narrow is first copied. Its rows are padded
        with zeros. The rows that it lacks may hold anything, as their sums are dropped.
        """
        microkernel, rows, itemsize = self.microkernel, self.blocks[block], first.itemsize
        if surely(rows >= microkernel.block_rows) and count == microkernel.chunk:
            return first, pitch * itemsize
        copy = self.code.array(
            self.stored.v.ctype, f"padded{block}", BLOCK_ROWS * ROW_BYTES // self.stored.vector_bytes
        )
        self.code.line(f"pad_rows({copy}, {first}, {pitch * itemsize}, {rows}, {count * itemsize})")
        return copy, ROW_BYTES

    def store(self) -> None:
        """Write the sums to `stored`, since only from memory can they reach the vector registers."""
        for j in range(self.vectors):
            for block, registers in enumerate(self._sums):
                place = f"&{self.stored.vector(block, 0, j)}"
                self.code.line(f"tile_store({registers[j]}, {place}, {self.stored.pitch * self.stored.vector_bytes})")

    def store_rows(self, first: Pointer, pitch: Index) -> None:
        if any(rows != self.microkernel.block_rows for rows in self.blocks):  # a register stores all its rows
            super().store_rows(first, pitch)
            return
        for j in range(self.vectors):
            for block, registers in enumerate(self._sums):
                place = first + block * BLOCK_ROWS * pitch + j * self.microkernel.lanes
                self.code.line(f"tile_store({registers[j]}, {place}, {pitch * first.itemsize})")

    def results(self) -> tuple[Vectors, list[list[str]]]:
        self.store()
        rows = [(block, row) for block, count in enumerate(self.blocks) for row in range(count)]
        return self.stored.v, [[self.stored.vector(*row, j) for j in range(self.vectors)] for row in rows]


class StoredSums:
    """The array in which a kernel's tiles leave their sums."""

    def __init__(self, code: Function, microkernel: Amx, vectors: int) -> None:
        self.v = Vectors(code, microkernel.sums)
        self.vector_bytes = self.v.lanes * DTYPES[microkernel.sums].itemsize
        self.pitch = max(vectors, 2)  # in vectors
        self._name = code.array(self.v.ctype, "tile_sums", _SUM_REGISTERS * BLOCK_ROWS)

    def vector(self, block: int, row: Index, j: int) -> str:
        return f"{self._name}[{(block * BLOCK_ROWS + row) * self.pitch + j}]"
