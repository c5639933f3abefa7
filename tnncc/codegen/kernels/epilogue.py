"""What the kernels that work on images share: where their windows start, and how their results are finished."""

from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.emit.formulas import apply, computing_in, store_offset
from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.expression import Expression
from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.ops.window import Window
from tnncc.ir.types import ALIGNMENT, Shape

Loaded = dict[tuple[int, int], str]  # variables, by the number of a tensor and the first of a vector's channels


def window_origins(window: Window, x: MemRef, result: Shape) -> MemRef:
    """For each result, the cell of the image `x` at which its window starts. The first lies in the padding."""
    batch, channel, row, column = x.strides
    strides = (batch, channel, row * window.stride[0], column * window.stride[1])
    return replace(x, pointer=x.at(0, 0, -window.pads[0], -window.pads[1]), shape=result, strides=strides)


class Epilogue:
    """Applies an expression to runs of channels in registers, and stores them."""

    def __init__(self, code: Function, expression: Expression | None, y: MemRef, extras: Sequence[MemRef]) -> None:
        self.code, self.expression = code, expression
        self.tensors = [tensor.as_image() for tensor in (y, *(extra.broadcast(y.shape) for extra in extras))]

    def locate(self, pointers: Sequence[Pointer], pitches: Sequence[int]) -> None:
        """Point at a tile, given for each of `tensors` its first element, and how far apart its pixels lie."""
        self._pointers = [self.code.pointer(f"{pointer.base}_tile", pointer) for pointer in pointers]
        self._pitches = pitches

    def locate_row(self, *place: Index | Span) -> None:
        """The same for a tile within a row, given its image, channel, row and column."""
        self.locate([t.at(*place) for t in self.tensors], [t.strides[3] for t in self.tensors])

    def prefetch(self, pixels: int, channels: int) -> None:
        """Ask for a tile's lines of the result and of a residual now, so that they arrive while it is computed."""
        for pointer, pitch in zip(self._pointers, self._pitches):
            line = ALIGNMENT // pointer.itemsize
            if not pitch or pixels == 1 or is_symbolic(pitch):
                continue
            starts = {(i * pitch + start) // line * line for i in range(pixels) for start in range(0, channels, line)}
            for start in sorted(starts):
                self.code.line(f"prefetch_near({pointer + start})")

    def finish(self, sums: Vectors, pixels: Sequence[Sequence[str]], channels: int) -> None:
        """Store the located tile. Each of `pixels` has its channels in registers of the type of `sums`."""
        is_uniform = [pitch == 0 and len(pixels) > 1 for pitch in self._pitches]
        uniform = self.load_uniform(sums, self._pointers, is_uniform, channels)
        for i, raw in enumerate(pixels):
            places = [pointer + i * pitch for pointer, pitch in zip(self._pointers, self._pitches)]
            self.finish_pixel(sums, raw, channels, places, uniform)

    def load_uniform(
        self, sums: Vectors, places: Sequence[Pointer], is_uniform: Sequence[bool], channels: int
    ) -> Loaded:
        """Load the operands that are the same for every pixel. The compiler cannot, as a store may alias them."""
        v = self._vectors(sums)
        return {
            (k, start): v.let(f"e{k}_{start}_{v.dtype}", self._load(v, k, places[k], start, count))
            for k in range(1, len(self.tensors))
            for start, count in v.chunks(channels)
            if is_uniform[k]
        }

    def finish_pixel(
        self, sums: Vectors, raw: Sequence[str], channels: int, places: Sequence[Pointer], uniform: Loaded
    ) -> None:
        """`places` has the pixel's first channel in each of `tensors`."""
        v, values = self._vectors(sums), []
        for value, (start, count) in zip(v.converted(sums, raw), v.chunks(channels)):
            others = [
                uniform.get((k, start)) or self._load(v, k, places[k], start, count) for k in range(1, len(places))
            ]
            values.append(apply(v, self.expression, [value, *others]))
        v.store(places[0], values, channels, store_offset(self.expression))

    def _vectors(self, sums: Vectors) -> Vectors:
        return computing_in(self.code, self.expression, [sums.dtype, *(tensor.dtype for tensor in self.tensors)])

    def _load(self, v: Vectors, k: int, place: Pointer, start: int, count: int) -> str:
        stride = self.tensors[k].strides[1]
        return v.load(place + start * stride, count, stride)
