"""What the importer refuses, what it advises, and that following the advice works."""

import re
import shlex

import numpy as np
import pytest

import tnncc
from onnx_models import ints, noise, write_onnx
from tnncc.formats.common.request import Request
from tnncc.formats.onnx.importer import read_onnx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def refusal(path, **request):
    with pytest.raises(tnncc.UnsupportedError) as caught:
        read_onnx(path, Request(**request))
    return str(caught.value).removeprefix(f"{path}: ")


def advised_stops(error):
    return tuple(shlex.split(error.partition(" add: ")[2])[1::2])


def results(graph, **inputs):
    return {name: y.tolist() for name, y in tnncc.interpret(graph, inputs).items()}


@pytest.fixture
def detector(path):
    text = """(float[1,1,100] x, float[] unused) => (int64[K,3] y, float[1,1,100] side) {
        scores = Relu(x)  side = Neg(x)  shape = Shape(x)
        "my counts" = Cast<to = 7>(scores)  [fold] found = Reshape(x, "my counts")  boxes = Reshape(found, shape)
        [classes] kept = Unique(boxes)  [noise] y = Add(kept, unused)
        [dead] ignored = Det(x)
    }"""
    return write_onnx(path, text)


def test_all_causes_come_in_one_error_with_what_to_try(detector):
    assert refusal(detector, shapes={"unused": [1, 1]}).splitlines() == [
        "unsupported ops:",
        "  Reshape (input 1 must be a constant, but is only known at run time): 'fold'",
        "    try: it depends on the data, so export the model without this step",
        "  Unique: 'classes'",
        "    try: spell it with other ops when you export the model",
        "to keep the part before them, and do the rest in your own code, add: --stop-at 'my counts' --stop-at side",
    ]


def test_a_missing_shape_does_not_hide_an_unknown_op(detector):
    assert re.search("--input-shape unused:SIZE,SIZE.*Unique: 'classes'", refusal(detector), re.DOTALL)


def test_stopping_as_advised_drops_the_rest_and_its_inputs(detector):
    graph = read_onnx(detector, Request(stop_at=advised_stops(refusal(detector, shapes={"unused": [1, 1]}))))
    assert [x.name for x in graph.inputs] == ["x"]
    x = noise(1, 1, 100) * 9
    assert results(graph, x=x) == {"my counts": np.maximum(x, 0).astype(int).tolist(), "side": (-x).tolist()}


def test_a_misspelt_stop_gets_the_close_names(detector):
    with pytest.raises(tnncc.Error, match=r"m\.onnx: there is no tensor 'box' to stop at: did you mean 'boxes'"):
        read_onnx(detector, Request(stop_at=("box",)))


def test_causes_are_found_side_by_side_in_functions_and_at_the_ends(path):
    text = """(float[1,1,2,2] x, float[1,2,2,2] grid, string[1] words)
        => (float[N] a, float[N] b, int16[N] c, string[1] d) {
        r = Relu(x)  [warp] a = GridSample<mode = "bicubic">(r, grid)  b = local.F(r)
        n = Neg(x)  c = Cast<to = 5>(n)  d = Identity(words)
    }
    <domain: "local", opset_import: ["": 17]>
    F(p) => (q) { [inner] t = Det(p)  [last] q = Unique(t) }"""
    error = refusal(write_onnx(path, text))
    assert re.findall(r"^  (\w+).*: '(\w+)'\n    try: ", error, re.MULTILINE) == [
        ("input", "words"),
        ("GridSample", "warp"),
        ("Det", "inner"),
        ("Unique", "last"),
        ("output", "c"),
    ]
    assert list(read_onnx(path, Request(stop_at=advised_stops(error))).outputs) == ["r", "n"]


def test_fixing_an_input_settles_a_branch_and_a_shape(path):
    text = """(float[4] x, int64 rate, int64[N] size) => (float[A,B] y) {
        fast = Equal(rate, usual)
        [choose] z = If(fast) <
            then_branch = yes () => (float[4] a) { a = Neg(x) }, else_branch = no () => (float[4] b) { b = Det(x) }
        >
        y = Reshape(z, size)
    }"""
    write_onnx(path, text, usual=np.array(16000))
    assert "add --fix rate=VALUE" in refusal(path)
    assert "add --fix size=VALUE" in refusal(path, fixed={"rate": 16000})
    assert "Det: 'b'" in refusal(path, fixed={"rate": 8000, "size": [2, 2]})
    graph = read_onnx(path, Request(fixed={"rate": 16000, "size": [2, 2]}))
    assert [x.name for x in graph.inputs] == ["x"]
    assert results(graph, x=[1, 2, 3, 4]) == {"y": [[-1, -2], [-3, -4]]}


def test_a_fixed_input_may_have_a_type_that_no_other_can(path):
    text = "(double k) => (int64 y) { y = Cast<to = 7>(k) }"
    assert results(read_onnx(write_onnx(path, text), Request(fixed={"k": 123456789}))) == {"y": 123456789}


@pytest.mark.parametrize(
    ("opset", "nodes", "cause"),
    [
        (9, "y, m, v, sm, sv = BatchNormalization(x, one, one, one, one)", "training mode"),
        (17, "y = Attention(x, x, x)", "does not define it at opset 17"),
        (17, "y = Relu<alpha = 0.1>(x)", "does not read attribute 'alpha'"),
        (17, "y = Softmax(x, one)", "does not read input 1"),
        (17, "y = Squeeze<axes = [1]>(x, front)", "does not read attribute 'axes'"),
        (17, "y = local.F<other = 1>(x)", "does not read attribute 'other'"),
        (17, "y = local.F(x, x)", "does not read input 1"),
        (17, 'y = MaxPool<kernel_shape = [1, 1], auto_pad = "SAME">(x)', "auto_pad 'SAME' is not supported"),
        (20, 'y = Gelu<approximate = "sigmoid">(x)', "approximate 'sigmoid' is not supported"),
    ],
)
def test_what_would_change_the_result_is_refused(path, opset, nodes, cause):
    text = f"""(float[1,1,2,2] x) => (float[1,1,2,2] y) {{ {nodes} }}
        <domain: "local", opset_import: ["": {opset}]> F<unused>(p) => (q) {{ q = Neg(p) }}"""
    assert cause in refusal(write_onnx(path, text, opset, one=noise(1), front=ints(0)))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Conv<kernel_shape = [2, 2]>(x, w)", "kernel_shape"),
        ("y, z = Split<axis = 2, num_outputs = 3>(x)", "num_outputs"),
        ("y = Resize(x, , scales, sizes)", "either scales or sizes"),
    ],
)
def test_parts_of_a_node_that_disagree_are_refused(path, nodes, cause):
    weights = {"w": noise(1, 1, 1, 1), "scales": np.ones(4, np.float32), "sizes": ints(1, 1, 4, 4)}
    with pytest.raises(tnncc.ShapeError, match=cause):
        tnncc.load(write_onnx(path, f"(float[1,1,2,2] x) => (float[1,1,2,2] y) {{ {nodes} }}", 18, **weights))


def test_a_squeeze_after_nms_keeps_the_count_and_warns(path):
    text = """(float[1,9,4] boxes, float[1,1,9] scores) => (int64[N,3] y) {
        kept = NonMaxSuppression(boxes, scores, most)  y = Squeeze(kept) }"""
    with pytest.warns(tnncc.TnnccWarning, match="layer 'y' keeps axis 0"):
        assert tnncc.load(write_onnx(path, text, most=ints(5))).outputs["y"].type.rank == 2


def test_unsupported_forms_are_found_behind_an_unknown_op(path):
    text = """(float[1,1,2,2] x, float[1,2,2,2] grid) => (float[1,1,2,2] y) {
        [first] u = CumProd(x, axis)  [second] y = GridSample<mode = "bicubic">(u, grid) }"""
    error = refusal(write_onnx(path, text, 26, axis=np.array(0)))
    assert re.findall(r"^  (\w+).*: '(\w+)'", error, re.MULTILINE) == [("CumProd", "first"), ("GridSample", "second")]


def test_blocks_along_an_axis_that_is_not_there_get_their_cause(path):
    text = "(int8[8] x) => (float[8] y) { y = DequantizeLinear<axis = 1, block_size = 4>(x, scale) }"
    with pytest.raises(tnncc.ShapeError, match="axis 1"):
        tnncc.load(write_onnx(path, text, 21, scale=noise(2)))
