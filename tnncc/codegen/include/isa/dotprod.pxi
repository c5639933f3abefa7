# The dot product of Armv8.2, and the matrix product of i8mm, on top of neon.pxi.

cdef extern from "arm_neon.h" nogil:
    """
    #define load_quad(p) ((int8x16_t)load_lane(p))
    #define sdot(sum, x, w, lane) STEP("sdot %0.4s, %2.16b, %1.4b[%3]", sum, "w"(x), "w"(w), "i"(lane))

    #define load_two_rows(p, q) vcombine_s8(vld1_s8(p), vld1_s8(q))
    #define smmla(sum, x, w) STEP("smmla %0.4s, %1.16b, %2.16b", sum, "w"(x), "w"(w))
    #define low_halves(a, b) ((int32x4_t)vzip1q_s64((int64x2_t)(a), (int64x2_t)(b)))
    #define high_halves(a, b) ((int32x4_t)vzip2q_s64((int64x2_t)(a), (int64x2_t)(b)))
    """
    int8x16_t load_quad(const int8_t*)
    int32x4_t sdot(int32x4_t, int8x16_t, int8x16_t, int)

    int8x16_t load_two_rows(const int8_t*, const int8_t*)
    int32x4_t smmla(int32x4_t, int8x16_t, int8x16_t)
    int32x4_t low_halves(int32x4_t, int32x4_t)
    int32x4_t high_halves(int32x4_t, int32x4_t)
