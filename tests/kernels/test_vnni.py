"""No emulator here has VNNI, so its kernels are also built with the instruction emulated in software, for any x86."""

import re
import subprocess
from dataclasses import replace

import pytest
from int8_cases import INT8_CONV

import harness
from tnncc import driver
from tnncc.packaging.toolchain import find_toolchain
from tnncc.targets.catalog import TYPICAL, host_machine


@pytest.mark.parametrize(("name", "base"), [("avxvnni", "avx2"), ("avx512", "avx512bw")])
def test_the_kernels_with_the_instruction_emulated(name, base):
    core, plain = TYPICAL[name], TYPICAL[base]
    harness.skip_unless_runnable(plain)
    emulated = replace(core.isa, flags=plain.isa.flags, features=plain.isa.features)
    INT8_CONV.check(sorted(INT8_CONV.core), replace(core, isa=emulated))


@pytest.mark.skipif(host_machine() != "x86_64", reason="it reads x86 instructions")
def test_avxvnni_uses_no_encoding_of_avx512(tmp_path):
    core, (graph, _) = TYPICAL["avxvnni"], INT8_CONV.build(["pointwise_whole_tiles"], 8)
    folder = driver.build_package([(driver.lowered(graph, core), core)], find_toolchain("x86_64"), tmp_path / "net")
    listing = subprocess.check_output(["objdump", "-d", "--insn-width=15", *folder.glob("*.so")], text=True)
    assert set(re.findall(r":\t(\w\w) .*vpdpbusd", listing)) == {"c4"}  # VEX; EVEX starts with 62
    assert ":\t62 " not in listing
