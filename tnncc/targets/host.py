"""What this computer's CPU can run, and how much of it this process may use.

The answers come from the runtime's own core, built as a small shared library, so the compiler and its packages agree.
With no C compiler for this machine nothing can be built for it either, and it counts as one CPU with no features.
"""

import contextlib
import ctypes
import functools
import os
import platform
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

from tnncc import cache
from tnncc.errors import TnnccWarning
from tnncc.runtime import core

_MFD_CLOEXEC = 1


def missing_features(features: Iterable[str]) -> list[str]:
    probe = _probe()
    return [feature for feature in features if not (probe and probe.host_has(feature.encode()))]


def usable_cpus() -> int:
    probe = _probe()
    return probe.host_cpus() if probe else 1


def cpu_info() -> str:
    """The text of /proc/cpuinfo, which names an Arm core."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def _probe() -> ctypes.CDLL | None:
    # `CC` comes last, as it may be a cross compiler.
    compilers = (shutil.which(name) for name in ("gcc", "cc", "clang", *os.environ.get("CC", "").split()[:1]))
    return _probe_built_by(tuple(filter(None, compilers)))


@functools.cache
def _probe_built_by(compilers: tuple[str, ...]) -> ctypes.CDLL | None:
    """The first of these compilers whose library loads."""
    for compiler in compilers:
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return _loaded(_built(compiler))
    if compilers:
        cause = f"{compilers[0]} cannot build a program for it"
        warnings.warn(f"cannot tell what this CPU can run, as {cause}: use --cpu or --isa", TnnccWarning, stacklevel=2)
    return None


def _built(compiler: str) -> bytes:
    command = [compiler, "-shared", "-fPIC", "-O1", "-s", "-w", *core.FLAGS, "host.c", "-o", "host.so"]
    key = cache.key_of(command, platform.machine(), platform.libc_ver(), core.sources())
    if (library := cache.cached(key)) is None:
        with tempfile.TemporaryDirectory(prefix="tnncc-") as folder:
            for name, text in core.sources().items():
                Path(folder, name).write_bytes(text)
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
            library = Path(folder, "host.so").read_bytes()
        cache.remember(key, library)
    return library


def _loaded(library: bytes) -> ctypes.CDLL:
    """From memory, since the temporary folder may forbid running code. The file stays open, to keep its name unique."""
    # A Python that was built against an old glibc has no `os.memfd_create`.
    file = ctypes.CDLL(None).memfd_create(b"tnncc-host", _MFD_CLOEXEC)
    path = Path(f"/proc/self/fd/{file}")
    path.write_bytes(library)
    return ctypes.CDLL(str(path))
