"""Links a package's one extension module: the runtime's core, its binding for Python, and every variant's kernels."""

import struct
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tnncc import cache
from tnncc.packaging import python_api
from tnncc.packaging.linker import link_shared, write_definitions, write_import_library
from tnncc.packaging.objects import Objects, compile_cython, prefix_for
from tnncc.packaging.tables import description_source
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core
from tnncc.runtime.package import EXTENSION_NAME, extension_file
from tnncc.targets.systems import LINUX, WINDOWS, System

_HEADER_BYTES = 4096


class Extension(NamedTuple):
    name: str  # of its file, less the suffix
    library: bytes
    checked: tuple[int, int | None]  # the slice of its bytes that the package's checksum covers


def compile_binding(toolchain: Toolchain, stop: threading.Event | None = None) -> Objects:
    """It is the same for every model, so it nearly always comes from the cache."""
    headers, flags = core.sources(), toolchain.runtime_flags()
    prefix, source = prefix_for("core", toolchain, flags, headers), f"{EXTENSION_NAME}.pyx"
    return compile_cython("the runtime", prefix, {source: headers[source]}, headers, toolchain, flags, stop)


def link_extension(
    binding: Objects, variants: Sequence[Mapping[str, Any]], kernels: Sequence[Objects], toolchain: Toolchain
) -> Extension:
    """`kernels` has the objects of each of the manifest's `variants`."""
    linking = toolchain.system.linking
    assert linking
    description = description_source(variants, [each.prefix for each in kernels], linkage="")
    objects = {name: data for each in (binding, *kernels) for name, data in each.files.items()}
    key = cache.key_of(binding.prefix, description, toolchain)
    if (library := cache.cached(key)) is None:
        with workspace("the extension", {**core.sources(), **objects, "tables.c": description.encode()}) as place:
            arguments = [*linking.extension_flags, "tables.c", *objects]
            if linking.import_library:
                names = python_api.imported_names(binding.files.values())
                write_import_library(place, toolchain, write_definitions(place, "python3.dll", names), "python3.lib")
                arguments.append("python3.lib")
            library = link_shared(place, toolchain, arguments, extension_file("extension", toolchain.system.name))
        cache.remember(key, library)
    # The loader never reads a path twice, so a rebuilt model must not have the name of the one before.
    return Extension(f"_kernels_{key[:10]}", library, _checked_part(library, toolchain.system))


def _checked_part(library: bytes, system: System) -> tuple[int, int | None]:
    """What code signing leaves as it is. Signing changes a file's headers, and appends to its end or replaces that."""
    if system is LINUX:
        return 0, None
    if system is WINDOWS:
        return _HEADER_BYTES, len(library)
    # The signature is in the last segment, whose file offset lies 32 bytes after its name.
    (last_segment,) = struct.unpack_from("<32xQ", library, library.index(b"__LINKEDIT\0"))
    return _HEADER_BYTES, last_segment
