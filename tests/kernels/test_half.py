"""Kernels in half precision against the float32 references. Their error is rounding alone."""

from dataclasses import replace

import numpy as np
import pytest
from attention_cases import attend
from conv_cases import CONV, chains
from precision_cases import BETWEEN, HALF_TOLERANCE, LANES, check, lowered
from random_graphs import RandomNet
from run_time_cases import RECURRENT_IN_FLOAT, RUN_TIME

import harness
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.schedule import Depthwise, Gemm, Winograd
from tnncc.quantization.scheme import Scheme
from tnncc.targets.catalog import TYPICAL


@pytest.fixture(params=["dotprod", pytest.param("i8mm", marks=pytest.mark.slow)])
def core(request):
    """The first is ordered for in-order cores, and the second is not."""
    harness.skip_unless_runnable(TYPICAL[request.param])
    return TYPICAL[request.param]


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
    harness.assert_same_outputs(interpret(lowered(graph), inputs), interpret(graph, inputs), HALF_TOLERANCE)


def test_recurrent_layers_and_attention_multiply_halves(core):
    net = Net(0)
    x = net.conv(net.tensor(1, 2, 9, 9), 2)
    attention = net.finish(net.conv(attend(net, x, net(ops.Transpose((0, 1, 3, 2)), x), x, lambda scores: scores), 3))
    graph, inputs = harness.merged_cases({"loops": RUN_TIME.build(RECURRENT_IN_FLOAT, LANES), "attention": attention})
    products = [node for node in lowered(graph, core) if isinstance(node.op, ops.PackedRecurrent | ops.MatMul)]
    assert [node.op.schedule.step for node in products] == ["fma16"] * 5
    check(graph, inputs, core)
