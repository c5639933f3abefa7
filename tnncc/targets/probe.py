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
import warnings
from collections.abc import Iterable
from pathlib import Path

from tnncc import cache
from tnncc.errors import TnnccWarning
from tnncc.host import HOST
from tnncc.host.zig import find_zig
from tnncc.runtime import core

Command = tuple[str, ...]


def missing_features(features: Iterable[str]) -> list[str]:
    probe = _probe()
    return [feature for feature in features if not (probe and probe.host_has(feature.encode()))]


def usable_cpus() -> int:
    probe = _probe()
    return probe.host_cpus() if probe else 1


def _probe() -> ctypes.CDLL | None:
    own = [(path,) for name in ("gcc", "cc", "clang") if (path := shutil.which(name))]
    of_zig = [(zig, "cc", "-mcpu=baseline")] if (zig := find_zig()) else []
    compilers: list[Command] = [*of_zig, *own] if HOST.prefers_zig else [*own, *of_zig]
    # `CC` comes last, as it may be a cross compiler.
    compilers += [(path,) for name in os.environ.get("CC", "").split()[:1] if (path := shutil.which(name))]
    return _probe_built_by(tuple(compilers))


@functools.cache
def _probe_built_by(compilers: tuple[Command, ...]) -> ctypes.CDLL | None:
    """The first of these compilers whose library loads."""
    for compiler in compilers:
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return HOST.load_library(_built(compiler))
    if compilers:
        cause = f"{compilers[0][0]} cannot build a program for it"
        warnings.warn(f"cannot tell what this CPU can run, as {cause}: use --cpu or --isa", TnnccWarning, stacklevel=2)
    return None


def _built(compiler: Command) -> bytes:
    command = [*compiler, "-shared", "-fPIC", "-O1", "-s", "-w", *core.FLAGS, "host.c", "-o", "host.bin"]
    key = cache.key_of(command, platform.machine(), HOST.libc_version(), core.sources())
    if (library := cache.cached(key)) is None:
        with HOST.temporary_folder() as folder:
            for name, text in core.sources().items():
                Path(folder, name).write_bytes(text)
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
            library = Path(folder, "host.bin").read_bytes()
        cache.remember(key, library)
    return library
