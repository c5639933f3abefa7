"""32-bit Arm with hardware floating point. Nothing here is newer than a Cortex-A9, so no multiply-add is fused."""

from dataclasses import replace

from tnncc.codegen.emit.spellings import VectorType
from tnncc.microkernels.broadcast import Broadcast, SaturatingBroadcast
from tnncc.microkernels.depthwise import FloatChannels
from tnncc.targets.generic import GENERIC
from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, WIDE_STORES, Core, helpers

_FLOATS = {
    **FLOAT_HELPERS,
    **helpers("number_at_least"),
    **{name: f"v{name}q_f32({{*}})" for name in ("add", "sub", "mul", "min", "max", "abs")},
    **{name: f"each_{name}({{*}})" for name in ("div", "sqrt", "round", "floor", "trunc")},
    "scaled": FLOAT_HELPERS["ldexp"],
    "at_least": "vmaxq_f32({*})",
    "at_most": "vminq_f32({*})",
    "load": "vld1q_f32({0})",
    "store": "vst1q_f32({0}, {1})",
    "splat": "vdupq_n_f32({0})",
    "fma": "vmlaq_f32({2}, {0}, {1})",
    "from_i32": "vcvtq_f32_s32({0})",
}
_INTS = {
    **INT_HELPERS,
    **WIDE_STORES,
    **{name: f"v{name}q_s32({{*}})" for name in ("add", "sub", "mul")},
    "splat": "vdupq_n_s32({0})",
    "from_f32": "nearest_ints({0})",
}

_VMLA = Broadcast(
    name="vmla",
    inputs="f32",
    weights="f32",
    sums="f32",
    lanes=4,
    input_ctype="float",
    weight_ctype="float32x4_t",
    load_inputs="({0})[0]",
    load_weights="vld1q_f32({0})",
    multiply_add="multiply_by_lane({0}, {1}, {2})",
)
# Two multiplies to each widening. Only neighbouring weights that are both -128 could overflow it.
_VMLAL = SaturatingBroadcast(
    name="vmlal",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=4,
    input_ctype="int8x16_t",
    weight_ctype="int8x8x2_t",
    load_inputs="splat_quad({0})",
    load_weights="vld2_s8({0})",
    multiply_add="multiply_quads({0}, {1}, {2})",
    spare_registers=4,  # for the products of two rows at a time, which hides their latency
)
_VMULL = Broadcast(
    name="vmull",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=2,
    input_ctype="int8x8_t",
    weight_ctype="int8x8_t",
    load_inputs="splat_pair({0})",
    load_weights="vld1_s8({0})",
    multiply_add="vpadalq_s16({0}, vmull_s8({1}, {2}))",
    spare_registers=4,
)
_VMLAL_SHORTS = Broadcast(
    name="vmlal16",
    inputs="i16",
    weights="i16",
    sums="i32",
    lanes=4,
    input_ctype="int16x4_t",
    weight_ctype="int16x4_t",
    load_inputs="vld1_dup_s16({0})",
    load_weights="vld1_s16({0})",
    multiply_add="vmlal_s16({0}, {1}, {2})",
)

ARMV7 = ISA(
    name="armv7",
    machines=("armv7l",),
    features=("neon",),
    # Most of these CPUs run in order. Renaming lets gcc load ahead of use without the spills of `-fschedule-insns`.
    flags=("-mfpu=neon", "-mtune=cortex-a53", "-frename-registers"),
    headers=("armv7",),
    registers=16,
    vectors={"f32": VectorType("float32x4_t", 4, _FLOATS), "i32": VectorType("int32x4_t", 4, _INTS)},
    microkernels=(_VMLA, _VMLAL, _VMULL, _VMLAL_SHORTS),
    depthwise_microkernels=(FloatChannels(name="vmla", lanes=4, sums="f32"),),
)

# Without NEON, the C compiler splits each generic vector over four of the 32 scalar registers.
VFP = replace(GENERIC, name="vfp", machines=("armv7l",), registers=8)

# Best first. The rates are those of 64-bit NEON pipes, as in a Cortex-A9 or A53.
TYPICAL = [
    Core("armv7", ARMV7, {"vmla": 0.5, "vmlal": 0.25, "vmull": 0.33, "vmlal16": 1}, 0.5, 256 << 10, 1.5),
    Core("vfp", VFP, {"fma": 0.125, "pairs": 0.05, "shorts": 0.1}, 0.25, 256 << 10, 1.5),
]
