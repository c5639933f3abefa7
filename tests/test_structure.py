"""The direction of imports."""

import ast
import sys

import pytest

from harness import ROOT

BASE = {"errors", "limits", "files", "progress", "_version"}
# What each part may import, besides itself and the base.
ALLOWED = {
    **{name: set() for name in BASE},
    "ir": set(),
    "formats": {"ir", "runtime"},
    "targets": {"ir", "runtime"},
    "quantization": {"ir"},
    "passes": {"ir", "targets", "quantization"},
    "codegen": {"ir", "targets", "runtime"},
    "packaging": {"ir", "targets", "runtime", "codegen"},
    "graph_builder": {"ir"},
}
ALLOWED["driver"] = {*ALLOWED, "runtime"}
ALLOWED["tools"] = {*ALLOWED, "runtime"}
ALLOWED["api"] = {*ALLOWED, "runtime"}
ALLOWED["cli"] = {*ALLOWED, "runtime"}


def imports(part):
    """The dotted name of everything that a part's files import, but for relative imports."""
    place = ROOT / part if (ROOT / part).is_dir() else ROOT / "tnncc" / part
    for path in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_its_place():
    parts = {path.stem for path in (ROOT / "tnncc").iterdir() if not path.name.startswith("__")}
    assert parts - {"py"} | {"passes"} == set(ALLOWED)


@pytest.mark.parametrize("part", sorted(ALLOWED))
def test_imports_run_one_way(part):
    assert {name.split(".")[1] for name in imports(part) if name.startswith("tnncc.")} <= {part, *BASE, *ALLOWED[part]}


def test_the_runtime_imports_only_numpy():
    assert {name.partition(".")[0] for name in imports("runtime")} - sys.stdlib_module_names == {"numpy"}


def test_the_two_file_formats_do_not_know_each_other():
    for part, other in (("onnx", "tnn"), ("tnn", "onnx")):
        assert not [name for name in imports(f"formats/{part}") if name.startswith(f"tnncc.formats.{other}.")]
