"""Every machine, instruction set and core by name, and which of them this computer is."""

import platform
import re
from collections.abc import Collection
from dataclasses import replace

from tnncc.errors import UnsupportedError
from tnncc.ir.types import DType
from tnncc.runtime.machine import process_machine
from tnncc.targets import arm, armv7, generic, x86
from tnncc.targets.host import cpu_info, missing_features
from tnncc.targets.isa import ISA, Core, Machine

# Best first.
TYPICAL = {core.isa.name: core for core in (*x86.TYPICAL, *arm.TYPICAL, *armv7.TYPICAL, generic.ANY_CORE)}
ISAS = {name: core.isa for name, core in TYPICAL.items()}
CPUS = {core.name: core for core in arm.PARTS.values()} | arm.BOARDS | x86.CPUS

# A machine's usual name comes first.
MACHINES: dict[str, Machine] = {
    "x86_64": "x86_64",
    "x86": "x86_64",
    "arm64": "aarch64",
    "aarch64": "aarch64",
    "armhf": "armv7l",
    "armv7l": "armv7l",
}
# What a plain `--target` chooses among. The last runs on every CPU that the target supports.
DEFAULTS = {
    "x86_64": ("amx", "avx512bf16", "avx512", "avx512bw", "avxvnni", "avx2"),
    "aarch64": ("i8mm", "dotprod", "neon"),
    "armv7l": ("armv7",),
}
TARGETS = ("native", *MACHINES)


def host_machine() -> Machine:
    system, machine = platform.system(), process_machine()
    if system != "Linux" or machine not in MACHINES:
        raise UnsupportedError(f"tnncc runs on Linux on x86-64, arm64 and Armv7, not {system} {machine}")
    return MACHINES[machine]


def runs_here(isa: ISA) -> bool:
    return host_machine() in isa.machines and not missing_features(isa.features)


def with_fallback(core: Core) -> list[Core]:
    """What to build for one CPU, best first."""
    return [core, TYPICAL[core.isa.fallback.name]] if core.isa.fallback else [core]


def without_unused_precision(core: Core, types: Collection[DType]) -> Core:
    """So that a package asks no more of a CPU than it uses."""
    if not (base := core.isa.base) or any(core.isa.multiplies(each) and not base.multiplies(each) for each in types):
        return core
    return TYPICAL[base.name] if core.name in TYPICAL else replace(core, isa=base)


def only_where_it_pays(core: Core) -> Core:
    """A variant that other CPUs pass over, although they could run it."""
    isa = core.isa
    return replace(core, isa=replace(isa, features=(*isa.features, *isa.pays_with))) if isa.pays_with else core


def host_core() -> Core:
    """This CPU's own entry, or else the typical one for the fastest instruction set that it runs."""
    known = core_of_parts(cpu_info()) if host_machine() == "aarch64" else None
    if known and runs_here(known.isa):
        return known
    return next(core for core in TYPICAL.values() if runs_here(only_where_it_pays(core).isa))


def core_of_parts(info: str) -> Core | None:
    """From the text of /proc/cpuinfo, if all of its cores are Arm's own and alike."""
    fields = set(re.findall(r"^CPU (?:implementer|part)\s*: (0x[0-9a-f]+)$", info, re.MULTILINE))
    return next((core for part, core in arm.PARTS.items() if fields == {"0x41", hex(part)}), None)
