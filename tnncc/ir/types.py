"""The type of a value: its shape and element type, what its integers mean, and where it sits in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tnncc import limits
from tnncc.errors import ShapeError, UnsupportedError
from tnncc.ir.index import Index, Sum, is_symbolic, least, most
from tnncc.ir.record import Record

Array = npt.NDArray[Any]
Shape = tuple[Index, ...]
Pair = tuple[int, int]
Pads = tuple[Index, Index, Index, Index]  # top, left, bottom, right
DType = Literal["f32", "f16", "bf16", "i8", "u8", "i16", "i32", "i64", "bool", "f64"]
Storage = Literal["i8", "u8", "i16"]

DTYPES: dict[DType, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),  # only `lower-precision` makes it. Its numpy `kind` is not a float's
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),  # only inside a quantized graph: no model's file has it
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
    "f64": np.dtype(np.float64),  # only for an input or an output, which is cast from or to float32
}
BYTES: tuple[DType, ...] = ("i8", "u8")
QUANTIZED = (*BYTES, "i16")
WIDE_LIMIT = 8191  # of a 16-bit value. The two bits that it leaves go to the weights, in sums that must fit 32 bits
FLOATS = ("f32", "f16", "bf16")
ALIGNMENT = 64  # of every buffer, in bytes: a cache line
NO_PADS: Pads = (0, 0, 0, 0)


def dtype_of(dtype: npt.DTypeLike) -> DType:
    for name, known in DTYPES.items():
        if known == dtype:
            return name
    raise UnsupportedError(f"tensors of {np.dtype(dtype).name} are not supported")


def model_dtype(dtype: npt.DTypeLike) -> DType:
    """As `dtype_of`, among the types that a model may have."""
    if (name := dtype_of(dtype)) in ("i16", "bf16", "f64"):
        raise UnsupportedError(f"tensors of {DTYPES[name].name} are not supported")
    return name


def bounds_of(dtype: str) -> Pair:
    """The least and the greatest integer that a quantized value of this type may hold."""
    return {"u8": (0, 255), "i8": (-128, 127), "i16": (-WIDE_LIMIT, WIDE_LIMIT)}[dtype]


def along(values: npt.ArrayLike, axis: int, rank: int) -> Array:
    """`values`, one or one per index of `axis`, shaped to broadcast against a tensor of `rank`."""
    flat = np.ravel(values)
    return flat.reshape(()) if flat.size == 1 else flat.reshape([-1 if i == axis else 1 for i in range(rank)])


class Quant(Record, name="quant"):
    """real = scale * (q - zero), with one scale and zero point for the tensor or one per index of `axis`.

    On a float type it is an annotation: how the value will be, or already was, quantized.
    """

    scale: tuple[float, ...]
    zero: tuple[int, ...] = (0,)
    dtype: Storage = "i8"
    axis: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scale or not self.zero or not all(0 <= scale < math.inf for scale in self.scale):
            raise ShapeError("quantization scales must be finite and not negative")
        if not self.bounds[0] <= min(self.zero) <= max(self.zero) <= self.bounds[1]:
            raise ShapeError(f"a zero point does not fit in {self.dtype}")
        if self.is_wide and any(self.zero):
            raise ShapeError("a 16-bit value has no zero point")
        # One spelling for each meaning, so that equal parameters compare equal.
        for field in ("scale", "zero"):
            if len(set(getattr(self, field))) == 1:
                object.__setattr__(self, field, getattr(self, field)[:1])
        if self.per_tensor:
            object.__setattr__(self, "axis", 1)

    @classmethod
    def of(cls, scale: npt.ArrayLike, zero: npt.ArrayLike = 0, dtype: Any = "i8", axis: int = 1) -> "Quant":
        return cls(tuple(np.ravel(scale).tolist()), tuple(np.ravel(zero).astype(int).tolist()), dtype, axis)

    @property
    def per_tensor(self) -> bool:
        return len(self.scale) == len(self.zero) == 1

    @property
    def is_wide(self) -> bool:
        return self.dtype not in BYTES

    @property
    def bounds(self) -> Pair:
        return bounds_of(self.dtype)

    def scales(self, rank: int) -> Array:
        return along(np.array(self.scale, np.float32), self.axis, rank)

    def zeros(self, rank: int) -> Array:
        return along(np.array(self.zero, np.float32), self.axis, rank)

    def spread(self, channels: int) -> tuple[Array, Array]:
        """One scale and one zero point for each of `channels`."""
        return np.resize(np.array(self.scale, np.float32), channels), np.resize(self.zero, channels)

    def fits(self, shape: Shape) -> bool:
        if self.per_tensor:
            return True
        return 0 <= self.axis < len(shape) and {len(self.scale), len(self.zero)} <= {1, shape[self.axis]}


class Layout(Record, name="layout"):
    """Element `i` lies at `offset + dot(i, strides)` of `buffer`, all counted in elements.

    `halo` rows and columns round an image may be read too, and hold the padding value.
    """

    buffer: str
    strides: Shape
    offset: Index = 0
    halo: Pads = NO_PADS


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType = "f32"
    quant: Quant | None = None
    layout: Layout | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(x if isinstance(x, Sum) else int(x) for x in self.shape))
        limits.check("the rank", self.rank, limits.RANK)
        if any(most(extent) < 0 for extent in self.shape):
            raise ShapeError(f"{self} has a negative size")
        span = math.prod(max(least(extent), 1) for extent in self.shape) * self.itemsize
        if span > limits.TENSOR_BYTES:
            limits.check(f"the size in bytes of {self}", span, limits.TENSOR_BYTES)
        if self.quant and not (self.quant.fits(self.shape) and self.dtype in ("f32", self.quant.dtype)):
            raise ShapeError(f"{len(self.quant.scale)} {self.quant.dtype} scales do not fit {self}")
        if self.layout and len(self.layout.strides) != self.rank:
            raise ShapeError(f"strides {list(self.layout.strides)} do not fit {self}")

    @classmethod
    def of(cls, array: Array, quant: Quant | None = None) -> "TensorType":
        return cls(array.shape, dtype_of(array.dtype), quant)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*self.shape)

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def is_quantized(self) -> bool:
        return self.quant is not None and self.dtype != "f32"

    @property
    def bare(self) -> "TensorType":
        """What shape inference knows: no layout and no annotation."""
        if self.layout is None and (self.quant is None or self.is_quantized):
            return self
        return TensorType(self.shape, self.dtype, self.quant if self.is_quantized else None)

    @property
    def placed(self) -> Layout:
        if self.layout is None:
            raise ShapeError("layouts are not known: run assign-layouts first")
        return self.layout

    def replace(self, **changes: Any) -> "TensorType":
        return replace(self, **changes)

    def moved(self, shape: Sequence[int], axes: dict[int, int] | None = None) -> "TensorType":
        """The same elements in another shape. `axes` maps each axis that stays whole to its new place."""
        quant = self.quant
        if quant and not quant.per_tensor:
            if quant.axis in (axes or {}):
                quant = quant.replace(axis=(axes or {})[quant.axis])
            elif self.is_quantized:
                raise ShapeError(f"the channels of {self} cannot move, as each has its own scale")
            else:
                quant = None
        return TensorType(tuple(shape), self.dtype, quant)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(repr, self.shape))}]"
