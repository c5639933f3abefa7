"""Inputs from files: pictures, `.npy`, `.npz` and `.txt`."""

import copy
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.errors import Error, FormatError, LimitError, TnnccWarning, located
from tnncc.files import PathLike, read_text
from tnncc.formats.pictures import PICTURES, read_picture
from tnncc.ir.graph import Graph, Preprocessing
from tnncc.ir.interpreter import Sample
from tnncc.ir.types import DTYPES, Array, TensorType
from tnncc.runtime.image import picture_shape, preprocess

ARRAYS = (".npy", ".npz", ".txt")

Source = PathLike | Sequence[Any] | Array


@dataclass
class InputReader:
    """Makes a model's inputs from files or arrays."""

    inputs: Mapping[str, TensorType]
    preprocessing: Preprocessing | None = None
    crop: bool = False

    @classmethod
    def of(cls, graph: Graph, crop: bool = False) -> "InputReader":
        return cls({node.name: node.type for node in graph.inputs}, graph.preprocessing, crop)

    def from_file(self, path: Path) -> Iterator[Sample]:
        """The samples in one file. A stack of inputs in a `.npy` is several."""
        with located(path):
            if path.suffix.lower() not in ARRAYS:
                yield from self.from_data(read_picture(path, self._only_input()[1].shape, self.crop))
            else:
                yield from self.from_data(_read_text(path) if path.suffix.lower() == ".txt" else _read_numpy(path))

    def from_data(self, data: Any) -> Iterator[Sample]:
        if isinstance(data, Mapping):
            if missing := self.inputs.keys() - data.keys():
                raise FormatError(f"there is no array for the inputs {sorted(missing)}")
            yield {name: _fitted(np.asarray(data[name]), name, type) for name, type in self.inputs.items()}
            return
        array, (name, type) = np.asarray(data), self._only_input()
        if array.dtype == np.uint8 and array.shape == picture_shape(type.shape):
            pictures = np.broadcast_to(array, (type.shape[0], *array.shape))
            array = preprocess(pictures, type.shape, **vars(self.preprocessing or Preprocessing()))
            array = array if type.dtype in ("f32", "f16") else np.rint(array)
        rest = array.shape[1:]
        is_stack = array.size > type.size and (rest == type.shape or (1, *rest) == type.shape)
        for item in array if is_stack else [array]:
            yield {name: _fitted(item, name, type)}

    def _only_input(self) -> tuple[str, TensorType]:
        if len(self.inputs) != 1:
            raise FormatError(f"the model has the inputs {list(self.inputs)}: put an array for each in a .npz file")
        return next(iter(self.inputs.items()))


def _fitted(array: Array, name: str, type: TensorType) -> Array:
    """Only axes of length 1 may differ, or all may be flattened: anything else could be another layout."""
    significant = [[extent for extent in shape if extent != 1] for shape in (array.shape, type.shape)]
    if array.dtype.kind not in "fiub" or significant[0] not in (significant[1], [type.size]):
        raise FormatError(f"{array.dtype}{list(array.shape)} does not fit input '{name}', which is {type}")
    with np.errstate(all="ignore"):
        return np.array(array, DTYPES[type.dtype]).reshape(type.shape)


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
        declared = self.reader.preprocessing or Preprocessing()
        if is_picture and (self.reader.preprocessing is None or declared == Preprocessing(bgr=True)):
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
