"""Links object files into a shared library or a static one, for any system."""

from collections.abc import Iterable, Sequence

from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.workspace import Workspace

_DLLTOOL_MACHINES = {"x86_64": "i386:x86-64", "aarch64": "arm64"}


def link_shared(place: Workspace, toolchain: Toolchain, arguments: Sequence[str], output: str) -> bytes:
    assert toolchain.system.linking
    flags = [*toolchain.runtime_flags(), *toolchain.system.linking.shared_flags]
    place.run([*toolchain.command, *flags, *arguments, "-o", output])
    return place.read(output)


def link_static(place: Workspace, toolchain: Toolchain, objects: Iterable[str], output: str) -> bytes:
    place.run([*toolchain.program("ar"), toolchain.system.ar_flags, output, *objects])
    return place.read(output)


def write_definitions(place: Workspace, dll: str, names: Iterable[str]) -> str:
    """Lists a DLL's exports, in a file for the linker or for dlltool. Returns the file's name."""
    (place.folder / "exports.def").write_text("\n".join([f'LIBRARY "{dll}"', "EXPORTS", *names, ""]))
    return "exports.def"


def write_import_library(place: Workspace, toolchain: Toolchain, definitions: str, output: str) -> bytes:
    place.run(
        [*toolchain.program("dlltool"), "-m", _DLLTOOL_MACHINES[toolchain.machine], "-d", definitions, "-l", output]
    )
    return place.read(output)
