"""A model's inputs and outputs: how they are described, and how a caller's array becomes one."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

CACHE_LINE = 64

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


class _Tensor(NamedTuple):
    name: str
    shape: Shape
    dtype: np.dtype[Any]


class TensorInfo(_Tensor):
    """If a size is symbolic, `shape` has one that the model takes, and `bounds` has the least and the most of each."""

    bounds: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> TensorInfo:
        tensor = cls(entry["name"], tuple(entry["shape"]), np.dtype(entry["dtype"]))
        tensor.bounds = tuple((least, most) for least, most in entry.get("bounds") or zip(tensor.shape, tensor.shape))
        return tensor

    def __str__(self) -> str:
        sizes = (str(least) if least == most else f"{least}..{most}" for least, most in self.bounds)
        return f"{self.name!r}: {self.dtype.name}[{', '.join(sizes)}]"


def address_of(array: Array) -> int:
    try:  # several times quicker than `array.ctypes`
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):  # read-only or empty
        return array.ctypes.data


def converted(x: npt.ArrayLike, tensor: TensorInfo) -> Array:
    """`x` as the kernels read it: of the right dtype, in C order and aligned."""
    is_dlpack = not hasattr(x, "__array__") and hasattr(x, "__dlpack__")
    array = np.from_dlpack(x) if is_dlpack else np.asarray(x)  # type: ignore[arg-type]
    if array.dtype != tensor.dtype:
        to_float = tensor.dtype.kind == "f" and array.dtype.kind in "fiub"
        if not (to_float or (array.dtype.kind in "iub" and np.array_equal(array.astype(tensor.dtype), array))):
            raise TypeError(f"input {tensor} cannot hold this array of {array.dtype}")
    elif array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, tensor.dtype, order="C")
