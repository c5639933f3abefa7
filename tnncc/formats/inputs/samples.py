"""Inputs from files: pictures, `.npy`, `.npz` and `.txt`."""

import copy
import itertools
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.errors import Error, FormatError, LimitError, ShapeError, TnnccWarning, located
from tnncc.files import PathLike, read_text
from tnncc.formats.inputs.frames import fitted, picture_input
from tnncc.formats.inputs.pictures import PICTURES, open_picture, resized
from tnncc.ir.fitting import axes, bind_sizes
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import Sample
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, Array, Shape, TensorType
from tnncc.runtime.frames import Frame
from tnncc.runtime.image import AxisRange, input_shape, picture_shape
from tnncc.runtime.placement import Box, Placement

ARRAYS = (".npy", ".npz", ".txt")

Source = PathLike | Sequence[Any] | Array


@dataclass
class InputReader:
    """Makes a model's inputs from files or arrays."""

    inputs: Mapping[str, TensorType]  # at the typical sizes
    preprocessing: Preprocessing | None = None
    crop: bool = False
    axes: Mapping[str, Sequence[AxisRange]] = field(default_factory=dict)  # of the inputs that have a symbolic size
    check: Callable[[list[Shape]], object] = len  # raises if the model does not take these shapes together

    @classmethod
    def of(cls, graph: Graph, crop: bool = False) -> "InputReader":
        types = {x.name: typical(x.type) for x in graph.inputs}
        symbolic = [x for x in graph.inputs if x.type.is_symbolic]
        own = {x.name: list(map(AxisRange._make, axes(graph, x))) for x in symbolic}
        return cls(types, graph.preprocessing, crop, own, partial(bind_sizes, graph))

    @property
    def steps(self) -> Preprocessing:
        return self.preprocessing or Preprocessing()

    def from_file(self, path: Path) -> Iterator[Sample]:
        """The samples in one file. A stack of inputs in a `.npy` is several."""
        with located(path):
            if path.suffix.lower() in ARRAYS:
                yield from self.from_data(_read_text(path) if path.suffix.lower() == ".txt" else _read_numpy(path))
            elif self.steps.resize:
                yield from self.from_data(np.asarray(open_picture(path, self._only_input()[1].shape, colour=True)))
            else:
                picture = open_picture(path, self._only_input()[1].shape)
                yield from self.from_data(resized(picture, self._picture_input(*picture.size[::-1], True), self.crop))

    def placement(self, height: int, width: int) -> tuple[Placement, Shape]:
        """That of a picture file, and the height and width of the input that it becomes."""
        size = (picture_shape(self._picture_input(height, width, True)) or ())[:2]
        return Placement.of(Box(0, 0, width, height), size, self.steps.resize or ("crop" if self.crop else None)), size

    def from_data(self, data: Any) -> Iterator[Sample]:
        for sample in self._samples(data):
            try:
                self.check([array.shape for array in sample.values()])
            except ShapeError as error:
                raise FormatError(str(error)) from None
            yield sample

    def _samples(self, data: Any) -> Iterator[Sample]:
        if isinstance(data, Mapping):
            if missing := self.inputs.keys() - data.keys():
                raise FormatError(f"there is no array for the inputs {sorted(missing)}")
            yield {name: self._fitted(np.asarray(data[name]), name) for name in self.inputs}
            return
        array, (name, type) = np.asarray(data), self._only_input()
        picture = picture_input(self.steps, type.shape, type.dtype)
        if picture and array.dtype == np.uint8 and array.ndim == 3 and array.size and array.shape[2] in (1, 3, 4):
            shape = self._picture_input(len(array), array.shape[1], bool(self.steps.resize))
            if (wanted := picture_shape(shape)) and (self.steps.resize or array.shape == wanted):
                array = np.broadcast_to(fitted(Frame.of(array, None, None), picture, *wanted[:2]), shape)
        own = self._shape_for(array.shape[1:], name)
        is_stack = array.size > math.prod(own) and own in (array.shape[1:], (1, *array.shape[1:]))
        for item in array if is_stack else [array]:
            yield {name: self._fitted(item, name)}

    def _axes(self, name: str) -> Sequence[AxisRange]:
        return self.axes.get(name) or [AxisRange(size, size, size) for size in self.inputs[name].shape]

    def _shape_for(self, given: Shape, name: str) -> Shape:
        """The input's shape, with its symbolic sizes as they are in an array that may lack some of its first axes."""
        own = self._axes(name)
        padded = ((1,) * len(own) + given)[len(given) :]
        return tuple(size if axis.least <= size <= axis.most else axis.typical for size, axis in zip(padded, own))

    def _fitted(self, array: Array, name: str) -> Array:
        """Only axes of length 1 may differ, or all may be flattened: anything else could be another layout."""
        type, significant = self.inputs[name], [extent for extent in array.shape if extent != 1]
        is_numeric = array.dtype.kind in "fiub"
        for shape in (self._shape_for(array.shape, name), type.shape):
            if is_numeric and significant in ([extent for extent in shape if extent != 1], [math.prod(shape)]):
                with np.errstate(all="ignore"):
                    return np.array(array, DTYPES[type.dtype]).reshape(shape)
        sizes = ",".join(str(a.least) if a.least == a.most else f"{a.least}..{a.most}" for a in self._axes(name))
        raise FormatError(
            f"{array.dtype}{list(array.shape)} does not fit input '{name}', which is {type.dtype}[{sizes}]"
        )

    def _picture_input(self, height: int, width: int, resizes: bool) -> Shape:
        return input_shape(self._axes(self._only_input()[0]), 1, height, width, resizes)

    def _only_input(self) -> tuple[str, TensorType]:
        if len(self.inputs) != 1:
            raise FormatError(
                f"the model has the inputs {list(self.inputs)}: put an array for each in a .npz file, "
                "or give all but one a value with --fix"
            )
        return next(iter(self.inputs.items()))


def _read_numpy(path: Path) -> Any:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FormatError(f"cannot read the array: {getattr(error, 'strerror', None) or error}") from None


def _read_text(path: Path) -> Array:
    """Numbers in the input's own order, with white space, commas or semicolons between them."""
    words = read_text(path, limits.FILE_BYTES).replace(",", " ").replace(";", " ").split()
    try:
        return np.array(words, np.float64)
    except ValueError as error:
        raise FormatError(f"expected only numbers: {error}") from None


class Samples:
    """Calibration inputs. They are read again for each pass over them, so that memory stays constant."""

    def __init__(self, source: Source, reader: InputReader) -> None:
        self.reader, self.label = reader, "the samples"
        if isinstance(source, str) or hasattr(source, "__fspath__"):
            self.label = str(source)
            self.items: Sequence[Any] = _list_folder(Path(source))
        else:
            self.items = [Path(item) if isinstance(item, str) else item for item in source]
        self._reported: set[str] = set()

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Sample]:
        usable = 0
        for index, item in enumerate(self.items):
            place = item if isinstance(item, Path) else f"sample {index + 1}"
            try:
                for sample in self.reader.from_file(item) if isinstance(item, Path) else self.reader.from_data(item):
                    if not all(np.isfinite(array).all() for array in sample.values()):
                        raise Error(f"{place} holds NaN or infinity")
                    self._check_preprocessing(item)
                    usable += 1
                    yield sample
            except (FormatError, LimitError) as error:
                if not isinstance(item, Path):
                    raise type(error)(f"{place}: {error}") from None
                self._warn(f"skipped {error}")
        if not usable:
            raise Error(f"{self.label}: there is no usable sample (pictures, .npy, .npz or .txt)")

    def evenly(self, count: int) -> list[Sample]:
        """At most `count` usable samples, from all over the set."""
        spread = copy.copy(self)  # it shares what has been reported
        step = max(len(self.items) // count, 1)
        spread.items = [item for start in range(step) for item in self.items[start::step]]
        return list(itertools.islice(spread, count))

    def split(self, every: int) -> tuple["Samples", "Samples"]:
        """The rest, and every so-manieth item."""
        rest, held = (
            [item for i, item in enumerate(self.items) if (i % every == every - 1) == side] for side in (0, 1)
        )
        return Samples(rest, self.reader), Samples(held, self.reader)

    def _check_preprocessing(self, item: Any) -> None:
        is_picture = isinstance(item, Path) and item.suffix.lower() not in ARRAYS
        steps = self.reader.steps  # `--scale 1` alone says that 0..255 is meant
        if is_picture and steps.is_raw and (self.reader.preprocessing is None or steps != Preprocessing()):
            self._warn(
                "no mean and scale are given, so pictures are used in the range 0..255. If the model is fed "
                "anything else at inference its int8 results will be wrong: pass the same --mean and --scale"
            )

    def _warn(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            warnings.warn(message, TnnccWarning, stacklevel=2)


def _list_folder(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    except OSError as error:
        raise FormatError(f"{folder}: cannot list the samples: {error.strerror}") from None
    usable = [path for path in paths if path.suffix.lower() in PICTURES + ARRAYS]
    if others := sorted(set(paths) - set(usable)):
        names = ", ".join(path.name for path in others[:10])
        if len(others) > 10:
            names += ", ..."
        warnings.warn(f"{folder}: skipped what is no picture or array: {names}", TnnccWarning, stacklevel=2)
    return usable
