"""The table of TNN's layers, and what an entry of it gets to see of a layer."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from tnncc.errors import FormatError
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.tnn.model import LayerResource
from tnncc.formats.tnn.proto import Layer, Params
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.types import Array, TensorType, along

_WRONG_FILE = "is the .tnnmodel another network's?"


def widened(array: Array) -> Array:
    """In one of the two types that TNN computes with."""
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False)


def _is_copy(a: Array, b: Array) -> bool:
    """A parameter is printed with six digits."""
    return a.size == b.size and b.dtype != object and np.allclose(a.ravel(), b.ravel(), rtol=1e-5, atol=0)


@dataclass
class TnnLayer:
    """It notes which parameters, inputs and buffers are asked for, so that none can be dropped in silence."""

    b: ShapeBuilder
    layer: Layer
    inputs: list[Value]
    p: Params
    record: LayerResource | None
    invent: np.random.Generator | None  # set if there is no weights file
    _read: set[int | str] = field(default_factory=set)  # inputs by index, and buffers by role

    @property
    def kind(self) -> str:
        return self.layer.kind

    def blob(self, index: int) -> Value:
        """An input as it is, int8 or not."""
        if index >= len(self.inputs):
            raise FormatError(f"input {index + 1} is missing")
        self._read.add(index)
        return self.inputs[index]

    def __getitem__(self, index: int) -> Value:
        """An input, as floats if its blob is int8."""
        x = self.blob(index)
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

    def constant(self, index: int) -> Array:
        if not self.blob(index).is_constant:
            raise self.b.not_fixed(self.blob(index), f"input {index + 1}")
        return self.blob(index).data

    def override(self, index: int, stated: list[Any]) -> list[Any]:
        """A list in the parameters, unless an input replaces it."""
        if index >= len(self.inputs):
            return stated
        if not self.blob(index).is_constant:
            return self.b.numbers(self.blob(index), f"input {index + 1}")
        if not np.isfinite(self.constant(index)).all():
            raise FormatError(f"input {index + 1} decides a shape, but is not finite")
        return self.constant(index).ravel().tolist()

    def learned(self, index: int, shape: Sequence[int]) -> Value:
        """An input that usually comes from the weights file, and so may have to be invented."""
        x = self[index]
        if self.invent and x.is_constant:
            return self.b.constant(self.weights((math.prod(shape[:-1]), shape[-1])).reshape(shape))
        return x

    def skip_inputs(self, indices: Iterable[int]) -> None:
        """Pass over inputs that rightly have no effect."""
        self._read.update(indices)

    def allow_copies(self, *values: npt.ArrayLike) -> None:
        """TNN's converter may give an operand twice: as an input, and among the parameters or in the record."""
        given: dict[int | str, Array] = {index: x.data for index, x in enumerate(self.inputs) if x.is_constant}
        given.update(self.record.buffers if self.record else {})
        for key in given.keys() - self._read:
            if self.invent or any(_is_copy(given[key], np.asarray(value)) for value in values):
                self._read.add(key)

    def check_all_read(self) -> None:
        unread = [f"input {i + 1} ('{name}')" for i, name in enumerate(self.layer.inputs) if i not in self._read]
        if self.p.remaining:
            unread.append(f"'{' '.join(self.p.tokens[self.p.index :])[:40]}' after parameter {self.p.index}")
        buffers = self.record.buffers if self.record else {}
        for role, array in buffers.items():
            is_neutral = not array.size or (role in ("bias", "zero") and not array.any())
            if role not in self._read and not is_neutral:
                unread.append(f"its '{role}' buffer in the .tnnmodel")
        if unread:
            raise UnsupportedFormError(
                f"it would ignore {' and '.join(unread)}", "remove that, if it is meant to have no effect"
            )

    def raw(self, role: str) -> Array:
        if self.record is None or role not in self.record.buffers:
            raise FormatError(f"the .tnnmodel has no {role} for it: {_WRONG_FILE}")
        self._read.add(role)
        return self.record.buffers[role]

    def stored(self, role: str) -> Array:
        """A buffer as it is computed with: half precision is widened, and dynamic-range int8 is scaled."""
        array = self.raw(role)
        if array.dtype == np.int8 and role == "weights" and self.record and "scale" in self.record.buffers:
            scale = self.raw("scale").ravel()
            if not scale.size or array.size % scale.size:
                raise FormatError(f"{scale.size} scales do not fit {array.size} weights")
            return (array.reshape(scale.size, -1) * along(scale, 0, 2)).reshape(array.shape).astype(np.float32)
        return widened(array)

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
    exceptions: str  # what TNN allows and we refuse; docs/tnn-layers.md shows it


LAYERS: dict[str, Entry] = {}


def reads(*kinds: str, exceptions: str = "") -> Callable[[Translation], Translation]:
    def register(translate: Translation) -> Translation:
        LAYERS.update(dict.fromkeys(kinds, Entry(translate, exceptions)))
        return translate

    return register
