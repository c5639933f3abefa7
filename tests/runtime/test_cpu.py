"""The runtime knows which machine it is on, what that CPU has, and how many CPUs it may use."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

import harness
import tnncc
from tnncc.packaging.machines import PORTS
from tnncc.runtime import core, web
from tnncc.runtime.machine import process_machine
from tnncc.targets import probe
from tnncc.targets.catalog import ISAS
from tnncc.tools.emulator import EMULATORS, oldest_cpu


def program_on_the_core(body, folder, *compiler):
    (folder / "main.c").write_text(f'#include "core.c"\nint main(int argc, char **argv) {{ {body} }}')
    command = [*compiler, "-w", *core.FLAGS, f"-I{harness.ROOT}/runtime/core", "main.c", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "main"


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
    assert process_machine() == machine


@pytest.mark.parametrize(("machine", "name"), [(key, name) for key, each in EMULATORS.items() for name in each.cpus])
def test_each_emulated_cpu_has_exactly_the_features_in_its_table(machine, name, tmp_path):
    if reason := harness.why_not_emulated(machine):
        pytest.skip(reason)
    used = {feature for isa in ISAS.values() if machine in isa.machines for feature in isa.features}
    body = "for (int i = 1; i < argc; i++) if (cpu_has(argv[i])) puts(argv[i]);"
    program = program_on_the_core(body, tmp_path, f"{PORTS[machine].triplet}-gcc", "-static")
    present = subprocess.check_output([EMULATORS[machine].program, "-cpu", name, program, *used], text=True)
    assert set(present.split()) == EMULATORS[machine].cpus[name] & used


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


def test_the_runtime_can_test_for_every_feature():
    known = set(re.findall(r'\{"(\w+)",', b"".join(core.sources().values()).decode()))
    known |= set(re.findall(r"^  (\w+): \(\) =>", web.sources("engine.js")["engine.js"].decode(), re.MULTILINE))
    asked = {feature for isa in ISAS.values() for feature in (*isa.features, *isa.pays_with)}
    assert known == asked | {name for isa in ISAS.values() for each in isa.microkernels for name in each.pays_with}


WITH_A_MOCK_SYSTEM = r"""
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "kernels.h"
#include "system.h"
#include "cpu.c"

static long answer;
#define x86_has(feature) true
#define syscall(number, a, b, ...) (printf("asked %d %#x %d, ", number, (int)(long)(a), (int)(b)), answer)
#include "linux.c"
#include "team.c"
#include "calls.c"

int main(int argc, char **argv) {
    const char *const tiles[] = {"avx512f", "amx_int8", "amx_tile", NULL}, *const vectors[] = {"avx512f", NULL};
    const Variant variants[] = {{"amx", tiles}, {"avx512", vectors}};
    answer = strcmp(argv[1], "grants") ? -1 : 0;
    printf("%s", variants[runnable_variants(&(Description){variants, 2}).first].isa);
}
"""


@pytest.mark.skipif(process_machine() != "x86_64", reason="needs an x86-64 host")
def test_the_system_is_asked_for_amx_and_may_refuse(tmp_path):
    command = ["gcc", "-w", *core.FLAGS, f"-I{harness.ROOT}/runtime/core", "-xc", "-", "-o", tmp_path / "main"]
    subprocess.run(command, input=WITH_A_MOCK_SYSTEM, text=True, check=True)
    said = [subprocess.check_output([tmp_path / "main", answer], text=True) for answer in ("grants", "refuses")]
    assert said == ["asked 158 0x1023 18, amx", "asked 158 0x1023 18, avx512"]


def test_the_compiler_asks_the_cpu_with_any_python_and_past_a_broken_c_compiler(monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    broken, gcc = (shutil.which("false"),), (shutil.which("gcc"),)
    assert probe._probe_built_by((broken, gcc)).host_cpus() == probe.usable_cpus()
    with pytest.warns(tnncc.TnnccWarning, match="cannot tell what this CPU can run"):
        assert probe._probe_built_by((broken,)) is None


@pytest.fixture(scope="module")
def quota_program(tmp_path_factory):
    body = 'printf("%d", within_quotas(16, argv[1], argv[2]));'
    return program_on_the_core(body, tmp_path_factory.mktemp("quota"), "gcc")


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        (
            "2:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            2,
        ),
        (
            "4:cpuset:/\n2:cpuacct,cpu:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "300", "cpu,cpuacct/a/cpu.cfs_period_us": "100", "cpuset/tasks": ""},
            3,
        ),
        (
            "3:cpuset,cpu,cpuacct:/",
            {"cpuset,cpu,cpuacct/cpu.cfs_quota_us": "400", "cpuset,cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("2:cpu:/\n3:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_respect_a_cgroup_quota(quota_program, tmp_path, membership, files, cpus):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert int(subprocess.check_output([quota_program, tmp_path / "membership", tmp_path])) == cpus
