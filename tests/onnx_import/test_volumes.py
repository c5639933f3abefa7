"""3-D convolutions, against ONNX Runtime."""

import numpy as np
import pytest

import tnncc
from harness import assert_same_outputs
from onnx_models import assert_matches_onnx_runtime, compiled_results, noise, onnx_runtime, write_onnx
from tnncc.ir.interpreter import random_inputs
from tnncc.quantization.diagnosis.metrics import output_sqnr


def random_layer(seed, kind):
    """The text of a model, and its weights."""
    rng = np.random.default_rng(seed)

    def some(low, high, count=3):
        return rng.integers(low, high + 1, count).tolist()

    groups, (batch, depth, filters) = rng.choice([1, 1, 2]), some(1, 3)
    kernel, strides = ([rng.integers(1, 4).item(), 1, 1] for _ in "ks") if seed % 4 == 0 else (some(1, 3), some(1, 3))
    attributes = {"group": groups, "strides": strides}
    if seed % 5 == 1 and kind == "Conv":
        attributes["auto_pad"] = f'"{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
    else:
        attributes |= {"dilations": some(1, 2), "pads": some(0, 2, 6) if seed % 4 else [2, 0, 0, 1, 0, 0]}
    if kind == "ConvTranspose":
        attributes["output_padding"] = [rng.integers(stride).item() for stride in strides]
    shape = (filters * groups, depth) if kind == "Conv" else (depth * groups, filters)
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    text = f"(float{[batch, int(depth * groups), *some(5, 7)]} x) => (float[] y) {{ y = {kind}<{listed}>(x, w, b) }}"
    return text, {"w": noise(*shape, *kernel), "b": noise(filters * groups)}


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(30))
def test_a_random_layer(tmp_path, kind, seed):
    text, weights = random_layer(seed, kind)
    assert_matches_onnx_runtime(write_onnx(tmp_path / "m.onnx", text, **weights))


@pytest.fixture
def video(tmp_path):
    text = """(float[1,3,6,12,12] x) => (float[] y) {
        a = Conv<pads = [1,1,1,1,1,1]>(x, full)  r = Relu(a)
        s = Conv<pads = [0,1,1,0,1,1], strides = [1,2,2]>(r, spatial)  p = Relu(s)
        t = Conv<pads = [1,0,0,1,0,0]>(p, temporal)  u = Add(t, p)
        d = Conv<pads = [1,1,1,1,1,1], group = 8>(u, depthwise)
        m = MaxPool<kernel_shape = [2,2,2], strides = [2,2,2]>(d)
        y = ConvTranspose<strides = [2,2,2]>(m, up)
    }"""
    shapes = {"full": (8, 3, 3, 3, 3), "spatial": (8, 8, 1, 3, 3), "temporal": (8, 8, 3, 1, 1)}
    shapes |= {"depthwise": (8, 1, 3, 3, 3), "up": (8, 2, 2, 2, 2)}
    return write_onnx(tmp_path / "video.onnx", text, **{name: noise(*shape) / 4 for name, shape in shapes.items()})


def test_a_video_network_compiled(video):
    assert_matches_onnx_runtime(video, compiled_results)


def test_a_video_network_in_int8_and_in_tnns_files(video, tmp_path):
    graph = tnncc.load(video)
    samples = [random_inputs(graph, seed) for seed in range(4)]
    expected = onnx_runtime(video, samples[0])
    converted = tnncc.load(tnncc.save(graph, tmp_path / "video.tnnproto")[0])
    assert_same_outputs(tnncc.interpret(converted, samples[0]), expected)
    assert 20 < output_sqnr([compiled_results(tnncc.quantize(graph, samples), samples[0])], [expected])["y"] < 60
