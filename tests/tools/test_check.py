"""What `check` must not take for a fault, and what it still must."""

import json

import numpy as np
import onnx
import pytest

import tnncc
from harness import cli
from onnx_models import write_onnx
from tnncc.ir.interpreter import interpret
from tnncc.tools.check import compare_with_ties
from tnncc.tools.ties import rankings

# Each row holds the same numbers in another order, so only rounding tells their sums apart. Two rankings follow one
# another, as in a detector that needs no NMS.
RANKED = """(float[64,96] x, float[64] box) => (float[8] boxes, int64 best) {
    sums = ReduceSum<keepdims = 0>(x, axis)
    scores, first = TopK(sums, many)  kept = Gather(box, first)
    top, second = TopK(scores, few)  boxes = Gather(kept, second)
    best = ArgMax<keepdims = 0>(sums)
}"""


@pytest.fixture
def ranked(tmp_path):
    return write_onnx(tmp_path / "m.onnx", RANKED, axis=np.int64([1]), many=np.int64([24]), few=np.int64([8]))


def test_near_ties_pass_with_a_note(ranked, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.permuted(np.tile(rng.random(96, np.float32), (64, 1)), axis=1)
    np.savez(tmp_path / "x.npz", x=x, box=np.arange(64))
    result = json.loads(cli("check", ranked, "--input", tmp_path / "x.npz", "--json").stdout)
    for comparison in (*result["compiled"], result["onnxruntime"]):
        assert comparison["passed"] and "cause" not in comparison
        assert comparison["swapped"][0]["layers"] == ["scores"]
    assert "rows swapped in 'scores'" in cli("check", ranked, "--input", tmp_path / "x.npz").stdout


@pytest.mark.parametrize(
    ("indices", "boxes", "passes"),
    [
        ([1, 0], [20, 10], True),
        ([1, 0], [20, 11], False),
        ([0, 2], [10, 30], False),
        ([0, 0], [10, 10], False),
        ([0, 9], [10, 30], False),
    ],
    ids=["a tie", "a fault after a tie", "a worse score", "one row twice", "out of range"],
)
def test_only_a_tie_excuses_another_order(tmp_path, indices, boxes, passes):
    text = "(float[3] x) => (float[2] y) { top, i = TopK(x, k)  y = Gather(box, i) }"
    graph = tnncc.load(write_onnx(tmp_path / "m.onnx", text, k=np.int64([2]), box=np.float32([10, 20, 30])))
    sample = {"x": np.float32([1, 0.99999, 0.999])}
    assert interpret(graph, sample)["y"].tolist() == [10, 20]
    theirs = dict.fromkeys(rankings(graph), np.int64(indices))
    report = compare_with_ties(graph, [sample], [{"y": np.float32(boxes)}], [theirs], 1e-4)
    assert (report and report["swapped"]) == ([{"layers": ("top",), "rows": 2}] if passes else None)


@pytest.mark.parametrize("source", ["m.onnx", "m.tnnir"])
def test_the_float_model_may_have_names_that_tnn_changed(tmp_path, source):
    rng = np.random.default_rng(0)
    text = "(float[1,4,h,w] x) => (float[1,4,h,w] y) { c = Conv(x, k)  r = Relu(c)  y = Conv(r, k) }"
    model = onnx.load(write_onnx(tmp_path / "m.onnx", text, k=rng.standard_normal((4, 4, 1, 1), np.float32)))
    model.graph.input[0].name = model.graph.node[0].input[0] = "input:0"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "the scores:0"
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", rng.standard_normal((4, 1, 4, 6, 6)))
    cli("convert", "m.onnx", "-o", "m.tnnir", "--input-shape", "input:0:1,4,6,6", cwd=tmp_path)
    cli("quantize", "m.tnnir", "-i", "x.npy", cwd=tmp_path)
    done = cli("check", "model.quantized.tnnproto", "--float", source, "--input", "x.npy", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["int8"]["outputs"]["the_scores:0"] > 30


def test_an_output_that_is_listed_twice_is_compared_with_onnx_runtime(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[2] x) => (float[2] a, float[2] a) { a = Neg(x) }")
    assert json.loads(cli("check", path, "--json").stdout)["onnxruntime"]["errors"] == {"a": 0, "a.1": 0}
