"""The default method on networks that other quantizers get wrong."""

import numpy as np
import pytest

import tnncc
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.types import Quant, TensorType
from tnncc.quantization.calibration.statistics import Moments
from tnncc.quantization.scheme import OUR_KERNELS, TNN_FILES, Scheme
from tnncc.quantization.weights.quantize import quantize_weights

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
    scheme = Scheme(TNN_FILES if for_tnn else OUR_KERNELS, may_promote=False)  # it would hide a poor scale
    int8 = driver.quantized(driver.simplified(graph), scheme, observer)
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


def sqnr(found, exact):
    return 10 * np.log10(np.var(exact) / np.mean(np.square(found - exact)))


@both_kinds
def test_two_shufflenet_units(for_tnn):
    net = Net(0)
    x = net(ops.Relu(), net.conv(net.input("x", TensorType(SHAPE)), 32))
    for _ in range(2):
        kept, branch = ops.split(net, ops.shuffle_channels(net, x, 2), 1, [16, 16])
        x = ops.concat(net, [kept, net(ops.Relu(), net.conv(branch, 16))], 1)
    y = net.conv(net(ops.Relu(), net.conv(ops.shuffle_channels(net, x, 2), 16)), 8)
    assert sqnr(*int8_and_float(net.finish(y)[0], for_tnn)) > 30


@both_kinds
def test_channels_that_a_transpose_makes_rows(for_tnn):
    net = Net(0)
    x = net(ops.Mul(), net.conv(net.input("x", TensorType(SHAPE)), 12), np.logspace(-1, 0, 12).reshape(12, 1, 1))
    x = net(ops.Transpose((0, 2, 1, 3)), net(ops.Relu(), x))
    assert sqnr(*int8_and_float(net.finish(net.conv(net(ops.Relu(), net.conv(x, 16)), 8))[0], for_tnn)) > 30


def test_later_weights_make_up_for_the_rounding_of_earlier_ones():
    """On inputs whose channels go together, as a real network's do, that beats rounding each weight alone."""
    rng = np.random.default_rng(0)
    x = np.rint(np.einsum("cs,nshw->nchw", rng.normal(size=(64, 6)), rng.normal(size=(40, 6, 16, 16))) * 10)
    weights, moments = noise(32, 64, 1, 1), Moments(ops.Conv(), (32, 64, 1, 1), 32)
    for sample in x[:32]:
        moments.add(sample[None].astype(np.float32))
    integers, grid, _ = quantize_weights(ops.Conv(), weights, np.zeros(32), Quant((1.0,)), moments, Scheme())
    step = grid.scales(4)

    def error(rounded):
        return np.square(np.einsum("fcij,nchw->nfhw", rounded * step - weights, x[32:])).mean()

    assert error(integers) < error(np.rint(weights / step)) / 4


@pytest.mark.parametrize(
    ("coarse", "exact", "error"), [(ops.CoarseSilu(), ops.Silu(), 0.003), (ops.CoarseGelu(), ops.Gelu(), 0.0003)]
)
def test_a_coarse_activation_is_as_close_as_it_says(coarse, exact, error):
    x = np.float32([*np.linspace(-12, 12, 4001), -80, 80])
    assert np.abs(coarse.reference(x) - exact.reference(x)).max() <= error
