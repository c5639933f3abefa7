"""Resize against ONNX Runtime, over pairs of sizes: ties between two cells depend on how float32 rounds."""

import itertools

import numpy as np
import onnxruntime
import pytest

import tnncc
from onnx_models import assert_matches_onnx_runtime, ints, write_onnx
from tnncc.ir import ops

RULES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
MODES = [*(("nearest", rounding) for rounding in ROUNDINGS), ("linear", "floor"), ("cubic", "floor")]
SIZES = [1, 2, 3, 7, 11, 14, 18, 19, 21, 29, 31, 39, 56, 224]
REGION = np.float32([0, 0, 0, 0.1, 1, 1, 1, 0.9])


def test_a_point_halfway_between_two_cells_takes_the_first(tmp_path):
    text = "(float[14] x) => (float[19] y) { y = Resize(x, , , size) }"
    graph = tnncc.load(write_onnx(tmp_path / "m.onnx", text, size=ints(19)))
    assert tnncc.interpret(graph, {"x": np.arange(14)})["y"][9] == 6


@pytest.mark.parametrize(("mode", "rounding"), MODES)
@pytest.mark.parametrize("rule", RULES)
def test_pairs_of_sizes(tmp_path, rule, mode, rounding):
    resize = f'Resize<mode = "{mode}", coordinate_transformation_mode = "{rule}", nearest_mode = "{rounding}">'
    text = f"(float[1,1,1,W] x, int64[4] size) => (float[1,1,1,V] y) {{ y = {resize}(x, region, , size) }}"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(write_onnx(tmp_path / "m.onnx", text, 19, region=REGION), options)
    region = tuple(REGION.tolist()) if rule == "tf_crop_and_resize" else ()
    for before, after in itertools.permutations(SIZES, 2):
        x = np.random.default_rng(before).random((1, 1, 1, before), np.float32)
        (expected,) = session.run(None, {"x": x, "size": ints(1, 1, 1, after)})
        actual = ops.Resize(expected.shape, mode, rule, rounding, roi=region).reference(x)
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=f"{before} to {after}")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 0.5), (0.6, 1.7), (0.6, 0.4), (1.5, 2.5), (1, 0.7)])
def test_opset_10_rounds_each_axis_its_own_way(tmp_path, scales, mode):
    text = f'(float[1,2,5,7] x) => (float[1,2,H,W] y) {{ y = Resize<mode = "{mode}">(x, scales) }}'
    assert_matches_onnx_runtime(write_onnx(tmp_path / "m.onnx", text, 10, scales=np.float32([1, 1, *scales])))


def test_a_region_is_cropped_even_if_the_size_stays(tmp_path):
    resize = 'Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">'
    text = f"(float[3] x) => (float[3] y) {{ y = {resize}(x, region, , size) }}"
    path = write_onnx(tmp_path / "m.onnx", text, region=np.float32([0, 0.5]), size=ints(3))
    assert tnncc.interpret(tnncc.load(path), {"x": [0, 2, 4]})["y"].tolist() == [0, 1, 2]
