# AVX2 with FMA. A count `n` of lanes is always a constant, so the masks and tests on it fold away.

cdef extern from "immintrin.h" nogil:
    """
    #define MM(name) _mm256_##name
    #define INTS __m256i
    #define HALVES __m128i
    #define first(n) _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    #define load_f32(p, n) _mm256_maskload_ps(p, first(n))
    #define load_i32(p, n) ((n) == 8 ? _mm256_loadu_si256((const __m256i *)(p)) : _mm256_maskload_epi32(p, first(n)))
    #define load_bytes(p, n) ((n) == 8 ? _mm_loadl_epi64((const __m128i *)(p)) \\
                                       : ({ int64_t b_ = 0; memcpy(&b_, p, n); _mm_cvtsi64_si128(b_); }))
    #define load_u8(p, n) _mm256_cvtepu8_epi32(load_bytes(p, n))
    #define load_i8(p, n) _mm256_cvtepi8_epi32(load_bytes(p, n))
    #define if_less(a, b, x, y) _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
    #define if_equal(a, b, x, y) _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_EQ_OQ))

    /* A failed comparison's mask of ones is a NaN too. */
    static inline __m256 larger(__m256 a, __m256 b) { return _mm256_or_ps(_mm256_max_ps(b, a), _mm256_cmp_ps(b, b, _CMP_UNORD_Q)); }
    static inline __m256 smaller(__m256 a, __m256 b) { return _mm256_or_ps(_mm256_min_ps(b, a), _mm256_cmp_ps(b, b, _CMP_UNORD_Q)); }

    /* Plain stores of 4, 2 and 1 lanes: a masked store takes a dozen cycles on AMD. */
    static inline void store_f32(float *p, __m256 v, int n) {
        __m128 rest = _mm256_castps256_ps128(v);
        if (n & 4) { _mm_storeu_ps(p, rest); rest = _mm256_extractf128_ps(v, 1); p += 4; }
        if (n & 2) { memcpy(p, &rest, 8); rest = _mm_movehl_ps(rest, rest); p += 2; }
        if (n & 1) _mm_store_ss(p, rest);
    }
    #define load_pairs(p) _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)(p)))
    #define load_quads(p) _mm256_loadu_si256((const __m256i *)(p))

    #define load_shorts(p, n) ({ __m128i b_ = {0}; memcpy(&b_, p, n); _mm256_cvtepu8_epi16(b_); })
    #define store_shorts(p, v) _mm256_storeu_si256((__m256i *)(p), v)
    #define load_i16(p, n) ({ __m128i s_ = {0}; memcpy(&s_, p, 2 * (n)); _mm256_cvtepi16_epi32(s_); })
    #define two_to_shorts(a, b) _mm256_permute4x64_epi64(_mm256_packs_epi32(a, b), 0xD8)
    #define store_i16(p, a, n) ({ __m256i a_ = a; \\
        __m128i s_ = _mm256_castsi256_si128(two_to_shorts(a_, a_)); memcpy(p, &s_, 2 * (n)); })

    /* Each lane's element `k` becomes one of 8 from memory. */
    #define stacked(v, lanes, bits) _mm256_or_si256(v, _mm256_slli_epi32(lanes, bits))
    #define stack_bytes(v, p, k) stacked(v, load_u8(p, 8), 8 * (k))
    #define stack_shorts(v, p, k) stacked(v, _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(p))), 16 * (k))

    /* Packing saturates, and works within each 128 bits: one permutation puts the channels back in order. */
    #define narrow(pack, ab, cd) _mm256_permutevar8x32_epi32(pack(ab, cd), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
    #define store_some(pack, p, a, b, n) ({ __m256i ab_ = _mm256_packs_epi32(a, b); \\
        __m128i bytes_ = _mm256_castsi256_si128(narrow(pack, ab_, ab_)); memcpy(p, &bytes_, n); })
    #define store_x2(pack, p, a, b) store_some(pack, p, a, b, 16)
    #define store_x4(pack, p, a, b, c, d) \\
        _mm256_storeu_si256((__m256i *)(p), narrow(pack, _mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)))
    #define store_u8(p, a, n) store_some(_mm256_packus_epi16, p, a, _mm256_setzero_si256(), n)
    #define store_i8(p, a, n) store_some(_mm256_packs_epi16, p, a, _mm256_setzero_si256(), n)
    """
    ctypedef struct __m256: pass
    ctypedef struct __m256i: pass

    __m256 _mm256_loadu_ps(const float*)
    void _mm256_storeu_ps(float*, __m256)
    __m256 _mm256_set1_ps(float)
    __m256 _mm256_add_ps(__m256, __m256)
    __m256 _mm256_sub_ps(__m256, __m256)
    __m256 _mm256_mul_ps(__m256, __m256)
    __m256 _mm256_div_ps(__m256, __m256)
    __m256 _mm256_min_ps(__m256, __m256)
    __m256 _mm256_max_ps(__m256, __m256)
    __m256 _mm256_fmadd_ps(__m256, __m256, __m256)
    __m256 _mm256_sqrt_ps(__m256)
    __m256 _mm256_andnot_ps(__m256, __m256)
    __m256 _mm256_round_ps(__m256, int)
    __m256 _mm256_cvtepi32_ps(__m256i)
    __m256i _mm256_cvtps_epi32(__m256)
    __m256i _mm256_set1_epi32(int)
    __m256i _mm256_add_epi32(__m256i, __m256i)
    __m256i _mm256_sub_epi32(__m256i, __m256i)
    __m256i _mm256_mullo_epi32(__m256i, __m256i)
    __m256i _mm256_srai_epi32(__m256i, int)
    __m256i _mm256_set1_epi16(int)
    __m256i _mm256_add_epi16(__m256i, __m256i)
    __m256i _mm256_sub_epi16(__m256i, __m256i)
    __m256i _mm256_mullo_epi16(__m256i, __m256i)

ctypedef __m256 floats
ctypedef __m256i ints
