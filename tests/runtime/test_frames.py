"""The frame kernel against its numpy reference, bit for bit, and the reference against OpenCV."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import harness
import tnncc
from tnncc.formats.inputs.frames import fitted, picture_input
from tnncc.formats.inputs.samples import InputReader
from tnncc.ir.pixels import RESIZES, Preprocessing
from tnncc.runtime.frames import FORMATS, Camera, Frame
from tnncc.runtime.placement import Box, Placement
from tnncc.targets.systems import WEB
from tnncc.tools.emulator import is_emulated

STEPS = {"mean": (10, 20, 30), "scale": (0.5, 0.25, 2), "bgr": True, "resize": "letterbox", "fill": (1, 2, 3)}
TO_RGB = {"bgr": "BGR2RGB", "rgba": "RGBA2RGB", "bgra": "BGRA2RGB", "gray": "GRAY2RGB"}
TO_RGB |= {name: f"YUV2RGB_{name.upper()}" for name in ("nv12", "nv21", "i420", "yuyv", "uyvy")}
PLAIN = Camera()
SIZES = [(2, 2), (14, 6), (36, 1400), (250, 150)]


def frame_of(format, height, width):
    rows = height * 3 // 2 if format in ("nv12", "nv21", "i420") else height
    return np.random.default_rng(width).integers(0, 256, (rows, width, FORMATS[format]), np.uint8)


def echo(shape, dtype=np.float32):
    b = tnncc.GraphBuilder()
    return b.build({"y": b.cast(b.input("x", shape, dtype), np.float32)})


def reference(frame, format, shape, region=None, dtype="f32", camera=PLAIN, **steps):
    picture = picture_input(Preprocessing(**steps), shape, dtype)
    return fitted(Frame.of(frame, format, region, camera), picture, *(shape[2:] if picture.is_planar else shape[1:3]))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = echo(("1..3", 3, 37, 1100))
    return tnncc.load_package(tnncc.compile(graph, tmp_path_factory.mktemp("frames") / "echo", **STEPS)).Model()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("resize", RESIZES)
def test_the_reference_is_within_a_level_of_opencv(format, resize):
    for size, shape in itertools.product([*SIZES, (720, 1280)], [(1, 64, 48, 3), (1, 64, 48, 1)]):
        frame = frame_of(format, *size)
        rgb = cv2.cvtColor(frame, getattr(cv2, f"COLOR_{TO_RGB[format]}")) if format in TO_RGB else frame
        if shape[3] == 1:
            luma = frame[: size[0], :, int(format == "uyvy")]
            rgb = luma if FORMATS[format] < 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        left, top, right, bottom = box = Placement.of(Box(0, 0, *size[::-1]), (64, 48), resize).box
        scaled = cv2.resize(rgb, box.size[::-1]).reshape(*box.size, -1)[max(-top, 0) :, max(-left, 0) :][:64, :48]
        borders = [(max(top, 0), max(64 - bottom, 0)), (max(left, 0), max(48 - right, 0)), (0, 0)]
        assert (
            np.abs(reference(frame, format, shape, resize=resize) - np.pad(scaled, borders, constant_values=114)).max()
            <= 1
        )


def test_placements():
    whole = Box(0, 0, 1280, 720)
    boxes = [Placement.of(whole, (640, 640), resize).box for resize in RESIZES]
    assert boxes == [(0, 0, 640, 640), (-249, 0, 889, 640), (0, 140, 640, 500), (0, 0, 640, 360)]
    assert Placement.of(Box(0, 0, 500, 333), (416, 416), "letterbox-top-left").box == (0, 0, 416, 277)
    assert Placement.of(Box(0, 0, 500, 334), (416, 416), "letterbox-top-left").box == (0, 0, 416, 277)  # not 278
    placement = Placement.of(Box(100, 50, 420, 130), (640, 640), "letterbox")
    assert placement.to_frame([[0, 240, 640, 400]]).tolist() == [[100, 50, 420, 130]]
    assert placement.to_frame(np.empty((0, 4))).shape == (0, 4)


@pytest.mark.parametrize("format", FORMATS)
def test_the_kernel_gives_the_references_bits(model, format):
    for size, region in [
        *((size, None) for size in SIZES),
        ((36, 1400), (3, 5, 1399, 35)),
        ((40, 40), (9.5, -7, 99, 9)),
    ]:
        frame = frame_of(format, *size)
        padded = np.pad(frame, [(0, 0), (0, 5), (0, 0)])[:, :-5]
        for same in (frame, padded, frame[::-1].copy()[::-1], np.asfortranarray(frame)):
            (y,) = model.run_image(same, format, region)["y"]
            assert np.array_equal(y, reference(frame, format, (1, *y.shape), region, **STEPS))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_is_the_same_as_turning_the_picture_first(model, format, turns):
    for size, region in [*((size, None) for size in SIZES), ((250, 150), (3, 5, 149, 36))]:
        frame = np.pad(frame_of(format, *size), [(0, 0), (0, 5), (0, 0)])[:, :-5]
        (y,) = model.run_image(frame, format, region, rotation=90 * turns)["y"]
        assert np.array_equal(y, reference(frame, format, (1, *y.shape), region, camera=Camera(turns=turns), **STEPS))
        rgb = cv2.cvtColor(frame, getattr(cv2, f"COLOR_{TO_RGB[format]}")) if format in TO_RGB else frame
        turned = cv2.rotate(rgb, [cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE][turns - 1])
        levels = (y - model.run_image(turned, "rgb", region)["y"][0]).T / STEPS["scale"]
        assert np.abs(levels).max() <= 1


@pytest.mark.parametrize(("colorspace", "red", "blue"), [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722)])
@pytest.mark.parametrize("full_range", [False, True])
def test_each_colour_space_undoes_its_standards_encoding(model, colorspace, red, blue, full_range):
    rgb = np.random.default_rng(0).random((37, 550, 3)).repeat(2, 1)
    luma = rgb @ [red, 1 - red - blue, blue]
    u, v = (rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)
    black, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    chroma = np.where(np.arange(1100) % 2, v, u)
    frame = np.stack([black + luma_span * luma, 128 + chroma_span * chroma], 2).round().clip(0, 255).astype(np.uint8)
    (y,) = model.run_image(frame, "yuyv", colorspace=colorspace, full_range=full_range)["y"]
    assert np.array_equal(y, reference(frame, "yuyv", (1, *y.shape), camera=Camera(colorspace, full_range), **STEPS))
    levels = (y.transpose(1, 2, 0) / STEPS["scale"] + STEPS["mean"])[..., ::-1]
    assert np.abs(levels - 255 * rgb).max() < 2.2  # three roundings: of Y, of U or V, and of the result


@pytest.mark.parametrize(
    ("options", "words"), [({"rotation": 1}, "must be 0, 90, 180 or 270"), ({"colorspace": "709"}, "bt601, bt709")]
)
def test_mistakes_about_the_camera(model, options, words):
    with pytest.raises(ValueError, match=words):
        model.run_image(frame_of("rgb", 4, 4), **options)


def test_batches_of_frames_and_of_regions(model):
    frames, regions = [frame_of("rgb", *size) for size in SIZES[1:]], [(0, 0, 5, 9), (2, 1, 6, 14)]
    outputs = model.run_image(frames)
    assert np.array_equal(outputs["y"], [model.run_image(frame)["y"][0] for frame in frames])
    assert outputs.to_frame(outputs.placements[2].box, 2).tolist() == [0, 0, 150, 250]
    assert pickle.loads(pickle.dumps(outputs)).placements == outputs.placements
    crops = [frames[0][top:bottom, left:right] for left, top, right, bottom in regions]
    assert np.array_equal(model.run_image(frames[0], region=regions)["y"], model.run_image(crops)["y"])


def test_several_callers(model):
    frames = [frame_of("rgb", *size) for size in SIZES] * 20
    with ThreadPoolExecutor(3) as pool:
        for frame, outputs in zip(frames, pool.map(model.run_image, frames)):
            assert np.array_equal(outputs["y"], type(model)(1).run_image(frame)["y"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((frame_of("rgb", 4, 4), "yvyu"), "no format 'yvyu': choose from rgb, bgr"),
        ((frame_of("yuyv", 4, 3), "yuyv"), "yuyv has an even width"),
        ((frame_of("rgb", 4, 4), "bgra"), r"\(4, 4, 3\), but bgra has 4 channels"),
        ((frame_of("gray", 4, 4), "nv12"), r"nv12 has \(height \* 3 / 2, width\)"),
        ((frame_of("rgb", 0, 4),), r"shape \(0, 4, 3\)"),
        ((frame_of("rgb", 4, 4), None, (4, 0, 9, 9)), "has none of the 4x4 frame"),
        ((frame_of("rgb", 4, 4), None, (0, 0, np.nan, 2)), "a region is four numbers"),
        (([frame_of("rgb", 4, 4)] * 4,), "got 4 pictures, but the model takes 3"),
        (([frame_of("rgb", 4, 4)] * 3, None, [(0, 0, 1, 1)] * 2), "3 pictures for 2 regions"),
        (([],), "0 pictures"),
    ],
)
def test_mistakes(model, arguments, words):
    with pytest.raises(ValueError, match=words):
        model.run_image(*arguments)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"resize": "fit"}, "choose from stretch, crop, letterbox"),
        ({"fill": 0}, "--resize letterbox"),
        ({"resize": "letterbox", "fill": 300}, "in 0..255"),
    ],
)
def test_bad_declarations(options, words, tmp_path):
    with pytest.raises(tnncc.Error, match=words):
        tnncc.compile(echo((1, 3, 8, 8)), tmp_path / "m", **options)


def test_calibration_and_a_free_size_get_what_run_image_does(tmp_path):
    graph = tnncc.api.declare_preprocessing(echo((1, 1, "8..64", "8..64")), 3, 0.5, False, "letterbox")
    stored = tnncc.load(tnncc.save(graph, tmp_path / "m.tnnir")[0])
    model, frame = tnncc.load_package(tnncc.compile(stored, tmp_path / "m")).Model(), frame_of("rgb", 100, 200)
    cv2.imwrite(tmp_path / "a.png", frame[..., ::-1])
    (sample,) = InputReader.of(graph).from_file(tmp_path / "a.png")
    assert sample["x"].shape == (1, 1, 32, 64)
    assert np.array_equal(sample["x"], model.run_image(frame)["y"])


RUN_FRAMES = """import numpy as np, echo
frames = np.load("frames.npz")
run = lambda name, **camera: echo.Model().run_image(frames[name], name, **camera)["y"][0]
turned = {"rotation": 270, "colorspace": "bt709", "full_range": True}
np.savez("results.npz", **{name: [run(name), run(name, **turned)] for name in frames})"""
LAYOUTS = [((1, 9, 21, 3), "u8"), ((1, 4, 9, 21), "f32"), ((1, 9, 21, 1), "i8"), ((1, 9, 21, 4), "i32")]


@pytest.mark.parametrize("turn", [0, *(pytest.param(turn, marks=pytest.mark.slow) for turn in (1, 2))])
def test_layouts_and_types_in_turn_on_every_isa(target, turn, tmp_path):
    if target.isa.machines == WEB.machines:
        pytest.skip("JavaScript gives only RGBA, which tests/web checks")
    shape, dtype = LAYOUTS[(list(harness.TYPICAL).index(target.name) + turn) % len(LAYOUTS)]
    steps, machine = {"mean": (60,), "scale": (1.5,), "resize": "letterbox"}, harness.machine_for(target)
    graph = echo(shape, tnncc.ir.types.DTYPES[dtype])
    tnncc.compile(graph, tmp_path / "echo", target=machine, isa=target.isa.name, **steps)
    frames = {format: frame_of(format, 30, 50) for format in FORMATS}
    np.savez(tmp_path / "frames.npz", **frames)
    if is_emulated(machine):
        harness.emulated_python(machine, "max", "-c", RUN_FRAMES, cwd=tmp_path)
    else:
        harness.native_python("-c", RUN_FRAMES, cwd=tmp_path)
    for format, results in np.load(tmp_path / "results.npz").items():
        for y, camera in zip(results, (PLAIN, Camera("bt709", True, 3)), strict=True):
            assert np.array_equal(y, reference(frames[format], format, shape, None, dtype, camera, **steps)), format


def test_a_picture_beside_other_inputs(tmp_path):
    b = tnncc.GraphBuilder()
    factor, image = b.input("scale_factor", (1, 2)), b.input("image", (1, 3, 4, 6))
    graph = b.build({"y": b.relu(image), "z": factor * 2})
    model = tnncc.load_package(tnncc.compile(graph, tmp_path / "m", scale=0.5, resize="stretch")).Model()
    outputs = model.run_image(frame := frame_of("rgb", 9, 9), inputs={"scale_factor": [[1, 3]]})
    assert np.array_equal(outputs["y"][0], reference(frame, "rgb", (1, 3, 4, 6), scale=(0.5,), resize="stretch"))
    assert outputs["z"].tolist() == [[2, 6]]
    with pytest.raises(ValueError, match=r"beside its picture, the model takes the inputs \['scale_factor'\]"):
        model.run_image(frame)
    with pytest.raises(TypeError, match="must be a dict"):
        model.run_image(frame, inputs=np.ones((1, 2)))


def test_preprocessing_for_one_of_two_pictures_is_refused(tmp_path):
    b = tnncc.GraphBuilder()
    graph = b.build(b.input("left", (1, 3, 4, 4)) + b.input("right", (1, 3, 4, 4)))
    with pytest.raises(tnncc.Error, match=r"one picture input, not 'left'.* --fix"):
        tnncc.compile(graph, tmp_path / "m", scale=0.5)
