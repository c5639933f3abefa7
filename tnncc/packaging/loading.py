"""Imports a compiled package from its path."""

import copyreg
import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tnncc.errors import FormatError
from tnncc.files import PathLike
from tnncc.packaging.package import is_package
from tnncc.runtime.machine import check_platform
from tnncc.runtime.package import read_manifest


def load_package(folder: PathLike) -> ModuleType:
    """Import a compiled package without putting it on `sys.path`. A recompiled one is imported afresh."""
    path = Path(folder).resolve()
    if not is_package(path):
        raise FormatError(f"{folder} is not a package that tnncc compiled")
    if not (path / "__init__.py").exists():  # a build for an app has no runtime to say this
        check_platform(path, read_manifest(path))
    identity = hashlib.sha256(bytes(path) + (path / "manifest.json").read_bytes()).hexdigest()
    name = f"_tnncc_package_{identity[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path / "__init__.py")
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        # Another process could not import that name, so these models pickle by path.
        copyreg.pickle(module.Model, lambda model: (_unpickle, (str(path), *model.__reduce__()[1])))
    return sys.modules[name]


def unload_package(module: ModuleType) -> None:
    """Forget a temporary package, so that its weights are unmapped when its models are dropped."""
    del copyreg.dispatch_table[module.Model]
    for name in [name for name in sys.modules if name.partition(".")[0] == module.__name__]:
        del sys.modules[name]


def _unpickle(path: str, *arguments: int | None) -> Any:
    return load_package(path).Model(*arguments)
