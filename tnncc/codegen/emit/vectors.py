"""Vector code in the target's spelling: arithmetic in one number type, and loads and stores of any."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.errors import UnsupportedError
from tnncc.ir.types import DTYPES, FLOATS, DType


def literal(value: float) -> str:
    if math.isfinite(value):
        return str(np.float32(value))
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


class Vectors:
    """Registers of one number type, within one function. `v("add", a, b)` spells a primitive."""

    def __init__(self, code: Function, dtype: DType) -> None:
        vectors = code.library.vectors[dtype]
        self.code = code
        self.dtype = dtype
        self.ctype = vectors.ctype
        self.lanes = vectors.lanes
        self._spellings = vectors.spellings

    def __call__(self, primitive: str, *operands: object) -> str:
        return spell(self._spellings[primitive], *operands)

    def has(self, primitive: str) -> bool:
        return primitive in self._spellings

    def constant(self, value: float) -> str:
        """Integers wrap."""
        return self(
            "splat", literal(value) if self.dtype in FLOATS else np.array(round(value)).astype(DTYPES[self.dtype])
        )

    def let(self, name: str, value: str) -> str:
        return self.code.let(self.ctype, name, value)

    def start(self, stem: str, count: int, value: str) -> list[str]:
        """Some accumulators that all begin as `value`."""
        names = [self.code.declare(self.ctype, f"{stem}{j}") for j in range(count)]
        self.code.line(" = ".join([*names, value]))
        return names

    def update(self, accumulator: str, primitive: str, value: str) -> None:
        self.code.line(f"{accumulator} = {self(primitive, accumulator, value)}")

    def chunks(self, count: int) -> Iterator[tuple[int, int]]:
        """The offset and length of each vector in a run of elements."""
        return ((offset, min(self.lanes, count - offset)) for offset in range(0, count, self.lanes))

    def converted(self, source: "Vectors", values: Sequence[str]) -> list[str]:
        """Values in other registers, in these, which may take several for each. Floats round to even integers."""
        if source.dtype == self.dtype:
            return list(values)
        if (parts := source.lanes // self.lanes) == 1:
            return [self(f"from_{source.dtype}", value) for value in values]
        return [self(f"from_{source.dtype}", value, part) for value in values for part in range(parts)]

    def load(self, pointer: Pointer, count: int, stride: int = 1) -> str:
        """`count` consecutive elements or, with a stride of 0, one element in every lane."""
        assert stride in (0, 1) or count == 1, "the layout pass left a strided operand"
        if stride == 0 or count == 1:
            own = f"splat_{pointer.dtype}"  # for a type that C cannot convert
            return self(own, pointer) if own in self._spellings else self("splat", pointer[0])
        holder, name = self._holder(pointer)
        is_whole = count == self.lanes and name == holder.dtype and "load" in holder._spellings
        value = holder("load", pointer) if is_whole else holder(f"load_{name}", pointer, count)
        return self.converted(holder, [value])[0]

    def load_once(self, pointer: Pointer, count: int) -> str:
        """A load of something that is used several times, which the C compiler must not repeat for each use."""
        is_pinned = pointer.dtype == self.dtype and count == self.lanes and "load_once" in self._spellings
        return self("load_once", pointer) if is_pinned else self.load(pointer, count)

    def store(self, pointer: Pointer, values: Sequence[str], count: int, offset: int = 0) -> None:
        """Store a run of `count` elements. Bytes are rounded to even, moved by `offset` and clamped."""
        holder, name = self._holder(pointer)
        if pointer.itemsize < 4 and holder.has(small := f"small_from_{self.dtype}"):
            values = [holder(small, value) for value in values]
        else:
            values = holder.converted(self, values)
        if offset:
            values = [holder("add", value, holder("splat", offset)) for value in values]
        start = 0
        while start < count:
            left, first = count - start, start // holder.lanes
            wide = (n for n in (4, 2) if n * holder.lanes <= left and f"store_{name}_x{n}" in holder._spellings)
            if together := next(wide, 0):
                self.code.line(holder(f"store_{name}_x{together}", pointer + start, *values[first : first + together]))
            elif left >= holder.lanes and name == holder.dtype and "store" in holder._spellings:
                self.code.line(holder("store", pointer + start, values[first]))
            else:
                self.code.line(holder(f"store_{name}", pointer + start, values[first], min(holder.lanes, left)))
            start += (together or 1) * holder.lanes

    def _holder(self, pointer: Pointer) -> tuple["Vectors", DType]:
        """The registers that memory of this type is loaded into, and the name that its spellings go by."""
        name: DType = "u8" if pointer.dtype == "bool" else pointer.dtype
        holder = self if self.has(f"load_{name}") else Vectors(self.code, "i32")
        if not holder.has(f"load_{name}"):
            raise UnsupportedError(f"this instruction set has no vectors of {name}: was it lowered for another?")
        return holder, name
