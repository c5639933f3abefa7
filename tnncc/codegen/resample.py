"""Table-driven resampling, which serves every resize, constant gather and non-constant padding."""

import itertools
from collections.abc import Sequence

from tnncc.codegen.code import INDEX, Loop, Span, total
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.nest import shared_tiles
from tnncc.codegen.tensor import Tensor, memory_order
from tnncc.codegen.vectors import Vectors
from tnncc.ir.ops.resize import Resample

_UNROLLED_TAPS = 16


class Resampling:
    """Vectors run along an axis that is contiguous and not resampled, if there is one."""

    def __init__(self, v: Vectors, op: Resample, y: Tensor, operands: Sequence[Tensor]) -> None:
        self.v, self.code = v, Kernel("resample", f"{y.dtype}{list(operands[0].shape)} -> {list(y.shape)}")
        self.y, self.x = self.code.takes("y", y, writes=True), self.code.takes("x", operands[0])
        tables = operands[1:]
        self.indices = {axis: self.code.takes(f"indices{axis}", table) for axis, table in zip(op.axes, tables)}
        self.weights = {a: self.code.takes(f"weights{a}", table) for a, table in zip(op.axes, tables[len(op.axes) :])}
        self.others = [axis for axis in range(len(y.shape)) if axis not in op.axes]
        self.along = next((a for a in self.others if y.strides[a] == self.x.strides[a] == 1 < y.shape[a]), None)

    def emit(self) -> Kernel:
        code, y, x = self.code, self.y, self.x
        order = [axis for axis in memory_order(y) if axis != self.along]
        for spans in shared_tiles(code, [Loop(f"i{axis}", y.shape[axis]) for axis in order]):
            place = dict(zip(order, spans))
            fixed = [(span.start, x.strides[axis]) for axis, span in place.items() if axis in self.others]
            code.let(f"const {x.ctype}*", "source", x.at(*fixed))
            code.let(f"{y.ctype}*", "target", y.at(*y.pick(order).terms(spans)))
            length = 1 if self.along is None else y.shape[self.along]
            if not self.weights:
                source = total("source", *(self._offset(axis, place[axis], "0") for axis in self.indices))
                code.line(f"memcpy(target, {source}, {length * y.itemsize})")
            elif max(table.shape[1] for table in self.indices.values()) > _UNROLLED_TAPS:
                self._looped(place, length)
            else:
                self._unrolled(place, length)
        return code

    def _entry(self, table: Tensor, position: Span, tap: str) -> str:
        return f"{table.pointer}[{total((position.start, table.shape[1]), tap)}]"

    def _offset(self, axis: int, position: Span, tap: str) -> tuple[str, int]:
        return f"<{INDEX}>{self._entry(self.indices[axis], position, tap)}", self.x.strides[axis]

    def _unrolled(self, place: dict[int, Span], length: int) -> None:
        code, v, taps = self.code, self.v, []
        for choice in itertools.product(*(map(str, range(table.shape[1])) for table in self.indices.values())):
            name, picks = "_".join(choice), list(zip(self.indices, choice))
            source = total("source", *(self._offset(axis, place[axis], tap) for axis, tap in picks))
            weight = " * ".join(self._entry(self.weights[axis], place[axis], tap) for axis, tap in picks)
            taps.append((code.let("const float*", f"tap{name}", source), code.let("float", f"weight{name}", weight)))
        if self.along is None:
            code.line(f"target[0] = {' + '.join(f'{source}[0] * {weight}' for source, weight in taps)}")
            return
        for (run,) in code.tiles([Loop("k", length, v.lanes)]):
            for i, (source, weight) in enumerate(taps):
                factors = v.load("f32", total(source, run.start), run.count), v("splat", weight)
                code.let(v.floats, "acc", v("fma", *factors, "acc") if i else v("mul", *factors))
            v.store(code, "f32", total("target", run.start), ["acc"], run.count)

    def _looped(self, place: dict[int, Span], length: int) -> None:
        code, v = self.code, self.v
        for (run,) in code.tiles([Loop("k", length, v.lanes)]):
            code.let(v.floats, "acc", v.constant(0))
            for taps in code.tiles([Loop(f"tap{axis}", table.shape[1]) for axis, table in self.indices.items()]):
                picks = [(axis, place[axis], tap.start) for axis, tap in zip(self.indices, taps)]
                value = v.load("f32", total("source", run.start, *(self._offset(*pick) for pick in picks)), run.count)
                weight = " * ".join(self._entry(self.weights[axis], position, tap) for axis, position, tap in picks)
                code.line(f"acc = {v('fma', value, v('splat', weight), 'acc')}")
            v.store(code, "f32", total("target", run.start), ["acc"], run.count)
