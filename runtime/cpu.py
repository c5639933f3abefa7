"""What this process's CPU can run, and how much of it the process may use."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_NUMPY_NAMES = {"fma": "FMA3", "avx512_vnni": "AVX512VNNI", "avx512_bf16": "AVX512BF16"}

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Where Linux tells a process of each Arm feature: an entry of its auxiliary vector, and a bit in that.
_HWCAPS = {
    "aarch64": {
        "asimd": (_AT_HWCAP, 1),
        "fphp": (_AT_HWCAP, 9),
        "asimdhp": (_AT_HWCAP, 10),
        "asimdrdm": (_AT_HWCAP, 12),
        "asimddp": (_AT_HWCAP, 20),
        "asimdfhm": (_AT_HWCAP, 23),
        "i8mm": (_AT_HWCAP2, 13),
        "bf16": (_AT_HWCAP2, 14),
    },
    "armv7l": {"neon": (_AT_HWCAP, 12)},
}


def process_machine() -> str:
    """What this Python was built for. The kernel may differ: a Raspberry Pi often runs 32-bit code on arm64."""
    kernel, is_64_bit = platform.machine(), sys.maxsize > 1 << 32
    if kernel in ("aarch64", "armv8l"):
        return "aarch64" if is_64_bit else "armv7l"
    if kernel in ("x86_64", "i686"):
        return "x86_64" if is_64_bit else "i686"
    return kernel


def _auxiliary_value(entry: int) -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(entry))


@functools.cache
def _numpy_features() -> dict[str, bool]:
    for name in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        try:
            return dict(importlib.import_module(name).__cpu_features__)
        except (ImportError, AttributeError):
            continue
    return {}


def cpu_info() -> str:
    return _read(Path("/proc/cpuinfo"))


def _has(feature: str) -> bool:
    # Under an emulator /proc/cpuinfo is the host's, but the auxiliary vector is right, and numpy asks the CPU itself.
    if place := _HWCAPS.get(process_machine(), {}).get(feature):
        entry, bit = place
        return bool(_auxiliary_value(entry) >> bit & 1)
    known = _numpy_features().get(_NUMPY_NAMES.get(feature, feature.upper()))
    return feature in cpu_info().split() if known is None else known


def missing_features(features: Iterable[str]) -> list[str]:
    return [feature for feature in features if not _has(feature)]


def usable_cpus() -> int:
    """The CPUs in this process's affinity mask, or fewer under a cgroup quota."""
    quotas = cpu_quotas(_read(Path("/proc/self/cgroup")), Path("/sys/fs/cgroup"))
    return max(1, min([len(os.sched_getaffinity(0)), *map(math.floor, quotas)]))


def cpu_quotas(membership: str, root: Path) -> Iterator[float]:
    """The quota, in CPUs, of each cgroup above this process that has one."""
    for line in membership.splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = _version_1_mount(root) if controllers else root
        for ancestor in (Path(group), *Path(group).parents):
            folder = mount / str(ancestor).lstrip("/")
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            numbers = " ".join(_read(folder / name) for name in names).split()
            if len(numbers) == 2 and all(number.isdigit() and int(number) for number in numbers):
                yield int(numbers[0]) / int(numbers[1])


def _version_1_mount(root: Path) -> Path:
    """It is named after its controllers, though not always in the order that the kernel lists them."""
    mounts = (path for path in root.glob("*cpu*") if "cpu" in path.name.split(","))
    return min(mounts, default=root / "cpu")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
