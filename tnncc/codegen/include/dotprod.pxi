# The dot product of ARMv8.2, on top of neon.pxi.

cdef extern from "arm_neon.h" nogil:
    """
    /* Four bytes travel as one float, which is how they reach lane 0 of a vector register in a single load. */
    #define load_quad(p) peek(float, p)

    static inline int32x4_t dot_lane(int32x4_t sum, float inputs, int8x16_t weights) {
        __asm__("sdot %0.4s, %2.16b, %1.4b[0]" : "+w"(sum) : "w"(inputs), "w"(weights));
        return sum;
    }
    """
    ctypedef struct int8x16_t: pass

    int8x16_t vld1q_s8(const int8_t*)
    float load_quad(const int8_t*)
    int32x4_t dot_lane(int32x4_t, float, int8x16_t)
