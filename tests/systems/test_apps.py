"""Android and iOS, whose kernels come as an archive, and whose runtime comes as source."""

import re
import shlex
import shutil
from pathlib import Path

import lief
import numpy as np
import pytest
from system_builds import PICTURES, classifier, in_int8

import harness
import tnncc
from harness import needs, run
from tnncc.host.zig import find_zig
from tnncc.packaging.toolchain import find_toolchain
from tnncc.targets.systems import IOS

CALLER = Path(__file__).with_name("self_test_caller.c")
EXAMPLE = harness.ROOT / "examples/android"


@pytest.fixture(scope="module")
def android(tmp_path_factory):
    folder = tmp_path_factory.mktemp("android") / "mon appli" / "net"
    return tnncc.compile(in_int8(classifier()), folder, target="android-arm64", **PICTURES)


@pytest.mark.slow
def test_androids_sources_and_archive_build_with_cmake_and_run_with_musl(android, tmp_path):
    needs("cmake", "make", "qemu-aarch64")
    zig = find_zig()
    (tmp_path / "cc").write_text(f'#!/bin/sh\nexec {shlex.quote(zig)} cc -target aarch64-linux-musl "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory("{android}" net)\n'
        f'add_executable(caller "{CALLER}")\ntarget_link_libraries(caller net::static)\n'
    )
    run("cmake", ".", f"-DCMAKE_C_COMPILER={tmp_path / 'cc'}", "-DCMAKE_SYSTEM_NAME=Linux", "-DANDROID=1", cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    for cpu, isa in [("cortex-a53", "neon"), ("cortex-a76", "dotprod"), ("max", "i8mm")]:
        assert run("qemu-aarch64", "-cpu", cpu, "caller", android / "weights.bin", cwd=tmp_path).stdout == f"0 {isa}\n"
    program = lief.parse(tmp_path / "caller")
    assert {each.alignment for each in program.segments if each.type.name == "LOAD"} == {16384}


def test_androids_kernels_leave_x18_alone_and_need_no_libc(android):
    needs("aarch64-linux-gnu-objdump")
    code = run("aarch64-linux-gnu-objdump", "-d", android / "libnet_kernels.a").stdout
    assert re.search(r"\bx17\b", code) and re.search(r"\bx19\b", code) and not re.search(r"\b[xw]18\b", code)
    needed = re.findall(r" U ([a-z]\w*)", run("aarch64-linux-gnu-nm", "-u", android / "libnet_kernels.a").stdout)
    assert set(needed) <= {"memcpy", "memset", "memmove"}


def test_the_archive_for_ios_and_its_sources(tmp_path):
    folder = tnncc.compile(classifier(), tmp_path / "net", target="ios-arm64", precision="fp16", **PICTURES)
    toolchain = find_toolchain("aarch64", IOS)
    run(*toolchain.command, "-O2", "-Werror", "-c", folder / "src/library.c", "-o", "library.o", cwd=tmp_path)
    run(*toolchain.program("ar"), "x", folder / "libnet_kernels.a", cwd=tmp_path)
    objects = {path.name: lief.parse(path) for path in tmp_path.glob("*.o")}
    assert {name.split("_")[1] for name in objects if name[0] == "_"} == {"dotprod", "neon", "geometry"}
    for binary in objects.values():
        assert (binary.build_version.platform.name, list(binary.build_version.minos)) == ("IOS", [15, 0, 0])
    symbols = [symbol for binary in objects.values() for symbol in binary.symbols]
    needed = {each.name for each in symbols if not each.numberof_sections}
    needed -= {each.name for each in symbols if each.numberof_sections}
    libc = (Path(toolchain.command[0]).parent / "lib/libc/darwin/libSystem.tbd").read_text()
    assert "_sysctlbyname" in needed and needed <= set(re.findall(r"\w+", libc))


def test_a_build_of_the_sources_for_another_target_says_what_to_do(android):
    done = run(find_zig(), "cc", "-target", "x86_64-linux-musl", "-E", android / "src/library.c", check=False)
    assert done.returncode and "compiled for android-arm64: build the app for that alone" in done.stderr


def test_there_is_no_python_package(android, tmp_path):
    with pytest.raises(ImportError, match="compiled for Android aarch64, but this is Linux"):
        tnncc.load_package(android)
    with pytest.raises(tnncc.Error, match="for iOS is a C library with no Python package, so it has no --wheel"):
        tnncc.compile(classifier(), tmp_path / "net", target="ios-arm64", wheel=True)
    assert "scores" in harness.cli("show", android).stdout


JAVA_CALLER = """
import java.nio.ByteBuffer;
import java.nio.file.*;

public class Main {
    static ByteBuffer read(String path) throws Exception {
        byte[] bytes = Files.readAllBytes(Path.of(path));
        return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
    }

    public static void main(String[] arguments) throws Exception {
        ByteBuffer frame = read("frame.bin");
        try (example.Classifier model = new example.Classifier(read("classifier/weights.bin"))) {
            for (int[] layout : new int[][] {{1200, 1201, 40, 2}, {1201, 1200, 40, 2}, {1200, 1500, 20, 1}}) {
                ByteBuffer u = frame.slice(layout[0], 1), v = frame.slice(layout[1], 1);
                for (float score : model.classify(frame, u, v, 40, 30, 40, layout[2], layout[3], 270))
                    System.out.println(score);
            }
        }
    }
}
"""


def test_the_jni_example_in_this_computers_java(tmp_path):
    needs("javac", "java")
    headers = Path(shutil.which("javac")).resolve().parents[1] / "include"
    folder = tnncc.compile(classifier(), tmp_path / "classifier", library=True, **PICTURES)
    sources = [EXAMPLE / "classifier_jni.c", folder / "libclassifier.a", f"-I{folder}"]
    run(
        "gcc",
        "-shared",
        "-fPIC",
        *sources,
        f"-I{headers}",
        f"-I{headers}/linux",
        "-olibclassifier_jni.so",
        cwd=tmp_path,
    )
    (tmp_path / "Main.java").write_text(JAVA_CALLER)
    run("javac", "-d", ".", EXAMPLE / "Classifier.java", "Main.java", cwd=tmp_path)
    frame = np.random.default_rng(0).integers(0, 256, (45, 40), np.uint8)
    frame.tofile(tmp_path / "frame.bin")
    printed = run("java", "-Djava.library.path=.", "Main", cwd=tmp_path).stdout
    model = tnncc.load_package(folder).Model()
    expected = [
        model.run_image(frame, each, rotation=270, full_range=True)["scores"] for each in ("nv12", "nv21", "i420")
    ]
    assert np.array_equal(np.float32(printed.split()), np.ravel(expected))
