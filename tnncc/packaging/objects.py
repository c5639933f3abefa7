"""Compiles Cython to object files, through the build cache."""

import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from tnncc import cache
from tnncc.generated import Module
from tnncc.packaging import python_api
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core as runtime_core
from tnncc.targets.isa import Core
from tnncc.targets.probe import usable_cpus


class Objects(NamedTuple):
    prefix: str  # of the symbols that they export. It is a hash of all that went into them
    files: dict[str, bytes]


def compile_kernels(
    module: Module, core: Core, toolchain: Toolchain, library: str | None = None, stop: threading.Event | None = None
) -> Objects:
    """The name of a C library goes into its symbols' prefix, so that two libraries with equal kernels do not clash."""
    units = [unit.encode() for unit in module.units]
    headers = module.headers | freestanding_headers()
    flags = toolchain.kernel_flags(core)
    prefix = prefix_for(core.isa.name, toolchain, flags, units, headers, library)
    sources = {f"{prefix}_{index}.pyx": unit for index, unit in enumerate(units)}
    return compile_cython(f"the {core.isa.name} kernels", prefix, sources, headers, toolchain, flags, stop)


def compile_geometry(toolchain: Toolchain, library: str | None = None) -> Objects:
    """`runtime/geometry.py`, for the wrappers that have no Python."""
    source, types = ((resources.files("tnncc.runtime") / f"geometry.{suffix}").read_bytes() for suffix in ("py", "pxd"))
    headers, flags = freestanding_headers(), toolchain.runtime_flags()
    prefix = prefix_for("geometry", toolchain, flags, source, types, headers, library)
    headers[f"{prefix}.pxd"] = types
    return compile_cython("the runtime", prefix, {f"{prefix}.py": source}, headers, toolchain, flags)


def freestanding_headers() -> dict[str, bytes]:
    sources = runtime_core.sources()
    return {name: sources[name] for name in ("freestanding.pxi", "kernels.h")}


def prefix_for(stem: str, toolchain: Toolchain, *inputs: object) -> str:
    key = cache.key_of(toolchain, python_api.config_header(), metadata.version("cython"), sys.version, *inputs)
    return f"_{stem}_{key[:16]}"


def compile_cython(
    product: str,
    prefix: str,
    sources: Mapping[str, bytes],
    headers: Mapping[str, bytes],
    toolchain: Toolchain,
    flags: Sequence[str],
    stop: threading.Event | None = None,
) -> Objects:
    """`prefix` must be what `prefix_for` gives for these sources, headers and flags, as it is the cache's key too."""
    compiler = [*toolchain.command, *flags, *python_api.FLAGS, f"-DPREFIX={prefix}"]
    stopped = stop or threading.Event()

    def compiled(source: str) -> tuple[str, bytes]:
        stem, key = Path(source).stem, cache.key_of(prefix, source)
        if (data := cache.cached(key)) is None:
            of_python = python_api.headers(python_api.header_folder())
            with workspace(product, {**headers, **of_python, source: sources[source]}) as place:
                place.cythonize(source, stopped)
                place.run([*compiler, "-c", f"{stem}.c", "-o", f"{stem}.o"], stopped)
                data = place.read(f"{stem}.o")
            cache.remember(key, data)
        return f"{stem}.o", data

    with ThreadPoolExecutor(usable_cpus()) as pool:
        try:
            return Objects(prefix, dict(pool.map(compiled, sources)))
        except KeyboardInterrupt:
            stopped.set()
            raise
