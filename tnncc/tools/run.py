"""Runs a compiled package on files, and sums up or saves what comes out."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.errors import Error, FormatError, ShapeError, located
from tnncc.files import write_files
from tnncc.formats.inputs.pictures import PICTURES, whole_picture
from tnncc.formats.inputs.samples import InputReader, Sample, Samples
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.types import Array, TensorType, dtype_of
from tnncc.packaging.loading import load_package
from tnncc.runtime.image import AxisRange, misfit
from tnncc.runtime.machine import system_of
from tnncc.runtime.package import read_manifest
from tnncc.targets.systems import WEB
from tnncc.tools.emulator import is_emulated, run_emulated
from tnncc.tools.node import node_model

SAVED_FORMATS = (".npz", ".npy", ".txt")
_FEW_VALUES = 16


def run_package(folder: Path, samples: Iterable[Sample], threads: int | None = None) -> Iterator[Sample]:
    """The outputs for each sample. An Arm package is emulated on other machines, and an npm package runs in Node."""
    manifest = read_manifest(folder)
    if system_of(manifest) == "linux" and is_emulated(manifest["machine"]):
        yield from run_emulated(folder, samples)
        return
    with loaded_model(folder, threads) as model:
        for sample in samples:
            try:
                yield model.run(sample)
            except ValueError as error:  # sizes that do not fit together
                raise ShapeError(str(error)) from None


def loaded_model(folder: Path, threads: int | None) -> AbstractContextManager[Any]:
    if system_of(read_manifest(folder)) == WEB.name:
        return node_model(folder, threads)
    return nullcontext(load_package(folder).Model(threads))


def declared_preprocessing(folder: Path) -> Preprocessing:
    return Preprocessing(**read_manifest(folder)["preprocessing"])


def input_readers(folder: Path) -> list[InputReader]:
    """One for each variant of a package."""
    readers = []
    for inputs in (variant["inputs"] for variant in read_manifest(folder)["variants"]):
        types = {x["name"]: TensorType(x["shape"], dtype_of(x["dtype"])) for x in inputs}
        readers.append(InputReader(types, axes={x["name"]: AxisRange.of(x) for x in inputs}))
    return readers


def read_inputs(words: Sequence[str], readers: Sequence[InputReader]) -> Iterator[tuple[str, Sample]]:
    """Each sample with its file's name. A word is a file, a folder, or NAME=FILE for one of several inputs."""
    names = list(readers[0].inputs)
    parts = {name: word[len(name) + 1 :] for word in words for name in names if word.startswith(f"{name}=")}
    if parts and not all(Path(word).exists() for word in words):
        if len(parts) != len(names) or len(words) != len(names):
            raise Error(f"give one NAME=FILE for each of the inputs {names}")
        sample: Sample = {}
        for name, file in parts.items():
            own = [replace(each, inputs={name: each.inputs[name]}) for each in readers]
            first, *others = _read(Path(file), own)
            if others:
                raise FormatError(f"{file} holds {1 + len(others)} samples, but NAME=FILE takes one")
            sample |= first
        yield " ".join(words), sample
        return
    for word in words:
        if not (paths := Samples(word, readers[0]).items if Path(word).is_dir() else [Path(word)]):
            raise Error(f"{word}: there is no picture or array in this folder")
        for path in paths:
            samples = _read(path, readers)
            for index, sample in enumerate(samples):
                yield f"{path}[{index}]" if len(samples) > 1 else str(path), sample


def best_first(size: tuple[int, int], readers: Sequence[InputReader]) -> Sequence[InputReader]:
    """For a picture of this height and width, in the order in which `run_image` prefers the compiled shapes."""
    if not readers[0].steps.resize:
        return readers
    return sorted(readers, key=lambda reader: misfit(reader.placement(*size)[1], size))


def _read(path: Path, readers: Sequence[InputReader]) -> list[Sample]:
    """As the first of the compiled shapes that the file fits."""
    if len(readers) > 1 and readers[0].steps.resize and path.suffix.lower() in PICTURES:
        with located(path):
            readers = best_first(whole_picture(path).size[::-1], readers)
    errors = []
    for reader in readers:
        try:
            return list(reader.from_file(path))
        except FormatError as error:
            errors.append(error)
    raise errors[0]


def class_count(shape: Sequence[int]) -> int | None:
    """The number of classes, if this is the shape of a batch of class scores."""
    long_axes = [extent for extent in shape[len(shape) > 1 :] if extent > 1]
    return long_axes[0] if len(long_axes) == 1 else None


def summarise(y: Array, top: int | None, labels: Sequence[str] | None) -> dict[str, Any]:
    """With `top`, the best classes of the batch's first item, as well."""
    spread = (y.min(), y.max(), y.mean(dtype=float)) if y.size else (None,) * 3
    summary = {"shape": y.shape, "dtype": y.dtype.name, **dict(zip(("min", "max", "mean"), spread))}
    if y.size <= _FEW_VALUES:
        summary["values"] = y.ravel()
    if top and y.size and (classes := class_count(y.shape)):
        scores = y.ravel()[:classes].astype(float)
        with np.errstate(all="ignore"):
            is_distribution = scores.min() >= 0 and abs(scores.sum() - 1) < 0.02
            odds = scores if is_distribution else np.exp(scores - scores.max())
            summary["top"] = [
                {"class": i, "score": scores[i], "probability": odds[i] / odds.sum(), "label": labels and labels[i]}
                for i in np.argsort(-scores, kind="stable")[:top].tolist()
            ]
    return summary


def save_outputs(results: Sequence[Sample], path: Path) -> None:
    """The outputs of several samples are stacked along a new first axis."""
    if any(result[name].shape != y.shape for result in results for name, y in results[0].items()):
        raise Error(f"cannot save outputs of different shapes to {path}: run those inputs one at a time")
    arrays = {name: np.stack([result[name] for result in results]) for name in results[0]}
    arrays = results[0] if len(results) == 1 else arrays
    file, suffix, (first, *others) = io.BytesIO(), path.suffix.lower(), arrays.values()
    if suffix == ".npz":
        with zipfile.ZipFile(file, "w") as archive:  # `savez` would take an output called "file" for its own argument
            for name, array in arrays.items():
                with archive.open(f"{name}.npy".encode(errors="replace").decode(), "w", force_zip64=True) as member:
                    np.save(member, array)
    elif others:
        raise Error(f"the model has the outputs {list(arrays)}: save them to a .npz file")
    elif suffix == ".npy":
        np.save(file, first)
    else:
        np.savetxt(file, first.ravel(), "%.9g" if first.dtype.kind == "f" else "%d")
    write_files({path: file.getvalue()})
