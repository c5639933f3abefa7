"""Branches, loops, computed lengths and empty tensors: interpreted, stored, compiled and quantized."""

import json

import numpy as np
import pytest
from run_time_models import LONG, MODELS

import harness
import tnncc
from onnx_models import noise, onnx_runtime, write_onnx
from tnncc import driver, limits
from tnncc.ir.control import Loop
from tnncc.targets.catalog import TYPICAL
from tnncc.targets.target import resolve_target

pytestmark = pytest.mark.filterwarnings("ignore:.*the model computes in:tnncc.TnnccWarning")
TOLERANCE = 2e-5


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: model.write(folder / f"{name}.onnx") for name, model in MODELS.items()}


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_onnx_runtime_at_every_stage_and_its_text_reads_back(name, files, tmp_path):
    source = tnncc.load(files[name])
    for graph in (source, driver.lowered(driver.simplified(source), TYPICAL["avx2"])):
        stored = tnncc.load(tnncc.save(graph, tmp_path / "m.tnnir")[0])
        assert str(stored) == str(graph)
        for feed in MODELS[name].feeds:
            harness.assert_same_outputs(tnncc.interpret(stored, feed), onnx_runtime(files[name], feed), TOLERANCE)


def check_compiled(files, core):
    graph = harness.merged({name: tnncc.load(path) for name, path in files.items()})
    feeds = [{name: model.feeds[call] for name, model in MODELS.items()} for call in range(3)]
    for feed, outputs in zip(feeds, harness.run_compiled(graph, core, list(map(harness.prefixed, feeds))), strict=True):
        expected = {name: onnx_runtime(files[name], inputs) for name, inputs in feed.items()}
        harness.assert_same_outputs(outputs, harness.prefixed(expected), TOLERANCE)


def test_they_match_when_compiled(files):
    check_compiled(files, resolve_target().core)


@pytest.mark.slow
def test_they_match_on_every_instruction_set(files, target):
    check_compiled(files, target)


def test_what_does_not_fit_is_an_error_and_the_model_goes_on(files):
    names = ["a_branch_that_does_not_fit", "two_lengths_that_must_be_equal"]
    graph = harness.merged({name: tnncc.load(files[name]) for name in names})
    good = harness.prefixed({name: MODELS[name].feeds[0] for name in names})
    mistakes = [
        ({f"{names[0]}/z": noise(5, 3)}, "layer 't'"),
        ({f"{names[1]}/n": np.array(5)}, "layer 'y'"),
        ({f"{names[1]}/n": np.array(limits.COMPUTED_SIZE + 1)}, f"places.*{limits.COMPUTED_SIZE:,}"),
    ]
    model = driver.native_model(driver.simplified(graph), 2)
    for change, words in mistakes:
        with pytest.raises(tnncc.ShapeError, match=words):
            tnncc.interpret(graph, good | change)
        with pytest.raises(ValueError, match=words):
            model.run(good | change)
        harness.assert_same_outputs(model.run(good), tnncc.interpret(graph, good))


def test_a_branch_that_is_not_taken_runs_no_step_and_a_loop_counts_its_trips(files):
    model = driver.native_model(driver.simplified(tnncc.load(files[name := "a_branch_in_a_loop_in_a_loop"])))
    for trips, convolutions in ((1, 0), (4, 3)):
        steps, _ = model.profile(MODELS[name].feeds[0] | {"n": np.array(trips)})
        assert [step["runs"] for step in steps if step["op"] == "conv"] == [convolutions]


def test_the_graph_does_not_grow_with_a_loops_count(tmp_path):
    def sizes(trips):
        text = MODELS["a_count_that_comes_at_run_time"].text.replace("int64 n, ", "")
        path = write_onnx(tmp_path / "m.onnx", text, n=np.array(trips), yes=np.array(True), square=noise(8, 8))
        graph = driver.lowered(driver.simplified(tnncc.load(path)), TYPICAL["avx2"])
        return len(graph.with_op(Loop)), len(graph)

    assert sizes(10) == sizes(100_000)
    assert sizes(10)[0] == 1


def test_int8_reaches_into_a_body(files):
    model = MODELS[name := "a_branch_in_a_loop_in_a_loop"]
    graph = tnncc.quantize(tnncc.load(files[name]), model.feeds, for_tnn=False, all_int8=True)
    (conv,) = (node for node in graph if "conv" in node.op.mnemonic)
    assert conv.operands[0].type.is_quantized and len(conv.owners) == 3
    outputs = harness.run_compiled(graph, resolve_target().core, model.feeds[0])
    harness.assert_same_outputs(outputs, onnx_runtime(files[name], model.feeds[0]), 0.05)


def test_the_tools_see_into_a_body(files):
    name = "a_scan_of_any_length"
    assert "  sigmoid" in harness.cli("show", files[name]).stdout
    harness.cli("check", files[name])
    timed = harness.cli("bench", files[name], "--input-shape", "x:9,8", "--layers", "--seconds", "0.01", "--json")
    assert [step["runs"] for step in json.loads(timed.stdout)["layers"] if step["op"] == "dense"] == [9]


def test_tnns_files_get_a_loop_unrolled(files, tmp_path):
    feed = MODELS[name := "a_scan_of_any_length"].feeds[1]
    graph = tnncc.load(files[name], input_shapes={"x": feed["x"].shape})
    stored = tnncc.load(tnncc.save(graph, tmp_path / "m.tnnproto")[0])
    harness.assert_same_outputs(tnncc.interpret(stored, feed), onnx_runtime(files[name], feed))


def test_random_numbers_follow_the_seed_alone(tmp_path):
    text = """(float[50000] x, int64 n) => (float[] uniform, float[] normal, float[] rows) {
        uniform = RandomUniformLike<low = 2.0, high = 5.0>(x)  normal = RandomNormalLike<mean = 1.0, scale = 3.0>(x)
        rows = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[2] r) {
            on = Identity(go)  r = RandomUniform<shape = [2]>() }> }"""
    package = tnncc.load_package(tnncc.compile(write_onnx(tmp_path / "m.onnx", text), tmp_path / "net"))
    feed, model = (np.zeros(50000, np.float32), np.array(LONG)), package.Model(1, seed=7)
    uniform, normal, rows = first = model(*feed)
    assert uniform.min() >= 2 and uniform.max() <= 5 and len(np.unique(rows[:, 0])) > 0.99 * LONG
    moments = [uniform.mean(), uniform.std(), normal.mean(), normal.std(), np.corrcoef(uniform, normal)[0, 1]]
    np.testing.assert_allclose(moments, [3.5, 3 / 12**0.5, 1, 3, 0], atol=0.05)
    assert all(map(np.array_equal, first, package.Model(2, seed=7)(*feed)))
    for other in (model, package.Model(1, seed=8), package.Model(1)):
        assert not any(map(np.array_equal, first, other(*feed)))


def test_a_logarithm_in_float64_is_refused(tmp_path):
    with pytest.raises(tnncc.UnsupportedError, match="a logarithm in float64"):
        tnncc.load(write_onnx(tmp_path / "m.onnx", "(double[2] x) => (double[2] y) { y = Log(x) }"))


def test_tnns_files_refuse_an_empty_tensor(files, tmp_path):
    graph = tnncc.load(files["an_empty_batch"], input_shapes={"x": (0, 4, 5, 6)})
    with pytest.raises(tnncc.UnsupportedError, match="an empty tensor"):
        tnncc.save(graph, tmp_path / "m.tnnproto")
