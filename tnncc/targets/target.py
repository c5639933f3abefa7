"""What `--target`, `--isa`, `--cpu` and `--precision` ask for, and which variants that makes for a model."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tnncc.errors import TnnccWarning, UnsupportedError
from tnncc.ir.types import DType
from tnncc.targets.catalog import (
    CPU_SYSTEMS,
    CPUS,
    ISAS,
    PLATFORMS,
    TARGETS,
    TYPICAL,
    Platform,
    default_cores,
    host_core,
    host_platform,
    only_where_it_pays,
    runs_here,
    with_fallback,
    without_unused_precision,
)
from tnncc.targets.isa import Core, Machine
from tnncc.targets.systems import LINUX, SYSTEMS, System

PRECISIONS: dict[str, DType] = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


@dataclass(frozen=True)
class Target:
    platform: Platform
    cores: tuple[Core, ...]  # one for each instruction set, best first
    core: Core  # the one that a tool shows, if it shows only one
    precision: DType = "f32"
    has_choice: bool = False  # no instruction set was named: the last is required, and each other only if it helps

    @property
    def machine(self) -> Machine:
        return self.platform.machine

    def cores_for(self, multiplied: Collection[DType] = ()) -> list[Core]:
        """The variants to build, for a model that multiplies these types besides floats of the target's precision."""
        if not self.has_choice:
            return list(self.cores)
        types: set[DType] = {"f32", self.precision, *multiplied}
        cores = [without_unused_precision(core, types) for core in self.cores]
        abilities = [_abilities(core, types) for core in cores]
        return [core for index, core in enumerate(cores) if abilities[index] not in abilities[index + 1 :]]


def _abilities(core: Core, types: Collection[str]) -> set[tuple[str, int]]:
    return {(each.name, each.lanes) for each in core.isa.microkernels if each.inputs in types}


def resolve_target(
    target: str = "native", isas: str | Sequence[str] = (), cpu: str | None = None, precision: str = "fp32"
) -> Target:
    if target not in TARGETS:
        raise UnsupportedError(f"unknown target '{target}': choose from {', '.join(TARGETS)}")
    if precision not in PRECISIONS:
        raise UnsupportedError(f"unknown precision '{precision}': choose from {', '.join(PRECISIONS)}")
    dtype = PRECISIONS[precision]
    names = (isas if isinstance(isas, str) else ",".join(isas)).lower().replace(",", " ").split()
    if cpu and names:
        raise UnsupportedError("--cpu chooses the instruction set, so it cannot go with --isa")
    platform = PLATFORMS.get(target) or host_platform()
    if cpu:
        platform, cores = _tuned(cpu, target, platform)
    elif names:
        cores = _named(names, platform)
    elif target == "native":
        cores = with_fallback(host_core())
    else:
        cores = [only_where_it_pays(core) for core in default_cores(platform)]
    cores = _usable(cores, platform, are_required=bool(names))
    able = [core for core in cores if core.isa.multiplies(dtype)]
    if not able:
        able = [_instead_of_precision(precision, cores, is_native=target == "native" and not (cpu or names))]
    shown = able[0] if names or cpu or target == "native" else able[-1]
    return Target(platform, tuple(cores), shown, dtype, has_choice=not names)


def _instead_of_precision(precision: str, cores: Sequence[Core], is_native: bool) -> Core:
    """None of `cores` has it. That is an error, unless this CPU has it too, but is faster in float32."""
    able = [core for core in TYPICAL.values() if core.isa.multiplies(PRECISIONS[precision])]
    if is_native and (slower := next((core for core in able if runs_here(core.isa)), None)):
        advice = f"so the build is in float32: --isa {slower.name} insists"
        warnings.warn(f"on this CPU {precision} is slower than float32, {advice}", TnnccWarning, stacklevel=3)
        return slower
    raise UnsupportedError(
        f"--precision {precision} needs {' or '.join(core.name for core in able)}, which --target "
        f"{_word_for(able[0].isa.machines)} has, but this build is for {', '.join(core.name for core in cores)}"
    )


def _usable(cores: Sequence[Core], platform: Platform, are_required: bool) -> list[Core]:
    """Those whose instructions the system lets the runtime use."""
    system = platform.system
    refused = [core for core in cores if set(core.isa.features) & set(system.unusable_features)]
    if refused and (are_required or len(refused) == len(cores)):
        raise UnsupportedError(f"tnncc does not use {refused[0].isa.name} on {system.title}: choose another --isa")
    return [core for core in cores if core not in refused]


def _word_for(machines: Sequence[Machine], system: System = LINUX) -> str:
    """The `--target` for the first of these machines: that of `system`, or else that of the first system to have it."""
    machine = machines[0]
    return next(Platform(machine, each).name for each in (system, *SYSTEMS.values()) if machine in each.machines)


def _tuned(cpu: str, target: str, platform: Platform) -> tuple[Platform, list[Core]]:
    name = cpu.strip().lower().replace("_", "-")
    if not (core := CPUS.get(name)):
        raise UnsupportedError(f"unknown CPU '{cpu}': choose from {', '.join(CPUS)}")
    (machine,) = core.isa.machines
    if target == "native":
        system = CPU_SYSTEMS.get(name, platform.system if platform.machine == machine else LINUX)
        return Platform(machine, system), with_fallback(core)
    if platform.machine != machine:
        right = _word_for([machine], platform.system)
        raise UnsupportedError(f"--cpu {cpu} builds for --target {right}, not {target}: drop one of them")
    return platform, with_fallback(core)


def _named(names: Sequence[str], platform: Platform) -> list[Core]:
    machine = platform.machine
    available = [isa for isa in ISAS.values() if machine in isa.machines]
    for name in names:
        if name not in ISAS:
            raise UnsupportedError(f"unknown ISA '{name}': choose from {', '.join(isa.name for isa in available)}")
        if ISAS[name] not in available:
            advice = f"add --target {_word_for(ISAS[name].machines, platform.system)}"
            if namesake := next((isa for isa in available if name in isa.features), None):  # 32-bit Arm's NEON
                advice = f"use --isa {namesake.name}, or {advice}"
            raise UnsupportedError(f"ISA '{name}' does not run on {machine}: {advice}")
    return [core for name, core in TYPICAL.items() if name in names]
