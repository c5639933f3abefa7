"""Links a package's kernels with the runtime's core into a C library, which has nothing of Python.

For a system whose libc we cannot link against, only the kernels are built, and the runtime goes as source.
"""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from tnncc.errors import BuildError
from tnncc.packaging.linker import link_shared, link_static, write_definitions, write_import_library
from tnncc.packaging.objects import Objects, compile_geometry
from tnncc.packaging.tables import library_tables
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.workspace import Workspace, workspace
from tnncc.runtime import core
from tnncc.targets.systems import Linking

_TEMPLATES = resources.files("tnncc.packaging.c")
_FINDERS = ("NAME.pc", "NAMEConfig.cmake")
_SOURCE_FLAGS = ("-O2", "-fwrapv", "-fno-strict-aliasing", *core.FLAGS)  # for the app's own compiler
# libc's own libraries, and what libc has a `_create` or a `_destroy` for.
_TAKEN = {"c", "m", "pthread", "timer", "timerfd", "sem", "mtx", "cnd", "thrd", "tss", "epoll", "memfd"}


def check_library_name(name: str) -> None:
    """It begins the names of the library's functions."""
    if name in _TAKEN or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        cause = "it is taken" if name in _TAKEN else "that takes a letter, and then letters, digits and _"
        raise BuildError(f"'{name}' cannot name a C library, as {cause}: choose another with -o")


def build_library(
    name: str, manifest: Mapping[str, Any], kernels: Sequence[Objects], toolchain: Toolchain
) -> dict[str, bytes]:
    """The files to add to a package. `kernels` has the objects of each of the manifest's variants."""
    geometry, header = compile_geometry(toolchain, name), _template("NAME.h", name)
    objects = {path: data for each in (geometry, *kernels) for path, data in each.files.items()}
    tables = library_tables(manifest, [each.prefix for each in kernels], geometry.prefix)
    sources = {path: text for path, text in core.sources().items() if path.endswith((".c", ".h")) and path != "host.c"}
    sources |= {file.name: _template(file.name, name) for file in _TEMPLATES.iterdir() if file.name.endswith(".c")}
    sources |= {"public-header.h": header, "tables.h": tables.encode()}
    with workspace("the C library", sources | objects) as place:
        if linking := toolchain.system.linking:
            return {f"{name}.h": header, **_linked(place, name, list(objects), toolchain, linking)}
        archive = f"lib{name}_kernels.a"
        sources["library.c"] = _target_check(toolchain) + sources["library.c"]
        return {
            f"{name}.h": header,
            archive: link_static(place, toolchain, objects, archive),
            "CMakeLists.txt": _template("NAME.cmake", name, FLAGS=" ".join(_SOURCE_FLAGS)),
            **{f"src/{path}": text for path, text in sources.items()},
        }


def _target_check(toolchain: Toolchain) -> bytes:
    """An `#error` for an app's build for another target, such as an emulator. The linker's own error is obscure."""
    target = toolchain.platform.name
    message = f"this model was compiled for {target}: build the app for that alone, or rebuild it with another --target"
    return f'#if !({toolchain.system.source_condition})\n#error "{message}"\n#endif\n\n'.encode()


def _linked(
    place: Workspace, name: str, kernels: list[str], toolchain: Toolchain, linking: Linking
) -> dict[str, bytes]:
    """Both kinds of library, and the files with which pkg-config and CMake find them."""
    place.run([*toolchain.command, *toolchain.runtime_flags(), "-c", "library.c", "-o", "library.o"])
    static, shared = f"lib{name}.a", linking.shared_library.format(name=name)
    linked_against = (linking.import_library or linking.shared_library).format(name=name)
    objects = ["library.o", *kernels]
    files = {static: link_static(place, toolchain, objects, static)}
    arguments = [*linking.thread_flags, *(flag.format(name=name) for flag in linking.library_flags), *objects]
    if linking.import_library:
        functions = re.findall(r"^\w.*[ *]NAME(_\w+)\(", (_TEMPLATES / "NAME.h").read_text(), re.MULTILINE)
        exports = write_definitions(place, shared, [name + function for function in functions])
        files[linked_against] = write_import_library(place, toolchain, exports, linked_against)
        arguments.append(exports)
    files[shared] = link_shared(place, toolchain, arguments, shared)
    values = {"SHARED": shared, "LINKED": linked_against, "THREADS": " ".join(linking.thread_flags)}
    return files | {path.replace("NAME", name): _template(path, name, **values) for path in _FINDERS}


def _template(path: str, name: str, **values: str) -> bytes:
    text = (_TEMPLATES / path).read_text().replace("NAME", name)
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text.encode()
