"""Every quantization reports its SQNR, and warns when the result is of no use."""

import logging
import re
import warnings

import numpy as np
import pytest

import tnncc

SHAPE = (1, 4, 8, 8)
SAMPLES = list(np.random.default_rng(0).uniform(-1, 1, (6, *SHAPE)).astype(np.float32))


def network(signal):
    """The last layer takes the difference of two channels, which differ by only `signal`."""
    b = tnncc.GraphBuilder()
    twins = np.array([[1, 0, 0, 0], [1, signal, 0, 0]]).reshape(2, 4, 1, 1)
    x = b.conv(b.conv(b.input("x", SHAPE), np.eye(4).reshape(4, 4, 1, 1), name="stem"), twins, name="twins")
    x = b.conv(x, np.reshape([-1, 1], (1, 2, 1, 1)) / signal, name="difference")
    return b.build(b.conv(x, np.ones((1, 1, 1, 1)), name="head"))


def reported(caplog):
    (figure,) = re.findall(r"SQNR of (\S+) dB against float, on 6 of the samples", caplog.text)
    return float(figure)


@pytest.mark.parametrize("for_tnn", [False, True])
def test_a_good_result_is_reported_and_a_bad_one_warns_with_a_remedy_that_works(for_tnn, caplog):
    caplog.set_level(logging.INFO, "tnncc")
    with pytest.warns(tnncc.TnnccWarning, match="mostly noise. The worst layers are .*'difference'") as caught:
        tnncc.quantize(network(0.003), SAMPLES, for_tnn=for_tnn, all_int8=True)
    assert reported(caplog) < 10
    caplog.clear()
    named = re.findall(r"--exclude (\w+)", str(caught[0].message))
    with warnings.catch_warnings(action="error"):
        tnncc.quantize(network(0.003), SAMPLES, for_tnn=for_tnn, exclude=named, all_int8=True)
    assert reported(caplog) > 30


@pytest.mark.parametrize("colour", [0, [-2.1, -2.0, -1.8, 0]], ids=["zeros", "black_less_the_mean"])
def test_blank_samples_warn(colour):
    blank = np.zeros(SHAPE, np.float32) + np.reshape(colour, (-1, 1, 1))
    with pytest.warns(tnncc.TnnccWarning, match="every calibration sample is blank"):
        tnncc.quantize(network(1), [blank] * 3)
