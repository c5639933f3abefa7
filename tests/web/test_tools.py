"""The commands, with `--target wasm`."""

import json
import shutil
import sys

import numpy as np
import pytest
from web_helpers import small_network

import harness
import tnncc


@pytest.fixture
def folder(tmp_path):
    harness.needs("node")
    graph, inputs = small_network()
    tnncc.save(graph, tmp_path / "m.tnnir")
    np.save(tmp_path / "x.npy", inputs["x0"])
    return tmp_path


def test_run_takes_a_package_or_a_model(package, folder):
    for words in ([package], ["m.tnnir", "--target", "wasm", "--isa", "relaxed"]):
        harness.cli("run", words[0], "x.npy", *words[1:], "-o", "y.npz", cwd=folder)
        harness.assert_same_outputs(dict(np.load(folder / "y.npz")), tnncc.interpret(*small_network()), 1e-4)


def test_tensors_that_are_larger_than_a_pipe_holds(tmp_path):
    harness.needs("node")
    b, x = tnncc.GraphBuilder(), np.arange(1 << 20, dtype=np.float32)
    package = tnncc.compile(b.build({"y": b.input("x", x.shape) * 2}), tmp_path / "m", target="wasm", isa="simd128")
    np.save(tmp_path / "x.npy", x)
    command = [sys.executable, "-m", "tnncc", "run", package, "x.npy", "--threads", "2", "-o", "y.npy"]
    harness.run(*command, cwd=tmp_path, timeout=60)
    assert np.array_equal(np.load(tmp_path / "y.npy"), x * 2)


def test_check_runs_both_instruction_sets(folder):
    report = json.loads(harness.cli("check", "m.tnnir", "--target", "wasm", "--json", cwd=folder).stdout)
    assert [(each["isa"], each["passed"]) for each in report["compiled"]] == [("relaxed", True), ("simd128", True)]


def test_bench_times_each_step(package, folder):
    words = ["bench", package, "--target", "wasm", "--layers", "--threads", "1", "--seconds", "0.01"]
    report = json.loads(harness.cli(*words, "--json").stdout)
    assert report["threads"] == 1
    assert sum(step["operations"] for step in report["layers"]) == report["operations"] > 0
    assert all(step["ms"] > 0 and step["of_peak"] is None for step in report["layers"])
    assert "winograd" in harness.cli(*words).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["compile", "--target", "wasm", "--wheel"], "is an npm package, so it has no --wheel"),
        (["compile", "--target", "wasm", "--library"], "has no --library"),
        (["compile", "--target", "wasm", "--precision", "fp16"], "but this build is for relaxed, simd128"),
        (["compile", "--isa", "simd128"], "add --target wasm"),
        (["bench", "--isa", "simd128"], "add --target wasm"),
        (["bench", "--target", "macos-arm64"], "cannot run"),
    ],
)
def test_refusals(folder, words, cause):
    assert cause in harness.cli(words[0], "m.tnnir", *words[1:], cwd=folder, check=False).stderr


def test_without_node_or_weights(package, folder, monkeypatch):
    (shutil.copytree(package, folder / "net") / "weights.bin").write_bytes(b"")
    assert "weights.bin has 0 bytes" in harness.cli("run", "net", "x.npy", cwd=folder, check=False).stderr
    monkeypatch.setenv("PATH", "")
    assert "`node` is not on PATH" in harness.cli("run", package, "x.npy", cwd=folder, check=False).stderr
    with pytest.raises(ImportError, match="compiled for WebAssembly"):
        tnncc.load_package(package)
