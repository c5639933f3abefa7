"""The numpy references that the kernel tests trust, against ONNX Runtime. The importer plays no part here."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from harness import assert_same_outputs
from nets import Net
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.ir.lanes import NumpyLanes, exp2_by_fraction, small_exp2
from tnncc.ir.types import Quant

SEEDS = range(25)


def assert_matches(net, y, kind, operands, tolerance=1e-5, **attributes):
    """`y` must equal one ONNX node on these operands, which are arrays or values of the net."""
    graph, inputs = net.finish(y)
    actual = interpret(graph, inputs)["y0"]
    arrays = [x if isinstance(x, np.ndarray) else x.data if x.is_constant else inputs[x.name] for x in operands]
    feeds = {f"x{index}": x for index, x in enumerate(arrays)}
    typed = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feeds.items()
    ]
    nodes = [helper.make_node(kind, list(feeds), ["y"], **attributes)]
    onnx_graph = helper.make_graph(nodes, kind, typed, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(onnx_graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same_outputs({"y": actual}, {"y": expected.astype(actual.dtype)}, tolerance)


def draw(net, low, high, count=2):
    return tuple(net.rng.integers(low, high + 1, count).tolist())


def random_layer(net):
    """An input's shape, and the arguments of a convolution on it."""
    batch, groups, depth, multiplier = draw(net, 1, 3, 4)
    window = {"stride": draw(net, 1, 3), "pads": draw(net, 0, 2, 4), "dilation": draw(net, 1, 2)}
    return (batch, groups * depth, *draw(net, 7, 10)), (groups * multiplier, draw(net, 1, 4), groups), window


def spelled(op):
    return {"strides": op.stride, "pads": op.pads, "dilations": op.dilation}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "build"), [("Conv", Net.conv), ("ConvTranspose", Net.deconv)])
def test_convolution(kind, build, seed):
    net = Net(seed)
    shape, arguments, window = random_layer(net)
    y = build(net, net.tensor(*shape), *arguments, **window)
    assert_matches(net, y, kind, y.operands, group=y.op.groups, **spelled(y.op))


@pytest.mark.parametrize("seed", SEEDS)
def test_quantized_convolution(seed):
    """Scales are powers of two, so that the order of multiplying them cannot matter, and ties occur."""
    net = Net(seed)
    shape, (filters, kernel, groups), window = random_layer(net)
    x_zero, y_zero = draw(net, 0, 255)
    x = net.tensor(*shape, quant=Quant((1.0,), (x_zero,), "u8"))
    # Small weights, as ONNX Runtime's own sums saturate on AVX2.
    weights = net.rng.integers(-3, 4, (filters, shape[1] // groups, *kernel)).astype(np.int8)
    scales, bias = (
        (0.5 ** net.rng.integers(1, 5, filters)).astype(np.float32),
        np.array(draw(net, -99, 99, filters), "i4"),
    )
    op = ops.QConv(ops.Conv(groups=groups, **window), Quant((1.0,), (y_zero,), "u8"))
    y = net(op, x, net.constant(weights, Quant.of(scales, axis=0)), bias)
    one, zeros = np.ones((), np.float32), np.zeros(filters, np.int8)
    operands = [x, one, np.array(x_zero, np.uint8), weights, scales, zeros, one, np.array(y_zero, np.uint8), bias]
    assert_matches(net, y, "QLinearConv", operands, group=groups, **spelled(op.conv))


def test_dense():
    net = Net(0)
    y = net.conv(net.tensor(3, 7), 5)
    assert_matches(net, y, "Gemm", y.operands, transB=1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count_pads", [None, False, True], ids=["max", "average", "average_with_pads"])
def test_pooling(count_pads, seed):
    net = Net(seed)
    x = net.given(net.noise(2, 3, *draw(net, 7, 10)) - 1)
    window = (draw(net, 3, 4), draw(net, 1, 3), draw(net, 0, 2, 4), draw(net, 1, 2))
    if count_pads is None:
        y, kind, extra = net.pool(ops.MaxPool, x, *window), "MaxPool", {}
    else:
        y = net.pool(ops.AveragePool, x, *window, count_pads=count_pads)
        kind, extra = "AveragePool", {"count_include_pad": count_pads}
    assert_matches(net, y, kind, [x], kernel_shape=y.op.kernel, **spelled(y.op), **extra)


@pytest.mark.parametrize("count_pads", [False, True])
def test_overhang_is_ceil_mode_and_is_never_counted(count_pads):
    net = Net(0)
    y = net.pool(ops.AveragePool, net.tensor(1, 2, 6, 6), 3, 2, 1, overhang=(1, 1), count_pads=count_pads)
    attributes = {"kernel_shape": (3, 3), "ceil_mode": 1, "count_include_pad": count_pads}
    assert_matches(net, y, "AveragePool", y.operands, **attributes, **spelled(y.op))


def test_nan_wins_every_comparison():
    x = np.array([9, 8, np.nan, -5, np.nan], np.float32)
    assert np.isnan([ops.Reduce(kind, (0,)).reference(x) for kind in ("max", "min")]).all()
    assert np.isnan([ops.Maximum().reference(x[0], x[2]), ops.Minimum().reference(x[2], x[0])]).all()
    assert ops.ArgReduce("max", 0, count=3).reference(x).tolist() == [2, 4, 0]
    assert ops.ArgReduce("min", 0, last=True, count=3).reference(x).tolist() == [4, 2, 3]
    assert ops.Cast("i32").reference(x).tolist() == [9, 8, 0, -5, 0]
    assert ops.Saturate("i8").reference(x).tolist() == [9, 8, -128, -5, -128]


@pytest.mark.parametrize("kind", [ops.Sin, ops.Cos])
def test_an_angle_gives_the_right_number_or_none(kind):
    x = np.geomspace(1, 3e9, 5000).astype(np.float32)
    y, inside = kind().formula(NumpyLanes(x)).values, x < 131072
    assert np.abs(y - kind().reference(x.astype(float)))[inside].max() < 1e-5
    assert np.isnan(y[~inside]).all()


def test_gelu_is_accurate_everywhere():
    x = np.float32([*np.linspace(-25, 25, 20001), -1e30, 1e30])
    error = np.abs(ops.Gelu().formula(NumpyLanes(x)).values - ops.Gelu().reference(x))
    assert (error <= 2e-7 * np.maximum(x, 1)).all()
    assert np.abs(ops.RoughGelu().formula(NumpyLanes(x)).values - ops.Gelu().reference(x))[:-1].max() < 3e-6


@pytest.mark.parametrize("exp2", [small_exp2, exp2_by_fraction])
@pytest.mark.parametrize(("degree", "error"), [(5, 3e-7), (3, 2**-12)])
def test_the_softmaxs_exponentials(exp2, degree, error):
    x = np.linspace(-100, 0, 20001, dtype=np.float32)
    assert np.abs(exp2(NumpyLanes(x), degree).values / 2.0 ** x.astype(float) - 1).max() < error
    assert exp2(NumpyLanes([0, -3e38, -np.inf]), degree).values.tolist() == [1, 0, 0]
