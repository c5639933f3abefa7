"""The whole text of the main errors and warnings.

Each `.txt` here is a transcript: `$ tnncc ...` lines, each with its standard error and exit status. To add a case,
add its command and run `pytest tests/diagnostics --refresh-goldens`.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import ROOT, cli
from onnx_models import write_onnx

TRANSCRIPTS = sorted(Path(__file__).parent.glob("*.txt"))
FIXTURES = ROOT / "tests/fixtures/quantizer"

ONNX_MODELS = {
    "classifier": "(float[1,3,4,4] x) => (float[1,3] y) { m = GlobalAveragePool(x)  y = Flatten(m) }",
    "dynamic": "(float[n,3,h,w] images) => (float[n,3,h,w] y) { y = Relu(images) }",
    "tokens": "(int64[n,length] ids) => (int64[n,length] y) { y = EyeLike(ids) }",
    "rankless": "(float[] images) => (float[] y) { y = Relu(images) }",
    "fixed": """(float[1,3,4,4] x) => (float[1,48] y) {
        size = Constant<value_ints = [1, 48]>()  y = Reshape(x, size) }""",
    "sized": "(float[2,6] x, int64[2] size) => (float[a,b] y) { y = Reshape(x, size) }",
    "summed": "(float[2,6] x, int64[1] axes) => (float[a,b] y) { y = ReduceSum(x, axes) }",
    "unsupported": """(float[4,4] x) => (int64[2,n] found, float y) {
        scores = Relu(x)  found = ConstantOfShape(scores)  y = Det(scores) }""",
    "mismatch": "(float[2,3] a, float[4,5] b) => (float[2,5] y) { y = MatMul(a, b) }",
    "attribute": "(float[4] x) => (float[4] y) { y = Relu<slope = 0.5>(x) }",
}
PROTO = '"1 2 1 4206624772 ,"\n"x 4 1 4 8 8 0 ,"\n" x y ,"\n"y ,"\n" 1 ,"\n"{} ,"\n'
TEXTS = {
    "empty.onnx": "",
    "page.onnx": "<!DOCTYPE html><html></html>",
    "lfs.onnx": "version https://git-lfs.github.com/spec/v1\n",
    "model.pt": "weights",
    "bare.tnnproto": PROTO.format("ReLU relu 1 1 x y"),
    "unknown.tnnproto": PROTO.format("Mystery odd 1 1 x y"),
    "dangling.tnnproto": PROTO.format("ReLU relu 1 1 x z"),
    "add.tnnir": "graph(%x: f32[2], %k: i32[2]) -> (%y) { %f = relu(%x)  %y = add(%f, %x) }",
    "syntax.tnnir": "graph(%x: f32[2]) -> (%y) {\n  %y = relu(%x\n}",
    "undefined.tnnir": "graph(%x: f32[2]) -> (%y) {\n  %y = relu(%z)\n}",
    "newer.tnnir": "// tnnir 99\n",
    "labels.txt": "name\nred\ngreen\nblue\n",
    "words.txt": "1 2 three",
    "junk/notes.md": "notes",
    "junk/a.jpg": "not a picture",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in ONNX_MODELS.items():
        write_onnx(tmp_path / f"{name}.onnx", text)
    (tmp_path / "junk").mkdir()
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    for name in ("tiny.tnnproto", "tiny.tnnmodel"):
        shutil.copy(FIXTURES / name, tmp_path)
    (tmp_path / "cut.tnnmodel").write_bytes((FIXTURES / "tiny.tnnmodel").read_bytes()[:1000])
    shutil.copy(FIXTURES / "tiny.tnnproto", tmp_path / "cut.tnnproto")
    Image.new("RGB", (4, 4), "teal").save(tmp_path / "cat.png")
    Image.new("F", (4, 4), -2.5).save(tmp_path / "depth.tif")
    Image.new("I;16", (4, 4), 200).save(tmp_path / "dark.png")
    np.save(tmp_path / "hwc.npy", np.zeros((4, 4, 3), np.float32))
    return tmp_path


def transcribed(command, folder):
    done = cli(*shlex.split(command), cwd=folder, check=False)
    said = re.sub(r"\Ausage: .*\n(?: .*\n)*", "", done.stderr)  # argparse wraps that to the terminal
    assert said, f"`tnncc {command}` says nothing"
    return f"$ tnncc {command}\n{said.replace(f'{folder}/', '')}[exit status {done.returncode}]\n"


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_a_transcript(path, folder, pytestconfig):
    expected = path.read_text()
    commands = re.findall(r"^\$ tnncc (.*)", expected, re.MULTILINE)
    assert commands
    actual = "\n".join(transcribed(command, folder) for command in commands)
    if pytestconfig.getoption("--refresh-goldens"):
        path.write_text(actual)
    else:
        assert actual == expected, "if the change is meant, run pytest tests/diagnostics --refresh-goldens"
