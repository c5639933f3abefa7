"""Kernels on AMX: on a software emulation of it everywhere, and on the real instructions where this CPU has them."""

import re
import subprocess
from dataclasses import replace
from functools import partial

import free_sizes
import numpy as np
import precision_cases
import pytest
from amx_cases import BFLOAT, BYTES, EMULATED, REAL
from attention_cases import ATTENTION, attend
from conv_cases import CONV, chains
from int8_cases import INT8_CONV
from run_time_cases import RECURRENT_IN_FLOAT, RUN_TIME

import harness
import tnncc
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.packaging.toolchain import find_toolchain
from tnncc.quantization.scheme import Scheme
from tnncc.targets.catalog import TYPICAL, host_machine, runs_here

BYTE_LSTMS = RUN_TIME.matching("byte_lstm*")


@pytest.fixture(params=[EMULATED, REAL], ids=["emulated", "amx"])
def core(request):
    harness.skip_unless_runnable(request.param)
    return request.param


def lowered(graph, core, precision="bf16"):
    return precision_cases.lowered(graph, core, precision)


def microkernels(graph):
    """That of each layer that multiplies."""
    return [schedule.step for node in graph for _, schedule in node.op.algorithms if schedule]


def check_bfloat(graph, inputs, core, tolerance):
    """Against the lowered graph, which rounds the same operands, and more loosely against the float32 one."""
    outputs = precision_cases.check(graph, inputs, core, 0.08, "bf16")
    harness.assert_same_outputs(outputs, interpret(lowered(graph, core), inputs), tolerance)
    return outputs


def test_bytes_equal_the_reference(core):
    graph, _ = BYTES.build(BYTES.cases, 16)
    assert set(microkernels(lowered(graph, core, "f32"))) == {"tdpbusd"}
    BYTES.check(BYTES.cases, core)


def test_bfloat16(core):
    graph, inputs = BFLOAT.build(BFLOAT.cases, 16)
    assert set(microkernels(lowered(graph, core))) == {"tdpbf16ps"}
    check_bfloat(graph, inputs, core, 2**-8)


def test_recurrent_and_dynamically_quantized_layers(core):
    floats = RUN_TIME.build(RECURRENT_IN_FLOAT, core.isa.lanes)
    loops = [node.op.schedule.step for node in lowered(floats[0], core) if node.produced_by(ops.PackedRecurrent)]
    assert loops == ["tdpbf16ps"] * 3
    precision_cases.check(*floats, core, BFLOAT.tolerance, "bf16")
    cases = {"lstm": RUN_TIME.build(BYTE_LSTMS, 16), "dense": ATTENTION.build(ATTENTION.matching("dynamic*"), 16)}
    graph, inputs = harness.merged_cases(cases)
    assert microkernels(lowered(graph, core, "f32")).count("tdpbusd") >= len(BYTE_LSTMS) + 2
    harness.assert_compiles_right(graph, core, inputs, RUN_TIME.tolerance)


def test_what_is_no_number_reaches_only_the_results_that_read_it(core):
    """Each of these runs ends within a chunk, right before the spoilt element."""
    net = Net(0)
    image, rows, keys, values = net.noise(1, 3, 4, 9), net.noise(4, 35), net.noise(2, 5, 35), net.noise(2, 35, 3)
    image[0, 0, 2, 5] = rows[2, 0] = keys[1, 0, 0] = np.nan
    values[0, 0, 1] = np.inf
    outputs = [net.conv(net.given(image), 5, kernel) for kernel in (1, 3)]
    outputs += [net.conv(net.given(rows), 6), attend(net, net.tensor(2, 5, 5), net.given(keys), net.given(values))]
    graph, inputs = net.finish(outputs)
    assert set(microkernels(lowered(graph, core))) == {"tdpbf16ps"}
    results = check_bfloat(graph, inputs, core, 2**-8).values()
    assert [(np.isnan(y).sum(), np.isinf(y).sum()) for y in results] == [(5, 0), (5 * 2 * 3, 0), (6, 0), (5 * 3, 5)]


def test_strips(core):
    (floats, inputs), (source, int8_inputs) = chains(2), chains(1)
    int8 = driver.quantized(driver.simplified(source), Scheme(), driver.interpreted_observer([random_inputs(source)]))
    core = replace(core, cache_bytes=24 << 10)
    for graph, name in ((int8, "tdpbusd"), (floats, "tdpbf16ps")):
        assert name in microkernels(node for node in lowered(graph, core) if node.produced_by(ops.Strips))
    harness.assert_compiles_right(int8, core, int8_inputs, 1e-6)
    check_bfloat(floats, inputs, core, 2**-7)


@pytest.mark.parametrize("family", [BYTES, BFLOAT], ids=["int8", "bf16"])
def test_free_sizes(family, core):
    cases = free_sizes.cases_of(family, sorted(family.core), 16)
    assert sum(bool(graph.input_sizes) for graph, _ in cases.values()) == len(family.core)
    run = partial(harness.run_compiled, precision="bf16" if family is BFLOAT else "f32")
    free_sizes.check(cases, core, family.tolerance, run)


@pytest.mark.slow
def test_every_other_case(core):
    INT8_CONV.check(INT8_CONV.cases, core)
    check_bfloat(*CONV.build(CONV.cases, 16), core, 2**-7)
    check_bfloat(*ATTENTION.build(set(ATTENTION.cases) - set(ATTENTION.matching("dynamic*")), 16), core, 2**-8)


@pytest.mark.slow
def test_random_graphs_at_free_sizes(core):
    core = replace(core, cache_bytes=24 << 10)
    free_sizes.check({seed: free_sizes.int8_case(seed) for seed in range(300, 312)}, core, 1e-4)


def test_the_cost_model_chooses_layer_by_layer():
    net = Net(0)
    deep, narrow = net.conv(net.tensor(1, 256, 14, 14), 256, 3), net.conv(net.tensor(1, 64, 14, 14), 64, groups=32)
    graph = lowered(net.finish([deep, narrow])[0], TYPICAL["amx"])
    convs = [node for node in graph if node.produced_by(ops.PackedConv)]
    assert [(x.op.schedule.step, x.operands[0].type.dtype) for x in convs] == [("tdpbf16ps", "bf16"), ("fma", "f32")]


def test_check_says_that_it_cannot_run_them(tmp_path):
    if runs_here(REAL.isa) or not runs_here(REAL.isa.fallback):
        pytest.skip("it needs a CPU that runs avx512, but not amx")
    path = tnncc.save(BYTES.build(["dense"], 16)[0], tmp_path / "m.tnnir")[0]
    assert "cannot run amx, so that is not checked" in harness.cli("check", path, "--cpu", "sapphirerapids").stderr


def test_its_text_reads_back(tmp_path):
    graph, inputs = BYTES.build(BYTES.core, 16)
    stored = tnncc.load(tnncc.save(lowered(graph, REAL, "f32"), tmp_path / "m.tnnir")[0])
    assert set(microkernels(stored)) == {"tdpbusd"}
    harness.assert_same_outputs(interpret(stored, inputs), interpret(graph, inputs), 0)


@pytest.mark.skipif(host_machine() != "x86_64", reason="it reads x86 instructions")
def test_a_real_build_has_the_instructions_with_their_operands_in_order(tmp_path):
    names = ["an_odd_block_that_moves_back"]
    graph, _ = harness.merged_cases({"bytes": BYTES.build(names, 16), "floats": BFLOAT.build(names, 16)})
    folder = driver.build_package([(lowered(graph, REAL), REAL)], find_toolchain("x86_64"), tmp_path / "net")
    listing = subprocess.check_output(["objdump", "-d", "-Mintel", *folder.glob("*.so")], text=True)
    found = [
        " ".join([name, *re.findall(r"tmm(\d)", rest)])
        for name, rest in re.findall(r"\t(\w*(?:tile|tdp)\w*)(.*)", listing)
    ]
    for product in ("tdpbusd", "tdpbf16ps"):
        turn = "tileloaddt1 6; tileloadd 4; P 0 4 6; tileloadd 5; P 2 5 6; tileloaddt1 7; P 1 4 7; P 3 5 7"
        assert turn.replace("P", product) in "; ".join(found)
    assert {"ldtilecfg", "tilezero 3", "tilestored 3", "tilerelease"} <= set(found)
