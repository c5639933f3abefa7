"""Table-driven resampling, which serves every resize, constant gather and non-constant padding."""

import itertools
from collections.abc import Iterator, Sequence

from tnncc.codegen.emit.functions import INDEX, Loop
from tnncc.codegen.emit.loops import shared_tiles
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import Index, is_symbolic, maximum, minimum, variable
from tnncc.ir.ops.resize import Resample
from tnncc.ir.strides import memory_order

_UNROLLED_TAPS = 16
_COPIED_BYTES = 64  # at a time: a C compiler turns a longer memcpy into a call or a string instruction


@generates(Resample)
def resample(code: Kernel, op: Resample, y: MemRef, x: MemRef, *tables: MemRef) -> None:
    """Vectors run along the axes that are contiguous and not resampled, if there are any."""
    loops = _Resampling(code, op, y, x, tables)
    for place in loops.places():
        source = code.pointer("source", x.at(*(0 if i in op.axes else place.get(i, 0) for i in range(len(x.shape)))))
        target = code.pointer("target", y.pick(loops.order).at(*place.values()))
        if not loops.weights:
            loops.copy(source, target)
        elif loops.unrolled:
            loops.blend(source, target)
        else:
            loops.blend_in_loop(source, target, place)


class _Resampling:
    """Each resampled axis has a table of source indices, and may have one of weights: a row of taps for each result.

    The axes that are not resampled, and lie densely in both tensors, become one run of `length` elements.
    """

    def __init__(self, code: Kernel, op: Resample, y: MemRef, x: MemRef, tables: Sequence[MemRef]) -> None:
        self.code = code
        self.y, self.x = y, x
        self.v = Vectors(code, "f32")
        self.indices, self.weights = dict(zip(op.axes, tables)), dict(zip(op.axes, tables[len(op.axes) :]))
        self.order = [axis for axis in memory_order(y.strides) if y.shape[axis] != 1 or axis in op.axes]
        self.length = 1
        for axis in self.order[::-1]:
            if axis not in op.axes and y.strides[axis] == x.strides[axis] == self.length:
                self.order.remove(axis)
                self.length *= y.shape[axis]
        self.unrolled = max(table.shape[1] for table in self.indices.values()) <= _UNROLLED_TAPS
        self.taps: dict[int, list[tuple[Index, str]]] = {}  # for each axis, the offsets and weights as last read

    def places(self) -> Iterator[dict[int, Span]]:
        """Runs the loops. The outer axes' tables are read outside the innermost one, which no C compiler dares."""
        loops = [Loop(f"i{axis}", self.y.shape[axis]) for axis in self.order]
        outer = max(len(loops) - 1, 1)
        for spans in shared_tiles(self.code, loops[:outer]):
            self._read_tables(dict(zip(self.order, spans)))
            for inner in self.code.tiles(loops[outer:]):
                self._read_tables(dict(zip(self.order[outer:], inner)))
                yield dict(zip(self.order, [*spans, *inner]))

    def _read_tables(self, place: dict[int, Span]) -> None:
        for axis in [axis for axis in self.indices if axis in place and self.unrolled]:
            self.taps[axis] = []
            for tap in range(self.indices[axis].shape[1]):
                offset, weight = self._tap(axis, place[axis], tap)
                weight = weight and self.code.let("float", f"weight{axis}_{tap}", weight)
                self.taps[axis].append((self.code.index(f"offset{axis}_{tap}", offset), weight))

    def _tap(self, axis: int, position: Span, tap: Index) -> tuple[Index, str]:
        """The offset and the weight of one tap."""
        index: Index = variable(f"<{INDEX}>{self.indices[axis].at(position, tap)[0]}")
        if is_symbolic(extent := self.x.shape[axis], self.y.shape[axis]):
            index = maximum(minimum(index, extent - 1), 0)
        return index * self.x.strides[axis], self.weights[axis].at(position, tap)[0] if self.weights else ""

    def copy(self, source: Pointer, target: Pointer) -> None:
        """For one tap with no weight."""
        source += sum(offset for ((offset, _),) in self.taps.values())
        for (run,) in self.code.tiles([Loop("k", self.length, _COPIED_BYTES // self.y.itemsize)]):
            self.code.line(f"memcpy({target + run.start}, {source + run.start}, {run.size * self.y.itemsize})")

    def blend(self, source: Pointer, target: Pointer) -> None:
        """For a few taps, which are unrolled."""
        code, v, taps = self.code, self.v, []
        for i, choice in enumerate(itertools.product(*(self.taps[axis] for axis in self.indices))):
            offsets, weights = zip(*choice)
            taps.append(
                (code.pointer(f"tap{i}", source + sum(offsets)), code.let("float", f"share{i}", " * ".join(weights)))
            )
        if self.length == 1 and target.dtype == "f32":  # C has no arithmetic on halves
            return code.line(f"{target[0]} = {' + '.join(f'{tap[0]} * {weight}' for tap, weight in taps)}")
        for (run,) in code.tiles([Loop("k", self.length, v.lanes)]):
            for i, (tap, weight) in enumerate(taps):
                factors = v.load(tap + run.start, run.size), v("splat", weight)
                v.let("acc", v("fma", *factors, "acc") if i else v("mul", *factors))
            v.store(target + run.start, ["acc"], run.size)

    def blend_in_loop(self, source: Pointer, target: Pointer, place: dict[int, Span]) -> None:
        """For many taps, as in an antialiased resize."""
        code, v = self.code, self.v
        for (run,) in code.tiles([Loop("k", self.length, v.lanes)]):
            acc = v.let("acc", v.constant(0))
            for taps in code.tiles([Loop(f"tap{axis}", table.shape[1]) for axis, table in self.indices.items()]):
                offsets, weights = zip(
                    *(self._tap(axis, place[axis], tap.start) for axis, tap in zip(self.indices, taps))
                )
                value = v.load(source + run.start + sum(offsets), run.size)
                v.let(acc, v("fma", value, v("splat", " * ".join(weights)), acc))
            v.store(target + run.start, [acc], run.size)
