"""Which variants `--target`, `--cpu` and `--precision` build, and which of them each CPU takes."""

import json
import re

import numpy as np
import pytest

import tnncc
from harness import ROOT, arm64_python, cli
from nets import Net
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.types import BYTES
from tnncc.packaging.toolchain import Toolchain, find_toolchain
from tnncc.passes.manager import PassManager
from tnncc.quantization.diagnosis.metrics import output_sqnr
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import CPUS, TYPICAL, core_of_parts, host_machine
from tnncc.targets.target import resolve_target

FIXTURES = ROOT / "tests/fixtures/quantizer"
V2 = "max,sve=off,sme=off"


@pytest.mark.parametrize(
    ("flags", "floats", "bytes_too"),
    [
        ({"target": "arm64"}, "neon", "i8mm dotprod neon"),
        ({"target": "arm64", "precision": "fp16"}, "dotprod neon", "i8mm dotprod neon"),
        ({"target": "x86_64"}, "avx512bw avx2", "amx avx512 avx512bw avxvnni avx2"),
        ({"cpu": "sapphirerapids"}, "avx512", "sapphirerapids avx512"),
        ({"cpu": "sapphirerapids", "precision": "bf16"}, "sapphirerapids avx512", "sapphirerapids avx512"),
        ({"target": "arm64", "isas": "neon,dotprod"}, "dotprod neon", "dotprod neon"),
        ({"cpu": "pi5"}, "cortex-a76", "cortex-a76"),
        ({"cpu": "Neoverse_V2", "target": "arm64"}, "neoverse-v2", "neoverse-v2"),
    ],
)
def test_a_default_has_the_instruction_sets_that_help(flags, floats, bytes_too):
    names = [" ".join(core.name for core in resolve_target(**flags).cores_for(each)) for each in ([], BYTES)]
    assert names == [floats, bytes_too]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"cpu": "pi4", "precision": "fp16"}, "needs i8mm or dotprod, which --target arm64 has, but .* for cortex-a72"),
        ({"target": "armhf", "precision": "fp16"}, "needs i8mm or dotprod"),
        ({"precision": "half"}, "unknown precision 'half': choose from fp32, fp16"),
        ({"cpu": "pi5", "target": "x86_64"}, "--cpu pi5 builds for --target arm64, not x86_64"),
        ({"cpu": "pi5", "isas": "neon"}, "cannot go with --isa"),
        ({"cpu": "pi6"}, "unknown CPU 'pi6': choose from cortex-a53"),
    ],
)
def test_what_cannot_be_built_is_refused(flags, words):
    with pytest.raises(tnncc.UnsupportedError, match=words):
        resolve_target(**flags)


def test_a_core_is_known_by_its_part_unless_there_are_two_kinds():
    def info(*parts, maker="0x41"):
        return "".join(f"processor\t: 0\nCPU implementer\t: {maker}\nCPU part\t: {part}\n\n" for part in parts)

    assert core_of_parts(info("0xd08", "0xd08")) is CPUS["pi4"]
    assert core_of_parts(info("0xd05", "0xd0b")) is core_of_parts(info("0xd08", maker="0x51")) is None


@pytest.mark.skipif(host_machine() != "x86_64", reason="needs an x86-64 host")
def test_a_default_passes_over_what_the_c_compiler_is_too_old_for(tmp_path):
    old = tmp_path / "gcc"
    old.write_text('#!/bin/sh\ncase "$*" in *-mavxvnni* | *-mamx*) exit 1;; esac\nexec gcc "$@"\n')
    old.chmod(0o755)
    graph = tnncc.load(FIXTURES / "b0_w0_t0.quantized.tnnproto")
    cores = driver.variants(resolve_target("x86_64"), [graph], Toolchain("x86_64", (str(old),), ""))
    assert [core.name for core in cores] == ["avx512", "avx512bw", "avx2"]
    assert len(driver.variants(resolve_target("x86_64"), [graph], find_toolchain("x86_64"))) == 5
    in_bfloat = driver.variants(resolve_target("x86_64", precision="bf16"), [], Toolchain("x86_64", (str(old),), ""))
    assert [core.name for core in in_bfloat] == ["avx512bf16", "avx512bw", "avx2"]
    with pytest.warns(tnncc.TnnccWarning, match="cannot build for amx.*This build has only avx512"):
        driver.variants(
            resolve_target(cpu="sapphirerapids", precision="bf16"), [], Toolchain("x86_64", (str(old),), "")
        )


def test_a_later_variant_packs_weights_as_an_earlier_one_did_if_that_costs_little():
    net = Net(0)
    x = net.tensor(1, 64, 14, 14, quant=net.grid())
    graph, _ = net.finish([net.qconv(x, filters, to=net.grid(), largest=63) for filters in (48, 96, 192)])

    def packings(manager):
        lowered = [driver.lowered(graph, TYPICAL[name], manager) for name in ("avxvnni", "avx2")]
        return len({x.operands[1].data.tobytes() for each in lowered for x in each if x.produced_by(ops.PackedConv)})

    assert packings(PassManager()) == 3 < packings(None)


RUN = f"""
import numpy as np, tiny
model, stored = tiny.Model(), np.load({str(FIXTURES / "expected.npz")!r})
y, expected = model(stored["input"][0]), stored[%r][0]
print(model.isa, np.abs(y - expected).max() / np.abs(expected).max())
"""


def test_one_default_package_takes_the_best_int8_step_of_each_board(tmp_path, arm64):
    tnncc.compile(FIXTURES / "b0_w0_t0.quantized.tnnproto", tmp_path / "tiny", target="arm64")
    printed = [
        arm64_python("-c", RUN % "b0_w0_t0", cwd=tmp_path, cpu=cpu).stdout for cpu in ("cortex-a53", "cortex-a76", V2)
    ]
    assert [line.split() for line in printed] == [[isa, "0.0"] for isa in ("neon", "dotprod", "i8mm")]


def test_in_an_fp16_package_a_board_without_it_computes_in_float32(tmp_path, arm64):
    folder = tnncc.compile(FIXTURES / "tiny.onnx", tmp_path / "tiny", target="arm64", precision="fp16")
    old, new = (arm64_python("-c", RUN % "tiny", cwd=tmp_path, cpu=cpu).stdout.split() for cpu in ("cortex-a72", V2))
    assert (old[0], new[0]) == ("neon", "dotprod") and float(old[1]) < 1e-5 < float(new[1]) < 1e-2
    assert "f16" in {step["dtype"] for step in read_manifest(folder)["variants"][0]["steps"]}


def test_i8mm_is_refused_by_a_cortex_a76(tmp_path, arm64):
    tnncc.compile(FIXTURES / "b0_w0_t0.quantized.tnnproto", tmp_path / "tiny", cpu="neoverse-v2")
    done = arm64_python("-c", "import tiny", cwd=tmp_path, cpu="cortex-a76", check=False)
    assert done.returncode == 1 and re.search("ImportError: .* lacks i8mm: rebuild it", done.stderr)


def test_check_names_the_layers_that_overflow_and_excluding_them_mends_it(tmp_path, arm64):
    b, identity = tnncc.GraphBuilder(), np.eye(4).reshape(4, 4, 1, 1)
    x = b.conv(b.input("x", (1, 4, 3, 3)), identity * 900, name="stem")
    x = b.conv(b.relu(b.conv(x, identity * 900, name="large")), identity / 9000, name="small")
    (path,) = tnncc.save(b.build(b.conv(x, identity, name="head")), tmp_path / "m.tnnir")
    flags = ["check", path, "--cpu", "pi5", "--precision", "fp16"]
    failed = cli(*flags, check=False)
    assert "fp16 overflows in 'large', 'small': add --exclude large --exclude small" in " ".join(failed.stderr.split())
    report = json.loads(cli(*flags, "--exclude", "large", "--exclude", "small", "--json").stdout)
    assert [row["layers"] for row in report["fp16"]["layers"]] == [["stem"], ["head"]]
    assert 0 < max(report["compiled"][0]["errors"].values()) < 0.01


def test_check_names_the_layer_that_loses_the_precision(tmp_path, arm64):
    b, twins = tnncc.GraphBuilder(), np.reshape([1, 0, 1, 0.001], (2, 2, 1, 1))
    x = b.conv(b.input("x", (1, 2, 8, 8)), twins, name="twins")
    (path,) = tnncc.save(b.build(b.conv(x, np.reshape([-1, 1], (1, 2, 1, 1)), name="difference")), tmp_path / "m.tnnir")
    failed = cli("check", path, "--cpu", "pi5", "--precision", "fp16", check=False)
    assert re.search(
        r"fp16 reaches \S+ dB, less than 20, and loses most in 'difference'", " ".join(failed.stderr.split())
    )


def test_check_names_a_layer_whose_sums_overflow_on_their_way(tmp_path, arm64):
    b, there_and_back = tnncc.GraphBuilder(), np.reshape([9000] * 32 + [-9000] * 32 + [1], (1, 65, 1, 1))
    x = b.clip(b.input("x", (1, 65, 2, 2)), 1, 1)
    path, *_ = tnncc.save(b.build(b.conv(x, there_and_back, name="sum")), tmp_path / "m.tnnir")
    failed = cli("check", path, "--cpu", "pi5", "--precision", "fp16", check=False)
    assert "overflow in fp16, or lose too much: add --exclude sum" in " ".join(failed.stderr.split())


def test_an_infinity_that_both_results_have_is_no_noise():
    exact, rounded = np.array([-np.inf, np.nan, 100]), np.array([-np.inf, np.nan, 101])
    assert output_sqnr([{"y": rounded}], [{"y": exact}]) == {"y": 40}
    assert output_sqnr([{"y": -rounded}], [{"y": exact}]) == {"y": -np.inf}


def test_a_compiler_that_is_too_old_for_fp16_is_refused(monkeypatch):
    monkeypatch.setattr(Toolchain, "supports", lambda self, core: False)
    old = Toolchain("aarch64", ("old-cc",), "gcc 7")
    assert [core.name for core in driver.variants(resolve_target("arm64"), [], old)] == ["neon"]
    with pytest.raises(tnncc.BuildError, match="old-cc cannot build for dotprod"):
        driver.variants(resolve_target("arm64", precision="fp16"), [], old)
