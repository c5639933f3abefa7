"""Checks that this Python can load a package's extension at all. The extension itself then checks the CPU."""

from __future__ import annotations

import os
import platform
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple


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
_PYTHON_SYSTEMS = {"Linux": "linux", "Windows": "windows", "Darwin": "macos"}
TITLES = {
    "linux": "Linux",
    "windows": "Windows",
    "macos": "macOS",
    "android": "Android",
    "ios": "iOS",
    "web": "the web",
}
SUPPORTED = "Linux, Windows and macOS on x86-64 and arm64, and Linux on Armv7"


def process_system() -> str:
    if os.name == "nt":  # where `platform` would start a process
        return "windows"
    return _PYTHON_SYSTEMS.get(platform.system(), platform.system())


def process_machine() -> str:
    """What this Python was built for. The kernel may differ: a Raspberry Pi often runs 32-bit code on arm64."""
    if process_system() == "windows":  # which runs x86-64 code on arm64
        built_for = sysconfig.get_platform()
        return {"win-amd64": "x86_64", "win-arm64": "aarch64"}.get(built_for, built_for)
    kernel, is_64_bit = platform.machine(), sys.maxsize > 1 << 32
    if kernel in ("aarch64", "arm64", "armv8l"):
        return "aarch64" if is_64_bit else "armv7l"
    if kernel in ("x86_64", "i686"):
        return "x86_64" if is_64_bit else "i686"
    return kernel


def target_name(machine: str, system: str) -> str:
    """As `--target` takes it."""
    if system == "web":
        return "wasm"
    word = _REBUILDS[machine].target
    return word if system == "linux" else f"{system}-{word}"


def describe(machine: str, system: str) -> str:
    return "WebAssembly" if system == "web" else f"{TITLES.get(system, system)} {machine}"


def system_of(manifest: Mapping[str, Any]) -> str:
    return manifest.get("system", "linux")  # earlier releases knew no other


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


def check_platform(folder: Path, manifest: Mapping[str, Any]) -> None:
    machine, system = process_machine(), process_system()
    if system not in _PYTHON_SYSTEMS.values() or machine not in _REBUILDS:
        raise ImportError(f"{folder} cannot run on {describe(machine, system)}: packages need {SUPPORTED}")
    if system_of(manifest) != system:
        built_for, here = describe(manifest["machine"], system_of(manifest)), describe(machine, system)
    elif manifest["machine"] != machine:
        built_for = manifest["machine"]
        here = machine if machine == platform.machine() else f"a Python for {machine}, whatever `uname` says"
    else:
        return
    advice = f"rebuild it with --target {target_name(machine, system)}"
    raise ImportError(f"{folder} was compiled for {built_for}, but this is {here}: {advice}")


def wrong_cpu(folder: Path, isa: str, missing: Sequence[str]) -> ImportError:
    rebuild = _REBUILDS[process_machine()]
    fallback = rebuild.plainest_isa if _USUAL_FEATURES & set(missing) else rebuild.usual_isa
    cause = "the system refuses this process" if list(missing) == ["amx_tile"] else "this CPU lacks"
    return ImportError(
        f"{folder} was compiled for {isa}, but {cause} {', '.join(missing)}: "
        f"rebuild it with --target {target_name(process_machine(), process_system())} --isa {fallback}"
    )
