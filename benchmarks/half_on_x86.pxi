# Arm's half-precision arithmetic, imitated on x86: eight floats, rounded to halves after every operation.

cdef extern from "immintrin.h" nogil:
    """
    #define HALF(x) _mm256_cvtph_ps(_mm256_cvtps_ph(x, 0))
    #define half_splat(x) HALF(_mm256_set1_ps(x))
    #define half_add(a, b) HALF((a) + (b))
    #define half_sub(a, b) HALF((a) - (b))
    #define half_mul(a, b) HALF((a) * (b))
    #define half_fma(a, b, c) HALF(_mm256_fmadd_ps(a, b, c))
    #define half_max _mm256_max_ps
    #define half_min _mm256_min_ps
    #define half_if_less(a, b, x, y) _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
    #define half_shuffle shuffle
    #define half_one(p) _mm256_set1_ps(_cvtsh_ss(*(p)))
    #define half_load(p, n) ({ __m128i h_ = {0}; memcpy(&h_, p, 2 * (n)); _mm256_cvtph_ps(h_); })
    #define half_store(p, v, n) ({ __m128i h_ = _mm256_cvtps_ph(v, 0); memcpy(p, &h_, 2 * (n)); })
    #define widened(v, part) _mm256_extractf128_ps(v, part)
    #define store_narrowed(p, v, n) half_store(p, _mm256_castps128_ps256(v), n)
    """
    ctypedef struct __m256: pass

    __m256 half_splat(float)
    __m256 half_add(__m256, __m256)
    __m256 half_sub(__m256, __m256)
    __m256 half_mul(__m256, __m256)
    __m256 half_fma(__m256, __m256, __m256)
    __m256 half_max(__m256, __m256)
    __m256 half_min(__m256, __m256)
    __m256 half_if_less(__m256, __m256, __m256, __m256)
    __m256 half_shuffle(__m256, __m256, ...)
    __m256 half_one(const uint16_t*)
    __m256 half_load(const uint16_t*, int)
    void half_store(uint16_t*, __m256, int)
    floats widened(__m256, int)
    void store_narrowed(uint16_t*, floats, int)
