"""Finds the C compiler and the Python headers for a machine."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from tnncc.errors import BuildError, TnnccWarning
from tnncc.packaging.machines import PORTS
from tnncc.runtime import core as runtime_core
from tnncc.targets.catalog import host_machine
from tnncc.targets.isa import Core, Machine

_FLAGS = [
    *("-O2", "-g0", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-fvisibility=hidden", "-w"),
    "-ffp-contract=off",  # a multiply and an add that the compiler fused would change int8 results
    "-U_FORTIFY_SOURCE",
    "-DNDEBUG",
]
SHARED_LIBRARY_FLAGS = ["-shared", "-Wl,-z,max-page-size=65536"]  # some arm64 kernels have 64 KiB pages
_PYTHON_FLAGS = ["-DPy_LIMITED_API=0x030A0000", "-DCYTHON_LIMITED_API"]
_FREESTANDING = ["-fno-stack-protector"]  # it would call libc
_GCC_FLAGS = [
    # One function for each kernel keeps builds short, profiles readable, and accumulators in their registers.
    *("-fno-inline-functions-called-once", "-fno-inline-functions", "-fno-inline-small-functions"),
    *("-fno-ipa-cp", "-fno-ipa-sra", "-fno-ipa-icf"),
    # `inline` is always obeyed.
    *("--param=max-inline-insns-single=2000", "--param=inline-unit-growth=2000", "--param=large-function-growth=2000"),
    "-fno-predictive-commoning",  # keeping the inputs that overlapping windows share spills accumulators
]
# Scheduling can spill them too, so it is only for the cores that need it. All of those are like the Cortex-A53.
_IN_ORDER = ["-mtune=cortex-a53", "-fschedule-insns", "-fsched-pressure", "-moverride=tune=no_ldp_stp_qregs"]
_OUT_OF_ORDER = ["-fno-schedule-insns"]
# What the limited API takes from pyconfig.h that differs between machines, and the compiler's own word for it.
_WORD_SIZES = {
    "SIZEOF_LONG": "__SIZEOF_LONG__",
    "ALIGNOF_LONG": "__SIZEOF_LONG__",
    "SIZEOF_SIZE_T": "__SIZEOF_SIZE_T__",
    "ALIGNOF_SIZE_T": "__SIZEOF_SIZE_T__",
    "SIZEOF_VOID_P": "__SIZEOF_POINTER__",
    "SIZEOF_UINTPTR_T": "__SIZEOF_POINTER__",
}
_CROSS_CONFIG = "cross_pyconfig.h"


@dataclass(frozen=True)
class Toolchain:
    machine: Machine
    command: tuple[str, ...]
    version: str
    # The repr is part of every cache key. This is left out of it, so that all levels share one build of the runtime.
    kernel_optimization: str = field(default="-O2", repr=False)

    def runtime_flags(self) -> list[str]:
        """For code that runs before the CPU is known, and so on every CPU of the machine."""
        return [*_FLAGS, *PORTS[self.machine].baseline, *runtime_core.FLAGS]

    def kernel_flags(self, core: Core) -> list[str]:
        tuning = [] if "clang" in self.version else _GCC_FLAGS + (_IN_ORDER if core.in_order else _OUT_OF_ORDER)
        machine = [*PORTS[self.machine].baseline, *core.isa.flags]
        return [*_FLAGS, self.kernel_optimization, *_FREESTANDING, *tuning, *machine]

    def python_flags(self) -> list[str]:
        """For all that Cython writes, which includes Python's headers."""
        return [*_PYTHON_FLAGS, "-include", _CROSS_CONFIG] if self.is_cross else _PYTHON_FLAGS

    def supports(self, core: Core) -> bool:
        command = [*self.command, *core.isa.flags, "-xc", "-c", "-", "-o", os.devnull]
        return subprocess.run(command, input=b"", capture_output=True).returncode == 0

    def program(self, name: str) -> str:
        """One of the binutils for this compiler's machine."""
        return _ask(self.command, f"-print-prog-name={name}")

    @property
    def is_cross(self) -> bool:
        return self.machine != host_machine()

    def header_shims(self) -> dict[str, str]:
        """The host's Python headers serve any machine, once pyconfig.h has that machine's word sizes."""
        if not self.is_cross:
            return {}
        sizes = "".join(f"#undef {name}\n#define {name} {size}\n" for name, size in _WORD_SIZES.items())
        shims = {_CROSS_CONFIG: f"#include <pyconfig.h>\n{sizes}"}  # its guard keeps Python.h from reading it again
        # Debian's pyconfig.h only points to one for the compiler's architecture, which a cross compiler lacks.
        headers, host = python_headers(), sysconfig.get_config_var("MULTIARCH")
        real = headers.parent / str(host) / headers.name / "pyconfig.h"
        if real.is_file():
            shims[f"{PORTS[self.machine].triplet}/{headers.name}/pyconfig.h"] = real.read_text()
        return shims


def python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise BuildError(f"Python's headers are not in {folder}: install them (Debian and Ubuntu: python3-dev)")
    return folder


def find_toolchain(machine: Machine) -> Toolchain:
    """The compiler in `CC` if it builds for this machine, and otherwise gcc."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError("a free-threaded Python lacks the stable ABI that packages use: run tnncc in the usual build")
    python_headers()
    port = PORTS[machine]
    try:
        custom = tuple(shlex.split(os.environ.get("CC", "")))
    except ValueError as error:
        raise BuildError(f"CC is not a valid command: {error}") from None
    if custom:
        if not (found := shutil.which(custom[0])):
            raise BuildError(f"CC is set to '{custom[0]}', which was not found")
        custom = (str(Path(found).absolute()), *custom[1:])  # the build runs in another folder
        if re.match(port.triplet_pattern, builds_for := _ask(custom, "-dumpmachine")):
            return Toolchain(machine, custom, _ask(custom, "--version"))
        warnings.warn(f"CC builds for {builds_for}, not {machine}, so it is not used", TnnccWarning, stacklevel=2)
    native = machine == host_machine()
    name = "gcc" if native else f"{port.triplet}-gcc"
    if not shutil.which(name):
        packages = "gcc libc6-dev" if native else f"gcc-{port.triplet.replace('_', '-')} libc6-dev-{port.name}-cross"
        raise BuildError(f"the C compiler {name} was not found: on Debian and Ubuntu, run `apt install {packages}`")
    return Toolchain(machine, (name,), _ask((name,), "--version"))


def _ask(command: tuple[str, ...], flag: str) -> str:
    failure = f"the C compiler `{shlex.join(command)}` does not run"
    try:
        answer = subprocess.run([*command, flag], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{failure}: {error.strerror}") from None
    if answer.returncode:
        raise BuildError(f"{failure}: {answer.stderr.strip() or f'exit status {answer.returncode}'}")
    return answer.stdout.strip()
