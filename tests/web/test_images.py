"""`runImage` against `run_image`, which the tests of frames hold to the reference."""

import numpy as np
import pytest
from web_helpers import LOAD, entries, in_node

import tnncc

POINTS = [0, 0, 3.5, 7, 20, 11]
RUN = """const model = await load({ threads: 2 }), results = [];
const image = (rows) => ({ data: Uint8ClampedArray.from(rows.flat(2)), height: rows.length, width: rows[0].length });
for (const { pictures, ...options } of given.calls) {
  const call = model.runImage(pictures.length > 1 ? pictures.map(image) : image(pictures[0]), { ...options, inputs: tensors(given.inputs) });
  const summary = (outputs) => [outputs, outputs.placements, outputs.toFrame(given.points, outputs.placements.length - 1)];
  results.push(await call.then(summary, (error) => error.message));
}
return results;"""  # noqa: E501


def rgba(height, width):
    return np.random.default_rng(width).integers(0, 256, (height, width, 4), np.uint8)


def echo(shape, dtype=np.float32):
    b = tnncc.GraphBuilder()
    factor, image = b.input("factor", (2,)), b.input("image", shape, dtype)
    return b.build({"y": b.cast(image, np.float32), "z": factor * 2})


def results_in_node(graphs, calls, folder, **steps):
    package = tnncc.compile(graphs, folder / "web", target="wasm", isa="simd128", **steps)
    listed = [call | {"pictures": [each.tolist() for each in call["pictures"]]} for call in calls]
    return in_node(LOAD + RUN, package, calls=listed, points=POINTS, inputs=entries({"factor": np.float32([1, 3])}))


CALLS = [
    {"pictures": [rgba(30, 50)]},
    {"pictures": [rgba(25, 80)]},  # half of its height is a tie
    {"pictures": [rgba(5, 3)], "rotation": 90},
    {"pictures": [rgba(25, 80)], "region": [-4, 2.5, 41.2, 99], "rotation": 180},
    {"pictures": [rgba(9, 14), rgba(45, 17)], "rotation": 270},
    {"pictures": [rgba(20, 20)], "region": [[0, 0, 5, 9], [3, 3, 20, 8]]},
]


@pytest.mark.parametrize(
    ("shapes", "dtype", "steps"),
    [
        ([("1..2", 3, "8..40", "8..40")], np.float32, {"resize": "letterbox", "bgr": True, "mean": (1, 2, 3)}),
        ([("1..2", 24, 36, 4), ("1..2", 9, 21, 4)], np.uint8, {"resize": "crop"}),
        pytest.param([("1..2", 9, 21, 1)], np.int8, {"resize": "letterbox-top-left"}, marks=pytest.mark.slow),
        pytest.param(
            [("1..2", 1, "1..1048576", "1..1048576")], np.float32, {"resize": "stretch"}, marks=pytest.mark.slow
        ),
    ],
)
def test_the_same_input_and_the_same_way_back_as_in_python(shapes, dtype, steps, tmp_path):
    graphs = [echo(shape, dtype) for shape in shapes]
    model = tnncc.load_package(tnncc.compile(graphs, tmp_path / "native", **steps)).Model()
    for call, (outputs, placements, points) in zip(CALLS, results_in_node(graphs, CALLS, tmp_path, **steps)):
        options = {name: value for name, value in call.items() if name != "pictures"}
        expected = model.run_image(call["pictures"], inputs={"factor": [1, 3]}, **options)
        assert outputs == {name: {"data": y.ravel().tolist(), "shape": list(y.shape)} for name, y in expected.items()}
        assert placements == [{"region": list(region), "box": list(box)} for region, box in expected.placements]
        assert points == expected.to_frame(POINTS, len(placements) - 1).tolist()


def test_mistakes(tmp_path):
    right = rgba(5, 6)
    mistakes = [
        ({"pictures": [rgba(6, 5)]}, "the picture is 5x6, but the model takes 6x5: resize it first"),
        ({"pictures": [right[..., :3]]}, "6x5 in RGBA cannot have 90 bytes"),
        ({"pictures": [right, right]}, "got 2 pictures, but the model takes 1"),
        ({"pictures": [right], "region": [6, 0, 9, 9]}, "has none of the 6x5 frame"),
        ({"pictures": [right], "region": [0, 0, 1]}, "a region is four numbers"),
        ({"pictures": [right] * 3, "region": [[0, 0, 6, 5]] * 2}, "3 pictures for 2 regions"),
        ({"pictures": [right], "rotation": 45}, "must be 0, 90, 180 or 270"),
    ]
    calls = [*(call for call, _ in mistakes), {"pictures": [right]}]
    *messages, (outputs, _, _) = results_in_node(echo((1, 5, 6, 3)), calls, tmp_path)
    for (_, words), message in zip(mistakes, messages, strict=True):
        assert words in message
    assert outputs["y"]["data"] == right[..., :3].ravel().tolist()


def test_many_regions_share_one_copy_of_their_picture(tmp_path):
    package = tnncc.compile(echo((40, 3, 5, 6)), tmp_path / "m", target="wasm", isa="simd128", resize="stretch")
    body = """const image = { data: new Uint8Array(4e6).fill(9), width: 1000, height: 1000 };
    const options = { region: Array(40).fill([0, 0, 9, 9]), inputs: tensors(given.inputs) };
    const outputs = await (await load({ threads: 1 })).runImage(image, options);
    return [[...new Set(outputs.y.data)], await messageOf((async () => outputs.toFrame([[1, 2], [3, 4]]))())];"""
    inputs = entries({"factor": np.float32([1, 3])})
    levels, nested = in_node(LOAD + body, package, ["--wasm-max-mem-pages=256"], inputs=inputs)
    assert levels == [9]
    assert "one flat list" in nested


def test_a_model_without_a_picture(package):
    message = in_node(LOAD + "return messageOf((await load({ threads: 1 })).runImage({}));", package)
    assert 'needs a model with one picture input, not "x0": float32[1, 32, 12, 12]' in message
