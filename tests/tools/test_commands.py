"""run, bench, check, show and opt, as a user meets them."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import tnncc
from harness import ROOT, cli, native_python
from onnx_models import write_onnx
from tnncc.cli.main import COMMANDS
from tnncc.cli.report import table
from tnncc.codegen.program.dispatch import Dispatcher
from tnncc.ir import ops
from tnncc.passes import fuse_conv_bias

FIXTURES = ROOT / "tests/fixtures/quantizer"
TINY, PHOTOS = FIXTURES / "tiny.tnnproto", FIXTURES / "calibration"
PICTURE = PHOTOS / "00.png"
CENTRED = ("--mean", "128", "--scale", "1/128")


def report(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def reference_scores():
    x = (np.asarray(Image.open(PICTURE), np.float32).transpose(2, 0, 1)[None] - 128) / 128
    return tnncc.interpret(tnncc.load(TINY), {"input": x})["output"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(command):
    assert f"  tnncc {command} " in cli(command, "--help").stdout.partition("examples:")[2]


def test_run_prints_the_best_classes_with_their_labels(tmp_path):
    (tmp_path / "labels.txt").write_bytes("\ufeff".encode() + "".join(f"类 {i}\r\n" for i in range(10)).encode())
    printed = cli("run", TINY, PICTURE, *CENTRED, "--labels", tmp_path / "labels.txt", "--top", "3").stdout
    assert re.findall(r"类 (\d)", printed) == list(map(str, np.argsort(-reference_scores()[0])[:3]))


@pytest.mark.parametrize("target", ["native", "arm64"])
def test_run_saves_the_outputs_of_a_package(tmp_path, target, request):
    if target == "arm64":
        request.getfixturevalue("arm64")
    cli("compile", TINY, *CENTRED, "--target", target, cwd=tmp_path)
    cli("run", "tiny", PICTURE, "-o", "y.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), reference_scores(), atol=1e-5)


def test_run_warns_of_a_picture_that_nothing_scales(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 48, 48)))
    cli("compile", TINY, "--bgr", "-o", "raw", cwd=tmp_path)
    cli("compile", TINY, *CENTRED, "-o", "centred", cwd=tmp_path)
    for arguments in (TINY, PICTURE), ("raw", PHOTOS):
        assert cli("run", *arguments, cwd=tmp_path).stderr.count("no --mean or --scale") == 1
    for arguments in ("raw", PICTURE, "--scale", "1"), ("raw", "x.npy"), ("centred", PICTURE):
        assert cli("run", *arguments, cwd=tmp_path).stderr == ""


def test_target_x86_still_builds_64_bit_code_and_says_so():
    old, new = (cli("opt", TINY, "--passes", "all", "--target", target) for target in ("x86", "x86_64"))
    assert old.stdout == new.stdout and "64-bit" in old.stderr and not new.stderr


def test_a_table_aligns_wide_characters_and_reads_no_markup(capsys):
    table(("name", ">n"), [("类类类", 1), ("[b]:dog:", 22), ("a" * 9, "")])
    assert capsys.readouterr().out == "name        n\n类类类      1\n[b]:dog:   22\naaaaaaaaa\n"


def test_bench_accounts_for_every_layer():
    result = report("bench", TINY, "--layers", "--seconds", "0.01")
    assert {f"conv_{i}" for i in (0, 3, 5, 7, 10, 12, 15)} <= {n for row in result["layers"] for n in row["layers"]}
    assert sum(row["share"] for row in result["layers"]) == pytest.approx(1)
    assert all(row["of_peak"] > 0 for row in result["layers"] if row["op"] == "conv")


def test_check_passes_a_right_build():
    result = report("check", FIXTURES / "tiny.onnx")
    assert result["passed"] and result["compiled"][0]["passed"] and result["onnxruntime"]["passed"]


def test_check_names_the_layer_whose_kernel_is_wrong(monkeypatch):
    kernels = Dispatcher.kernels

    def without_bias(self, node):
        found = kernels(self, node)
        if "conv_12" in node.layers and isinstance(node.op, ops.PackedConv):
            found[0].arguments[2] = ("bias", self._table(np.zeros(64, np.float32)))
        return found

    monkeypatch.setattr(Dispatcher, "kernels", without_bias)
    done = cli("check", TINY, check=False)
    assert done.returncode == 1 and re.search("first layer that differs is 'conv_12'.* in a kernel", done.stderr)


def test_check_names_the_pass_that_is_wrong(monkeypatch, tmp_path):
    b = tnncc.GraphBuilder()
    x = b.conv(b.input("x", (1, 2, 4, 4)), np.ones((2, 2, 1, 1)), name="first")
    tnncc.save(b.build(b.relu(b.mul(x, 3, name="triple"))), tmp_path / "m.tnnir")
    monkeypatch.setattr(fuse_conv_bias, "_scale_and_shift", lambda node: (np.ones(2), np.zeros(2)))
    done = cli("check", tmp_path / "m.tnnir", check=False)
    assert done.returncode == 1 and re.search("'triple'.* in the pass fuse-conv-bias", done.stderr)


def test_check_compares_int8_with_float_and_draws_it(tmp_path):
    result = report("check", TINY, "--int8", PHOTOS, *CENTRED, "--plot", tmp_path / "check.png")["int8"]
    assert result["outputs"]["output"] > 30 and len(result["layers"]) >= 8
    assert sum(row["share"] for row in result["ranking"]) == pytest.approx(1)
    assert Image.open(tmp_path / "check.png").width > 500
    done = cli("check", TINY, "--int8", PHOTOS, *CENTRED, "--min-sqnr", "90", check=False)
    assert done.returncode == 1 and "less than 90" in done.stderr


def test_check_warns_of_preprocessing_that_is_not_the_calibrations(tmp_path):
    cli("quantize", TINY, "-i", PHOTOS, cwd=tmp_path)
    flags = ("check", "model.quantized.tnnproto", "--input", PHOTOS)
    assert "not the calibration's" in cli(*flags, *CENTRED, cwd=tmp_path, check=False).stderr
    assert "not the calibration's" not in cli(*flags, cwd=tmp_path).stderr


def test_show_counts_a_layers_parameters_and_operations():
    first = next(row for row in report("show", TINY)["layers"] if row["layers"] == ["conv_0"])
    assert (first["parameters"], first["operations"]) == (16 * 27 + 16, 2 * 27 * 16 * 48 * 48)


def test_show_draws_the_graph_before_or_after_a_pass(tmp_path):
    for stage in ("before", "after"):
        cli("show", TINY, f"--{stage}", "fuse-activations", "-o", tmp_path / f"{stage}.dot")
    before, after = ((tmp_path / f"{stage}.dot").read_text() for stage in ("before", "after"))
    assert before.startswith("digraph") and before.count("->") > after.count("->") > 8


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_show_draws_svg(tmp_path):
    cli("show", TINY, "-o", tmp_path / "g.svg")
    assert "conv_15" in (tmp_path / "g.svg").read_text()


def test_what_opt_prints_is_a_model_again(tmp_path):
    done = cli("opt", TINY, "--passes", "infer-shapes,fuse-activations", "--dump-ir", "--time-passes")
    assert "// after infer-shapes" in done.stderr and re.search(r"ms  fuse-activations", done.stderr)
    (tmp_path / "m.tnnir").write_text(done.stdout)
    assert cli("opt", tmp_path / "m.tnnir").stdout == done.stdout


def test_a_name_that_the_locale_lacks_is_escaped(tmp_path):
    (tmp_path / "m.tnnir").write_text('graph(%"é": f32[1]) -> (%y) { %y = relu(%"é") }')
    assert (
        r"\xe9: float32[1]"
        in native_python("-m", "tnncc", "show", tmp_path / "m.tnnir", env={"PYTHONIOENCODING": "ascii"}).stdout
    )


def test_check_takes_a_qdq_model_as_the_integers_that_it_stands_for(tmp_path):
    """In float, a few of these sums would round the other way."""
    rng, nodes = np.random.default_rng(0), "q0 = QuantizeLinear(x, s)"
    for i in range(3):
        nodes += f"  d{i} = DequantizeLinear(q{i}, s)  c{i} = Conv<pads = [1,1,1,1]>(d{i}, f)"
        nodes += f"  q{i + 1} = QuantizeLinear(c{i}, s)"
    text = f"(float[1,8,32,32] x) => (float[] y) {{ f = DequantizeLinear(w, t)  {nodes}  y = DequantizeLinear(q3, s) }}"
    weights = {"w": rng.integers(-3, 4, (8, 8, 3, 3), np.int8), "s": np.float32(0.013), "t": np.float32(0.1)}
    path = write_onnx(tmp_path / "qdq.onnx", text, **{name: np.asarray(x) for name, x in weights.items()})
    assert json.loads(cli("check", path, "--json").stdout)["compiled"][0]["errors"] == {"y": 0}
