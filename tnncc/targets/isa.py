"""Instruction sets, as tables. Kernel generators and the cost model read these, and never test a name.

A spelling is a Cython expression with `{0}`, `{1}`... for its operands, or `{*}` for all. What it calls is declared
in the `.pxi` files that the instruction set lists. docs/extending.md says what each spelling means.
"""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tnncc.errors import UnsupportedError
from tnncc.runtime.cpu import missing_features

Machine = Literal["x86_64", "aarch64"]


@dataclass(frozen=True)
class DotStep:
    """One step of a reduction: each lane of an accumulator gains `depth` products of inputs and weights."""

    depth: int
    inputs: Literal["f32", "u8", "i8"]
    input_type: str
    weight_type: str
    load_input: str  # `depth` consecutive inputs, for all lanes
    load_weights: str  # `depth` weights for each lane
    accumulate: str  # of accumulator, input and weights
    per_cycle: float  # how many of these a typical core finishes in a cycle
    scratch_registers: int = 0


@dataclass(frozen=True, eq=False)
class ISA:
    name: str
    machines: tuple[Machine, ...]
    features: tuple[str, ...]  # as /proc/cpuinfo names them
    flags: tuple[str, ...]
    headers: tuple[str, ...]
    lanes: int
    registers: int
    float_type: str
    int_type: str
    spellings: Mapping[str, str]
    float_dot: DotStep
    byte_dot: DotStep
    loads_per_cycle: float
    cache_bytes: int  # the private cache that a kernel's working set should fit in
    memory_bytes_per_cycle: float
    quick_byte_dot: DotStep | None = None  # a deeper step than `byte_dot`, for the weights that it gets right

    def dot(self, dtype: str, depth: int | None = None) -> DotStep:
        if self.quick_byte_dot and self.quick_byte_dot.depth == depth:
            return self.quick_byte_dot
        return self.float_dot if dtype == "f32" else self.byte_dot


def _helpers(*names: str) -> dict[str, str]:
    """Spellings that are functions of the same name in the `.pxi`."""
    return {name: f"{name}({{*}})" for name in names}


_COMMON = _helpers(
    *("load_first", "store_first", "load_ints", "load_u8", "load_i8", "store_u8", "store_i8"),
    *("store_ints", "max_bytes", "if_less", "if_equal", "shuffle", "lane"),
) | {"copysign": "with_sign({*})"}


def _x86(prefix: str) -> dict[str, str]:
    arithmetic = {name: f"{prefix}_{name}_ps({{*}})" for name in ("add", "sub", "mul", "div", "sqrt")}
    return {
        **_COMMON,
        **_helpers("store_u8_x2", "store_i8_x2", "store_u8_x4", "store_i8_x4"),
        **arithmetic,
        # These give their second operand if either is NaN.
        "at_least": f"{prefix}_max_ps({{1}}, {{0}})",
        "at_most": f"{prefix}_min_ps({{1}}, {{0}})",
        "number_at_least": f"{prefix}_max_ps({{0}}, {{1}})",
        "max": "larger({*})",
        "min": "smaller({*})",
        "load": f"{prefix}_loadu_ps({{*}})",
        "store": f"{prefix}_storeu_ps({{*}})",
        "splat": f"{prefix}_set1_ps({{*}})",
        "fma": f"{prefix}_fmadd_ps({{*}})",
        "to_float": f"{prefix}_cvtepi32_ps({{*}})",
        "to_int": f"{prefix}_cvtps_epi32({{*}})",
        "int_splat": f"{prefix}_set1_epi32({{*}})",
        "int_add": f"{prefix}_add_epi32({{*}})",
        "int_mul": f"{prefix}_mullo_epi32({{*}})",
    }


def _widening_dot(vector: str, per_cycle: float) -> DotStep:
    """Bytes are widened to 16 bits, which is exact for any weights."""
    return DotStep(2, "u8", vector, vector, "splat_pair({0})", "load_pairs({0})", "dot_pairs({*})", per_cycle, 2)


def _quad_dot(vector: str, accumulate: str, per_cycle: float, scratch: int = 0) -> DotStep:
    return DotStep(4, "u8", vector, vector, "splat_quad({0})", "load_quads({0})", accumulate, per_cycle, scratch)


AVX512BW = ISA(
    name="avx512bw",
    machines=("x86_64",),
    features=("avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    flags=("-mavx2", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
    headers=("avx512",),
    lanes=16,
    registers=32,
    float_type="__m512",
    int_type="__m512i",
    spellings={
        **_x86("_mm512"),
        "abs": "_mm512_abs_ps({0})",
        "round": "_mm512_roundscale_ps({0}, 8)",
        "floor": "_mm512_roundscale_ps({0}, 9)",
        "trunc": "_mm512_roundscale_ps({0}, 11)",
        "ldexp": "_mm512_scalef_ps({0}, {1})",
        "exponent": "_mm512_getexp_ps({0})",
    },
    float_dot=DotStep(
        1,
        "f32",
        "__m512",
        "__m512",
        "_mm512_set1_ps(({0})[0])",
        "load_once({0})",
        "_mm512_fmadd_ps({1}, {2}, {0})",
        1.5,
    ),
    byte_dot=_widening_dot("__m512i", 0.9),
    quick_byte_dot=_quad_dot("__m512i", "dot_quads({*})", 0.65, 2),
    loads_per_cycle=1.5,
    cache_bytes=1 << 20,
    memory_bytes_per_cycle=8,
)

AVX512 = replace(
    AVX512BW,
    name="avx512",
    features=(*AVX512BW.features, "avx512_vnni"),
    flags=(*AVX512BW.flags, "-mavx512vnni"),
    byte_dot=_quad_dot("__m512i", "dot_vnni({*})", 1.5),
    quick_byte_dot=None,
)

AVX2 = ISA(
    name="avx2",
    machines=("x86_64",),
    features=("avx2", "fma"),
    flags=("-mavx2", "-mfma", "-mtune=haswell"),
    headers=("avx2", "ieee"),
    lanes=8,
    registers=16,
    float_type="__m256",
    int_type="__m256i",
    spellings={
        **_x86("_mm256"),
        "abs": "_mm256_andnot_ps(_mm256_set1_ps(-0.0), {0})",
        "round": "_mm256_round_ps({0}, 8)",
        "floor": "_mm256_round_ps({0}, 9)",
        "trunc": "_mm256_round_ps({0}, 11)",
        "ldexp": "times_power_of_two({*})",
        "exponent": "exponent_of({*})",
    },
    float_dot=DotStep(
        1, "f32", "__m256", "__m256", "_mm256_set1_ps(({0})[0])", "load_once({0})", "_mm256_fmadd_ps({1}, {2}, {0})", 2
    ),
    byte_dot=_widening_dot("__m256i", 1.5),
    quick_byte_dot=_quad_dot("__m256i", "dot_quads({*})", 1, 2),
    loads_per_cycle=2,
    cache_bytes=512 << 10,
    memory_bytes_per_cycle=8,
)

NEON = ISA(
    name="neon",
    machines=("aarch64",),
    features=("asimd",),
    flags=("-march=armv8-a",),
    headers=("neon", "ieee"),
    lanes=4,
    registers=32,
    float_type="float32x4_t",
    int_type="int32x4_t",
    spellings={
        **_COMMON,
        **_helpers("store_u8_x2", "store_i8_x2", "store_u8_x4", "store_i8_x4"),
        **{name: f"v{name}q_f32({{*}})" for name in ("add", "sub", "mul", "div", "min", "max", "sqrt", "abs")},
        "at_least": "vmaxq_f32({*})",
        "at_most": "vminq_f32({*})",
        "number_at_least": "vmaxnmq_f32({*})",
        "load": "vld1q_f32({0})",
        "store": "vst1q_f32({0}, {1})",
        "splat": "vdupq_n_f32({0})",
        "fma": "vfmaq_f32({2}, {0}, {1})",
        "round": "vrndnq_f32({0})",
        "floor": "vrndmq_f32({0})",
        "trunc": "vrndq_f32({0})",
        "ldexp": "times_power_of_two({*})",
        "exponent": "exponent_of({*})",
        "to_float": "vcvtq_f32_s32({0})",
        "to_int": "vcvtnq_s32_f32({0})",
        "int_splat": "vdupq_n_s32({0})",
        "int_add": "vaddq_s32({0}, {1})",
        "int_mul": "vmulq_s32({0}, {1})",
    },
    float_dot=DotStep(1, "f32", "float", "float32x4_t", "({0})[0]", "vld1q_f32({0})", "fma_lane({0}, {1}, {2})", 2, 2),
    byte_dot=DotStep(
        2, "i8", "int8x8_t", "int8x8_t", "splat_pair({0})", "vld1_s8({0})", "vpadalq_s16({0}, vmull_s8({1}, {2}))", 1, 4
    ),
    loads_per_cycle=1,
    cache_bytes=256 << 10,
    memory_bytes_per_cycle=2.5,
)

DOTPROD = replace(
    NEON,
    name="dotprod",
    features=("asimd", "asimddp"),
    flags=("-march=armv8.2-a+dotprod",),
    headers=("neon", "dotprod", "ieee"),
    byte_dot=DotStep(4, "i8", "float", "int8x16_t", "load_quad({0})", "vld1q_s8({0})", "dot_lane({0}, {1}, {2})", 2, 2),
    loads_per_cycle=2,
    memory_bytes_per_cycle=4,
)

GENERIC = ISA(
    name="generic",
    machines=("x86_64", "aarch64"),
    features=(),
    flags=(),
    headers=("generic", "ieee"),
    lanes=4,
    registers=16,
    float_type="floats",
    int_type="ints",
    spellings={
        **_COMMON,
        **_helpers("add", "sub", "mul", "div", "load", "store", "splat", "to_float", "to_int"),
        **_helpers("int_splat", "int_add", "int_mul"),
        **{name: f"each_{name}({{*}})" for name in ("sqrt", "abs", "round", "floor", "trunc")},
        "at_least": "each_max({1}, {0})",
        "at_most": "each_min({1}, {0})",
        "number_at_least": "each_max({0}, {1})",
        "max": "larger({*})",
        "min": "smaller({*})",
        "div": "divide({0}, {1})",
        "fma": "add(mul({0}, {1}), {2})",
        "ldexp": "times_power_of_two({*})",
        "exponent": "exponent_of({*})",
    },
    float_dot=DotStep(1, "f32", "floats", "floats", "splat(({0})[0])", "load({0})", "add({0}, mul({1}, {2}))", 1.5, 1),
    byte_dot=DotStep(2, "i8", "shorts", "shorts", "splat_pair({0})", "load_pairs({0})", "dot({0}, {1}, {2})", 0.5, 3),
    loads_per_cycle=2,
    cache_bytes=256 << 10,
    memory_bytes_per_cycle=6,
)

ISAS = {isa.name: isa for isa in (AVX512, AVX512BW, AVX2, DOTPROD, NEON, GENERIC)}  # best first

_MACHINES: dict[str, Machine] = {"x86_64": "x86_64", "x86": "x86_64", "arm64": "aarch64", "aarch64": "aarch64"}
_BASELINES = {"x86_64": AVX2, "aarch64": NEON}
TARGETS = ("native", *_MACHINES)


def host_machine() -> Machine:
    if platform.system() != "Linux" or platform.machine() not in _MACHINES:
        raise UnsupportedError(f"tnncc runs on Linux on x86-64 and arm64, not {platform.system()} {platform.machine()}")
    return _MACHINES[platform.machine()]


def runs_here(isa: ISA) -> bool:
    return host_machine() in isa.machines and not missing_features(isa.features)


def resolve_target(target: str, isas: str | Sequence[str] = ()) -> tuple[Machine, list[ISA]]:
    """The machine and the instruction sets, best first, that `--target` and `--isa` ask for."""
    if target not in TARGETS:
        raise UnsupportedError(f"unknown target '{target}': choose from {', '.join(TARGETS)}")
    names = (isas if isinstance(isas, str) else ",".join(isas)).lower().replace(",", " ").split()
    machine = _MACHINES.get(target) or host_machine()
    available = [isa for isa in ISAS.values() if machine in isa.machines]
    for name in names:
        if name not in ISAS:
            raise UnsupportedError(f"unknown ISA '{name}': choose from {', '.join(isa.name for isa in available)}")
        if ISAS[name] not in available:
            other = "arm64" if machine == "x86_64" else "x86_64"
            raise UnsupportedError(f"ISA '{name}' does not run on {machine}: add --target {other}")
    if names:
        return machine, [isa for isa in available if isa.name in names]
    return machine, [next(filter(runs_here, available)) if target == "native" else _BASELINES[machine]]
