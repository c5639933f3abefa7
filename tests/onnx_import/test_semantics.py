"""Corners of ONNX's specification in which a careless reading gives a wrong answer in silence."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tnncc
from harness import assert_same_outputs
from onnx_models import assert_matches_onnx_runtime, compiled_results, ints, noise, onnx_runtime, write_onnx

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
