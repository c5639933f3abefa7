"""AMX's registers belong to a thread, and a process needs permission for them. These tests need the real thing."""

import subprocess

import numpy as np
import pytest

import harness
import tnncc
from nets import Net
from tnncc.targets.catalog import TYPICAL

# Another library's use of the registers: it gives them other shapes, and leaves them so.
OTHER_LIBRARY = r"""
void use_tiles(void) {
    _Alignas(64) unsigned char shapes[64] = {[0] = 1, [16] = 4, [48] = 1};
    __asm__ volatile("ldtilecfg %0; tilezero %%tmm0" : : "m"(shapes));
}
"""
LOAD = """
import numpy as np, net
model, stored = net.Model(2), np.load("arrays.npz")
x, y = stored["x"], stored["y"]
def is_right(*_):
    return np.array_equal(model(x), y)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    harness.skip_unless_runnable(TYPICAL["amx"])
    folder, net = tmp_path_factory.mktemp("amx"), Net(0)
    graph, inputs = net.finish(net.qconv(net.tensor(1, 128, 9, 9, quant=net.grid()), 64, 3, to=None))
    tnncc.compile(graph, folder / "net")
    np.savez(folder / "arrays.npz", x=inputs["x0"], y=tnncc.interpret(graph, inputs)["y0"])
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", folder / "other.so"], input=OTHER_LIBRARY, text=True, check=True
    )
    return folder


def test_after_a_fork_on_threads_and_beside_another_library(folder):
    script = """
import concurrent.futures, ctypes, faulthandler, os
assert is_right()
faulthandler.disable()
faulthandler.enable()
ctypes.CDLL("./other.so").use_tiles()
assert is_right()
assert all(concurrent.futures.ThreadPoolExecutor(3).map(is_right, range(6)))
if os.fork() == 0:
    os._exit(not is_right())
assert os.wait()[1] == 0
print(model.isa)
"""
    assert harness.native_python("-c", LOAD + script, cwd=folder).stdout == "amx\n"


def test_with_faulthandler_on_from_the_start(folder):
    assert harness.native_python("-X", "faulthandler", "-c", f"{LOAD}assert is_right()", cwd=folder).returncode == 0


def test_the_next_variant_runs_if_a_signal_stack_is_too_small_for_the_registers(folder):
    small_stack = """
import ctypes
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0
"""
    done = harness.native_python("-c", f"{small_stack}{LOAD}print(model.isa, is_right())", cwd=folder)
    assert done.stdout == "avx512 True\n"
