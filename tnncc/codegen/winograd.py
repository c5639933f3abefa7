"""Winograd convolution: transform a block of patches, multiply at each position, transform back."""

import itertools
from collections.abc import Sequence

import numpy as np

from tnncc.codegen.code import INDEX, Function, Loop, Span, total
from tnncc.codegen.gemm import describe
from tnncc.codegen.kernel import Epilogue, Kernel
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.tile import CACHE_LINE, Tile, prefetch_ahead
from tnncc.codegen.vectors import Vectors, spell
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.schedule import Winograd, ceil_div
from tnncc.ir.types import Array

_LINE_FLOATS = CACHE_LINE // 4

Terms = list[tuple[float, str]]


def _odd_lines(floats: int) -> int:
    """A stride of an odd number of cache lines, so that all positions of a patch do not share one cache set."""
    return (ceil_div(floats, _LINE_FLOATS) | 1) * _LINE_FLOATS


class WinogradConv:
    """Each item of work is one block of patches by one panel of filters.

    A thread keeps a block's transformed input in its scratch for as long as its items stay in that block. So small
    layers split by patches and large ones by filters, with no barrier between the three stages.
    """

    def __init__(self, v: Vectors, op: PackedConv, y: Tensor, operands: Sequence[Tensor]) -> None:
        assert isinstance(op.schedule, Winograd)
        x, packed, bias, *extras = operands
        self.v, self.op, self.schedule = v, op, op.schedule
        self.code = code = Kernel("winograd", f"{describe(op, x, y)}, in patches of {list(op.schedule.patch)}")
        self.x, self.packed, self.bias = code.takes("x", x), code.takes("weights", packed), code.takes("bias", bias)
        self.epilogue = Epilogue(code, v, op.conv.epilogue, y, extras)
        self.down, self.across = self.schedule.transforms(op.weights)
        self.grid = [ceil_div(size, patch) for size, patch in zip(y.shape[2:], self.schedule.patch)]
        self.patches = y.shape[0] * self.grid[0] * self.grid[1]
        self.positions = len(self.down.input) * len(self.across.input)
        self.pitch = ceil_div(x.shape[1], v.lanes) * v.lanes
        self.input_stride = _odd_lines(self.schedule.block * self.pitch)
        self.product_stride = _odd_lines(self.schedule.block * self.schedule.cols)

    def emit(self) -> Kernel:
        code, block = self.code, self.schedule.block
        scratch = code.takes_scratch(4 * self.positions * (self.input_stride + self.product_stride))
        code.let("float*", "inputs", f"<float*>{scratch}")
        code.let("float*", "products", f"inputs + {self.positions * self.input_stride}")
        code.let(INDEX, "transformed", -1)
        loops = [Loop("block", ceil_div(self.patches, block)), Loop("filter", self.op.weights[0], self.schedule.cols)]
        for index, panel in code.shared(loops):
            code.let(INDEX, "first", total((index.start, block)))
            code.let(INDEX, "count", f"min({block}, {self.patches} - first)")
            with code.block("if transformed != first"):
                code.line("transformed = first")
                self._transform_inputs()
            self._multiply(panel)
            self._transform_products(panel)
        return code

    def _locate_patch(self) -> list[Span]:
        """The image, channel, row and column of the first result of patch `first + patch`."""
        (rows, columns), (height, width) = self.grid, self.schedule.patch
        self.code.let(INDEX, "image", f"(first + patch) // {rows * columns}")
        self.code.let(INDEX, "top", f"(first + patch) // {columns} % {rows} * {height}")
        self.code.let(INDEX, "left", f"(first + patch) % {columns} * {width}")
        return [Span(start, 1) for start in ("image", "0", "top", "left")]

    def _transform_inputs(self) -> None:
        batch, _, row, column = self.x.strides
        (down, across), (top, left, _, _) = self.op.conv.stride, self.op.conv.pads
        with self.code.loop("patch", "count"):
            self._locate_patch()
            origin = self.x.at(("image", batch), ("top", row * down), ("left", column * across))
            source = total(origin, -top * row - left * column)
            self.code.line(f"{self._input_function()}({source}, {total('inputs', ('patch', self.pitch))})")

    def _input_function(self) -> str:
        code, v = Function(summary="Transforms one patch of the input."), self.v
        code.parameters += ["const float* x", "float* inputs"]
        (_, height), (positions, width) = self.down.input.shape, self.across.input.shape
        _, _, row, column = self.x.strides
        half = code.array(v.floats, "half", len(self.down.input) * width)
        for (channel,) in code.tiles([Loop("channel", self.x.shape[1], v.lanes)]):
            with code.loop("j", width) as j:
                cells = [total("x", channel.start, (j, column), i * row) for i in range(height)]
                results = self._product(code, self.down.input, [v.load("f32", cell, channel.count) for cell in cells])
                for i, value in enumerate(results):
                    code.line(f"{half}[{total(j, i * width)}] = {value}")
            with code.loop("i", len(self.down.input)) as row_index:
                cells = [f"{half}[{total((row_index, width), k)}]" for k in range(width)]
                target = total("inputs", channel.start, (row_index, positions * self.input_stride))
                for k, value in enumerate(self._product(code, self.across.input, cells)):
                    code.line(v("store", total(target, k * self.input_stride), value))
        return v.functions.define("winograd_input", code)

    def _multiply(self, panel: Span) -> None:
        code, rows, cols = self.code, self.schedule.rows, self.schedule.cols
        _, row_stride, matrix_size, _, _ = self.packed.strides
        code.let("const float*", "w", self.packed.at((panel.start, self.packed.strides[0] // cols)))
        function = self._multiply_function(panel.count)
        with code.loop("i", len(self.down.uses)) as i, code.loop("j", len(self.across.uses)) as j:
            position = code.let(INDEX, "position", total((i, len(self.across.uses)), j))
            uses = (_use(i, self.down.uses), row_stride), (_use(j, self.across.uses), matrix_size)
            inputs = total("inputs", (position, self.input_stride))
            products = total("products", (position, self.product_stride))
            code.line(f"{function}({inputs}, {total('w', *uses)}, {products}, (count + {rows - 1}) // {rows})")

    def _multiply_function(self, filters: int) -> str:
        code, v = Function(summary="Multiplies at one position, and meanwhile fetches the next one's weights."), self.v
        code.parameters += ["const float* inputs", "const float* weights", "float* products", f"{INDEX} tiles"]
        dot, rows, cols, channels = v.isa.float_dot, self.schedule.rows, self.schedule.cols, self.x.shape[1]
        starts = range(0, filters, v.lanes)
        code.let("const char*", "ahead", f"<const char*>(weights + {channels * cols})")
        with code.loop("tile", "tiles"):
            tile = Tile(code, v, dot, rows, [v.constant(0)] * len(starts))
            with code.loop("k", channels) as k:
                weights = [spell(dot.load_weights, total("weights", (k, cols), start)) for start in starts]
                tile.step([total("inputs", k, i * self.pitch) for i in range(rows)], weights)
                prefetch_ahead(code, "ahead", ceil_div(4 * cols, self.schedule.block // rows))
            for i, sums in enumerate(tile.sums):
                v.store(code, "f32", total("products", i * cols), sums, len(starts) * v.lanes)
            code.line(f"inputs += {rows * self.pitch}")
            code.line(f"products += {rows * cols}")
        return v.functions.define("winograd_multiply", code)

    def _transform_products(self, panel: Span) -> None:
        code, v, epilogue = self.code, self.v, self.epilogue
        (height, width), positions = self.schedule.patch, len(self.across.input)
        result_height, result_width = epilogue.tensors[0].shape[2:]
        half = code.array(v.floats, "half", height * positions)
        with code.loop("patch", "count"):
            place = self._locate_patch()
            for (lanes,) in code.tiles([Loop("lane_", panel.count, v.lanes)]):
                channel = code.let(INDEX, "channel", total(panel.start, lanes.start))
                source = code.let("const float*", "sums", total("products", ("patch", self.schedule.cols), lanes.start))
                with code.loop("j", positions) as j:
                    offsets = range(0, self.positions * self.product_stride, positions * self.product_stride)
                    cells = [v("load", total(source, (j, self.product_stride), offset)) for offset in offsets]
                    for k, value in enumerate(self._product(code, self.down.output, cells)):
                        code.line(f"{half}[{total(j, k * positions)}] = {value}")
                bias = code.let(v.floats, "shift", v.load("f32", self.bias.at(channel), lanes.count))
                with code.loop("i", f"min({height}, {result_height} - top)" if result_height % height else height) as i:
                    cells = [f"{half}[{total((i, positions), k)}]" for k in range(positions)]
                    pixels = [[v("add", value, bias)] for value in self._product(code, self.across.output, cells)]
                    epilogue.locate(code, [[*t.terms(place), (i, t.strides[2])] for t in epilogue.tensors], channel)
                    steps = [tensor.strides[3] for tensor in epilogue.tensors]
                    if result_width % width == 0:
                        epilogue.finish(code, pixels, lanes.count, steps)
                        continue
                    with code.block(f"if left <= {result_width - width}"):
                        epilogue.finish(code, pixels, lanes.count, steps)
                    with code.block("else"):
                        epilogue.finish(code, pixels[: result_width % width], lanes.count, steps)

    def _product(self, code: Function, matrix: Array, loads: Sequence[str]) -> list[str]:
        """matrix @ values. Two columns, or two rows, that differ only in signs share their additions."""
        v = self.v
        values = [code.let(v.floats, f"d{j}", load) for j, load in enumerate(loads)]
        rows: list[Terms] = [[] for _ in matrix]
        pairs = _mirrored(matrix.T)
        for a, b in pairs:
            both = {True: code.let(v.floats, f"sum{a}", v("add", values[a], values[b]))}
            both[False] = code.let(v.floats, f"difference{a}", v("sub", values[a], values[b]))
            for terms, row in zip(rows, matrix):
                terms.append((row[a], both[row[a] * row[b] > 0]))
        for j in sorted(set(range(len(values))) - set(itertools.chain(*pairs))):
            for terms, row in zip(rows, matrix):
                terms.append((row[j], values[j]))
        for a, b in [] if pairs else _mirrored(matrix):
            shared: list[Terms] = []
            for name, sign in (("even", 1), ("odd", -1)):
                part = [(c, value) for c, other, value in zip(matrix[a], matrix[b], values) if c * other * sign > 0]
                unit = part[-1][0]
                value = code.let(v.floats, f"{name}{a}", self._sum([(c / unit, x) for c, x in part]))
                shared.append([(unit, value), (unit * sign, value)])
            rows[a], rows[b] = ([part[side] for part in shared] for side in range(2))
        return [self._sum(terms) for terms in rows]

    def _sum(self, terms: Terms) -> str:
        v = self.v
        (factor, result), *rest = sorted(((c, x) for c, x in terms if abs(c) > 1e-12), key=lambda term: term[0] != 1)
        result = result if factor == 1 else v("mul", result, v.constant(factor))
        for c, x in rest:
            result = v("add" if c > 0 else "sub", result, x) if abs(c) == 1 else v("fma", x, v.constant(c), result)
        return result


def _mirrored(rows: Array) -> list[tuple[int, int]]:
    """The pairs of rows that are equal but for the signs of some entries."""
    pairs = itertools.combinations(range(len(rows)), 2)
    alike = [(a, b) for a, b in pairs if np.allclose(np.abs(rows[a]), np.abs(rows[b]))]
    return [(a, b) for a, b in alike if (rows[a] * rows[b]).min() < 0 < (rows[a] * rows[b]).max()]


def _use(position: str, uses: Sequence[int]) -> str:
    """The filter position that a position multiplies by. Only the last is ever repeated."""
    assert list(uses) == [min(i, uses[-1]) for i in range(len(uses))]
    return position if uses[-1] == len(uses) - 1 else f"min({position}, {uses[-1]})"
