"""64-bit Arm's instruction sets and cores. The cores' figures are from Arm's optimisation guides."""

from dataclasses import replace

from tnncc.codegen.emit.spellings import VectorType
from tnncc.microkernels.broadcast import Broadcast
from tnncc.microkernels.by_lane import ByLane
from tnncc.microkernels.depthwise import FloatChannels, WideningChannels
from tnncc.microkernels.half_sums import HalfByLane
from tnncc.microkernels.small_matrix import SmallMatrix
from tnncc.microkernels.widening import Widening
from tnncc.targets import isa
from tnncc.targets.isa import ISA, Core


def _floats(bits: int) -> dict[str, str]:
    names = {name: name for name in ("add", "sub", "mul", "min", "max")} | {"at_least": "max", "at_most": "min"}
    arithmetic = {ours: f"v{name}q_f{bits}({{*}})" for ours, name in names.items()}
    return arithmetic | {"splat": f"vdupq_n_f{bits}({{0}})", "fma": f"vfmaq_f{bits}({{2}}, {{0}}, {{1}})"}


_SINGLES = {
    **isa.FLOAT_HELPERS,
    **_floats(32),
    **{name: f"v{name}q_f32({{*}})" for name in ("div", "sqrt", "abs")},
    "number_at_least": "vmaxnmq_f32({*})",
    "load": "vld1q_f32({0})",
    "store": "vst1q_f32({0}, {1})",
    "round": "vrndnq_f32({0})",
    "floor": "vrndmq_f32({0})",
    "trunc": "vrndq_f32({0})",
    "from_i32": "vcvtq_f32_s32({0})",
}
_SINGLES_BESIDE_HALVES = {
    "load_f16": "load_widened({*})",
    "store_f16": "store_narrowed({*})",
    "splat_f16": "splat_widened({0})",
    "from_f16": "widened({*})",
}
_HALVES = {
    **_floats(16),
    "load_f16": "load_halves({*})",
    "store_f16": "store_halves({*})",
    "splat_f16": "splat_half({0})",
    "if_less": "if_half_less({*})",
    "shuffle": "shuffle_halves({*})",
}
_INTS = {
    **isa.INT_HELPERS,
    **isa.WIDE_STORES,
    **{name: f"v{name}q_s32({{*}})" for name in ("add", "sub", "mul")},
    "splat": "vdupq_n_s32({0})",
    "from_f32": "vcvtnq_s32_f32({0})",
    "shift_right": "vshrq_n_s32({*})",
}
_SHORTS = {
    **{name: f"v{name}q_s16({{*}})" for name in ("add", "sub", "mul")},
    "splat": "vdupq_n_s16({0})",
    "load_i8": "load_shorts({*})",
    "load_i16": "vld1q_s16({0})",
    "store_i16": "vst1q_s16({0}, {1})",
}

_FMLA = ByLane(
    name="fma",
    inputs="f32",
    weights="f32",
    sums="f32",
    lanes=4,
    input_ctype="float32x4_t",
    weight_ctype="float32x4_t",
    load_inputs="load_lane({0})",
    load_weights="vld1q_f32({0})",
    multiply_add="fmla({0}, {1}, {2}, {3})",
    steps_per_load=4,
    load_all_lanes="vld1q_f32({0})",
)
_FMLA_HALF = HalfByLane(
    name="fma16",
    inputs="f16",
    weights="f16",
    sums="f16",
    lanes=8,
    input_ctype="float16x8_t",
    weight_ctype="float16x8_t",
    load_inputs="load_half_lane({0})",
    load_weights="load_halves({0}, 8)",
    multiply_add="fmla_half({0}, {1}, {2}, {3})",
    steps_per_load=8,
    load_all_lanes="load_halves({0}, 8)",
    spare_registers=1,  # its inputs must be in the first sixteen
)
_SMULL = Broadcast(
    name="smull",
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
_SMLAL = Widening(
    name="smlal",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=4,
    input_ctype="int16x8x2_t",
    weight_ctype="int8x16_t",
    load_inputs="splat_pairs({0})",
    load_weights="vld1q_s8({0})",
    multiply_add="sadalp({0}, {1}, {2})",
    product_ctype="int16x8_t",
    halves=("smull({1}, {2})", "smlal2({0}, {1}, {2})"),
)
_SMLAL_SHORTS = ByLane(
    name="smlal16",
    inputs="i16",
    weights="i16",
    sums="i32",
    lanes=4,
    input_ctype="int16x8_t",
    weight_ctype="int16x4_t",
    load_inputs="vld1q_dup_s16({0})",
    load_weights="vld1_s16({0})",
    multiply_add="smlal_lane({0}, {1}, {2}, {3})",
    steps_per_load=8,
    load_all_lanes="vld1q_s16({0})",
    spare_registers=1,  # its inputs must be in the first sixteen
)
_SDOT = ByLane(
    name="sdot",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=4,
    input_ctype="int8x16_t",
    weight_ctype="int8x16_t",
    load_inputs="load_quad({0})",
    load_weights="vld1q_s8({0})",
    multiply_add="sdot({0}, {1}, {2}, {3})",
    steps_per_load=4,
    load_all_lanes="vld1q_s8({0})",
)
_SMMLA = SmallMatrix(
    name="smmla",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=8,
    input_ctype="int8x16_t",
    weight_ctype="int8x16_t",
    load_inputs="load_two_rows({0}, {1})",
    load_weights="vld1q_s8({0})",
    multiply_add="smmla({0}, {1}, {2})",
    regroup=("low_halves({0}, {1})", "high_halves({0}, {1})"),
)
_FLOAT_CHANNELS = FloatChannels(name="fma", lanes=4, sums="f32")
_HALF_CHANNELS = FloatChannels(name="fma16", lanes=8, sums="f16")
_BYTE_CHANNELS = WideningChannels(
    name="smlal_channels",
    lanes=8,
    sums="i32",
    ctype="int8x8_t",
    load="vld1_s8({0})",
    product_ctype="int16x8_t",
    products=("vmull_s8({1}, {2})", "vmlal_s8({0}, {1}, {2})"),
    widen_add=("vaddw_s16({0}, vget_low_s16({1}))", "vaddw_high_s16({0}, {1})"),
)

NEON = ISA(
    name="neon",
    machines=("aarch64",),
    features=("asimd",),
    flags=("-march=armv8-a",),
    headers=("neon", "ieee"),
    registers=32,
    vectors={
        "f32": VectorType("float32x4_t", 4, _SINGLES),
        "i32": VectorType("int32x4_t", 4, _INTS),
        "i16": VectorType("int16x8_t", 8, _SHORTS),
    },
    microkernels=(_FMLA, _SMULL, _SMLAL, _SMLAL_SHORTS),
    depthwise_microkernels=(_FLOAT_CHANNELS, _BYTE_CHANNELS),
)
DOTPROD = replace(
    NEON,
    name="dotprod",
    features=("asimd", "asimddp", "asimdhp"),
    flags=("-march=armv8.2-a+fp16+dotprod",),
    headers=("neon", "dotprod", "half", "ieee"),
    vectors={
        "f32": VectorType("float32x4_t", 4, _SINGLES | _SINGLES_BESIDE_HALVES),
        "f16": VectorType("float16x8_t", 8, _HALVES),
        "i32": NEON.vectors["i32"],
    },
    microkernels=(_FMLA, _FMLA_HALF, _SDOT, _SMLAL_SHORTS),
    depthwise_microkernels=(_FLOAT_CHANNELS, _HALF_CHANNELS, _BYTE_CHANNELS),
)
I8MM = replace(
    DOTPROD,
    name="i8mm",
    features=(*DOTPROD.features, "i8mm"),
    flags=("-march=armv8.2-a+fp16+dotprod+i8mm",),
    microkernels=(*DOTPROD.microkernels, _SMMLA),
)

_A53 = Core(
    "cortex-a53", NEON, {"fma": 1, "smull": 0.4, "smlal": 1 / 3, "smlal16": 1}, 0.5, 128 << 10, 1.5, in_order=True
)
_A55 = Core("cortex-a55", DOTPROD, {"fma": 1, "fma16": 1, "sdot": 1, "smlal16": 1}, 1, 128 << 10, 2.5, in_order=True)
_A72 = Core("cortex-a72", NEON, {"fma": 1, "smull": 0.8, "smlal": 0.5, "smlal16": 1}, 1, 256 << 10, 2.5)
_A76 = Core("cortex-a76", DOTPROD, {"fma": 2, "fma16": 2, "sdot": 2, "smlal16": 1}, 2, 512 << 10, 4)
_V2 = Core("neoverse-v2", I8MM, {"fma": 4, "fma16": 4, "sdot": 4, "smmla": 4, "smlal16": 2}, 3, 1 << 20, 8)

# By the "CPU part" in /proc/cpuinfo.
PARTS = {0xD03: _A53, 0xD05: _A55, 0xD08: _A72, 0xD0B: _A76, 0xD0C: replace(_A76, name="neoverse-n1"), 0xD4F: _V2}

# Best first. Big and small cores share their code, and what is ordered for a small one costs a big one little.
TYPICAL = [
    replace(_V2, name="i8mm", cache_bytes=512 << 10),
    replace(_A76, name="dotprod", cache_bytes=256 << 10, in_order=True),
    replace(_A72, name="neon", in_order=True),
]
BOARDS = {"pi3": _A53, "pi4": _A72, "pi5": _A76, "rk3588": TYPICAL[1]}

# Every M chip runs it, and so does every iPhone from the 11. Later ones have i8mm too, but it is no faster than sdot.
APPLE_M = Core("apple-m1", DOTPROD, {"fma": 4, "fma16": 4, "sdot": 4, "smlal16": 4}, 3, 1 << 20, 16)
APPLE_CHIPS = {f"apple-m{generation}": APPLE_M for generation in range(1, 5)}
