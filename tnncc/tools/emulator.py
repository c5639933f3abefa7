"""Runs an Arm package on another machine, in a real Arm Python under qemu-user."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tnncc.errors import BuildError
from tnncc.formats.inputs.samples import Sample
from tnncc.packaging.machines import PORTS
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import host_platform
from tnncc.targets.isa import Machine
from tnncc.targets.systems import LINUX


class Emulator(NamedTuple):
    program: str
    cpus: dict[str, set[str]]  # the features of each, oldest first


_ARMV8_2 = {"asimd", "fphp", "asimdhp", "asimdrdm", "asimddp"}
EMULATORS: dict[Machine, Emulator] = {
    "aarch64": Emulator(
        "qemu-aarch64",
        {
            "cortex-a72": {"asimd"},
            "cortex-a76": _ARMV8_2,
            "max,sve=off,sme=off": _ARMV8_2 | {"asimdfhm", "i8mm", "bf16"},
        },
    ),
    "armv7l": Emulator("qemu-arm", {"cortex-a9,neon=off": set(), "cortex-a7": {"neon"}}),
}

_PYTHON = "usr/bin/python3"
_CHECKOUT_ROOTS = Path(__file__).resolve().parents[2] / "build"  # where scripts/setup-arm unpacks them

# Tensors go by position, so that no name from the model is part of a file's or of this program.
_PROGRAM = """
import sys
import numpy as np
import package

model = package.Model(1)
for index in range(int(sys.argv[1])):
    stored = np.load(f"in{index}.npz")
    outputs = model.run({x.name: stored[f"arr_{i}"] for i, x in enumerate(model.inputs)})
    np.savez(f"out{index}.npz", *outputs.values())
"""


def is_emulated(machine: Machine) -> bool:
    host = host_platform()  # qemu-user runs on Linux only
    return machine in EMULATORS and machine != host.machine and host.system is LINUX


def oldest_cpu(machine: Machine, features: Iterable[str]) -> str:
    """The oldest that should run such code, so that a stray instruction shows here and not on the board."""
    (program, cpus), needed = EMULATORS[machine], set(features)
    for cpu, present in cpus.items():
        if needed <= present:
            return cpu
    raise BuildError(f"tnncc knows no CPU of {program} that has {', '.join(sorted(needed))}")


def emulated_root(machine: Machine) -> Path:
    """The folder that has the machine's Python. Raises if emulation is not set up."""
    name, program = PORTS[machine].name, EMULATORS[machine].program
    if not shutil.which(program):
        raise BuildError(f"running {name} code here needs {program}: on Debian and Ubuntu, run `apt install qemu-user`")
    root = Path(os.environ.get("QEMU_LD_PREFIX") or _CHECKOUT_ROOTS / name).absolute()
    if not (root / _PYTHON).exists():
        raise BuildError(
            f"there is no {name} Python in {root}: run `scripts/setup-arm {name}` in a checkout of tnncc, "
            f"or set QEMU_LD_PREFIX to an {name} root folder that has python3 and numpy, such as a copy of the board's"
        )
    return root


def emulated_python(machine: Machine, cpu: str) -> list[str]:
    """The command that starts the machine's Python, deaf to the host's PYTHONPATH and user packages."""
    root = emulated_root(machine)
    # Unpacking sets no alternatives, so numpy would not find these.
    libraries = ":".join(f"{root}/usr/lib/{PORTS[machine].triplet}/{name}" for name in ("blas", "lapack"))
    emulator = [EMULATORS[machine].program, "-cpu", cpu, "-L", str(root), "-E", f"LD_LIBRARY_PATH={libraries}"]
    return [*emulator, str(root / _PYTHON), "-E", "-s"]


def run_emulated(folder: Path, samples: Iterable[Sample]) -> list[Sample]:
    manifest = read_manifest(folder)
    machine, variant = manifest["machine"], manifest["variants"][0]
    python = emulated_python(machine, oldest_cpu(machine, variant["features"]))
    with tempfile.TemporaryDirectory(prefix="tnncc-") as scratch:
        Path(scratch, "package").symlink_to(folder.resolve())
        count = 0
        for sample in samples:
            np.savez(Path(scratch, f"in{count}.npz"), *(sample[x["name"]] for x in variant["inputs"]))
            count += 1
        command = [*python, "-B", "-c", _PROGRAM, str(count)]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise BuildError(f"the package failed under {python[0]}: {cause}")
        results = []
        for index in range(count):
            with np.load(Path(scratch, f"out{index}.npz")) as stored:
                results.append({y["name"]: stored[f"arr_{i}"] for i, y in enumerate(variant["outputs"])})
        return results
