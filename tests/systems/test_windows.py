"""Packages, the C library and the compiler itself, in a real Windows Python under Wine."""

import shutil

import numpy as np
import pytest
from PIL import Image
from system_builds import PICTURES, classifier, in_int8, windows_python, wine, zig_cc

import harness
import tnncc
from harness import run
from onnx_models import noise, write_onnx
from tnncc.host.zig import find_zig
from tnncc.targets import probe
from tnncc.targets.catalog import ISAS, TYPICAL, host_machine

pytestmark = pytest.mark.skipif(host_machine() != "x86_64", reason="Wine needs an x86-64 host")

ODD_FOLDER = "mes modèles 模型"
RESULTS = """
import hashlib, time, numpy as np, classifier
model, rng = classifier.Model(2), np.random.default_rng(0)
results = [model(rng.random((1, 3, *size), np.float32)) for size in [(8, 8), (37, 90), (200, 101)]]
time.sleep(0.05)  # so that the worker sleeps, and must be woken
frame = rng.integers(0, 256, (90, 80), np.uint8)
results += [model.run_image(frame, "nv21", rotation=turn, full_range=True)["scores"] for turn in (0, 90)]
print(model.isa, model.threads, *(hashlib.sha256(y.tobytes()).hexdigest() for y in results))
"""


@pytest.fixture(scope="module", params=["float", "int8"])
def built(request, tmp_path_factory):
    """A folder that has the same model for Linux and for Windows, whose wheel is returned too."""
    windows_python("-V")
    harness.skip_unless_runnable(TYPICAL["avx2"])
    folder, graph = tmp_path_factory.mktemp("windows") / ODD_FOLDER, classifier("8..256", "8..256")
    graph = in_int8(graph) if request.param == "int8" else graph
    tnncc.compile(graph, folder / "linux/classifier", isa="avx2", library=True, **PICTURES)
    options = {"target": "windows-x86_64", "isa": "avx2", "wheel": True, "library": True}
    return folder, tnncc.compile(graph, folder / "classifier", **options, **PICTURES)


def test_pip_installs_the_wheel_which_gives_linuxs_bytes(built):
    folder, wheel = built
    windows_python("-m", "pip", "install", "--no-index", "--no-deps", "--target", "site", wheel.name, cwd=folder)
    expected = harness.native_python("-c", RESULTS, cwd=folder / "linux").stdout
    assert windows_python("-c", RESULTS, cwd=folder / "site").stdout == expected
    assert windows_python("-m", "classifier", cwd=folder / "site").stdout.startswith("the self-test passed with avx2")


@pytest.mark.parametrize("library", ["classifier.lib", "libclassifier.a"])
def test_the_c_example_gives_linuxs_bytes(built, library):
    folder, _ = built
    picture = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    Image.fromarray(picture).save(folder / "classifier/cat.ppm")
    example = harness.ROOT / "examples/classify.c"
    run("gcc", example, "-Iclassifier", "classifier/libclassifier.a", "-o", "classify", cwd=folder / "linux")
    zig_cc("x86_64-windows-gnu", example, "-I.", library, "-o", "classify.exe", cwd=folder / "classifier")
    shutil.copy(folder / "classifier/weights.bin", folder / "classifier/mes poids à moi.bin")
    printed = wine("classify.exe", "mes poids à moi.bin", "cat.ppm", cwd=folder / "classifier").stdout

    expected = run(folder / "linux/classify", "linux/classifier/weights.bin", "classifier/cat.ppm", cwd=folder).stdout
    assert printed == expected and len(set(printed.splitlines())) == 5


def test_the_dll_takes_a_path_in_utf_8_and_names_bad_weights(built, tmp_path):
    folder, _ = built
    shutil.copytree(folder / "classifier", own := tmp_path / ODD_FOLDER)
    (own / "cut.bin").write_bytes((own / "weights.bin").read_bytes()[:200])
    (own / "empty.bin").touch()
    script = """import ctypes, pathlib
library, model = ctypes.CDLL(str(pathlib.Path("classifier.dll").resolve())), ctypes.c_void_p()
library.classifier_error.restype = ctypes.c_char_p
for name in ("cut.bin", "empty.bin", "missing.bin", "weights.bin"):
    status = library.classifier_create(bytes(pathlib.Path(name).resolve()), 2, ctypes.byref(model))
    print(status, library.classifier_error().decode() if status else library.classifier_self_test(model))
library.classifier_destroy(model)"""
    cut, empty, missing, whole = windows_python("-c", script, cwd=own).stdout.splitlines()
    assert f"{ODD_FOLDER}\\cut.bin has 200 bytes in place of" in cut and "has 0 bytes" in empty
    assert missing.endswith("No such file or directory") and whole == "0 0"


def test_a_linux_package_says_what_to_rebuild(built):
    stderr = windows_python("-c", "import classifier", cwd=built[0] / "linux", check=False).stderr
    assert "for Linux x86_64, but this is Windows x86_64: rebuild it with --target windows-x86_64" in stderr


@pytest.fixture(scope="module")
def tnncc_on_windows(tmp_path_factory):
    """Runs the command, laid out as pip installs it, in a folder that has a model."""
    folder = tmp_path_factory.mktemp("compiler") / ODD_FOLDER
    for source, place in (("tnncc", "tnncc"), ("passes", "tnncc/passes"), ("runtime", "tnncc/runtime")):
        shutil.copytree(harness.ROOT / source, folder / place)
    text = "(float[1,3,8,8] x) => (float[1,4,6,6] y) { c = Conv(x, w)  y = Relu(c) }"
    write_onnx(folder / "réseau.onnx", text, w=noise(4, 3, 3, 3))

    def on_windows(*arguments, python=("-m", "tnncc"), env=None, **options):
        env = {"TNNCC_CACHE_DIR": "cache"} | (env or {})
        return windows_python(*python, *arguments, cwd=folder, env=env, **options)

    return folder, on_windows


@pytest.mark.parametrize(
    "command",
    [
        ("convert", "réseau.onnx"),
        ("show", "réseau.onnx", "--json"),
        ("opt", "réseau.onnx", "--isa", "avx2"),
    ],
    ids=lambda command: command[0],
)
def test_a_command_does_what_it_does_on_linux(tnncc_on_windows, command, tmp_path):
    folder, on_windows = tnncc_on_windows
    shutil.copy(folder / "réseau.onnx", tmp_path)
    assert on_windows(*command).stdout == harness.cli(*command, cwd=tmp_path).stdout
    for path in tmp_path.iterdir():
        assert (folder / path.name).read_bytes() == path.read_bytes()


# zig does not work under Wine, so this stands in for it: it keeps the C that it is given, and fails.
MOCK_COMPILER = """import shutil, sys
answers = {"-dumpmachine": "x86_64-w64-windows-gnu", "--version": "clang"}
if sys.argv[-1] in answers:
    sys.exit(print(answers[sys.argv[-1]]))
shutil.copy(sys.argv[sys.argv.index("-c") + 1], sys.path[0])
sys.exit("reached the C compiler")"""


@pytest.mark.slow
def test_compile_gets_as_far_as_the_c_compiler(tnncc_on_windows):
    folder, on_windows = tnncc_on_windows
    assert "building for Windows needs zig" in on_windows("compile", "réseau.onnx", check=False).stderr
    (folder / "mock.py").write_text(MOCK_COMPILER)
    script = """import os, pathlib, sys, tnncc.cli.main
os.environ["CC"] = f'"{sys.executable}" "{pathlib.Path("mock.py").resolve()}"'
sys.exit(tnncc.cli.main.main())"""
    done = on_windows("compile", "réseau.onnx", "--isa", "avx2", python=("-c", script), check=False)
    assert "kernels failed:\nreached the C compiler" in done.stderr and "Traceback" not in done.stderr
    assert "_mm256_fmadd_ps" in next(folder.glob("_avx2_*.c")).read_text()
    assert not (folder / "réseau").exists()


def test_the_compiler_sees_the_same_cpu_through_its_probe(tnncc_on_windows):
    folder, on_windows = tnncc_on_windows
    features = sorted({feature for isa in ISAS.values() for feature in isa.features} - {"amx_tile"})
    (folder / "probe.dll").write_bytes(probe._built((find_zig(), "cc", "-target", "x86_64-windows-gnu")))
    script = """import sys
from tnncc.host import HOST
probe = HOST.load_library(open("probe.dll", "rb").read())
print(*(name for name in sys.argv[1:] if not probe.host_has(name.encode())))"""
    assert on_windows(*features, python=("-c", script)).stdout.split() == probe.missing_features(features)
