"""TNN's files as people have them: damaged, edited, renamed, in half precision, or without weights."""

import shutil

import numpy as np
import pytest

import tnncc
from fuzz.fuzz_targets import proto
from harness import ROOT, assert_same_outputs, cli
from nets import Net
from tnncc.formats.tnn.model import LayerResource, Weights, print_model
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs, trace

FIXTURES = ROOT / "tests/fixtures/quantizer"
TEXT, DATA = ((FIXTURES / f"tiny{suffix}").read_bytes() for suffix in (".tnnproto", ".tnnmodel"))


def results(path):
    graph = tnncc.load(path)
    return interpret(graph, random_inputs(graph))


def written(folder, text=TEXT, data=DATA, stem="m"):
    (folder / f"{stem}.tnnmodel").write_bytes(data)
    (folder / f"{stem}.tnnproto").write_bytes(text)
    return folder / f"{stem}.tnnproto"


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + TEXT,
        b"\n" + TEXT.replace(b"\n", b"\n \n"),
        TEXT.rstrip(),
        TEXT.decode().encode("utf-16"),
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "utf-16"],
)
def test_an_edited_proto_loads_as_the_clean_one(tmp_path, text):
    assert_same_outputs(results(written(tmp_path, text)), results(FIXTURES / "tiny.tnnproto"), 0)


def test_either_file_may_be_named_in_any_case(tmp_path):
    names = {"我的 model.TNNPROTO": TEXT, "我的 model.TnnModel": DATA}
    for name, data in names.items():
        (tmp_path / name).write_bytes(data)
    for name in names:
        assert_same_outputs(results(tmp_path / name), results(FIXTURES / "tiny.tnnproto"), 0)


def test_missing_weights_are_named_with_the_flag_that_invents_them(tmp_path):
    shutil.copy(FIXTURES / "tiny.tnnproto", tmp_path)
    error = cli("compile", "tiny.tnnproto", cwd=tmp_path, check=False).stderr
    assert "tiny.tnnmodel" in error and "--random-weights" in error


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (DATA[: len(DATA) // 2], "conv_12.*cut short"),
        (
            print_model(Weights({"other": LayerResource("PReLU", {"weights": np.ones(2, "f4")})})),
            "conv_0.*another network",
        ),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (TEXT, "this is a .tnnproto"),
    ],
    ids=["empty", "cut", "another network's", "lfs", "the proto"],
)
def test_wrong_weights_say_what_is_wrong(tmp_path, data, words):
    with pytest.raises(tnncc.FormatError, match=rf"m\.tnn.*{words}"):
        tnncc.load(written(tmp_path, data=data))


def test_all_unsupported_layers_are_listed_at_once(tmp_path):
    with pytest.raises(tnncc.UnsupportedError, match=r"(?s)ROIPooling.*first.*HDRGuide.*second|HDRGuide.*ROIPooling"):
        tnncc.load(written(tmp_path, proto("ROIPooling first 1 1 x a", "HDRGuide second 1 1 a y")))


def test_half_precision_buffers_equal_the_same_numbers_in_float(tmp_path):
    text = proto(
        "Convolution conv 1 1 x a 1 4 3 1 1 1 1 0 0 1 -1 1 1 0",
        "PReLU prelu 1 1 a b 0 0",
        "Deconvolution up 1 1 b c 1 3 2 1 1 1 1 0 0 1 -1 1 1 0",
        "InnerProduct dense 1 1 c y 5 1 0 1",
    )
    sizes = {"conv": ("Convolution", 12, 3), "prelu": ("PReLU", 3), "up": ("Deconvolution", 6, 2)}
    sizes["dense"] = ("InnerProduct", 360, 5)

    def stored_as(dtype):
        def buffers(lengths):
            return {role: Net(n).noise(n).astype("f2").astype(dtype) for role, n in zip(("weights", "bias"), lengths)}

        records = {name: LayerResource(kind, buffers(lengths)) for name, (kind, *lengths) in sizes.items()}
        return results(written(tmp_path, text, print_model(Weights(records)), dtype))

    assert_same_outputs(stored_as("f2"), stored_as("f4"), 0)


def test_ceil_mode_keeps_a_last_window_with_no_input_and_gives_it_zero(tmp_path):
    text = proto("Pooling p 1 1 x y 0 2 2 2 2 1 1 -1 -1 -1 1", shape="4 1 1 5 5")
    graph = tnncc.load(written(tmp_path, text, print_model(Weights())))
    y = interpret(graph, {"x": np.full((1, 1, 5, 5), -4, np.float32)})["y"]
    assert y[0, 0].tolist() == [[-4, -4, -4, 0]] * 3 + [[0] * 4]


@pytest.mark.parametrize("name", ["tiny", "b0_w0_t1.quantized"])
def test_random_weights_keep_every_layer_alive(tmp_path, name):
    graph = tnncc.load(shutil.copy(FIXTURES / f"{name}.tnnproto", tmp_path), random_weights=True)
    convs = {node: y for node, y in trace(graph, random_inputs(graph, 1)) if isinstance(node.op, ops.Conv | ops.QConv)}
    assert [isinstance(node.op, ops.QConv) for node in convs] == ["quantized" in name] * 8
    assert all(0.2 < y.std() < (128 if node.type.is_quantized else 5) for node, y in convs.items())


def test_convert_reports_what_it_renames_and_what_it_cannot_express(tmp_path):
    b = tnncc.GraphBuilder()
    x = b.input("my, input", (1, 2, 3, 3))
    tnncc.save(b.build(b.relu(x)), tmp_path / "a.tnnir")
    assert "'my, input' to " in cli("convert", "a.tnnir", cwd=tmp_path).stderr
    net = Net(0)
    tnncc.save(net.finish(net(ops.Expm1(), net.tensor(1, 4)))[0], tmp_path / "b.tnnir")
    assert "cannot express" in cli("convert", "b.tnnir", cwd=tmp_path, check=False).stderr
    assert not list(tmp_path.glob("b.tnn[pm]*"))


def test_convert_to_half_precision_halves_the_weights(tmp_path):
    cli("convert", FIXTURES / "tiny.onnx", "--half", cwd=tmp_path)
    assert (tmp_path / "tiny.tnnmodel").stat().st_size < 0.6 * len(DATA)
    assert_same_outputs(results(tmp_path / "tiny.tnnproto"), results(FIXTURES / "tiny.onnx"), 2e-3)
