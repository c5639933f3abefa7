"""What every reader shares: fixing inputs, stopping early, and the one error for all that is unsupported."""

import numpy as np
import pytest

import tnncc
from tnncc.formats.common.request import Request, resolve_shapes
from tnncc.formats.common.unsupported import LayerLinks, Refusal, last_good_tensors, refuse_layers


def fix(dims, dtype, value, **shapes):
    remaining, values = Request(shapes, {"k": value}).inputs({"x": [2], "k": dims}, {"k": dtype}, {"x", "k"})
    assert remaining == {"x": (2,)}
    assert values["k"].dtype == dtype
    return values["k"].tolist()


@pytest.mark.parametrize(
    ("dims", "dtype", "value", "expected"),
    [
        ([], "bool", 1, True),
        ([], "int64", [16000.0], 16000),
        ([2, 2], "float32", 0.5, [[0.5, 0.5], [0.5, 0.5]]),
        ([2], "float32", [3], [3, 3]),
        ([2, 2], "int32", [1, 2, 3, 4], [[1, 2], [3, 4]]),
        (["batch", 2], "int64", 7, [[7, 7]]),
        (["batch", 2], "int64", [1, 2, 3, 4], [[1, 2], [3, 4]]),
        (["batch", "tokens"], "int64", [1, 2, 3], [[1, 2, 3]]),
        (["batch", "tokens"], "int64", [[1], [2]], [[1], [2]]),
        (None, "uint8", [[1, 255]], [[1, 255]]),
    ],
)
def test_a_fixed_value_takes_the_inputs_type_and_shape(dims, dtype, value, expected):
    assert fix(dims, dtype, value) == expected


def test_a_single_number_fills_a_dynamic_shape_only_once_that_is_given():
    assert fix(["batch", "tokens"], "int64", 1, k=[1, 3]) == [[1, 1, 1]]
    with pytest.raises(tnncc.ShapeError, match="--input-shape k:SIZE,SIZE"):
        fix(["batch", "tokens"], "int64", 1)


@pytest.mark.parametrize(
    ("dims", "dtype", "value", "message"),
    [
        ([], "int64", 0.5, "int64, and 0.5 does not fit"),
        ([2], "uint8", [1, 256], "uint8, and 256 does not fit"),
        ([], "bool", 2, "bool, and 2 does not fit"),
        ([], "float32", 1e39, "float32, and 1e.39 does not fit"),
        ([], "int32", np.nan, "nan does not fit"),
        ([], "float32", "one", "must be one or more numbers"),
        ([2], "float32", [], "must be one or more numbers"),
        ([2, 2], "float32", [[1, 2], [3]], "differ in length"),
        ([2, 3], "float32", [1, 2], r"one number or 6, not \[2\]"),
        ([2, 3], "float32", np.zeros((3, 2)), r"one number or 6, not \[3, 2\]"),
        (["batch", 2], "float32", [1, 2, 3], r"not \[3\]"),
        ([1 << 30, 1 << 30], "float32", 0, "size in bytes"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(dims, dtype, value, message):
    with pytest.raises(tnncc.Error, match=f"cannot fix input 'k': .*{message}"):
        fix(dims, dtype, value)


def test_unknown_names_are_refused():
    with pytest.raises(tnncc.Error, match=r"no input 'y' to fix; the inputs are \['x'\]"):
        Request(fixed={"y": 1}).inputs({"x": [1]}, {}, {"x"})
    with pytest.raises(tnncc.Error, match="no tensor 'logit' to stop at: did you mean 'logits'"):
        Request(stop_at=("logit",)).outputs(["y"], ["x", "logits", "y"])


def test_only_stopping_early_drops_inputs():
    declared, shapes = {"x": [1], "unused": [1, "n"]}, {"unused": [1, 2]}
    assert Request(shapes).inputs(declared, {}, {"x"}) == ({"x": (1,), "unused": (1, 2)}, {})
    assert Request(shapes, stop_at=("a",)).inputs(declared, {}, {"x"}) == ({"x": (1,)}, {})
    assert Request(stop_at=("a",)).inputs(declared, {}, {"x"}) == ({"x": (1,)}, {})


@pytest.mark.parametrize(
    ("dims", "example"),
    [
        (["batch", "tokens"], "SIZE,SIZE"),
        (["batch", "frames", 80], "SIZE,SIZE,80"),
        (["n", "h", "w", 3], "SIZE,SIZE,SIZE,3"),
    ],
)
def test_a_shape_hint_guesses_no_size(dims, example):
    with pytest.raises(tnncc.ShapeError, match=f"--input-shape x:{example}$"):
        resolve_shapes({"x": dims}, {}, may_be_dynamic=lambda name, axis: False, least_size=0)


def test_one_error_gives_each_cause_and_where_to_stop():
    steps = [
        LayerLinks(["x", "w"], ["a b", "-side"], False),
        LayerLinks(["a b", "w"], ["c"], True),
        LayerLinks(["c", "x"], ["y"], False),
    ]
    stop_at = last_good_tensors(steps, ["y", "-side"], {"a b", "-side", "c", "y"})
    with pytest.raises(tnncc.UnsupportedError) as caught:
        refuse_layers([Refusal("Odd", "one", "leave it out"), ("Even", "two")], stop_at=stop_at)
    assert str(caught.value).splitlines() == [
        "unsupported ops:",
        "  Odd: 'one'",
        "    try: leave it out",
        "  Even: 'two'",
        "to keep the part before them, and do the rest in your own code, add: --stop-at 'a b' --stop-at=-side",
    ]
