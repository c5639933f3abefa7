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
from .frames import Frame, described, frames_of, mismatch
from .image import input_shape, misfit, picture_shape
from .memory import Block, allocate
from .package import Package
from .placement import Outputs, Placement
from .team import Team
from .variant import Call, Shape, TensorInfo

Array = npt.NDArray[Any]

_WORD = ctypes.sizeof(ctypes.c_size_t)
_ALONE = contextlib.nullcontext()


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
        self._pictures: list[Block] = []  # the same, for the input that frames become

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
    def metadata(self) -> dict[str, str]:
        """What the ONNX file said about the model, such as its class names."""
        return dict(self._package.metadata)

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

    def run_image(self, picture: Any, format: str | None = None, region: Any = None) -> Outputs:
        """Run on a uint8 picture, or on a list of them as a batch, preprocessed as declared at compile time.

        `format` is rgb, bgr, rgba, bgra, gray, nv12, nv21 or i420. By default the channels tell: gray, rgb or rgba.
        `region` is the part to use, as (left, top, right, bottom), or a list with one for each item of the batch.
        """
        if len(self.inputs) != 1:
            raise ValueError(f"run_image needs a model with one input, and this one has {len(self.inputs)}")
        frames = frames_of(picture, format, region)
        call, shape = self._prepare_frames(frames, converts=bool(format or self._package.resize))
        size, dtype = (picture_shape(shape) or ())[:2], self.inputs[0].dtype
        placements = [Placement.of(frame.region, size, self._package.resize) for frame in frames]
        arguments, written = described(frames, placements), dtype if dtype.char in "bB" else np.dtype(np.float32)
        block = _take(self._pictures, math.prod(shape) * written.itemsize)
        with self._workers() as team:
            where = (team.address, team.size) if team else (0, 1)
            call.variant.extension.write_frames(
                *where, *map(ctypes.addressof, arguments), shape[0], *size, block.address
            )
        outputs = self._forward(call, [np.frombuffer(block.bytes, written, math.prod(shape)).astype(dtype, copy=False)])
        self._pictures.append(block)
        return Outputs(zip((tensor.name for tensor in self.outputs), outputs), placements)

    def _prepare_frames(self, frames: Sequence[Frame], converts: bool) -> tuple[Call, Shape]:
        resizes, size = bool(self._package.resize), [max(sides) for sides in zip(*(x.region.size for x in frames))]
        options, causes = [], []
        for variant in self._package.variants:
            if not variant.picture:
                raise ValueError(f"the model's input has shape {list(variant.shapes[0])}, which is not a picture's")
            shape = input_shape(variant.picture, len(frames), size[0], size[1], resizes)
            wanted = picture_shape(shape) or (0, 0, 0)
            if isinstance(call := mismatch(frames, shape[0], wanted, resizes, converts) or variant.fit((shape,)), str):
                causes.append(call)
            else:
                options.append((misfit(wanted, size), call, shape))
        if not options:
            raise ValueError(causes[0])
        return min(options, key=lambda option: option[0])[1:]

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
        arena = _take(self._arenas, call.arena_bytes + self._threads * call.scratch_bytes)
        memory = (self._package.weights.address, arena.address, 0 if clock is None else clock.ctypes.data)
        with self._workers() as team:
            if team:
                shapes = _run(call, team.address, team.size, team.words, addresses, *memory)
            else:
                shapes = _run(call, 0, 1, call.variant.Words(), addresses, *memory)
        self._arenas.append(arena)
        return list(map(_front, outputs, shapes)) if shapes else outputs

    def _workers(self) -> contextlib.AbstractContextManager[Team | None]:
        if self._threads > 1 and (self._team is None or self._team.process != os.getpid()):
            variants = self._package.variants
            self._team = Team(variants[0].extension, self._threads, max(variant.words for variant in variants))
        # A call that finds the workers busy runs alone. It gets the same result, and need not wait.
        return self._team if self._team and self._team.busy.acquire(blocking=False) else _ALONE


def _take(blocks: list[Block], size: int) -> Block:
    """One that is too small is dropped, so memory follows the largest sizes so far."""
    try:
        block = blocks.pop()
    except IndexError:
        return allocate(size)
    return block if len(block.bytes) >= size else allocate(size)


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
