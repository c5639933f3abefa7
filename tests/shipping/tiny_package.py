"""The small model that the tests of shipping compile, and checks of what comes out."""

import base64
import csv
import hashlib
import re
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, cli
from tnncc.targets.catalog import host_machine

FIXTURES = ROOT / "tests/fixtures/quantizer"
TINY = FIXTURES / "tiny.tnnproto"
CHECK = f"""
import numpy as np, tiny
model, expected = tiny.Model(), np.load({str(FIXTURES / "expected.npz")!r})
for x, y in zip(expected["input"][:2], expected["tiny"]):
    assert np.abs(model(x) - y).max() <= 1e-5 * np.abs(y).max()
print(model.isa)
"""

on_x86 = pytest.mark.skipif(host_machine() != "x86_64", reason="needs an x86-64 host")


def compile_tiny(folder, *flags):
    return Path(cli("compile", TINY, "-o", folder / "tiny", *flags).stdout.strip())


def check_wheel(wheel, machine):
    tag = f"cp310-abi3-manylinux_2_28_{machine}"
    assert re.fullmatch(rf"tiny-1\.0\+h\w+-{tag}\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    info = {name.partition("/")[2]: data.decode() for name, data in members.items() if ".dist-info/" in name}
    assert f"Tag: {tag}\n" in info["WHEEL"]
    assert re.findall(r"Requires-Dist: (\w+)", info["METADATA"]) == ["numpy"]
    record = {name: digest for name, digest, _ in csv.reader(info["RECORD"].splitlines())}
    for name, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        assert record[name] == ("" if name.endswith("RECORD") else f"sha256={digest}")
    libraries = b"".join(data for name, data in members.items() if name.endswith(".abi3.so"))
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", libraries))) <= 28
    assert set(re.findall(rb"lib[\w+]+\.so\.\d+", libraries)) <= {b"libc.so.6", b"libm.so.6"}
