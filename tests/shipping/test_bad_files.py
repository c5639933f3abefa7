"""Outputs that must survive a failure, limits, hostile names, and our own file format."""

import errno
import os
import pathlib
import re
import resource
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tnncc
from harness import ROOT, TIMEOUT, assert_same_outputs, cli, native_python
from tnncc import limits
from tnncc.formats import tnnir
from tnncc.ir.interpreter import random_inputs
from tnncc.runtime.package import read_manifest

FIXTURES = ROOT / "tests/fixtures/quantizer"
TINY = FIXTURES / "tiny.tnnproto"
COMPILE = [sys.executable, "-m", "tnncc", "compile", TINY, "--mean", "1"]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused(*arguments, cwd):
    """The error of a command that must fail and change nothing."""
    before = snapshot(cwd)
    done = cli(*arguments, cwd=cwd, check=False)
    assert done.returncode and snapshot(cwd) == before
    return done.stderr


@pytest.fixture
def out(tmp_path):
    """A folder with a package from an earlier compile. The kernels of the next, with another mean, are in the cache."""
    cli("compile", TINY, "--mean", "1", "-o", tmp_path / "out/tiny")
    cli("compile", TINY, "-o", tmp_path / "out/tiny")
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["mine", "mine/notes.txt", "mine/manifest.json", "mine/__init__.py"])
def test_an_output_that_tnncc_did_not_make_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"name": "precious"}')
    (tmp_path / "link").symlink_to("mine")
    for output in ("mine", "link", "."):
        assert "not a package that tnncc made" in refused("compile", TINY, "-o", output, cwd=tmp_path)


def test_the_current_folder_is_never_replaced(out):
    assert "current folder" in refused("compile", TINY, "-o", ".", cwd=out / "tiny")


def test_a_recompile_keeps_what_the_user_added(out):
    (out / "tiny/labels.txt").write_text("cat")
    cli("compile", TINY, "--mean", "5", cwd=out)
    assert (out / "tiny/labels.txt").read_text() == "cat"
    assert read_manifest(out / "tiny")["preprocessing"]["mean"] == [5]


def test_a_full_disk_keeps_the_previous_output(out):
    def shrink():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = snapshot(out)
    done = subprocess.run(COMPILE, cwd=out, preexec_fn=shrink, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 1 and re.fullmatch("tnncc: error: cannot write .*tiny: .*\n", done.stderr)
    assert snapshot(out) == before


def test_a_file_size_limit_that_cython_meets_is_one_line(tmp_path, tmp_path_factory):
    def shrink():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # over the .pyx, and under the C

    environment = os.environ | {"TNNCC_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    options = {"env": environment, "capture_output": True, "text": True}
    done = subprocess.run(COMPILE, cwd=tmp_path, preexec_fn=shrink, timeout=TIMEOUT, **options)
    assert done.stderr == "tnncc: error: cannot build in the temporary folder (TMPDIR): File too large\n"
    assert done.returncode == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("failing", range(3))
def test_a_failure_between_renames_keeps_the_previous_output(out, monkeypatch, error, failing):
    rename, calls = pathlib.Path.rename, iter(range(100))

    def unreliable(source, target):
        rename(source, target)
        if next(calls) == failing:
            raise error

    monkeypatch.setattr(pathlib.Path, "rename", unreliable)
    assert re.search("interrupted|No space", refused("compile", TINY, "--mean", "1", "--wheel", cwd=out))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_ends_the_compiler_and_keeps_the_previous_output(out, tmp_path, number):
    compiler, started, scratch = tmp_path / "cc", tmp_path / "started", tmp_path / "scratch"
    compiler.write_text(f"""#!/bin/sh
case $1 in -dumpmachine | --version) exec gcc $1; esac
echo $$ > "{started}.new" && mv "{started}.new" "{started}" && exec sleep {2 * TIMEOUT}
""")
    compiler.chmod(0o755)
    scratch.mkdir()
    before, environment = snapshot(out), {**os.environ, "CC": str(compiler), "TMPDIR": str(scratch)}
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen(COMPILE, cwd=out, env=environment, text=True, **options) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        assert process.communicate(timeout=TIMEOUT)[1] == "tnncc: interrupted\n"
    assert process.returncode == 130 and snapshot(out) == before and not list(scratch.iterdir())
    status = pathlib.Path(f"/proc/{int(started.read_text())}/status")
    assert any(time.sleep(0.05) or not status.exists() or "zombie" in status.read_text() for _ in range(200))


SIGNAL_AT_IMPORT = """
import runpy, signal, sys
signal.signal(signal.{name}, {handler})
def watch(event, about):
    if event == "import" and about[0] == {module!r}:
        signal.raise_signal(signal.{name})
sys.addaudithook(watch)
runpy.run_module("tnncc", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["numpy", "datetime", "networkx"])  # numpy's C code imports the second
def test_ctrl_c_at_start_up_is_a_clean_exit(module):
    program = SIGNAL_AT_IMPORT.format(name="SIGINT", handler="signal.default_int_handler", module=module)
    done = native_python("-c", program, "show", TINY, check=False)
    assert (done.returncode, done.stderr) == (130, "tnncc: interrupted\n")


def test_a_hangup_is_ignored_under_nohup():
    program = SIGNAL_AT_IMPORT.format(name="SIGHUP", handler="signal.SIG_IGN", module="onnx")
    assert "conv_0" in native_python("-c", program, "show", FIXTURES / "tiny.onnx").stdout


def proto(*layers, shape="4 1 4 8 8"):
    fields = ["1 2 1 4206624772", f"x {shape} 0", " x y", "y", f" {len(layers)}", *layers]
    return "".join(f'"{field} ,"\n' for field in fields)


def conv(outputs=4, kernel=3, stride=1, pad=0):
    return f"Convolution c 1 1 x y 1 4 {outputs} {kernel} {kernel} {stride} {stride} {pad} {pad} 1 -1 1 1 0"


RELU = "ReLU r 1 1 x y"
BAD_PROTOS = {
    "input 'x'.*over the limit": proto(RELU, shape="4 1 4 2000000 2000000"),
    "rank is 13, over the limit": proto(RELU, shape="13" + " 1" * 13),
    "number of layers is 100,001": proto(*[RELU] * 100_001),
    "'c'.*over the limit": proto(conv(outputs=2_000_000_000)),
    "'c'.*padding.*over the limit": proto(conv(pad=2_000_000_000)),
    "'c'.*stride": proto(conv(stride=0)),
    "'c'.*-4": proto(conv(outputs=-4)),
    "input 'x'.*-8": proto(RELU, shape="4 1 4 -8 8"),
    "'a'.*cycle": proto("Add a 2 1 x y z", "ReLU r 1 1 z y"),
    "cut short": proto(conv())[:-12],
}


@pytest.mark.parametrize("words", BAD_PROTOS)
def test_a_bad_network_is_refused_before_anything_is_allocated(tmp_path, words):
    (tmp_path / "bad.tnnproto").write_text(BAD_PROTOS[words])
    tracemalloc.start()
    try:
        stderr = refused("compile", "bad.tnnproto", "--random-weights", cwd=tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert re.search(f"bad.tnnproto: .*{words}", stderr)


@pytest.mark.parametrize("name", ["big.onnx", "big.tnnproto", "big.tnnir"])
def test_a_huge_file_is_refused_unread(tmp_path, monkeypatch, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate((limits.FILE_BYTES if name == "big.onnx" else limits.TEXT_BYTES) + 1)
    read = pathlib.Path.read_bytes  # imports use it too
    monkeypatch.setattr(
        pathlib.Path, "read_bytes", lambda path: pytest.fail("read") if path.name == name else read(path)
    )
    with pytest.raises(tnncc.LimitError, match=f"{name}: the file's size"):
        tnncc.load(tmp_path / name)


def test_a_huge_arena_is_refused(tmp_path):
    b = tnncc.GraphBuilder()
    x = b.input("x", (1, 64, 2000, 2000))
    chain = [x]
    for _ in range(20):
        chain.append(x := b.max_pool(x, 3, stride=1, padding=1))
    for skipped in reversed(chain):
        x = b.max_pool(x + skipped, 3, stride=1, padding=1)
    with pytest.raises(tnncc.LimitError, match="arena"):
        tnncc.compile(b.build(x), tmp_path / "net")


HOSTILE_NAMES = [
    '"""\nimport os; os.system("touch hacked")\n"""',
    "'; \\",
    "a\rb\x00c\u2028",
    "*/ #error x /*",
    "cdef",
    "../../escape",
    "$(touch hacked) {0} %s",
    "输入 🙂",
    "\n\n\ncdef void Thread(",
    "\n// data AAAA\n// tnnir 99\n",
]


def test_names_and_paths_stay_data(tmp_path):
    outputs = [f"{name} out" for name in HOSTILE_NAMES]
    nodes = [helper.make_node("Neg", [x], [y], name=x) for x, y in zip(HOSTILE_NAMES, outputs)]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [2]) for n in side] for side in (HOSTILE_NAMES, outputs)
    ]
    folder = tmp_path / "模型 与 'spaces' $x"
    folder.mkdir()
    model = helper.make_model(helper.make_graph(nodes, "g", *ends), opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "我的 model-1.onnx")
    native_python("-m", "tnncc", "compile", "我的 model-1.onnx", cwd=folder, env={"TMPDIR": str(folder)})
    native_python("-c", "import 我的_model_1 as m; m.Model()", cwd=folder)

    inputs = {name: np.float32([index, 1]) for index, name in enumerate(HOSTILE_NAMES)}
    expected = {f"{name} out": -x for name, x in inputs.items()}
    assert_same_outputs(tnncc.load_package(folder / "我的_model_1").Model().run(inputs), expected)
    tnncc.save(tnncc.load(folder / "我的 model-1.onnx"), folder / "图 1.tnnir")
    assert_same_outputs(tnncc.interpret(tnncc.load(folder / "图 1.tnnir"), inputs), expected)
    assert list(tmp_path.iterdir()) == [folder] and not list(folder.rglob("hacked"))


@pytest.mark.parametrize("name", ["tiny", "b0_w0_t1.quantized"])
def test_tnnir_is_lossless(tmp_path, name):
    graph = tnncc.api.declare_preprocessing(tnncc.load(FIXTURES / f"{name}.tnnproto"), 128, 1 / 3, bgr=True)
    first = tnncc.save(graph, tmp_path / "a.tnnir")
    loaded = tnncc.load(tmp_path / "a.tnnir")
    second = tnncc.save(loaded, tmp_path / "b.tnnir")
    assert first[0].read_text().startswith("// tnnir 1, weights ")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert loaded.preprocessing == graph.preprocessing
    inputs = random_inputs(graph)
    assert_same_outputs(tnncc.interpret(loaded, inputs), tnncc.interpret(graph, inputs), tolerance=0)
    (tmp_path / "c.tnnir").write_text(tnnir.to_text(graph))
    assert tnnir.to_text(tnncc.load(tmp_path / "c.tnnir")) == tnnir.to_text(graph)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text, _: text.write_text(text.read_text().replace("tnnir 1", "tnnir 99")), "format 99.*upgrade tnncc"),
        (lambda text, _: text.write_text(text.read_text()[:400]), r"line \d+"),
        (lambda _, weights: weights.unlink(), "a.tnnweights, are missing"),
        (lambda _, weights: weights.write_bytes(weights.read_bytes()[:-1]), "damaged"),
    ],
)
def test_a_damaged_or_newer_tnnir_is_refused(tmp_path, damage, words):
    damage(*tnncc.save(tnncc.load(TINY), tmp_path / "a.tnnir"))
    with pytest.raises(tnncc.FormatError, match=f"a.tnnir: .*{words}"):
        tnncc.load(tmp_path / "a.tnnir")
