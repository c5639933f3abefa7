"""Asks the core which variant takes some shapes, remembers the answers, and words the refusals."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .image import AxisRange, picture_index
from .tensors import Array, Shape, TensorInfo, address_of

_REMEMBERED = 256  # sets of shapes
_TOO_LARGE = -1  # a refusal of the core's own
OUTGROWN = -2  # the status of a pass that needs more memory


class Variant:
    """The model for one instruction set, and for one set of input shapes or of their ranges."""

    def __init__(self, index: int, entry: dict[str, Any]) -> None:
        self.index = index  # in the manifest, and so in the core's description
        self.inputs = tuple(map(TensorInfo.of, entry["inputs"]))
        self.outputs = tuple(map(TensorInfo.of, entry["outputs"]))
        # Each tensor's extents, with the name of a symbolic size in place of its typical value.
        self.dimensions = [x.get("sizes", x["shape"]) for x in (*entry["inputs"], *entry["outputs"])]
        self.steps: list[dict[str, Any]] = entry["steps"]
        self.table_words: int = entry["plan"]["words"]
        self.refusals: list[tuple[list[int], str]] = entry["plan"]["refusals"]
        self.decides: bool = entry["plan"]["decides"]  # whether a pass may fail, or set the size of an output
        self.counted: list[bool] = [y.get("counted", False) for y in entry["outputs"]]  # the data decides its shape
        self.status_word = len(self.inputs) + len(self.outputs)
        self.capacity_words = slice(self.status_word + 1, self.status_word + 1 + entry["plan"]["capacities"])
        self.picture = picture_index([x.shape for x in self.inputs]) if entry["takes_frames"] else None
        self.picture_axes = [] if self.picture is None else AxisRange.of(entry["inputs"][self.picture])

    def output_shapes(self, core: Any, table: Array) -> list[Shape]:
        extents = np.zeros(sum(len(y.shape) for y in self.outputs), np.int64)
        core.find_shapes(self.index, address_of(table), address_of(extents))
        remaining = iter(extents.tolist())
        return [tuple(itertools.islice(remaining, len(y.shape))) for y in self.outputs]

    def refusal(self, number: int, shapes: Sequence[Shape]) -> str:
        """It is empty if there is no more to say than that the variant is for other shapes."""
        blamed, cause = self.refusals[number - 1]
        given = " and ".join(f"{self.inputs[i].name!r} has shape {list(shapes[i])}" for i in dict.fromkeys(blamed))
        return f"input {given}, but {cause}" if given and cause else cause


class Call:
    """What a forward pass needs, for inputs of some shapes. `Fit`, in `kernels.h`, describes `table` and `sizes`."""

    def __init__(self, variant: Variant, table: Array, sizes: Array, shapes: Sequence[Shape]) -> None:
        self.variant = variant
        self.table = table
        self.sizes = sizes
        self.core_arguments = (variant.index, address_of(table), address_of(sizes))
        # An output whose shape the data decides is written to a vector that is long enough.
        self.outputs = [
            ((size // y.dtype.itemsize,) if is_counted else shape, y.dtype)
            for y, shape, size, is_counted in zip(
                variant.outputs, shapes, sizes[-len(shapes) :].tolist(), variant.counted
            )
        ]


class CallPlanner:
    def __init__(self, core: Any, variants: Sequence[Variant]) -> None:
        self._core = core
        self._variants = {variant.index: variant for variant in variants}
        self.call_for = functools.lru_cache(_REMEMBERED)(self._call_for)

    def _call_for(self, shapes: tuple[Shape, ...], capacities: tuple[int, ...] = ()) -> Call:
        """Raises ValueError if no variant takes these shapes."""
        buffers = _, table, sizes = self._buffers(shapes, capacities)
        index = self._core.choose(*map(address_of, buffers))
        if index < 0:
            raise ValueError(self._refusal(shapes, capacities))
        variant = self._variants[index]
        return Call(variant, table, sizes, variant.output_shapes(self._core, table))

    def _buffers(self, shapes: Sequence[Shape], capacities: Sequence[int]) -> tuple[Array, Array, Array]:
        """The three arguments of `Fit`."""
        variants = list(self._variants.values())
        given = np.array([*map(len, shapes), *itertools.chain(*shapes)], np.int64)
        table = np.zeros(max(variant.table_words for variant in variants), np.intp)
        table[variants[0].capacity_words.start :][: len(capacities)] = capacities
        return given, table, np.zeros(2 + len(shapes) + len(variants[0].outputs), np.int64)

    def _refusal(self, shapes: Sequence[Shape], capacities: Sequence[int]) -> str:
        variants = list(self._variants.values())
        if causes := [cause for variant in variants if (cause := self._cause(variant, shapes, capacities))]:
            return "; or ".join(causes)
        given = ", ".join(f"{x.name!r}: {list(shape)}" for x, shape in zip(variants[0].inputs, shapes))
        known = " or ".join(", ".join(map(str, variant.inputs)) for variant in variants)
        return f"got {given}, but the model was compiled for {known}; --input-shape adds other shapes"

    def _cause(self, variant: Variant, shapes: Sequence[Shape], capacities: Sequence[int]) -> str:
        buffers = self._buffers(shapes, capacities)
        refusal = self._core.refusal(variant.index, *map(address_of, buffers))
        if refusal == _TOO_LARGE:
            return f"inputs of shapes {list(map(list, shapes))} need more memory than this process can address"
        return variant.refusal(refusal, shapes)
