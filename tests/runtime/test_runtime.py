"""What a compiled model promises to the process that it runs in."""

import concurrent.futures
import copy
import gc
import pickle
import re
import shutil
import sys
import sysconfig
import threading
import time
import typing
from pathlib import Path

import numpy as np
import pytest

import tnncc
from harness import assert_same_outputs, native_python
from tnncc.packaging import weights
from tnncc.runtime.package import Package, read_manifest

SHAPE = (1, 3, 40, 48)
MEAN, SCALE = [100.0, 110.0, 120.0], [0.01, 0.02, 0.03]
X = np.random.default_rng(0).standard_normal(SHAPE, np.float32)

# Scripts for a process of their own. `_threads` is set because the public argument is capped at the CPUs.
PRELUDE = f"""
import ctypes, os, sys, threading
import numpy as np
x = np.random.default_rng(0).standard_normal({SHAPE}, np.float32)
def on_threads(count):
    import net
    model = net.Model()
    model._threads = count
    return model
"""


@pytest.fixture(scope="module")
def graph():
    rng, b = np.random.default_rng(1), tnncc.GraphBuilder()
    x = b.input("picture", SHAPE)
    y = b.relu(b.conv(x, rng.standard_normal((32, 3, 3, 3)), padding=1))
    y = b.conv(y, rng.standard_normal((64, 32, 1, 1)))
    return b.build({"features": y, "shrunk": x * 1e-20, "grown": x * 1e30})


@pytest.fixture(scope="module")
def folder(graph, tmp_path_factory):
    return tnncc.compile(graph, tmp_path_factory.mktemp("runtime") / "net", mean=MEAN, scale=SCALE, bgr=True)


@pytest.fixture(scope="module")
def net(folder):
    return tnncc.load_package(folder)


@pytest.fixture
def script(folder):
    return lambda text: native_python("-W", "ignore", "-c", PRELUDE + text, cwd=folder.parent).stdout.split()


def on_threads(net, count):
    model = net.Model()
    model._threads = count
    return model


def same(actual, expected):
    return [y.tobytes() for y in actual] == [y.tobytes() for y in expected]


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "tnncc"}


def test_every_way_of_calling_matches_the_interpreter(net, graph):
    model, expected = net.Model(), tnncc.interpret(graph, {"picture": X})
    assert_same_outputs(model.run({"picture": X}), expected)
    assert_same_outputs(dict(zip(expected, model(X))), expected)
    assert model.inputs == (("picture", SHAPE, np.float32),)
    assert [tensor.name for tensor in model.outputs] == list(expected)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


DISGUISES = {
    "transposed": lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    "reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
    "strided": lambda x: x.repeat(2, axis=3)[..., ::2],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "misaligned": misaligned,
    "float64": lambda x: x.astype(np.float64),
    "big-endian": lambda x: x.astype(">f4"),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_any_memory_layout_gives_the_same_result(net, disguise):
    model = net.Model()
    assert same(model(DISGUISES[disguise](X)), model(X))


def test_a_second_call_leaves_the_first_result_intact(net):
    model = net.Model()
    first = model(X)
    kept = copy.deepcopy(first)
    assert not same(model(-X), kept)
    del model
    assert same(first, kept)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m(X[0]), ValueError, r"\[3, 40, 48\].*compiled for 'picture': float32\[1, 3, 40, 48\]"),
        (lambda m: m(X.transpose(0, 2, 3, 1)), ValueError, r"\[1, 40, 48, 3\]"),
        (lambda m: m(X, X), TypeError, "got 2 arrays"),
        (lambda m: m(X.astype(complex)), TypeError, "complex128"),
        (lambda m: m(None), TypeError, "object"),
        (lambda m: m.run(X), TypeError, "takes a dict"),
        (lambda m: m.run({"image": X}), ValueError, r"\['picture'\], but got \['image'\]"),
        (lambda m: m.run_image(np.zeros((48, 40, 3), np.uint8)), ValueError, r"\(48, 40, 3\).*resize it to 48x40"),
        (lambda m: m.run_image(np.zeros((40, 48, 4), np.uint8)), ValueError, "convert it to RGB"),
        (lambda m: m.run_image(np.zeros((40, 48), np.uint8)), ValueError, "convert it to RGB"),
        (lambda m: m.run_image(np.zeros((40, 48, 3))), TypeError, "uint8 in 0..255, not float64"),
        (lambda m: m.run_image("cat.jpg"), TypeError, "uint8"),
        (lambda m: type(m)(threads=0), ValueError, "at least 1"),
        (lambda m: type(m)(threads=1.5), TypeError, "integer"),
    ],
)
def test_a_wrong_argument_gets_a_clear_error(net, call, error, words):
    with pytest.raises(error, match=words):
        call(net.Model())


def test_run_image_applies_the_declared_preprocessing(net):
    rgb = np.random.default_rng(2).integers(0, 256, (40, 48, 3), np.uint8)
    x = (rgb[..., ::-1] - np.float32(MEAN)) * np.float32(SCALE)
    assert same(net.Model().run_image(rgb).values(), net.Model()(x.transpose(2, 0, 1)[None]))
    assert same(net.Model().run_image(rgb[..., ::-1], format="bgr").values(), net.Model().run_image(rgb).values())


def test_the_package_documents_itself(net, folder):
    for text in (net.__doc__, net.Model.__doc__):
        assert "'picture': float32[1, 3, 40, 48]" in text
        assert "'features': float32[1, 64, 40, 48]" in text
    assert (folder / "py.typed").exists()
    assert set(typing.get_type_hints(net.Model.run)) == {"inputs", "out", "return"}


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_flushed_on_every_thread(net, threads):
    """This is what keeps them from being slow."""
    model = on_threads(net, threads)
    small, denormal = np.full(SHAPE, 1e-20, np.float32), np.full(SHAPE, 1e-40, np.float32)
    assert (small * np.float32(1e-20)).all() and (denormal * np.float32(1e30)).all()
    assert not model.run({"picture": small})["shrunk"].any()
    assert not model.run({"picture": denormal})["grown"].any()


def test_the_floating_point_mode_of_the_process_is_left_alone(script):
    script("""
libm, upward = ctypes.CDLL("libm.so.6"), {"x86_64": 0x800, "aarch64": 0x400000}[os.uname().machine]
def has_denormals():
    return (np.float32([1e-20]) * np.float32(1e-20)).view(np.uint32)[0] != 0
import net
assert has_denormals()
model = on_threads(2)
expected = model(x)[0].tobytes()
assert has_denormals()
libm.fesetround(upward)
assert model(x)[0].tobytes() == expected
assert libm.fegetround() == upward and np.float32(1) + np.float32(1e-30) > 1
""")


def test_a_call_releases_the_gil(net):
    model, go, seen = net.Model(threads=1), threading.Event(), []
    model(X)
    other = threading.Thread(target=lambda: go.wait() and seen.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if this one lets go
    try:
        other.start()
        go.set()
        ran_meanwhile = any(model(X) and seen for _ in range(50_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_one_model_serves_many_threads(net, threads):
    inputs = [X * scale for scale in range(1, 9)]
    expected, model = list(map(net.Model(threads=1), inputs)), on_threads(net, threads)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda index: same(model(inputs[index % 8]), expected[index % 8]), range(200)))


def test_workers_outlive_their_call_though_another_thread_replaces_them(net, monkeypatch):
    model, before = on_threads(net, 2), workers()
    run, alive = model._package.core.run, []

    def replace_and_run(*arguments):
        model._workers = None
        alive.extend(workers() - before)
        run(*arguments)

    monkeypatch.setattr(model._package.core, "run", replace_and_run)
    model(X)
    assert len(alive) == 1


def test_idle_workers_sleep_and_end_with_their_model(net):
    gc.collect()
    before, model = workers(), on_threads(net, 3)
    model(X)
    mine = workers() - before
    assert len(mine) == 2

    def cpu_times():
        time.sleep(0.05)
        return [time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident)) for thread in mine]

    def states():
        return {Path(f"/proc/self/task/{thread.native_id}/stat").read_text().split(") ")[1][0] for thread in mine}

    assert any(cpu_times() == cpu_times() and states() == {"S"} for _ in range(100))
    del model
    assert not any(thread.is_alive() for thread in mine)


@pytest.mark.parametrize("fault", ["no threads left", "green threads"])
def test_a_model_runs_alone_when_it_gets_no_real_thread(net, monkeypatch, fault):
    def start(thread):
        if fault == "no threads left":
            raise RuntimeError("can't start new thread")
        thread._native_id = threading.get_native_id()
        thread.run()

    expected = net.Model(threads=1)(X)
    monkeypatch.setattr(threading.Thread, "start", start)
    assert same(on_threads(net, 3)(X), expected)


def test_a_forked_child_gets_the_same_result(script):
    script("""
model = on_threads(2)
expected, done = model(x)[0].tobytes(), threading.Event()
def keep_busy():
    while not done.is_set():
        assert model(x)[0].tobytes() == expected
threading.Thread(target=keep_busy, daemon=True).start()  # so that forks happen in the middle of a call
for _ in range(5):
    if not (child := os.fork()):
        os._exit(any(model(x)[0].tobytes() != expected for _ in range(3)) or threading.active_count() != 2)
    assert os.waitpid(child, 0)[1] == 0
assert model(x)[0].tobytes() == expected
""")


def test_threads_respect_the_affinity_mask(script):
    assert script("""
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import net
print(net.Model().threads, net.Model(threads=64).threads)
print(on_threads(8)(x)[0].tobytes() == net.Model()(x)[0].tobytes())
""") == ["1", "1", "True"]


def test_a_model_pickles_without_its_weights(net, script):
    data = pickle.dumps(net.Model(threads=1))
    assert len(data) < 1000
    assert pickle.loads(data).threads == 1
    assert same(pickle.loads(data)(X), net.Model()(X))
    assert script("""
import multiprocessing
model = on_threads(2)
expected = model(x)[0]
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        print(np.array_equal(pool.apply(model, [x])[0], expected))
""") == ["True", "True"]


def test_a_moved_package_and_its_twin_need_only_numpy(folder, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(folder, tmp_path / name)
    text = """
before = set(sys.modules)
import first, second
assert np.array_equal(first.Model()(x)[0], second.Model()(x)[0])
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    loaded = native_python("-c", PRELUDE + text, cwd=tmp_path).stdout.split()
    assert {name for name in loaded if not re.search("cython|^_sysconfigdata|^tnncc_core$", name)} - {"numpy"} == {
        "first",
        "second",
    }


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


DAMAGE = {
    "missing": None,
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zero-filled": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
}


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *((pattern, damage) for pattern in ("weights.bin", "*.so", "manifest.json") for damage in DAMAGE.values()),
        ("weights.bin", lambda data: flipped(data, 20)),  # the stamp of another build
        ("weights.bin", lambda data: flipped(data, len(data) // 2)),
        ("*.so", lambda data: flipped(data, len(data) // 2)),
        ("manifest.json", lambda data: data.replace(b'"tnncc_package": 1', b'"tnncc_package": 99')),
    ],
)
def test_a_damaged_package_is_refused_at_import(folder, tmp_path, pattern, damage):
    [path] = shutil.copytree(folder, tmp_path / "net").glob(pattern)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(ImportError, match=path.name):
        Package(tmp_path / "net", "net")


def test_a_free_threaded_python_is_refused_before_any_build_or_load(graph, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    with pytest.raises(ImportError, match="free-threaded Python"):
        Package(folder, "net")
    with pytest.raises(tnncc.BuildError, match="free-threaded Python"):
        tnncc.compile(graph, tmp_path / "net")


def test_a_frozen_app_that_lacks_the_files_is_told_the_flag(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(ImportError, match="PyInstaller --collect-all net"):
        Package(tmp_path / "net", "net")
    assert Package(folder, "net").variants


def test_a_loaded_package_outlives_its_replacement_by_renaming(folder, tmp_path):
    model = tnncc.load_package(shutil.copytree(folder, tmp_path / "net")).Model()
    before, b = model(X), tnncc.GraphBuilder()
    tnncc.compile(b.build(b.relu(b.input("x", (4,)))), tmp_path / "net")
    assert same(model(X), before)


def test_the_checksum_of_large_weights_sees_any_lost_page(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_MOST_CHECKED", 1024)
    folder = tnncc.compile(graph, tmp_path / "net", mean=MEAN, scale=SCALE, bgr=True)
    assert read_manifest(folder)["weights"]["sampled"] < 512 and Package(folder, "net")
    data = (folder / "weights.bin").read_bytes()
    pages = range(4096, len(data) - 4096, 4096)
    assert pages
    for start in pages:
        (folder / "weights.bin").write_bytes(data[:start] + bytes(4096) + data[start + 4096 :])
        with pytest.raises(ImportError, match="is damaged:"):
            Package(folder, "net")


def test_a_profile_has_a_time_for_each_step_of_the_manifest(net, folder):
    steps, seconds = net.Model().profile({"picture": X})
    assert steps == [step | {"runs": 1} for step in read_manifest(folder)["variants"][0]["steps"]]
    assert seconds.shape == (len(steps),) and (seconds >= 0).all() and seconds.sum() > 0


def test_an_extension_with_bytes_added_is_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "net")
    with next(copy.glob("*.abi3.so")).open("ab") as extension:
        extension.write(b"\0")
    with pytest.raises(ImportError, match="missing or damaged"):
        tnncc.load_package(copy)
