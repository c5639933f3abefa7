"""What calibration reads."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

import tnncc
from harness import ROOT, cli
from tnncc.formats.samples import InputReader, Samples
from tnncc.ir.graph import Preprocessing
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

    assert peak(1000) < peak(16) + (1 << 20)  # the samples themselves would be 27 MB
