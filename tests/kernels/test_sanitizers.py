"""The kernel cases under AddressSanitizer and UBSan, with guard space round every buffer of the arena."""

import json
import subprocess
from copy import copy
from dataclasses import replace
from functools import partial

import amx_cases
import free_sizes
import precision_cases
import pytest
from attention_cases import ATTENTION
from conv_cases import chains
from families import FAMILIES

import harness
from nets import Net
from tnncc import driver
from tnncc.codegen.program import size_table
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.ir.memory import Slot, buffer_sizes
from tnncc.ir.sizes import typical
from tnncc.quantization.scheme import Scheme
from tnncc.targets.catalog import TYPICAL, runs_here
from tnncc.targets.target import resolve_target

GUARD_BYTES = 4096
NATIVE = resolve_target().core


@pytest.fixture
def run_sanitized(tmp_path, monkeypatch):
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if "/" not in library:
        pytest.skip("gcc's libasan is not installed")
    monkeypatch.setenv("CC", "gcc -fsanitize=address,undefined -fno-sanitize-recover=all")

    def run(graph, target, inputs, shortened_by=0, precision="f32"):
        lowered, guards, end = precision_cases.lowered(graph, target, precision), [], 0
        for buffer, size in buffer_sizes(lowered).items():
            guards.append((max(end - shortened_by, 0), end + GUARD_BYTES))
            lowered.addresses[buffer], end = end + GUARD_BYTES, end + GUARD_BYTES + typical(size)
        if lowered.sizes:  # each buffer goes above the one before, and its last bytes are the guard
            sizes = enumerate(buffer_sizes(lowered).items())
            stack = [Slot([buffer], size + GUARD_BYTES, [i - 1] if i else []) for i, (buffer, size) in sizes]
            monkeypatch.setattr(size_table, "slots", lambda _: stack)
            guards = {
                "words": list(size_table.SizeTable(lowered).buffers.values()),
                "bytes": GUARD_BYTES + shortened_by,
            }
        folder = harness.build_package(lowered, target, tmp_path / "model")
        (folder / "guards.json").write_text(json.dumps(guards))
        return harness.run_package(folder, inputs, {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"})

    return run


def test_an_overrun_is_noticed(run_sanitized):
    net = Net(0)
    x = net.tensor(1, 16, 8, 8)
    graph, inputs = net.finish(net.pool(ops.MaxPool, net.conv(x, 16), 2))
    with pytest.raises(AssertionError, match="AddressSanitizer: use-after-poison"):
        run_sanitized(graph, NATIVE, inputs, shortened_by=1024)


def test_an_overrun_is_noticed_where_sizes_are_free(run_sanitized):
    net = free_sizes.FreeNet(0)
    graph, inputs = net.finish(net.pool(ops.MaxPool, net.conv(net.tensor(1, 16, 8, 8), 16), 2))
    with pytest.raises(AssertionError, match="AddressSanitizer: use-after-poison"):
        run_sanitized(graph, NATIVE, inputs, shortened_by=1024)


@pytest.mark.parametrize("case", [free_sizes.float_case, free_sizes.int8_case], ids=["float", "int8"])
@pytest.mark.parametrize("seeds", [range(40, 43), pytest.param(range(43, 70), marks=pytest.mark.slow)], ids=str)
def test_random_graphs_at_random_sizes(case, seeds, run_sanitized):
    free_sizes.check({seed: case(seed) for seed in seeds}, NATIVE, 1e-4, run_sanitized)


def test_sizes_that_depend_on_the_data(run_sanitized):
    free_sizes.check(free_sizes.cases_of(free_sizes.COUNTED, free_sizes.COUNTED.cases, 8), NATIVE, 1e-5, run_sanitized)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_core_cases(family, run_sanitized):
    family.check(sorted(family.core), NATIVE, run_sanitized)


@pytest.mark.slow
@pytest.mark.parametrize("core", [precision_cases.EMULATED, precision_cases.REAL], ids=["emulated", "avx512bf16"])
def test_bfloat16_at_random_sizes(core, run_sanitized):
    harness.skip_unless_runnable(core)
    cases = free_sizes.cases_of(precision_cases.DIRECT, ["odd_stem", "odd_groups", "dense"], core.isa.lanes)
    cases |= free_sizes.cases_of(ATTENTION, ["above_its_blocks_with_masks"], core.isa.lanes)
    assert sum(bool(graph.input_sizes) for graph, _ in cases.values()) == 4
    free_sizes.check(cases, core, precision_cases.BFLOAT_TOLERANCE, partial(run_sanitized, precision="bf16"))


def test_amx_on_bytes(run_sanitized):
    harness.skip_unless_runnable(amx_cases.EMULATED)
    amx_cases.BYTES.check(sorted(amx_cases.BYTES.core), amx_cases.EMULATED, run_sanitized)


@pytest.mark.slow
def test_strips_on_amx(run_sanitized):
    core, (graph, inputs) = replace(amx_cases.EMULATED, cache_bytes=24 << 10), chains(1)
    harness.skip_unless_runnable(core)
    int8 = driver.quantized(driver.simplified(graph), Scheme(), driver.interpreted_observer([inputs]))
    harness.assert_same_outputs(run_sanitized(int8, core, inputs), interpret(int8, inputs), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize(
    ("family", "precision"),
    [
        *((family, "f32") for family in (amx_cases.BYTES, FAMILIES["int8_conv"], FAMILIES["run_time"])),
        *((family, "bf16") for family in (amx_cases.BFLOAT, FAMILIES["float_conv"], ATTENTION, FAMILIES["run_time"])),
    ],
    ids=["bytes", "int8_conv", "run_time", "bfloat", "float_conv", "attention", "run_time_bf16"],
)
def test_every_case_on_amx(family, precision, free, run_sanitized):
    """The emulation's loads and stores are plain C, so the sanitizers see them, as they would not the real ones."""
    core, run = amx_cases.EMULATED, partial(run_sanitized, precision=precision)
    harness.skip_unless_runnable(core)
    if precision == "bf16":
        family = copy(family)
        family.tolerance = 0.08
    if free:
        free_sizes.check(free_sizes.cases_of(family, sorted(family.core), 16), core, family.tolerance, run)
    else:
        family.check(list(family.cases), core, run)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES.values(), None], ids=[*FAMILIES, "strips"])
@pytest.mark.parametrize("target", TYPICAL.values(), ids=TYPICAL)
def test_all_cases(family, target, run_sanitized):
    if not runs_here(target.isa):
        pytest.skip(f"the sanitizers need a CPU that runs {target.name} natively")
    if family:
        return family.check(list(family.cases), target, run_sanitized)
    graph, inputs = chains(2)
    outputs = run_sanitized(graph, replace(target, cache_bytes=64 << 10), inputs)
    harness.assert_same_outputs(outputs, interpret(graph, inputs))
