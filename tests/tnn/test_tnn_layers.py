"""Every layer that we read, against what TNN's own reference device computed."""

import numpy as np
import pytest
from layer_cases import CASES, DETECTION, Case, floats, ints, noise, one, two

import tnncc
from harness import ROOT, assert_same_outputs, merged, prefixed, run_compiled
from tnncc.formats.tnn.int8_layers import QUANTIZED
from tnncc.formats.tnn.layer import LAYERS
from tnncc.ir.interpreter import interpret, random_inputs

with np.load(ROOT / "tests/fixtures/tnn_layers.npz") as stored:
    BY_TNN = dict(stored)


def by_tnn(name):
    return {output: BY_TNN[f"{name}/{output}"] for output in CASES[name].outputs}


def results(case, folder):
    return interpret(tnncc.load(case.write(folder)), case.inputs)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_gives_what_tnn_gives(name, tmp_path):
    assert_same_outputs(results(CASES[name], tmp_path), by_tnn(name))


def test_every_layer_has_a_case():
    tested = {layer.type for case in CASES.values() for layer in case.layers}
    assert {*LAYERS, *(f"Quantized{kind}" for kind in QUANTIZED)} - tested == set()


def test_every_stored_output_has_a_case():
    assert set(BY_TNN) == {f"{name}/{output}" for name, case in CASES.items() for output in case.outputs}


def compiled_as_one(names, target, folder):
    graph = merged({name: tnncc.load(CASES[name].write(folder)) for name in names})
    actual = run_compiled(graph, target, prefixed({name: CASES[name].inputs for name in names}))
    assert_same_outputs(actual, prefixed({name: by_tnn(name) for name in names}))


def test_compiled_detectors_give_what_tnn_gives(tmp_path):
    compiled_as_one(DETECTION, "generic", tmp_path)


@pytest.mark.slow
def test_every_compiled_layer_gives_what_tnn_gives(target, tmp_path):
    compiled_as_one(CASES, target, tmp_path)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("LSTM", "Detection", "Const"))])
def test_weights_can_be_invented_for(name, tmp_path):
    case = CASES[name]
    graph = tnncc.load(case.write(tmp_path), random_weights=True)
    assert {y: graph.outputs[y].shape for y in case.outputs} == {y: array.shape for y, array in by_tnn(name).items()}
    assert all(np.isfinite(y).all() for y in interpret(graph, random_inputs(graph)).values())


def test_convolution_1d_pads_each_end_by_its_own_number():
    assert by_tnn("Convolution1D with pads 2 0")["y"].shape == (1, 3, 8)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(("Reduce", "Tile"))])
def test_parameters_too_many_are_refused(name, tmp_path):
    """Reductions and `Tile` take any number. The rest get more than a case can have left to their defaults."""
    case = CASES[name]
    head, _, params = case.lines[0].partition(" : ")
    filler = "2 " if "Upsample" in head else "0 "  # it would take the first two for a size
    lines = [f"{head} : {params} {filler * 9}", *case.lines[1:]]
    with pytest.raises(tnncc.UnsupportedError, match=r"would ignore '[02 ]+' after parameter"):
        results(Case(lines, case.inputs, case.records, case.constants, case.scales), tmp_path)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (one("Softmax", "1 5"), r"Softmax \(it would ignore '5' after parameter 1\): 'y'"),
        (two("ReLU", "", noise(3)), r"ignore input 2 \('z'\)"),
        (two("HardSigmoid", "1 0", noise(5)), r"ignore input 2 \('z'\)"),
        (one("Clip", "0 1", floats(0), floats(2)), r"ignore input 3 \('k1'\)"),
        (one("Scale", "1 1 0", weights=noise(4), bias=noise(4)), "ignore its 'bias' buffer"),
        (one("Add", "-1", noise(5), weights=noise(1)), "ignore its 'weights' buffer"),
        (
            one("MatMul", "1", weights=np.ones((5, 2), "i1"), zero=np.ones(1, "i1"), scale=floats(1)),
            "its 'zero' buffer",
        ),
        (one("Gather", "1 0 0", ints(0), indices=ints(1)), "ignore its 'indices' buffer"),
    ],
)
def test_what_a_layer_would_ignore_is_named(case, words, tmp_path):
    with pytest.raises(tnncc.UnsupportedError, match=rf"(?s)m\.tnnproto.*{words}"):
        results(case, tmp_path)


@pytest.mark.parametrize(
    ("case", "plain"),
    [
        (one("Clip", "0 1", floats(0), floats(1)), one("Clip", "0 1")),
        (one("Scale", "1 1 0", weights=noise(4), bias=0 * noise(4)), one("Scale", "1 1 0", weights=noise(4))),
        (one("Gather", "1 0 1", ints(2), indices=ints(2)), one("Gather", "1 0 1", indices=ints(2))),
        (one("Upsample", "1 0 0 0", floats(0), floats(0), ints(1, 4, 6, 10)), one("Upsample", "1 2 2 0")),
    ],
)
def test_what_has_no_effect_is_let_through(case, plain, tmp_path):
    assert_same_outputs(results(case, tmp_path), results(plain, tmp_path), 0)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (one("Gather", "1 0 1", indices=ints(4)), "outside an axis of length 4"),
        (two("GridSample", "3 0 0", noise(1, 2, 2, 2)), "sampling mode 3"),
        (one("Reshape", "0 0 0 0", floats(np.inf)), "not finite"),
        (one("GLU", "2"), "do not add up"),
        (one("TopK", "1 1 1 0", outputs="y z"), r"cannot pick \[0\]"),
        (one("LSTMONNX", "0 3 0", noise(1, 12, 9), noise(1, 12, 3), noise(1, 24)), r"shape \[1, 12, 15\]"),
        (Case(["Range a a a > y", "Neg x > z"], constants={"a": ints(0)}), "no range from 0 to 0 in steps of 0"),
        (one("BiasAdd", weights=ints(1, 2, 3, 4)), "integers has no scale"),
    ],
)
def test_forms_that_are_refused(case, words, tmp_path):
    with pytest.raises(tnncc.Error, match=words) as caught:
        results(case, tmp_path)
    assert "'y'" in str(caught.value)
