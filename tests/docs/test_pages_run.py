"""Runs each page's commands and code in order, with small stand-ins for the models that it names, and the examples."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
from manual import PAGES, blocks
from PIL import Image

import harness
import tnncc
from harness import ROOT, native_python
from onnx_models import write_onnx

PHOTOS = ROOT / "tests/fixtures/quantizer/calibration"
CLASSIFIER = """(float[1,3,224,224] input) => (float[1,10] output) {
    stem = Conv<strides = [8, 8]>(input, w)  active = Relu(stem)  mean = GlobalAveragePool(active)
    flat = Flatten(mean)  output = Gemm(flat, dense)
}"""
DETECTOR = "(float[n,3,h,w] images) => (float[n,8,i,j] boxes) { c = Conv(images, w)  r = Relu(c)  boxes = Conv(r, v) }"

TAGGER = """(float[1,8] x, float temperature) => (int64[2,n] tags) {
    scores = Div(x, temperature)  kept = Relu(scores)  tags = NonZero(kept)
}"""


@pytest.fixture
def folder(tmp_path):
    def noise(*shape):
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    write_onnx(tmp_path / "resnet50.onnx", CLASSIFIER, w=noise(8, 3, 3, 3), dense=noise(8, 10))
    write_onnx(tmp_path / "detector.onnx", DETECTOR, w=noise(8, 3, 3, 3), v=noise(8, 8, 1, 1))
    write_onnx(tmp_path / "tagger.onnx", TAGGER)
    shutil.copytree(PHOTOS, tmp_path / "photos")
    Image.open(PHOTOS / "00.png").resize((300, 200)).save(tmp_path / "cat.png")
    (tmp_path / "labels.txt").write_text("".join(f"class {i}\n" for i in range(10)))
    return tmp_path


def is_too_long(line):
    """Set-up scripts and benchmarks take minutes, so only their presence is checked."""
    script = re.match(r"(?:python )?((?:scripts|benchmarks|tests)/\S+)", line)
    assert not script or (ROOT / script[1]).is_file()
    return bool(script)


def run_shell(text, folder):
    lines = [line for line in text.splitlines() if not is_too_long(line)]
    program = "\n".join(['tnncc() { "$PYTHON" -m tnncc "$@"; }', *lines])
    options = {"cwd": folder, "env": os.environ | {"PYTHON": sys.executable}, "capture_output": True, "text": True}
    result = subprocess.run(["bash", "-ec", program], timeout=harness.TIMEOUT, **options)
    assert result.returncode == 0, text + result.stdout + result.stderr


def assert_quoted_from(text, source):
    """The lines stand together in `source`. `...` is any text in a line or, on a line of its own, any lines."""
    patterns = [
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in text.splitlines()
    ]
    assert re.search("".join(patterns), source, re.MULTILINE), f"{text}\nis not in\n{source}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, folder):
    if any("--target arm64" in block.text for block in blocks(page)) and (reason := harness.why_no_arm64()):
        pytest.skip(reason)
    if any(block.language == "js" for block in blocks(page)):
        harness.needs("node")
    code, python = "", [block for block in blocks(page) if block.language == "python"]
    for block in blocks(page):
        if block.role == "file":
            (folder / block.path).write_text(block.text)
        elif block.role == "from":
            assert_quoted_from(block.text, next(folder.glob(block.path)).read_text())
        elif block.language == "sh":
            run_shell(block.text, folder)
        elif block.language == "python":  # a page's code is one program, which runs where it ends
            code += block.text
            if block == python[-1]:
                native_python("-c", code, cwd=folder)


def test_the_c_example_by_its_own_commands(folder):
    source = shutil.copy(ROOT / "examples/classify.c", folder)
    picture = Image.open(folder / "cat.png").convert("RGB")
    picture.save(folder / "cat.ppm")
    run_shell("\n".join(re.findall(r"\* {5}(.*)", Path(source).read_text())) + " > best.txt", folder)
    (scores,) = tnncc.load_package(folder / "classifier").Model().run_image(picture)["output"]
    best = np.argsort(-scores)[:5]
    assert np.loadtxt(folder / "best.txt", np.float32).T.tolist() == [best.tolist(), scores[best].tolist()]


def test_detect_needs_no_scikit_image_for_a_photo_of_ones_own(folder):
    text = """(float[1,3,480,640] images) => (float[1,1,6] boxes) {
        mean = ReduceMean<keepdims = 0>(images)  little = Mul(mean, small)  boxes = Add(little, row)
    }"""
    path = write_onnx(
        folder / "detr.onnx", text, small=np.float32(1e-6), row=np.float32([[[64, 80, 320, 240, 0.9, 1.5]]])
    )
    onnx.helper.set_model_props(model := onnx.load(path), {"names": "{1: 'cup'}"})
    onnx.save(model, path)
    script = "import runpy, sys; sys.modules['skimage'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    done = native_python("-c", script, ROOT / "examples/detect.py", "cat.png", "--folder", ".", cwd=folder)
    assert done.stdout.split()[:2] == ["90.0%", "cup"]


def test_single_conv():
    assert native_python(ROOT / "examples/single_conv.py").stdout == "[[18, 21], [30, 33]]\n"


def test_single_conv_int8():
    printed = native_python(ROOT / "examples/single_conv_int8.py").stdout
    assert re.search(r"int32 accumulator +\[\[18161, 21209\], \[30226, 33274\]\]", printed)
    assert printed.count("[[69, 81], [115, 127]]") == 2


def test_transcribe_carries_the_cache_from_step_to_step(tmp_path):
    """This decoder's next token is the length of its cache, and it ends at 7."""
    cache, kept = "past_key_values.0.decoder.key", "present.0.decoder.key"
    text = f"""(int64[1,n] input_ids, float[1] encoder_hidden_states, bool[1] use_cache_branch,
            float[1,1,p,1] "{cache}") => (float[1,1,9] logits, float[1,1,q,1] "{kept}") {{
        floats = Cast<to = 1>(input_ids)  new = Reshape(floats, column)  "{kept}" = Concat<axis = 2>("{cache}", new)
        length = Shape<start = 2, end = 3>("{kept}")  is_next = Equal(tokens, length)
        logits = Cast<to = 1>(is_next) }}"""
    constants = {"column": np.array([1, 1, -1, 1]), "tokens": np.arange(9).reshape(1, 1, 9)}
    path = write_onnx(tmp_path / "m.onnx", text, **constants)
    decoder = tnncc.load_package(tnncc.compile(path, tmp_path / "net")).InferenceSession()
    encoder = types.SimpleNamespace(run=lambda names, feed: [feed["input_features"]])
    decode = runpy.run_path(ROOT / "examples/transcribe.py")["decode"]
    settings = {"max_length": 20, "suppress_tokens": [], "eos_token_id": 7}
    assert decode(encoder, decoder, np.zeros(1, np.float32), [1, 1, 1], settings) == [3, 4, 5, 6]
