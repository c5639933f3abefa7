# bfloat16, the upper half of a float32. It is only stored and multiplied: registers hold float32, or pairs to multiply.

cdef extern from * nogil:
    """
    typedef __typeof__(MM(setzero_ps)()) wide_floats;
    typedef uint32_t wide_bits __attribute__((vector_size(sizeof(wide_floats))));
    typedef uint16_t narrow_bits __attribute__((vector_size(sizeof(wide_floats) / 2)));
    typedef long long narrow_register __attribute__((vector_size(sizeof(narrow_bits))));

    #define widened_bits(h) ((wide_bits)MM(cvtepu16_epi32)((narrow_register)(h)))
    #define load_bf16(p, n) ({ narrow_register h_ = {0}; memcpy(&h_, p, 2 * (n)); (wide_floats)(widened_bits(h_) << 16); })
    #define store_bf16(p, v, n) ({ narrow_bits h_ = to_bf16(v); memcpy(p, &h_, 2 * (n)); })
    #define splat_bf16(p) ((wide_floats)MM(set1_epi32)((uint32_t)*(p) << 16))
    #define splat_bf16_pair(p) ((wide_floats)splat_quad(p))
    #define splat_bf16_alone(p) ((wide_floats)((wide_bits)splat_quad(p) & 0xFFFF))
    #define load_bf16_pairs(p) load_once((const float *)(p))

    #if defined(__AVX512BF16__)
    #define to_bf16(v) ((narrow_bits)_mm512_cvtneps_pbh(v))
    #define bf16_pairs(a, b) ((wide_floats)_mm512_permutexvar_epi16( \\
        _mm512_add_epi32(each_lane(0x10001), _mm512_set1_epi32(16 << 16)), (__m512i)_mm512_cvtne2ps_pbh(b, a)))
    static inline wide_floats vdpbf16ps(wide_floats sum, wide_floats inputs, wide_floats weights) {
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
    }
    #else  /* the same, slowly, so that these kernels can be tested on a CPU without the instructions */
    static inline narrow_bits to_bf16(wide_floats v) {
        wide_bits bits = (wide_bits)v, rounded = bits + 0x7FFF + (bits >> 16 & 1);
        return __builtin_convertvector((rounded | (wide_bits)(v != v)) >> 16, narrow_bits);
    }
    #define bf16_pairs(a, b) ((wide_floats)(widened_bits(to_bf16(a)) | widened_bits(to_bf16(b)) << 16))
    static inline wide_floats vdpbf16ps(wide_floats sum, wide_floats inputs, wide_floats weights) {
        wide_bits x = (wide_bits)inputs, w = (wide_bits)weights;
        sum = MM(fmadd_ps)((wide_floats)(x & 0xFFFF0000), (wide_floats)(w & 0xFFFF0000), sum);
        return MM(fmadd_ps)((wide_floats)(x << 16), (wide_floats)(w << 16), sum);
    }
    #endif
    """
    floats load_bf16(const uint16_t* p, int n)
    void store_bf16(uint16_t* p, floats v, int n)
    floats splat_bf16(const uint16_t* p)
    floats splat_bf16_pair(const uint16_t* p)
    floats splat_bf16_alone(const uint16_t* p)
    floats load_bf16_pairs(const uint16_t* p)
    floats bf16_pairs(floats first, floats second)
    floats vdpbf16ps(floats sum, floats inputs, floats weights)
