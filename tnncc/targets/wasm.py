"""WebAssembly's instruction sets. An engine translates them to the CPU's own, so the tiles are tuned for the engine."""

from dataclasses import replace

from tnncc.codegen.emit.spellings import VectorType
from tnncc.microkernels.broadcast import HoistedBroadcast
from tnncc.microkernels.depthwise import FloatChannels
from tnncc.microkernels.sign_magnitude import SignMagnitude
from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, WIDE_STORES, Core, helpers

_FLOATS = {
    **FLOAT_HELPERS,
    **helpers("add", "sub", "mul", "load", "store", "splat"),
    **{name: f"each_{name}({{*}})" for name in ("sqrt", "abs", "round", "floor", "trunc")},
    "div": "divide({*})",
    "fma": "add(mul({0}, {1}), {2})",
    "at_least": "each_max({0}, {1})",
    "at_most": "each_min({0}, {1})",
    "number_at_least": "each_max({1}, {0})",
    "from_i32": "to_float({0})",
}
_INTS = {
    **INT_HELPERS,
    **WIDE_STORES,
    **{name: f"wasm_i32x4_{name}({{*}})" for name in ("splat", "add", "sub", "mul")},
    "shift_right": "wasm_i32x4_shr({*})",
    "from_f32": "to_int({0})",
    "small_from_f32": "to_small_int({0})",
}
_SHORTS = {
    **{name: f"wasm_i16x8_{name}({{*}})" for name in ("splat", "add", "sub", "mul")},
    "load_i8": "load_shorts({*})",
    "load_i16": "wasm_v128_load({0})",
    "store_i16": "wasm_v128_store({0}, {1})",
}

_MULTIPLY_ADD = HoistedBroadcast(
    name="mul_add",
    inputs="f32",
    weights="f32",
    sums="f32",
    lanes=4,
    input_ctype="floats",
    weight_ctype="floats",
    load_inputs="splat(({0})[0])",
    load_weights="load({0})",
    multiply_add="add({0}, mul({1}, {2}))",
    spare_registers=1,
)
_FUSED = replace(_MULTIPLY_ADD, name="madd", multiply_add="fused({1}, {2}, {0})")
_SHORT_PAIRS = HoistedBroadcast(
    name="dot16",
    inputs="i16",
    weights="i16",
    sums="i32",
    lanes=4,
    depth=2,
    input_ctype="ints",
    weight_ctype="ints",
    load_inputs="wasm_v128_load32_splat({0})",
    load_weights="wasm_v128_load({0})",
    multiply_add="dot_shorts({*})",
    spare_registers=1,
)
_BYTE_PAIRS = replace(
    _SHORT_PAIRS,
    name="pairs",
    inputs="i8",
    weights="i8",
    load_inputs="splat_pair({0})",
    load_weights="wasm_i16x8_load8x8({0})",
)
_BYTE_DOT = SignMagnitude(
    name="dot8",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=4,
    input_ctype="ints",
    weight_ctype="ints",
    load_inputs="wasm_v128_load32_splat({0})",
    load_weights="load_quads({0})",
    magnitudes="wasm_i8x16_abs({0})",
    negatives="negatives({0})",
    multiply_add="dot_bytes({*})",
    spare_registers=1,
    pays_with=("native_dot",),
)

SIMD128 = ISA(
    name="simd128",
    machines=("wasm32",),
    features=("simd128",),
    # Strength reduction keeps constant offsets out of loads, and gives rows pointers of their own, which engines spill.
    flags=("-mllvm", "-disable-lsr"),
    headers=("wasm",),
    registers=15,  # x86 has the fewest, and V8 keeps one of them for itself
    vectors={
        "f32": VectorType("floats", 4, _FLOATS),
        "i32": VectorType("ints", 4, _INTS),
        "i16": VectorType("ints", 8, _SHORTS),
    },
    microkernels=(_MULTIPLY_ADD, _BYTE_PAIRS, _SHORT_PAIRS),
    depthwise_microkernels=(FloatChannels(name="mul_add", lanes=4, sums="f32"),),
    compact_weights=True,
)
# An engine may give a relaxed instruction any of several results. A multiply-add may be fused or not, as on every other
# target. The dot product only gets operands for which all of its results agree.
RELAXED = replace(
    SIMD128,
    name="relaxed",
    features=("simd128", "relaxed_simd"),
    flags=(*SIMD128.flags, "-mrelaxed-simd"),
    vectors={**SIMD128.vectors, "f32": VectorType("floats", 4, _FLOATS | {"fma": "fused({*})"})},
    microkernels=(_FUSED, _BYTE_DOT, _BYTE_PAIRS, _SHORT_PAIRS),
    depthwise_microkernels=(FloatChannels(name="madd", lanes=4, sums="f32"),),
)

# Best first. The rate of `dot8` is that of a CPU with VNNI or sdot.
TYPICAL = [
    Core("relaxed", RELAXED, {"madd": 1.7, "dot8": 1.1, "pairs": 1.2, "dot16": 1.2}, 2, 512 << 10, 4),
    Core("simd128", SIMD128, {"mul_add": 1.2, "pairs": 1.2, "dot16": 1.2}, 2, 512 << 10, 4),
]
