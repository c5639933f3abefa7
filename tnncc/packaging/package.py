"""Writes the folder that users import: compiled kernels, weights, a manifest and a copy of the runtime."""

import json
import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from tnncc import limits, progress
from tnncc._version import __version__
from tnncc.errors import BuildError, LimitError
from tnncc.files import staging, swap_in
from tnncc.generated import Module
from tnncc.host import HOST
from tnncc.ir.graph import Graph
from tnncc.ir.index import ceil_div
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.sizes import typical
from tnncc.packaging.extension import compile_binding, link_extension
from tnncc.packaging.library import build_library
from tnncc.packaging.machines import PORTS
from tnncc.packaging.manifest import variant_entry
from tnncc.packaging.npm import npm_files
from tnncc.packaging.objects import Objects, compile_kernels
from tnncc.packaging.toolchain import Toolchain
from tnncc.packaging.weights import WeightStore
from tnncc.packaging.wheel import wheel_name, write_wheel
from tnncc.runtime.machine import system_of
from tnncc.runtime.package import FORMAT_VERSION, extension_file
from tnncc.targets.isa import Core
from tnncc.targets.probe import usable_cpus

_INIT = '''\
"""A neural network compiled by tnncc. It needs only numpy.

    model = Model()
    y = model(x)                      # or model.run({name: x}), or model.run_image(rgb)
"""

from pathlib import Path

from ._runtime import model as _model
from ._runtime import session as _session
from ._runtime.package import Package as _Package

__all__ = ["InferenceSession", "Model"]


class Model(_model.Model):
    __doc__ = _model.Model.__doc__
    _package = _Package(Path(__file__).resolve().parent, __name__)


class InferenceSession(_session.InferenceSession):
    __doc__ = _session.InferenceSession.__doc__
    _model_class = Model


# The tensors' names come from the model, so they stay in the manifest and out of this source.
__doc__ = (__doc__ or "") + Model._package.describe()
Model.__doc__ = (Model.__doc__ or "") + "\\n" + Model._package.describe()
'''


_MAIN = """\
from pathlib import Path

from . import Model
from ._runtime import self_test

if __name__ == "__main__":
    self_test.main(Model, Path(__file__).resolve().parent)
"""


class Products(NamedTuple):
    """What to make besides the Python package."""

    wheel: bool = False
    library: bool = False
    self_test: dict[str, Any] | None = None


class Generated(NamedTuple):
    """One variant, before it is compiled."""

    graph: Graph
    core: Core
    module: Module


def _manifest_in(folder: Path) -> dict[str, Any]:
    """The manifest of a package in any format, or nothing if tnncc did not make this folder."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) and "tnncc_package" in manifest else {}


def is_package(folder: Path) -> bool:
    return bool(_manifest_in(folder))


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and (is_package(folder) or not any(folder.iterdir()))):
        raise BuildError(f"{folder} exists and is not a package that tnncc made: choose another output with -o")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise BuildError(f"{folder} is replaced as a whole, so it cannot hold the current folder: name one with -o")


def write_package(
    variants: Iterable[Generated], weights: WeightStore, toolchain: Toolchain, folder: Path, products: Products
) -> Path:
    """Build variants, whose constants go to `weights` as they are made. Returns `folder`, or the wheel beside it."""
    folder = folder.resolve()
    check_replaceable(folder)
    if PORTS[toolchain.machine].bits == 32:
        variants = _within_32_bits(variants, weights)
    built = _build(variants, toolchain, folder.name if products.library else None)
    files, module = _python_files(built, toolchain, products)

    with staging(folder) as scratch:
        new = scratch / "package"
        new.mkdir()
        manifest: dict[str, Any] = {
            "tnncc_package": FORMAT_VERSION,
            "compiler": __version__,
            "machine": toolchain.machine,
            "system": toolchain.system.name,
            "preprocessing": vars(built.preprocessing),
            "metadata": built.metadata,
            "weights": weights.write(new / "weights.bin"),
            "variants": [module | entry for entry in built.entries],
            "self_test": products.self_test,
        }
        for_c = build_library(folder.name, manifest, built.kernels, toolchain) if products.library else {}
        files |= for_c
        if toolchain.system.form == "npm":
            files |= npm_files(folder.name, manifest, built.kernels, weights, toolchain)
        manifest["files"] = sorted({name.partition("/")[0] for name in files} | {"manifest.json", "weights.bin"})
        files["manifest.json"] = json.dumps(manifest, indent=1).encode()
        for name, data in files.items():
            (new / name).parent.mkdir(exist_ok=True)
            (new / name).write_bytes(data)
        moves, outdated = {new: folder}, None
        if products.wheel:
            # The C library may need a newer libc than the wheel's tag promises.
            archive = write_wheel(new, folder.name, toolchain.platform, scratch, left_out=for_c)
            moves[archive] = folder.with_name(archive.name)
            old = _manifest_in(folder)
            if (old.get("machine"), system_of(old)) == (toolchain.machine, toolchain.system.name):
                outdated = folder.with_name(wheel_name(folder, folder.name, toolchain.platform))
        _replace(folder, new, moves, scratch)
        # A wheel's name changes with its content, and `pip install *.whl` refuses two versions.
        if outdated and outdated not in moves.values():
            outdated.unlink(missing_ok=True)
    return list(moves.values())[-1]


def _python_files(built: "_Built", toolchain: Toolchain, products: Products) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The Python package's files, and what the manifest says of its extension. Other forms of build get neither."""
    if not built.binding:
        return {}, {}
    extension = link_extension(built.binding, built.entries, built.kernels, toolchain)
    files = {"__init__.py": _INIT.encode(), "py.typed": b"", **built.sources}
    files[extension_file(extension.name, toolchain.system.name)] = extension.library
    if products.self_test:
        files["__main__.py"] = _MAIN.encode()
    for source in resources.files("tnncc.runtime").iterdir():
        if source.name.endswith(".py"):
            files[f"_runtime/{source.name}"] = source.read_bytes()
    checksum = zlib.crc32(extension.library[slice(*extension.checked)])
    return files, {"module": extension.name, "module_crc": checksum, "module_checked": extension.checked}


def _replace(folder: Path, new: Path, moves: Mapping[Path, Path], attic: Path) -> None:
    check_replaceable(folder)  # again, as a build takes a while
    _keep_foreign_files(folder, new)
    try:
        swap_in(moves, attic)
    except PermissionError:
        if not (HOST.locks_loaded_files and is_package(folder)):
            raise
        advice = "close the programs that have loaded it or have its folder open, or choose another output with -o"
        raise BuildError(f"cannot replace {folder}, as it is in use: {advice}") from None


def _within_32_bits(variants: Iterable[Generated], weights: WeightStore) -> Iterator[Generated]:
    """Passes variants on while the package fits. A call maps all of the weights, and the largest variant's arena."""
    arena = tensors = 0
    for variant in variants:
        graph, core, module = variant
        constants = weights.size + weights.expanded_bytes(core.isa.name)
        arena = max(arena, module.arena_bytes + module.scratch_bytes)
        tensors = max(tensors, sum(typical(x.type.nbytes) for x in (*graph.inputs, *graph.outputs.values())))
        if (total := constants + arena + tensors) > limits.PROCESS_BYTES_32_BIT:
            wider = "" if "wasm32" in core.isa.machines else ", or a 64-bit system and --target arm64"
            raise LimitError(
                f"the model is too large for a 32-bit process: it needs {_mib(total)}, over the limit of "
                f"{_mib(limits.PROCESS_BYTES_32_BIT)} (weights {_mib(constants)}, arena {_mib(arena)}, inputs and "
                f"outputs {_mib(tensors)}): use a smaller --input-shape or --int8{wider}"
            )
        yield variant


def _mib(size: int) -> str:
    return f"{ceil_div(size, 1 << 20):,} MiB"


class _Built(NamedTuple):
    binding: Objects | None
    entries: list[dict[str, Any]]  # in the manifest, for each variant
    kernels: list[Objects]  # for each variant
    sources: dict[str, bytes]  # the generated Cython and its headers, which are shipped for reading
    preprocessing: Preprocessing
    metadata: dict[str, str]


def _build(variants: Iterable[Generated], toolchain: Toolchain, library: str | None) -> _Built:
    """One variant is generated while those before it are compiled."""
    pool, stop = ThreadPoolExecutor(usable_cpus()), threading.Event()
    entries, modules, jobs = [], [], []
    try:
        binding = pool.submit(compile_binding, toolchain, stop) if toolchain.system.linking else None
        for graph, core, module in variants:
            entries.append(variant_entry(graph, core, module))
            modules.append(module)
            jobs.append(pool.submit(compile_kernels, module, core, toolchain, library, stop))
        kernels = [job.result() for job in progress.track(jobs, "Compiling kernels", len(jobs))]
        sources: dict[str, bytes] = {}
        for module, objects in zip(modules, kernels):
            sources |= {f"{objects.prefix}.pyx": module.source.encode(), **module.headers}
        preprocessing = graph.preprocessing or Preprocessing()
        return _Built(binding.result() if binding else None, entries, kernels, sources, preprocessing, graph.metadata)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _keep_foreign_files(old: Path, new: Path) -> None:
    """What the user put into the previous package, such as a list of labels, is not ours to delete."""
    if not is_package(old):
        return
    ours = {*_manifest_in(old).get("files", ()), "__pycache__"}
    for path in old.iterdir():
        if path.name not in ours and not (new / path.name).exists():
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, new / path.name, symlinks=True)
            else:
                shutil.copy2(path, new / path.name, follow_symlinks=False)
