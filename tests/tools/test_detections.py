"""`tnncc run` on detectors and segmenters: what it recognises, prints and draws."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import tnncc
from harness import cli
from onnx_models import write_onnx
from tnncc.tools.detections import find_boxes, find_mask
from tnncc.tools.labels import labels_in

BOXES, SCORES, CLASSES = np.float32([[8, 20, 16, 30], [4, 24, 40, 44], [0, 0, 1, 1]]), [0.5, 0.75, 0.1], [1, 2, 0]
DETECTOR = (
    "(float[1,3,64,64] x) => (float[1,3,6] y) { m = ReduceMax(x)  z = Mul(m, zero)  s = Squeeze(z)  y = Add(s, rows) }"
)


def table(*columns):
    return np.column_stack(columns).astype(np.float32)


@pytest.mark.parametrize(
    "outputs",
    [
        [table(BOXES, SCORES, CLASSES)[None]],
        [table([0] * 3, CLASSES, SCORES, BOXES / [64, 48, 64, 48])[None, None]],
        [table([0] * 3, BOXES, CLASSES, SCORES)],
        [table([*CLASSES, 0], [*SCORES, 0.9], [*BOXES, BOXES[0]]), np.int32([3, 1])],
        [BOXES, np.int64(CLASSES), np.float32(SCORES)],
        [(BOXES / [64, 48, 64, 48])[None, :, [1, 0, 3, 2], None], *np.float32([[CLASSES], [SCORES]]), np.float32([3])],
    ],
)
def test_each_layout_of_boxes(outputs):
    corners, scores, classes = find_boxes({f"y{i}": y for i, y in enumerate(outputs)}, 48, 64, 0.25)
    assert (np.rint(corners).tolist(), scores.tolist(), classes.tolist()) == (
        BOXES[1::-1].tolist(),
        [0.75, 0.5],
        [2, 1],
    )


def test_names_count_before_shapes():
    outputs = {
        "detection_anchor_indices": np.float32([[907, 12, 55]]),
        "detection_boxes": (BOXES / [64, 48, 64, 48])[None, :, [1, 0, 3, 2]],
        "detection_classes": np.float32([CLASSES]),
        "detection_scores": np.float32([SCORES]),
        "num_detections": np.float32([3]),
    }
    assert find_boxes(outputs, 48, 64, 0.25).classes.tolist() == [2, 1]


@pytest.mark.parametrize("shape", [(1, 300, 6), (300, 6), (1, 300, 7), (1, 7), (1, 9, 7, 7)])
def test_raw_predictions_are_neither_boxes_nor_a_mask(shape):
    outputs = {"y": np.random.default_rng(0).random(shape, np.float32)}
    assert (find_boxes(outputs, 64, 64, 0.25), find_mask(outputs, 64, 64)) == (None, None)


@pytest.mark.parametrize("text", ["{0: 'cat', 1: \"dog's\"}", '["cat", "dog\'s"]', '{"1": "dog\'s", "0": "cat"}'])
def test_names_in_metadata(text):
    assert labels_in({"names": "cats and dogs", "id2label": text}) == ["cat", "dog's"]


def test_boxes_are_named_placed_and_drawn(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", DETECTOR, zero=np.float32(0), rows=table(BOXES, SCORES, CLASSES)[None])
    onnx.helper.set_model_props(model := onnx.load(path), metadata := {"names": "{0: 'ant', 1: 'bee', 2: 'cat'}"})
    onnx.save(model, path)
    Image.new("RGB", (640, 320)).save(tmp_path / "a.jpg")
    stored = tnncc.save(tnncc.load(path), tmp_path / "m.tnnir")[0]
    assert tnncc.load_package(tnncc.compile(stored, tmp_path / "net", resize="letterbox")).Model().metadata == metadata

    (result,) = json.loads(cli("run", "net", "a.jpg", "--draw", "b.png", "--json", cwd=tmp_path).stdout)["results"]
    assert [(x["label"], x["box"]) for x in result["boxes"]] == [
        ("cat", [40, 80, 400, 280]),
        ("bee", [80, 40, 160, 140]),
    ]
    drawn = np.asarray(Image.open(tmp_path / "b.png")).any(2)
    assert (drawn[280, 40:400].all(), drawn[281:].any(), drawn[200, 50:390].any()) == (True, False, False)
    (tmp_path / "names.txt").write_text("a\nb\nowl\nd\n")
    assert "owl" in cli("run", "net", "a.jpg", "--labels", "names.txt", cwd=tmp_path).stdout
    assert "no box reaches" in cli("run", "net", "a.jpg", "--min-score", "0.9", cwd=tmp_path).stdout
    assert (
        "needs one picture" in cli("run", "net", "a.jpg", "a.jpg", "--draw", "b.png", cwd=tmp_path, check=False).stderr
    )


def test_a_mask_is_drawn_where_the_picture_has_it(tmp_path):
    write_onnx(tmp_path / "m.onnx", "(float[1,3,32,32] x) => (float[1,3,32,32] y) { y = Relu(x) }")
    pixels = np.full((64, 128, 3), (9, 0, 0), np.uint8)
    pixels[16:32, 96:] = (0, 9, 0)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    flags = "--scale", "1", "--resize", "letterbox", "--labels", "names.txt"
    cli("run", "m.onnx", "a.png", *flags, "--draw", "b.png", cwd=tmp_path)
    assert np.array_equal((np.asarray(Image.open(tmp_path / "b.png")) != pixels).any(2), pixels[..., 1] > 0)


def test_rows_that_the_data_counts_are_boxes_and_a_small_head_is_classes(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    text = """(float[1,3,64,64] x) => (float[n,7] y) {
        m = ReduceMax<keepdims = 0>(x)  keep = Less(m, limits)  y = Compress<axis = 0>(rows, keep)
    }"""
    write_onnx(tmp_path / "a.onnx", text, limits=np.float32([1, 0, 0]), rows=table([0] * 3, BOXES, CLASSES, SCORES))
    text = (
        "(float[1,4,8,8] x) => (float[1,4] y, float[1,256] z) { p = GlobalMaxPool(x)  y = Flatten(p)  z = Flatten(x) }"
    )
    write_onnx(tmp_path / "b.onnx", text)
    boxes, classes = (
        cli("run", model, "a.png", "--labels", "names.txt", cwd=tmp_path) for model in ("a.onnx", "b.onnx")
    )
    assert boxes.stdout.splitlines()[-1].split() == ["1", "0.50", "8", "20", "16", "30", "bee"]
    assert "probability" in classes.stdout


def test_run_takes_the_shape_that_run_image_does(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Relu(x) }")
    graphs = [tnncc.load(path, input_shapes={"x": (1, 3, side, side)}) for side in (8, 32, 16)]
    model = tnncc.load_package(tnncc.compile(graphs, tmp_path / "net", resize="stretch")).Model()
    (picture := Image.new("RGB", (12, 9), "teal")).save(tmp_path / "a.png")
    cli("run", "net", "a.png", "-o", "y.npy", cwd=tmp_path)
    assert np.array_equal(y := np.load(tmp_path / "y.npy"), model.run_image(picture)["y"])
    assert y.shape == (1, 3, 16, 16)
