"""What calibration reads."""

import struct
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import tnncc
from harness import ROOT, cli
from tnncc.formats.inputs.pictures import read_picture
from tnncc.formats.inputs.samples import InputReader, Samples
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.types import TensorType

TINY = ROOT / "tests/fixtures/quantizer/tiny.tnnproto"
READER = InputReader({"x": TensorType((1, 3, 4, 6))}, Preprocessing((1.0,), (0.5,)))
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
EXPECTED = (PIXELS.transpose(2, 0, 1)[None] - np.float32(1)) / 2


def test_every_kind_of_file_gives_the_same_sample(tmp_path):
    picture, exif = Image.fromarray(PIXELS), Image.Exif()
    exif[0x0112] = 6  # shown after a quarter turn clockwise
    picture.save(tmp_path / "照片 1.PNG")
    picture.save(tmp_path / "plain.bmp")
    picture.convert("RGBA").save(tmp_path / "alpha.png")
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    np.save(tmp_path / "array.npy", EXPECTED)
    np.savez(tmp_path / "named.npz", x=EXPECTED)
    np.savetxt(tmp_path / "numbers.txt", EXPECTED.ravel(), newline="\r\n")
    assert [np.array_equal(sample["x"], EXPECTED) for sample in Samples(tmp_path, READER)] == [True] * 7


def test_a_grey_picture_fills_every_channel(tmp_path):
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "grey.png")
    (sample,) = Samples(tmp_path, READER)
    assert np.array_equal(sample["x"], EXPECTED[:, [0, 0, 0]])


def test_unreadable_pictures_are_named_and_none_is_an_error(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("a.jpg", "b.png"):
        (tmp_path / "photos" / name).write_bytes(b"not a picture")
    done = cli("quantize", TINY, "-i", "photos", cwd=tmp_path, check=False)
    assert done.returncode and all(words in done.stderr for words in ("a.jpg", "b.png", "no usable sample"))
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_pictures_without_a_mean_and_scale_get_a_warning(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.warns(tnncc.TnnccWarning, match="no mean and scale"):
        list(Samples(tmp_path, InputReader(READER.inputs)))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples():
    b = tnncc.GraphBuilder()
    graph = b.build(b.conv(b.input("x", (1, 3, 48, 48)), np.ones((4, 3, 3, 3))))

    def peak(count):
        tracemalloc.start()
        try:
            tnncc.quantize(graph, [TINY.parent / "calibration/00.png"] * count, for_tnn=False, mean=128)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    allowed = peak(16) + (1 << 20)  # the samples themselves would be 27 MB
    # One of the interpreter's own tables may happen to grow during a run, but not during two.
    assert any(peak(1000) < allowed for _ in range(2))


GREY = np.arange(24).reshape(4, 6) * 11


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("unit.tif", np.float32(GREY / 255)),
        ("float.tif", np.float32(GREY)),
        ("int32.tif", np.int32(GREY)),
        ("wide.tif", np.int32(GREY * 257)),
        ("uint16.tif", np.uint16(GREY * 257)),
        ("uint16.png", np.uint16(GREY * 257)),
        ("uint16.pgm", np.int32(GREY * 257)),
    ],
)
def test_deep_grey_gives_the_same_picture(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert np.array_equal(read_picture(tmp_path / name, (1, 1, 4, 6))[..., 0], GREY)


@pytest.mark.parametrize(
    ("pixels", "mode"),
    [(np.float32(GREY - 1), "F"), (np.float32(GREY * 9), "F"), (np.float32(GREY + np.nan), "F"), (GREY << 20, "I")],
)
def test_deep_grey_with_no_usual_range_is_refused_by_its_mode(tmp_path, pixels, mode):
    Image.fromarray(pixels if mode == "F" else np.int32(pixels)).save(tmp_path / "a.tif")
    with pytest.raises(tnncc.FormatError, match=f"of mode {mode}, span"):
        read_picture(tmp_path / "a.tif", (1, 1, 4, 6))


@pytest.mark.parametrize("pixels", [np.uint16(GREY), np.float32(GREY / 240)], ids=["8 bits in 16", "just over 1"])
def test_deep_grey_that_comes_out_black_gets_a_warning(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    with pytest.warns(tnncc.TnnccWarning, match="a.tif.* nearly black"):
        read_picture(tmp_path / "a.tif", (1, 1, 4, 6))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_may_be_cut_anywhere(tmp_path, name):
    def read(exif):
        Image.fromarray(PIXELS[:, :4]).save(tmp_path / name, exif=exif)
        return read_picture(tmp_path / name, (1, 3, 4, 4))

    exif = Image.Exif()
    exif.update({0x0112: 6, 0x0131: "a camera's firmware"})
    exif.get_ifd(0x8769)[0x9003] = "2020:01:01 00:00:00"
    whole, stored = exif.tobytes(), read(b"")
    orientation_end = whole.index(b"\x01\x12") + 12
    for length in range(6, len(whole) + 1):
        expected = np.rot90(stored, -1) if length >= orientation_end else stored
        assert np.array_equal(read(whole[:length]), expected), length


def flat_jpeg(path, width, height):
    """Mid-grey, whose every block is the same two bits: no picture of that size is ever in memory."""
    Image.new("L", (8, 8), 128).save(path, optimize=True)
    data = path.read_bytes()
    size, scan = data.index(b"\xff\xc0") + 5, data.index(b"\xff\xda") + 10
    blocks = bytes(width * height // 64 // 4 + 1)
    path.write_bytes(data[:size] + struct.pack(">HH", height, width) + data[size + 4 : scan] + blocks + data[-2:])
    return path


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_read(tmp_path):
    pillows_limit = Image.MAX_IMAGE_PIXELS
    assert (read_picture(flat_jpeg(tmp_path / "a.jpg", 16320, 12240), (1, 3, 4, 6)) == 128).all()
    assert pillows_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("side", [17328, 30000])
def test_a_picture_past_the_limit_is_refused_and_calibration_skips_it(tmp_path, side):
    with pytest.raises(tnncc.LimitError, match="over the limit of 300,000,000 pixels"):
        read_picture(flat_jpeg(tmp_path / "a.jpg", side, side), (1, 3, 4, 6))
    Image.fromarray(PIXELS).save(tmp_path / "b.png")
    with pytest.warns(tnncc.TnnccWarning, match="skipped .*a.jpg"):
        assert len(list(Samples(tmp_path, READER))) == 1
