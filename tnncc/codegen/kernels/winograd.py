"""Winograd convolution: transform a block of patches, multiply at each position, transform back."""

from collections.abc import Sequence

from tnncc.codegen.emit.functions import INDEX, Function, Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.epilogue import Epilogue, window_origins
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.prefetch import Lookahead
from tnncc.codegen.kernels.winograd_transforms import transformed
from tnncc.ir.index import Index, ceil_div, is_symbolic, maximum, minimum, round_up, variable
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Winograd
from tnncc.ir.sizes import sizes_in
from tnncc.ir.types import DTYPES
from tnncc.microkernels.base import Rows


@generates(Winograd)
def winograd(
    code: Kernel, op: PackedConv, y: MemRef, x: MemRef, weights: MemRef, bias: MemRef, *extras: MemRef
) -> None:
    """Each item of work is one block of patches by one panel of filters.

    A thread keeps a block's transformed input in its scratch for as long as its items stay in that block. So small
    layers split by patches and large ones by filters, with no barrier between the three stages.
    """
    scratch, resumed = code.scratch()
    stages = _Stages(code, op, scratch, Epilogue(code, op.conv.epilogue, y, extras))
    block, patches = stages.schedule.block, y.shape[0] * stages.grid[0] * stages.grid[1]
    code.summary += f", kernel {list(op.weights[2:])}, in patches of {list(stages.schedule.patch)}"
    held = code.pointer("transformed", scratch.cast("i32"))[0]  # the block's first patch
    with code.block(f"if not {resumed}"):
        code.line(f"{held} = -1")
    loops = [Loop("block", ceil_div(patches, block)), Loop("filter", op.weights[0], stages.schedule.cols)]
    if is_symbolic(patches):  # the blocks are evened out, in whole tiles
        rows = stages.schedule.rows
        block = code.index("even_block", ceil_div(ceil_div(patches, rows), maximum(loops[0].extent, 1)) * rows)
    for index, panel in code.shared(loops):
        first = code.index("first", index.start * block)
        count = code.index("count", minimum(block, patches - first))
        with code.block(f"if {held} != {first}"):
            code.line(f"{held} = {first}")
            stages.transform_inputs(x, first, count)
        stages.multiply(weights, panel, count)
        stages.transform_products(bias, panel, first, count)


class _Stages:
    """The three stages, over a thread's scratch. Both of its buffers have a matrix for each position of a patch.

    inputs    [positions, patches of the block, channels]
    products  [positions, patches of the block, filters of the panel]
    """

    def __init__(self, code: Kernel, op: PackedConv, scratch: Pointer, epilogue: Epilogue) -> None:
        assert isinstance(op.schedule, Winograd)
        self.code = code
        self.op = op
        self.schedule = op.schedule
        self.epilogue = epilogue
        self.microkernel = code.core.isa.microkernel(op.schedule.step)
        self.layout = op.schedule.scratch_layout(op.weights, DTYPES[self.microkernel.inputs].itemsize)
        self.down, self.across = op.schedule.transforms(op.weights)
        self.result = epilogue.tensors[0].shape
        self.grid = [ceil_div(size, patch) for size, patch in zip(self.result[2:], op.schedule.patch)]
        self.inputs = code.pointer("inputs", (scratch + self.layout.inputs_start).cast(self.microkernel.inputs))
        self.products = code.pointer("products", (scratch + self.layout.products_start).cast(self.microkernel.sums))

    def _locate(self, patch: Index) -> tuple[Index, Index, Index]:
        """The image, row and column of a patch's first result."""
        (rows, columns), (height, width), index = self.grid, self.schedule.patch, self.code.index
        image = index("image", patch // (rows * columns))
        return image, index("top", patch // columns % rows * height), index("left", patch % columns * width)

    def transform_inputs(self, x: MemRef, first: Index, count: Index) -> None:
        """The first stage, for `count` patches from `first`."""
        origins = window_origins(self.op.conv.window(self.op.weights), x, self.result)
        with self.code.loop("patch", count) as patch:
            image, top, left = self._locate(first + patch)
            target = self.inputs + patch * self.layout.pitch
            function = self._input_function(x)
            self.code.line(self.code.call(function, *function.sizes, origins.at(image, 0, top, left), target))

    def _input_function(self, x: MemRef) -> Function:
        code = Function(self.code.library, "winograd_input")
        code.summary = "Transforms one patch of the input."
        v = Vectors(code, self.code.core.isa.held_as(self.microkernel.inputs))
        code.takes_sizes(sizes_in(x.strides[1:]))
        x, inputs = x.moved_to(code.pointer_parameter("x", x.pointer)), code.pointer_parameter("inputs", self.inputs)
        rows, height = self.down.input.shape
        positions, width = self.across.input.shape
        stride = self.layout.input_stride
        half = code.array(v.ctype, "half", rows * width)
        for (channel,) in code.tiles([Loop("channel", x.shape[1], v.lanes)]):
            with code.loop("j", width) as j:
                cells = [v.load(x.at(0, channel, i, j), channel.size) for i in range(height)]
                for i, value in enumerate(transformed(v, self.down.input, cells)):
                    code.line(f"{half}[{j + i * width}] = {value}")
            with code.loop("i", rows) as row:
                cells = [f"{half}[{row * width + k}]" for k in range(width)]
                for k, value in enumerate(transformed(v, self.across.input, cells)):
                    v.store(inputs + channel.start + (row * positions + k) * stride, [value], v.lanes)
        return code

    def multiply(self, weights: MemRef, panel: Span, count: Index) -> None:
        """The second stage: a matrix product at each position."""
        code, layout, rows = self.code, self.layout, self.schedule.rows
        w = weights.moved_to(code.pointer("w", weights.at(panel.start // self.schedule.panel)))
        with code.loop("i", len(self.down.uses)) as i, code.loop("j", len(self.across.uses)) as j:
            position = code.index("position", i * len(self.across.uses) + j)
            matrix = w.at(0, _use(i, self.down.uses), _use(j, self.across.uses))
            inputs = self.inputs + position * layout.input_stride
            products = self.products + position * layout.product_stride
            function = self._multiply_function(w.pointer, panel.size, w.strides[0])
            code.line(code.call(function, inputs, matrix, products, (count + rows - 1) // rows))

    def _multiply_function(self, w: Pointer, filters: int, panel_stride: int) -> Function:
        code = Function(self.code.library, "winograd_multiply")
        code.summary = "Multiplies at one position, and meanwhile fetches the next one's weights."
        inputs, weights, products = map(
            code.pointer_parameter, ("inputs", "weights", "products"), (self.inputs, w, self.products)
        )
        v, channels = Vectors(code, self.microkernel.sums), self.op.weights[1]
        rows, cols = self.schedule.rows, self.schedule.cols
        columns = range(0, filters, v.lanes)
        part, pitch = self.schedule.part, self.schedule.panel
        streams = [index * panel_stride * weights.itemsize for index in range(ceil_div(filters, pitch))]
        ahead = code.pointer("ahead", (weights + round_up(channels, self.microkernel.depth) * pitch).cast("u8"))
        tiles = variable(code.parameter(INDEX, "tiles"))
        usual = tiles if is_symbolic(*self.result) else self.schedule.block // rows
        lookahead = Lookahead.of(code, weights.itemsize * self.microkernel.depth * pitch, usual, streams)
        with code.loop("tile", tiles):
            tile = self.microkernel.start(code, rows, len(columns), channels)
            w = code.pointer("w", weights)
            patches = Rows(inputs, self.layout.pitch, channels, may_overread=True)
            packed = self.microkernel.packed(w, pitch, columns, part, panel_stride)
            tile.multiply(patches, packed, lambda steps: lookahead.fetch(code, ahead, steps))
            tile.end_runs()
            held, results = tile.results()
            for i, sums in enumerate(results):
                held.store(products + i * cols, sums, len(columns) * v.lanes)
            code.advance(inputs, rows * self.layout.pitch)
            code.advance(products, rows * cols)
        return code

    def transform_products(self, bias: MemRef, panel: Span, first: Index, count: Index) -> None:
        """The last stage: transform down the columns and then along the rows, and finish each row of results."""
        code, v, stride = self.code, Vectors(self.code, self.microkernel.sums), self.layout.product_stride
        height, positions = self.schedule.patch[0], len(self.across.input)
        half = code.array(v.ctype, "half", height * positions)
        with code.loop("patch", count) as patch:
            image, top, left = self._locate(first + patch)
            for (lanes,) in code.tiles([Loop("lane_", panel.size, v.lanes)]):
                channel = code.index("channel", panel.start + lanes.start)
                sums = code.pointer("sums", self.products + patch * self.schedule.cols + lanes.start)
                with code.loop("j", positions) as j:
                    cells = [
                        v.load(sums + (j + k) * stride, v.lanes) for k in range(0, self.layout.positions, positions)
                    ]
                    for k, value in enumerate(transformed(v, self.down.output, cells)):
                        code.line(f"{half}[{j + k * positions}] = {value}")
                shift = v.let("shift", v.load(bias.at(channel), lanes.size))
                with code.loop("i", minimum(height, self.result[2] - top) if self.result[2] % height else height) as i:
                    cells = [f"{half}[{i * positions + k}]" for k in range(positions)]
                    results = (self._without_gain(v, value) for value in transformed(v, self.across.output, cells))
                    pixels = [[v("add", value, shift)] for value in results]
                    self._finish_row(v, pixels, lanes.size, (image, channel, top + i, left))

    def _without_gain(self, v: Vectors, value: str) -> str:
        """Modulo 2^32, the gain's odd factor has an inverse. A shift then takes off its power of two."""
        gain = self.down.gain * self.across.gain
        power = gain & -gain
        if gain > power:
            value = v("mul", value, v.constant(pow(gain // power, -1, 1 << 32)))
        return v("shift_right", value, power.bit_length() - 1) if power > 1 else value

    def _finish_row(self, v: Vectors, pixels: list[list[str]], channels: int, place: Sequence[Index]) -> None:
        """The last patch of a row may reach beyond the result."""
        (*row, left), width = place, self.result[3]
        self.epilogue.locate_row(*place)
        if not (rest := width % len(pixels)):
            return self.epilogue.finish(v, pixels, channels)
        with self.code.block(f"if {left} <= {width - len(pixels)}"):
            self.epilogue.finish(v, pixels, channels)
        with self.code.block("else"):
            if not is_symbolic(rest):
                return self.epilogue.finish(v, pixels[:rest], channels)
            last = self.code.array(v.ctype, "last", len(pixels))
            for index, (value,) in enumerate(pixels[:-1]):
                self.code.line(f"{last}[{index}] = {value}")
            with self.code.loop("k", width - left) as k:
                self.epilogue.locate_row(*row, left + k)
                self.epilogue.finish(v, [[f"{last}[{k}]"]], channels)


def _use(position: Index, uses: Sequence[int]) -> Index:
    """The filter position that a position multiplies by. Only the last is ever repeated."""
    assert list(uses) == [min(i, uses[-1]) for i in range(len(uses))]
    return position if uses[-1] == len(uses) - 1 else minimum(position, uses[-1])
