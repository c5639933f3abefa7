"""What differs between the machines that packages are built for, as far as compilers and emulators go."""

from typing import NamedTuple

from tnncc.targets.isa import Machine


class Port(NamedTuple):
    name: str  # Debian's
    triplet: str
    triplet_pattern: str  # matches what any vendor's compiler says to -dumpmachine
    bits: int
    baseline: tuple[str, ...]  # a compiler's own default may be newer, as on RHEL 10, or older, as on Raspberry Pi OS
    zig_machine: str  # the start of zig's name for a target
    zig_abi: str = ""  # and the end of its ABI's name


# With 64-bit time, the default of newer systems, reading the clock would need glibc 2.34.
_ARMHF_BASELINE = ("-march=armv7-a", "-marm", "-mfloat-abi=hard", "-mfpu=vfpv3-d16", "-U_TIME_BITS")
# What every browser with SIMD has. A newer clang's default has more.
_WASM_FEATURES = ("simd128", "atomics", "bulk-memory", "mutable-globals", "nontrapping-fptoint", "sign-ext")
_WASM_BASELINE = ("-mcpu=mvp", *(f"-m{feature}" for feature in _WASM_FEATURES))

PORTS: dict[Machine, Port] = {
    "x86_64": Port("amd64", "x86_64-linux-gnu", "x86_64", 64, ("-march=x86-64",), zig_machine="x86_64"),
    "aarch64": Port("arm64", "aarch64-linux-gnu", "aarch64|arm64", 64, ("-march=armv8-a",), zig_machine="aarch64"),
    "armv7l": Port(
        "armhf", "arm-linux-gnueabihf", "arm.*(eabihf|hl-)", 32, _ARMHF_BASELINE, zig_machine="arm", zig_abi="eabihf"
    ),
    "wasm32": Port("wasm32", "wasm32-wasi", "wasm32", 32, _WASM_BASELINE, zig_machine="wasm32"),
}
