"""The runtime knows which machine it is on, and what that CPU has."""

import platform
import sys

import pytest

import harness
from tnncc.runtime import cpu
from tnncc.targets.catalog import ISAS
from tnncc.tools.emulator import EMULATORS, oldest_cpu


@pytest.mark.parametrize(
    ("kernel", "bits", "machine"),
    [
        ("aarch64", 64, "aarch64"),
        ("aarch64", 32, "armv7l"),
        ("armv8l", 32, "armv7l"),
        ("armv8l", 64, "aarch64"),  # under linux32
        ("armv7l", 32, "armv7l"),
        ("armv6l", 32, "armv6l"),
        ("x86_64", 64, "x86_64"),
        ("x86_64", 32, "i686"),
    ],
)
def test_the_machine_is_the_pythons_and_not_the_kernels(monkeypatch, kernel, bits, machine):
    monkeypatch.setattr(platform, "machine", lambda: kernel)
    monkeypatch.setattr(sys, "maxsize", 2 ** (bits - 1) - 1)
    assert cpu.process_machine() == machine


@pytest.mark.parametrize(("machine", "name"), [(key, name) for key, each in EMULATORS.items() for name in each.cpus])
def test_each_emulated_cpu_has_exactly_the_features_in_its_table(machine, name):
    if reason := harness.why_not_emulated(machine):
        pytest.skip(reason)
    cpus = EMULATORS[machine].cpus
    known = set().union(*cpus.values())
    script = "import cpu, sys; print(*cpu.missing_features(sys.argv[1:]))"
    done = harness.emulated_python(machine, name, "-B", "-c", script, *known, cwd=harness.ROOT / "runtime")
    assert known - set(done.stdout.split()) == cpus[name]


@pytest.mark.parametrize(
    ("machine", "features", "name"),
    [
        ("armv7l", ["neon"], "cortex-a7"),
        ("aarch64", [], "cortex-a72"),
        ("aarch64", ["asimd", "asimdhp"], "cortex-a76"),
        ("aarch64", ["asimddp", "i8mm"], "max,sve=off,sme=off"),
    ],
)
def test_the_oldest_cpu_that_suits_is_emulated(machine, features, name):
    assert oldest_cpu(machine, features) == name


def test_every_arm_feature_is_read_from_the_auxiliary_vector():
    for machine, places in cpu._HWCAPS.items():
        assert {name for isa in ISAS.values() if machine in isa.machines for name in isa.features} <= set(places)
