"""Asks the core which variant takes some shapes, remembers the answers, and words the refusals."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .image import AxisRange, picture_index
from .tensors import Array, Shape, TensorInfo

_REMEMBERED = 256  # sets of shapes
_TOO_LARGE = -1  # a refusal of the core's own


class Variant:
    """The model for one instruction set, and for one set of input shapes or of their ranges."""

    def __init__(self, index: int, entry: dict[str, Any]) -> None:
        self.index = index  # in the manifest, and so in the core's description
        self.inputs = tuple(map(TensorInfo.of, entry["inputs"]))
        self.outputs = tuple(map(TensorInfo.of, entry["outputs"]))
        self.steps: list[dict[str, Any]] = entry["steps"]
        self.table_words: int = entry["plan"]["words"]
        self.refusals: list[tuple[list[int], str]] = entry["plan"]["refusals"]
        self.data_decides_shapes: bool = entry["plan"]["counts"]
        self.picture = picture_index([x.shape for x in self.inputs]) if entry["takes_frames"] else None
        self.picture_axes = [] if self.picture is None else AxisRange.of(entry["inputs"][self.picture])

    def extents_buffer(self) -> Array:
        """For the core to write the outputs' extents in."""
        return np.zeros(sum(len(y.shape) for y in self.outputs), np.int64)

    def output_shapes(self, extents: Array) -> list[Shape]:
        remaining = iter(extents.tolist())
        return [tuple(itertools.islice(remaining, len(y.shape))) for y in self.outputs]


class Call:
    """What a forward pass needs, for inputs of some shapes. `Fit`, in `kernels.h`, describes `table` and `sizes`."""

    def __init__(self, variant: Variant, table: Array, sizes: Array, extents: Array) -> None:
        self.variant = variant
        self.table = table
        self.sizes = sizes
        self.core_arguments = (variant.index, table.ctypes.data, sizes.ctypes.data)
        shapes = variant.output_shapes(extents)
        if variant.data_decides_shapes:  # each output is then written to a vector that is long enough
            output_bytes = sizes[-len(shapes) :].tolist()
            shapes = [(size // y.dtype.itemsize,) for size, y in zip(output_bytes, variant.outputs)]
        self.outputs = [(shape, y.dtype) for shape, y in zip(shapes, variant.outputs)]


class CallPlanner:
    def __init__(self, core: Any, variants: Sequence[Variant]) -> None:
        self._core = core
        self._variants = {variant.index: variant for variant in variants}
        self.call_for = functools.lru_cache(_REMEMBERED)(self._call_for)

    def _call_for(self, shapes: tuple[Shape, ...]) -> Call:
        """Raises ValueError if no variant takes these shapes."""
        given, table, sizes = self._buffers(shapes)
        extents = max((variant.extents_buffer() for variant in self._variants.values()), key=len)
        index = self._core.choose(given.ctypes.data, table.ctypes.data, sizes.ctypes.data, extents.ctypes.data)
        if index < 0:
            raise ValueError(self._refusal(shapes))
        return Call(self._variants[index], table, sizes, extents)

    def _buffers(self, shapes: Sequence[Shape]) -> tuple[Array, Array, Array]:
        """The three arguments of `Fit`."""
        variants = list(self._variants.values())
        given = np.array([*map(len, shapes), *itertools.chain(*shapes)], np.int64)
        table = np.zeros(max(variant.table_words for variant in variants), np.intp)
        return given, table, np.zeros(2 + len(shapes) + len(variants[0].outputs), np.int64)

    def _refusal(self, shapes: Sequence[Shape]) -> str:
        variants = list(self._variants.values())
        if causes := [cause for variant in variants if (cause := self._cause(variant, shapes))]:
            return "; or ".join(causes)
        given = ", ".join(f"{x.name!r}: {list(shape)}" for x, shape in zip(variants[0].inputs, shapes))
        known = " or ".join(", ".join(map(str, variant.inputs)) for variant in variants)
        return f"got {given}, but the model was compiled for {known}; --input-shape adds other shapes"

    def _cause(self, variant: Variant, shapes: Sequence[Shape]) -> str:
        """It is empty if there is no more to say than that the variant is for other shapes."""
        buffers = self._buffers(shapes)
        refusal = self._core.refusal(variant.index, *(buffer.ctypes.data for buffer in buffers))
        if refusal == _TOO_LARGE:
            return f"inputs of shapes {list(map(list, shapes))} need more memory than this process can address"
        blamed, cause = variant.refusals[refusal - 1]
        given = " and ".join(f"{variant.inputs[i].name!r} has shape {list(shapes[i])}" for i in dict.fromkeys(blamed))
        return f"input {given}, but {cause}" if cause else ""
