"""Helpers for all the tests: compile and run a graph on any instruction set, and run the command line.

A build takes seconds however small the graph is, so put many cases into one with `merged`.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tnncc import driver
from tnncc.cli.main import main
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.packaging.toolchain import find_toolchain
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import TYPICAL, host_machine, runs_here

ROOT = Path(__file__).resolve().parents[1]
ARM64_ROOT = ROOT / "build" / "arm64"
EMULATED_CPUS = {"neon": "cortex-a72", "dotprod": "cortex-a76", "generic": "cortex-a72"}
TIMEOUT = 600  # only so that a hang ends


def why_no_arm64():
    """What keeps the emulated arm64 tests from running, or None."""
    for tool in ("aarch64-linux-gnu-gcc", "qemu-aarch64"):
        if not shutil.which(tool):
            return f"{tool} is not installed: run scripts/setup-arm64"
    if not (ARM64_ROOT / "usr/bin/python3").exists():
        return "there is no arm64 Python in build/arm64: run scripts/setup-arm64"
    return None


def why_not_runnable(target):
    """What keeps `target` from running here, natively or under the emulator, or None."""
    if runs_here(target.isa):
        return None
    if "aarch64" not in target.isa.machines or host_machine() == "aarch64":
        return f"this CPU cannot run {target.name}"
    return why_no_arm64()


def skip_unless_runnable(target):
    if reason := why_not_runnable(target):
        pytest.skip(reason)


def _finished(command, check, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert not (check and done.returncode), f"exit status {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def arm64_python(*arguments, cpu="cortex-a72", cwd=None, check=True):
    """Run a real arm64 Python, which has numpy but not tnncc, as in `arm64_python("-c", script, cwd=folder)`.

    Returns the finished process, which must have succeeded unless `check` is off. Use the `arm64` fixture with it.
    """
    libraries = ":".join(f"/usr/lib/aarch64-linux-gnu/{name}" for name in ("blas", "lapack"))
    emulator = ["qemu-aarch64", "-cpu", cpu, "-L", ARM64_ROOT, "-E", f"LD_LIBRARY_PATH={libraries}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [*emulator, ARM64_ROOT / "usr/bin/python3", "-s", *arguments]
    return _finished(command, check, cwd=cwd, env=environment)


def native_python(*arguments, cwd=None, env=None, check=True):
    """As `arm64_python`, with this Python. `env` is added to the environment."""
    return _finished([sys.executable, *arguments], check, cwd=cwd, env={**os.environ, **(env or {})})


def cli(*arguments, cwd=None, check=True):
    """Run `tnncc ARGUMENTS` in this process. The result has `returncode`, `stdout` and `stderr`.

    It must succeed unless `check` is off. For a process of its own, use `native_python("-m", "tnncc", ...)`.
    """
    words, stdout, stderr = list(map(str, arguments)), io.StringIO(), io.StringIO()
    with contextlib.chdir(cwd or "."), contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code or 0
    assert not (check and status), f"exit status {status}:\n{stderr.getvalue()}"
    return subprocess.CompletedProcess(words, status, stdout.getvalue(), stderr.getvalue())


def merged(graphs):
    """One graph from a dict of them. Input or output `x` of the graph under `key` is called `key/x`."""
    whole = Graph()
    for key, graph in graphs.items():
        twins = {}
        for node in dict.fromkeys([*graph.inputs, *graph]):
            operands = [twins[operand] for operand in node.operands]
            name, layers = f"{key}/{node.name}", [f"{key}/{layer}" for layer in node.layers]
            twins[node] = whole.add(node.op, operands, node.known_type, name, layers, data=node.known_data)
        whole.outputs |= {f"{key}/{name}": twins[node] for name, node in graph.outputs.items()}
    return whole


def prefixed(arrays):
    """The inputs or outputs of a `merged` graph, from a dict that has each part's own dict."""
    return {f"{key}/{name}": array for key, part in arrays.items() for name, array in part.items()}


def build_package(lowered, target, folder):
    """Build an already lowered graph: for this machine if it runs `target`, and otherwise for arm64."""
    return driver.build_package(
        [(lowered, target)], find_toolchain(host_machine() if runs_here(target.isa) else "aarch64"), folder
    )


def run_package(folder, inputs, env=None):
    """The outputs by name of a compiled package, run in another process, which is emulated if it must be.

    It runs on 1, 2 and 3 threads, which must give the same bytes. Each time the arena and the outputs start full
    of other rubbish, and every input and output touches a page that may not be accessed.
    """
    manifest = read_manifest(folder)
    variant = manifest["variants"][0]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")]
        np.savez(files[0], *(np.asarray(inputs[x["name"]], x["dtype"]) for x in variant["inputs"]))
        arguments = ["-X", "faulthandler", Path(__file__).with_name("run_package.py"), folder, *files]
        if manifest["machine"] == host_machine():
            native_python(*arguments, env=env)
        else:
            arm64_python(*arguments, cpu=EMULATED_CPUS[variant["isa"]])
        with np.load(files[1]) as stored:
            runs = {y["name"]: stored[f"arr_{index}"] for index, y in enumerate(variant["outputs"])}
    unsteady = [name for name, results in runs.items() if len({result.tobytes() for result in results}) > 1]
    assert not unsteady, f"these depend on the number of threads, or on what memory held before: {unsteady}"
    return {name: results[0] for name, results in runs.items()}


def run_compiled(graph, target, inputs):
    """`run_package`'s outputs for a graph, compiled for a core or for an instruction set's name."""
    target = TYPICAL.get(target, target)
    with tempfile.TemporaryDirectory() as scratch:
        lowered = driver.lowered(driver.simplified(graph), target)
        return run_package(build_package(lowered, target, Path(scratch, "model")), inputs)


def difference(actual, expected, tolerance):
    """How two arrays differ, or None. Floats may be off by `tolerance` times the largest finite one expected."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} in place of {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} differ, first at {first}: {actual[first]!s} in place of {expected[first]!s}"


def assert_same_outputs(actual, expected, tolerance=1e-5):
    """Compare two dicts of arrays by `difference`, and list all that differ. A tolerance of 0 asks for equality."""
    assert list(actual) == list(expected)
    found = {name: difference(np.asarray(actual[name]), np.asarray(y), tolerance) for name, y in expected.items()}
    faults = [f"{name}: {fault}" for name, fault in found.items() if fault]
    assert not faults, "\n".join([f"{len(faults)} of {len(found)} outputs are wrong", *faults])


def assert_compiles_right(graph, target, inputs=None, tolerance=1e-5):
    """The compiled graph must match the interpreter. Inputs that are not given are seeded noise."""
    inputs = random_inputs(graph) | (inputs or {})
    assert_same_outputs(run_compiled(graph, target, inputs), interpret(graph, inputs), tolerance)
