"""Links the variants of one instruction set with the runtime's core into a WebAssembly module."""

from collections.abc import Mapping, Sequence
from typing import Any

from tnncc.packaging.objects import Objects, compile_geometry
from tnncc.packaging.tables import wasm_tables
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.weights import WeightStore
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core, web

_STACK_BYTES = 1 << 20  # for each thread
_ZEROED_BYTES = 1 << 16  # more than the variables that take no room in a module
_LINKER_FLAGS = (
    *("--no-entry", "--strip-all", "--compress-relocations"),
    *("--import-memory", "--shared-memory", f"--max-memory={2 << 30}"),
    *("--stack-first", "-z", f"stack-size={_STACK_BYTES}"),
    "--export=__stack_pointer",  # each worker moves it to a stack of its own
)


def link_module(
    manifest: Mapping[str, Any], isa: str, kernels: Sequence[Objects], weights: WeightStore, toolchain: Toolchain
) -> bytes:
    """`kernels` has the objects of each of the manifest's variants."""
    own = [(entry, objects) for entry, objects in zip(manifest["variants"], kernels) if entry["isa"] == isa]
    entries, prefixes = [entry for entry, _ in own], [objects.prefix for _, objects in own]
    geometry = compile_geometry(toolchain)
    tables = wasm_tables({**manifest, "variants": entries}, prefixes, geometry.prefix, weights, _STACK_BYTES)
    files = {path: data for _, objects in own for path, data in objects.files.items()} | geometry.files
    sources = {**core.sources(), **web.sources(".c"), "tables.h": tables.encode()}
    with workspace(f"the {isa} module", sources | files) as place:
        place.run([*toolchain.command, *toolchain.runtime_flags(), "-c", "binding.c", "-o", "binding.o"])
        place.run([*toolchain.program("wasm-ld"), *_LINKER_FLAGS, "binding.o", *files, "-o", "module.wasm"])
        return place.read("module.wasm")


def static_bytes(module: bytes) -> int:
    """Enough memory to instantiate it in."""
    return _STACK_BYTES + len(module) + _ZEROED_BYTES
