# Half precision in Armv8.2, on top of neon.pxi. In memory a half is a uint16_t.

cdef extern from "arm_neon.h" nogil:
    """
    #define load_halves(p, n) load_some(float16x8_t, p, 2 * (n))
    #define store_halves(p, v, n) ({ __auto_type h_ = v; memcpy(p, &h_, 2 * (n)); })
    #define splat_half(p) vdupq_n_f16(peek(float16_t, p))
    #define if_half_less(a, b, x, y) vbslq_f16(vcltq_f16(a, b), x, y)

    #define load_widened(p, n) vcvt_f32_f16(load_some(float16x4_t, p, 2 * (n)))
    #define store_narrowed(p, v, n) store_halves(p, vcvt_f16_f32(v), n)
    #define splat_widened(p) vdupq_n_f32(peek(float16_t, p))
    #define widened(v, part) ((part) ? vcvt_high_f32_f16(v) : vcvt_f32_f16(vget_low_f16(v)))

    #if defined(__clang__)
    #define shuffle_halves __builtin_shufflevector
    #else
    #define shuffle_halves(a, b, ...) __builtin_shuffle(a, b, (uint16x8_t){__VA_ARGS__})
    #endif

    #define load_half_lane(p) ({ float16x8_t x_; __asm__("ldr %h0, %1" : "=w"(x_) : "m"(*(p))); x_; })
    #define fmla_half(sum, x, w, lane) STEP("fmla %0.8h, %2.8h, %1.h[%3]", sum, "x"(x), "w"(w), "i"(lane))
    """
    ctypedef struct float16x8_t: pass

    float16x8_t vdupq_n_f16(float)
    float16x8_t vaddq_f16(float16x8_t, float16x8_t)
    float16x8_t vsubq_f16(float16x8_t, float16x8_t)
    float16x8_t vmulq_f16(float16x8_t, float16x8_t)
    float16x8_t vminq_f16(float16x8_t, float16x8_t)
    float16x8_t vmaxq_f16(float16x8_t, float16x8_t)
    float16x8_t vfmaq_f16(float16x8_t, float16x8_t, float16x8_t)

    float16x8_t load_halves(const uint16_t*, int)
    void store_halves(uint16_t*, float16x8_t, int)
    float16x8_t splat_half(const uint16_t*)
    float16x8_t if_half_less(float16x8_t, float16x8_t, float16x8_t, float16x8_t)
    float16x8_t shuffle_halves(float16x8_t, float16x8_t, ...)
    float32x4_t load_widened(const uint16_t*, int)
    void store_narrowed(uint16_t*, float32x4_t, int)
    float32x4_t splat_widened(const uint16_t*)
    float32x4_t widened(float16x8_t, int)
    float16x8_t load_half_lane(const uint16_t*)
    float16x8_t fmla_half(float16x8_t, float16x8_t, float16x8_t, int)
