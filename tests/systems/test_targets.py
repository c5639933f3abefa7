"""What each target's name asks for, and the compiler on hosts that are not Linux."""

import platform
from pathlib import Path

import numpy as np
import pytest
from system_builds import classifier

import harness
import tnncc
from tnncc.host import HOST
from tnncc.host.posix import Posix
from tnncc.packaging.toolchain import Zig, find_toolchain
from tnncc.targets.catalog import host_machine
from tnncc.targets.target import resolve_target


def chosen(*arguments, **options):
    target = resolve_target(*arguments, **options)
    return target.platform.name, [core.name for core in target.cores_for({"u8", "i8"})]


@pytest.fixture
def on_a_mac(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")


def test_each_system_gets_the_instruction_sets_that_it_lets_us_use():
    assert chosen("windows-x86_64") == ("windows-x86_64", ["avx512", "avx512bw", "avxvnni", "avx2"])
    assert chosen("windows-x86_64", cpu="sapphirerapids") == ("windows-x86_64", ["avx512"])
    assert chosen("macos-x86_64") == ("macos-x86_64", ["avxvnni", "avx2"])
    assert chosen("macos-arm64") == chosen(cpu="apple-m3") == ("macos-arm64", ["apple-m1"])
    assert chosen("ios-arm64") == ("ios-arm64", ["apple-m1", "neon"])
    assert chosen("android-arm64", cpu="cortex-a55") == ("android-arm64", ["cortex-a55"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "windows-x86_64", "isas": "amx,avx2"}, "does not use amx on Windows"),
        ({"target": "windows-x86_64", "isas": "neon"}, "add --target windows-arm64"),
        ({"target": "macos-x86_64", "cpu": "apple-m1"}, "builds for --target macos-arm64"),
        ({"target": "android"}, "choose from .*android-arm64"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(tnncc.UnsupportedError, match=words):
        resolve_target(**options)


def test_on_a_mac_native_is_macos_and_the_older_names_are_still_linux(on_a_mac):
    assert chosen() == ("macos-arm64", ["apple-m1"])
    assert [chosen("arm64")[0], chosen(cpu="pi5")[0], chosen(cpu="znver4")[0]] == ["arm64", "arm64", "x86_64"]
    assert find_toolchain("aarch64").command[1:] == ("cc", "-target", "aarch64-linux-gnu.2.28")


def test_run_and_check_refuse_a_system_that_is_not_this_one(tmp_path):
    path = tnncc.save(classifier(), tmp_path / "m.tnnir")[0]
    for command in (["check", path], ["run", path, harness.ROOT / "tests/fixtures/quantizer/calibration/00.png"]):
        assert "cannot run code for macOS" in harness.cli(*command, "--target", "macos-arm64", check=False).stderr


def test_a_host_with_no_compiler_and_no_fork_builds_with_zig(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TNNCC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(HOST, "__class__", Posix)
    assert isinstance(find_toolchain(host_machine()), Zig)
    graph, x = classifier(), np.random.default_rng(0).random((1, 3, 24, 24), np.float32)
    model = tnncc.load_package(tnncc.compile(graph, tmp_path / "net")).Model()
    assert model.isa != "generic"
    harness.assert_same_outputs(model.run({"x": x}), tnncc.interpret(graph, {"x": x}))


def test_a_package_in_use_is_left_whole_where_it_cannot_be_replaced(tmp_path, monkeypatch):
    folder = tnncc.compile(classifier(), tmp_path / "net")
    before, rename = (folder / "manifest.json").read_bytes(), Path.rename

    def as_on_windows(source, target):
        if source == folder:
            raise PermissionError(13, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    monkeypatch.setattr(HOST, "locks_loaded_files", True)
    with pytest.raises(tnncc.BuildError, match="net, as it is in use: close the programs"):
        tnncc.compile(classifier(), folder, scale=2)
    assert (folder / "manifest.json").read_bytes() == before and list(tmp_path.iterdir()) == [folder]
