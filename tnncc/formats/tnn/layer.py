"""The table of TNN's layers, and what an entry of it gets to see of a layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.tnn.model import Record
from tnncc.formats.tnn.proto import Layer, Params
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.types import Array, TensorType, along

_WRONG_FILE = "is the .tnnmodel another network's?"


@dataclass
class TnnLayer:
    b: Builder
    layer: Layer
    inputs: list[Value]
    p: Params
    record: Record | None
    invent: np.random.Generator | None  # set if there is no weights file

    @property
    def kind(self) -> str:
        return self.layer.kind

    def __getitem__(self, index: int) -> Value:
        """An input, as floats if its blob is int8."""
        if index >= len(self.inputs):
            raise FormatError(f"input {index + 1} is missing")
        x = self.inputs[index]
        return self.b(ops.Dequantize(), x) if x.type.is_quantized else x

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.inputs), 1))]

    @property
    def channels(self) -> int:
        if self[0].type.rank < 2:
            raise FormatError(f"its input {self[0].type} has no channels")
        return self[0].shape[1]

    def axis(self, default: int | None = None) -> int:
        return ops.positive_axis(self.p.integer(default), self[0].type.rank)

    def override(self, index: int, stated: list[int]) -> list[Any]:
        """A list in the parameters, unless an input replaces it."""
        if index >= len(self.inputs):
            return stated
        if not self.inputs[index].is_constant:
            raise UnsupportedError(f"input {index + 1} decides a shape, but is only known at run time")
        return self.inputs[index].data.ravel().tolist()

    def raw(self, role: str) -> Array:
        if self.record is None or role not in self.record.buffers:
            raise FormatError(f"the .tnnmodel has no {role} for it: {_WRONG_FILE}")
        return self.record.buffers[role]

    def stored(self, role: str) -> Array:
        """A buffer as it is computed with: half precision is widened, and dynamic-range int8 is scaled."""
        array = self.raw(role)
        if array.dtype == np.int8 and role == "weights" and self.record and "scale" in self.record.buffers:
            scale = self.raw("scale").ravel()
            if not scale.size or array.size % scale.size:
                raise FormatError(f"{scale.size} scales do not fit {array.size} weights")
            return (array.reshape(scale.size, -1) * along(scale, 0, 2)).reshape(array.shape).astype(np.float32)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False)

    def sized(self, array: Array, shape: Sequence[int], role: str) -> Array:
        if array.size != math.prod(shape) or min(shape) < 1:
            raise FormatError(f"it needs {role} of shape {list(shape)}, but has {array.size} numbers: {_WRONG_FILE}")
        return array.reshape(shape)

    def weights(self, shape: Sequence[int]) -> Array:
        if self.invent:
            size = TensorType(tuple(shape)).size
            return self.invent.standard_normal(shape, np.float32) / np.float32(
                math.sqrt(max(size, 1) / max(shape[0], 1))
            )
        return self.sized(self.stored("weights"), shape, "weights")

    def per_channel(self, role: str, channels: int, neutral: float, present: bool = True) -> Array:
        """One number for each channel. The file may hold a single one for all, or none for a bias."""
        TensorType((channels,))  # within the limits
        if self.invent or not present or (role == "bias" and not self.raw(role).size):
            return np.full(channels, neutral, np.float32)
        array = self.stored(role).astype(np.float32)
        return (
            np.full(channels, array.item()).astype(np.float32)
            if array.size == 1
            else self.sized(array, [channels], role)
        )


Translation = Callable[[TnnLayer], Value | Sequence[Value]]


@dataclass(frozen=True)
class Entry:
    translate: Translation
    exceptions: str  # what TNN allows and we refuse; docs/ops.md shows it


LAYERS: dict[str, Entry] = {}


def reads(*kinds: str, exceptions: str = "") -> Callable[[Translation], Translation]:
    def register(translate: Translation) -> Translation:
        LAYERS.update(dict.fromkeys(kinds, Entry(translate, exceptions)))
        return translate

    return register
