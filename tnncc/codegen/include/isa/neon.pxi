# NEON, as in ARMv8.0. A count `n` of lanes is always a constant, so the tests on it fold away.

cdef extern from "arm_neon.h" nogil:
    """
    #define load_some(T, p, bytes) ({ T v_ = {0}; memcpy(&v_, p, bytes); v_; })
    #define load_i32(p, n) load_some(int32x4_t, p, 4 * (n))
    #define load_word(p, n) ({ uint32_t w_ = 0; memcpy(&w_, p, n); vdup_n_u32(w_); })
    #define load_u8(p, n) vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(load_word(p, n))))))
    #define load_i8(p, n) vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(load_word(p, n)))))
    #define if_less(a, b, x, y) vbslq_f32(vcltq_f32(a, b), x, y)
    #define if_equal(a, b, x, y) vbslq_f32(vceqq_f32(a, b), x, y)
    #define with_sign(size, x) vbslq_f32(vdupq_n_u32(0x80000000), x, size)
    #define max_bytes(a, b) vreinterpretq_s32_s8(vmaxq_s8(vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b)))
    #define splat_pair(p) vreinterpret_s8_s16(vdup_n_s16(peek(int16_t, p)))

    static inline float32x4_t load_f32(const float *p, int n) {
        return (float32x4_t){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    }

    static inline void store_f32(float *p, float32x4_t v, int n) {
        if (n & 2) vst1_f32(p, vget_low_f32(v));
        if (n & 1) p[n - 1] = v[n - 1];
    }

    /* Multiply steps are volatile, so that they and the loads between them stay in the order that they were written. */
    #define STEP(text, sum, ...) ({ __auto_type s_ = sum; __asm__ volatile(text : "+&w"(s_) : __VA_ARGS__); s_; })

    #define load_lane(p) ({ float32x4_t x_; __asm__("ldr %s0, %1" : "=w"(x_) : "m"(*(const float *)(p))); x_; })
    #define fmla(sum, x, w, lane) STEP("fmla %0.4s, %2.4s, %1.s[%3]", sum, "w"(x), "w"(w), "i"(lane))

    #define splat_pairs(p) vld2q_dup_s16((const int16_t *)(p))
    #define smull(x, w) ({ int16x8_t p_; \\
        __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(p_) : "w"((x).val[0]), "w"(w)); p_; })
    #define smlal2(products, x, w) STEP("smlal2 %0.8h, %1.16b, %2.16b", products, "w"((x).val[1]), "w"(w))
    /* The weights are held to here, or gcc would move the products into their registers. */
    #define sadalp(sum, products, w) STEP("sadalp %0.4s, %1.8h", sum, "w"(products), "w"(w))

    #define load_shorts(p, n) vmovl_s8(load_some(int8x8_t, p, n))
    #define smlal_lane(sum, x, w, lane) STEP("smlal %0.4s, %2.4h, %1.h[%3]", sum, "x"(x), "w"(w), "i"(lane))

    #define halves(a, b) vqmovn_high_s32(vqmovn_s32(a), b)
    #define store_some(narrow, p, ab, n) ({ __auto_type bytes_ = narrow(ab); memcpy(p, &bytes_, n); })
    #define store_u8(p, a, n) store_some(vqmovun_s16, p, halves(a, vdupq_n_s32(0)), n)
    #define store_i8(p, a, n) store_some(vqmovn_s16, p, halves(a, vdupq_n_s32(0)), n)
    #define load_i16(p, n) ({ int16x4_t s_ = {0}; memcpy(&s_, p, 2 * (n)); vmovl_s16(s_); })
    #define store_i16(p, a, n) ({ int16x4_t s_ = vmovn_s32(a); memcpy(p, &s_, 2 * (n)); })
    #define store_i16_x2(p, a, b) vst1q_s16(p, halves(a, b))
    #define store_u8_x2(p, a, b) vst1_u8(p, vqmovun_s16(halves(a, b)))
    #define store_i8_x2(p, a, b) vst1_s8(p, vqmovn_s16(halves(a, b)))
    #define store_u8_x4(p, a, b, c, d) vst1q_u8(p, vqmovun_high_s16(vqmovun_s16(halves(a, b)), halves(c, d)))
    #define store_i8_x4(p, a, b, c, d) vst1q_s8(p, vqmovn_high_s16(vqmovn_s16(halves(a, b)), halves(c, d)))
    """
    ctypedef struct float32x4_t: pass
    ctypedef struct int32x4_t: pass
    ctypedef struct int16x8_t: pass
    ctypedef struct int16x4_t: pass
    ctypedef struct int16x8x2_t: pass
    ctypedef struct int8x8_t: pass
    ctypedef struct int8x16_t: pass

    float32x4_t vld1q_f32(const float*)
    void vst1q_f32(float*, float32x4_t)
    float32x4_t vdupq_n_f32(float)
    float32x4_t vaddq_f32(float32x4_t, float32x4_t)
    float32x4_t vsubq_f32(float32x4_t, float32x4_t)
    float32x4_t vmulq_f32(float32x4_t, float32x4_t)
    float32x4_t vdivq_f32(float32x4_t, float32x4_t)
    float32x4_t vminq_f32(float32x4_t, float32x4_t)
    float32x4_t vmaxq_f32(float32x4_t, float32x4_t)
    float32x4_t vmaxnmq_f32(float32x4_t, float32x4_t)
    float32x4_t vfmaq_f32(float32x4_t, float32x4_t, float32x4_t)
    float32x4_t vsqrtq_f32(float32x4_t)
    float32x4_t vabsq_f32(float32x4_t)
    float32x4_t vrndnq_f32(float32x4_t)
    float32x4_t vrndmq_f32(float32x4_t)
    float32x4_t vrndq_f32(float32x4_t)
    float32x4_t vcvtq_f32_s32(int32x4_t)
    int32x4_t vcvtnq_s32_f32(float32x4_t)
    int32x4_t vdupq_n_s32(int)
    int32x4_t vaddq_s32(int32x4_t, int32x4_t)
    int32x4_t vsubq_s32(int32x4_t, int32x4_t)
    int32x4_t vmulq_s32(int32x4_t, int32x4_t)
    int8x8_t vld1_s8(const int8_t*)
    int16x8_t vmull_s8(int8x8_t, int8x8_t)
    int8x16_t vld1q_s8(const int8_t*)
    int16x8_t vmlal_s8(int16x8_t, int8x8_t, int8x8_t)
    int16x4_t vget_low_s16(int16x8_t)
    int32x4_t vaddw_s16(int32x4_t, int16x4_t)
    int32x4_t vaddw_high_s16(int32x4_t, int16x8_t)
    int32x4_t vshrq_n_s32(int32x4_t, int)
    int16x8_t vdupq_n_s16(int)
    int16x8_t vaddq_s16(int16x8_t, int16x8_t)
    int16x8_t vsubq_s16(int16x8_t, int16x8_t)
    int16x8_t vmulq_s16(int16x8_t, int16x8_t)
    int16x4_t vld1_s16(const int16_t*)
    int16x8_t vld1q_s16(const int16_t*)
    int16x8_t vld1q_dup_s16(const int16_t*)
    void vst1q_s16(int16_t*, int16x8_t)
    int32x4_t vpadalq_s16(int32x4_t, int16x8_t)

    float32x4_t load_lane(const float*)
    float32x4_t fmla(float32x4_t, float32x4_t, float32x4_t, int)
    int16x8x2_t splat_pairs(const int8_t*)
    int16x8_t smull(int16x8x2_t, int8x16_t)
    int16x8_t smlal2(int16x8_t, int16x8x2_t, int8x16_t)
    int32x4_t sadalp(int32x4_t, int16x8_t, int8x16_t)
    int16x8_t load_shorts(const int8_t*, int)
    int32x4_t smlal_lane(int32x4_t, int16x8_t, int16x4_t, int)
    int8x8_t splat_pair(const int8_t*)

ctypedef float32x4_t floats
ctypedef int32x4_t ints
