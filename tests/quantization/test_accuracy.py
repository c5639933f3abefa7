"""The default method on networks that other quantizers get wrong."""

import numpy as np
import pytest

import tnncc
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.quantization.scheme import Scheme

SHAPE = (1, 8, 12, 12)

both_kinds = pytest.mark.parametrize("for_tnn", [False, True], ids=["compile", "quantize"])


@pytest.fixture
def b():
    return tnncc.GraphBuilder()


def noise(*shape):
    return Net(shape).noise(*shape)


def samples(count, first=0):
    return [{"x": Net(seed).noise(*SHAPE)} for seed in range(first, first + count)]


def int8_and_float(graph, for_tnn, calibration=None):
    """The one output of each on unseen samples."""
    observer = driver.interpreted_observer(calibration or samples(16))
    int8 = driver.quantized(driver.simplified(graph), Scheme(for_tnn), observer)
    assert any(isinstance(node.op, ops.QConv) for node in int8)
    return [np.concatenate([y for x in samples(4, 100) for y in tnncc.interpret(g, x).values()]) for g in (int8, graph)]


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@both_kinds
def test_rescaled_channels(b, for_tnn):
    first, second = (np.random.default_rng(seed).permutation(np.logspace(-2, 2, 16)) for seed in range(2))
    x = b.relu(b.conv(b.input("x", SHAPE), noise(16, 8, 1, 1) * first[:, None, None, None]))
    x = b.relu(b.conv(x, noise(16, 1, 3, 3) * (second / first)[:, None, None, None], groups=16))
    y = b.conv(x, noise(8, 16, 1, 1) / second[:, None, None])
    assert cosine(*int8_and_float(b.build(y), for_tnn)) >= 0.99


@both_kinds
def test_a_detector_head_keeps_its_scores(b, for_tnn):
    x = b.relu(b.conv(b.input("x", SHAPE), noise(16, 8, 3, 3) / 3))
    boxes, scores = (b.sigmoid(b.conv(x, noise(filters, 16, 1, 1))) for filters in (4, 3))
    found, exact = int8_and_float(b.build(b.concat([boxes * 640, scores])), for_tnn)
    assert np.abs(found - exact)[:, 4:].max() <= 0.02


@both_kinds
def test_tiny_or_no_weights_keep_their_bias(b, for_tnn):
    weights = noise(3, 8, 1, 1) * np.array([1e-7, 0, 1])[:, None, None, None]
    x = b.conv(b.input("x", SHAPE), weights, [5, -3, 0])
    found, _ = int8_and_float(b.build(b.conv(x, np.eye(3).reshape(3, 3, 1, 1))), for_tnn)
    assert np.abs(found[:, 0] - 5).max() < 0.05 and np.abs(found[:, 1] + 3).max() < 0.05


@both_kinds
def test_a_channel_that_never_fired_still_works(b, for_tnn):
    identity = np.eye(8).reshape(8, 8, 1, 1)
    graph = b.build(b.conv(b.relu(b.conv(b.input("x", SHAPE), identity)), identity))
    calibration = samples(16)
    for sample in calibration:
        sample["x"][:, 0] = -np.abs(sample["x"][:, 0])
    found, exact = int8_and_float(graph, for_tnn, calibration)
    assert cosine(found[:, 0], exact[:, 0]) >= 0.99
