"""What this computer's CPU can run, and how much of it this process may use.

The answers come from the runtime's own core, built as a small shared library, so the compiler and its packages agree.
With no C compiler for this machine nothing can be built for it either, and it counts as one CPU with no features.
"""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

from tnncc import cache
from tnncc.errors import TnnccWarning
from tnncc.runtime import core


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
    compiler = next(filter(None, compilers), None)
    return _probe_built_by(compiler) if compiler else None


@functools.cache
def _probe_built_by(compiler: str) -> ctypes.CDLL | None:
    command = [compiler, "-shared", "-fPIC", "-O1", "-s", "-w", *core.FLAGS, "host.c", "-o", "host.so"]
    key = cache.key_of(command, platform.machine(), platform.libc_ver(), core.sources())
    try:
        if (library := cache.cached(key)) is None:
            library = _built(command)
            cache.remember(key, library)
        # From memory, since the temporary folder may forbid running code. The file stays open, to keep its name unique.
        file = os.memfd_create("tnncc-host")
        with os.fdopen(file, "wb", closefd=False) as stream:
            stream.write(library)
        return ctypes.CDLL(f"/proc/self/fd/{file}")
    except (OSError, subprocess.CalledProcessError):
        message = f"cannot tell what this CPU can run, as `{shlex.join(command)}` fails: name it with --cpu or --isa"
        warnings.warn(message, TnnccWarning, stacklevel=2)
        return None


def _built(command: list[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tnncc-") as folder:
        for name, text in core.sources().items():
            Path(folder, name).write_bytes(text)
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return Path(folder, "host.so").read_bytes()
