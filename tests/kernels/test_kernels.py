"""Compiled kernels against the numpy references, on every instruction set.

To run only some cases: pytest tests/kernels/test_kernels.py -k "int8_conv and avx2" --cases "depthwise*"
"""

import pytest
from conv_cases import CONV
from families import FAMILIES
from int8_cases import INT8_CONV

import harness
import tnncc
from nets import Net
from tnncc import driver
from tnncc.host.zig import find_zig
from tnncc.ir.schedule import Gemm, Winograd
from tnncc.packaging.toolchain import find_toolchain, zig_toolchain
from tnncc.passes.manager import Context, PassManager
from tnncc.schedules import packing_plan
from tnncc.targets.catalog import CPUS, TYPICAL, host_core, host_machine
from tnncc.targets.systems import LINUX, WEB


@pytest.fixture
def built_with_zig(monkeypatch):
    monkeypatch.setattr(harness, "find_toolchain", lambda machine: zig_toolchain(find_zig(), machine, LINUX))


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


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_with_zig_in_place_of_gcc(family, target, built_with_zig):
    if target.isa.machines == WEB.machines:
        pytest.skip("WebAssembly is always built with zig")
    family.check(usual_cases(family, target), target)


def test_zig_stores_one_lane_of_avx512_and_leaves_its_neighbour(built_with_zig):
    """These cases have one channel more than whole vectors, in shorts and in bytes."""
    target = TYPICAL["avx512bw"]
    harness.skip_unless_runnable(target)
    INT8_CONV.check(["shorts_depthwise", "pointwise_above_its_tiles", "grey_3x3"], target)


@pytest.mark.parametrize("family", [CONV, INT8_CONV], ids=["float", "int8"])
def test_tiles_that_read_several_narrow_panels(family, monkeypatch, tmp_path):
    monkeypatch.setattr(packing_plan, "_WORTH_SHARING", 0)
    core = host_core()
    graph, inputs = family.build(sorted(family.core), core.isa.lanes)
    plan = packing_plan.PackingPlan([core.isa.lanes // 2, core.isa.lanes])
    lowered = driver.lowered(driver.simplified(graph), core, PassManager(Context(packing=plan)))
    in_parts = {type(each) for node in lowered for _, each in node.op.algorithms if getattr(each, "part", None)}
    assert in_parts >= ({Gemm, Winograd} if family is CONV else {Gemm})
    package = driver.build_package([(lowered, core)], find_toolchain(host_machine()), tmp_path / "m")
    outputs = tnncc.load_package(package).Model().run(inputs)
    harness.assert_same_outputs(outputs, tnncc.interpret(graph, inputs), family.tolerance)


def test_two_vector_widths_share_large_weights(tmp_path):
    harness.skip_unless_runnable(TYPICAL["avx2"])
    net = Net(0)
    graph, inputs = net.finish(net.conv(net.conv(net.tensor(1, 256, 7, 7), 256, 3, pads=1), 512))
    one, both = (
        tnncc.compile(graph, tmp_path / f"m{i}", isa=isa) for i, isa in enumerate(["avx512bw", "avx2,avx512bw"])
    )
    assert (both / "weights.bin").stat().st_size <= (one / "weights.bin").stat().st_size
    harness.assert_same_outputs(tnncc.load_package(both).Model().run(inputs), tnncc.interpret(graph, inputs), 1e-4)
