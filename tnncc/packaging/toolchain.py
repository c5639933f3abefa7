"""Finds the C compiler for a machine and a system, and knows its flags."""

import os
import re
import shlex
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tnncc.errors import BuildError, TnnccWarning
from tnncc.host import HOST
from tnncc.host.zig import find_zig
from tnncc.packaging import python_api
from tnncc.packaging.machines import PORTS
from tnncc.packaging.workspace import workspace
from tnncc.runtime import core as runtime_core
from tnncc.targets.catalog import Platform, host_platform
from tnncc.targets.isa import Core, Machine
from tnncc.targets.systems import LINUX, System

_FLAGS = [
    *("-O2", "-g0", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-fvisibility=hidden", "-w"),
    "-ffp-contract=off",  # a multiply and an add that the compiler fused would change int8 results
    "-U_FORTIFY_SOURCE",
    "-DNDEBUG",
]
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
# The same for clang. Unrolling and scheduling both load inputs early, which takes the registers of accumulators.
_CLANG_FLAGS = ["-finline-hint-functions", "-fno-unroll-loops", "-mllvm", "-enable-misched=false"]
# In place of these flags for Arm, zig takes one -mcpu with LLVM's features. It ignores -ffixed-x18 without a word.
_ZIG_FEATURES = {
    "-march=armv8-a": "",
    "-march=armv8.2-a+fp16+dotprod": "+v8_2a+fullfp16+dotprod",
    "-march=armv8.2-a+fp16+dotprod+i8mm": "+v8_2a+fullfp16+dotprod+i8mm",
    "-march=armv7-a": "",
    "-mfpu=vfpv3-d16": "-neon-d32+vfp3d16",
    "-mfpu=neon": "+neon+d32",
    "-ffixed-x18": "+reserve_x18",
}


@dataclass(frozen=True)
class Toolchain:
    machine: Machine
    command: tuple[str, ...]
    version: str
    system: System = LINUX
    # The repr is part of every cache key. This is left out of it, so that all levels share one build of the runtime.
    kernel_optimization: str = field(default="-O2", repr=False)

    @property
    def platform(self) -> Platform:
        return Platform(self.machine, self.system)

    def runtime_flags(self) -> list[str]:
        """For code that runs before the CPU is known, and so on every CPU of the machine."""
        return [*_FLAGS, *self._target_flags(), *runtime_core.FLAGS]

    def kernel_flags(self, core: Core) -> list[str]:
        tuning = _CLANG_FLAGS if self._is_clang else _GCC_FLAGS + (_IN_ORDER if core.in_order else _OUT_OF_ORDER)
        return [*_FLAGS, self.kernel_optimization, *_FREESTANDING, *tuning, *self._target_flags(core.isa.flags)]

    def supports(self, core: Core) -> bool:
        with workspace("a trial", {"empty.c": b""}) as place:
            command = [*self.command, *self._target_flags(core.isa.flags), "-c", "empty.c", "-o", "empty.o"]
            return subprocess.run(command, cwd=place.folder, capture_output=True).returncode == 0

    def program(self, name: str) -> list[str]:
        """The command for one of the binutils that go with this compiler."""
        return [_ask(self.command, f"-print-prog-name={name}")]

    @property
    def _is_clang(self) -> bool:
        return "clang" in self.version

    def _target_flags(self, of_isa: Sequence[str] = ()) -> list[str]:
        of_compiler = () if self._is_clang else self.system.gcc_flags
        return [*self.system.flags, *of_compiler, *PORTS[self.machine].baseline, *of_isa]


class Zig(Toolchain):
    """`zig cc` is a clang that has its own binutils, and its own names for CPUs and their features."""

    def program(self, name: str) -> list[str]:
        return [*self.command[: self.command.index("cc")], name]

    def _target_flags(self, of_isa: Sequence[str] = ()) -> list[str]:
        flags = [flag.replace("x86-64", "x86_64") for flag in super()._target_flags(of_isa)]
        # As in gcc, a later -march or -mfpu replaces an earlier one.
        last_of_each = {flag.partition("=")[0]: flag for flag in flags if flag in _ZIG_FEATURES}
        features = [_ZIG_FEATURES[flag] for flag in last_of_each.values()]
        if not features:
            return flags
        return [*(flag for flag in flags if flag not in _ZIG_FEATURES), f"-mcpu=baseline{''.join(features)}"]


def find_toolchain(machine: Machine, system: System = LINUX) -> Toolchain:
    """The compiler in `CC` if it builds for this target. Otherwise gcc, from Linux for Linux, and failing that zig."""
    python_api.header_folder()  # so that missing headers are reported before any work is done
    if named := _named_by_cc(machine, system):
        return named
    port, host = PORTS[machine], host_platform()
    takes_gcc = system is LINUX and host.system is LINUX
    gcc = "gcc" if machine == host.machine else f"{port.triplet}-gcc"
    if takes_gcc and shutil.which(gcc):
        return Toolchain(machine, (gcc,), _ask((gcc,), "--version"))
    if zig := find_zig():
        return zig_toolchain(zig, machine, system)
    if not takes_gcc:
        raise BuildError(
            f"building for {system.title} needs zig, which was not found: run `pip install ziglang`, "
            f"or set CC to a C compiler for {Platform(machine, system).name}"
        )
    if machine == host.machine:
        packages = "gcc libc6-dev"
    else:
        packages = f"gcc-{port.triplet.replace('_', '-')} libc6-dev-{port.name}-cross"
    advice = f"on Debian and Ubuntu, run `apt install {packages}`, or anywhere `pip install ziglang`"
    raise BuildError(f"the C compiler {gcc} was not found: {advice}")


def _named_by_cc(machine: Machine, system: System) -> Toolchain | None:
    try:
        words = HOST.split_command(os.environ.get("CC", ""))
    except ValueError as error:
        raise BuildError(f"CC is not a valid command: {error}") from None
    if not words:
        return None
    if not (found := shutil.which(words[0])):
        raise BuildError(f"CC is set to '{words[0]}', which was not found")
    command = (str(Path(found).absolute()), *words[1:])  # the build runs in another folder
    builds_for = "Visual Studio" if Path(found).stem.lower() == "cl" else _ask(command, "-dumpmachine")
    if not (re.match(PORTS[machine].triplet_pattern, builds_for) and re.search(system.triplet_pattern, builds_for)):
        wanted = machine if system is LINUX else Platform(machine, system).name
        warnings.warn(f"CC builds for {builds_for}, not {wanted}, so it is not used", TnnccWarning, stacklevel=3)
        return None
    is_zig = "cc" in words and Path(words[words.index("cc") - 1]).stem in ("zig", "ziglang")
    return (Zig if is_zig else Toolchain)(machine, command, _ask(command, "--version"), system)


def zig_toolchain(zig: str, machine: Machine, system: System) -> Zig:
    port = PORTS[machine]
    command = [zig, "cc", "-target", f"{port.zig_machine}-{system.zig_system.format(abi=port.zig_abi)}"]
    if system.zig_headers:
        command += ["-isystem", str(Path(zig).parent / "lib/libc/include" / system.zig_headers)]
    return Zig(machine, tuple(command), _ask((zig, "cc"), "--version"), system)


def _ask(command: tuple[str, ...], flag: str) -> str:
    failure = f"the C compiler `{shlex.join(command)}` does not run"
    try:
        answer = subprocess.run([*command, flag], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{failure}: {error.strerror}") from None
    if answer.returncode:
        raise BuildError(f"{failure}: {answer.stderr.strip() or f'exit status {answer.returncode}'}")
    return answer.stdout.strip()
