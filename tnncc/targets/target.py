"""What `--target`, `--isa`, `--cpu` and `--precision` ask for, and which variants that makes for a model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tnncc.errors import UnsupportedError
from tnncc.ir.types import BYTES, DType
from tnncc.targets.catalog import (
    CPUS,
    DEFAULTS,
    ISAS,
    MACHINES,
    TARGETS,
    TYPICAL,
    host_core,
    host_machine,
    without_unused_precision,
)
from tnncc.targets.isa import Core, Machine

PRECISIONS: dict[str, DType] = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


@dataclass(frozen=True)
class Target:
    machine: Machine
    cores: tuple[Core, ...]  # one for each instruction set, best first
    precision: DType = "f32"
    is_default: bool = False  # then the last is required, and each other only if it helps

    def cores_for(self, has_bytes: bool) -> list[Core]:
        """The variants to build, for a model that multiplies bytes or for one that does not."""
        types = {"f32", self.precision, *(BYTES if has_bytes else ())}
        abilities = [_abilities(core, types) for core in self.cores]
        return [
            core
            for index, core in enumerate(self.cores)
            if not (self.is_default and abilities[index] in abilities[index + 1 :])
        ]

    @property
    def core(self) -> Core:
        """The one that a tool shows, if it shows only one."""
        able = [core for core in self.cores if core.isa.multiplies(self.precision)]
        return able[-1 if self.is_default else 0]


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
    if cpu:
        machine, cores = _tuned(cpu, target, dtype)
    elif names:
        machine = MACHINES.get(target) or host_machine()
        cores = _named(names, machine)
    elif target == "native":
        machine, cores = host_machine(), [host_core(dtype)]
    else:
        machine = MACHINES[target]
        cores = [TYPICAL[name] for name in DEFAULTS[machine]]
    if not any(core.isa.multiplies(dtype) for core in cores):
        able = [isa for isa in ISAS.values() if isa.multiplies(dtype)]
        raise UnsupportedError(
            f"--precision {precision} needs {' or '.join(isa.name for isa in able)}, which --target "
            f"{_word_for(able[0].machines)} has, but this build is for {', '.join(core.name for core in cores)}"
        )
    return Target(machine, tuple(cores), dtype, is_default=not (cpu or names))


def _word_for(machines: Collection[Machine]) -> str:
    return next(word for word, machine in MACHINES.items() if machine in machines)


def _tuned(cpu: str, target: str, precision: DType) -> tuple[Machine, list[Core]]:
    if not (core := CPUS.get(cpu.strip().lower().replace("_", "-"))):
        raise UnsupportedError(f"unknown CPU '{cpu}': choose from {', '.join(CPUS)}")
    (machine,) = core.isa.machines
    if target != "native" and MACHINES[target] != machine:
        raise UnsupportedError(
            f"--cpu {cpu} builds for --target {_word_for([machine])}, not {target}: drop one of them"
        )
    return machine, [without_unused_precision(core, precision)]


def _named(names: Sequence[str], machine: Machine) -> list[Core]:
    available = [isa for isa in ISAS.values() if machine in isa.machines]
    for name in names:
        if name not in ISAS:
            raise UnsupportedError(f"unknown ISA '{name}': choose from {', '.join(isa.name for isa in available)}")
        if ISAS[name] not in available:
            advice = f"add --target {_word_for(ISAS[name].machines)}"
            if namesake := next((isa for isa in available if name in isa.features), None):  # 32-bit Arm's NEON
                advice = f"use --isa {namesake.name}, or {advice}"
            raise UnsupportedError(f"ISA '{name}' does not run on {machine}: {advice}")
    return [core for name, core in TYPICAL.items() if name in names]
