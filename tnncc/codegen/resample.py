"""Table-driven resampling, which serves every resize, constant gather and non-constant padding."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tnncc.codegen.code import INDEX, Loop, Span, total
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.nest import shared_tiles
from tnncc.codegen.tensor import Tensor, memory_order
from tnncc.codegen.vectors import Vectors
from tnncc.ir.ops.resize import Resample

_UNROLLED_TAPS = 16
_COPIED_BYTES = 64  # at a time: a C compiler turns a longer memcpy into a call or a string instruction


class Resampling:
    """Vectors run along the axes that are contiguous and not resampled, if there are any."""

    def __init__(self, v: Vectors, op: Resample, y: Tensor, operands: Sequence[Tensor]) -> None:
        self.v, self.code = v, Kernel("resample", f"{y.dtype}{list(operands[0].shape)} -> {list(y.shape)}")
        self.y, self.x = self.code.takes("y", y, writes=True), self.code.takes("x", operands[0])
        tables = operands[1:]
        self.indices = {axis: self.code.takes(f"indices{axis}", table) for axis, table in zip(op.axes, tables)}
        self.weights = {a: self.code.takes(f"weights{a}", table) for a, table in zip(op.axes, tables[len(op.axes) :])}
        self.order, self.length = [axis for axis in memory_order(y) if y.shape[axis] > 1 or axis in op.axes], 1
        for axis in self.order[::-1]:
            if axis not in op.axes and y.strides[axis] == self.x.strides[axis] == self.length:
                self.order.remove(axis)
                self.length *= y.shape[axis]
        self.unrolled = max(table.shape[1] for table in self.indices.values()) <= _UNROLLED_TAPS

    def emit(self) -> Kernel:
        code, x, y = self.code, self.x, self.y
        for place in self._places():
            fixed = [(span.start, x.strides[axis]) for axis, span in place.items() if axis not in self.indices]
            code.let(f"const {x.ctype}*", "source", x.at(*fixed))
            code.let(f"{y.ctype}*", "target", y.at(*y.pick(self.order).terms(place.values())))
            if not self.weights:
                self._copy()
            elif self.unrolled:
                self._blend()
            else:
                self._blend_in_loop(place)
        return code

    def _places(self) -> Iterator[dict[int, Span]]:
        """Runs the loops. The outer axes' tables are read outside the innermost one, which no C compiler dares."""
        loops = [Loop(f"i{axis}", self.y.shape[axis]) for axis in self.order]
        outer = max(len(loops) - 1, 1)
        for spans in shared_tiles(self.code, loops[:outer]):
            self._read_tables(dict(zip(self.order, spans)))
            for inner in self.code.tiles(loops[outer:]):
                self._read_tables(dict(zip(self.order[outer:], inner)))
                yield dict(zip(self.order, [*spans, *inner]))

    def _read_tables(self, place: dict[int, Span]) -> None:
        for axis, table in self.indices.items():
            for tap in map(str, range(table.shape[1])) if axis in place and self.unrolled else ():
                self.code.let(INDEX, f"offset{axis}_{tap}", total(self._offset(axis, place[axis], tap)))
                if self.weights:
                    self.code.let("float", f"weight{axis}_{tap}", self._entry(self.weights[axis], place[axis], tap))

    def _entry(self, table: Tensor, position: Span, tap: str) -> str:
        return f"{table.pointer}[{replace(table, pointer='0').at(*table.terms([position, Span(tap, 1)]))}]"

    def _offset(self, axis: int, position: Span, tap: str) -> tuple[str, int]:
        return f"<{INDEX}>{self._entry(self.indices[axis], position, tap)}", self.x.strides[axis]

    def _copy(self) -> None:
        offsets = [f"offset{axis}_0" for axis in self.indices]
        for (run,) in self.code.tiles([Loop("k", self.length, _COPIED_BYTES // self.y.itemsize)]):
            source = total("source", *offsets, run.start)
            self.code.line(f"memcpy({total('target', run.start)}, {source}, {run.count * self.y.itemsize})")

    def _blend(self) -> None:
        code, v, taps = self.code, self.v, []
        choices = ([f"{axis}_{tap}" for tap in range(table.shape[1])] for axis, table in self.indices.items())
        for i, choice in enumerate(itertools.product(*choices)):
            source = code.let("const float*", f"tap{i}", total("source", *(f"offset{tap}" for tap in choice)))
            taps.append((source, code.let("float", f"share{i}", " * ".join(f"weight{tap}" for tap in choice))))
        if self.length == 1:
            return code.line(f"target[0] = {' + '.join(f'{source}[0] * {weight}' for source, weight in taps)}")
        for (run,) in code.tiles([Loop("k", self.length, v.lanes)]):
            for i, (source, weight) in enumerate(taps):
                factors = v.load("f32", total(source, run.start), run.count), v("splat", weight)
                code.let(v.floats, "acc", v("fma", *factors, "acc") if i else v("mul", *factors))
            v.store(code, "f32", total("target", run.start), ["acc"], run.count)

    def _blend_in_loop(self, place: dict[int, Span]) -> None:
        code, v = self.code, self.v
        for (run,) in code.tiles([Loop("k", self.length, v.lanes)]):
            code.let(v.floats, "acc", v.constant(0))
            for taps in code.tiles([Loop(f"tap{axis}", table.shape[1]) for axis, table in self.indices.items()]):
                picks = [(axis, place[axis], tap.start) for axis, tap in zip(self.indices, taps)]
                value = v.load("f32", total("source", run.start, *(self._offset(*pick) for pick in picks)), run.count)
                weight = " * ".join(self._entry(self.weights[axis], position, tap) for axis, position, tap in picks)
                code.line(f"acc = {v('fma', value, v('splat', weight), 'acc')}")
            v.store(code, "f32", total("target", run.start), ["acc"], run.count)
