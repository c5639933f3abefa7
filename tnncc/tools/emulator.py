"""Runs an arm64 package on another machine, in a real arm64 Python under qemu-user."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tnncc.errors import BuildError
from tnncc.formats.samples import Sample
from tnncc.runtime.package import read_manifest

_QEMU, _PYTHON = "qemu-aarch64", "usr/bin/python3"
_CHECKOUT_ROOT = Path(__file__).resolve().parents[2] / "build" / "arm64"  # where scripts/setup-arm64 unpacks one
_LIBRARIES = "/usr/lib/aarch64-linux-gnu/blas:/usr/lib/aarch64-linux-gnu/lapack"  # unpacking sets no alternatives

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


def arm64_root() -> Path:
    """The folder that has the arm64 Python. Raises if emulation is not set up."""
    if not shutil.which(_QEMU):
        raise BuildError(f"running arm64 code here needs {_QEMU}: on Debian and Ubuntu, run `apt install qemu-user`")
    root = Path(os.environ.get("QEMU_LD_PREFIX") or _CHECKOUT_ROOT).absolute()
    if not (root / _PYTHON).exists():
        raise BuildError(
            f"there is no arm64 Python in {root}: run scripts/setup-arm64 in a checkout of tnncc, "
            "or set QEMU_LD_PREFIX to an arm64 root folder that has python3 and numpy, such as a copy of the board's"
        )
    return root


def run_emulated(folder: Path, samples: Iterable[Sample]) -> list[Sample]:
    root, variant = arm64_root(), read_manifest(folder)["variants"][0]
    # The oldest CPU that should run it, so that a stray instruction shows here and not on the board.
    cpu = "cortex-a72" if set(variant["features"]) <= {"asimd"} else "cortex-a76"
    emulator = [_QEMU, "-cpu", cpu, "-L", str(root), "-E", f"LD_LIBRARY_PATH={_LIBRARIES}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory(prefix="tnncc-") as scratch:
        Path(scratch, "package").symlink_to(folder.resolve())
        count = 0
        for sample in samples:
            np.savez(Path(scratch, f"in{count}.npz"), *(sample[x["name"]] for x in variant["inputs"]))
            count += 1
        command = [*emulator, str(root / _PYTHON), "-s", "-B", "-c", _PROGRAM, str(count)]
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise BuildError(f"the package failed under {_QEMU}: {cause}")
        results = []
        for index in range(count):
            with np.load(Path(scratch, f"out{index}.npz")) as stored:
                results.append({y["name"]: stored[f"arr_{i}"] for i, y in enumerate(variant["outputs"])})
        return results
