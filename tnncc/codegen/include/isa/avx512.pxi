# AVX-512, with or without VNNI. A count `n` of lanes is always a constant, so the masks and tests on it fold away.
# Half a vector is moved without a mask: a load waits for any earlier store whose masked-off lanes it touches.

cdef extern from "immintrin.h" nogil:
    """
    #define MM(name) _mm512_##name
    #define INTS __m512i
    #define HALVES __m256i
    #define first(n) ((__mmask16)((1u << (n)) - 1))
    #define load_f32(p, n) ((n) == 8 ? _mm512_zextps256_ps512(_mm256_loadu_ps(p)) : _mm512_maskz_loadu_ps(first(n), p))
    #define store_f32(p, v, n) \\
        ((n) == 8 ? _mm256_storeu_ps(p, _mm512_castps512_ps256(v)) : _mm512_mask_storeu_ps(p, first(n), v))
    #define load_i32(p, n) ((n) == 16 ? _mm512_loadu_si512(p) : _mm512_maskz_loadu_epi32(first(n), p))
    #define load_bytes(p, n) ((n) == 16 ? _mm_loadu_si128((const __m128i *)(p)) \\
                             : (n) == 8 ? _mm_loadl_epi64((const __m128i *)(p)) : _mm_maskz_loadu_epi8(first(n), p))
    #define load_u8(p, n) _mm512_cvtepu8_epi32(load_bytes(p, n))
    #define load_i8(p, n) _mm512_cvtepi8_epi32(load_bytes(p, n))
    #define if_less(a, b, x, y) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x)
    #define if_equal(a, b, x, y) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), y, x)

    static inline __m512 larger(__m512 a, __m512 b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
    static inline __m512 smaller(__m512 a, __m512 b) { return _mm512_mask_min_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
    #define load_quads(p) _mm512_loadu_si512(p)
    #define load_pairs(p) _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)(p)))

    #define load_shorts(p, n) _mm512_cvtepu8_epi16((n) == 32 ? _mm256_loadu_si256((const __m256i *)(p)) \\
                                                             : _mm256_maskz_loadu_epi8((1ull << (n)) - 1, p))
    #define store_shorts(p, v) _mm512_storeu_si512(p, v)
    #define load_i16(p, n) _mm512_cvtepi16_epi32((n) == 16 ? _mm256_loadu_si256((const __m256i *)(p)) \\
        : (n) == 8 ? _mm256_zextsi128_si256(_mm_loadu_si128((const __m128i *)(p))) : _mm256_maskz_loadu_epi16(first(n), p))
    #define two_to_shorts(a, b) \\
        _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), _mm512_packs_epi32(a, b))
    /* A single lane is stored without a mask. LLVM miscompiles that masked store if it truncates, and writes four bytes. */
    #define store_one(T, p, v) ((void)(*(T *)(p) = (T)_mm_cvtsi128_si32(v)))
    #define store_i16(p, a, n) ((n) == 8 ? _mm_storeu_si128((__m128i *)(p), _mm256_cvtepi32_epi16(_mm512_castsi512_si256(a))) \\
                              : (n) == 1 ? store_one(int16_t, p, _mm512_castsi512_si128(a)) \\
                                         : _mm256_mask_storeu_epi16(p, first(n), _mm512_cvtepi32_epi16(a)))

    /* Each lane's element `k` becomes one of 16 from memory. Those beyond it must meet weights of 0. */
    #define each_lane(times) _mm512_mullo_epi32(_mm512_set1_epi32(times), \\
        _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
    #define stack_bytes(v, p, k) ((k) == 0 ? load_u8(p, 16) : _mm512_mask_shuffle_epi8( \\
        v, 0x1111111111111111ull << (k), _mm512_broadcast_i32x4(load_bytes(p, 16)), each_lane(0x01010101)))
    #define stack_shorts(v, p, k) ((k) == 0 ? load_i16(p, 16) : _mm512_mask_permutexvar_epi16( \\
        v, 0xAAAAAAAA, each_lane(0x10000), _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)(p)))))

    /* Packing saturates, and works within each 128 bits: one permutation puts the channels back in order. */
    #define narrow(pack, ab, cd) _mm512_permutexvar_epi32( \\
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), pack(ab, cd))
    #define store_bytes(p, v, n) ((n) == 16 ? _mm_storeu_si128((__m128i *)(p), v) \\
                                 : (n) == 8 ? _mm_storel_epi64((__m128i *)(p), v) \\
                                 : (n) == 1 ? store_one(uint8_t, p, v) : _mm_mask_storeu_epi8(p, first(n), v))
    #define store_u8(p, a, n) store_bytes(p, _mm512_cvtusepi32_epi8(_mm512_max_epi32(a, _mm512_setzero_si512())), n)
    #define store_i8(p, a, n) store_bytes(p, _mm512_cvtsepi32_epi8(a), n)
    #define store_x2(pack, p, a, b) ({ __m512i ab_ = _mm512_packs_epi32(a, b); \\
        _mm256_storeu_si256((__m256i *)(p), _mm512_castsi512_si256(narrow(pack, ab_, ab_))); })
    #define store_x4(pack, p, a, b, c, d) \\
        _mm512_storeu_si512(p, narrow(pack, _mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d)))
    """
    ctypedef struct __m512: pass
    ctypedef struct __m512i: pass

    __m512 _mm512_loadu_ps(const float*)
    void _mm512_storeu_ps(float*, __m512)
    __m512 _mm512_set1_ps(float)
    __m512 _mm512_add_ps(__m512, __m512)
    __m512 _mm512_sub_ps(__m512, __m512)
    __m512 _mm512_mul_ps(__m512, __m512)
    __m512 _mm512_div_ps(__m512, __m512)
    __m512 _mm512_min_ps(__m512, __m512)
    __m512 _mm512_max_ps(__m512, __m512)
    __m512 _mm512_fmadd_ps(__m512, __m512, __m512)
    __m512 _mm512_sqrt_ps(__m512)
    __m512 _mm512_abs_ps(__m512)
    __m512 _mm512_roundscale_ps(__m512, int)
    __m512 _mm512_scalef_ps(__m512, __m512)
    __m512 _mm512_getexp_ps(__m512)
    __m512 _mm512_reduce_ps(__m512, int)
    __m512 _mm512_cvtepi32_ps(__m512i)
    __m512i _mm512_cvtps_epi32(__m512)
    __m512i _mm512_set1_epi32(int)
    __m512i _mm512_add_epi32(__m512i, __m512i)
    __m512i _mm512_sub_epi32(__m512i, __m512i)
    __m512i _mm512_srai_epi32(__m512i, int)
    __m512i _mm512_mullo_epi32(__m512i, __m512i)
    __m512i _mm512_set1_epi16(int)
    __m512i _mm512_add_epi16(__m512i, __m512i)
    __m512i _mm512_sub_epi16(__m512i, __m512i)
    __m512i _mm512_mullo_epi16(__m512i, __m512i)

ctypedef __m512 floats
ctypedef __m512i ints
