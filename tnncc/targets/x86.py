"""x86-64's instruction sets, each with a core that stands for the CPUs that have it."""

from dataclasses import replace

from tnncc.codegen.emit.spellings import VectorType
from tnncc.ir.types import DType
from tnncc.microkernels.amx import Amx
from tnncc.microkernels.broadcast import Broadcast, FloatPairBroadcast, SaturatingBroadcast
from tnncc.microkernels.depthwise import FloatChannels, StackedRows
from tnncc.targets.isa import FLOAT_HELPERS, INT_HELPERS, ISA, WIDE_STORES, Core, helpers

_INTEGER_NAMES = {"splat": "set1", "add": "add", "sub": "sub", "mul": "mullo"}


def _vectors(bits: int, own: dict[str, str]) -> dict[DType, VectorType]:
    floats = {
        **FLOAT_HELPERS,
        **{name: f"_mm{bits}_{name}_ps({{*}})" for name in ("add", "sub", "mul", "div", "sqrt")},
        "load": f"_mm{bits}_loadu_ps({{*}})",
        **helpers("load_f16", "store_f16", "splat_f16"),
        "load_once": "load_once({*})",
        "store": f"_mm{bits}_storeu_ps({{*}})",
        "splat": f"_mm{bits}_set1_ps({{*}})",
        "fma": f"_mm{bits}_fmadd_ps({{*}})",
        "from_i32": f"_mm{bits}_cvtepi32_ps({{*}})",
        # These give their second operand if either is NaN.
        "at_least": f"_mm{bits}_max_ps({{1}}, {{0}})",
        "at_most": f"_mm{bits}_min_ps({{1}}, {{0}})",
        "number_at_least": f"_mm{bits}_max_ps({{0}}, {{1}})",
    }
    names = _INTEGER_NAMES | {"from_f32": "cvtps", "shift_right": "srai"}
    ints = INT_HELPERS | WIDE_STORES | {ours: f"_mm{bits}_{name}_epi32({{*}})" for ours, name in names.items()}
    shorts = {
        **{ours: f"_mm{bits}_{name}_epi16({{*}})" for ours, name in _INTEGER_NAMES.items()},
        "load_u8": "load_shorts({*})",
        "load_i16": "load_short_pairs({0})",
        "store_i16": "store_shorts({0}, {1})",
    }
    return {
        "f32": VectorType(f"__m{bits}", bits // 32, floats | own),
        "i32": VectorType(f"__m{bits}i", bits // 32, ints),
        "i16": VectorType(f"__m{bits}i", bits // 16, shorts),
    }


def _fma(bits: int) -> Broadcast:
    return Broadcast(
        name="fma",
        inputs="f32",
        weights="f32",
        sums="f32",
        lanes=bits // 32,
        input_ctype=f"__m{bits}",
        weight_ctype=f"__m{bits}",
        load_inputs=f"_mm{bits}_set1_ps(({{0}})[0])",
        load_weights="load_once({0})",
        multiply_add=f"_mm{bits}_fmadd_ps({{1}}, {{2}}, {{0}})",
    )


def _on_bytes(kind: type[Broadcast], bits: int, name: str, depth: int, spare_registers: int = 0) -> Broadcast:
    """Unsigned inputs by signed weights. The header has a function of this name."""
    group = {2: "pair", 4: "quad"}[depth]
    return kind(
        name=name,
        inputs="u8",
        weights="i8",
        sums="i32",
        lanes=bits // 32,
        depth=depth,
        input_ctype=f"__m{bits}i",
        weight_ctype=f"__m{bits}i",
        load_inputs=f"splat_{group}({{0}})",
        load_weights=f"load_{group}s({{0}})",
        multiply_add=f"{name}({{*}})",
        spare_registers=spare_registers,
    )


def _on_shorts(bits: int, name: str, instruction: str, spare_registers: int = 0) -> Broadcast:
    return Broadcast(
        name=name,
        inputs="i16",
        weights="i16",
        sums="i32",
        lanes=bits // 32,
        depth=2,
        input_ctype=f"__m{bits}i",
        weight_ctype=f"__m{bits}i",
        load_inputs="splat_two_shorts({0})",
        load_weights="load_short_pairs({0})",
        multiply_add=f"{instruction}({{*}})",
        spare_registers=spare_registers,
    )


def _without_vnni(bits: int) -> tuple[Broadcast, ...]:
    return (
        _fma(bits),
        _on_bytes(Broadcast, bits, "vpmaddwd", depth=2, spare_registers=2),
        _on_bytes(SaturatingBroadcast, bits, "vpmaddubsw", depth=4, spare_registers=2),
        _on_shorts(bits, "vpmaddwd16", "vpmaddwd", spare_registers=1),
    )


def _stacking(dot: Broadcast, stack: str) -> StackedRows:
    """The depthwise microkernel that uses the same dot product."""
    return StackedRows(
        name=dot.name,
        inputs=dot.inputs,
        weights=dot.weights,
        sums=dot.sums,
        lanes=dot.lanes,
        depth=dot.depth,
        stack=stack,
        load_weights=dot.load_weights,
        multiply_add=dot.multiply_add,
    )


def _with_vnni(isa: ISA, name: str, feature: str, flag: str) -> ISA:
    bits = 32 * isa.lanes
    on_bytes, on_shorts = _on_bytes(Broadcast, bits, "vpdpbusd", depth=4), _on_shorts(bits, "vpdpwssd", "vpdpwssd")
    stacking = _stacking(on_bytes, "stack_bytes({*})"), _stacking(on_shorts, "stack_shorts({*})")
    return replace(
        isa,
        name=name,
        features=(*isa.features, feature),
        flags=(*isa.flags, flag),
        microkernels=(_fma(bits), on_bytes, on_shorts),
        depthwise_microkernels=(*isa.depthwise_microkernels, *stacking),
    )


AVX2 = ISA(
    name="avx2",
    machines=("x86_64",),
    features=("avx2", "fma", "f16c"),
    flags=("-mavx2", "-mfma", "-mf16c", "-mtune=haswell"),
    headers=("avx2", "x86", "ieee"),
    registers=16,
    vectors=_vectors(
        256,
        {
            "abs": "_mm256_andnot_ps(_mm256_set1_ps(-0.0), {0})",
            "round": "_mm256_round_ps({0}, 8)",
            "floor": "_mm256_round_ps({0}, 9)",
            "trunc": "_mm256_round_ps({0}, 11)",
        },
    ),
    microkernels=_without_vnni(256),
    depthwise_microkernels=(FloatChannels(name="fma", lanes=8, sums="f32"),),
)
AVXVNNI = _with_vnni(AVX2, "avxvnni", "avx_vnni", "-mavxvnni")

AVX512BW = ISA(
    name="avx512bw",
    machines=("x86_64",),
    features=("avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    flags=("-mavx2", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
    headers=("avx512", "x86"),
    registers=32,
    vectors=_vectors(
        512,
        {
            "abs": "_mm512_abs_ps({0})",
            "round": "_mm512_roundscale_ps({0}, 8)",
            "floor": "_mm512_roundscale_ps({0}, 9)",
            "trunc": "_mm512_roundscale_ps({0}, 11)",
            "ldexp": "_mm512_scalef_ps({0}, {1})",
            "scaled": "_mm512_scalef_ps({0}, {1})",
            "exponent": "_mm512_getexp_ps({0})",
            "fraction": "_mm512_reduce_ps({0}, 9)",  # as for `floor`, 9 rounds down and raises no exception
        },
    ),
    microkernels=_without_vnni(512),
    depthwise_microkernels=(FloatChannels(name="fma", lanes=16, sums="f32"),),
)
AVX512 = _with_vnni(AVX512BW, "avx512", "avx512_vnni", "-mavx512vnni")


def with_bf16(isa: ISA) -> ISA:
    floats = isa.vectors["f32"]
    pairs = FloatPairBroadcast(
        name="vdpbf16ps",
        inputs="bf16",
        weights="bf16",
        sums="f32",
        lanes=floats.lanes,
        input_ctype=floats.ctype,
        weight_ctype=floats.ctype,
        load_inputs="splat_bf16_pair({0})",
        load_single_input="splat_bf16_alone({0})",
        load_weights="load_bf16_pairs({0})",
        multiply_add="vdpbf16ps({*})",
        interleave="bf16_pairs({*})",
    )
    floats = replace(floats, spellings={**floats.spellings, **helpers("load_bf16", "store_bf16", "splat_bf16")})
    return replace(
        isa,
        headers=(*isa.headers, "bfloat"),
        vectors={**isa.vectors, "f32": floats},
        microkernels=(*isa.microkernels, pairs),
    )


AVX512BF16 = replace(
    with_bf16(AVX512),
    name="avx512bf16",
    features=(*AVX512.features, "avx512_bf16"),
    flags=(*AVX512.flags, "-mavx512bf16"),
    base=AVX512,
    pays_with=("sse4a",),  # which only AMD's CPUs have
)


def with_amx(isa: ISA) -> ISA:
    on_bytes = Amx(name="tdpbusd", inputs="u8", weights="i8", sums="i32", lanes=isa.lanes, depth=4)
    on_floats = Amx(
        name="tdpbf16ps",
        inputs="bf16",
        weights="bf16",
        sums="f32",
        lanes=isa.lanes,
        depth=2,
        interleave="bf16_pairs({*})",
    )
    microkernels = (*isa.microkernels, on_bytes, on_floats)
    return replace(isa, headers=(*isa.headers, "amx"), microkernels=microkernels, release="release_tiles()")


AMX = replace(
    with_amx(AVX512BF16),
    name="amx",
    features=(*AVX512BF16.features, "amx_int8", "amx_bf16", "amx_tile"),
    flags=(*AVX512BF16.flags, "-mamx-int8", "-mamx-bf16", "-mamx-tile"),
    base=None,
    fallback=AVX512,
    pays_with=(),
)

_WITH_VNNI = {"fma": 1.5, "vpdpbusd": 1.5, "vpdpwssd": 1.5}
_AMD = _WITH_VNNI | {"vdpbf16ps": 1.5}
# Intel's vdpbf16ps is slower than two float32 multiplies. An AMX instruction is 256 vector multiplies, in 16 cycles.
_INTEL = _WITH_VNNI | {"vdpbf16ps": 0.4, "tdpbusd": 16, "tdpbf16ps": 16}

# Best first.
TYPICAL = [
    Core("amx", AMX, _INTEL, 1.5, 1 << 20, 4),
    Core("avx512bf16", AVX512BF16, _AMD, 1.5, 1 << 20, 4),
    Core("avx512", AVX512, _WITH_VNNI, 1.5, 1 << 20, 4),
    Core("avx512bw", AVX512BW, {"fma": 1.5, "vpmaddwd": 0.9, "vpmaddubsw": 0.65, "vpmaddwd16": 0.95}, 1.5, 1 << 20, 4),
    Core("avxvnni", AVXVNNI, {"fma": 2, "vpdpbusd": 2, "vpdpwssd": 2}, 2, 512 << 10, 4),
    Core("avx2", AVX2, {"fma": 2, "vpmaddwd": 1.5, "vpmaddubsw": 1, "vpmaddwd16": 1.5}, 2, 512 << 10, 4),
]

_NAMES = {
    "amx": ("sapphirerapids", "emeraldrapids", "graniterapids"),
    "avx512bf16": ("znver4", "znver5"),
    "avx512": ("cascadelake", "icelake-server"),
    "avx512bw": ("skylake-avx512",),
    "avxvnni": ("alderlake",),
    "avx2": ("haswell", "skylake", "znver2", "znver3"),
}
CPUS = {name: replace(core, name=name) for core in TYPICAL for name in _NAMES[core.name]}
