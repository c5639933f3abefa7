"""Helpers for all the tests: compile and run a graph on any instruction set, and run the command line.

A build takes seconds however small the graph is, so put many cases into one with `merged`.
"""

import atexit
import contextlib
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tnncc import driver
from tnncc.cli.main import main
from tnncc.errors import BuildError
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.sizes import with_sizes
from tnncc.packaging.machines import PORTS
from tnncc.packaging.npm import ARRAYS
from tnncc.packaging.toolchain import find_toolchain
from tnncc.passes.manager import Context, PassManager
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import TYPICAL, host_machine, runs_here
from tnncc.targets.systems import WEB
from tnncc.tools import emulator

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 600  # only so that a hang ends


def why_not_emulated(machine):
    """What keeps the emulated tests of an Arm machine from running, or None."""
    port = PORTS[machine]
    if not shutil.which(f"{port.triplet}-gcc"):
        return f"{port.triplet}-gcc is not installed: run scripts/setup-arm {port.name}"
    try:
        emulator.emulated_root(machine)
    except BuildError as error:
        return str(error)
    return None


def why_no_arm64():
    return why_not_emulated("aarch64")


def machine_for(target):
    """The machine to build `target` for: this one if it may be."""
    return host_machine() if host_machine() in target.isa.machines else target.isa.machines[-1]


def toolchain_for(target):
    machine = machine_for(target)
    return find_toolchain(machine, WEB) if machine in WEB.machines else find_toolchain(machine)


def why_not_runnable(target):
    """What keeps `target` from running here, natively, under the emulator or in Node, or None."""
    if (machine := machine_for(target)) in WEB.machines:
        return None if shutil.which("node") else "node is not installed: run scripts/setup-web"
    if emulator.is_emulated(machine):
        return why_not_emulated(machine)
    return None if runs_here(target.isa) else f"this CPU cannot run {target.name}"


def skip_unless_runnable(target):
    if reason := why_not_runnable(target):
        pytest.skip(reason)


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")


def declared_functions(header):
    return set(re.findall(rf"\b({header.stem}_\w+)\(", header.read_text()))


def run(*command, check=True, timeout=TIMEOUT, **options):
    """The finished process, which must have succeeded unless `check` is off."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)
    assert not (check and done.returncode), f"exit status {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def emulated_python(machine, cpu, *arguments, cwd=None, check=True):
    """Run a real Arm Python, which has numpy but not tnncc.

    Returns the finished process, which must have succeeded unless `check` is off.
    """
    return run(*emulator.emulated_python(machine, cpu), *arguments, check=check, cwd=cwd)


def arm64_python(*arguments, cpu="cortex-a72", **options):
    """As in `arm64_python("-c", script, cwd=folder)`. Use the `arm64` fixture with it."""
    return emulated_python("aarch64", cpu, *arguments, **options)


def armhf_python(*arguments, cpu="cortex-a7", **options):
    """Use the `armhf` fixture with it."""
    return emulated_python("armv7l", cpu, *arguments, **options)


def native_python(*arguments, cwd=None, env=None, check=True):
    """As `emulated_python`, with this Python. `env` is added to the environment."""
    return run(sys.executable, *arguments, check=check, cwd=cwd, env={**os.environ, **(env or {})})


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
    for index, (key, graph) in enumerate(graphs.items()):
        own = {}
        for size in graph.sizes:
            own[size] = replace(size, name=f"{size}_of_{index}", bound=with_sizes(size.bound, own)).index
        graph = graph.copy(own) if own else graph
        whole.conditions |= graph.conditions
        twins = whole.include(graph, dict.fromkeys([*graph.inputs, *graph]))
        for node, twin in twins.items():
            whole.rename(twin, f"{key}/{node.name}")
            twin.layers = tuple(f"{key}/{layer}" for layer in node.layers)
        whole.outputs |= {f"{key}/{name}": twins[node] for name, node in graph.outputs.items()}
    return whole


def prefixed(arrays):
    """The inputs or outputs of a `merged` graph, from a dict that has each part's own dict."""
    return {f"{key}/{name}": array for key, part in arrays.items() for name, array in part.items()}


def build_package(lowered, target, folder):
    """Build an already lowered graph, for `run_package`."""
    return driver.build_package([(lowered, target)], toolchain_for(target), folder)


@functools.cache
def _fork_runner(machine, cpu):
    command = [*emulator.emulated_python(machine, cpu), "-X", "faulthandler", ROOT / "tests/fork_runner.py"]
    runner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(runner.communicate)
    return runner


def _run_in_python(folder, samples, scratch, env):
    """For each output of each sample, its arrays from all the runs."""
    manifest, files = read_manifest(folder), [scratch / "inputs.npz", scratch / "outputs.npz"]
    np.savez(files[0], *(x for sample in samples for x in sample))
    if (machine := manifest["machine"]) == host_machine():
        native_python("-X", "faulthandler", ROOT / "tests/run_package.py", folder, *files, env=env)
    else:
        runner = _fork_runner(machine, emulator.oldest_cpu(machine, manifest["variants"][0]["features"]))
        print(json.dumps([str(path) for path in (scratch / "log", folder, *files)]), file=runner.stdin, flush=True)
        status = int(runner.stdout.readline())
        assert status == 0, f"exit status {status}:\n{(scratch / 'log').read_text()}"
    with np.load(files[1]) as stored:
        return [stored[f"arr_{index}"] for index in range(len(stored))]


def _run_in_node(folder, samples, scratch):
    """The same for an npm package, which has no pages to fence its tensors with."""

    def written(x, file):
        x.tofile(scratch / file)
        return {"file": file, "array": ARRAYS[x.dtype.name], "shape": x.shape}

    listed = [[written(x, f"{i}_{j}.in") for j, x in enumerate(sample)] for i, sample in enumerate(samples)]
    (scratch / "inputs.json").write_text(json.dumps(listed))
    run("node", ROOT / "tests/run_package.mjs", folder, scratch)
    runs = json.loads((scratch / "outputs.json").read_text())
    return [[np.fromfile(scratch / y["file"], y["type"]).reshape(y["shape"]) for y in ys] for ys in zip(*runs)]


def run_package(folder, inputs, env=None):
    """The outputs by name of a compiled package, run in another process, which is emulated if it must be.

    It runs on one thread, on two, and with two of three absent, which must give the same bytes. Each time the arena
    and the outputs start full of other rubbish, and every input and output touches a page that may not be accessed.
    Given a list of inputs, one model runs them in turn, and there is a list of outputs.
    """
    samples = inputs if isinstance(inputs, list) else [inputs]
    manifest = read_manifest(folder)
    variant = manifest["variants"][0]
    arrays = [[np.asarray(each[x["name"]], x["dtype"]) for x in variant["inputs"]] for each in samples]
    with tempfile.TemporaryDirectory() as scratch:
        if manifest["machine"] in WEB.machines:
            results = iter(_run_in_node(folder, arrays, Path(scratch)))
        else:
            results = iter(_run_in_python(folder, arrays, Path(scratch), env))
    runs = [{y["name"]: next(results) for y in variant["outputs"]} for _ in samples]
    unsteady = [name for each in runs for name, ys in each.items() if len({y.tobytes() for y in ys}) > 1]
    assert not unsteady, f"these depend on the number of threads, or on what memory held before: {unsteady}"
    outputs = [{name: results[0] for name, results in each.items()} for each in runs]
    return outputs if isinstance(inputs, list) else outputs[0]


def run_compiled(graph, target, inputs, precision="f32"):
    """`run_package`'s outputs for a graph, compiled for a core or for an instruction set's name."""
    target = TYPICAL.get(target, target)
    with tempfile.TemporaryDirectory() as scratch:
        lowered = driver.lowered(driver.simplified(graph), target, PassManager(Context(precision=precision)))
        return run_package(build_package(lowered, target, Path(scratch, "model")), inputs)


def merged_cases(cases):
    """One graph and its inputs, from a graph and its inputs for each name."""
    graphs, inputs = (dict(zip(cases, parts)) for parts in zip(*cases.values()))
    return merged(graphs), prefixed(inputs)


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
