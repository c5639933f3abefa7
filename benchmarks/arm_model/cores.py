"""The cores that can be modelled."""

from typing import NamedTuple


class Core(NamedTuple):
    name: str  # gcc's, and so tnncc's
    emulated_as: str  # qemu's CPU with the same instructions
    priced_as: str  # llvm-mca's CPU with the same pipelines
    part: int  # in /proc/cpuinfo
    features: str = ""  # in /proc/cpuinfo, beyond Armv8.0's
    in_order: bool = False


_V8_2 = "atomics fphp asimdhp asimdrdm asimddp"

A53 = Core("cortex-a53", "cortex-a53", "cortex-a53", 0xD03, in_order=True)  # Raspberry Pi 3 and Zero 2
A55 = Core("cortex-a55", "cortex-a76", "cortex-a55", 0xD05, _V8_2, in_order=True)  # RK3566, and RK3588's small cores
A72 = Core("cortex-a72", "cortex-a72", "cortex-a72", 0xD08)  # Raspberry Pi 4
A76 = Core("cortex-a76", "cortex-a76", "neoverse-n1", 0xD0B, _V8_2)  # Raspberry Pi 5, RK3588, Graviton 2
V2 = Core("neoverse-v2", "max,sve=off,sme=off", "neoverse-v2", 0xD4F, f"{_V8_2} i8mm bf16")  # Graviton 4
