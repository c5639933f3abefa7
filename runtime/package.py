"""A compiled package on disk: its manifest, its extension and its weights."""

from __future__ import annotations

import importlib.util
import json
import os
import zlib
from pathlib import Path
from typing import Any

from .calls import CallPlanner, Variant
from .machine import check_platform, check_python, process_system, wrong_cpu

FORMAT_VERSION = 1
EXTENSION_NAME = "tnncc_core"
STAMP_BYTES = 128

_ADVICE = "copy the whole package again, or recompile it"
_WRONG_SIZE, _FOREIGN, _DAMAGED = 2, 3, 4  # values of the core's WeightsState


class Package:
    """What all of a package's models share. Making it checks the Python, the machine, the CPU and every file."""

    def __init__(self, folder: Path, name: str) -> None:
        check_python(folder, name)
        manifest = read_manifest(folder)
        check_platform(folder, manifest)
        entries = manifest["variants"]
        self.core = _load_extension(folder, name, entries[0])
        runnable = range(self.core.FIRST_VARIANT, self.core.STOP_VARIANT)
        if not runnable:
            missing = [feature for feature in entries[-1]["features"] if not self.core.has_feature(feature.encode())]
            raise wrong_cpu(folder, entries[-1]["isa"], missing)
        self.isa: str = entries[runnable[0]]["isa"]
        self.variants = [Variant(index, entries[index]) for index in runnable]
        self.planner = CallPlanner(self.core, self.variants)
        self.weights = _map_weights(self.core, folder / "weights.bin", manifest["weights"])
        self.resize: str | None = manifest["preprocessing"]["resize"]
        self.metadata: dict[str, str] = manifest["metadata"]

    def describe(self) -> str:
        lines = []
        for variant in self.variants:
            for title, tensors in (("Inputs", variant.inputs), ("Outputs", variant.outputs)):
                lines += ["", f"{title}:", *(f"    {tensor}" for tensor in tensors)]
        return "\n".join([*lines, ""])


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "manifest.json"
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["tnncc_package"]
    except (OSError, ValueError, KeyError, TypeError):
        raise ImportError(f"{path} is missing or damaged: {_ADVICE}") from None
    if version != FORMAT_VERSION:
        raise ImportError(f"{path} has format {version}, but this runtime reads format {FORMAT_VERSION}")
    return manifest


def weights_stamp(sha256: str) -> bytes:
    """A weights file starts and ends with this. It has the format's version, and the digest of what lies between."""
    return f"tnncc weights 1\n{sha256}".encode().ljust(STAMP_BYTES, b"\0")


def extension_file(module: str, system: str) -> str:
    return f"{module}.pyd" if system == "windows" else f"{module}.abi3.so"


def _load_extension(folder: Path, package: str, entry: dict[str, Any]) -> Any:
    path = folder / extension_file(entry["module"], process_system())
    checked = slice(*entry["module_checked"])
    if not path.is_file() or zlib.crc32(path.read_bytes()[checked]) != entry["module_crc"]:  # loading it could crash
        raise ImportError(f"{path} is missing or damaged: {_ADVICE}")
    spec = importlib.util.spec_from_file_location(f"{package}.{EXTENSION_NAME}", path)
    assert spec and spec.loader
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension


def _map_weights(core: Any, path: Path, entry: dict[str, Any]) -> Any:
    size, stamp = entry["bytes"], weights_stamp(entry["sha256"])
    try:
        weights = core.Weights(os.fsencode(path), size, stamp, entry["sampled"], entry["checksum"])
    except OSError as error:
        raise ImportError(f"cannot read the weights in {path} ({error.strerror}): {_ADVICE}") from None
    faults = {
        _WRONG_SIZE: f"has {weights.length:,} bytes in place of {size:,}",
        _FOREIGN: "is damaged or belongs to another build",
        _DAMAGED: "is damaged",
    }
    if weights.state in faults:
        raise ImportError(f"{path} {faults[weights.state]}: {_ADVICE}")
    return weights
