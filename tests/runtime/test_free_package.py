"""A package with free sizes, from Python and from the tools."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import harness
import tnncc
from harness import cli
from onnx_models import noise


def network():
    """Its two paths meet only where the sides are even."""
    b = tnncc.GraphBuilder()
    x = b.relu(b.conv(b.input("x", ((1, 4), 3, "2..600", range(2, 601))), noise(8, 3, 3, 3), padding=1))
    again = b.conv_transpose(b.conv(x, noise(8, 8, 2, 2), stride=2), noise(8, 8, 2, 2), stride=2)
    return b.build({"y": b.conv(b.add(x, again, name="meet"), noise(4, 8, 1, 1))})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tnncc.compile(network(), tmp_path_factory.mktemp("free") / "net", scale=1 / 255)


@pytest.fixture
def model(folder):
    return tnncc.load_package(folder).Model(2)


def arena_bytes(model):
    return model._arenas.reserve(0)[1]


def test_a_tensor_is_described_as_before_and_has_bounds(model):
    (name, shape, dtype), bounds = model.inputs[0], ((1, 4), (3, 3), (2, 600), (2, 600))
    assert (name, shape, dtype, model.inputs[0].bounds) == ("x", (1, 3, 512, 512), np.float32, bounds)
    assert {type(size) for size in shape + model.outputs[0].shape} == {int}
    assert pickle.loads(pickle.dumps(model)).outputs[0].bounds[:2] == ((1, 4), (4, 4))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((5, 3, 8, 8), r"input 'x' has shape \[5, 3, 8, 8\], but axis 0 must be in 1..4"),
        ((1, 3, 8, 0), "axis 3 must be in 2..600"),
        ((1, 4, 8, 8), "axis 1 must be 3"),
        ((1, 3, 9, 8), r"input 'x' has shape \[1, 3, 9, 8\], but layer 'meet' needs height == height // 2 \* 2"),
        ((3, 8, 8), r"compiled for 'x': float32\[1..4, 3, 2..600, 2..600\]"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_by_the_package_and_the_interpreter(model, shape, message):
    with pytest.raises(ValueError, match=message):
        model(np.zeros(shape))
    with pytest.raises(tnncc.ShapeError, match="input 'x'"):
        tnncc.interpret(network(), {"x": np.zeros(shape)})
    assert arena_bytes(model) == 0


def test_memory_follows_the_sizes_in_use(model):
    model(noise(1, 3, 8, 8))
    assert 0 < arena_bytes(model) < 1 << 20
    model(noise(2, 3, 400, 400))
    assert arena_bytes(model) > 10 << 20


def test_callers_and_late_workers_never_mix_up_their_sizes(model):
    inputs = [noise(1 + side % 3, 3, 2 * side, 22 - 2 * side) for side in range(1, 11)]
    expected = [type(model)(1)(x).tobytes() for x in inputs]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda x: model(x).tobytes(), inputs * 500)) == expected * 500


def test_a_picture_keeps_its_size(model):
    picture = np.arange(6 * 10 * 3, dtype=np.uint8).reshape(6, 10, 3)
    expected = tnncc.interpret(network(), {"x": picture.transpose(2, 0, 1)[None] / 255})
    harness.assert_same_outputs(model.run_image(picture), expected)


def test_the_tools(folder, tmp_path):
    Image.new("RGB", (900, 301)).save(tmp_path / "wide.png")
    np.save(tmp_path / "small.npy", noise(3, 4, 6))
    np.save(tmp_path / "odd.npy", noise(1, 3, 5, 6))
    results = json.loads(cli("run", folder, "wide.png", "small.npy", "--json", cwd=tmp_path).stdout)["results"]
    assert [each["outputs"]["y"]["shape"] for each in results] == [[1, 4, 200, 600], [1, 4, 4, 6]]
    assert "layer 'meet' needs" in cli("run", folder, "odd.npy", cwd=tmp_path, check=False).stderr

    def operations(shape):
        return json.loads(cli("bench", folder, "--input-shape", shape, "--seconds", 0.01, "--json").stdout)[
            "operations"
        ]

    assert operations("x:2,3,16,8") == 4 * operations("x:1,3,8,8")
    tnncc.save(network(), tmp_path / "net.tnnir")
    for source in (folder, tmp_path / "net.tnnir"):
        shown = cli("show", source).stdout
        assert "x: float32[batch,3,height,width]" in shown
        assert "height in 2..600, counted as 512" in shown
    report = json.loads(cli("check", tmp_path / "net.tnnir", "--input-shape", "x:1..2,3,8..20,12", "--json").stdout)
    assert (report["passed"], report["samples"]) == (True, 2)


def test_calibration_takes_samples_of_mixed_sizes(tmp_path):
    samples = [noise(1 + side % 2, 3, 2 * side, 40 - 2 * side) for side in range(4, 16)]
    model = tnncc.load_package(tnncc.compile(network(), tmp_path / "net", int8=samples)).Model()
    x = noise(3, 3, 50, 6)
    expected = tnncc.interpret(network(), {"x": x})["y"]
    assert 1e-4 < np.linalg.norm(model(x) - expected) / np.linalg.norm(expected) < 0.05
    with pytest.raises(tnncc.FormatError, match=r"sample 1: input 'x' has shape \[1, 3, 5, 6\], but layer 'meet'"):
        tnncc.quantize(network(), [noise(1, 3, 5, 6)])
