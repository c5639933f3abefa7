"""Links a package's one extension module: the runtime's core, its binding for Python, and every variant's kernels."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tnncc import cache
from tnncc.packaging.objects import Objects, compile_cython, prefix_for
from tnncc.packaging.tables import description_source
from tnncc.packaging.toolchain import SHARED_LIBRARY_FLAGS, Toolchain
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core
from tnncc.runtime.package import EXTENSION_NAME


class Extension(NamedTuple):
    name: str  # of its file, less the suffix
    library: bytes


def compile_binding(toolchain: Toolchain, stop: threading.Event | None = None) -> Objects:
    """It is the same for every model, so it nearly always comes from the cache."""
    headers, flags = core.sources(), toolchain.runtime_flags()
    prefix, source = prefix_for("core", toolchain, flags, headers), f"{EXTENSION_NAME}.pyx"
    return compile_cython("the runtime", prefix, {source: headers[source]}, headers, toolchain, flags, stop)


def link_extension(
    binding: Objects, variants: Sequence[Mapping[str, Any]], kernels: Sequence[Objects], toolchain: Toolchain
) -> Extension:
    """`kernels` has the objects of each of the manifest's `variants`."""
    description = description_source(variants, [each.prefix for each in kernels], linkage="")
    objects = {name: data for each in (binding, *kernels) for name, data in each.files.items()}
    flags = [*toolchain.runtime_flags(), *SHARED_LIBRARY_FLAGS, "-Wl,--as-needed"]
    key = cache.key_of(binding.prefix, description, flags)
    if (library := cache.cached(key)) is None:
        with workspace("the extension", {**core.sources(), **objects, "tables.c": description.encode()}) as place:
            place.run([*toolchain.command, *flags, "tables.c", *objects, "-o", "extension.so"])
            library = place.read("extension.so")
        cache.remember(key, library)
    # The loader never reads a path twice, so a rebuilt model must not have the name of the one before.
    return Extension(f"_kernels_{key[:10]}", library)
