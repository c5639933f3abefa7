"""Runs an engine under qemu as a given core, and counts how often each block of its code runs."""

import os
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arm_model.cores import Core

HERE = Path(__file__).resolve().parent
LIBRARIES = "/usr/lib/aarch64-linux-gnu"
PYTHON = "3.11"  # Debian 12's
# For pip: the wheels that this Python, with Debian 12's glibc 2.36, can load.
WHEEL_OPTIONS = [
    f"--python-version={PYTHON}",
    *(f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)),
]


def cpuinfo(core: Core) -> str:
    lines = f"Features\t: fp asimd crc32 {core.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    lines += f"CPU variant\t: 0x1\nCPU part\t: {core.part:#x}\nCPU revision\t: 0\n\n"
    return "".join(f"processor\t: {index}\n{lines}" for index in range(os.cpu_count() or 1))


def make_board(board: Path, root: Path, core: Core) -> None:
    """`root`, with libstdc++ and the /proc/cpuinfo from which engines choose kernels. qemu would show the host's."""
    (board / "proc").mkdir(parents=True)
    (board / "proc/cpuinfo").write_text(cpuinfo(core))
    for entry in root.iterdir():
        if entry.name != "proc":
            (board / entry.name).symlink_to(entry)
    # The root has no libstdc++, but one comes with the cross compiler.
    found = subprocess.check_output(["aarch64-linux-gnu-gcc", "-print-file-name=libstdc++.so.6"], text=True)
    (board / "c++").mkdir()
    (board / "c++/libstdc++.so.6").symlink_to(found.strip())


@dataclass(frozen=True)
class Emulator:
    root: Path  # an unpacked arm64 Debian with Python and numpy
    bytecode: Path  # where that Python keeps what it compiles, which is most of the time that it takes to start

    def trace(
        self, core: Core, engine: str, model: Path, precision: str, x: np.ndarray, wheel: Path | None = None
    ) -> tuple[Counter[bytes], np.ndarray]:
        """The blocks of one call, and its result. `engine` is "tnncc", or a function in `engines.py`."""
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            board, plugin, counts = scratch / "board", scratch / "blocks.so", scratch / "counts"
            make_board(board, self.root, core)
            subprocess.run(["gcc", "-O2", "-shared", "-fPIC", HERE / "blocks.c", "-o", plugin], check=True)
            np.save(scratch / "x.npy", x)
            environment = {
                "LD_LIBRARY_PATH": f"{LIBRARIES}/blas:{LIBRARIES}/lapack:/c++",
                "PYTHONHOME": self.root / "usr",  # the same path in every run, as bytecode is kept by path
                "PYTHONPATH": f"{HERE.parent}:{wheel}" if wheel else HERE.parent,
                "PYTHONPYCACHEPREFIX": self.bytecode,
                "OPENBLAS_NUM_THREADS": 1,
            }
            qemu = ["qemu-aarch64", "-cpu", core.emulated_as, "-L", board, "-plugin", f"{plugin},out={counts}"]
            qemu += ["-U", "PYTHONDONTWRITEBYTECODE"]
            for name, value in environment.items():
                qemu += ["-E", f"{name}={value}"]
            guest = [HERE / "guest.py", engine, model, precision, scratch / "x.npy", scratch / "y.npy"]
            done = subprocess.run(
                [*qemu, self.root / f"usr/bin/python{PYTHON}", *guest], capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"{engine} failed on {model} as {core.name} ({done.returncode}):\n{done.stderr}")
            blocks: Counter[bytes] = Counter()
            for line in counts.read_text().splitlines():
                count, code = line.split()
                blocks[bytes.fromhex(code)] += int(count)
            return blocks, np.load(scratch / "y.npy")
