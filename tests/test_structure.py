"""The direction of imports."""

import ast
import re
import sys

import networkx as nx
import pytest

from harness import ROOT

BASE = {"errors", "limits", "files", "progress", "_version", "generated", "cache", "host"}
# What each part may import, besides itself and the base.
ALLOWED = {
    **{name: set() for name in BASE},
    "ir": set(),
    "generated": {"ir"},
    "formats": {"ir", "runtime"},
    "codegen.emit": {"ir"},
    "microkernels": {"ir", "codegen.emit"},
    "targets": {"ir", "runtime", "codegen.emit", "microkernels"},
    "schedules": {"ir", "targets", "microkernels"},
    "quantization": {"ir"},
    "passes": {"ir", "targets", "microkernels", "schedules", "quantization"},
    "codegen": {"ir", "codegen.emit", "targets", "microkernels", "schedules"},
    "packaging": {"ir", "targets", "runtime"},
    "graph_builder": {"ir"},
}
ALLOWED["driver"] = {*ALLOWED, "runtime"}
ALLOWED["tools"] = {*ALLOWED, "runtime"}
ALLOWED["api"] = {*ALLOWED, "runtime"}
ALLOWED["cli"] = {*ALLOWED, "runtime"}


def file_imports(path):
    """The dotted name of everything that a file imports, but for relative imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(part):
    place = ROOT / part if (ROOT / part).is_dir() else ROOT / "tnncc" / part.replace(".", "/")
    paths = place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]
    return [name for path in paths for name in file_imports(path)]


def test_every_part_has_its_place():
    parts = {path.stem for path in (ROOT / "tnncc").iterdir() if not path.name.startswith("__")}
    assert parts - {"py"} | {"passes", "codegen.emit"} == set(ALLOWED)


@pytest.mark.parametrize("part", sorted(ALLOWED))
def test_imports_run_one_way(part):
    allowed = tuple(f"tnncc.{each}." for each in (part, *BASE, *ALLOWED[part]))
    assert not [name for name in imports(part) if name.startswith("tnncc.") and not f"{name}.".startswith(allowed)]


def test_no_test_module_is_imported():
    assert not [name for name in imports("tests") if name.startswith("test_")]


def test_the_runtime_imports_only_numpy():
    assert {name.partition(".")[0] for name in imports("runtime")} - sys.stdlib_module_names == {"numpy"}


def test_only_the_hosts_own_files_know_its_system():
    words = re.compile(r"os\.fork|at_fork|SIGHUP|SIGKILL|sigmask|killpg|process_group|[\"']/proc|sys\.platform")
    sources = [path for folder in ("tnncc", "passes", "runtime") for path in (ROOT / folder).rglob("*.py")]
    assert {path.parent.name for path in sources if words.search(path.read_text())} == {"host"}


def test_the_two_file_formats_do_not_know_each_other():
    for part, other in (("onnx", "tnn"), ("tnn", "onnx")):
        assert not [name for name in imports(f"formats/{part}") if name.startswith(f"tnncc.formats.{other}.")]


def test_no_modules_import_each_other_in_a_circle():
    places = {"passes": "tnncc.passes", "runtime": "tnncc.runtime", "tnncc": "tnncc"}
    modules = {
        ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
        for folder, package in places.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    graph = nx.DiGraph()
    for module, path in modules.items():
        names = {each for name in file_imports(path) for each in (name, name.rpartition(".")[0])}
        graph.add_edges_from((module, name) for name in names & modules.keys())
    assert list(nx.simple_cycles(graph)) == []


@pytest.mark.parametrize(
    "path",
    [
        "passes/assign_layouts.py",
        "passes/plan_memory.py",
        "tnncc/codegen/program/dispatch.py",
        "tnncc/codegen/program/module.py",
    ],
)
def test_what_places_values_knows_no_op_but_the_copy_that_it_inserts(path):
    assert {name for name in file_imports(ROOT / path) if "ir.ops" in name} <= {"tnncc.ir.ops.shape.Copy"}
