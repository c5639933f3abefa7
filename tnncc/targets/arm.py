"""Arm's instruction sets, each with a core that stands for the CPUs that have it."""

from dataclasses import replace

from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, WIDE_STORES, Core, MultiplyStep, VectorType

_FLOATS = {
    **FLOAT_HELPERS,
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
    "from_i32": "vcvtq_f32_s32({0})",
}
_INTS = {
    **INT_HELPERS,
    **WIDE_STORES,
    **{name: f"v{name}q_s32({{*}})" for name in ("add", "sub", "mul")},
    "splat": "vdupq_n_s32({0})",
    "from_f32": "vcvtnq_s32_f32({0})",
}

_FMA = MultiplyStep(
    "fma", 1, 4, 1, "f32", "f32", "f32", "float", "float32x4_t", "({0})[0]", "vld1q_f32({0})", "fma_lane({*})", 2
)
_SMULL = MultiplyStep(
    *("smull", 1, 4, 2, "i8", "i8", "i32", "int8x8_t", "int8x8_t"),
    *("splat_pair({0})", "vld1_s8({0})", "vpadalq_s16({0}, vmull_s8({1}, {2}))", 4),
)
_SDOT = MultiplyStep(
    "sdot", 1, 4, 4, "i8", "i8", "i32", "float", "int8x16_t", "load_quad({0})", "vld1q_s8({0})", "dot_lane({*})", 2
)

NEON = ISA(
    name="neon",
    machines=("aarch64",),
    features=("asimd",),
    flags=("-march=armv8-a",),
    headers=("neon", "ieee"),
    registers=32,
    vectors={"f32": VectorType("float32x4_t", 4, _FLOATS), "i32": VectorType("int32x4_t", 4, _INTS)},
    steps=(_FMA, _SMULL),
)

DOTPROD = replace(
    NEON,
    name="dotprod",
    features=("asimd", "asimddp"),
    flags=("-march=armv8.2-a+dotprod",),
    headers=("neon", "dotprod", "ieee"),
    steps=(_FMA, _SDOT),
)

# Best first.
TYPICAL = [
    Core("dotprod", DOTPROD, {"fma": 2, "sdot": 2}, 2, 256 << 10, 4),
    Core("neon", NEON, {"fma": 2, "smull": 1}, 1, 256 << 10, 2.5),
]
