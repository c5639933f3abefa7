# WebAssembly's 128-bit vectors. A count `n` of lanes is always a constant, so the tests on it fold away.
# On x86, engines need up to ten instructions for f32x4.min, f32x4.max and i32x4.trunc_sat, so these are avoided.

cdef extern from "wasm_simd128.h" nogil:
    """
    typedef float floats __attribute__((vector_size(16)));
    typedef v128_t ints;
    #define F32(name, ...) ((floats)wasm_f32x4_##name(__VA_ARGS__))

    #define add(a, b) ((a) + (b))
    #define sub(a, b) ((a) - (b))
    #define mul(a, b) ((a) * (b))
    #define divide(a, b) ((a) / (b))
    #define fused(a, b, c) F32(relaxed_madd, a, b, c)
    #define load(p) peek(floats, p)
    #define store(p, v) store_f32(p, v, 4)
    #define splat(x) F32(splat, x)
    #define each_sqrt(x) F32(sqrt, x)
    #define each_abs(x) F32(abs, x)
    #define each_round(x) F32(nearest, x)
    #define each_floor(x) F32(floor, x)
    #define each_trunc(x) F32(trunc, x)
    #define to_float(v) F32(convert_i32x4, v)
    #define to_int(x) wasm_i32x4_trunc_sat_f32x4(each_round(x))
    #define if_less(a, b, x, y) ((floats)wasm_v128_bitselect(x, y, (a) < (b)))
    #define if_equal(a, b, x, y) ((floats)wasm_v128_bitselect(x, y, (a) == (b)))
    #define with_sign(size, x) ((floats)((ints)(size) | ((ints)(x) & INT32_MIN)))
    #define max_bytes wasm_i8x16_max

    /* These two give their first operand if either is NaN. A failed comparison's mask of ones is a NaN too. */
    #define each_min(a, b) F32(pmin, a, b)
    #define each_max(a, b) F32(pmax, a, b)
    static inline floats larger(floats a, floats b) { return (floats)((ints)each_max(a, b) | (b != b)); }
    static inline floats smaller(floats a, floats b) { return (floats)((ints)each_min(a, b) | (b != b)); }

    /* Adding this rounds a number of less than 2^22 to a whole one, and leaves that in the low bits. */
    #define SHIFTER 0x1.8p23f
    static inline ints to_small_int(floats x) { return (ints)(each_max(x, splat(-0x1p22f)) + SHIFTER) - (ints)splat(SHIFTER); }
    static inline floats times_normal_power(floats x, floats power) { return x * (floats)((ints)(power + (SHIFTER + 127)) << 23); }
    static inline floats times_power_of_two(floats x, floats power) { return times_normal_power(x, each_max(power, splat(-127))); }
    static inline floats exponent_of(floats x) { return to_float(((ints)x >> 23) - 127); }

    #define first_bytes(p, n) ((n) == 4 ? wasm_v128_load32_zero(p) : (n) == 8 ? wasm_v128_load64_zero(p) \\
                                        : ({ ints b_ = {0}; memcpy(&b_, p, n); b_; }))
    #define load_f32(p, n) ((floats)first_bytes(p, 4 * (n)))
    #define load_i32(p, n) first_bytes(p, 4 * (n))
    #define load_i16(p, n) ((n) == 4 ? wasm_i32x4_load16x4(p) : wasm_i32x4_extend_low_i16x8(first_bytes(p, 2 * (n))))
    #define load_u8(p, n) wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(first_bytes(p, n)))
    #define load_i8(p, n) wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(first_bytes(p, n)))
    #define load_shorts(p, n) ((n) == 8 ? wasm_i16x8_load8x8(p) : wasm_i16x8_extend_low_i8x16(first_bytes(p, n)))

    static inline void store_bytes(void *p, ints v, int n) {
        if (n == 16) wasm_v128_store(p, v);
        else if (n == 8) wasm_v128_store64_lane(p, v, 0);
        else if (n == 4) wasm_v128_store32_lane(p, v, 0);
        else memcpy(p, &v, n);
    }
    #define store_f32(p, v, n) store_bytes(p, (ints)(v), 4 * (n))
    #define halves wasm_i16x8_narrow_i32x4
    #define store_i16(p, a, n) ({ ints a_ = a; store_bytes(p, halves(a_, a_), 2 * (n)); })
    #define store_i16_x2(p, a, b) wasm_v128_store(p, halves(a, b))
    #define store_some(narrow, p, a, b, n) ({ ints ab_ = halves(a, b); store_bytes(p, narrow(ab_, ab_), n); })
    #define store_u8(p, a, n) ({ ints a_ = a; store_some(wasm_u8x16_narrow_i16x8, p, a_, a_, n); })
    #define store_i8(p, a, n) ({ ints a_ = a; store_some(wasm_i8x16_narrow_i16x8, p, a_, a_, n); })
    #define store_u8_x2(p, a, b) store_some(wasm_u8x16_narrow_i16x8, p, a, b, 8)
    #define store_i8_x2(p, a, b) store_some(wasm_i8x16_narrow_i16x8, p, a, b, 8)
    #define store_u8_x4(p, a, b, c, d) wasm_v128_store(p, wasm_u8x16_narrow_i16x8(halves(a, b), halves(c, d)))
    #define store_i8_x4(p, a, b, c, d) wasm_v128_store(p, wasm_i8x16_narrow_i16x8(halves(a, b), halves(c, d)))

    #define splat_pair(p) wasm_i16x8_extend_low_i8x16(wasm_v128_load16_splat(p))
    #define dot_shorts(sum, inputs, weights) ((sum) + wasm_i32x4_dot_i16x8(inputs, weights))

    /* Four weights for each of four filters, from the first two of each and then the last two. */
    #define load_quads(p) wasm_i16x8_shuffle(wasm_v128_load64_zero(p), wasm_v128_load64_zero((p) + 8), 0, 8, 1, 9, 2, 10, 3, 11)
    /* A comparison with zero would become a shift of bytes, which x86 lacks. */
    #define negatives(weights) wasm_i8x16_lt(weights, wasm_i8x16_abs(weights))
    #define dot_bytes(sum, inputs, magnitudes, negatives) wasm_i32x4_relaxed_dot_i8x16_i7x16_add((inputs) ^ (negatives), magnitudes, sum)
    """
    ctypedef struct floats: pass
    ctypedef struct ints: pass

    floats load(const float*)
    void store(float*, floats)
    floats splat(float)
    floats add(floats, floats)
    floats sub(floats, floats)
    floats mul(floats, floats)
    floats divide(floats, floats)
    floats fused(floats, floats, floats)
    floats each_min(floats, floats)
    floats each_max(floats, floats)
    floats each_sqrt(floats)
    floats each_abs(floats)
    floats each_round(floats)
    floats each_floor(floats)
    floats each_trunc(floats)
    floats times_power_of_two(floats x, floats power)
    floats times_normal_power(floats x, floats power)
    floats exponent_of(floats x)
    floats to_float(ints)
    ints to_int(floats)
    ints to_small_int(floats)

    ints wasm_v128_load(const void*)
    void wasm_v128_store(void*, ints)
    ints wasm_v128_load32_splat(const void*)
    ints wasm_i32x4_splat(int)
    ints wasm_i32x4_add(ints, ints)
    ints wasm_i32x4_sub(ints, ints)
    ints wasm_i32x4_mul(ints, ints)
    ints wasm_i32x4_shr(ints, int)
    ints wasm_i16x8_splat(int)
    ints wasm_i16x8_add(ints, ints)
    ints wasm_i16x8_sub(ints, ints)
    ints wasm_i16x8_mul(ints, ints)
    ints wasm_i16x8_load8x8(const int8_t*)
    ints wasm_i8x16_abs(ints)
    ints load_shorts(const int8_t*, int)

    ints splat_pair(const int8_t*)
    ints dot_shorts(ints, ints, ints)
    ints load_quads(const int8_t*)
    ints negatives(ints)
    ints dot_bytes(ints, ints, ints, ints)
