"""Kernels in bfloat16, on the real instructions where this CPU has them, and on a software emulation of them."""

import json
from dataclasses import replace

import numpy as np
import precision_cases
import pytest
from amx_cases import BFLOAT
from attention_cases import ATTENTION, attend
from conv_cases import CONV, chains
from precision_cases import BETWEEN, BFLOAT_TOLERANCE, DIRECT, EMULATED, REAL
from random_graphs import RandomNet
from run_time_cases import RECURRENT_IN_FLOAT, RUN_TIME

import harness
import tnncc
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.ir.schedule import Depthwise, Gemm, Winograd
from tnncc.packaging.toolchain import find_toolchain
from tnncc.quantization.scheme import TNN_FILES, Scheme
from tnncc.targets import catalog
from tnncc.targets.target import resolve_target


def whole_numbers(net, shape, filters, **window):
    """So small that bfloat16 holds Winograd's transforms of them exactly."""
    x, weights = np.rint(net.noise(*shape) * 7), np.rint(net.noise(filters, shape[1], 3, 3) * 7)
    return net(ops.Conv(**window), net.given(x.astype(np.float32)), weights, np.rint(net.noise(filters) * 7))


@pytest.fixture(params=[EMULATED, REAL], ids=["emulated", "avx512bf16"])
def core(request):
    harness.skip_unless_runnable(request.param)
    return request.param


def lowered(graph, core):
    return precision_cases.lowered(graph, core, "bf16")


def check(graph, inputs, core, tolerance=BFLOAT_TOLERANCE):
    return precision_cases.check(graph, inputs, core, tolerance, "bf16")


def test_convolutions_differ_from_their_references_only_as_float32_does(core):
    graph, inputs = DIRECT.build(DIRECT.cases, core.isa.lanes)
    narrow = [x for x in lowered(graph, core) if x.produced_by(ops.PackedConv) and x.operands[0].type.dtype == "bf16"]
    assert {type(node.op.schedule) for node in narrow} >= {Gemm, Depthwise, Winograd}
    harness.assert_same_outputs(check(graph, inputs, core), interpret(lowered(graph, core), inputs), 1e-3)


def test_winograds_algorithm_is_exact_on_whole_numbers(core):
    net = Net(0)
    shapes = {(1, 128, 8, 8): 128, (2, 131, 7, 5): 133, (1, 200, 2, 37): 8 * core.isa.lanes - 1}
    graph, inputs = net.finish([whole_numbers(net, *each, pads=(1, 1, 1, 1)) for each in shapes.items()])
    schedules = [node.op.schedule for node in lowered(graph, core) if node.produced_by(ops.PackedConv)]
    assert [(type(each), each.step) for each in schedules] == [(Winograd, "vdpbf16ps")] * 3
    check(graph, inputs, core, 0)


def test_the_step_that_ends_an_odd_run_takes_nothing_from_the_next_pixel(core):
    net = Net(0)
    x = net.noise(1, 3, 4, 9)
    x[0, 0, 2, 5] = np.nan
    graph, inputs = net.finish([net.conv(net.given(x), 5, kernel) for kernel in (1, 3)])
    assert {x.operands[0].type.dtype for x in lowered(graph, core) if x.produced_by(ops.PackedConv)} == {"bf16"}
    assert [np.isnan(y).sum() for y in check(graph, inputs, core).values()] == [5, 5 * 2 * 3]


def test_attention_multiplies_bfloat16_whatever_else_reads_its_operands(core):
    net = Net(0)
    x = net.conv(net.tensor(1, 2, 19, 19), 2)
    tied = attend(net, x, net(ops.Transpose((0, 1, 3, 2)), x), x, lambda scores: net(ops.Add(), scores, x))
    cases = {"tied": net.finish(tied), "all": ATTENTION.build(ATTENTION.cases, core.isa.lanes)}
    graph, inputs = harness.merged_cases(cases)
    attentions = [node for node in lowered(graph, core) if node.produced_by(ops.Attention)]
    assert [node.operands[1].type.dtype for node in attentions] == ["bf16"] * 8
    harness.assert_same_outputs(check(graph, inputs, core), interpret(lowered(graph, core), inputs), 2**-8)


def test_attention_between_int8_layers_multiplies_bfloat16_where_that_is_faster(tmp_path):
    net = Net(0)
    q, k, v = (net.conv(net.tensor(32, 16), 32) for _ in range(3))
    graph, inputs = net.finish(net.conv(attend(net, q, net(ops.Transpose((1, 0)), k), v), 8))
    observer = driver.interpreted_observer([inputs])

    def attention_types(scheme, cpu):
        int8 = driver.quantized(driver.simplified(graph), scheme, observer)
        cores = driver.variants(resolve_target(cpu=cpu), [int8], find_toolchain("x86_64"))
        each = (driver.lowered(int8, core) for core in cores)
        return [node.operands[0].type.dtype for one in each for node in one if node.produced_by(ops.Attention)]

    assert attention_types(Scheme(), "znver4") == ["bf16"]
    assert attention_types(Scheme(), "sapphirerapids") == ["bf16", "f32"]
    assert attention_types(Scheme(), "cascadelake") == attention_types(Scheme(TNN_FILES), "znver4") == ["f32"]
    path = tnncc.save(driver.quantized(driver.simplified(graph), Scheme(), observer), tmp_path / "m.tnnir")[0]
    if catalog.runs_here(REAL.isa):
        checks = json.loads(harness.cli("check", path, "--cpu", "znver4", "--json").stdout)["compiled"]
        assert [each.get("with") for each in checks] == [None, "products in bf16"]
        assert checks[0]["errors"]["y0"] < 1e-4 < checks[1]["errors"]["y0"]
    product = next(node for node in graph if node.produced_by(ops.MatMul))
    assert attention_types(Scheme(exclude=frozenset([product.name])), "znver4") == ["f32"]


def test_products_of_two_activations(core):
    graph, inputs = BFLOAT.build(BFLOAT.matching("product*"), core.isa.lanes)
    products = [node.op.schedule.step for node in lowered(graph, core) if node.produced_by(ops.MatMul)]
    assert products == ["vdpbf16ps"] * 2
    harness.assert_same_outputs(check(graph, inputs, core), interpret(lowered(graph, core), inputs), 2**-8)


def test_a_mask_stays_in_float32_and_a_cache_of_values_may_be_empty():
    """The lowest float32 would round to -inf."""
    net, lowest = Net(0), np.full((8, 8), np.finfo(np.float32).min)
    mask = ops.reshape(net, net(ops.Add(), net.conv(net.tensor(8, 4), 8), lowest), (1, 8, 8))
    values = net(ops.Concat(0), net.constant(net.noise(0, 3)), net.conv(net.tensor(8, 4), 3))
    y = attend(net, net.tensor(2, 8, 4), net.tensor(2, 4, 8), values, lambda scores: net(ops.Add(), scores, mask))
    graph, inputs = net.finish(y)
    harness.assert_same_outputs(interpret(lowered(graph, REAL), inputs), interpret(graph, inputs), BFLOAT_TOLERANCE)


def test_what_lies_between_convolutions(core):
    net = Net(0)
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1.005, 1e38]).reshape(2, 2, 1, 1)
    rounding = net.finish(net(ops.Conv(), net.given(ties), np.eye(2).reshape(2, 2, 1, 1), np.zeros(2)))
    assert check(*rounding, core)["y0"].ravel()[:3].tolist() == [1, 1 + 2**-6, -1 - 2**-7]
    check(*BETWEEN.build(BETWEEN.cases, 8), core)


@pytest.mark.slow
def test_all_convolutions_strips_and_random_graphs(core):
    check(*CONV.build(CONV.cases, core.isa.lanes), core)
    cases = {"strips": chains(2)} | {seed: RandomNet(seed).grow(7) for seed in range(20)}
    check(*harness.merged_cases(cases), replace(core, cache_bytes=32 << 10), 0.08)


@pytest.mark.parametrize("seed", range(30))
def test_the_pass_changes_results_by_rounding_alone_and_its_text_reads_back(seed, tmp_path):
    graph, inputs = RandomNet(seed).grow(7)
    stored = tnncc.load(tnncc.save(lowered(graph, REAL), tmp_path / "m.tnnir")[0])
    harness.assert_same_outputs(interpret(stored, inputs), interpret(graph, inputs), 0.08)


def chosen(**options):
    return [core.isa.name for core in resolve_target(**options).cores_for()]


def pretend_to_have(monkeypatch, *features):
    monkeypatch.setattr(catalog, "missing_features", lambda wanted: set(wanted) - set(features))


@pytest.mark.skipif(catalog.host_machine() != "x86_64", reason="needs an x86-64 host")
def test_only_a_build_that_asks_for_it_needs_it(monkeypatch):
    pretend_to_have(monkeypatch, *REAL.isa.features, "sse4a")
    assert chosen() == chosen(cpu="znver5") == ["avx512"]
    assert chosen(precision="bf16") == chosen(cpu="znver5", precision="bf16") == ["avx512bf16"]
    assert chosen(target="x86_64", precision="bf16") == ["amx", "avx512bf16", *chosen(target="x86_64")]
    with pytest.raises(tnncc.UnsupportedError, match="bf16 needs amx or avx512bf16"):
        chosen(cpu="znver3", precision="bf16")


@pytest.mark.skipif(catalog.host_machine() != "x86_64", reason="needs an x86-64 host")
def test_intels_cpus_multiply_it_on_amx_or_not_at_all(monkeypatch):
    pretend_to_have(monkeypatch, *catalog.ISAS["amx"].features)
    assert (chosen(), chosen(precision="bf16")) == (["avx512"], ["amx", "avx512"])
    pretend_to_have(monkeypatch, *REAL.isa.features, "f16c")
    with pytest.warns(tnncc.TnnccWarning, match="on this CPU bf16 is slower than float32"):
        assert chosen(precision="bf16") == ["avx512"]
    for_any_cpu = resolve_target("x86_64", precision="bf16").cores_for()
    assert [core.name for core in for_any_cpu if catalog.runs_here(core.isa)] == ["avx512bw", "avx2"]
    assert catalog.runs_here(resolve_target(isas="avx512bf16", precision="bf16").core.isa)


def test_check_reports_on_it_and_the_real_instructions_build(tmp_path, monkeypatch):
    harness.skip_unless_runnable(EMULATED)
    net = Net(0)
    graph, _ = net.finish(net.conv(net.depthwise(net.conv(net.tensor(1, 6, 9, 9), 18), 3, pads=1), 5))
    package = tnncc.compile(graph, tmp_path / "m", isa="avx512bf16", precision="bf16")
    assert "vdpbf16ps(" in next(package.glob("*.pyx")).read_text()
    monkeypatch.setitem(catalog.CPUS, "emulated", EMULATED)
    done = harness.cli(
        "check", tnncc.save(graph, tmp_path / "m.tnnir")[0], "--cpu", "emulated", "--precision", "bf16", "--json"
    )
    report = json.loads(done.stdout)["bf16"]
    assert len(report["layers"]) == 3
    assert 35 < report["outputs"]["y0"] < 60


def test_recurrent_layers_multiply_bfloat16(core):
    graph, inputs = RUN_TIME.build(RECURRENT_IN_FLOAT, core.isa.lanes)
    loops = [node.op for node in lowered(graph, core) if node.produced_by(ops.PackedRecurrent)]
    assert [op.schedule.step for op in loops] == ["vdpbf16ps"] * 3
    check(graph, inputs, core)
