"""Every target, instruction set and core by name, and which of them this computer is."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tnncc.errors import UnsupportedError
from tnncc.host import HOST
from tnncc.ir.types import DType
from tnncc.runtime.machine import SUPPORTED, describe, process_machine, process_system, target_name
from tnncc.targets import arm, armv7, generic, wasm, x86
from tnncc.targets.isa import ISA, Core, Machine
from tnncc.targets.probe import missing_features
from tnncc.targets.systems import LINUX, MACOS, SYSTEMS, System

# Best first.
TYPICAL = {
    core.isa.name: core for core in (*x86.TYPICAL, *arm.TYPICAL, *armv7.TYPICAL, *wasm.TYPICAL, generic.ANY_CORE)
}
ISAS = {name: core.isa for name, core in TYPICAL.items()}
CPUS = {core.name: core for core in arm.PARTS.values()} | arm.BOARDS | arm.APPLE_CHIPS | x86.CPUS
# The systems that some of those names imply.
CPU_SYSTEMS = dict.fromkeys(arm.BOARDS, LINUX) | dict.fromkeys(arm.APPLE_CHIPS, MACOS)


class Platform(NamedTuple):
    machine: Machine
    system: System

    @property
    def name(self) -> str:
        return target_name(self.machine, self.system.name)


_ALL = [Platform(machine, system) for system in SYSTEMS.values() for machine in system.machines]
PLATFORMS = {platform.name: platform for platform in _ALL}
PLATFORMS |= {"x86": PLATFORMS["x86_64"], "aarch64": PLATFORMS["arm64"], "armv7l": PLATFORMS["armhf"]}
TARGETS = ("native", *PLATFORMS)

_MACHINE_DEFAULTS = {
    "x86_64": [TYPICAL[name] for name in ("amx", "avx512bf16", "avx512", "avx512bw", "avxvnni", "avx2")],
    "aarch64": [TYPICAL[name] for name in ("i8mm", "dotprod", "neon")],
    "armv7l": [TYPICAL["armv7"]],
    "wasm32": wasm.TYPICAL,
}
_PLATFORM_DEFAULTS = {"macos-arm64": [arm.APPLE_M], "ios-arm64": [arm.APPLE_M, TYPICAL["neon"]]}


def default_cores(platform: Platform) -> list[Core]:
    """What a plain `--target` chooses among, best first. The last runs on every CPU that the target supports."""
    return _PLATFORM_DEFAULTS.get(platform.name, _MACHINE_DEFAULTS[platform.machine])


def host_platform() -> Platform:
    machine, system = process_machine(), process_system()
    for platform in _ALL:
        if (platform.machine, platform.system.name) == (machine, system) and platform.system.form == "python":
            return platform
    raise UnsupportedError(f"tnncc runs on {SUPPORTED}, not on {describe(machine, system)}")


def host_machine() -> Machine:
    return host_platform().machine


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
    if own := _PLATFORM_DEFAULTS.get(host_platform().name):
        return own[0]
    known = core_of_parts(HOST.cpu_info()) if host_machine() == "aarch64" else None
    if known and runs_here(known.isa):
        return known
    return next(core for core in TYPICAL.values() if runs_here(only_where_it_pays(core).isa))


def core_of_parts(info: str) -> Core | None:
    """From the host's `cpu_info`, if all of its cores are Arm's own and alike."""
    fields = set(re.findall(r"^CPU (?:implementer|part)\s*: (0x[0-9a-f]+)$", info, re.MULTILINE))
    return next((core for part, core in arm.PARTS.items() if fields == {"0x41", hex(part)}), None)
