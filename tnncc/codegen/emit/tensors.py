"""Memory as kernels see it: typed pointers, and tensors that are a pointer and strides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tnncc.ir.index import Index, plus
from tnncc.ir.strides import broadcast_strides, merged_axes
from tnncc.ir.types import DTYPES, DType, Shape, TensorType

C_TYPES: dict[DType, str] = {
    "f32": "float",
    "f16": "uint16_t",
    "bf16": "uint16_t",
    "i8": "int8_t",
    "u8": "uint8_t",
    "i16": "int16_t",
    "i32": "int32_t",
    "i64": "int64_t",
    "bool": "uint8_t",
    "f64": "double",
}


@dataclass(frozen=True)
class Pointer:
    """`p + i` moves it by elements, and `p[i]` spells one."""

    base: str
    dtype: DType
    writable: bool = False
    offset: Index = 0

    def __add__(self, elements: Index) -> "Pointer":
        return Pointer(self.base, self.dtype, self.writable, self.offset + elements)

    def __getitem__(self, index: Index) -> str:
        return f"{self.base}[{self.offset + index}]"

    def __str__(self) -> str:
        return self.base + plus(self.offset)

    @property
    def ctype(self) -> str:
        return f"{C_TYPES[self.dtype]}*" if self.writable else f"const {C_TYPES[self.dtype]}*"

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    def cast(self, dtype: DType) -> "Pointer":
        """The same address, as one of other elements."""
        return Pointer(f"(<{C_TYPES[dtype]}*>({self}))", dtype, self.writable)


class Span(NamedTuple):
    """One tile of a loop."""

    start: Index
    size: int


@dataclass(frozen=True)
class MemRef:
    pointer: Pointer  # to its first element
    shape: Shape
    strides: Shape
    name: str = ""  # of the value in it

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    @property
    def itemsize(self) -> int:
        return self.pointer.itemsize

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def at(self, *place: Index | Span) -> Pointer:
        """An element, or the first of a tile. Axes that are left out at the end count as 0."""
        starts = (each.start if isinstance(each, Span) else each for each in place)
        return self.pointer + sum(start * stride for start, stride in zip(starts, self.strides))

    def moved_to(self, pointer: Pointer) -> "MemRef":
        return replace(self, pointer=pointer)

    def broadcast(self, shape: Shape) -> "MemRef":
        return replace(self, shape=shape, strides=broadcast_strides(self.shape, self.strides, len(shape)))

    def as_image(self) -> "MemRef":
        """A matrix as a batch of 1x1 images."""
        return replace(self, shape=(*self.shape, 1, 1)[:4], strides=(*self.strides, 0, 0)[:4])

    def pick(self, axes: Sequence[int]) -> "MemRef":
        return replace(self, shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))


def merge_axes(tensors: Sequence[MemRef]) -> list[MemRef]:
    """Tensors of one shape, with neighbouring axes joined where all of them allow it."""
    shape, strides = merged_axes(tensors[0].shape, [tensor.strides for tensor in tensors])
    return [replace(tensor, shape=shape, strides=own) for tensor, own in zip(tensors, strides)]
