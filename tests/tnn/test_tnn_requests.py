"""`--stop-at` and `--fix` on TNN's files."""

import shlex

import numpy as np
import pytest
from layer_cases import CASES, Case, ints, noise

import tnncc
from harness import assert_same_outputs, cli
from tnncc.ir.interpreter import interpret

_GUIDE = dict.fromkeys(("colours", "bias", "shifts", "slopes", "weights", "offset"), noise(3))
ODD_END = Case(
    ["Abs x > a", "Neg a > b", "HDRGuide b z > c", "Exp c > d", "ConstantOfShape a > e", "Inverse d > y"],
    {"z": noise(2)},
    {"c": _GUIDE, "e": {"weights": noise(1)}},
)


def test_one_error_lists_every_cause_and_says_where_to_stop(tmp_path):
    path = ODD_END.write(tmp_path)
    with pytest.raises(
        tnncc.UnsupportedError, match=r"(?s)HDRGuide: 'c'.*ConstantOfShape .*run time.*Inverse: 'y'"
    ) as caught:
        tnncc.load(path)
    flags = shlex.split(str(caught.value).rpartition("add: ")[2])
    assert flags == ["--stop-at", "b", "--stop-at", "a"]
    cli("convert", path, "-o", "cut.tnnproto", *flags, cwd=tmp_path)
    x = ODD_END.inputs["x"]
    assert_same_outputs(interpret(tnncc.load(tmp_path / "cut.tnnproto"), {"x": x}), {"b": -abs(x), "a": abs(x)}, 0)


@pytest.mark.parametrize("random_weights", [False, True])
def test_stopping_drops_the_inputs_that_only_the_rest_needs(tmp_path, random_weights):
    graph = tnncc.load(ODD_END.write(tmp_path), stop_at=["b"], random_weights=random_weights)
    assert ([x.name for x in graph.inputs], list(graph.outputs)) == (["x"], ["b"])


def test_an_unknown_tensor_is_named_with_the_file(tmp_path):
    with pytest.raises(tnncc.Error, match=r"m\.tnnproto.*no tensor 'nothing'"):
        tnncc.load(ODD_END.write(tmp_path), stop_at=["nothing"])


def test_a_blob_that_tnn_fuses_away_can_be_stopped_at(tmp_path):
    case = CASES["QuantizedAdd in a convolution"]
    stopped = interpret(tnncc.load(case.write(tmp_path), stop_at=["a"]), case.inputs)
    alone = Case(case.lines[:1], records=case.records, scales=case.scales)
    assert_same_outputs(stopped, interpret(tnncc.load(alone.write(tmp_path)), case.inputs), 0)


def test_a_fixed_input_may_decide_a_shape(tmp_path):
    case = Case(["Reshape x size > y : 0 0 0 0"], {"size": ints(0, 0)})
    path, x = case.write(tmp_path), case.inputs["x"]
    with pytest.raises(tnncc.UnsupportedError, match=r"only known at run time.*\n.*add --fix size=VALUE"):
        tnncc.load(path)
    graph = tnncc.load(path, fix={"size": [6, 10]})
    assert [x.name for x in graph.inputs] == ["x"]
    np.testing.assert_array_equal(interpret(graph, {"x": x})["y"], x.reshape(6, 10))


def test_a_model_that_fits_only_its_own_shape_is_told_that_shape(tmp_path):
    """As a feature pyramid that adds a table of the size that it was exported for."""
    case = Case(["Abs x > a", "Add a k > y : 1"], constants={"k": noise(1, 4, 3, 5)})
    path = case.write(tmp_path)
    refusal = cli("show", path, "--input-shape", "x:1,4,4..9,2..9", check=False).stderr
    assert refusal.rstrip().endswith("with flags such as --input-shape x:1,4,3,5")
