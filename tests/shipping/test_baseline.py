"""A package uses no instruction beyond its own set, whatever the C compiler's default is."""

import re
import subprocess

import pytest

import tnncc
from tnncc.targets.catalog import host_machine


@pytest.mark.skipif(host_machine() != "x86_64", reason="it reads x86 instructions")
def test_generic_stays_generic_where_gcc_defaults_to_avx2(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc -march=x86-64-v3")
    b = tnncc.GraphBuilder()
    [library] = tnncc.compile(b.build(b.relu(b.input("x", (64,)))), tmp_path / "net", isa="generic").glob("*.so")
    mnemonics = re.findall(
        r":\t(\w+)", subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", library], text=True)
    )
    assert "movups" in mnemonics and not [name for name in mnemonics if name.startswith("v")]
