"""Four lanes in the C compiler's own vector types, for any CPU."""

from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, Core, MultiplyStep, VectorType, helpers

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
    steps=(
        MultiplyStep(
            *("fma", 1, 4, 1, "f32", "f32", "f32", "floats", "floats"),
            *("splat(({0})[0])", "load({0})", "add({0}, mul({1}, {2}))", 1),
        ),
        MultiplyStep(
            "pairs", 1, 4, 2, "i8", "i8", "i32", "shorts", "shorts", "splat_pair({0})", "load_pairs({0})", "dot({*})", 3
        ),
        MultiplyStep(
            *("shorts", 1, 4, 1, "i16", "i16", "i32", "ints", "ints"),
            *("int_splat(({0})[0])", "load_i16({0}, 4)", "int_add({0}, int_mul({1}, {2}))", 2),
        ),
    ),
)

ANY_CORE = Core("generic", GENERIC, {"fma": 1.5, "pairs": 0.5, "shorts": 0.5}, 2, 256 << 10, 6)
