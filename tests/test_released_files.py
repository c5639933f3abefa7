"""What release 0.1 (commit 18f6118) wrote still opens. Never remake these fixtures: a release adds its own."""

import shutil

import numpy as np
import pytest

import harness
import tnncc
from tnncc import driver
from tnncc.packaging.package import is_package
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import TYPICAL

FOLDER = harness.ROOT / "tests/fixtures/release-0.1"
GRAPHS = sorted(path.stem for path in FOLDER.glob("*.tnnir"))
STORED = dict(np.load(FOLDER / "expected.npz"))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_stored_graph_gives_the_same_numbers_and_saves_again(name, tmp_path):
    graph = tnncc.load(FOLDER / f"{name}.tnnir")
    for each in (graph, tnncc.load(tnncc.save(graph, tmp_path / "again.tnnir")[0])):
        tolerance = 0 if name.startswith("int8") else 1e-5
        harness.assert_same_outputs(tnncc.interpret(each, {"x": STORED["x"]}), {"y": STORED[name]}, tolerance)


def test_stored_graphs_compile_also_once_lowered():
    harness.skip_unless_runnable(TYPICAL["avx2"])
    graph = harness.merged({name: tnncc.load(FOLDER / f"{name}.tnnir") for name in GRAPHS})
    outputs = harness.run_compiled(graph, "avx2", {f"{name}/x": STORED["x"] for name in GRAPHS})
    harness.assert_same_outputs(outputs, {f"{name}/y": STORED[name] for name in GRAPHS})


def test_bytes_that_were_lowered_for_x86_are_refused_for_arm():
    with pytest.raises(tnncc.UnsupportedError, match="it takes u8, which neon cannot multiply"):
        driver.lowered(tnncc.load(FOLDER / "int8-avx2.tnnir"), TYPICAL["neon"])


def keys(value, path=""):
    """Every key of a JSON value, with those above it."""
    if isinstance(value, dict):
        return {found for key, inner in value.items() for found in {f"{path}/{key}", *keys(inner, f"{path}/{key}")}}
    return {found for item in value for found in keys(item, path)} if isinstance(value, list) else set()


def test_a_stored_manifest_is_read_and_a_new_package_can_replace_it(tmp_path):
    old = read_manifest(FOLDER)
    assert is_package(FOLDER) and [variant["isa"] for variant in old["variants"]] == ["avx2", "generic"]
    shutil.copy(FOLDER / "manifest.json", tmp_path)
    stale, labels = tmp_path / f"{old['variants'][0]['module']}.abi3.so", tmp_path / "labels.txt"
    stale.touch()
    labels.touch()
    new = read_manifest(tnncc.compile(FOLDER / "float.tnnir", tmp_path, isa="generic"))
    assert labels.exists() and not stale.exists()
    assert keys(old) <= keys(new)
