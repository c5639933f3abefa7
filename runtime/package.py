"""A compiled package on disk: its manifest, and the variants of it that this CPU can run."""

from __future__ import annotations

import json
import platform
import sys
import sysconfig
from pathlib import Path
from typing import Any

from .cpu import missing_features, process_machine
from .memory import map_weights
from .variant import Variant

FORMAT_VERSION = 1

# For each machine: its --target, the --isa that nearly all of its CPUs run, and the one that all do.
_REBUILDS = {
    "x86_64": ("x86_64", "avx2", "generic"),
    "aarch64": ("arm64", "neon", "generic"),
    "armv7l": ("armhf", "armv7", "vfp"),
}
_USUAL_FEATURES = {"avx2", "fma", "asimd", "neon"}


class Package:
    """Checks the Python, the machine and the CPU before any compiled code is loaded."""

    def __init__(self, folder: Path, name: str) -> None:
        _check_python(folder, name)
        manifest = read_manifest(folder)
        self.isa = _best_isa(manifest, folder)
        self.resize: str | None = manifest["preprocessing"]["resize"]
        self.metadata: dict[str, str] = manifest["metadata"]
        self.weights = map_weights(folder / "weights.bin", manifest["weights"])
        self.variants = [Variant(folder, name, entry) for entry in manifest["variants"] if entry["isa"] == self.isa]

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
        raise ImportError(f"{path} is missing or damaged: copy the whole package again, or recompile it") from None
    if version != FORMAT_VERSION:
        raise ImportError(f"{path} has format {version}, but this runtime reads format {FORMAT_VERSION}")
    return manifest


def _check_python(folder: Path, name: str) -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise ImportError(
            f"{folder} cannot be loaded by a free-threaded Python, which lacks the stable ABI: "
            "use the usual build, in which a model's calls release the GIL"
        )
    if getattr(sys, "frozen", False) and not (folder / "manifest.json").exists():
        raise ImportError(
            f"this app was bundled without the weights and kernels of {name}: give PyInstaller --collect-all {name}"
        )


def _best_isa(manifest: dict[str, Any], folder: Path) -> str:
    system, machine = platform.system(), process_machine()
    if system != "Linux" or machine not in _REBUILDS:
        raise ImportError(f"{folder} cannot run on {system} {machine}: packages need Linux on x86-64, arm64 or Armv7")
    target, usual, plainest = _REBUILDS[machine]
    if manifest["machine"] != machine:
        here = machine if machine == platform.machine() else f"a Python for {machine}, whatever `uname` says"
        raise ImportError(
            f"{folder} was compiled for {manifest['machine']}, but this is {here}: rebuild it with --target {target}"
        )
    for variant in manifest["variants"]:
        if not (missing := missing_features(variant["features"])):
            return str(variant["isa"])
    fallback = plainest if _USUAL_FEATURES & set(missing) else usual
    raise ImportError(
        f"{folder} was compiled for {variant['isa']}, but this CPU lacks {', '.join(missing)}: "
        f"rebuild it with --target {target} --isa {fallback}"
    )
