"""Brings a recurrent layer's float32 state to the type that its microkernel multiplies, and the sums back.

At each step, every thread that has work converts the whole state into its own scratch. That is little beside the
product, and it saves a barrier.
"""

from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.ir.index import Index
from tnncc.ir.ops.recurrent import rounded_pitch
from tnncc.ir.types import ALIGNMENT, DType, bounds_of


class PlainState:
    """It is multiplied where it lies."""

    def __init__(self, code: Kernel) -> None:
        self.code = code
        self.v = Vectors(code, "f32")

    def prepare(self, state: MemRef) -> MemRef:
        """The microkernel's inputs, as [batch, size]."""
        return state

    def real_products(self, held: Vectors, sums: Sequence[str], row: Index, first: Index, count: int) -> list[str]:
        """Vectors of float32, from a row's sums for `count` rows of the weights, from `first`."""
        return self.v.converted(held, sums)


class RoundedState(PlainState):
    """It is rounded to a 16-bit float."""

    def __init__(self, code: Kernel, dtype: DType, batch: Index, size: int) -> None:
        super().__init__(code)
        self.scratch, self.resumed = code.scratch()
        self.rounded = MemRef((self.scratch + ALIGNMENT).cast(dtype), (batch, size), (rounded_pitch(size), 1))

    def prepare(self, state: MemRef) -> MemRef:
        with self.code.block(f"if not {self.resumed}"):
            self._convert(state)
        return self.rounded.moved_to(replace(self.rounded.pointer, writable=False))

    def _convert(self, state: MemRef) -> None:
        batch, size = state.shape
        for row, units in self.code.tiles([Loop("state_row", batch), Loop("state_unit", size, self.v.lanes)]):
            value = self._to_store(self.v.load(state.at(row, units), units.size))
            self.v.store(self.rounded.at(row, units), [value], units.size)

    def _to_store(self, value: str) -> str:
        return value


class QuantizedState(RoundedState):
    """It becomes bytes, with one scale and zero point that span its extremes.

    The microkernel multiplies bytes as they are, so both zero points are repaid afterwards:

        sum((x - zero) * (w - weight_zero)) = sum(x * w) - zero * sum(w) - weight_zero * sum(x - zero)
    """

    def __init__(
        self, code: Kernel, dtype: DType, batch: Index, size: int, totals: MemRef, weight_zeros: MemRef | None
    ) -> None:
        """`totals` has sum(w) for each row of the weights."""
        super().__init__(code, dtype, batch, size)
        self.totals = totals
        self.weight_zeros = weight_zeros
        self.scale = self.scratch.cast("f32")
        self.zero = self.scratch.cast("i32") + 1
        self.row_sums = (self.scratch + ALIGNMENT + batch * rounded_pitch(size)).cast("i32")

    def real_products(self, held: Vectors, sums: Sequence[str], row: Index, first: Index, count: int) -> list[str]:
        products = []
        for acc, (start, length) in zip(sums, held.chunks(count)):
            acc = held(
                "sub", acc, held("mul", held.load(self.zero, 1), held.load(self.totals.at(first + start), length))
            )
            if self.weight_zeros:
                zeros = held.load(self.weight_zeros.at(first + start), length)
                acc = held("sub", acc, held("mul", zeros, held.load(self.row_sums + row, 1)))
            products.append(self.v("mul", *self.v.converted(held, [acc]), self.v.load(self.scale, 1)))
        return products

    def _convert(self, state: MemRef) -> None:
        code, v, ints = self.code, self.v, Vectors(self.code, "i32")
        low, high = self._extreme(state, "min"), self._extreme(state, "max")
        spanning = v("div", v("sub", high, low), v.constant(255))
        scale = v.let("scale", v("if_equal", low, high, v.constant(1), spanning))
        unsigned_zero = v("round", v("div", v("sub", v.constant(0), low), scale))
        zero = v.let("zero", v("add", unsigned_zero, v.constant(bounds_of(self.rounded.dtype)[0])))
        v.store(self.scale, [scale], 1)
        ints.store(self.zero, ints.converted(v, [zero]), 1)
        super()._convert(state)
        if self.weight_zeros:
            batch, size = state.shape
            with code.loop("state_row", batch) as row:
                total = code.let("int32_t", "row_sum", f"-{size} * {self.zero[0]}")
                with code.loop("state_unit", size) as unit:
                    code.line(f"{total} += {self.rounded.at(row, unit)[0]}")
                code.line(f"{self.row_sums[row]} = {total}")

    def _to_store(self, value: str) -> str:
        v = self.v
        return v("add", v("round", v("div", value, "scale")), "zero")

    def _extreme(self, state: MemRef, kind: str) -> str:
        """The "min" or "max" of the state and of 0, in every lane."""
        code, v, (batch, size) = self.code, self.v, state.shape
        (extreme,) = v.start(f"state_{kind}", 1, v.constant(0))
        whole = size - size % v.lanes
        with code.loop("state_row", batch) as row:
            with code.loop("state_unit", whole, step=v.lanes) as unit:
                v.update(extreme, kind, v.load(state.at(row, unit), v.lanes))
            with code.loop("state_unit", size, whole) as unit:
                v.update(extreme, kind, v.load(state.at(row, unit), 1))
        lanes = Pointer(code.array("float", "state_lanes", v.lanes), "f32", writable=True)
        v.store(lanes, [extreme], v.lanes)
        with code.loop("state_unit", v.lanes) as lane:
            v.update(extreme, kind, v.load(lanes + lane, 1))
        return extreme
