"""Kernels in half precision against the float32 references. Their error is rounding alone."""

from dataclasses import replace

import numpy as np
import pytest
from conv_cases import CONV
from random_graphs import RandomNet
from test_strips import chains

import harness
from nets import Family, Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.schedule import Depthwise, Gemm, Winograd
from tnncc.passes.manager import Context, PassManager
from tnncc.quantization.scheme import Scheme
from tnncc.targets.catalog import TYPICAL

TOLERANCE = 0.015
LANES = 8
BETWEEN = Family(TOLERANCE)


def between(name, middle, channels=LANES + 3, size=(6, 7)):
    BETWEEN.add(name, lambda net: net.conv(middle(net, net.conv(net.tensor(2, 3, *size), channels)), 5))


between("max_pool", lambda net, x: net.pool(ops.MaxPool, x, 3, 2, 1), 4 * LANES + 1)
between("max_pool_below_a_vector", lambda net, x: net.pool(ops.MaxPool, x, 2, 2, 1, overhang=(1, 1)), 3)
between(
    "squeeze_and_excite", lambda net, x: net(ops.Mul(), x, net.conv(net.pool(ops.AveragePool, x, (6, 7)), LANES + 3))
)
between("hard_swish", lambda net, x: net(ops.HardSwish(), x), LANES)
between("leaky", lambda net, x: net(ops.PRelu(), net.pool(ops.MaxPool, x, 2), 0.1))
between("silu_twice_needed", lambda net, x: net(ops.Maximum(), net(ops.Silu(), x), net.conv(x, LANES + 3)))
between("softmax", lambda net, x: net(ops.Mul(), net(ops.Softmax(1), x), 8.0))
between("instance_norm", lambda net, x: net(ops.Standardize((2, 3)), x))
between("shuffle", lambda net, x: ops.shuffle_channels(net, x, 2), 2 * LANES + 2)
between("transpose", lambda net, x: net(ops.Transpose((0, 3, 2, 1)), x), size=(2, 2 * LANES + 1))
between("nearest", lambda net, x: net(ops.Resize((2, LANES + 3, 9, 9)), x))
between("linear", lambda net, x: net(ops.Resize((2, LANES + 3, 9, 9), "linear"), x))
between("linear_on_one_channel", lambda net, x: net(ops.Resize((2, 1, 9, 9), "linear"), x), 1)
between("padding", lambda net, x: net(ops.Pad((0, 1, 2, 0), (0, 0, 1, 3), value=1.5), x))
between("matmul", lambda net, x: net(ops.MatMul(), x, net(ops.Transpose((0, 1, 3, 2)), x)), 3, (LANES + 1, 16))
between("long_matmul", lambda net, x: net(ops.MatMul(), x, net(ops.Transpose((0, 1, 3, 2)), x)), 2, (3, 531))


@pytest.fixture(params=["dotprod", pytest.param("i8mm", marks=pytest.mark.slow)])
def core(request):
    """The first is ordered for in-order cores, and the second is not."""
    harness.skip_unless_runnable(TYPICAL[request.param])
    return TYPICAL[request.param]


def lowered(graph, core=TYPICAL["dotprod"], precision="f16"):
    return driver.lowered(driver.simplified(graph), core, PassManager(Context(precision=precision)))


def check(graph, inputs, core, tolerance=TOLERANCE, precision="f16"):
    outputs = harness.run_compiled(graph, core, inputs, precision)
    harness.assert_same_outputs(outputs, interpret(graph, inputs), tolerance)
    return outputs


def test_convolutions(core):
    graph, inputs = CONV.build([*sorted(CONV.core), "pointwise_large_weights", "batch_norm_and_activations"], LANES)
    packed = [node for node in lowered(graph, core) if node.produced_by(ops.PackedConv)]
    assert {type(node.op.schedule) for node in packed} == {Gemm, Depthwise, Winograd}
    assert {node.operands[1].type.dtype for node in packed} == {"f16"}
    check(graph, inputs, core)


@pytest.mark.slow
def test_all_convolutions(core):
    check(*CONV.build(CONV.cases, LANES), core)


def test_what_lies_between_convolutions(core):
    check(*BETWEEN.build(BETWEEN.cases, LANES), core)


def test_a_long_sum_is_gathered_in_float32(core):
    """In half precision alone, a sum of ones would stop growing at 2,048."""
    net = Net(0)
    x, image = net.given(np.ones((1, 5000), np.float32)), net.given(np.ones((1, 100, 7, 8), np.float32))
    dense = net(ops.Dense(), x, np.ones((3, 5000), np.float32), np.zeros(3))
    row, plane = net.given(np.ones((1, 96, 1, 128), np.float32)), net.given(np.ones((1, 2, 56, 56), np.float32))
    grouped = net(ops.Conv(groups=2), row, np.ones((4, 48, 1, 128)), np.zeros(4))
    depthwise = net(ops.Conv(groups=2), plane, np.ones((2, 1, 56, 56)), np.zeros(2))
    whole = net(ops.Conv(), image, np.ones((3, 100, 7, 7)), np.zeros(3))
    outputs = check(*net.finish([dense, whole, grouped, depthwise]), core, 0)
    assert [outputs[f"y{i}"].max() for i in range(4)] == [5000, 4900, 6144, 3136]


def test_a_value_within_an_expression_may_pass_the_largest_half(core):
    net, identity = Net(0), np.eye(LANES).reshape(LANES, LANES, 1, 1)
    x = net(ops.Conv(), net.given(np.full((1, LANES, 4, 4), 400, np.float32)), identity, np.zeros(LANES))
    small = net(ops.Maximum(), net(ops.Mul(), net(ops.Mul(), x, x), 1 / 1024), 0.0)
    outputs = check(*net.finish([net(ops.Conv(), small, identity, np.zeros(LANES))]), core, 0)
    assert outputs["y0"].max() == 156.25


@pytest.mark.slow
def test_strips_int8_and_random_graphs(core):
    source, feed = chains(1)
    excluded = Scheme(exclude=frozenset([next(node.name for node in source if node.produced_by(ops.Conv))]))
    int8 = driver.quantized(driver.simplified(source), excluded, driver.interpreted_observer([random_inputs(source)]))
    cases = {"strips": chains(2), "int8": (int8, feed), **{seed: RandomNet(seed).grow(7) for seed in range(20)}}
    check(*harness.merged_cases(cases), replace(core, cache_bytes=32 << 10), 0.03)


@pytest.mark.parametrize("seed", range(40))
def test_the_pass_changes_results_by_rounding_alone(seed):
    graph, inputs = RandomNet(seed).grow(7)
    harness.assert_same_outputs(interpret(lowered(graph), inputs), interpret(graph, inputs), TOLERANCE)
