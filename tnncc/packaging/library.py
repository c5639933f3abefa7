"""Links a package's kernels with the runtime's core into a C library, which has nothing of Python."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from tnncc.errors import BuildError
from tnncc.packaging.objects import Objects, compile_cython, freestanding_headers, prefix_for
from tnncc.packaging.tables import library_tables
from tnncc.packaging.toolchain import SHARED_LIBRARY_FLAGS, Toolchain
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core

_SHIPPED = ("NAME.h", "NAME.pc", "NAMEConfig.cmake")
# libc's own libraries, and what libc has a `_create` or a `_destroy` for.
_TAKEN = {"c", "m", "pthread", "timer", "timerfd", "sem", "mtx", "cnd", "thrd", "tss", "epoll", "memfd"}


def check_library_name(name: str) -> None:
    """It begins the names of the library's functions."""
    if name in _TAKEN or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        cause = "it is taken" if name in _TAKEN else "that takes a letter, and then letters, digits and _"
        raise BuildError(f"'{name}' cannot name a C library, as {cause}: choose another with -o")


def library_files(name: str) -> list[str]:
    return [f"lib{name}.so", f"lib{name}.a", *(path.replace("NAME", name) for path in _SHIPPED)]


def build_library(
    name: str, manifest: Mapping[str, Any], kernels: Sequence[Objects], toolchain: Toolchain
) -> dict[str, bytes]:
    """The files to add to a package. `kernels` has the objects of each of the manifest's variants."""
    templates = {
        file.name: file.read_text().replace("NAME", name).encode()
        for file in resources.files("tnncc.packaging.c").iterdir()
        if file.name.endswith((".c", *_SHIPPED))
    }
    shipped = {path.replace("NAME", name): templates[path] for path in _SHIPPED}
    tables = library_tables(manifest, [each.prefix for each in kernels])
    sources = core.sources() | templates | {"public-header.h": templates["NAME.h"], "tables.h": tables.encode()}
    geometry = _compile_geometry(name, toolchain)
    objects = {path: data for each in (geometry, *kernels) for path, data in each.files.items()}
    compiler = [*toolchain.command, *toolchain.runtime_flags(), "-pthread"]
    shared, static, *_ = library_files(name)
    with workspace("the C library", sources | objects) as place:
        place.run([*compiler, f"-DPREFIX={geometry.prefix}", "-c", "library.c"])
        place.run([toolchain.program("ar"), "rcsD", static, "library.o", *objects])
        place.run([*compiler, *SHARED_LIBRARY_FLAGS, f"-Wl,-soname,{shared}", "library.o", *objects, "-o", shared])
        return shipped | {path: place.read(path) for path in (shared, static)}


def _compile_geometry(library: str, toolchain: Toolchain) -> Objects:
    source, types = ((resources.files("tnncc.runtime") / f"geometry.{suffix}").read_bytes() for suffix in ("py", "pxd"))
    headers, flags = freestanding_headers(), toolchain.runtime_flags()
    prefix = prefix_for("geometry", toolchain, flags, source, types, headers, library)
    headers[f"{prefix}.pxd"] = types
    return compile_cython("the C library", prefix, {f"{prefix}.py": source}, headers, toolchain, flags)
