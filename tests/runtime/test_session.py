"""What a program that comes from ONNX Runtime uses: `InferenceSession`, models in memory, `out=` and DLPack."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tnncc
from onnx_models import noise, write_onnx

TEXT = """(float[n,3] x, int64[1] stop) => (float[n,3] y, float[m,3] front) {
    y = Relu(x)  zero = Constant<value_ints = [0]>()  front = Slice(x, zero, stop) }"""
FEED = {"x": noise(4, 3), "stop": np.array([2])}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_onnx(tmp_path_factory.mktemp("session") / "m.onnx", TEXT)


@pytest.fixture(scope="module")
def package(path):
    return tnncc.load_package(tnncc.compile(onnx.load(path), path.with_name("net")))


def test_a_session_answers_as_onnx_runtimes_does(package, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (module.InferenceSession(path, options) for module in (package, onnxruntime))
    for names in (None, ["front"], ["front", "y"]):
        for actual, expected in zip(ours.run(names, FEED), theirs.run(names, FEED), strict=True):
            np.testing.assert_array_equal(actual, expected)
    assert ours.get_inputs() == [(x.name, x.type, x.shape) for x in theirs.get_inputs()]
    assert [y[:2] for y in ours.get_outputs()] == [(y.name, y.type) for y in theirs.get_outputs()]
    assert ours.model.threads == 1
    with pytest.raises(ValueError, match="not 'z'"):
        ours.run(["z"], FEED)


def test_a_model_loads_from_its_bytes(path):
    assert str(tnncc.load(path.read_bytes())) == str(tnncc.load(path))
    with pytest.raises(tnncc.FormatError, match="not an ONNX model"):
        tnncc.load(path.read_bytes()[:-9])


def test_results_go_into_the_callers_arrays(package):
    out = {"y": np.empty((4, 3), np.float32), "front": np.empty((4, 3), np.float32)}
    results = package.Model().run(FEED, out=out)
    assert results["y"] is out["y"] and np.shares_memory(results["front"], out["front"])
    np.testing.assert_array_equal(out["y"], FEED["x"].clip(0))
    np.testing.assert_array_equal(results["front"], FEED["x"][:2])


def test_an_input_may_be_the_buffer_for_an_output(package):
    x = FEED["x"].copy()
    results = package.Model().run(FEED | {"x": x}, out={"y": x})
    np.testing.assert_array_equal(x, FEED["x"].clip(0))
    np.testing.assert_array_equal(results["front"], FEED["x"][:2])


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ({"y": np.empty((5, 3), np.float32)}, r"has shape \[4, 3\]"),
        ({"y": np.empty((4, 3))}, "array of float32"),
        ({"y": np.empty((3, 4), np.float32).T}, "in C order"),
        ({"front": np.empty(5, np.float32)}, "only 5 elements"),
        ({"z": np.empty(1)}, "has 'z'"),
    ],
)
def test_a_wrong_buffer_is_refused(package, out, words):
    with pytest.raises((TypeError, ValueError), match=words):
        package.Model().run(FEED, out=out)


def test_an_input_may_speak_only_dlpack(package):
    class Tensor:
        __dlpack__ = FEED["x"].__dlpack__
        __dlpack_device__ = FEED["x"].__dlpack_device__

    np.testing.assert_array_equal(package.Model()(Tensor(), FEED["stop"])[0], FEED["x"].clip(0))


def test_a_large_result_keeps_its_memory_while_any_view_of_it_lives(package):
    model, x = package.Model(), np.ones((30_000, 3), np.float32)
    view = model(x, [0])[0][5:].T
    later = [model(x * 2, [0])[0].ctypes.data for _ in range(3)]
    assert (view == 1).all()
    assert len(set(later)) == 1
