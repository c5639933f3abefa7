"""Packages for other machines, wheels, the toolchain and the build cache."""

import functools
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tiny_package import CHECK, FIXTURES, TINY, check_wheel, compile_tiny, on_x86

import harness
import tnncc
from harness import ROOT, arm64_python, armhf_python, assert_compiles_right, cli, native_python
from tnncc import cache, driver
from tnncc.codegen.program import units
from tnncc.codegen.program.module import generate
from tnncc.packaging.objects import compile_kernels
from tnncc.packaging.toolchain import find_toolchain
from tnncc.packaging.weights import WeightStore
from tnncc.targets.catalog import host_machine
from tnncc.targets.target import resolve_target

run = functools.partial(harness.run, timeout=1800)  # installs take long


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_default_arm64_package_runs_on_a_cortex_a72(tmp_path, arm64):
    cli("compile", TINY, "--target", "arm64", cwd=tmp_path)
    assert arm64_python("-c", CHECK, cwd=tmp_path).stdout.split() == ["neon"]
    if host_machine() == "x86_64":
        stderr = native_python("-c", "import tiny", cwd=tmp_path, check=False).stderr
        assert re.search("ImportError: .* compiled for aarch64, but this is x86_64: .* --target x86_64", stderr)


@pytest.mark.parametrize(("cpu", "best"), [("cortex-a72", "neon"), ("cortex-a76", "dotprod")])
def test_an_arm64_wheel_picks_the_best_of_its_variants(tmp_path, arm64, cpu, best):
    wheel = compile_tiny(tmp_path, "--target", "arm64", "--isa", "neon,dotprod", "--wheel")
    check_wheel(wheel, "aarch64")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert arm64_python("-c", CHECK, cwd=tmp_path / "site", cpu=cpu).stdout.split() == [best]


def test_a_dotprod_package_says_what_to_rebuild_on_a_cortex_a72(tmp_path, arm64):
    compile_tiny(tmp_path, "--target", "arm64", "--isa", "dotprod")
    done = arm64_python("-c", "import tiny", cwd=tmp_path, check=False)
    assert re.search("ImportError: .* lacks asimddp, asimdhp: rebuild it with --target arm64 --isa neon", done.stderr)


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-x86_64 is not installed: run scripts/setup-arm64")
def test_avx512_is_passed_over_or_refused_on_haswell(tmp_path):
    haswell = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", CHECK]
    check_wheel(compile_tiny(tmp_path, "--isa", "avx2,avx512", "--wheel"), "x86_64")
    assert run(*haswell, cwd=tmp_path).stdout.split() == ["avx2"]
    compile_tiny(tmp_path, "--isa", "avx512")
    stderr = run(*haswell, cwd=tmp_path, check=False).stderr
    assert re.search("ImportError: .* lacks avx512f.*: rebuild it with --target x86_64 --isa avx2", stderr)


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-x86_64 is not installed: run scripts/setup-arm64")
def test_an_emulated_cpu_is_asked_itself_and_not_the_hosts_cpuinfo(tmp_path):
    tnncc.compile(FIXTURES / "b0_w0_t0.quantized.tnnproto", tmp_path / "tiny", target="x86_64")
    script = "import numpy, tiny; m = tiny.Model(); m(numpy.zeros(m.inputs[0].shape)); print(m.isa)"
    assert run("qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script, cwd=tmp_path).stdout.split() == ["avx2"]


def test_a_recompiled_wheel_has_a_new_version_and_replaces_the_old_one(tmp_path):
    first, second = compile_tiny(tmp_path, "--wheel"), compile_tiny(tmp_path, "--wheel", "--mean", "1")
    assert first != second
    assert list(tmp_path.glob("*.whl")) == [second]
    assert compile_tiny(tmp_path, "--wheel", "--mean", "1").exists()


def test_cc_is_honoured_and_builds_are_cached_and_reproducible(tmp_path, monkeypatch):
    wrapper, log = tmp_path / "my cc", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec gcc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", "'./my cc' -DFROM_CC")
    monkeypatch.setenv("TNNCC_CACHE_DIR", str(tmp_path / "cache"))

    def build(name, seed):
        command = ["-m", "tnncc", "compile", TINY, "--wheel", "-o", f"{name}/tiny"]
        native_python(*command, cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        return contents(tmp_path / name), len(re.findall("^-DFROM_CC.* -shared ", log.read_text(), re.MULTILINE))

    files, links = build("cold", "1")
    assert links == 1
    assert build("cached", "2") == (files, 1)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert build("damaged cache", "3") == (files, 2)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("TNNCC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.remember(key, bytes(1000))
        os.utime(tmp_path / f"{key}.library", (age, age))
    cache.cached("a")
    cache.remember("c", bytes(1000))
    assert [key for key in "abc" if cache.cached(key)] == ["a", "c"]


def test_cython_needs_no_standard_error(tmp_path):
    """A daemon has none."""
    (tmp_path / "m.pyx").write_text("cdef int x = 1\n")
    script = """import os, pathlib, threading
from tnncc.host import HOST
os.close(2)
assert HOST.cythonize(pathlib.Path("m.pyx").resolve(), threading.Event())[0]"""
    native_python("-c", script, cwd=tmp_path)
    assert (tmp_path / "m.c").exists()


def test_a_changed_header_is_built_again():
    b, core, toolchain = tnncc.GraphBuilder(), resolve_target().core, find_toolchain(host_machine())
    module = module_of(b.build(b.relu(b.input("x", (4,)))))
    assert compile_kernels(module, core, toolchain).files
    module.headers["common.pxi"] += b"this is not Cython\n"
    with pytest.raises(tnncc.BuildError, match=r"(?s)kernels failed.*this is not Cython"):
        compile_kernels(module, core, toolchain)


@on_x86
@pytest.mark.parametrize(
    ("environment", "target", "words"),
    [
        ({"PATH": ""}, "native", "gcc was not found.*apt install gcc libc6-dev"),
        ({"PATH": ""}, "arm64", "apt install gcc-aarch64-linux-gnu"),
        ({"PATH": ""}, "armhf", "apt install gcc-arm-linux-gnueabihf libc6-dev-armhf-cross"),
        ({}, "windows-x86_64", "building for Windows needs zig.*pip install ziglang"),
        ({"CC": "gcc"}, "macos-x86_64", "(?s)not macos-x86_64, so it is not used.*pip install ziglang"),
        ({"CC": "no-such-cc"}, "native", "CC is set to 'no-such-cc', which was not found"),
        ({"CC": "false"}, "native", "does not run"),
        ({"CC": "'gcc"}, "native", "CC is not a valid command"),
        ({"CC": "gcc -include no-such.h"}, "native", "(?s)kernels failed.*no-such.h"),
    ],
)
def test_a_missing_or_broken_compiler_is_named(tmp_path, monkeypatch, environment, target, words):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    done = cli("compile", TINY, "--target", target, cwd=tmp_path, check=False)
    assert done.returncode and re.search(words, done.stderr) and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@on_x86
def test_a_cc_for_another_machine_is_passed_over(monkeypatch, arm64):
    monkeypatch.setenv("CC", "gcc")
    with pytest.warns(tnncc.TnnccWarning, match="not aarch64"):
        assert find_toolchain("aarch64").command == ("aarch64-linux-gnu-gcc",)


def module_of(graph):
    core = resolve_target().core
    return generate(driver.lowered(driver.simplified(graph), core), core, WeightStore().add)


def test_a_module_in_several_units_gives_the_same_results(monkeypatch):
    monkeypatch.setattr(units, "_UNITS_FROM_SIZE", {3: 0})
    graph = tnncc.load(TINY)
    main, *others = module_of(graph).units
    assert main.count("cdef extern") >= len(others) == 2
    assert all("cdef public" in unit for unit in others)
    assert_compiles_right(graph, resolve_target().core)


def test_the_headers_hold_nothing_that_must_be_run():
    headers = list((ROOT / "tnncc/codegen/include").rglob("*.pxi"))
    assert headers
    for path in headers:
        statements = re.findall(r"^(?:cdef )?[\w *\[\]]+ = .*", path.read_text(), re.MULTILINE)
        assert not [line for line in statements if line[0] != " "], path.name


@pytest.mark.slow
def test_source_does_not_grow_with_weights_or_with_repeated_blocks():
    def blocks(count):
        rng, b = np.random.default_rng(0), tnncc.GraphBuilder()
        x = b.input("x", (1, 16, 14, 14))
        for _ in range(count):
            x = b.relu(b.conv(x, rng.standard_normal((16, 16, 3, 3)), padding=1) + x)
        return module_of(b.build(x)).source

    assert (
        blocks(200).count(" noexcept nogil:") - blocks(10).count(" noexcept nogil:") == 3
    )  # stages of the forward pass
    assert blocks(200).count("\n") - blocks(10).count("\n") < 190 * 10  # each block's calls, and its named buffers
    b = tnncc.GraphBuilder()
    gemm = b.dense(b.input("x", (1, 4096)), np.random.default_rng(0).random((4096, 4096), np.float32))
    assert len(module_of(b.build(gemm)).source) < 50_000


def test_an_arena_of_over_four_gibibytes_builds(tmp_path):
    b = tnncc.GraphBuilder()
    chain = [b.input("x", (1, 64, 2500, 2500))]
    for _ in range(4):
        chain.append(b.max_pool(chain[-1], 3, stride=1, padding=1))
    graph = b.build(b.max_pool(sum(chain[1:], chain[0]), 2, stride=2))
    folder = tnncc.compile(graph, tmp_path / "net", isa="generic")
    assert "arena + 4800000000LL" in next(folder.glob("*.pyx")).read_text()


def test_one_package_holds_several_input_shapes(tmp_path):
    def graph(size):
        b = tnncc.GraphBuilder()
        return b.build(b.relu(b.input("x", (1, 3, size, size))))

    model = tnncc.load_package(tnncc.compile([graph(2), graph(5)], tmp_path / "net", isa="generic")).Model()
    for size in (5, 2):
        x = np.random.default_rng(0).standard_normal((1, 3, size, size), np.float32)
        assert np.array_equal(model(x), np.maximum(x, 0))
        [y] = model.run_image(np.full((size, size, 3), 7, np.uint8)).values()
        assert np.array_equal(y, np.full_like(x, 7))
    assert model.isa == "generic"


# The rest install packages, so they need a package index.


def environment(python, folder, *requirements):
    run(python, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *requirements)
    return folder / "bin/python"


def other_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    found = {path.name: path for path in sorted(pyenv.glob("3.1*/bin/python3.1[0-9]"))}
    return [pytest.param(path, id=name) for name, path in found.items() if name != f"python3.{sys.version_info[1]}"]


@pytest.mark.slow
@pytest.mark.parametrize("python", other_pythons())
def test_a_wheel_installs_on_another_python(tmp_path, python):
    python = environment(python, tmp_path / "venv", compile_tiny(tmp_path / "out", "--wheel"))
    run(python, "-c", CHECK, cwd=tmp_path)
    installed = run(sys.executable, "-m", "pip", "--python", python, "list", "--format=json").stdout
    assert [package["name"] for package in json.loads(installed)] == ["numpy", "tiny"]


@pytest.mark.slow
@pytest.mark.parametrize(("port", "python"), [("arm64", arm64_python), ("armhf", armhf_python)])
def test_pip_installs_an_arm_wheel_in_the_emulated_python(tmp_path, request, port, python):
    request.getfixturevalue(port)
    wheel = compile_tiny(tmp_path / "out", "--target", port, "--wheel")
    pip = Path(pytest.importorskip("pip").__file__).with_name("__pip-runner__.py")
    python(pip, "install", "--no-index", "--no-deps", "--target", tmp_path / "site", wheel)
    python("-c", CHECK, cwd=tmp_path / "site")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86_64", "arm64", "armhf"])
def test_auditwheel_accepts_the_tag(tmp_path, arm64, armhf, target):
    pytest.importorskip("auditwheel")
    report = native_python("-m", "auditwheel", "show", compile_tiny(tmp_path, "--target", target, "--wheel")).stdout
    assert int(re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)', report)[1]) <= 28


@pytest.mark.slow
@pytest.mark.parametrize(("source", "python"), [("wheel", "/usr/bin/python3"), ("git", sys.executable)])
def test_tnncc_cross_compiles_when_installed_outside_the_checkout(tmp_path, arm64, source, python):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, requirement)
        [requirement] = tmp_path.glob("tnncc-*.whl")
    python = environment(python, tmp_path / "venv", requirement)
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    assert not (site / "passes").exists() and not (site / "runtime").exists()
    run(python.with_name("tnncc"), "compile", TINY, cwd=tmp_path)
    run(python, "-c", CHECK, cwd=tmp_path)
    run(python.with_name("tnncc"), "compile", TINY, "--target", "arm64", cwd=tmp_path)
    arm64_python("-c", CHECK, cwd=tmp_path)
