"""Branches, loops and recurrent layers, against ONNX Runtime."""

import numpy as np
import pytest

import tnncc
from harness import assert_same_outputs
from onnx_models import assert_matches_onnx_runtime, compiled_results, ints, noise, onnx_runtime, write_onnx
from tnncc import driver


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def assert_matches(path, *feeds, run=tnncc.interpret):
    graph = tnncc.load(path)
    for feed in feeds:
        assert_same_outputs(run(graph, feed), onnx_runtime(path, feed))


def branching(then, otherwise):
    return f"""(float[2,3] x) => (float[] y) {{
        total = ReduceSum<keepdims = 0>(x)  zero = Constant<value = float {{0}}>()  positive = Less(zero, total)
        y = If(positive) <
            then_branch = yes () => (float[] a) {{ a = {then} }},
            else_branch = no () => (float[] b) {{ b = {otherwise} }}
        >
    }}"""


def test_a_branch_on_the_data_ignores_the_other_sides_nans(path):
    write_onnx(path, branching("Sqrt(x)", "Neg(x)"))
    assert_matches(path, {"x": np.abs(noise(2, 3))}, {"x": -np.abs(noise(2, 3))}, run=compiled_results)


def test_branches_with_results_of_two_ranks_are_refused(path):
    with pytest.raises(tnncc.UnsupportedError, match="a result must have one rank and one type"):
        tnncc.load(write_onnx(path, branching("Identity(total)", "Neg(x)")))


def test_a_scan_along_other_axes_and_backwards(path):
    text = """(float[3] first, float[3,4] x, float[4,3] z) => (float[] last, float[] y) {
        last, y = Scan<
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] o) {
                m = Mul(s, a)  t = Add(m, b)  o = Mul(t, first)
            }
        >(first, x, z)
    }"""
    assert_matches_onnx_runtime(write_onnx(path, text))


def looping(condition, results="float[] y", more="", trips="most"):
    return f"""(float[3] x) => ({results}) {{
        {", ".join(name.split()[-1] for name in results.split(", "))} = Loop<
            body = trip (int64 i, bool going, float[3] s) => (bool again, float[3] t {more and ", float[3] o"}) {{
                k = Cast<to = 1>(i)  d = Add(s, s)  t = Add(d, k)  {more}
                top = ReduceMax<keepdims = 0>(t)  again = {condition}
            }}
        >({trips}, yes, x)
    }}"""


CONSTANTS = {
    "most": np.array(6),
    "endless": np.array(2**63 - 1),
    "yes": np.array(True),
    "bound": np.array(20, np.float32),
}


@pytest.mark.parametrize("condition", ["Identity(going)", "Less(k, two)"])
def test_a_loop_whose_trips_are_known_stacks_its_results(path, condition):
    text = looping(condition, "float[] y, float[] all", "o = Neg(t)")
    assert_matches_onnx_runtime(write_onnx(path, text, two=np.array(2, np.float32), **CONSTANTS))


def test_a_loop_stops_when_the_data_says(path):
    write_onnx(path, looping("Less(top, bound)"), **CONSTANTS)
    assert_matches(path, *({"x": np.full(3, start, np.float32)} for start in (-9, 0, 4, 50)))


@pytest.mark.parametrize(
    "form", [{"trips": '""'}, {"trips": "endless"}, {"results": "float[] y, float[] all", "more": "o = Neg(t)"}]
)
def test_a_loop_of_unknown_length(path, form):
    write_onnx(path, looping("Less(top, bound)", **form), **CONSTANTS)
    assert_matches(path, *({"x": np.full(3, start, np.float32)} for start in (0, 50)))


def test_a_loop_over_doubles_is_folded_in_full(path):
    text = """(float[1] x) => (float[] y) {
        last = Loop<
            body = trip (int64 i, bool going, double s) => (bool again, double t) {
                again = Identity(going)  t = Add(s, s)
            }
        >(most, "", one)
        factor = Cast<to = 1>(last)  y = Mul(x, factor)
    }"""
    assert_matches_onnx_runtime(write_onnx(path, text, one=np.array(1.0), **CONSTANTS))


def recurrent(path, kind, attributes, steps=5, size=19):
    gates, states = {"RNN": (1, "h"), "GRU": (3, "h"), "LSTM": (4, "hc")}[kind]
    directions = 2 if "bidirectional" in attributes else 1
    starts = "".join(f", float[{directions},3,{size}] {state}" for state in states)
    lasts = "".join(f", float[] last_{state}" for state in states)
    text = f"""(float[{steps},3,7] x, int32[3] lengths {starts}) => (float[] y {lasts}) {{
        y, {", ".join(f"last_{s}" for s in states)} = {kind}<hidden_size = {size}, {attributes}>(
            x, w, r, b, lengths, {", ".join(states)} {", p" * (kind == "LSTM")}
        )
    }}"""
    shapes = {"w": (gates * size, 7), "r": (gates * size, size), "b": (2 * gates * size,), "p": (3 * size,)}
    write_onnx(path, text, **{name: noise(directions, *shape) / 3 for name, shape in shapes.items()})
    feed = {"x": noise(steps, 3, 7), **{s: noise(directions, 3, size) * (i + 1) for i, s in enumerate(states)}}
    return [feed | {"lengths": ints(*lengths).astype(np.int32)} for lengths in ([steps] * 3, [2, steps, 0])]


LAYERS = [
    ("RNN", 'direction = "reverse", activations = ["Relu"]'),
    ("GRU", 'direction = "bidirectional", linear_before_reset = 1'),
    ("GRU", 'direction = "bidirectional"'),
    ("LSTM", 'direction = "bidirectional"'),
    ("LSTM", 'activations = ["Sigmoid", "Relu", "Tanh"]'),
]


@pytest.mark.parametrize(("kind", "attributes"), LAYERS)
def test_a_recurrent_layer_with_lengths_that_come_at_run_time(path, kind, attributes):
    feeds = recurrent(path, kind, attributes)
    assert_matches(path, *feeds)
    for suffix in (".tnnir", ".tnnproto"):
        stored = tnncc.load(tnncc.save(tnncc.load(path), path.with_suffix(suffix))[0])
        assert_same_outputs(tnncc.interpret(stored, feeds[1]), onnx_runtime(path, feeds[1]))


def test_a_long_sequence_fits_in_the_lines_of_tnns_files(path):
    _, feed = recurrent(path, "RNN", 'direction = "forward"', steps=600, size=2)
    stored = tnncc.load(tnncc.save(tnncc.load(path), path.with_suffix(".tnnproto"))[0])
    assert_same_outputs(tnncc.interpret(stored, feed), onnx_runtime(path, feed))


def test_a_long_sequence_is_one_loop_and_the_same_on_any_threads(path):
    _, feed = recurrent(path, "LSTM", 'direction = "bidirectional"', steps=3000, size=40)
    graph = driver.simplified(tnncc.load(path))
    assert len(graph.computed()) < 60
    one, two = (driver.native_model(graph, threads).run(feed) for threads in (1, 2))
    assert_same_outputs(one, onnx_runtime(path, feed))
    assert_same_outputs(two, one, 0)
