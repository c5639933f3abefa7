"""The self-test passes on a right build and fails on a wrong one, from Python and from C.

Builds for Linux have none, so these tests give them one.
"""

from pathlib import Path

import numpy as np
import pytest
from system_builds import classifier, in_int8

import harness
import tnncc
from harness import run
from onnx_models import write_onnx
from tnncc import driver
from tnncc.packaging.package import Products
from tnncc.packaging.self_test import prepare_self_test
from tnncc.packaging.toolchain import find_toolchain
from tnncc.targets.catalog import host_core, host_machine

MANY_TYPES = """(float[n,2000] x, int64[3] k) => (float16[n,2000] h, int64[2,m] found, float[n,2000] r, int64[3] j) {
    h = Cast<to = 10>(x)  positive = Relu(x)  found = NonZero(positive)
    noise = RandomUniformLike(x)  logarithm = Log(x)  r = Add(noise, logarithm)  j = Add(k, k)
}"""


def verdicts(graph, test, folder):
    """What `python -m net` and a C program say."""
    core, products = host_core(), Products(library=True, self_test=test)
    lowered = driver.lowered(driver.simplified(graph), core)
    driver.build_package([(lowered, core)], find_toolchain(host_machine()), folder / "net", products)
    caller = Path(__file__).with_name("self_test_caller.c")
    run("gcc", "-fsanitize=address", caller, "-Inet", "net/libnet.a", "-o", "caller", cwd=folder)
    python = harness.native_python("-m", "net", cwd=folder, check=False)
    return (
        python.returncode,
        python.stdout + python.stderr,
        run("setarch", "-R", "./caller", "net/weights.bin", cwd=folder).stdout,
    )


def test_each_kind_of_output_is_compared(tmp_path):
    graph = tnncc.load(write_onnx(tmp_path / "m.onnx", MANY_TYPES))
    test = prepare_self_test(driver.simplified(graph), rounds=False)
    assert [len(y["places"]) for y in test["outputs"]] == [500, 500, 500, 3]
    status, in_python, in_c = verdicts(graph, test, tmp_path)
    assert status == 0 and "passed" in in_python and in_c[0] == "0"

    test["outputs"][0]["values"][7] += 0.1
    status, in_python, in_c = verdicts(graph, test, tmp_path)
    assert status == 1 and in_python.endswith("'h' differs from the reference\n")
    assert in_c == "5 'h' differs from the reference\n"


def test_another_shape_fails_and_a_build_without_a_test_says_so(tmp_path):
    graph = classifier()
    test = prepare_self_test(driver.simplified(classifier(32, 24)), rounds=False)
    test["inputs"] = prepare_self_test(driver.simplified(graph), rounds=False)["inputs"]
    _, in_python, in_c = verdicts(graph, test, tmp_path)
    assert "'scores' has another shape" in in_python and "5 'scores' has another shape" in in_c
    assert verdicts(graph, None, tmp_path)[2] == "1 this build has no self-test\n"


def test_an_int8_model_is_stable_enough_to_compare():
    (output,) = prepare_self_test(in_int8(classifier()), rounds=True)["outputs"]
    assert len(output["places"]) == 360


def test_the_largest_numbers_are_always_compared():
    b = tnncc.GraphBuilder()
    graph = driver.simplified(b.build(b.input("x", (1, 5000)) * np.float32([1] * 4321 + [1e6] + [1] * 678)))
    assert 4321 in prepare_self_test(graph, rounds=False)["outputs"][0]["places"]


@pytest.mark.parametrize(("input", "last"), [("float", "Sin(large)"), ("uint8", "Sin(large)"), ("float", "Sub(f, f)")])
def test_an_output_that_hangs_on_near_ties_or_is_zero_is_not_compared(tmp_path, input, last):
    text = f"({input}[1,600] x) => (float[1,600] y) {{ f = Cast<to = 1>(x)  large = Mul(f, gain)  y = {last} }}"
    graph = driver.simplified(tnncc.load(write_onnx(tmp_path / "m.onnx", text, gain=np.float32(10000.3))))
    with pytest.warns(tnncc.TnnccWarning, match="no self-test, as .* near ties"):
        assert prepare_self_test(graph, rounds=False) is None
