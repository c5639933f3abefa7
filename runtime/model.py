"""The class that users call."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import numpy.typing as npt

from .calls import OUTGROWN, Call
from .frames import Camera, Frame, batch_of, frames_of, mismatch
from .image import input_shape, misfit, picture_shape
from .outputs import Recycler, checked_buffers, deliver, written_directly, written_part
from .package import Package
from .placement import Outputs, Placement
from .tensors import CACHE_LINE, Array, Shape, TensorInfo, address_of, converted
from .workers import Workers


class Profile(NamedTuple):
    steps: Sequence[Mapping[str, Any]]  # each with its layers, op and kernel, and how many `runs` it had
    seconds: Array  # that each took, over all its runs


class Model:
    """A compiled model. It may be called from many threads at once, pickled, and used after a fork."""

    _package: ClassVar[Package]

    def __init__(self, threads: int | None = None, seed: int | None = None) -> None:
        """`threads` defaults to the CPUs that this process may use, and is capped at that number.

        Two models with the same `seed` draw the same random numbers, call for call.
        """
        if threads is not None and operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        cpus = self._package.core.cpus()
        self._requested_threads = threads
        self._threads = min(threads or cpus, cpus)
        self._workers: Workers | None = None
        self._arenas = self._package.core.Arenas()
        self._capacities: tuple[int, ...] = ()  # for the lengths that the model computes, from the longest so far
        self._recyclers = [Recycler() for _ in self.outputs]
        self._requested_seed = seed
        self._seed = int.from_bytes(os.urandom(8), "little") if seed is None else operator.index(seed) % (1 << 64)
        self._calls = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._requested_threads, self._requested_seed)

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

    def run(self, inputs: Mapping[str, npt.ArrayLike], out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Inputs and outputs by name. `out` may have arrays for some of the outputs to be written into."""
        call, arrays = self._prepare(_in_order(inputs, self.inputs))
        if out is None:
            outputs = self._forward(call, arrays)
        else:
            buffers = checked_buffers(out, call)
            outputs = self._forward(call, arrays, written_directly(buffers, call, arrays))
            deliver(outputs, buffers, self.outputs)
        return {tensor.name: output for tensor, output in zip(self.outputs, outputs)}

    def profile(self, inputs: Mapping[str, npt.ArrayLike]) -> Profile:
        """Run once, as `run` does, and time each step."""
        call, arrays = self._prepare(_in_order(inputs, self.inputs))
        times = np.zeros((len(call.variant.steps), 2), np.int64)
        self._forward(call, arrays, times=times)
        nanoseconds, runs = times.T
        return Profile([{**step, "runs": n} for step, n in zip(call.variant.steps, runs.tolist())], nanoseconds / 1e9)

    def run_image(
        self,
        picture: Any,
        format: str | None = None,
        region: Any = None,
        inputs: Mapping[str, npt.ArrayLike] | None = None,
        *,
        rotation: int = 0,
        colorspace: str = "bt601",
        full_range: bool = False,
    ) -> Outputs:
        """Run on a uint8 picture, or on a list of them as a batch, preprocessed as declared at compile time.

        `format` is rgb, bgr, rgba, bgra, gray, nv12, nv21, i420, yuyv or uyvy. By default the channels tell: gray, rgb
        or rgba. `colorspace`, which is bt601 or bt709, and `full_range` describe a YUV frame.
        `rotation` turns the frame clockwise by 0, 90, 180 or 270 degrees, before anything else.
        `region` is the part to use, as (left, top, right, bottom), or a list with one for each item of the batch.
        `inputs` has the model's other inputs by name, if it has any.
        """
        place = self._picture_place()
        tensor, others = self.inputs[place], self.inputs[:place] + self.inputs[place + 1 :]
        names = [x.name for x in others]
        given = {} if inputs is None else inputs
        if not isinstance(given, Mapping):
            raise TypeError(f"`inputs` must be a dict with the keys {names}")
        if given.keys() != set(names):
            raise ValueError(f"beside its picture, the model takes the inputs {names}, but got {list(given)}")
        arrays = [converted(given[x.name], x) for x in others]
        frames = frames_of(picture, format, region, Camera.of(colorspace, full_range, rotation))
        call, shape = self._prepare_frames(frames, bool(format or self._package.resize), [x.shape for x in arrays])
        size = (picture_shape(shape) or ())[:2]
        placements = [Placement.of(frame.region, size, self._package.resize) for frame in frames]
        # The kernel writes bytes or float32.
        written = _aligned_empty(shape, tensor.dtype if tensor.dtype.char in "bB" else np.dtype(np.float32))
        batch = batch_of(frames, placements, size, written)
        workers = self._own_workers()
        team = workers.team if workers else None
        self._package.core.write_frames(call.variant.index, team, ctypes.addressof(batch))
        arrays.insert(place, written.astype(tensor.dtype, copy=False))
        return Outputs(zip((y.name for y in self.outputs), self._forward(call, arrays)), placements)

    def _picture_place(self) -> int:
        place = self._package.variants[0].picture
        if place is not None:
            return place
        if len(self.inputs) == 1:
            raise ValueError(f"the model's input has shape {list(self.inputs[0].shape)}, which is not a picture's")
        raise ValueError(f"run_image needs a model with one picture input, not {', '.join(map(str, self.inputs))}")

    def _prepare_frames(self, frames: Sequence[Frame], converts: bool, others: list[Shape]) -> tuple[Call, Shape]:
        """Of the shapes that the picture input may have, the one that suits the frames best."""
        resizes = bool(self._package.resize)
        size = [max(sides) for sides in zip(*(frame.region.size for frame in frames))]
        place = self._picture_place()
        options, causes = [], []
        for variant in self._package.variants:
            if variant.picture != place:
                continue
            shape = input_shape(variant.picture_axes, len(frames), size[0], size[1], resizes)
            wanted = picture_shape(shape) or (0, 0, 0)
            if cause := mismatch(frames, shape[0], wanted, resizes, converts):
                causes.append(cause)
                continue
            try:
                call = self._package.planner.call_for((*others[:place], shape, *others[place:]), self._capacities)
            except ValueError as refusal:
                causes.append(str(refusal))
            else:
                options.append((misfit(wanted, size), call, shape))
        if not options:
            raise ValueError(causes[0])
        return min(options, key=lambda option: option[0])[1:]

    def _prepare(self, inputs: Sequence[npt.ArrayLike]) -> tuple[Call, list[Array]]:
        package = self._package
        tensors = package.variants[0].inputs
        if len(inputs) != len(tensors):
            raise TypeError(f"the model takes {', '.join(map(str, tensors))}, but got {len(inputs)} arrays")
        arrays = list(map(converted, inputs, tensors))
        return package.planner.call_for(tuple([array.shape for array in arrays]), self._capacities), arrays

    def _forward(
        self, call: Call, inputs: list[Array], buffers: Mapping[int, Array] = {}, times: Array | None = None
    ) -> list[Array]:
        """`buffers` has arrays for some outputs. `times` gets each step's nanoseconds and runs."""
        package, number = self._package, next(self._calls)
        workers = self._own_workers()
        team = workers.team if workers else None
        clock = 0 if times is None else address_of(times)
        while True:
            outputs = [
                buffers[i] if i in buffers else self._recyclers[i].empty(*form) for i, form in enumerate(call.outputs)
            ]
            addresses = list(map(address_of, inputs + outputs))
            arguments = (
                *call.core_arguments,
                addresses,
                package.weights,
                self._arenas,
                team,
                self._seed,
                number,
                clock,
            )
            variant = call.variant
            if not variant.decides:
                package.core.run(*arguments, 0)
                return outputs
            table = call.table.copy()
            package.core.run(*arguments, address_of(table))
            if not (status := int(table[variant.status_word])):
                results = zip(outputs, variant.output_shapes(package.core, table), variant.counted)
                return [written_part(y, shape) if is_counted else y for y, shape, is_counted in results]
            shapes = tuple(x.shape for x in inputs)
            if status != OUTGROWN:
                raise ValueError(variant.refusal(status, shapes))
            capacities = tuple(table[variant.capacity_words].tolist())
            call = package.planner.call_for(shapes, capacities)
            self._arenas.reserve(int(call.sizes[0]))  # if there is no such memory, later calls must not ask for it
            self._capacities = capacities
            if times is not None:
                times[:] = 0

    def _own_workers(self) -> Workers | None:
        """Hold the result until the call is over. Another thread's first call may replace it, which dismisses it."""
        if self._threads == 1:
            return None
        workers = self._workers
        if workers is None or workers.process != os.getpid():
            workers = self._workers = Workers(self._package.core, self._threads)
        return workers


def _in_order(inputs: Mapping[str, npt.ArrayLike], tensors: Sequence[TensorInfo]) -> list[npt.ArrayLike]:
    names = [tensor.name for tensor in tensors]
    if not isinstance(inputs, Mapping):
        raise TypeError(f"run() takes a dict with the keys {names}; call the model itself to pass arrays")
    if inputs.keys() != set(names):
        raise ValueError(f"the model's inputs are {names}, but got {list(inputs)}")
    return [inputs[name] for name in names]


def _aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    memory = np.ndarray(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-address_of(memory) % CACHE_LINE)
