"""--stop-at and --fix, on every command and in Python."""

import argparse
import json

import numpy as np
import onnx
import pytest

import tnncc
from harness import ROOT, cli
from onnx_models import write_onnx
from tnncc.cli.values import fixed_input
from tnncc.ir import ops

FIXTURES = ROOT / "tests/fixtures/quantizer"
MODEL = """(float[1,4,6,6] x, float[1] gain, int64[n] size, float[k,m] late) => (float[a,b] y) {
    same = Conv(x, eye)  c = Conv(same, w)
    loud = Mul(c, gain)  rows = Reshape(loud, size)  y = nobody.Knows(rows, late)
}"""
FLAGS = ("--stop-at", "rows", "--stop-at", "c", "--fix", "gain=1/4", "--fix", "size=8,36")
KEYWORDS = {"stop_at": ["rows", "c"], "fix": {"gain": 0.25, "size": [8, 36]}}
W = np.random.default_rng(0).standard_normal((8, 4, 1, 1), np.float32)
EYE = np.eye(4, dtype=np.float32)[..., None, None]  # TNN's int8 needs a layer before the last
X = np.random.default_rng(1).standard_normal((1, 4, 6, 6), np.float32)
C = np.einsum("oi,nihw->nohw", W[..., 0, 0], X)


@pytest.fixture
def folder(tmp_path):
    model = onnx.load(write_onnx(tmp_path / "m.onnx", MODEL, w=W, eye=EYE))
    model.opset_import.add(domain="nobody", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    return tmp_path


def assert_right(outputs, tolerance=1e-5):
    assert list(outputs) == ["rows", "c"]
    np.testing.assert_allclose(outputs["c"], C, atol=tolerance)
    np.testing.assert_allclose(outputs["rows"], C.reshape(8, 36) / 4, atol=tolerance)


@pytest.mark.parametrize(
    ("command", "written", "tolerance"),
    [
        ("convert -o a.tnnproto", "a.tnnproto", 1e-5),
        ("opt -o a.tnnir", "a.tnnir", 1e-5),
        ("quantize -i x.npy -o a", "a.quantized.tnnproto", 0.2),
    ],
)
def test_the_commands_that_write_a_model(folder, command, written, tolerance):
    cli(*command.split(), "m.onnx", *FLAGS, cwd=folder)
    assert_right(tnncc.interpret(tnncc.load(folder / written), {"x": X}), tolerance)


def test_the_commands_that_build(folder):
    cli("compile", "m.onnx", *FLAGS, cwd=folder)
    assert_right(tnncc.load_package(folder / "m").Model().run({"x": X}))
    cli("run", "m.onnx", "x.npy", "-o", "y.npz", *FLAGS, cwd=folder)
    assert_right(dict(np.load(folder / "y.npz")))
    assert "ms a run" in cli("bench", "m.onnx", "--seconds", "0.01", *FLAGS, cwd=folder).stdout
    assert "outputs     rows: float32[8,36], c: " in cli("show", "m.onnx", *FLAGS, cwd=folder).stdout


def test_check_gives_onnx_runtime_the_same_part(folder, monkeypatch):
    result = json.loads(cli("check", "m.onnx", "--json", *FLAGS, cwd=folder).stdout)["onnxruntime"]
    assert result["passed"] and list(result["errors"]) == ["rows", "c"]
    monkeypatch.setattr(ops.Mul, "evaluate", lambda self, types, arrays: arrays[0])
    stderr = cli("check", "m.onnx", *FLAGS, cwd=folder, check=False).stderr
    assert "against ONNX Runtime: the first layer that differs is 'loud'" in stderr


def test_check_cuts_the_float_model_as_the_quantized_one_was(folder):
    cli("quantize", "m.onnx", "-i", "x.npy", *FLAGS, cwd=folder)
    done = cli("check", "model.quantized.tnnproto", "--float", "m.onnx", "--input", "x.npy", *FLAGS, cwd=folder)
    assert "ok       int8 against float: 'rows'" in done.stdout


def test_the_functions_take_the_same_with_a_path(folder):
    path = folder / "m.onnx"
    assert_right(tnncc.interpret(tnncc.load(path, **KEYWORDS), {"x": X}))
    assert_right(tnncc.interpret(tnncc.quantize(path, [X], **KEYWORDS), {"x": X}), 0.2)
    assert_right(tnncc.load_package(tnncc.compile(path, folder / "m", **KEYWORDS)).Model().run({"x": X}))


@pytest.fixture
def graph():
    b = tnncc.GraphBuilder()
    c = b.conv(b.conv(b.input("x", X.shape), EYE), W, name="c")
    rows = b.reshape(b.mul(c, b.input("gain", (1,))), (8, 36), name="rows")
    return b.build({"y": rows + b.input("late", (1,)), "rows": rows})


@pytest.mark.parametrize("name", ["m.tnnir", "m.tnnproto"])
def test_the_other_formats_are_cut_alike(graph, tmp_path, name):
    tnncc.save(graph, tmp_path / name)
    part = tnncc.load(tmp_path / name, stop_at=["rows", "c"], fix={"gain": 0.25})
    assert [x.name for x in part.inputs] == ["x"]
    assert_right(tnncc.interpret(part, {"x": X}))


def test_a_graph_is_cut_without_being_changed(graph):
    before = str(graph)
    assert_right(tnncc.interpret(tnncc.quantize(graph, [X], stop_at=["rows", "c"], fix={"gain": 0.25}), {"x": X}), 0.2)
    assert str(graph) == before


def test_a_tnnir_with_no_stated_types_is_cut(tmp_path):
    (tmp_path / "m.tnnir").write_text("graph(%x: f32[2], %k: f32[2]) -> (%y) { %s = add(%x, %k)  %y = relu(%s) }")
    np.save(tmp_path / "x.npy", [1, 2])
    assert "min -2, max 6" in cli("run", "m.tnnir", "x.npy", "--stop-at=s", "--fix=k=-3,4", cwd=tmp_path).stdout
    assert cli("check", "m.tnnir", "--stop-at=s", cwd=tmp_path).stdout.startswith("ok ")


def test_an_int8_tensor_of_a_tnnir_comes_out_in_float(tmp_path):
    b = tnncc.GraphBuilder()
    tnncc.save(b.build(b.dequantize(b.quantize(b.input("x", (1, 2)), 0.5, name="steps"))), tmp_path / "m.tnnir")
    outputs = tnncc.interpret(tnncc.load(tmp_path / "m.tnnir", stop_at="steps"), {"x": [[1.1, -2.4]]})
    assert outputs["steps"].tolist() == [[1, -2.5]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("k=16000", 16000),
        (" k = -1e-1 ", -0.1),
        ("k=\N{MINUS SIGN}3", -3),
        ("k=9007199254740993", 2**53 + 1),
        ("k=1/4", 0.25),
        ("k=False", False),
        ("k=480,640", [480, 640]),
        ("k=480 640", [480, 640]),
        ("k=1,0", [1, 0]),
        ("k=(480, 640,)", [480, 640]),
        ("k=[7]", [7]),
        ("k=[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        ("k=[1 2] [3 4]", [[1, 2], [3, 4]]),
    ],
)
def test_a_value_as_people_type_it(text, value):
    name, array = fixed_input(text)
    assert (name, repr(array.tolist())) == ("k", repr(value))


@pytest.mark.parametrize(
    "text",
    ["k", "=1", "k=", "k=[]", "k=16,000", "k=0,5;1,5", "k=1,,2", "k=[1,2", "k=[1)", "k=[[1],[2,3]]", "k=1/", "k=5%"],
)
def test_an_unclear_value_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="expected NAME=VALUE"):
        fixed_input(text)
