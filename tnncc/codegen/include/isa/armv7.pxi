# NEON, as in Armv7. A count `n` of lanes is always a constant, so the tests on it fold away.
# Float arithmetic is spelled with intrinsics: gcc would do C's operators lane by lane, since NEON flushes denormals.

cdef extern from "arm_neon.h" nogil:
    """
    #define load_word(p, n) ({ uint32_t w_ = 0; memcpy(&w_, p, n); vdup_n_u32(w_); })
    #define load_u8(p, n) vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(load_word(p, n))))))
    #define load_i8(p, n) vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(load_word(p, n)))))
    #define if_less(a, b, x, y) vbslq_f32(vcltq_f32(a, b), x, y)
    #define if_equal(a, b, x, y) vbslq_f32(vceqq_f32(a, b), x, y)
    #define with_sign(size, x) vbslq_f32(vdupq_n_u32(0x80000000), x, size)
    #define max_bytes(a, b) vreinterpretq_s32_s8(vmaxq_s8(vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b)))

    static inline float32x4_t load_f32(const float *p, int n) {
        return (float32x4_t){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    }

    static inline int32x4_t load_i32(const int32_t *p, int n) {
        return n == 4 ? vld1q_s32(p) : (int32x4_t){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    }

    static inline void store_f32(float *p, float32x4_t v, int n) {
        if (n & 2) vst1_f32(p, vget_low_f32(v));
        if (n == 1) vst1q_lane_f32(p, v, 0);
        if (n == 3) vst1q_lane_f32(p + 2, v, 2);
    }

    #define halves(a, b) vcombine_s16(vqmovn_s32(a), vqmovn_s32(b))
    #define store_some(narrow, p, a, n) ({ int16x4_t half_ = vqmovn_s32(a); \\
        uint32_t bytes_ = vget_lane_u32((uint32x2_t)narrow(vcombine_s16(half_, half_)), 0); memcpy(p, &bytes_, n); })
    #define store_u8(p, a, n) store_some(vqmovun_s16, p, a, n)
    #define store_i8(p, a, n) store_some(vqmovn_s16, p, a, n)
    #define load_i16(p, n) ({ int16x4_t s_ = {0}; memcpy(&s_, p, 2 * (n)); vmovl_s16(s_); })
    #define store_i16(p, a, n) ({ int16x4_t s_ = vmovn_s32(a); memcpy(p, &s_, 2 * (n)); })
    #define store_i16_x2(p, a, b) vst1q_s16(p, halves(a, b))
    #define store_u8_x2(p, a, b) vst1_u8(p, vqmovun_s16(halves(a, b)))
    #define store_i8_x2(p, a, b) vst1_s8(p, vqmovn_s16(halves(a, b)))
    #define store_u8_x4(p, a, b, c, d) vst1q_u8(p, vcombine_u8(vqmovun_s16(halves(a, b)), vqmovun_s16(halves(c, d))))
    #define store_i8_x4(p, a, b, c, d) vst1q_s8(p, vcombine_s8(vqmovn_s16(halves(a, b)), vqmovn_s16(halves(c, d))))

    static inline float32x4_t number_at_least(float32x4_t x, float32x4_t low) { return if_less(low, x, x, low); }

    /* NEON has only estimates of these two. The scalar unit is exact, and its registers are the lanes of q0 and q1. */
    static inline float32x4_t each_div(float32x4_t a, float32x4_t b) {
        register float32x4_t x __asm__("q0") = a, y __asm__("q1") = b;
        __asm__("vdiv.f32 s0, s0, s4; vdiv.f32 s1, s1, s5; vdiv.f32 s2, s2, s6; vdiv.f32 s3, s3, s7" : "+w"(x) : "w"(y));
        return x;
    }

    static inline float32x4_t each_sqrt(float32x4_t a) {
        register float32x4_t x __asm__("q0") = a;
        __asm__("vsqrt.f32 s0, s0; vsqrt.f32 s1, s1; vsqrt.f32 s2, s2; vsqrt.f32 s3, s3" : "+w"(x));
        return x;
    }

    /* Adding 2^23 leaves no bits for a fraction, so the addition itself rounds. Larger numbers are whole already. */
    static inline float32x4_t nearest_whole(float32x4_t x) {
        float32x4_t limit = vdupq_n_f32(0x1p23f), shift = with_sign(limit, x);
        return vbslq_f32(vcaltq_f32(x, limit), vsubq_f32(vaddq_f32(x, shift), shift), x);
    }

    #define nearest_ints(x) vcvtq_s32_f32(nearest_whole(x))
    static inline float32x4_t each_round(float32x4_t x) { return with_sign(nearest_whole(x), x); }

    static inline float32x4_t each_trunc(float32x4_t x) {
        float32x4_t whole = with_sign(vcvtq_f32_s32(vcvtq_s32_f32(x)), x);
        return vbslq_f32(vcaltq_f32(x, vdupq_n_f32(0x1p23f)), whole, x);
    }

    static inline float32x4_t each_floor(float32x4_t x) {
        float32x4_t whole = each_trunc(x);
        return if_less(x, whole, vsubq_f32(whole, vdupq_n_f32(1)), whole);
    }

    static inline float32x4_t times_power_of_two(float32x4_t x, float32x4_t power) {
        int32x4_t biased = vmaxq_s32(vaddq_s32(vcvtq_s32_f32(power), vdupq_n_s32(127)), vdupq_n_s32(0));
        return vmulq_f32(x, vreinterpretq_f32_s32(vshlq_n_s32(biased, 23)));
    }

    static inline float32x4_t exponent_of(float32x4_t x) {
        return vcvtq_f32_s32(vsubq_s32(vshrq_n_s32(vreinterpretq_s32_f32(x), 23), vdupq_n_s32(127)));
    }

    /* An input in a scalar register is a lane too, so it needs no broadcast, and is loaded at a constant offset. */
    static inline float32x4_t multiply_by_lane(float32x4_t sum, float input, float32x4_t weights) {
        __asm__("vmla.f32 %q0, %q2, %y1" : "+w"(sum) : "t"(input), "w"(weights));
        return sum;
    }

    #define splat_pair(p) vreinterpret_s8_s16(vdup_n_s16(peek(int16_t, p)))

    /* Four inputs for each of four filters, with even and odd apart, as `vld2_s8` leaves the weights. */
    static inline int8x16_t splat_quad(const int8_t *p) {
        int8x16_t quads = vreinterpretq_s8_s32(vdupq_n_s32(peek(int32_t, p)));
        __asm__("vuzp.8 %e0, %f0" : "+w"(quads));  /* in place: gcc's intrinsic costs up to three copies */
        return quads;
    }

    static inline int32x4_t multiply_quads(int32x4_t sum, int8x16_t x, int8x8x2_t w) {
        return vpadalq_s16(sum, vmlal_s8(vmull_s8(vget_low_s8(x), w.val[0]), vget_high_s8(x), w.val[1]));
    }
    """
    ctypedef struct float32x4_t: pass
    ctypedef struct int32x4_t: pass
    ctypedef struct int16x8_t: pass
    ctypedef struct int16x4_t: pass
    ctypedef struct int8x8_t: pass
    ctypedef struct int8x16_t: pass
    ctypedef struct int8x8x2_t: pass

    float32x4_t vld1q_f32(const float*)
    void vst1q_f32(float*, float32x4_t)
    float32x4_t vdupq_n_f32(float)
    float32x4_t vaddq_f32(float32x4_t, float32x4_t)
    float32x4_t vsubq_f32(float32x4_t, float32x4_t)
    float32x4_t vmulq_f32(float32x4_t, float32x4_t)
    float32x4_t vminq_f32(float32x4_t, float32x4_t)
    float32x4_t vmaxq_f32(float32x4_t, float32x4_t)
    float32x4_t vmlaq_f32(float32x4_t, float32x4_t, float32x4_t)
    float32x4_t vabsq_f32(float32x4_t)
    float32x4_t vcvtq_f32_s32(int32x4_t)
    int32x4_t vdupq_n_s32(int)
    int32x4_t vaddq_s32(int32x4_t, int32x4_t)
    int32x4_t vsubq_s32(int32x4_t, int32x4_t)
    int32x4_t vmulq_s32(int32x4_t, int32x4_t)
    int8x8_t vld1_s8(const int8_t*)
    int8x8x2_t vld2_s8(const int8_t*)
    int16x4_t vld1_s16(const int16_t*)
    int16x4_t vld1_dup_s16(const int16_t*)
    int32x4_t vmlal_s16(int32x4_t, int16x4_t, int16x4_t)
    int16x8_t vmull_s8(int8x8_t, int8x8_t)
    int32x4_t vpadalq_s16(int32x4_t, int16x8_t)

    float32x4_t number_at_least(float32x4_t, float32x4_t)
    float32x4_t each_div(float32x4_t, float32x4_t)
    float32x4_t each_sqrt(float32x4_t)
    float32x4_t each_round(float32x4_t)
    float32x4_t each_trunc(float32x4_t)
    float32x4_t each_floor(float32x4_t)
    int32x4_t nearest_ints(float32x4_t)
    float32x4_t times_power_of_two(float32x4_t x, float32x4_t power)
    float32x4_t exponent_of(float32x4_t x)

    float32x4_t multiply_by_lane(float32x4_t, float, float32x4_t)
    int8x8_t splat_pair(const int8_t*)
    int8x16_t splat_quad(const int8_t*)
    int32x4_t multiply_quads(int32x4_t, int8x16_t, int8x8x2_t)

ctypedef float32x4_t floats
ctypedef int32x4_t ints
