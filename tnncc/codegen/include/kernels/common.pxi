# What every generated module needs, whatever its instruction set.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef extern from * nogil:
    """
    #define prefetch(p) __builtin_prefetch(p, 0, 2)
    #define prefetch_near(p) __builtin_prefetch(p, 0, 3)
    /* Called for each line of a long stream, it fetches the next 32 KiB. It takes their eight pages in turn, because one
       core reads memory half as fast again when several pages are open. */
    #define prefetch_spread(p) ({ uintptr_t a_ = (uintptr_t)(p); \\
        prefetch((const void *)((a_ | 0x7FFF) + 1 + (a_ << 6 & 0x7000) + (a_ >> 3 & 0xFC0))); })

    #define hidden(p) ({ void *p_ = p; __asm__("" : "+r"(p_)); p_; })

    /* An unaligned access that breaks no aliasing rule. */
    #define peek(T, p) ({ T value_; memcpy(&value_, p, sizeof value_); value_; })
    """
    void* hidden(void* p)  # the same address, but the C compiler no longer knows it
    void prefetch(const void* p)
    void prefetch_near(const void* p)
    void prefetch_spread(const void* p)


cdef union FloatBits:
    float value
    uint32_t bits


cdef inline float from_half(uint16_t half) noexcept nogil:
    cdef FloatBits result
    cdef uint32_t size = half & 0x7FFF
    if size < 0x0400:  # subnormal
        result.value = size * <float>5.9604644775390625e-08
    else:
        result.bits = (size << 13) + (0x70000000 if size >= 0x7C00 else 0x38000000)
    result.bits |= <uint32_t>(half & 0x8000) << 16
    return result.value


cdef inline uint16_t to_half(float value) noexcept nogil:
    cdef FloatBits x
    x.value = value
    cdef uint32_t sign = (x.bits >> 16) & 0x8000
    x.bits &= 0x7FFFFFFF
    if x.bits >= 0x47800000:  # too large, infinite or NaN
        return sign | (0x7E00 if x.bits > 0x7F800000 else 0x7C00)
    if x.bits < 0x38800000:  # subnormal: adding 0.5 makes the hardware round at the right bit
        x.value += <float>0.5
        return sign | (x.bits - 0x3F000000)
    return sign | ((x.bits - 0x38000000 + 0xFFF + ((x.bits >> 13) & 1)) >> 13)


cdef inline int64_t truncated(float x) noexcept nogil:
    return <int64_t>x if x == x else 0


cdef inline int64_t int_divide(int64_t a, int64_t b) noexcept nogil:
    return 0 if b == 0 else -a if b == -1 else a // b


cdef inline int64_t int_remainder(int64_t a, int64_t b, bint truncates) noexcept nogil:
    cdef int64_t rest = 0 if b == 0 or b == -1 else a % b
    return rest if truncates or rest == 0 or (rest < 0) == (b < 0) else rest + b


cdef inline Py_ssize_t clamp_index(int64_t index, Py_ssize_t length) noexcept nogil:
    return max(0, min(index + length if index < 0 else index, length - 1))


cdef inline int64_t larger_size(int64_t a, int64_t b) noexcept nogil:
    return a if a > b else b
