# Four lanes in the C compiler's own vector types, for any CPU.

cdef extern from * nogil:
    """
    typedef float floats __attribute__((vector_size(16)));
    typedef int32_t ints __attribute__((vector_size(16)));
    typedef int16_t shorts __attribute__((vector_size(16)));

    #define add(a, b) ((a) + (b))
    #define sub(a, b) ((a) - (b))
    #define mul(a, b) ((a) * (b))
    #define divide(a, b) ((a) / (b))
    #define int_add add
    #define int_sub sub
    #define int_mul mul
    #define load(p) peek(floats, p)
    #define store(p, v) store_f32(p, v, 4)
    #define to_float(v) __builtin_convertvector(v, floats)
    #define to_int(v) __builtin_convertvector(each_round(v), ints)
    #define if_less(a, b, x, y) blend((a) < (b), x, y)
    #define if_equal(a, b, x, y) blend((a) == (b), x, y)
    #define lanes_of(T, p, n) ((T){(p)[0], (n) > 1 ? (p)[1] : 0, (n) > 2 ? (p)[2] : 0, (n) > 3 ? (p)[3] : 0})
    #define load_f32(p, n) lanes_of(floats, p, n)
    #define load_i32(p, n) ({ ints v_ = {0}; memcpy(&v_, p, 4 * (n)); v_; })
    #define load_u8(p, n) lanes_of(ints, p, n)
    #define load_i8 load_u8
    #define load_i16 load_u8

    static inline floats splat(float x) { return (floats){x, x, x, x}; }
    static inline ints int_splat(int32_t x) { return (ints){x, x, x, x}; }
    static inline void store_f32(float *p, floats v, int n) { memcpy(p, &v, 4 * n); }
    static inline floats blend(ints mask, floats x, floats y) { return (floats)((mask & (ints)x) | (~mask & (ints)y)); }
    static inline floats each_min(floats a, floats b) { return blend(a < b, a, b); }
    static inline floats each_max(floats a, floats b) { return blend(a > b, a, b); }
    static inline floats larger(floats a, floats b) { return (floats)((ints)each_max(b, a) | (b != b)); }
    static inline floats smaller(floats a, floats b) { return (floats)((ints)each_min(b, a) | (b != b)); }
    static inline floats each_abs(floats x) { return (floats)((ints)x & INT32_MAX); }
    static inline floats with_sign(floats size, floats x) { return (floats)((ints)size | ((ints)x & INT32_MIN)); }

    static inline floats each_sqrt(floats x) {
        return (floats){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
    }

    /* Adding 2^23 leaves no bits for a fraction, so the addition itself rounds. */
    static inline floats each_round(floats x) {
        floats size = each_abs(x);
        return blend(size < 0x1p23f, with_sign(size + 0x1p23f - 0x1p23f, x), x);
    }
    static inline floats each_floor(floats x) { floats n = each_round(x); return blend(n > x, n - 1, n); }
    static inline floats each_trunc(floats x) { return with_sign(each_floor(each_abs(x)), x); }

    typedef int8_t sixteen_bytes __attribute__((vector_size(16)));
    static inline ints max_bytes(ints a, ints b) {
        return (ints)blend((ints)((sixteen_bytes)a > (sixteen_bytes)b), (floats)a, (floats)b);
    }

    #define store_clamped(p, a, n, low, high) ({ ints q_ = a; \\
        for (int i_ = 0; i_ < (n); i_++) (p)[i_] = q_[i_] < (low) ? (low) : q_[i_] > (high) ? (high) : q_[i_]; })
    #define store_u8(p, a, n) store_clamped(p, a, n, 0, 255)
    #define store_i8(p, a, n) store_clamped(p, a, n, -128, 127)
    #define store_i16(p, a, n) store_clamped(p, a, n, INT16_MIN, INT16_MAX)

    /* The product of two signed bytes fits in 16 bits; each 32-bit lane then holds two, which shifts take apart. */
    typedef int8_t eight_bytes __attribute__((vector_size(8)));
    typedef uint32_t words __attribute__((vector_size(16)));
    #define load_pairs(p) __builtin_convertvector(peek(eight_bytes, p), shorts)
    #define splat_pair(p) ((shorts)int_splat((uint16_t)(p)[0] | (uint32_t)(p)[1] << 16))
    static inline ints dot(ints sum, shorts inputs, shorts weights) {
        ints products = (ints)(inputs * weights);
        return sum + ((ints)((words)products << 16) >> 16) + (products >> 16);
    }
    """
    ctypedef struct floats: pass
    ctypedef struct ints: pass
    ctypedef struct shorts: pass

    floats load(const float*)
    void store(float*, floats)
    floats splat(float)
    floats add(floats, floats)
    floats sub(floats, floats)
    floats mul(floats, floats)
    floats divide(floats, floats)
    floats each_min(floats, floats)
    floats each_max(floats, floats)
    floats each_sqrt(floats)
    floats each_abs(floats)
    floats each_round(floats)
    floats each_floor(floats)
    floats each_trunc(floats)
    floats to_float(ints)
    ints to_int(floats)
    ints int_splat(int)
    ints int_add(ints, ints)
    ints int_sub(ints, ints)
    ints int_mul(ints, ints)

    shorts splat_pair(const int8_t*)
    shorts load_pairs(const int8_t*)
    ints dot(ints, shorts, shorts)
