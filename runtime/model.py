"""The class that users call."""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from .cpu import usable_cpus
from .image import fitted_shape, picture_shape, preprocess
from .memory import Block, allocate
from .package import Package
from .team import Team
from .variant import Call, Shape, TensorInfo

Array = npt.NDArray[Any]

_WORD = ctypes.sizeof(ctypes.c_size_t)


class Model:
    """A compiled model. It may be called from many threads at once, pickled, and used after a fork."""

    _package: ClassVar[Package]

    def __init__(self, threads: int | None = None) -> None:
        """`threads` defaults to the CPUs that this process may use, and is capped at that number."""
        if threads is not None and operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        cpus = usable_cpus()
        self._requested_threads = threads
        self._threads = min(threads or cpus, cpus)
        self._team: Team | None = None
        self._arenas: list[Block] = []  # those not in use: each call in progress holds one

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._requested_threads,)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs}), {self.isa}, threads={self.threads}>"

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """Name, shape, dtype and bounds of each input. With several compiled shapes, these are the first."""
        return self._package.variants[0].inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._package.variants[0].outputs

    @property
    def isa(self) -> str:
        return self._package.isa

    @property
    def threads(self) -> int:
        return self._threads

    def __call__(self, *inputs: npt.ArrayLike) -> Any:
        """One array, or a tuple of them in the model's output order."""
        outputs = self._forward(*self._prepare(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """Inputs and outputs by name."""
        names = [tensor.name for tensor in self.inputs]
        if not isinstance(inputs, Mapping):
            raise TypeError(f"run() takes a dict with the keys {names}; call the model itself to pass arrays")
        if inputs.keys() != set(names):
            raise ValueError(f"the model's inputs are {names}, but got {list(inputs)}")
        outputs = self._forward(*self._prepare([inputs[name] for name in names]))
        return {tensor.name: output for tensor, output in zip(self.outputs, outputs)}

    def run_image(self, picture: npt.ArrayLike) -> dict[str, Array]:
        """Run on an RGB uint8 picture (height, width, channels), preprocessed as declared at compile time."""
        if len(self.inputs) != 1:
            raise ValueError(f"run_image needs a model with one input, and this one has {len(self.inputs)}")
        pixels = np.asarray(picture)
        batch, size = (pixels.shape[0], pixels.shape[1:3]) if pixels.ndim == 4 else (1, pixels.shape[:2])
        shapes = [fitted_shape(v.inputs[0].bounds, v.shapes[0], batch, size) for v in self._package.variants]
        shape = next((s for s in shapes if (s[:1], (picture_shape(s) or ())[:2]) == ((batch,), size)), shapes[0])
        x = preprocess(pixels, shape, **self._package.preprocessing)
        tensor = self.inputs[0]
        if tensor.dtype.kind in "iu":
            x = np.rint(x).clip(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max).astype(tensor.dtype)
        return self.run({tensor.name: x})

    def _prepare(self, inputs: Sequence[npt.ArrayLike]) -> tuple[Call, list[Array]]:
        variants = self._package.variants
        if len(inputs) != len(variants[0].inputs):
            raise TypeError(f"the model takes {', '.join(map(str, self.inputs))}, but got {len(inputs)} arrays")
        arrays = list(map(_converted, inputs, variants[0].inputs))
        shapes = tuple([array.shape for array in arrays])
        for variant in variants:
            if not isinstance(call := variant.fit(shapes), str):
                return call, arrays
        if causes := [cause for variant in variants if (cause := variant.fit(shapes))]:
            raise ValueError("; or ".join(map(str, causes)))
        given = ", ".join(f"{tensor.name!r}: {list(shape)}" for tensor, shape in zip(self.inputs, shapes))
        known = " or ".join(", ".join(map(str, variant.inputs)) for variant in variants)
        raise ValueError(f"got {given}, but the model was compiled for {known}; --input-shape adds other shapes")

    def _forward(self, call: Call, inputs: list[Array], clock: Array | None = None) -> list[Array]:
        """`clock`, if given, gets the time in nanoseconds at the start and after each step."""
        outputs = [np.empty(shape, tensor.dtype) for shape, tensor in zip(call.outputs, call.variant.outputs)]
        addresses = list(map(_address, inputs + outputs))
        arena = self._take_arena(call.arena_bytes + self._threads * call.scratch_bytes)
        memory = (self._package.weights.address, arena.address, 0 if clock is None else clock.ctypes.data)
        team = self._own_team()
        # A call that finds the workers busy runs alone. It gets the same result, and need not wait.
        if team and team.busy.acquire(blocking=False):
            try:
                shapes = _run(call, team.address, team.size, team.words, addresses, *memory)
            finally:
                team.busy.release()
        else:
            shapes = _run(call, 0, 1, call.variant.Words(), addresses, *memory)
        self._arenas.append(arena)
        return list(map(_front, outputs, shapes)) if shapes else outputs

    def _take_arena(self, size: int) -> Block:
        """One that is too small is dropped, so memory follows the largest sizes so far."""
        with contextlib.suppress(IndexError):
            if len((arena := self._arenas.pop()).bytes) >= size:
                return arena
        return allocate(size)

    def _own_team(self) -> Team | None:
        if self._threads > 1 and (self._team is None or self._team.process != os.getpid()):
            variants = self._package.variants
            self._team = Team(variants[0].extension, self._threads, max(variant.words for variant in variants))
        return self._team


def _run(
    call: Call, team: int, threads: int, words: Any, addresses: list[int], weights: int, arena: int, clock: int
) -> list[Shape] | None:
    """One forward pass. Returns the outputs' shapes, if the data decides them."""
    words[: len(addresses)] = addresses
    if call.table:
        ctypes.memmove(ctypes.byref(words, len(addresses) * _WORD), call.table, len(call.table))
    call.variant.extension.run(team, threads, weights, arena, ctypes.addressof(words), clock)
    return call.variant.output_shapes(words) if call.variant.counts else None


def _front(vector: Array, shape: Shape) -> Array:
    """The part that was written. A small one is copied, so that it does not keep the rest alive."""
    front = vector[: math.prod(shape)].reshape(shape)
    return front if front.size == vector.size else front.copy()


def _address(array: Array) -> int:
    try:  # several times quicker than `array.ctypes`
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):  # read-only or empty
        return array.ctypes.data


def _converted(x: npt.ArrayLike, tensor: TensorInfo) -> Array:
    """`x` as the kernels read it: of the right dtype, in C order and aligned."""
    array = np.asarray(x)
    if array.dtype != tensor.dtype:
        to_float = tensor.dtype.kind == "f" and array.dtype.kind in "fiub"
        if not (to_float or (array.dtype.kind in "iub" and np.array_equal(array.astype(tensor.dtype), array))):
            raise TypeError(f"input {tensor} cannot hold this array of {array.dtype}")
    elif array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, tensor.dtype, order="C")
