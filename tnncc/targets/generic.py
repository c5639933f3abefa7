"""Four lanes in the C compiler's own vector types, for any CPU."""

from tnncc.codegen.emit.spellings import VectorType
from tnncc.microkernels.broadcast import Broadcast
from tnncc.microkernels.depthwise import FloatChannels
from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, Core, helpers

_FLOATS = {
    **FLOAT_HELPERS,
    **helpers("add", "sub", "mul", "load", "store", "splat"),
    **{name: f"each_{name}({{*}})" for name in ("sqrt", "abs", "round", "floor", "trunc")},
    "div": "divide({*})",
    "fma": "add(mul({0}, {1}), {2})",
    "at_least": "each_max({1}, {0})",
    "at_most": "each_min({1}, {0})",
    "number_at_least": "each_max({0}, {1})",
    "from_i32": "to_float({0})",
}
_INTS = INT_HELPERS | {name: f"int_{name}({{*}})" for name in ("splat", "add", "sub", "mul")}

_FMA = Broadcast(
    name="fma",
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
_BYTE_PAIRS = Broadcast(
    name="pairs",
    inputs="i8",
    weights="i8",
    sums="i32",
    lanes=4,
    depth=2,
    input_ctype="shorts",
    weight_ctype="shorts",
    load_inputs="splat_pair({0})",
    load_weights="load_pairs({0})",
    multiply_add="dot({*})",
    spare_registers=3,
)
_SHORTS = Broadcast(
    name="shorts",
    inputs="i16",
    weights="i16",
    sums="i32",
    lanes=4,
    input_ctype="ints",
    weight_ctype="ints",
    load_inputs="int_splat(({0})[0])",
    load_weights="load_i16({0}, 4)",
    multiply_add="int_add({0}, int_mul({1}, {2}))",
    spare_registers=2,
)

GENERIC = ISA(
    name="generic",
    machines=("x86_64", "aarch64"),
    features=(),
    flags=(),
    headers=("generic", "ieee"),
    registers=16,
    vectors={
        "f32": VectorType("floats", 4, _FLOATS),
        "i32": VectorType("ints", 4, _INTS | {"from_f32": "to_int({0})"}),
    },
    microkernels=(_FMA, _BYTE_PAIRS, _SHORTS),
    depthwise_microkernels=(FloatChannels(name="fma", lanes=4, sums="f32"),),
)

ANY_CORE = Core("generic", GENERIC, {"fma": 1.5, "pairs": 0.5, "shorts": 0.5}, 2, 256 << 10, 6)
