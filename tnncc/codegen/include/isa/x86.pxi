# What AVX2 and AVX-512 spell alike, after either one's header.

cdef extern from * nogil:
    """
    /* In asm, since gcc spills accumulators around the intrinsics. */
    static inline INTS vpmaddwd(INTS sum, INTS inputs, INTS weights) {
        INTS products;
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(inputs), "v"(weights));
        return sum;
    }

    /* vpmaddubsw saturates each pair of products at 16 bits, so this is only for weights that cannot reach that. */
    static inline INTS vpmaddubsw(INTS sum, INTS inputs, INTS weights) {
        INTS products;
        __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                : "+v"(sum), "=&v"(products) : "v"(inputs), "v"(weights), "v"(MM(set1_epi16)(1)));
        return sum;
    }

    #if defined(__AVX512VNNI__)
    #define VNNI(name) __asm__(name " %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights))
    #elif defined(__AVXVNNI__)  /* without the prefix, the assembler would pick AVX-512's encoding */
    #define VNNI(name) __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(inputs), "x"(weights))
    #endif

    #ifdef VNNI
    static inline INTS vpdpbusd(INTS sum, INTS inputs, INTS weights) { VNNI("vpdpbusd"); return sum; }
    static inline INTS vpdpwssd(INTS sum, INTS inputs, INTS weights) { VNNI("vpdpwssd"); return sum; }
    #else  /* the same sums, slowly, so that these kernels can be tested on a CPU without the instructions */
    static inline INTS vpdpbusd(INTS sum, INTS inputs, INTS weights) {
        sum = vpmaddwd(sum, inputs & MM(set1_epi16)(255), MM(srai_epi16)(MM(slli_epi16)(weights, 8), 8));
        return vpmaddwd(sum, MM(srli_epi16)(inputs, 8), MM(srai_epi16)(weights, 8));
    }
    #define vpdpwssd vpmaddwd
    #endif

    /* The empty asm stops gcc from loading the same weights again for each row of a tile. */
    #define load_once(p) ({ __auto_type w_ = MM(loadu_ps)(p); __asm__("" : "+v"(w_)); w_; })
    #define splat_pair(p) MM(shuffle_epi8)(MM(set1_epi16)(peek(int16_t, p)), MM(set1_epi32)(0x80018000))
    #define splat_quad(p) MM(set1_epi32)(peek(int32_t, p))
    #define splat_two_shorts splat_quad
    #define load_short_pairs load_quads
    #define store_i16_x2(p, a, b) store_shorts(p, two_to_shorts(a, b))
    #define load_f16(p, n) ({ HALVES h_ = {0}; memcpy(&h_, p, 2 * (n)); MM(cvtph_ps)(h_); })
    #define splat_f16(p) MM(set1_ps)(load_f16(p, 1)[0])
    #define store_f16(p, v, n) ({ HALVES h_ = MM(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT); memcpy(p, &h_, 2 * (n)); })
    #define max_bytes MM(max_epu8)
    #define with_sign(size, x) MM(or_ps)(size, MM(and_ps)(x, MM(set1_ps)(-0.0f)))
    #define store_u8_x2(...) store_x2(MM(packus_epi16), __VA_ARGS__)
    #define store_i8_x2(...) store_x2(MM(packs_epi16), __VA_ARGS__)
    #define store_u8_x4(...) store_x4(MM(packus_epi16), __VA_ARGS__)
    #define store_i8_x4(...) store_x4(MM(packs_epi16), __VA_ARGS__)
    """
    floats load_once(const float*)
    floats load_f16(const uint16_t* p, int n)
    floats splat_f16(const uint16_t* p)
    void store_f16(uint16_t* p, floats v, int n)
    ints splat_pair(const uint8_t*)
    ints splat_quad(const uint8_t*)
    ints load_pairs(const int8_t*)
    ints load_quads(const int8_t*)
    ints vpmaddwd(ints, ints, ints)
    ints vpmaddubsw(ints, ints, ints)
    ints vpdpbusd(ints, ints, ints)
    ints vpdpwssd(ints, ints, ints)

    ints load_shorts(const uint8_t*, int)
    void store_shorts(int16_t*, ints)
    ints splat_two_shorts(const int16_t*)
    ints load_short_pairs(const int16_t*)

    ints stack_bytes(ints, const uint8_t*, int)
    ints stack_shorts(ints, const int16_t*, int)
