"""What commits 18f6118 and 4eda1ca wrote still opens. Never remake these fixtures: a release adds its own."""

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


LATER = harness.ROOT / "tests/fixtures/release-4eda1ca"


def later_case(name):
    """A graph, its inputs, and the outputs that its release gave."""
    stored = np.load(LATER / "expected.npz")
    sides = (f"{name}/in/", f"{name}/out/")
    arrays = ({key.removeprefix(side): stored[key] for key in stored if key.startswith(side)} for side in sides)
    return tnncc.load(LATER / f"{name}.tnnir"), *arrays


LATER_GRAPHS = sorted(path.stem for path in LATER.glob("*.tnnir"))


@pytest.mark.parametrize("name", LATER_GRAPHS)
def test_free_sizes_16_bits_nms_and_recurrence_open_and_save_again(name, tmp_path):
    graph, inputs, expected = later_case(name)
    again = tnncc.load(tnncc.save(driver.simplified(graph), tmp_path / "again.tnnir")[0])
    for each in (graph, again):
        harness.assert_same_outputs(tnncc.interpret(each, inputs), expected)


def test_they_compile_too():
    harness.skip_unless_runnable(TYPICAL["avx2"])
    names = [name for name in LATER_GRAPHS if "bf16" not in name]
    graphs, inputs, expected = (dict(zip(names, parts)) for parts in zip(*map(later_case, names)))
    outputs = harness.run_compiled(harness.merged(graphs), "avx2", harness.prefixed(inputs))
    harness.assert_same_outputs(outputs, harness.prefixed(expected))


@pytest.mark.parametrize(("name", "version"), [("int16", 1), ("free", 2), ("lstm", 3)])
def test_a_graph_is_saved_in_the_oldest_format_that_holds_it(name, version, tmp_path):
    path, *_ = tnncc.save(driver.simplified(later_case(name)[0]), tmp_path / "m.tnnir")
    assert path.read_text().startswith(f"// tnnir {version}")
