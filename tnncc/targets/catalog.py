"""Every target by name, and which of them `--target` and `--isa` ask for."""

import platform
from collections.abc import Sequence

from tnncc.errors import UnsupportedError
from tnncc.runtime.cpu import missing_features, process_machine
from tnncc.targets import arm, armv7, generic, x86
from tnncc.targets.isa import ISA, Core, Machine

# Best first.
TYPICAL = {core.isa.name: core for core in (*x86.TYPICAL, *arm.TYPICAL, *armv7.TYPICAL, generic.ANY_CORE)}
ISAS = {name: core.isa for name, core in TYPICAL.items()}

# A machine's usual name comes first.
_MACHINES: dict[str, Machine] = {
    "x86_64": "x86_64",
    "x86": "x86_64",
    "arm64": "aarch64",
    "aarch64": "aarch64",
    "armhf": "armv7l",
    "armv7l": "armv7l",
}
_BASELINES = {"x86_64": "avx2", "aarch64": "neon", "armv7l": "armv7"}
TARGETS = ("native", *_MACHINES)


def host_machine() -> Machine:
    system, machine = platform.system(), process_machine()
    if system != "Linux" or machine not in _MACHINES:
        raise UnsupportedError(f"tnncc runs on Linux on x86-64, arm64 and Armv7, not {system} {machine}")
    return _MACHINES[machine]


def runs_here(isa: ISA) -> bool:
    return host_machine() in isa.machines and not missing_features(isa.features)


def resolve_target(target: str, isas: str | Sequence[str] = ()) -> tuple[Machine, list[Core]]:
    """The machine, and a core for each of the instruction sets, best first, that `--target` and `--isa` ask for."""
    if target not in TARGETS:
        raise UnsupportedError(f"unknown target '{target}': choose from {', '.join(TARGETS)}")
    names = (isas if isinstance(isas, str) else ",".join(isas)).lower().replace(",", " ").split()
    machine = _MACHINES.get(target) or host_machine()
    available = [isa for isa in ISAS.values() if machine in isa.machines]
    for name in names:
        if name not in ISAS:
            raise UnsupportedError(f"unknown ISA '{name}': choose from {', '.join(isa.name for isa in available)}")
        if ISAS[name] not in available:
            other = next(word for word, each in _MACHINES.items() if each in ISAS[name].machines)
            advice = f"add --target {other}"
            if namesake := next((isa for isa in available if name in isa.features), None):  # 32-bit Arm's NEON
                advice = f"use --isa {namesake.name}, or {advice}"
            raise UnsupportedError(f"ISA '{name}' does not run on {machine}: {advice}")
    if not names:
        names = [next(filter(runs_here, available)).name if target == "native" else _BASELINES[machine]]
    return machine, [core for name, core in TYPICAL.items() if name in names]
