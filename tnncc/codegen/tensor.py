"""Tensors as kernels see them: a pointer and strides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tnncc.codegen.code import Span, Term, total
from tnncc.ir.types import DTYPES, DType, Shape

C_TYPES: dict[DType, str] = {
    "f32": "float",
    "f16": "uint16_t",
    "i8": "int8_t",
    "u8": "uint8_t",
    "i32": "int32_t",
    "i64": "int64_t",
    "bool": "uint8_t",
}


@dataclass(frozen=True)
class Tensor:
    pointer: str  # to its first element
    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def ctype(self) -> str:
        return C_TYPES[self.dtype]

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    def at(self, *terms: Term) -> str:
        return total(self.pointer, *terms)

    def terms(self, spans: Iterable[Span], first_axis: int = 0) -> list[Term]:
        """The offset of a tile, given its spans along consecutive axes."""
        return [(span.start, stride) for span, stride in zip(spans, self.strides[first_axis:])]

    def broadcast(self, shape: Shape) -> "Tensor":
        strides = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides)]
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def as_image(self) -> "Tensor":
        """A matrix as a batch of 1x1 images."""
        return replace(self, shape=(*self.shape, 1, 1)[:4], strides=(*self.strides, 0, 0)[:4])

    def pick(self, axes: Sequence[int]) -> "Tensor":
        return replace(self, shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))


class _Axis(NamedTuple):
    extent: int
    strides: list[int]


def merge_axes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one shape, with neighbouring axes joined where all of them allow it. At least one axis is left."""
    axes: list[_Axis] = []
    for i, extent in enumerate(tensors[0].shape):
        strides = [tensor.strides[i] for tensor in tensors]
        if axes and extent > 1 and axes[-1].strides == [stride * extent for stride in strides]:
            axes[-1] = _Axis(axes[-1].extent * extent, strides)
        elif extent > 1:
            axes.append(_Axis(extent, strides))
    axes = axes or [_Axis(1, [1] * len(tensors))]
    shape = tuple(axis.extent for axis in axes)
    return [replace(t, shape=shape, strides=tuple(axis.strides[k] for axis in axes)) for k, t in enumerate(tensors)]


def memory_order(tensor: Tensor) -> list[int]:
    """Its axes from the longest stride to the shortest."""
    return sorted(range(len(tensor.shape)), key=lambda axis: -abs(tensor.strides[axis]))
