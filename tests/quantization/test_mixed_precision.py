"""Giving the noisiest layers more bits: by default, and to a budget."""

import json

import numpy as np
import pytest

import tnncc
from harness import assert_compiles_right, cli
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import random_inputs
from tnncc.passes.manager import Context, PassManager
from tnncc.passes.mixed_precision import planner_for
from tnncc.passes.pipeline import named
from tnncc.quantization.scheme import OUR_KERNELS, TNN_FILES, Scheme
from tnncc.targets.target import resolve_target

*SAMPLES, UNSEEN = np.random.default_rng(0).uniform(-1, 1, (17, 1, 8, 8, 8)).astype(np.float32)

both_kinds = pytest.mark.parametrize("for_tnn", [False, True], ids=["compile", "quantize"])


def touchy(side=8):
    """The filters of 'difference' subtract channels of 'twins' that nearly cancel, which rounding those ruins."""
    rng, b = np.random.default_rng(0), tnncc.GraphBuilder()
    common = rng.standard_normal((4, 8, 1, 1))
    twins = np.vstack([common, common + rng.standard_normal(common.shape) / 50])
    x = b.conv(b.input("x", (1, 8, side, side)), twins, name="twins")
    x = b.conv(x, 50 * np.hstack([np.eye(4), -np.eye(4)]).reshape(4, 8, 1, 1), name="difference")
    for name, shape in ("spread", (64, 4, 1, 1)), ("heavy", (64, 64, 3, 3)), ("last", (8, 64, 1, 1)):
        x = b.conv(x, rng.standard_normal(shape), name=name)
    return b.build(x)


def sqnr(int8):
    (found,), (exact,) = (tnncc.interpret(each, {"x": UNSEEN}).values() for each in (int8, touchy()))
    return 20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(found - exact))


def input_types(graph):
    convs = (node for node in graph if isinstance(node.op, ops.Conv | ops.QConv))
    return {node.layer_names[0]: node.operands[0].type.dtype for node in convs}


@both_kinds
def test_the_layer_that_hurts_is_promoted_and_named(for_tnn, caplog):
    with caplog.at_level("INFO", "tnncc"):
        int8 = tnncc.quantize(touchy(), SAMPLES, for_tnn=for_tnn)
    types = input_types(int8)
    assert (types["difference"], types["heavy"]) == (("f32", "i8") if for_tnn else ("i16", "u8"))
    assert "'twins'" in caplog.text and "'heavy'" not in caplog.text
    assert sqnr(int8) > 25


@both_kinds
def test_all_int8_promotes_nothing(for_tnn):
    with pytest.warns(tnncc.TnnccWarning, match="mostly noise"):
        int8 = tnncc.quantize(touchy(), SAMPLES, for_tnn=for_tnn, all_int8=True)
    assert input_types(int8)["difference"] == ("i8" if for_tnn else "u8") and sqnr(int8) < 20


def test_a_model_that_is_good_already_stays_in_bytes():
    net = Net(0)
    graph, _ = net.finish(net.conv(net(ops.Relu(), net.conv(net.tensor(1, 8, 8, 8), 16)), 8))
    assert set(input_types(tnncc.quantize(graph, SAMPLES, for_tnn=False)).values()) == {"u8"}


@both_kinds
def test_a_budget_is_met_without_the_heavy_layer(for_tnn, caplog):
    with caplog.at_level("INFO", "tnncc"):
        int8 = tnncc.quantize(touchy(), SAMPLES, for_tnn=for_tnn, min_sqnr=28)
    assert "'twins'" in caplog.text and input_types(int8)["heavy"] in ("i8", "u8")
    assert sqnr(int8) > 27


def test_a_budget_beyond_16_bits_is_refused():
    with pytest.raises(tnncc.Error, match="cannot be met"):
        tnncc.quantize(touchy(), SAMPLES, for_tnn=False, min_sqnr=120)


@pytest.mark.parametrize("destination", [OUR_KERNELS, TNN_FILES], ids=["compile", "quantize"])
@pytest.mark.parametrize("seed", range(3))
def test_the_predicted_noise_is_near_the_real_one(destination, seed):
    net = Net(seed)
    x = net(ops.Relu(), net.conv(net.tensor(1, 8, 16, 16), 16, 3, pads=1))
    x = net(ops.Add(), x, net.conv(net(ops.Silu(), net.depthwise(net.conv(x, 32), 3, pads=1)), 16))
    graph = driver.simplified(net.finish(net.conv(net.pool(ops.MaxPool, x, 2, 2), 8))[0])
    observer = driver.interpreted_observer([random_inputs(graph, sample) for sample in range(16)])
    context = Context(scheme=Scheme(destination, may_promote=False), observer=observer)
    planner = planner_for(PassManager(context).run(graph.copy(), named("calibrate, merge-blob-scales")), context)
    int8, unseen = driver.quantized(graph, context.scheme, observer), [random_inputs(graph, k) for k in range(50, 58)]
    found, exact = (np.array([tnncc.interpret(each, x)["y0"] for x in unseen]) for each in (int8, graph))
    real = 10 * np.log10(np.var(exact) / np.mean(np.square(found - exact)))
    assert planner.sqnr(frozenset()) == pytest.approx(real, abs=3)


def test_promoted_layers_compile_to_the_interpreters_results():
    assert_compiles_right(tnncc.quantize(touchy(), SAMPLES, for_tnn=False), resolve_target().core, {"x": UNSEEN})


@pytest.mark.parametrize("suffix", [".tnnir", ".tnnproto"])
def test_16_bit_values_survive_saving(suffix, tmp_path):
    """TNN's files get them in float."""
    stored = tnncc.load(tnncc.save(tnncc.quantize(touchy(), SAMPLES, for_tnn=False), tmp_path / f"m{suffix}")[0])
    assert ("i16" in input_types(stored).values()) == (suffix == ".tnnir") and sqnr(stored) > 25


def test_check_reports_on_16_bit_values(tmp_path):
    tnncc.save(touchy(), tmp_path / "m.tnnir")
    np.save(tmp_path / "x.npy", np.concatenate(SAMPLES))
    flags = ("check", "m.tnnir", "--int8", "x.npy", "--json", "--min-sqnr", "0")
    promoted, plain = (json.loads(cli(*flags, *more, cwd=tmp_path).stdout)["int8"] for more in ([], ["--all-int8"]))
    (row,) = (row for row in promoted["layers"] if row["value"] == "twins")
    assert row["dtype"] == "i16" and row["clipped"] == 0 and 0.5 < row["range_used"] <= 1
    assert plain["ranking"][0]["layers"] == ["twins"] and plain["ranking"][0]["share"] > 0.9
    assert min(promoted["outputs"].values()) > 25 > 20 > min(plain["outputs"].values())


def test_a_value_that_a_promotion_leaves_to_be_rounded_by_itself():
    """The pooled value shares the grid of its source, until the layers before it go to float."""
    net = Net(0)
    first = net.conv(net.tensor(1, 8, 8, 8), 8)
    graph, _ = net.finish(net.conv(net.conv(net.pool(ops.MaxPool, first, 2, 2), 8), 8))
    observer, manager = driver.interpreted_observer([random_inputs(graph, seed) for seed in range(2)]), PassManager()
    for exclude, count in ((), 3), ((first.name,), 2):
        scheme = Scheme.choose(OUR_KERNELS, exclude=exclude, all_int8=True)
        assert list(input_types(driver.quantized(graph, scheme, observer, manager)).values()).count("u8") == count
