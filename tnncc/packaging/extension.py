"""Builds a generated module into a shared library, through a cache."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tnncc.errors import BuildError
from tnncc.files import write_files
from tnncc.generated import Module
from tnncc.packaging.library import kernels_alone
from tnncc.packaging.toolchain import Toolchain, python_headers
from tnncc.runtime.cpu import usable_cpus
from tnncc.targets.isa import Core

_CACHE_BYTES = 512 << 20
_LINK_FLAGS = ["-shared", "-Wl,--as-needed", "-Wl,-z,max-page-size=65536"]  # some arm64 kernels have 64 KiB pages
# Cython buries these in a traceback, and gcc reports the last as a bug of its own.
_OUT_OF_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "File size limit exceeded")


class Extension(NamedTuple):
    name: str
    files: dict[str, bytes]  # the library, and its sources for reading
    kernels: bytes | None  # an object file for the C library, if that was asked for

    @property
    def library(self) -> bytes:
        return self.files[f"{self.name}.abi3.so"]


def build_extension(
    module: Module, core: Core, toolchain: Toolchain, stop: threading.Event | None = None, for_c: bool = False
) -> Extension:
    """Another thread may set `stop` to end the build early, with an error."""
    headers, units = module.headers, [unit.encode() for unit in module.units]
    tools = [toolchain, toolchain.flags(core), toolchain.header_shims(), _LINK_FLAGS]
    tools += [metadata.version("cython"), sys.version]
    key = hashlib.sha256(b"\0".join([repr(tools).encode(), *units, *headers.values()])).hexdigest()
    # The loader never reads a path twice, so a rebuilt model must not have the name of the one before.
    name = f"_{core.isa.name}_{key[:10]}"
    library, kernels = _cached(key), _cached(f"{key}.c") if for_c else None
    if library is None or (for_c and kernels is None):
        sources = {f"{name}_{index}.pyx" if index else f"{name}.pyx": unit for index, unit in enumerate(units)}
        library, kernels = _compile(sources, headers, core, toolchain, stop or threading.Event(), for_c)
        _remember(key, library)
        if kernels:
            _remember(f"{key}.c", kernels)
    return Extension(name, {f"{name}.pyx": module.source.encode(), **headers, f"{name}.abi3.so": library}, kernels)


def _compile(
    units: dict[str, bytes],
    headers: dict[str, bytes],
    core: Core,
    toolchain: Toolchain,
    stop: threading.Event,
    for_c: bool,
) -> tuple[bytes, bytes | None]:
    shims = {f"shims/{path}": text.encode() for path, text in toolchain.header_shims().items()}
    names = [Path(path).stem for path in units]
    spec = {
        "units": names,
        "jobs": min(len(units), usable_cpus()),
        "compile": [*toolchain.command, *toolchain.flags(core)],
        "link": [*toolchain.command, *_LINK_FLAGS],
        "include": [str(python_headers()), "shims"],
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("setup_extension.py")), json.dumps(spec)]
    try:
        with tempfile.TemporaryDirectory(prefix="tnncc-", ignore_cleanup_errors=True) as folder:
            for path, data in (units | headers | shims).items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(data)
            status, log = _run(command, folder, stop)
            if status and (causes := [cause for cause in _OUT_OF_ROOM if cause in log]):
                raise OSError(causes[0])
            if status:
                raise BuildError("\n".join([f"building the {core.isa.name} kernels failed:", *log.splitlines()[:40]]))
            kernels = kernels_alone([f"{name}.o" for name in names], toolchain, Path(folder)) if for_c else None
            return Path(folder, f"{names[0]}.abi3.so").read_bytes(), kernels
    except OSError as error:
        raise BuildError(f"cannot build in the temporary folder (TMPDIR): {error.strerror or error}") from None


def _run(command: list[str], folder: str, stop: threading.Event) -> tuple[int, str]:
    """The exit status and the output. The compilers form a process group, so that they can be ended together."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "TMPDIR": folder},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            while not stop.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    log, _ = process.communicate(timeout=0.1)
                    return process.returncode, log.strip()
            raise BuildError("the build was stopped")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  (never raises)
    return Path(os.environ.get("TNNCC_CACHE_DIR") or Path(home, "tnncc"))


def _cached(key: str) -> bytes | None:
    """An entry starts with its own checksum, so that a damaged one is only a miss."""
    entry = _cache_folder() / f"{key}.library"
    try:
        data = entry.read_bytes()
        entry.touch()
    except OSError:
        return None
    return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else None


def _remember(key: str, library: bytes) -> None:
    """The cache is a convenience: a build goes on without it. The entries used longest ago make room."""
    with contextlib.suppress(OSError, BuildError):
        write_files({_cache_folder() / f"{key}.library": hashlib.sha256(library).digest() + library})
        total = 0
        for entry in sorted(_cache_folder().glob("*.library"), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > _CACHE_BYTES:
                entry.unlink()
