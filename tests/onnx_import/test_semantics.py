"""Corners of ONNX's specification in which a careless reading gives a wrong answer in silence."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tnncc
from harness import assert_same_outputs
from onnx_models import assert_matches_onnx_runtime, compiled_results, ints, noise, onnx_runtime, write_onnx
from tnncc import driver
from tnncc.targets.catalog import TYPICAL

pytestmark = pytest.mark.filterwarnings("error::tnncc.TnnccWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("op", "attribute", "shape"), [("Attention", "is_causal", "1,2,4,8"), ("RotaryEmbedding", "interleaved", "1,4,4")]
)
def test_an_attribute_by_reference_reaches_an_op_that_its_schema_defines(path, op, attribute, shape):
    def results(call):
        text = f"""(float[1,2,4,8] x, float[{shape}] a, float[{shape}] b)
            => (float[1,2,4,8] y) {{ y = {call}(x, a, b) }}
            <domain: "local", opset_import: ["": 23, "local": 1]>
            Outer<flag>(p, q, r) => (s) {{ s = local.Inner<on: int = @flag>(p, q, r) }}
            <domain: "local", opset_import: ["": 23]>
            Inner<on>(p, q, r) => (s) {{ s = {op}<{attribute}: int = @on>(p, q, r) }}"""
        return assert_matches_onnx_runtime(write_onnx(path, text, 23))["y"]

    assert not np.allclose(results("local.Outer<flag = 1>"), results("local.Outer"))


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx has no reference for opset 29")
@pytest.mark.parametrize("attributes", ["epsilon = 0.5", "axes: ints = []", "axes = [-1, 1], epsilon = 0.1"])
def test_mean_variance_normalization(path, attributes):
    text = f"(float[2,3,4,5] x) => (float[2,3,4,5] y) {{ y = MeanVarianceNormalization<{attributes}>(x) }}"
    write_onnx(path, text, 29)
    inputs = {"x": noise(2, 3, 4, 5)}
    (expected,) = ReferenceEvaluator(str(path)).run(None, inputs)
    assert_same_outputs(tnncc.interpret(tnncc.load(path), inputs), {"y": expected})


def test_valid_pooling_ignores_ceil_mode_unlike_onnx_runtime(path):
    pool = 'MaxPool<kernel_shape = [2], strides = [2], auto_pad = "VALID", ceil_mode = 1>'
    write_onnx(path, f"(float[1,1,5] x) => (float[1,1,N] y) {{ y = {pool}(x) }}", 22)
    inputs = {"x": np.float32([[[0, 1, 2, 3, 4]]])}
    assert tnncc.interpret(tnncc.load(path), inputs)["y"].tolist() == [[[1, 3]]]
    assert onnx_runtime(path, inputs)["y"].tolist() == [[[1, 3, 4]]]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("n = Shape(x)  d = Cast<to = 11>(n)  m = Mul(d, ratio)  c = Floor(m)", [62]),
        ("k = Constant<value = int64[1] {123456789}>()  c = Cast<to = 11>(k)", [123456789]),
        ("k = Constant<value = double[1] {123456789}>()  c = Identity(k)", [123456789]),
        ("k = Constant<value = int64[1] {70000}>()  c = Cast<to = 4>(k)", [4464]),
        ("k = Constant<value = int64[1] {40000}>()  c = Cast<to = 5>(k)", [-25536]),
        ("k = Constant<value = uint32[1] {4000000000}>()  c = Add(k, k)", [3705032704]),
        ("k = Constant<value = int64[1] {123456789}>()  c = CastLike(k, ratio)", [123456789]),
        ("k = Constant<value = double[1] {123456789}>()  c = CastLike(k, x)", [123456792]),
        ("k = ConstantOfShape<value = double[1] {16777217}>(two)  c = ReduceSum(k)", [33554434]),
        ("c = Range(first, last, step)", [16777217, 16777218]),
    ],
)
def test_constants_are_folded_in_their_own_type(path, nodes, expected):
    doubles = {"ratio": 0.7, "first": 16777217.0, "last": 16777219.0, "step": 1.0}
    weights = {name: np.array(value) for name, value in doubles.items()}
    write_onnx(path, f"(float[90] x) => (int64[N] y) {{ {nodes}  y = Cast<to = 7>(c) }}", two=ints(2), **weights)
    assert assert_matches_onnx_runtime(path, tolerance=0)["y"].tolist() == expected


def test_double_at_run_time_gives_one_warning(path):
    text = """(float[2] x) => (float[2] y) {
        [widen] d = Cast<to = 11>(x)  k = CastLike(two, d)  r = Mul(k, ratio)  m = Mul(d, r)  y = Cast<to = 1>(m)
    }"""
    with pytest.warns(tnncc.TnnccWarning, match="layer 'widen'.* float64.* float32") as caught:
        assert_matches_onnx_runtime(write_onnx(path, text, two=ints(2), ratio=np.array(0.7)))
    assert len(caught) == 1


def test_a_cast_to_a_narrow_integer_wraps_at_run_time_too(path):
    text = """(int64[4] x) => (int64[4] a, int64[4] b, int64[4] c) {
        p = Cast<to = 4>(x)  a = Cast<to = 7>(p)  q = Cast<to = 5>(x)  b = Cast<to = 7>(q)
        r = Cast<to = 12>(x)  c = Cast<to = 7>(r)
    }"""
    with pytest.warns(tnncc.TnnccWarning, match="does not wrap"):
        graph = tnncc.load(write_onnx(path, text))
    inputs = {"x": ints(70000, -1, 2**31 - 1, 2**40 + 40000)}
    assert_same_outputs(compiled_results(graph, inputs), onnx_runtime(path, inputs), 0)


def test_an_opset_from_the_future_is_a_warning(path):
    text = "(float[2] x) => (float[2] y) { y = Neg(x) }"
    tnncc.load(write_onnx(path, text, 29))
    with pytest.warns(tnncc.TnnccWarning, match="opset 30, and tnncc knows up to 29"):
        assert tnncc.interpret(tnncc.load(write_onnx(path, text, 30)), {"x": [1, 2]})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_on_boxes_that_are_tiny_or_reach_outside(path, mode, samples, coordinates):
    attributes = f'mode = "{mode}", sampling_ratio = {samples}, coordinate_transformation_mode = "{coordinates}"'
    text = f"""(float[2,3,9,11] x) => (float[] y) {{
        y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5, {attributes}>(x, boxes, images)
    }}"""
    boxes = np.float32([[0, 0, 22, 18], [-9, -7, 8, 30], [5, 5, 5.2, 5.1], [3.3, 1.7, 17.1, 9.9], [40, 40, 50, 50]])
    assert_matches_onnx_runtime(write_onnx(path, text, boxes=boxes, images=ints(0, 1, 1, 0, 1)))


@pytest.mark.parametrize(
    ("like", "x", "expected"),
    [
        ("like = Identity(half)", 2049, 2048),
        ("like = Add(half, half)", 2049, 2048),
        ("like = local.Same(half)", 2049, 2048),
        ("like = Constant<value = float16 {0}>()", 2049, 2048),
        ("like = Cast<to = 10>(x)", 2049, 2048),
        ("like = Cast<to = 1>(half)", 2049, 2049),
        ("wide = Cast<to = 1>(half)  like = Mul(half, half)", 2049, 2048),
        ("like = Cast<to = 5>(x)", 32769, -32767),
        ("like = Constant<value = uint16 {0}>()", -1, 65535),
    ],
)
def test_cast_like_casts_to_the_onnx_type_and_not_to_its_stand_in(path, like, x, expected):
    text = f"""(int64[1] x, float16[1] half) => (float[1] y) {{ {like}  z = CastLike(x, like)  y = Cast<to = 1>(z) }}
        <domain: "local", opset_import: ["": 17]> Same(p) => (q) {{ q = Neg(p) }}"""
    inputs = {"x": ints(x), "half": np.ones(1, np.float16)}
    with warnings.catch_warnings(action="ignore"):  # that 16-bit integers are computed in 32 bits
        graph = tnncc.load(write_onnx(path, text))
    assert tnncc.interpret(graph, inputs)["y"].tolist() == [expected]


def test_a_run_time_zero_point_is_taken_off_in_integers(path):
    text = "(uint8[1,1024] x, uint8 zero) => (int32[1,3] y) { y = MatMulInteger(x, w, zero) }"
    graph = tnncc.load(write_onnx(path, text, w=np.full((1024, 3), 127, np.int8)))
    inputs = {"x": np.uint8([[201] + [200] * 1023]), "zero": np.uint8(200)}
    assert compiled_results(graph, inputs)["y"].tolist() == [[127] * 3]


@pytest.mark.parametrize("centre_form", [0, 1])
def test_nms_keeps_scores_of_minus_infinity_and_boxes_of_negative_width(path, centre_form):
    text = f"""(float[1,4,4] boxes, float[1,1,4] scores) => (int64[N,3] y) {{
        y = NonMaxSuppression<center_point_box = {centre_form}>(boxes, scores, most, overlap) }}"""
    graph = tnncc.load(write_onnx(path, text, most=ints(9), overlap=np.float32([0.5])))
    inputs = {
        "boxes": np.float32([[[5, 5, 2, 2], [5, 5, -2, 2], [50, 50, 60, 60], [5, 5, -2, -2]]]),
        "scores": np.float32([[[0.9, 0.8, -np.inf, 0.7]]]),
    }
    expected = onnx_runtime(path, inputs)
    assert [0, 0, 2] in expected["y"].tolist()
    for run in (tnncc.interpret, compiled_results):
        assert_same_outputs(run(graph, inputs), expected)


@pytest.mark.parametrize(
    "call", ["Attention(q, k, v)", "Attention<is_causal = 1>(q, k, v)", "Attention(q, k, v, mask)"]
)
def test_the_scores_of_the_attention_op_never_go_to_memory(path, call):
    def model(tokens):
        x = f"float[1,2,{tokens},16]"
        return write_onnx(path, f"({x} q, {x} k, {x} v, bool[1,{tokens}] mask) => ({x} y) {{ y = {call} }}", 23)

    lowered = driver.lowered(driver.simplified(tnncc.load(model(1024))), TYPICAL["avx2"])
    assert max(node.type.size for node in lowered) <= 2 * 1024 * 16
    graph, inputs = tnncc.load(model(21)), {name: noise(1, 2, 21, 16) + i for i, name in enumerate("qkv")}
    model = driver.native_model(driver.simplified(graph))
    for mask in (noise(1, 21) > 0, np.zeros((1, 21), bool)):
        assert_same_outputs(model.run(inputs | {"mask": mask}), tnncc.interpret(graph, inputs | {"mask": mask}))


def test_the_mean_of_no_elements_is_nan(path):
    text = (
        """(float[4] x, bool[4] keep) => (float y) { kept = Compress(x, keep)  y = ReduceMean<keepdims = 0>(kept) }"""
    )
    inputs = {"x": noise(4), "keep": np.zeros(4, bool)}
    assert np.isnan(compiled_results(tnncc.load(write_onnx(path, text)), inputs)["y"])
