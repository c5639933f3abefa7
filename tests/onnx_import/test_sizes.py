"""Models whose sizes are free, or depend on the data, against ONNX Runtime at several sizes each."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import harness
import tnncc
from onnx_models import ints, noise, onnx_runtime, write_onnx
from tnncc import driver
from tnncc.formats.onnx.node import OPS
from tnncc.ir import ops
from tnncc.ir.fitting import axes
from tnncc.targets.target import resolve_target

IMAGES = [(1, 3, 32, 32), (2, 3, 17, 23), (1, 3, 8, 9), (3, 3, 13, 8), (1, 3, 40, 21)]
LINES = [(1, 12, 6), (2, 1, 6), (3, 7, 6), (1, 33, 6), (2, 16, 6)]
IMAGE, LINE = "(float[n,3,h,w] x)", "(float[n,t,6] x)"
WEIGHTS = {
    **{name: ints(*values) for name, values in {"i0": [0], "i1": [1], "i2": [2], "i4": [4], "last": [-1]}.items()},
    **{"zero": np.int64(0), "one": np.int64(1), "many": ints(1 << 62), "pads": ints(0, 0, 2, 1, 0, 0, 1, 3)},
    **{"k": noise(5, 3, 3, 3), "up": noise(3, 4, 3, 3), "table": noise(1, 40, 6), "twice": np.float32([1, 1, 2, 2])},
    **{"gates": noise(2, 20, 6), "loops": noise(2, 20, 5), "half": np.float32(0.5), "high": np.float32(0.99)},
}


def resize(attributes, size="sides = Mul(plane, i2)  odd = Add(sides, i1)"):
    body = f"s = Shape(x)  lead = Slice(s, i0, i2)  plane = Slice(s, i2, i4)  {size}  to = Concat<axis = 0>(lead, odd)"
    return IMAGE, f"{body}  y = Resize<{attributes}>(x, , , to)", IMAGES


CASES = {
    "same_padding": (IMAGE, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, k)', IMAGES),
    "same_pooling": (IMAGE, 'y = MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [3, 2], strides = [2, 2]>(x)', IMAGES),
    "ceil_mode": (IMAGE, "y = AveragePool<ceil_mode = 1, kernel_shape = [3, 2], strides = [2, 3]>(x)", IMAGES),
    "transposed": (IMAGE, "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 1]>(x, up)", IMAGES),
    "global_mean": (IMAGE, "c = Conv(x, k)  m = GlobalAveragePool(c)  y = Mul(c, m)", IMAGES),
    **{mode: (IMAGE, f'y = Pad<mode = "{mode}">(x, pads)', IMAGES) for mode in ("constant", "reflect", "edge")},
    "doubled": (IMAGE, 'y = Resize<mode = "nearest", nearest_mode = "floor">(x, , twice)', IMAGES),
    "nearest": resize('mode = "nearest"'),
    "linear": resize('mode = "linear", coordinate_transformation_mode = "align_corners"'),
    "cubic": resize('mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel"'),
    "sizes_through_floats": resize(
        'mode = "linear"', "f = Cast<to = 1>(plane)  g = Mul(f, half)  c = Ceil(g)  odd = Cast<to = 7>(c)"
    ),
    "position_table": (
        LINE,
        "t = Shape<start = 1, end = 2>(x)  p = Slice(table, i0, t, i1)  y = Add(x, p)",
        LINES,
    ),
    "causal_attention": (
        LINE,
        "k_ = Transpose<perm = [0, 2, 1]>(x)  a = MatMul(x, k_)  b = Trilu<upper = 0>(a)  p = Softmax(b)"
        "  y = MatMul(p, x)",
        LINES,
    ),
    "length_as_data": (
        LINE,
        "s = Shape(x)  t = Gather(s, one)  r = Range(zero, t, one)  f = Cast<to = 1>(r)  c = Unsqueeze(f, i1)"
        "  g = Cast<to = 1>(t)  d = Div(c, g)  y = Add(x, d)",
        LINES,
    ),
    "running_sum": (LINE, "y = CumSum(x, one)", LINES),
    "lstm": (LINE, 'y = LSTM<hidden_size = 5, direction = "bidirectional">(x, gates, loops)', LINES),
    "last_step": (LINE, "y = Gather<axis = 1>(x, last)", LINES),
    "masked_rows": (
        LINE,
        "m = ReduceMax<axes = [2], keepdims = 0>(x)  b = Greater(m, high)  p = NonZero(b)  q = Transpose(p)"
        "  y = GatherND(x, q)",
        [*LINES, (4, 100, 6)],
    ),
    "compressed": (
        LINE,
        "m = ReduceMean<axes = [0, 2], keepdims = 0>(x)  z = Sub(half, half)  b = Greater(m, z)"
        "  y = Compress<axis = 1>(x, b)",
        LINES,
    ),
    "best_of_a_count": (
        LINE,
        "b = Greater(x, half)  c = Cast<to = 7>(b)  n_ = ReduceSum<keepdims = 0>(c)  k_ = Reshape(n_, i1)"
        "  f = Reshape(x, last)  y, i = TopK(f, k_)",
        LINES,
    ),
    "suppressed": (
        LINE,
        "b = Slice(x, i0, i4, i2)  s = Slice(x, i4, many, i2)  t = Transpose<perm = [0, 2, 1]>(s)"
        "  r = NonMaxSuppression(b, t, many, half, high)  y = Cast<to = 1>(r)",
        [*LINES, (1, 3000, 6)],
    ),
    "branches_of_two_lengths": (
        LINE,
        "m = ReduceMax<keepdims = 0>(x)  c = Less(m, high)  y = If<then_branch = a() => (float[] u) { u = Relu(x) },"
        " else_branch = b() => (float[] v) { v = Concat<axis = 1>(x, x) }>(c)",
        [*LINES, (4, 100, 6)],
    ),
}


def write(folder, inputs, body):
    weights = {name: array for name, array in WEIGHTS.items() if name in re.findall(r"\w+", body)}
    return write_onnx(folder / "m.onnx", f"{inputs} => (float[] y) {{ {body} }}", **weights)


def test_one_build_matches_onnx_runtime_at_every_size(tmp_path_factory):
    paths = {name: write(tmp_path_factory.mktemp(name), *case[:2]) for name, case in CASES.items()}
    turns = [{name: {"x": noise(*case[2][turn % len(case[2])])} for name, case in CASES.items()} for turn in range(6)]
    graph = harness.merged({name: tnncc.load(path) for name, path in paths.items()})
    outputs = harness.run_compiled(graph, resolve_target().core, list(map(harness.prefixed, turns)))
    for ours, turn in zip(outputs, turns):
        theirs = harness.prefixed({name: onnx_runtime(path, turn[name]) for name, path in paths.items()})
        harness.assert_same_outputs(ours, theirs, 2e-5)
    for name in ("masked_rows/y", "suppressed/y"):
        assert {bool(ours[name].size) for ours in outputs} == {False, True}


def test_sizes_that_must_be_equal_become_one_and_bounds_leave_out_what_cannot_fit(tmp_path):
    body = "s = Add(x, z)  t = Shape<start = 1, end = 2>(s)  p = Slice(table, i0, t, i1)  y = Add(s, p)"
    graph = tnncc.load(write(tmp_path, "(float[a,b,6] x, float[c,d,6] z)", body))
    assert graph.inputs[0].shape == graph.inputs[1].shape
    assert axes(graph, graph.inputs[1])[1][:3] == (40, 0, 40)


def test_a_model_that_is_built_for_one_item_gets_a_batch_of_one(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[n,6] x) => (float[] y) { y = Reshape(x, to) }", to=ints(1, 2, 3))
    with pytest.warns(tnncc.TnnccWarning, match=r"^the batch is fixed at 1, .* node 'y' \(Reshape\)[^\n]*$"):
        assert tnncc.load(path).inputs[0].shape == (1, 6)
    with pytest.raises(tnncc.ShapeError, match="Give fixed sizes, with flags such as --input-shape x:1,6"):
        tnncc.load(path, input_shapes={"x": ["1..4", 6]})


def test_tnn_files_follow_the_sizes_or_warn_that_they_cannot(tmp_path):
    body = "c = Conv<strides = [2, 2]>(x, k)  u = Resize(c, , twice)  s = Shape<end = 2>(u)"
    body += "  to = Concat<axis = 0>(s, last)  y = Reshape(u, to)"
    graph = tnncc.load(write(tmp_path, IMAGE, body), input_shapes={"x": [(1, 3), 3, (8, 40), (8, 40)]})
    twin = tnncc.load(tnncc.save(graph, tmp_path / "m.tnnproto")[0], input_shapes={"x": [None, 3, None, None]})
    for shape in IMAGES:
        harness.assert_same_outputs(*(tnncc.interpret(each, {"x": noise(*shape)}) for each in (twin, graph)))

    graph = tnncc.load(write(tmp_path, *CASES["length_as_data"][:2]))
    with pytest.warns(tnncc.TnnccWarning, match=r"work only at 'x': \[1, 128, 6\]"):
        tnncc.save(graph, tmp_path / "m.tnnproto")
    with pytest.raises(tnncc.UnsupportedError, match="a size that depends on the data: 'p'"):
        tnncc.save(tnncc.load(write(tmp_path, *CASES["masked_rows"][:2])), tmp_path / "m.tnnproto")


def test_a_batch_that_only_a_kernel_cannot_leave_free_becomes_one(tmp_path, monkeypatch):
    path = write_onnx(tmp_path / "m.onnx", "(float[n,6] x) => (float[n,6] y) { y = Relu(x) }")
    needs = ops.Relu.needs
    monkeypatch.setattr(ops.Relu, "needs", lambda op, xs, y: (range(y.shape[0]), needs(op, xs, y))[1])
    with pytest.warns(tnncc.TnnccWarning, match="the batch is fixed at 1, as it cannot be dynamic: .*size, not n$"):
        assert tnncc.load_package(tnncc.compile(path, tmp_path / "m")).Model().inputs[0].bounds == ((1, 1), (6, 6))
    with pytest.raises(tnncc.ShapeError):
        tnncc.compile(tnncc.load(path, input_shapes={"x": ["1..4", 6]}), tmp_path / "m")


def _unpadded(count):
    body = "  ".join(f"c{i + 1} = Conv(c{i}, w)" for i in range(count))
    return f"(float[1,16,h,w_] c0) => (float[] y) {{ {body}  y = Relu(c{count}) }}", {"w": noise(16, 16, 3, 3) / 8}


def _crops(count):
    body = "  ".join(f"d{i} = Conv(c{i}, w)  c{i + 1} = Slice(d{i}, ones, ends, sides)" for i in range(count))
    weights = {"w": noise(2, 2, 1, 1), "ones": ints(1, 1), "ends": ints(-1, -1), "sides": ints(2, 3)}
    return f"(float[1,2,h,w_] c0) => (float[] y) {{ {body}  y = Relu(c{count}) }}", weights


# Each has its text and weights, its first input's least extents, and some shapes of its inputs.
SOLVED = {
    "unpadded": (*_unpadded(3), (1, 16, 7, 7), [[(1, 16, 7, 7)], [(1, 16, 30, 19)]]),
    "crops": (*_crops(10), (1, 2, 19, 19), [[(1, 2, 19, 22)], [(1, 2, 30, 23)]]),
    "long_kernel": (
        "(float[1,1,samples] x) => (float[] y) { c = Conv<strides = [160]>(x, w)  y = Conv(c, v) }",
        {"w": noise(4, 1, 400) / 20, "v": noise(3, 4, 5)},
        (1, 1, 1040),
        [[(1, 1, 1040)], [(1, 1, 3001)]],
    ),
    "frames": (
        "(float[1,samples] x) => (float[] y) { y = Reshape(x, to) }",
        {"to": ints(1, -1, 512)},
        (1, 0),
        [[(1, 512)], [(1, 1536)]],
    ),
    "state": (
        "(float[1,3,H,W] x, float[1,8,A,B] state) => (float[] y)"
        " { c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)  y = Add(c, state) }",
        {"w": noise(8, 3, 3, 3)},
        (1, 3, 1, 1),
        [[(1, 3, 9, 14), (1, 8, 5, 7)], [(1, 3, 2, 1), (1, 8, 1, 1)]],
    ),
    "one_mask_twice": (
        "(float[n,4] boxes) => (float[] y) { scores = ReduceMean<axes = [1]>(boxes)  flat = Squeeze(scores, one)"
        "  keep = Greater(flat, zero)  a = Compress<axis = 0>(boxes, keep)  b = Compress<axis = 0>(scores, keep)"
        "  y = Concat<axis = 1>(a, b) }",
        {"one": ints(1), "zero": np.float32(0)},
        (0, 4),
        [[(9, 4)], [(40, 4)]],
    ),
}


def test_sizes_are_solved_from_the_conditions(tmp_path):
    paths = {name: write_onnx(tmp_path / f"{name}.onnx", case[0], **case[1]) for name, case in SOLVED.items()}
    graphs = {name: tnncc.load(path) for name, path in paths.items()}
    for name, graph in graphs.items():
        assert tuple(axis.least for axis in axes(graph, graph.inputs[0])) == SOLVED[name][2], name
        assert max(len(str(extent)) for node in graph for extent in node.shape) < 40, name

    def feeds(name, turn):
        return {x.name: noise(*shape) for x, shape in zip(graphs[name].inputs, SOLVED[name][3][turn])}

    turns = [{name: feeds(name, turn) for name in SOLVED} for turn in range(2)]
    outputs = harness.run_compiled(harness.merged(graphs), resolve_target().core, list(map(harness.prefixed, turns)))
    for ours, turn in zip(outputs, turns):
        theirs = harness.prefixed({name: onnx_runtime(path, turn[name]) for name, path in paths.items()})
        harness.assert_same_outputs(ours, theirs, 2e-5)


def test_branches_may_name_their_outputs_as_the_if_does(tmp_path):
    text = """(float[3] x, bool c) => (float[3] y) {
        y = If<then_branch = a() => (float[3] y) { y = Relu(x) }, else_branch = b() => (float[3] y) { y = Neg(x) }>(c)
    }"""
    graph, x = tnncc.load(write_onnx(tmp_path / "m.onnx", text)), np.float32([-1, 0, 2])
    assert [tnncc.interpret(graph, {"x": x, "c": c})["y"].tolist() for c in (True, False)] == [[0, 0, 2], [1, 0, -2]]


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv<strides = [2, 2]>(x, k)  s = Add(c, state)  y = Reshape(s, to)",
        "c = Conv<strides = [2, 2]>(x, k)  f = Flatten(c)  t = Flatten(state)  p = MatMul(f, dense)  y = Mul(p, p)",
    ],
)
def test_the_flags_that_a_refusal_suggests_work(body, tmp_path):
    text = f"(float[1,3,H,W] x, float[1,5,A,B] state) => (float[] y) {{ {body} }}"
    path = write_onnx(tmp_path / "m.onnx", text, k=WEIGHTS["k"], to=ints(1, 5, 12), dense=noise(60, 2))
    refusal = harness.cli("show", path, check=False).stderr
    harness.cli("show", path, *shlex.split(refusal.partition("with flags such as ")[2]))
    assert refusal.count("--input-shape") == 2


def test_a_bug_in_an_importer_is_not_blamed_on_the_free_sizes(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS, "Relu", replace(OPS["Relu"], translate=lambda n: n.misspelt))
    with pytest.raises(AttributeError, match="misspelt"):
        tnncc.load(write(tmp_path, IMAGE, "y = Relu(x)"))


def test_nor_is_a_bug_in_a_pass(tmp_path, monkeypatch):
    graph, attempts = tnncc.load(write(tmp_path, IMAGE, "y = Relu(x)")), []
    monkeypatch.setattr(driver, "lowered", lambda graph, *_: attempts.append(graph) or graph.misspelt)
    with pytest.raises(AttributeError, match="misspelt"):
        tnncc.compile(graph, tmp_path / "net")
    assert len(attempts) == 1
