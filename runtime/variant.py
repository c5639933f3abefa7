"""One extension module of a package, and what a call with some shapes needs of it."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import itertools
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .image import Axis

Shape = tuple[int, ...]

_REMEMBERED = 256  # sets of shapes


class _Tensor(NamedTuple):
    name: str
    shape: Shape
    dtype: np.dtype[Any]


class TensorInfo(_Tensor):
    """If a size is free, `shape` has one that the model takes, and `bounds` has the least and the most of each."""

    bounds: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> TensorInfo:
        tensor = cls(entry["name"], tuple(entry["shape"]), np.dtype(entry["dtype"]))
        tensor.bounds = tuple((least, most) for least, most in entry.get("bounds") or zip(tensor.shape, tensor.shape))
        return tensor

    def __str__(self) -> str:
        sizes = (str(least) if least == most else f"{least}..{most}" for least, most in self.bounds)
        return f"{self.name!r}: {self.dtype.name}[{', '.join(sizes)}]"


class Call(NamedTuple):
    """What a forward pass needs, for inputs of some shapes."""

    variant: Variant
    arena_bytes: int
    scratch_bytes: int  # for each thread
    outputs: Sequence[Shape]  # if the data decides their shapes, these are of vectors that are long enough
    table: bytes = b""  # what follows the tensors' addresses


class Variant:
    """The model for one instruction set, and for one set of input shapes or of their ranges."""

    def __init__(self, folder: Path, package: str, entry: dict[str, Any]) -> None:
        self.inputs, self.outputs = (tuple(map(TensorInfo.of, entry[side])) for side in ("inputs", "outputs"))
        self.shapes = tuple(tensor.shape for tensor in self.inputs)
        self.entry = entry
        self.picture = Axis.of(entry["inputs"][0]) if entry["takes_frames"] else None
        self.steps: list[dict[str, Any]] = entry["steps"]
        self._plan, self._tensors = entry.get("plan", {}), len(self.inputs) + len(self.outputs)
        self.counts = self._plan.get("counts", False)  # whether a size depends on the data
        self.words = self._plan.get("words", self._tensors)
        self.Words = ctypes.c_size_t * self.words
        path = folder / f"{entry['module']}.abi3.so"
        spec = importlib.util.spec_from_file_location(f"{package}.{entry['module']}", path)
        assert spec and spec.loader
        if not path.is_file() or zlib.crc32(path.read_bytes()) != entry["module_crc"]:  # loading it could crash
            raise ImportError(f"{path} is missing or damaged: copy the whole package again, or recompile it")
        self.extension: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.extension)
        self._fixed = Call(self, entry["arena_bytes"], entry["scratch_bytes"], [y.shape for y in self.outputs])
        self.fit = functools.lru_cache(_REMEMBERED)(self._fit)

    def _fit(self, shapes: tuple[Shape, ...]) -> Call | str:
        """The call or else, if there is more to say than that the shapes are others, why there is none."""
        if not self._plan:
            return self._fixed if shapes == self.shapes else ""
        if list(map(len, shapes)) != list(map(len, self.shapes)):
            return ""
        sizes, table = np.array([*itertools.chain(*shapes)], np.int64), self.Words()
        room = np.empty(2 + len(self.outputs), np.int64)
        if refusal := self.extension.fit_shapes(sizes.ctypes.data, ctypes.addressof(table), room.ctypes.data):
            blamed, cause = self._plan["refusals"][refusal - 1]
            given = " and ".join(f"{self.inputs[i].name!r} has shape {list(shapes[i])}" for i in dict.fromkeys(blamed))
            return f"input {given}, but {cause}"
        arena, scratch, *output_bytes = room.tolist()
        if max(room) > sys.maxsize // 2:
            return f"inputs of shapes {list(map(list, shapes))} need more memory than this process can address"
        vectors = [(size // y.dtype.itemsize,) for size, y in zip(output_bytes, self.outputs)]
        words = bytes(table)[self._tensors * ctypes.sizeof(ctypes.c_size_t) :]
        return Call(self, arena, scratch, vectors if self.counts else self.output_shapes(table), words)

    def output_shapes(self, table: Any) -> list[Shape]:
        sizes = np.empty(sum(len(y.shape) for y in self.outputs), np.int64)
        self.extension.output_shapes(ctypes.addressof(table), sizes.ctypes.data)
        remaining = iter(sizes.tolist())
        return [tuple(itertools.islice(remaining, len(y.shape))) for y in self.outputs]
