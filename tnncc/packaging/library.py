"""Links the kernels of a package's extensions, with none of their Python, into a C library."""

import json
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.errors import BuildError
from tnncc.packaging.machines import PORTS
from tnncc.packaging.toolchain import Toolchain
from tnncc.runtime.image import channel_axis
from tnncc.runtime.memory import weights_stamp

_ENTRIES = {  # the public functions of `team.pxi`, in the order of their fields in `model.c`
    "team_run": "void {}(void *, int, const char *, char *, void **, int64_t *)",
    "team_serve": "void {}(void *, int)",
    "team_dismiss": "void {}(void *)",
    "team_size": "size_t {}(int)",
}
_SIZE_ENTRIES = {  # and those of `sizes.pxi`, which only a module with free sizes has
    "team_fit": "int {}(const int64_t *, void **, int64_t *)",
    "team_shapes": "void {}(void *const *, int64_t *)",
}
_FRAME_ENTRIES = {
    "team_frames": "void {}(void *, int, const void *, const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, void *)"
}
_ALL_ENTRIES = _ENTRIES | _SIZE_ENTRIES | _FRAME_ENTRIES
_UNITS = ("model", "frames", "errors", "linux")
_SHIPPED = ("NAME.h", "NAME.pc", "NAMEConfig.cmake")
# Our own headers, libc's libraries, and what libc has a `_create` or a `_destroy` for.
_TAKEN = {
    "system",
    "tables",
    "c",
    "m",
    "pthread",
    "timer",
    "timerfd",
    "sem",
    "mtx",
    "cnd",
    "thrd",
    "tss",
    "epoll",
    "memfd",
}
_FLAGS = ("-std=c11", "-O2", "-fPIC", "-fvisibility=hidden", "-pthread", "-ffp-contract=off")
_PARTIAL_LINK = ("-r", "-nostdlib", "-Wl,--build-id=none")


def check_library_name(name: str) -> None:
    """It begins the names of the library's functions."""
    if name in _TAKEN or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        cause = "it is taken" if name in _TAKEN else "that takes a letter, and then letters, digits and _"
        raise BuildError(f"'{name}' cannot name a C library, as {cause}: choose another with -o")


def library_files(name: str) -> list[str]:
    return [f"lib{name}.so", f"lib{name}.a", *(path.replace("NAME", name) for path in _SHIPPED)]


def kernels_alone(objects: Sequence[str], toolchain: Toolchain, folder: Path) -> bytes:
    """One object file with what the entries need of an extension's `objects`. Only the entries are global."""
    roots = [f"-Wl,--undefined={entry}" for entry in _ALL_ENTRIES]
    _run(folder, *toolchain.command, *_PARTIAL_LINK, "-Wl,--gc-sections", *roots, *objects, "-o", "kernels.o")
    kept = [f"--keep-global-symbol={entry}" for entry in _ALL_ENTRIES]
    _run(folder, toolchain.program("objcopy"), "--strip-unneeded", *kept, "kernels.o")
    return (folder / "kernels.o").read_bytes()


def build_library(
    name: str, manifest: Mapping[str, Any], kernels: Sequence[bytes], toolchain: Toolchain
) -> dict[str, bytes]:
    """The files to add to a package. `kernels` has an object file for each variant of the manifest."""
    sources = {
        source.name.replace("NAME", name): source.read_text().replace("NAME", name)
        for source in resources.files("tnncc.packaging.c").iterdir()
        if source.name.endswith((".c", ".h", *_SHIPPED))
    }
    cc, objcopy = [*toolchain.command, *PORTS[toolchain.machine].baseline], toolchain.program("objcopy")
    shared, static, *_ = shipped = library_files(name)
    with tempfile.TemporaryDirectory(prefix="tnncc-") as scratch:
        folder, parts = Path(scratch), [f"variant{index}.o" for index in range(len(kernels))]
        for path, text in (sources | {"tables.h": "\n".join(_tables(manifest))}).items():
            (folder / path).write_text(text)
        for index, (part, data) in enumerate(zip(parts, kernels)):
            (folder / part).write_bytes(data)
            _run(folder, objcopy, *(f"--redefine-sym={entry}={entry}_{index}" for entry in _ALL_ENTRIES), part)
        _run(folder, *cc, *_FLAGS, "-c", *(f"{unit}.c" for unit in _UNITS))
        _run(folder, *cc, *_PARTIAL_LINK, *(f"{unit}.o" for unit in _UNITS), *parts, "-o", "all.o")
        _run(folder, objcopy, "--localize-hidden", "all.o")  # so that two models link into one program
        _run(folder, toolchain.program("ar"), "rcsD", static, "all.o")
        options = ("-shared", "-pthread", f"-Wl,-soname,{shared},-z,max-page-size=65536")
        _run(folder, *cc, *options, "all.o", "-o", shared)
        return {path: (folder / path).read_bytes() for path in shipped}


def _run(folder: Path, *command: str) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"--library needs {command[0]}, from binutils: {error.strerror}") from None
    if done.returncode:
        raise BuildError("\n".join(["building the C library failed:", *done.stderr.splitlines()[:40]]))


def _escaped(text: str | bytes) -> str:
    """A C string in which every byte is a number, so that none can be taken for code."""
    data = text.encode("utf-8", "backslashreplace") if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def _tensor(entry: Mapping[str, Any]) -> str:
    name, shape = _escaped(entry["name"]), entry["shape"]
    size = entry.get("room", math.prod(shape)) * np.dtype(entry["dtype"]).itemsize
    return f"{{{name}, TNNCC_{entry['dtype'].upper()}, {len(shape)}, {{{', '.join(map(str, shape)) or 0}}}, {size}u}}"


def _tables(manifest: Mapping[str, Any]) -> Iterator[str]:
    """The manifest as `model.c` reads it."""
    variants, weights = manifest["variants"], manifest["weights"]
    yield f"enum {{ INPUTS = {len(variants[0]['inputs'])}, OUTPUTS = {len(variants[0]['outputs'])} }};"
    yield f"static const size_t WEIGHTS_BYTES = {weights['bytes']}u;"
    yield f"static const char WEIGHTS_STAMP[] = {_escaped(weights_stamp(weights['sha256']))};"
    yield f"static const uint32_t WEIGHTS_CHECKSUM = {weights['checksum']}u;"
    words = [variant.get("plan", {}).get("words", len(variant["inputs"] + variant["outputs"])) for variant in variants]
    yield f"enum {{ WORDS = {max(words)} }};"
    yield f"static const Resize RESIZE = RESIZE_{str(manifest['preprocessing']['resize']).upper()};"
    texts = [_escaped(text) for pair in manifest["metadata"].items() for text in pair]
    yield f"static const char *const METADATA[] = {{{', '.join([*texts, 'NULL'])}}};"
    rows = []
    for index, variant in enumerate(variants):
        entries = _ENTRIES | (_SIZE_ENTRIES if "plan" in variant else {})
        entries |= _FRAME_ENTRIES if variant["takes_frames"] else {}
        tensors = variant["inputs"] + variant["outputs"]
        yield from (prototype.format(f"{entry}_{index}") + ";" for entry, prototype in entries.items())
        refusals = variant.get("plan", {}).get("refusals", ())
        bounds = [each for x in variant["inputs"] for each in x.get("bounds") or zip(x["shape"], x["shape"])]
        lists = {
            "char *const FEATURES": [*map(json.dumps, variant["features"]), "NULL"],
            "tnncc_tensor TENSORS": list(map(_tensor, tensors)),
            "int64_t BOUNDS": [*(f"{least}, {most}" for least, most in bounds), "0"],
            "char *const REFUSALS": ["NULL", *(_escaped(cause) for _, cause in refusals)],
        }
        yield from (f"static const {head}_{index}[] = {{{', '.join(items)}}};" for head, items in lists.items())
        fields = [json.dumps(variant["isa"]), *(f"{head.split()[-1]}_{index}" for head in lists)]
        fields += [f"{variant['arena_bytes']}u", f"{variant['scratch_bytes']}u"]
        fields += ["2" if channel_axis(tensors[0]["shape"]) == 1 else "1"]
        fields += [f"{entry}_{index}" if entry in entries else "NULL" for entry in _ALL_ENTRIES]
        rows.append(f"    {{{', '.join(fields)}}},")
    yield from ("static const Variant VARIANTS[] = {", *rows, "};", "")
