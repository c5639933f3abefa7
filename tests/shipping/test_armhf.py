"""Packages for 32-bit Arm, in a real armhf Python."""

import json
import platform
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tiny_package import CHECK, FIXTURES, TINY, check_wheel, compile_tiny, on_x86

import harness
import tnncc
from harness import armhf_python, cli
from nets import Net
from tnncc import driver, limits
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.ir.types import Quant
from tnncc.packaging import package, python_api, toolchain
from tnncc.targets.catalog import TYPICAL
from tnncc.targets.target import resolve_target

pytestmark = pytest.mark.usefixtures("armhf")

NO_NEON = "cortex-a9,neon=off"
ON_A_64_BIT_KERNEL = "import platform; platform.machine = lambda: 'aarch64'\n"  # qemu-arm never says so itself


def import_error(folder, prelude="", **options):
    done = armhf_python("-c", f"{prelude}import tiny", cwd=folder, check=False, **options)
    assert done.returncode == 1, "it was not an exception that ended the process"
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("cpu", "prelude"),
    [("cortex-a9", ""), ("max", ""), ("max", ON_A_64_BIT_KERNEL)],
    ids=["no fused multiply-add or integer divide", "armv8l", "aarch64"],
)
def test_the_default_package_runs(tmp_path, cpu, prelude):
    compile_tiny(tmp_path, "--target", "armhf")
    assert armhf_python("-c", prelude + CHECK, cwd=tmp_path, cpu=cpu).stdout.split() == ["armv7"]


def test_without_neon_it_says_what_to_rebuild_and_that_works(tmp_path):
    compile_tiny(tmp_path, "--target", "armhf")
    assert re.match("ImportError: .* lacks neon: .* --target armhf --isa vfp$", import_error(tmp_path, cpu=NO_NEON))
    wheel = compile_tiny(tmp_path, "--target", "armhf", "--isa", "vfp,armv7", "--wheel")
    check_wheel(wheel, "armv7l")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    for cpu, best in ((NO_NEON, "vfp"), ("cortex-a7", "armv7")):
        assert armhf_python("-c", CHECK, cwd=tmp_path / "site", cpu=cpu).stdout.split() == [best]


def test_an_arm64_package_is_refused_by_a_32_bit_python_on_a_64_bit_kernel(tmp_path, arm64):
    compile_tiny(tmp_path, "--target", "arm64")
    message = import_error(tmp_path, ON_A_64_BIT_KERNEL)
    assert re.match("ImportError: .* for aarch64, but this is a Python for armv7l.* --target armhf$", message)


def test_other_machines_refuse_it(tmp_path, arm64):
    compile_tiny(tmp_path, "--target", "armhf")
    stderr = harness.arm64_python("-c", "import tiny", cwd=tmp_path, check=False).stderr
    assert re.search("ImportError: .* compiled for armv7l, but this is aarch64: .* --target arm64", stderr)
    message = import_error(tmp_path, "import platform; platform.machine = lambda: 'armv6l'\n")
    assert re.match("ImportError: .* cannot run on Linux armv6l", message)


def test_a_native_compile_on_a_64_bit_kernel_is_for_the_32_bit_python(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    machine = resolve_target("native").machine
    found = toolchain.find_toolchain(machine)
    assert (machine, found.command) == ("armv7l", ("gcc",))


def test_cc_may_name_the_cross_compiler_and_its_newer_defaults_are_overridden(tmp_path, monkeypatch):
    defaults = "-march=armv8-a -mfpu=neon-fp-armv8 -D_TIME_BITS=64 -D_FILE_OFFSET_BITS=64"
    monkeypatch.setenv("CC", f"arm-linux-gnueabihf-gcc {defaults}")
    assert len(toolchain.find_toolchain("armv7l").command) == 5
    check_wheel(compile_tiny(tmp_path, "--target", "armhf", "--wheel"), "armv7l")
    armhf_python("-c", CHECK, cwd=tmp_path, cpu="cortex-a9")


@on_x86
def test_debians_python_headers_serve_too(tmp_path, monkeypatch):
    headers = Path("/usr/include", python_api.header_folder().name)
    if not (headers / "Python.h").exists():
        pytest.skip(f"there are no Python headers in {headers}")
    monkeypatch.setattr(python_api, "header_folder", lambda: headers)
    monkeypatch.setenv("TNNCC_CACHE_DIR", str(tmp_path / "cache"))
    compile_tiny(tmp_path, "--target", "armhf")
    armhf_python("-c", CHECK, cwd=tmp_path)


def test_neon_is_pointed_to_its_32_bit_name():
    with pytest.raises(tnncc.Error, match="use --isa armv7, or add --target arm64"):
        resolve_target("armhf", "neon")


def test_run_and_check_emulate_it(tmp_path):
    expected = np.load(FIXTURES / "expected.npz")
    np.save(tmp_path / "x.npy", expected["input"][0])
    cli("run", TINY, "x.npy", "--target", "armhf", "-o", "y.npy", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected["tiny"][0], atol=1e-5)
    report = json.loads(cli("check", FIXTURES / "b0_w0_t0.quantized.tnnproto", "--target", "armhf", "--json").stdout)
    assert [each["isa"] for each in report["compiled"]] == ["armv7"]


def test_the_floating_point_mode_is_set_for_a_call_and_then_put_back(tmp_path):
    net = Net(0)
    graph, _ = net.finish(net(ops.Div(), net.tensor(8), net.tensor(8)))  # on the scalar unit, which obeys the mode
    tnncc.compile(graph, tmp_path / "net", target="armhf")
    script = """
import ctypes, numpy as np, net
def full(value): return np.full(8, value, np.float32)
model, libm, down = net.Model(), ctypes.CDLL("libm.so.6"), 0x800000
third, small, large = full(1) / full(3), full(1e-30), full(1e10)
libm.fesetround(down)
assert (model(full(1), full(3)) == third).all() and not model(small, large).view(np.uint32).any()
assert libm.fegetround() == down and (small / large).view(np.uint32).all()
"""
    armhf_python("-c", script, cwd=tmp_path)


def test_what_neon_lacks_is_exact_to_the_bit():
    rng, net = np.random.default_rng(0), Net(0)
    halves = np.float32([0, 0.5, 1, 1.5, 2.5, 2**22 + 0.5, 2**23 - 0.5, 2**23, 2**23 + 1, 2**24 + 2, 2**31, 3e38])
    sizes = [halves, np.nextafter(halves[1:], 0), np.nextafter(halves[1:], np.inf), [np.inf, np.nan]]
    sizes = np.concatenate([*sizes, np.exp(rng.uniform(-20, 20, 500))]).astype(np.float32)
    x = net.given(np.concatenate([sizes, -sizes]))
    quotient = net(ops.Div(), x, net.given(rng.uniform(1, 2, x.shape).astype(np.float32)))
    graph, inputs = net.finish([quotient, *(net(op(), x) for op in (ops.Sqrt, ops.Round, ops.Floor, ops.Ceil))])
    actual = harness.run_compiled(graph, "armv7", inputs)
    for name, expected in interpret(graph, inputs).items():
        np.testing.assert_array_equal(actual[name], expected)
        assert (np.signbit(actual[name]) == np.signbit(expected))[~np.isnan(expected)].all()


def test_only_weights_that_cannot_overflow_take_two_multiplies_to_a_widening():
    net, grid = Net(0), Quant.of(1.0, 0, "i8")
    x = net.given(np.full((1, 16, 4, 4), -128, np.int8), grid)

    def conv(*pattern):
        weights = net.constant(np.resize(np.int8(pattern), (8, 16, 1, 1)), grid)
        return net(ops.QConv(ops.Conv(), Quant.of(4096.0, 0, "i8")), x, weights, np.zeros(8, np.int32))

    graph, inputs = net.finish([conv(-128, -127), conv(-128, -128)])
    lowered = driver.lowered(driver.simplified(graph), TYPICAL["armv7"])
    assert [node.op.schedule.step for node in lowered if node.produced_by(ops.PackedConv)] == ["vmlal", "vmull"]
    harness.assert_compiles_right(graph, "armv7", inputs, tolerance=0)


def test_a_model_too_large_for_32_bits_is_refused_before_any_build(tmp_path, monkeypatch):
    monkeypatch.setattr(package, "compile_kernels", None)
    b = tnncc.GraphBuilder()
    graph = b.build(b.relu(b.input("x", (1024, 1024, 200))))
    with pytest.raises(tnncc.Error, match=r"32-bit process: it needs 1,601 MiB, over the limit of 1,536 MiB .* 1,600"):
        tnncc.compile(graph, tmp_path / "net", target="armhf")
    assert not list(tmp_path.iterdir())


def test_weights_and_arena_count_towards_the_limit(tmp_path, monkeypatch):
    manifest = json.loads((compile_tiny(tmp_path, "--target", "armhf") / "manifest.json").read_text())
    [variant] = manifest["variants"]
    tensors = sum(4 * np.prod(x["shape"]) for x in variant["inputs"] + variant["outputs"])
    needed = manifest["weights"]["bytes"] + variant["arena_bytes"] + variant["scratch_bytes"] + tensors
    monkeypatch.setattr(limits, "PROCESS_BYTES_32_BIT", needed)
    compile_tiny(tmp_path, "--target", "armhf")
    monkeypatch.setattr(limits, "PROCESS_BYTES_32_BIT", needed - 1)
    assert "too large" in cli("compile", TINY, "--target", "armhf", cwd=tmp_path, check=False).stderr
    compile_tiny(tmp_path, "--target", "x86_64" if platform.machine() == "x86_64" else "arm64")
