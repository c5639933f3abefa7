"""Compiled kernels against the numpy references, on every instruction set.

To run only some cases: pytest tests/kernels/test_kernels.py -k "int8_conv and avx2" --cases "depthwise*"
"""

import tempfile
from pathlib import Path

import pytest
from attention_cases import ATTENTION
from conv_cases import CONV
from float_cases import FLOAT, MOVES
from int8_cases import INT8_CONV, INT8_OTHER
from run_time_cases import RUN_TIME

import harness
import tnncc
from tnncc import driver
from tnncc.ir.schedule import Gemm, Winograd
from tnncc.packaging.toolchain import find_toolchain
from tnncc.passes.manager import PassManager
from tnncc.targets import cost
from tnncc.targets.catalog import CPUS, TYPICAL

FAMILIES = {
    "float_conv": CONV,
    "float_other": FLOAT,
    "moves": MOVES,
    "int8_conv": INT8_CONV,
    "int8_other": INT8_OTHER,
    "run_time": RUN_TIME,
    "attention": ATTENTION,
}


def usual_cases(family, target):
    """The core cases, and this instruction set's turn of the others. Together, those that run here cover all."""
    runnable = [each for each in TYPICAL.values() if not harness.why_not_runnable(each)]
    others = [name for name in family.cases if name not in family.core]
    return [*sorted(family.core), *others[runnable.index(target) :: len(runnable)]]


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_kernels_match_the_references(family, target, pytestconfig):
    pattern = pytestconfig.getoption("--cases")
    names = family.matching(pattern) if pattern else usual_cases(family, target)
    if not names:
        pytest.skip(f"no case matches {pattern}")
    family.check(names, target)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_remaining_cases_match_the_references(family, target):
    family.check([name for name in family.cases if name not in usual_cases(family, target)], target)


@pytest.mark.slow
@pytest.mark.parametrize("family", [CONV, INT8_CONV], ids=["float", "int8"])
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a55", "cortex-a72", "cortex-a76"])
def test_tiles_and_orders_that_are_tuned_for_a_core(family, cpu):
    harness.skip_unless_runnable(CPUS[cpu])
    family.check(sorted(family.core), CPUS[cpu])


@pytest.mark.parametrize("family", [CONV, INT8_CONV], ids=["float", "int8"])
def test_tiles_that_read_a_part_of_another_variants_panels(family, monkeypatch):
    harness.skip_unless_runnable(TYPICAL["avx2"])
    monkeypatch.setattr(cost, "_if_shared", lambda problem, cycles: cycles / 9)
    graph, inputs = family.build(sorted(family.core), 16)
    manager, cores = PassManager(), [TYPICAL["avx512bw"], TYPICAL["avx2"]]
    _, lowered = (driver.lowered(driver.simplified(graph), core, manager) for core in cores)
    split = {type(s) for node in lowered for _, s in node.op.algorithms if getattr(s, "split", 1) > 1}
    assert split >= ({Gemm, Winograd} if family is CONV else {Gemm})
    with tempfile.TemporaryDirectory() as folder:
        package = driver.build_package([(lowered, cores[1])], find_toolchain("x86_64"), Path(folder, "m"))
        outputs = tnncc.load_package(package).Model().run(inputs)
    harness.assert_same_outputs(outputs, tnncc.interpret(graph, inputs), family.tolerance)
