"""Schedules: how a layer that multiplies is computed. Each names a microkernel, a register tile and a weight layout.

A schedule is the contract between the passes and the kernel. `select-kernels` makes it, and `choose-tiles` fills in
a convolution's sizes. A convolution's weights come in as [out, in / groups, height, width].
"""

import math
from typing import NamedTuple

import numpy as np

from tnncc.ir import winograd
from tnncc.ir.index import ceil_div, most, round_up
from tnncc.ir.needs import CHANNELS_LAST, ROW_MAJOR, Expansion, Need
from tnncc.ir.record import Record
from tnncc.ir.sizes import require
from tnncc.ir.types import ALIGNMENT, QUANTIZED, Array, DType, Pair, Shape

MOST_SIZE = 4096
MOST_VECTORS = 6  # across a register tile
LARGEST_PAIR = 128  # of two weights' sum: 255 times this fits in 16 bits
EXACT_IN_FLOAT32 = 1 << 24  # every integer up to this is
LONGEST_HALF_SUM = 384  # products; a longer sum is done in float32, or gathered there in parts


def _padded(array: Array, axis: int, multiple: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, widths) if widths[axis][1] else array


def reads_whole_rows(weights: Shape, groups: int, dilation: Pair, depth: int) -> bool:
    """Whether so few channels would leave steps part empty that a run should span a whole row of the kernel."""
    _, channels, _, width = weights
    return channels % depth != 0 and channels < 16 and width > 1 and groups == dilation[1] == 1


def partners(weights: Shape, groups: int, dilation: Pair) -> Array:
    """For each weight of a filter, the index of the one beside it in a step of four bytes, or else its own."""
    order = np.arange(math.prod(weights[1:])).reshape(1, *weights[1:])
    runs = Gemm(whole_rows=reads_whole_rows(weights, groups, dilation, 4)).as_runs(order)
    left, right = runs[:, :-1:2], runs[:, 1::2]
    found = np.arange(order.size)
    found[left], found[right] = right, left
    return found


class Schedule(Record):
    step: str = ""  # the name of one of the instruction set's microkernels

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = [value for value in vars(self).values() if type(value) is int]
        require(all(0 < size <= MOST_SIZE for size in sizes), f"a schedule's sizes must be between 1 and {MOST_SIZE}")


class ConvSchedule(Schedule):
    def packing(self, weights: Shape) -> Schedule:
        """What decides the order of the packed weights, apart from the width of a panel."""
        return self

    @property
    def panel(self) -> int:
        """How many filters are packed together."""
        return 1

    def multiplied_type(self, weights: DType) -> DType:
        """The type in which the kernel reads weights of this type."""
        return weights

    def packed_type(self, weights: DType) -> DType:
        return self.multiplied_type(weights)

    def bias_term(self, weights: Array) -> Array | int:
        """What each filter's bias must gain, for the way in which the kernel multiplies by these integer weights."""
        return 0

    def packed_shape(self, weights: Shape, groups: int) -> Shape:
        raise NotImplementedError

    def pack(self, weights: Array, groups: int) -> Array:
        raise NotImplementedError

    def unpack(self, packed: Array, weights: Shape, groups: int) -> Array:
        raise NotImplementedError

    def overshoot(self, result: Shape) -> Pair:
        """The most rows and columns that the kernel computes beyond the result, and then drops."""
        return (0, 0)

    def input_need(self, weights: Shape, itemsize: int) -> Need:
        return CHANNELS_LAST

    def weights_need(self, weights: Shape, dtype: DType) -> Need:
        return ROW_MAJOR

    def scratch(self, weights: Shape, itemsize: int) -> int:
        """In bytes, for each thread."""
        return 0

    @property
    def works_by_rows(self) -> bool:
        """Whether its items of work can go row by row, so that the kernel can be a stage of `strips`."""
        return False


class Gemm(ConvSchedule, name="gemm"):
    """Implicit im2col: a tile of `rows` pixels by `cols` filters stays in registers for the whole reduction.

    Packed as [groups, panels, steps, panel, depth]: a panel is `cols` filters, and each step multiplies `depth`
    input channels. Steps go by kernel row, kernel column and channel. Channels are padded to whole steps for each
    kernel cell or, with `whole_rows`, only once for each kernel row, which needs pixels with no gap between them.
    """

    rows: int = 1
    cols: int = 1
    depth: int = 1
    halved: int | None = None  # each vector of this many filters has the first half of a step, and then the second
    loaded: int = 1  # inputs that one load takes, if that is more than a step's
    whole_rows: bool = False
    planar: bool = False  # the input's channels may lie apart, as each is loaded by itself anyway
    weights_outer: bool = False  # one panel meets every pixel before the next does; otherwise the reverse
    band: int | None = None  # with `weights_outer`, every panel meets so many pixels before any meets the next ones
    sum_lanes: int | None = None  # this many filters of ones end each panel, to repay the weights' zero points
    by_rows: bool = False  # no tile spans two rows, as a stage of `strips` needs
    part: int | None = None  # a tile reads several panels of this many filters, which narrower variants share
    complements: bool = False  # for a negative weight, the kernel multiplies its magnitude by the input's complement

    @property
    def works_by_rows(self) -> bool:
        return not self.weights_outer

    @property
    def band_tiles(self) -> int | None:
        return self.band and ceil_div(self.band, self.rows)

    @property
    def may_overread(self) -> bool:
        """Whether `input_need` leaves room for a load of several steps at the end of a run."""
        return self.loaded > 1

    @property
    def chunk(self) -> int:
        """Each run is padded with zeros to a multiple of this."""
        return self.depth

    @property
    def panel(self) -> int:
        return self.part or self.cols

    @property
    def ones_apart(self) -> bool:
        """Narrow panels do not each end with the filters of ones. Those make a last panel of their own."""
        return bool(self.sum_lanes and self.part)

    def bias_term(self, weights: Array) -> Array | int:
        return -np.minimum(weights, 0).reshape(len(weights), -1).sum(1, np.int32) if self.complements else 0

    def packing(self, weights: Shape) -> Schedule:
        return Gemm(depth=self.depth, halved=self.halved, whole_rows=self.whole_rows, sum_lanes=self.sum_lanes)

    def input_need(self, weights: Shape, itemsize: int) -> Need:
        load = max(self.depth, self.loaded)
        overread = (load - 1) * itemsize if self.runs(weights)[1] % load else 0  # by the last load of joined runs
        return Need(None if self.planar else 1, gapless=self.whole_rows, overread=overread)

    def runs(self, weights: Shape) -> Pair:
        """How many runs of consecutive inputs one result reads, and how long each is."""
        _, channels, height, width = weights
        return (height, width * channels) if self.whole_rows else (height * width, channels)

    def as_runs(self, weights: Array) -> Array:
        """A row for each run of each filter."""
        return weights.transpose(0, 2, 3, 1).reshape(-1, self.runs(weights.shape)[1])

    def packed_shape(self, weights: Shape, groups: int) -> Shape:
        runs, length = self.runs(weights)
        panels, steps = ceil_div(weights[0] // groups, self.panel), runs * round_up(length, self.chunk) // self.depth
        if self.ones_apart:
            return (groups, panels + 1, steps, self.panel, self.depth)
        return (groups, panels, steps, self.panel + (self.sum_lanes or 0), self.depth)

    def pack(self, weights: Array, groups: int) -> Array:
        runs = self.runs(weights.shape)
        filters = self.as_runs(weights).reshape(groups, -1, *runs)
        panels = _padded(filters, 1, self.panel).reshape(groups, -1, self.panel, *runs)
        if self.ones_apart:
            panels = np.pad(panels, [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0)], constant_values=1)
        elif self.sum_lanes:
            panels = np.pad(panels, [(0, 0), (0, 0), (0, self.sum_lanes), (0, 0), (0, 0)], constant_values=1)
        steps = _padded(panels, 4, self.chunk).reshape(*panels.shape[:3], -1, self.depth)
        return self._regrouped(steps.swapaxes(2, 3), (self.halved, 2))

    def _regrouped(self, packed: Array, grid: tuple[int | None, int | None]) -> Array:
        """With `halved`, each vector is a grid of half steps, which this transposes."""
        cells = packed.reshape(-1, *grid, self.depth // 2).swapaxes(1, 2) if self.halved else packed  # type: ignore[arg-type]
        return np.ascontiguousarray(cells).reshape(packed.shape)

    def unpack(self, packed: Array, weights: Shape, groups: int) -> Array:
        filters, channels, height, width = weights
        runs, length = self.runs(weights)
        packed = self._regrouped(packed, (2, self.halved))
        rows = packed.swapaxes(2, 3)[:, :, : self.panel].reshape(groups, packed.shape[1] * self.panel, runs, -1)
        return rows[:, : filters // groups, :, :length].reshape(filters, height, width, channels).transpose(0, 3, 1, 2)


class AmxGemm(Gemm, name="amx"):
    """`gemm` in AMX's registers, which take `chunk` inputs at a time. A tile is two blocks of up to 16 pixels."""

    chunk: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.chunk % self.depth == 0, "a chunk must be whole steps")

    def packing(self, weights: Shape) -> Schedule:
        """That of vector kernels, unless its chunks need more padding than their steps do."""
        length = self.runs(weights)[1]
        is_padded_alike = round_up(length, self.chunk) == round_up(length, self.depth)
        return super().packing(weights) if is_padded_alike else self.replace(band=None)


class Depthwise(ConvSchedule, name="depthwise"):
    """A tile of `pixels` results for `lanes` channels, which loads each input once for each kernel row.

    Packed as [channel blocks, height / depth, width, lanes * depth], as `weights`.
    Integers may be multiplied as float32, while their sums are exact in it.
    """

    pixels: int = 1
    lanes: int = 1
    weights: DType = "f32"
    split_bias: bool = False  # an int32 bias is too large to start a float32 sum exactly, so it is added last
    depth: int = 1  # rows of the kernel that one step multiplies

    @property
    def works_by_rows(self) -> bool:
        return True

    def multiplied_type(self, weights: DType) -> DType:
        return self.weights

    def input_need(self, weights: Shape, itemsize: int) -> Need:
        return Need(1, overread=-weights[0] % self.lanes * itemsize if self.weights in QUANTIZED else 0)

    def packed_shape(self, weights: Shape, groups: int) -> Shape:
        channels, _, height, width = weights
        return (ceil_div(channels, self.lanes), ceil_div(height, self.depth), width, self.lanes * self.depth)

    def pack(self, weights: Array, groups: int) -> Array:
        blocks, steps, width, _ = shape = self.packed_shape(weights.shape, groups)
        padded = _padded(_padded(weights, 0, self.lanes), 2, self.depth)
        ordered = padded.reshape(blocks, self.lanes, steps, self.depth, width).transpose(0, 2, 4, 1, 3)
        return np.ascontiguousarray(ordered).reshape(shape)

    def unpack(self, packed: Array, weights: Shape, groups: int) -> Array:
        blocks, steps, width, _ = packed.shape
        ordered = packed.reshape(blocks, steps, width, self.lanes, self.depth).transpose(0, 3, 1, 4, 2)
        return ordered.reshape(-1, 1, steps * self.depth, width)[: weights[0], :, : weights[2]]


class WinogradScratch(NamedTuple):
    """A block's transformed inputs, and then their products: for each position, a row for each patch."""

    positions: int
    pitch: int  # of the inputs' rows, in elements, as are the strides
    input_stride: int  # between positions
    product_stride: int
    inputs_start: int  # in bytes. Before them is a line that says which block they are
    products_start: int
    size: int


class Winograd(ConvSchedule, name="winograd"):
    """Winograd's algorithm for patches of `patch` results, `block` patches at a time.

    Each position of a transformed patch is a matrix product over the channels, with a register tile of `rows` patches
    by `cols` filters. Packed as [panels, filter rows, filter columns, channels / depth, panel * depth], transformed.

    Bytes take the `exact` form: both operands become 16-bit integers, and the 32-bit sums may wrap, since the result
    is the direct sum times a known gain, modulo 2^32. bfloat16 is transformed in float32. Only the smallest
    transforms can bear being rounded again, so for the others it stays `widened`.

    Transformed weights are up to eight times as large. `compact` ones are packed alike but not transformed, which the
    runtime does when it loads them.
    """

    patch: Pair = (2, 2)
    rows: int = 1
    cols: int = 1
    block: int = 1
    stride: Pair = (1, 1)
    exact: bool = False
    depth: int = 1
    part: int | None = None  # as `Gemm` has it
    widened: bool = False
    sum_bytes: int = 4
    compact: bool = False

    @property
    def panel(self) -> int:
        return self.part or self.cols

    def packing(self, weights: Shape) -> Schedule:
        return Winograd(patch=self.patch, stride=self.stride, exact=self.exact, depth=self.depth)

    def transforms(self, weights: Shape) -> list[winograd.Transforms]:
        axes = list(zip(self.patch, weights[2:], self.stride))
        fits = all(min(axis) > 0 and axis[0] + ceil_div(*axis[1:]) - 1 <= winograd.MOST_POINTS for axis in axes)
        fits = fits and (not self.exact or set(axes) <= {(1, 1, 1), (2, 3, 1), (4, 3, 1)})
        require(fits, f"there is no Winograd transform for patches of {list(self.patch)} and weights {list(weights)}")
        return [winograd.whole_transforms(*axis[:2]) if self.exact else winograd.transforms(*axis) for axis in axes]

    def _filter_matrix(self, weights: Shape) -> Array:
        return np.kron(*(axis.filter for axis in self.transforms(weights)))

    def _packing_matrix(self, weights: Shape) -> Array:
        return np.eye(math.prod(weights[2:])) if self.compact else self._filter_matrix(weights)

    def multiplied_type(self, weights: DType) -> DType:
        return "i16" if self.exact else "f32" if self.widened else weights

    def packed_type(self, weights: DType) -> DType:
        return weights if self.compact else self.multiplied_type(weights)

    def packed_shape(self, weights: Shape, groups: int) -> Shape:
        require(groups == 1, "Winograd's kernel has no groups")
        panels, *sizes, steps, width = self._transformed_shape(weights)
        return (panels, *(weights[2:] if self.compact else sizes), steps, width)

    def _transformed_shape(self, weights: Shape) -> Shape:
        sizes = [len(axis.filter) for axis in self.transforms(weights)]
        return (ceil_div(weights[0], self.panel), *sizes, ceil_div(weights[1], self.depth), self.panel * self.depth)

    def weights_need(self, weights: Shape, dtype: DType) -> Need:
        if not self.compact:
            return ROW_MAJOR
        matrix = tuple(map(tuple, self._filter_matrix(weights).tolist()))
        expansion = Expansion(matrix, self._transformed_shape(weights), self.multiplied_type(dtype))
        return ROW_MAJOR._replace(expansion=expansion)

    def pack(self, weights: Array, groups: int) -> Array:
        matrix = self._packing_matrix(weights.shape)
        packed = np.empty(self.packed_shape(weights.shape, groups), weights.dtype)
        steps = _padded(_padded(weights, 0, self.panel), 1, self.depth)
        for panel, filters in zip(packed, steps.reshape(len(packed), self.panel, -1, self.depth, matrix.shape[1])):
            panel[...] = (matrix @ filters.transpose(3, 1, 0, 2).reshape(matrix.shape[1], -1)).reshape(panel.shape)
        return packed

    def unpack(self, packed: Array, weights: Shape, groups: int) -> Array:
        matrix = self._packing_matrix(weights)
        cells = np.linalg.pinv(matrix) @ packed.reshape(len(packed), len(matrix), -1)
        cells = np.rint(cells).astype(np.int8) if self.exact else cells.astype(packed.dtype)
        filters = cells.reshape(len(packed), matrix.shape[1], -1, self.panel, self.depth).transpose(0, 3, 2, 4, 1)
        return filters.reshape(len(packed) * self.panel, -1, *weights[2:])[: weights[0], : weights[1]]

    def overshoot(self, result: Shape) -> Pair:
        rows, columns = (min(most(-size % patch), patch - 1) for size, patch in zip(result[2:], self.patch))
        return rows, columns

    def scratch_layout(self, weights: Shape, itemsize: int) -> WinogradScratch:
        """Positions lie an odd number of cache lines apart, so that they do not share one cache set."""
        sizes = (itemsize, self.sum_bytes)
        positions = math.prod(len(axis.input) for axis in self.transforms(weights))
        pitch = round_up(weights[1], ALIGNMENT // sizes[0])
        inputs, products = (
            (ceil_div(self.block * row * size, ALIGNMENT) | 1) * ALIGNMENT
            for row, size in zip((pitch, self.cols), sizes)
        )
        starts = np.cumsum([ALIGNMENT, positions * inputs, positions * products]).tolist()
        return WinogradScratch(positions, pitch, inputs // sizes[0], products // sizes[1], *starts)

    def scratch(self, weights: Shape, itemsize: int) -> int:
        return self.scratch_layout(weights, itemsize).size


class MatrixTiles(Schedule, name="matrix_tiles"):
    """A product of two activations, in tiles of `rows` by `cols`."""

    rows: int = 1
    cols: int = 1
    copies_panel: bool = False  # a thread first packs `cols` columns of the right operand into its scratch
    chunk: int = 1  # that panel is padded to a multiple of so many rows. Above 1, the left operand is read in runs


class AttentionTiles(Schedule, name="attention_tiles"):
    """Both of attention's products have tiles of `queries` columns. Their rows are keys, and then features."""

    queries: int = 1
    keys: int = 1
    features: int = 1
    reads_runs: bool = False  # a step loads neighbouring elements of keys and values at once, and may pass their end
    chunk: int = 1  # the queries' features, and a block's keys, are padded to a multiple of this
    singly: int | None = None  # up to so many queries are taken one at a time, with a key in each lane
    block_keys: int = 96  # the keys whose scores are held at a time

    def panel_rows(self, depth: int, features: int) -> int:
        """Those in scratch memory for each `queries` queries: their own features, their sums, maximum and total."""
        return round_up(depth, self.chunk) + features + 2


class RecurrentTiles(Schedule, name="recurrent_tiles"):
    """A tile is `rows` of the batch by all the gates of `units` units, so that their cell needs no other tile.

    With a `layout`, the weights are packed in it, with a panel for each tile. Otherwise they are read as they are.
    """

    rows: int = 1
    units: int = 1
    layout: Gemm | None = None

    def packed_shape(self, weights: Shape) -> Shape:
        assert self.layout
        filters, size = weights
        return self.layout.packed_shape((filters // size * round_up(size, self.units), size, 1, 1), 1)

    def pack(self, weights: Array) -> Array:
        """From [gates * size, size]."""
        assert self.layout
        size = weights.shape[1]
        gates = _padded(weights.reshape(-1, size, size), 1, self.units)
        panels = gates.reshape(len(gates), -1, self.units, size).swapaxes(0, 1)
        return self.layout.pack(panels.reshape(-1, size, 1, 1), 1)

    def unpack(self, packed: Array, weights: Shape) -> Array:
        assert self.layout
        filters, size = weights
        gates = filters // size
        panels = self.layout.unpack(packed, (gates * round_up(size, self.units), size, 1, 1), 1)
        by_gate = panels.reshape(-1, gates, self.units, size).swapaxes(0, 1).reshape(gates, -1, size)
        return by_gate[:, :size].reshape(weights)
