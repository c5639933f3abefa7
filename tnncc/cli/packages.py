"""For the subcommands that take either a model or a package that was compiled from one."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tnncc import api
from tnncc.cli import options
from tnncc.errors import Error
from tnncc.host import HOST
from tnncc.packaging.package import is_package
from tnncc.runtime.machine import system_of, target_name
from tnncc.runtime.package import read_manifest
from tnncc.targets.target import resolve_target

MODEL_OR_PACKAGE = "a .onnx, .tnnproto or .tnnir file, or a compiled package"

_BUILD_OPTIONS = (
    "input_shape",
    "stop_at",
    "fix",
    "random_weights",
    "isa",
    "cpu",
    "precision",
    "int8",
    "exclude",
    "before",
    "after",
)


def names_a_package(arguments: argparse.Namespace) -> bool:
    """Whether MODEL is a package, in which case no option may ask for another build."""
    if not is_package(arguments.model):
        return False
    for name in _BUILD_OPTIONS:
        if getattr(arguments, name, None) not in (None, False, [], "fp32"):
            raise Error(f"{arguments.model} is compiled already: --{name.replace('_', '-')} needs the model's own file")
    target, manifest = arguments.target, read_manifest(arguments.model)
    machine, system = manifest["machine"], system_of(manifest)
    if target != "native" and resolve_target(target).platform.name != target_name(machine, system):
        built_for = machine if system == "linux" else target_name(machine, system)
        raise Error(f"{arguments.model} is compiled for {built_for}: --target {target} needs the model's own file")
    return True


@contextmanager
def package_of(arguments: argparse.Namespace) -> Iterator[Path]:
    """The package that MODEL names, or a temporary one that is compiled from it."""
    if names_a_package(arguments):
        yield arguments.model
        return
    shared = {name: getattr(arguments, name) for name in ("isa", "cpu", "precision", "int8", "exclude")}
    graph, target = options.load_model(arguments), arguments.target
    with HOST.temporary_folder() as folder:
        yield api.compile(graph, Path(folder, "model"), target=target, **shared, **options.preprocessing(arguments))
