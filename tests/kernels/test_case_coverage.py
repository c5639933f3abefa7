"""The kernel cases really reach what they are named after. Nothing is compiled here."""

import numpy as np
import pytest
from attention_cases import ATTENTION
from conv_cases import CONV
from int8_cases import INT8_CONV, ten_with_ties

from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs, trace
from tnncc.ir.schedule import Depthwise, Gemm, Winograd
from tnncc.quantization.scheme import Scheme
from tnncc.targets.catalog import TYPICAL

every_isa = pytest.mark.parametrize("target", TYPICAL.values(), ids=TYPICAL)


@every_isa
def test_core_cases_reach_every_algorithm(target):
    graph = driver.lowered(driver.simplified(CONV.build(CONV.core, target.isa.lanes)[0]), target)
    assert {Gemm, Depthwise, Winograd} <= {type(node.op.schedule) for node in graph if node.produced_by(ops.PackedConv)}


def test_largest_products_sum_exactly():
    (y,) = interpret(*INT8_CONV.build(["largest_products"], 4)).values()
    assert y[0, :, 0, 0].tolist() == [64 * 255 * 127, 64 * 255 * -127, 64 * 255 * -128]


@pytest.mark.parametrize(("rounding", "expected"), [("even", [-2, -2, 0, 0, 2, 2]), ("away", [-3, -2, -1, 1, 2, 3])])
def test_rounding_rules(rounding, expected):
    assert ops.Saturate("i8", rounding).reference(np.arange(-2.5, 3, dtype=np.float32)).tolist() == expected


def test_ten_convolutions_meet_ties_of_both_signs():
    net, differences = Net(0), set()
    values = dict(trace(*net.finish(ten_with_ties(net, "away"))))
    for node in net.graph:
        if isinstance(node.op, ops.QConv):
            to_even = node.op.replace(rounding="even").evaluate(node.operand_types, [values[x] for x in node.operands])
            differences |= set((values[node].astype(int) - to_even).ravel())
    assert differences == {-1, 0, 1}


@pytest.mark.parametrize("activation", [ops.Silu(), ops.HardSwish(), ops.PRelu()], ids=lambda op: op.mnemonic)
def test_int8_activations_need_no_float_tensors(activation):
    net = Net(0)
    x = net.tensor(1, 8, 6, 6)
    for kernel in (3, 1, 3):
        x = net(activation, net.conv(x, 8, kernel, pads=kernel // 2), *[net.noise(8, 1, 1)] * (activation.arity - 1))
    graph, _ = net.finish(net.conv(x, 8))
    observer = driver.interpreted_observer([random_inputs(graph, seed) for seed in range(4)])
    lowered = driver.lowered(driver.quantized(graph, Scheme(), observer), TYPICAL["generic"])
    convs = [node for node in lowered if isinstance(node.op, ops.PackedConv)]
    between = lowered.downstream(convs[:1]) & lowered.upstream([convs[-1].operands[0]])
    assert len(convs) == 4
    assert {node.type.itemsize for node in between} == {1}


def test_small_weights_take_the_step_that_could_saturate():
    def depths(pattern):
        graph = driver.lowered(driver.simplified(INT8_CONV.build(INT8_CONV.matching(pattern), 8)[0]), TYPICAL["avx2"])
        return [node.op.schedule.depth for node in graph if node.produced_by(ops.PackedConv)]

    assert set(depths("small_weights*")) == {4}
    assert depths("largest_pairs*") == [4, 2]


@pytest.mark.parametrize("name", ["avx2", "avxvnni", "avx512", "neon"])
def test_bytes_take_winograds_algorithm_where_it_is_exact(name):
    def algorithms(pattern):
        graph = driver.lowered(driver.simplified(INT8_CONV.build(INT8_CONV.matching(pattern), 8)[0]), TYPICAL[name])
        return [type(node.op.schedule) for node in graph if node.produced_by(ops.PackedConv)]

    assert algorithms("winograd_at_its_limits") == [Winograd, Gemm]
    assert algorithms("winograd_wide") == algorithms("winograd_several_blocks") == [Winograd]
    if "vpdpbusd" not in TYPICAL[name].per_cycle:  # beside which small layers are faster direct
        assert algorithms("winograd_*") == [Winograd] * 6 + [Gemm]


def test_attention_is_one_kernel_and_dynamic_layers_multiply_bytes():
    graph = driver.lowered(driver.simplified(ATTENTION.build(ATTENTION.cases, 8)[0]), TYPICAL["avx2"])
    assert sum(isinstance(node.op, ops.Attention) for node in graph) == 7
    assert [node.operands[0].type.dtype for node in graph if node.produced_by(ops.PackedConv)] == ["u8"] * 2
