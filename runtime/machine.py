"""Checks that this Python can load a package's extension at all. The extension itself then checks the CPU."""

from __future__ import annotations

import platform
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class _Rebuild(NamedTuple):
    target: str
    usual_isa: str  # which nearly all of the machine's CPUs run
    plainest_isa: str  # which all do


_REBUILDS = {
    "x86_64": _Rebuild("x86_64", "avx2", "generic"),
    "aarch64": _Rebuild("arm64", "neon", "generic"),
    "armv7l": _Rebuild("armhf", "armv7", "vfp"),
}
_USUAL_FEATURES = {"avx2", "fma", "f16c", "asimd", "neon"}


def process_machine() -> str:
    """What this Python was built for. The kernel may differ: a Raspberry Pi often runs 32-bit code on arm64."""
    kernel, is_64_bit = platform.machine(), sys.maxsize > 1 << 32
    if kernel in ("aarch64", "armv8l"):
        return "aarch64" if is_64_bit else "armv7l"
    if kernel in ("x86_64", "i686"):
        return "x86_64" if is_64_bit else "i686"
    return kernel


def check_python(folder: Path, name: str) -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise ImportError(
            f"{folder} cannot be loaded by a free-threaded Python, which lacks the stable ABI: "
            "use the usual build, in which a model's calls release the GIL"
        )
    if getattr(sys, "frozen", False) and not (folder / "manifest.json").exists():
        raise ImportError(
            f"this app was bundled without the weights and kernels of {name}: give PyInstaller --collect-all {name}"
        )


def check_machine(folder: Path, built_for: str) -> None:
    system, machine = platform.system(), process_machine()
    if system != "Linux" or machine not in _REBUILDS:
        raise ImportError(f"{folder} cannot run on {system} {machine}: packages need Linux on x86-64, arm64 or Armv7")
    if built_for != machine:
        here = machine if machine == platform.machine() else f"a Python for {machine}, whatever `uname` says"
        advice = f"rebuild it with --target {_REBUILDS[machine].target}"
        raise ImportError(f"{folder} was compiled for {built_for}, but this is {here}: {advice}")


def wrong_cpu(folder: Path, isa: str, missing: Sequence[str]) -> ImportError:
    rebuild = _REBUILDS[process_machine()]
    fallback = rebuild.plainest_isa if _USUAL_FEATURES & set(missing) else rebuild.usual_isa
    cause = "the system refuses this process" if list(missing) == ["amx_tile"] else "this CPU lacks"
    return ImportError(
        f"{folder} was compiled for {isa}, but {cause} {', '.join(missing)}: "
        f"rebuild it with --target {rebuild.target} --isa {fallback}"
    )
