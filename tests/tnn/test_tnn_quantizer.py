"""Against the files that TNN's own quantizer wrote, and the results that its reference device gave for them."""

import functools
from pathlib import Path

import numpy as np
import pytest

import tnncc
from harness import assert_same_outputs, cli, merged, prefixed, run_compiled
from tnncc import driver
from tnncc.api import declare_preprocessing
from tnncc.formats.common.request import Request
from tnncc.formats.inputs.samples import InputReader, Samples
from tnncc.formats.tnn.model import SCALE_SUFFIX, parse_model
from tnncc.formats.tnn.reader import read_proto
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.ir.types import Quant
from tnncc.quantization.calibration.statistics import KL_BINS
from tnncc.quantization.scheme import TNN_FILES, Scheme
from tnncc.quantization.weights.quantize import quantize_weights

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantizer"
EXPECTED = dict(np.load(FIXTURES / "expected.npz"))
METHODS = sorted(name for name in EXPECTED if name.startswith("b"))
# TNN's own result for b3_w3_t1 is 84% off the float model, as its ReLU and ReLU6 forget the zero point.
SOUND_METHODS = [name for name in METHODS if name != "b3_w3_t1"]
PREPROCESSING = ("-n", "128,128,128", "-s", "0.0078125,0.0078125,0.0078125")


def scheme_of(method):
    return Scheme.choose(TNN_FILES, *(part[1:] for part in method.split("_")))


class Files:
    def __init__(self, proto):
        self.path = proto
        self.layers = {layer.name: layer for layer in read_proto(proto, Request()).layers}
        self.records = parse_model(proto.with_suffix(".tnnmodel").read_bytes()).records

    def grid(self, blob):
        return self.records[blob + SCALE_SUFFIX].buffers

    def results(self):
        graph = tnncc.load(self.path)
        return np.stack([interpret(graph, {"input": x})["output"] for x in EXPECTED["input"]])


def by_tnn(method):
    return Files(FIXTURES / f"{method}.quantized.tnnproto")


@pytest.fixture(scope="module")
def tiny():
    return driver.simplified(declare_preprocessing(tnncc.load(FIXTURES / "tiny.tnnproto"), 128, 1 / 128, False))


@pytest.fixture(scope="module")
def by_us(tiny, tmp_path_factory):
    observer = driver.interpreted_observer(list(Samples(FIXTURES / "calibration", InputReader.of(tiny))))

    @functools.cache
    def quantize(method):
        path = tmp_path_factory.mktemp(method) / "m.tnnproto"
        graph = driver.quantized(tiny, scheme_of(method), observer)
        if method == "b3_w3_t1":
            with pytest.warns(tnncc.TnnccWarning, match="x86 and arm back ends ignore"):
                return Files(tnncc.save(graph, path)[0])
        return Files(tnncc.save(graph, path)[0])

    return quantize


def relative_error(results):
    return np.linalg.norm(results - EXPECTED["tiny"]) / np.linalg.norm(EXPECTED["tiny"])


def test_the_float_model_gives_tnns_results():
    np.testing.assert_allclose(Files(FIXTURES / "tiny.tnnproto").results(), EXPECTED["tiny"], atol=1e-6)


@pytest.mark.parametrize("method", SOUND_METHODS)
def test_tnns_files_give_tnns_bytes_in_the_interpreter(method):
    np.testing.assert_array_equal(by_tnn(method).results(), EXPECTED[method])


@pytest.mark.parametrize(
    "methods", [SOUND_METHODS[:1], pytest.param(SOUND_METHODS[1:], marks=pytest.mark.slow)], ids=["first", "others"]
)
def test_tnns_files_give_tnns_bytes_when_compiled(target, methods):
    batch = {"input": EXPECTED["input"][:, 0]}
    shapes = {"input": batch["input"].shape}
    graph = merged({method: tnncc.load(by_tnn(method).path, input_shapes=shapes) for method in methods})
    actual = run_compiled(graph, target, prefixed(dict.fromkeys(methods, batch)))
    assert_same_outputs(actual, {f"{method}/output": EXPECTED[method][:, 0] for method in methods}, 0)


@pytest.mark.parametrize("method", SOUND_METHODS)
def test_tnns_files_survive_being_saved_again(method, tmp_path):
    again = Files(tnncc.save(tnncc.load(by_tnn(method).path), tmp_path / "m.tnnproto")[0])
    np.testing.assert_array_equal(again.results(), EXPECTED[method])


@pytest.mark.parametrize("method", SOUND_METHODS)
def test_the_same_layers_are_quantized(method, by_us):
    ours, theirs = ({n: x.type for n, x in f.layers.items() if x.is_quantized} for f in (by_us(method), by_tnn(method)))
    assert ours == theirs


@pytest.mark.parametrize("method", METHODS)
def test_blob_scales_equal_tnns(method, by_us):
    ours, theirs, plain = by_us(method), by_tnn(method), by_tnn(f"b0_w0_{method[-2:]}")
    for name, layer in theirs.layers.items():
        if not (layer.is_quantized and ours.layers[name].is_quantized):
            continue
        twin = ours.layers[name]
        for blob, our_blob in zip(layer.inputs + layer.outputs, twin.inputs + twin.outputs, strict=True):
            got, wanted = ours.grid(our_blob), theirs.grid(blob)
            full_range = plain.grid(blob)["scale"]
            one_bin = full_range / KL_BINS * 1.01 * method.startswith("b2")
            # On purpose: ACIQ stops at the largest value seen, and a channel that never fired still gets a scale.
            scale = np.minimum(wanted["scale"], full_range * KL_BINS / (KL_BINS - 0.5))
            scale = scale if method[:2] in ("b4", "b5") else wanted["scale"]
            assert (got["scale"] > 0).all()
            assert (np.abs(got["scale"] - scale) <= 1e-4 * scale + one_bin)[scale > 0].all(), blob
            np.testing.assert_array_equal(got["zero"], wanted["zero"], blob)


@pytest.mark.parametrize("method", METHODS)
def test_weights_equal_tnns_given_its_blob_scales(method, tiny):
    theirs = by_tnn(method)
    convs = [node for node in tiny if isinstance(node.op, ops.Conv)]
    assert len(convs) == 8
    for node in convs:
        name, (_, weights, bias) = node.layers[0], node.operands
        wanted, source = theirs.records[name].buffers, theirs.grid(theirs.layers[name].inputs[0])
        source = Quant.of(np.maximum(source["scale"], 1e-20), source["zero"])
        integers, grid, steps = quantize_weights(node.op, weights.data, bias.data, source, None, scheme_of(method))
        scale, zero = grid.spread(len(wanted["scale"]))
        alive = wanted["scale"] > 0  # on purpose, a filter with nothing in it keeps its bias
        apart = integers.reshape(len(scale), -1) - wanted["weights"].reshape(len(scale), -1).astype(int)
        assert np.abs(apart[alive]).max() <= 1, name
        np.testing.assert_allclose(scale[alive], wanted["scale"][alive], 1e-4, err_msg=name)
        np.testing.assert_array_equal(zero, wanted["zero"], name)
        alive = np.resize(alive, len(steps))
        if method.endswith("t2"):  # TNN reads past its one scale here, and erases a bias where it finds a zero
            alive &= wanted["bias"] != 0
            assert alive.mean() > 0.5
        np.testing.assert_allclose(steps[alive], wanted["bias"][alive], 1e-4, 1, err_msg=name)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_about_as_accurate_as_in_tnn_or_better(method, by_us):
    yardstick = method if method in SOUND_METHODS else "b0_w0_t1"
    assert relative_error(by_us(method).results()) < 1.25 * relative_error(EXPECTED[yardstick])


def test_the_command_takes_tnns_flags_and_writes_tnns_names(by_us, tmp_path):
    files = ("-p", FIXTURES / "tiny.tnnproto", "-m", FIXTURES / "tiny.tnnmodel", "-i", FIXTURES / "calibration")
    done = cli("quantize", *files, *PREPROCESSING, "-b", "KL", "-w", "1", "-t", "1", "-r", "0", cwd=tmp_path)
    names = ["model.quantized.tnnproto", "model.quantized.tnnmodel"]
    assert done.stdout.split() == names
    assert "warning" not in done.stderr
    ours, wanted = Files(tmp_path / names[0]), by_us("b2_w1_t1")
    for name, record in wanted.records.items():
        np.testing.assert_allclose(ours.records[name].buffers["scale"], record.buffers["scale"], 2e-3, err_msg=name)


def test_the_default_method_beats_tnns_default_and_has_no_zero_points(tmp_path):
    cli(
        "quantize", FIXTURES / "tiny.onnx", "-i", FIXTURES / "calibration", *PREPROCESSING, "-o", tmp_path / "a" / "b.1"
    )
    ours = Files(tmp_path / "a" / "b.1.quantized.tnnproto")
    assert not any(record.buffers["zero"].any() for record in ours.records.values())
    assert relative_error(ours.results()) < relative_error(EXPECTED["b0_w0_t0"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-b", "1"], "there is no blob method '1'"),
        (["-w", "kl"], "there is no weight method 'kl'"),
        (["-t", "3"], "there is no merge type '3'"),
        (["-n", "1,2"], "needs one finite number, or 3"),
        (["-r", "2"], "invalid choice"),
        (["--exclude", "conv_33"], "there is no layer 'conv_33'"),
        (["-m", "nowhere.tnnmodel"], "nowhere.tnnmodel"),
        (["-i", "nowhere"], "nowhere: cannot list the samples"),
        (["-i", "."], "there is no usable sample"),
        (["-p", FIXTURES / "b0_w0_t0.quantized.tnnproto"], "quantized already"),
    ],
)
def test_a_bad_flag_is_explained_and_leaves_no_model(flags, message, tmp_path):
    done = cli(
        "quantize", "-p", FIXTURES / "tiny.tnnproto", "-i", FIXTURES / "calibration", *flags, cwd=tmp_path, check=False
    )
    assert done.returncode and message in done.stderr
    assert not list(tmp_path.iterdir())
