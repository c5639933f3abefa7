"""The C library: the package's bytes with no Python, and a status and a message for each mistake."""

import ctypes
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import harness
import tnncc
from harness import declared_functions, needs
from onnx_models import noise, write_onnx
from tnncc.packaging.machines import PORTS
from tnncc.runtime.frames import FORMATS, PLANAR_YUV
from tnncc.targets.catalog import host_machine
from tnncc.tools.emulator import EMULATORS, run_emulated

CALLER = Path(__file__).with_name("caller.c")
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
ODD_NAME = 'x"); */ ??/ \\ %s NAME é'
X = (np.arange(8 * 12 * 9, dtype=np.float32) % 17 / 8 - 1).reshape(1, 8, 12, 9)


def network(height):
    rng, b = np.random.default_rng(0), tnncc.GraphBuilder()
    x = b.relu(b.conv(b.input("x", (1, 8, height, 9)), rng.standard_normal((24, 8, 3, 3)), padding=1))
    return b.build({"y": b.conv(x, rng.standard_normal((5, 24, 1, 1)))})


def build(folder, cc=("gcc",), **options):
    """Compiles both models, and links the caller with their archives."""
    b = tnncc.GraphBuilder()
    tnncc.compile([network(8), network(12)], folder / "first", library=True, **options)
    tnncc.compile(b.build(b.input(ODD_NAME, (1, 2)) * np.float32([3, 5])), folder / "second", library=True, **options)
    parts = ["-Ifirst", "-Isecond", "first/libfirst.a", "second/libsecond.a", "-pthread"]
    subprocess.run([*cc, "-std=c99", *STRICT, CALLER, *parts, "-o", "caller"], cwd=folder, check=True)
    return folder


def call(folder, mode, weights="first/weights.bin", runner=()):
    command = [*runner, "./caller", mode, weights, "second/weights.bin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=harness.TIMEOUT)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def expected(y):
    return 3 * y.tobytes() + np.float32([3, 10]).tobytes() + ODD_NAME.encode()


def by_python(folder):
    return tnncc.load_package(folder / "first").Model()(X)


def sanitizing(sanitizer):
    return ["gcc", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "--param=asan-globals=0", "-Wno-tsan"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("library"))


def test_several_callers_and_two_models_get_the_packages_bytes(built):
    assert call(built, "results") == expected(by_python(built))
    harness.assert_same_outputs({"y": by_python(built)}, tnncc.interpret(network(12), {"x": X}))


def test_two_archives_with_equal_kernels_link_whole(built, tmp_path):
    """As Bazel's `alwayslink` and CMake's `WHOLE_ARCHIVE` link them."""
    b = tnncc.GraphBuilder()
    tnncc.compile(b.build(b.input(ODD_NAME, (1, 2)) * np.float32([3, 5])), tmp_path / "third", library=True)
    archives = ["-Wl,--whole-archive", built / "second/libsecond.a", "third/libthird.a", "-Wl,--no-whole-archive"]
    subprocess.run(["gcc", "-shared", *archives, "-o", "both.so"], cwd=tmp_path, check=True)
    both = ctypes.CDLL(tmp_path / "both.so")
    assert both.second_run and both.third_run


def test_each_mistake_has_a_status_and_a_message(built):
    *lines, last = call(built, "mistakes").decode().splitlines()
    assert lines == [
        "0 ",
        "1 model is null",
        "1 the model has 1 inputs and 1 outputs, not 2 and 1",
        "1 got 'x' [1, 8, 8, 5], but the model was compiled for 'x' [1, 8, 8, 9] or 'x' [1, 8, 12, 9]",
        "1 'x' has null for its data",
        "1 'x' must be of float32",
        "1 'x' is not aligned to 4 bytes",
        "1 'y' needs 1440 bytes, and has 4",
        "1 'y' overlaps 'x'",
        "1 there is no output 1, of 1",
        "2 cannot read the weights in missing.bin: No such file or directory",
    ]
    assert re.fullmatch(r"2 second/weights.bin has \d+ bytes in place of \d+", last)


@pytest.mark.parametrize(("place", "words"), [(20, "is damaged or belongs to another build"), (300, "is damaged")])
def test_changed_weights_are_refused(built, tmp_path, place, words):
    data = bytearray((built / "first/weights.bin").read_bytes())
    data[place] ^= 1
    (path := tmp_path / "weights.bin").write_bytes(data)
    assert call(built, "results", path).decode() == f"2 {path} {words}\n"


def test_the_shared_library_needs_only_libc_and_exports_only_the_header(built):
    def output(*command):
        return subprocess.check_output([*command, built / "first/libfirst.so"], text=True)

    needed = re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d"))
    assert all(name.startswith(("libc.", "libpthread.", "ld-")) for name in needed)
    declared = declared_functions(built / "first/first.h")
    assert {line.split()[-1] for line in output("nm", "-D", "--defined-only").splitlines()} == declared


def test_pkg_config_and_cmake_find_it_for_c_plus_plus(built, tmp_path):
    needs("pkg-config", "cmake", "g++", "make")
    (tmp_path / "main.cpp").write_text('#include "first.h"\nint main() { return first_input_count() - 1; }\n')
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", built / "first/first.pc"], text=True).split()
    subprocess.run(["g++", *STRICT, "main.cpp", *flags], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], env={"LD_LIBRARY_PATH": built / "first"}, check=True)
    lists = "cmake_minimum_required(VERSION 3.10)\nproject(p CXX)\nfind_package(first REQUIRED)\n"
    (tmp_path / "CMakeLists.txt").write_text(
        f"{lists}add_executable(m main.cpp)\ntarget_link_libraries(m first::static)"
    )
    for command in (["cmake", ".", f"-Dfirst_DIR={built / 'first'}"], ["cmake", "--build", "."], ["./m"]):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_a_recompile_without_it_leaves_no_stale_library(built, tmp_path):
    folder = shutil.copytree(built / "first", tmp_path / "first")
    tnncc.compile(network(8), folder)
    assert not list(folder.glob("*first*"))


@pytest.mark.parametrize("name", ["my-net", "sem"])
def test_a_name_that_c_cannot_use_is_refused(tmp_path, name):
    with pytest.raises(tnncc.BuildError, match=f"'{name}' cannot name a C library"):
        tnncc.compile(network(8), tmp_path / name, library=True)


def test_it_stays_out_of_a_wheel(built, tmp_path):
    wheel = tnncc.compile(network(8), tmp_path / "first", library=True, wheel=True)
    assert (tmp_path / "first/libfirst.so").exists()
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "first" in Path(name).name]


def test_no_name_in_our_c_is_one_that_a_models_function_could_have():
    endings = set(re.findall(r"\bNAME(_\w+)", (harness.ROOT / "tnncc/packaging/c/NAME.h").read_text()))
    sources = [*harness.ROOT.glob("tnncc/packaging/c/*.c"), *harness.ROOT.glob("runtime/core/*.[ch]")]
    names = {name for path in sources for name in re.findall(r"\b(\w+)\(", path.read_text())}
    assert {name for name in names if name.endswith(tuple(endings)) and "NAME" not in name} == {"pthread_create"}


def undefined_symbols(archive):
    """For each object file."""
    members = subprocess.check_output(["nm", "-u", archive], text=True).strip().split("\n\n")
    return {name[:-1]: {line.split()[-1] for line in lines} for name, *lines in map(str.splitlines, members)}


def test_kernels_are_freestanding_and_the_rest_links_with_any_glibc(built):
    needs = undefined_symbols(built / "first/libfirst.a")
    of_library = needs.pop("library.o")
    assert len(needs) == 3 and set().union(*needs.values()) <= {"memcpy", "memset", "memmove"}
    # The headers of glibc 2.38 rename these to functions that older ones lack.
    assert "mmap64" in of_library and not [name for name in of_library if re.search("scanf|strto[u]?l|atoi", name)]


def test_a_child_that_is_forked_during_a_call_can_run(built):
    assert call(built, "forks") == b"200 children ran\n"


def test_large_weights_are_checked_as_they_were_written(tmp_path):
    b, weights = tnncc.GraphBuilder(), np.random.default_rng(0).random((3300, 3300), np.float32)
    folder = tnncc.compile(b.build(b.dense(b.input("x", (1, 3300)), weights)), tmp_path / "net", library=True)
    library, model = ctypes.CDLL(folder / "libnet.so"), ctypes.c_void_p()
    assert library.net_create(bytes(folder / "weights.bin"), 1, ctypes.byref(model)) == 0
    library.net_destroy(model)
    with (folder / "weights.bin").open("r+b") as file:
        file.seek(10_000 * 4096)
        file.write(bytes(4096))
    assert library.net_create(bytes(folder / "weights.bin"), 1, ctypes.byref(model)) == 2


def test_it_chooses_the_instruction_set_that_the_package_does(tmp_path):
    build(tmp_path, target={"x86_64": "x86_64", "aarch64": "arm64", "armv7l": "armhf"}[host_machine()])
    assert call(tmp_path, "isa").decode().strip() == tnncc.load_package(tmp_path / "first").Model().isa


@pytest.mark.parametrize(
    ("machine", "options", "cpu", "too_old", "lacking"),
    [
        ("aarch64", {"cpu": "pi5", "precision": "fp16"}, "cortex-a76", "cortex-a72", "asimddp"),
        ("armv7l", {"target": "armhf"}, "cortex-a7", "cortex-a9,neon=off", "neon"),
    ],
)
def test_on_arm(tmp_path, machine, options, cpu, too_old, lacking):
    if reason := harness.why_not_emulated(machine):
        pytest.skip(reason)
    build(tmp_path, [f"{PORTS[machine].triplet}-gcc", "-static"], **options)
    os.utime(tmp_path / "first/weights.bin", (1 << 32, 1 << 32))  # a 32-bit `stat` fails on a date after 2038
    alone = tnncc.compile(network(12), tmp_path / "alone", **options)
    qemu, (results,) = [EMULATORS[machine].program, "-cpu"], run_emulated(alone, [{"x": X}])
    assert call(tmp_path, "results", runner=[*qemu, cpu]) == expected(results["y"])
    assert re.match(f"3 .* this CPU lacks {lacking}", call(tmp_path, "results", runner=[*qemu, too_old]).decode())


@pytest.mark.slow
@pytest.mark.parametrize(
    "cc",
    [
        "clang",
        "musl-gcc",
        "gcc -fsanitize=address,undefined -fno-sanitize-recover=all --param=asan-globals=0",
        "gcc -fsanitize=thread -Wno-tsan",
    ],
)
def test_other_compilers_and_the_sanitizers(built, tmp_path, monkeypatch, cc):
    needs(cc.split()[0])
    monkeypatch.setenv("CC", cc)
    build(tmp_path, cc.split())
    runner = ["setarch", os.uname().machine, "-R"] if "thread" in cc else []  # TSan wants addresses that it knows
    assert call(tmp_path, "results", runner=runner) == expected(by_python(built))
    assert call(tmp_path, "mistakes", runner=runner) == call(built, "mistakes")


@pytest.mark.parametrize(("flags", "mode"), [(sanitizing("thread"), "results"), (["gcc"], "forks")])
def test_the_system_file_of_macos_and_ios(built, tmp_path, monkeypatch, flags, mode):
    monkeypatch.setenv("CC", " ".join([*flags, "-DTNNCC_PLAIN_POSIX"]))
    build(tmp_path, flags)
    assert "pthread_cond_wait" in undefined_symbols(tmp_path / "first/libfirst.a")["library.o"]
    assert call(tmp_path, mode, runner=["setarch", "-R"]) == call(built, mode)


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_free_sizes_and_results_that_the_data_sizes(sanitizer, tmp_path, monkeypatch):
    cc = sanitizing(sanitizer)
    text = "(float[1,8,h,9] x) => (int64[4,n] y) { c = Conv(x, w)  r = Relu(c)  y = NonZero(r) }"
    graph = tnncc.load(
        write_onnx(tmp_path / "m.onnx", text, w=noise(5, 8, 3, 3)), input_shapes={"x": (1, 8, "1..40", 9)}
    )
    monkeypatch.setenv("CC", " ".join(cc))
    tnncc.compile(graph, tmp_path / "net", library=True)
    parts = [CALLER.with_name("free_caller.c"), "-Inet", "net/libnet.a", "-pthread", "-o", "caller"]
    subprocess.run([*cc, "-std=c99", *STRICT, *parts], cwd=tmp_path, check=True)

    def result(height):
        (y,) = tnncc.interpret(graph, {"x": np.resize(X.ravel()[:17], (1, 8, height, 9))}).values()
        return f"4 {y.shape[1]} {y.sum()}"

    assert call(tmp_path, "", runner=["setarch", "-R"]).decode().splitlines() == [
        *("3 40", result(40), result(3)),
        "got 'x' [1, 8, 2, 9], but axis 2 must be in 3..40, as layer 'c' needs",
        "got 'x' [1, 8, 41, 9], but axis 2 must be in 3..40; --input-shape gives other ranges",
    ]


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_frames_give_the_packages_bytes(sanitizer, tmp_path, monkeypatch):
    b, cc = tnncc.GraphBuilder(), sanitizing(sanitizer)
    graph = b.build({"y": b.relu(b.input("x", (2, 3, 21, 75)))})
    graph.metadata["names"] = ODD_NAME
    model = tnncc.load_package(tnncc.compile(graph, tmp_path / "plain", scale=0.5, resize="letterbox")).Model()
    monkeypatch.setenv("CC", " ".join(cc))
    tnncc.compile(graph, tmp_path / "net", scale=0.5, resize="letterbox", library=True)
    parts = [CALLER.with_name("frame_caller.c"), "-Inet", "net/libnet.a", "-pthread", "-o", "caller"]
    subprocess.run([*cc, "-std=c99", *STRICT, *parts], cwd=tmp_path, check=True)

    wanted = b""
    for index, (format, step) in enumerate(FORMATS.items()):
        rows = 21 if format in PLANAR_YUV else 14
        pixels = (np.arange(rows * 50 * step) ** 2 % 251).astype(np.uint8).reshape(-1, 50, step)
        for rotation, colorspace in ((0, "bt601"), (90 * (index % 3 + 1), "bt709")):
            regions = [(0, 0, 99, 99), (-2, 45, 9, 99) if rotation % 180 else (45, -2, 99, 9)]
            outputs = model.run_image(pixels, format, regions, rotation=rotation, colorspace=colorspace)
            wanted += outputs["y"].tobytes() + outputs.to_frame([3, 5], 1).tobytes()
    printed = call(tmp_path, "", runner=["setarch", "-R"])
    assert printed[: len(wanted)] == wanted
    assert printed[len(wanted) :].decode().splitlines() == [
        ODD_NAME,
        "frame 0 has the unknown format 10",
        "frame 0 is 49x14, but its format needs even sizes",
        "frame 0 has null for its plane 1",
        "frame 0 has the pitch 49 in plane 0, whose rows have 50 bytes",
        "frame 1 is 40x14, and its region has none of that",
        "got 'x' [1, 3, 21, 75], but the model was compiled for 'x' [2, 3, 21, 75]",
    ]


def test_an_output_whose_length_the_model_computes(tmp_path, monkeypatch):
    text, cc = "(int64 n) => (int64[m] y) { y = Range(zero, n, one) }", sanitizing("address,undefined")
    path = write_onnx(tmp_path / "m.onnx", text, zero=np.array(0), one=np.array(1))
    monkeypatch.setenv("CC", " ".join(cc))
    tnncc.compile(path, tmp_path / "net", library=True)
    parts = [CALLER.with_name("growing_caller.c"), "-Inet", "net/libnet.a", "-pthread", "-o", "caller"]
    subprocess.run([*cc, "-std=c99", *STRICT, *parts], cwd=tmp_path, check=True)
    lines = call(tmp_path, "", runner=["setarch", "-R"]).decode().splitlines()
    assert re.search("layer 'y'.*16,777,216", lines.pop(3))
    assert lines == ["1 3 2", "2 5000 4999", "1 0 -1", "1 4000 3999"]
