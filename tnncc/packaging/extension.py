"""Builds a generated module into a shared library, through a cache."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from tnncc.codegen.module import Module
from tnncc.errors import BuildError
from tnncc.files import write_files
from tnncc.packaging.toolchain import Toolchain, python_headers
from tnncc.targets.isa import ISA

_CACHE_BYTES = 512 << 20


class Extension(NamedTuple):
    name: str
    files: dict[str, bytes]  # the library, and its sources for reading

    @property
    def library(self) -> bytes:
        return self.files[f"{self.name}.abi3.so"]


def build_extension(module: Module, isa: ISA, toolchain: Toolchain) -> Extension:
    headers = {name: (resources.files("tnncc.codegen.include") / name).read_bytes() for name in module.headers}
    tools = [toolchain.command, toolchain.version, toolchain.flags(isa), metadata.version("cython"), sys.version]
    key = hashlib.sha256(b"\0".join([repr(tools).encode(), module.source.encode(), *headers.values()])).hexdigest()
    # The loader never reads a path twice, so a rebuilt model must not have the name of the one before.
    name = f"_{isa.name}_{key[:10]}"
    sources = {f"{name}.pyx": module.source.encode(), **headers}
    library = _cached(key)
    if library is None:
        library = _compile(name, sources, isa, toolchain)
        _remember(key, library)
    return Extension(name, {**sources, f"{name}.abi3.so": library})


def _compile(name: str, sources: dict[str, bytes], isa: ISA, toolchain: Toolchain) -> bytes:
    shims = {f"shims/{path}": text.encode() for path, text in toolchain.header_shims().items()}
    spec = {
        "name": name,
        "compile": [*toolchain.command, *toolchain.flags(isa)],
        "link": [*toolchain.command, "-shared", "-Wl,--as-needed", "-Wl,-z,max-page-size=65536"],
        "include": [str(python_headers()), "shims"],
    }
    script = Path(__file__).with_name("setup_extension.py")
    try:
        with tempfile.TemporaryDirectory(prefix="tnncc-") as folder:
            for path, data in {**sources, **shims}.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(data)
            command = [sys.executable, "-P", str(script), json.dumps(spec)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise BuildError(f"building the {isa.name} kernels failed:\n{_complaints(done.stdout + done.stderr)}")
            return Path(folder, f"{name}.abi3.so").read_bytes()
    except OSError as error:
        raise BuildError(f"cannot build in {tempfile.gettempdir()}: {error.strerror}") from None


def _complaints(log: str) -> str:
    """What the compilers said, without the traceback with which setuptools passes it on."""
    said, _, traceback = log.partition("Traceback (most recent call last):")
    return "\n".join(said.strip().splitlines()[:40] or traceback.strip().splitlines()[-1:])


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
