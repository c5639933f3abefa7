# The helpers that each instruction set's header defines in its own way, for its `floats` and `ints`.
# They touch only the first `n` elements of memory, and byte stores saturate.

cdef extern from * nogil:
    """
    #define lane(v, i) ((v)[i])
    #define store_i32(p, v, n) ({ __auto_type s_ = v; memcpy(p, &s_, 4 * (n)); })

    /* Picks lanes from two vectors, numbered as one. */
    #if defined(__clang__)
    #define shuffle(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
    #define shuffle(a, b, ...) \
        __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(sizeof(a))))){__VA_ARGS__})
    #endif
    """
    float lane(floats v, int i)
    floats shuffle(floats a, floats b, ...)
    void store_i32(int32_t* p, ints v, int n)
    ints max_bytes(ints a, ints b)  # of the signedness that the dot product takes

    floats load_f32(const float* p, int n)
    void store_f32(float* p, floats v, int n)
    ints load_i32(const int32_t* p, int n)
    ints load_u8(const uint8_t* p, int n)
    ints load_i8(const int8_t* p, int n)
    ints load_i16(const int16_t* p, int n)
    void store_i16(int16_t* p, ints a, int n)  # of numbers that fit
    void store_i16_x2(int16_t* p, ints a, ints b)
    void store_u8(uint8_t* p, ints a, int n)
    void store_i8(int8_t* p, ints a, int n)
    void store_u8_x2(uint8_t* p, ints a, ints b)
    void store_i8_x2(int8_t* p, ints a, ints b)
    void store_u8_x4(uint8_t* p, ints a, ints b, ints c, ints d)
    void store_i8_x4(int8_t* p, ints a, ints b, ints c, ints d)
    floats larger(floats a, floats b)  # NaN if either is
    floats smaller(floats a, floats b)
    floats if_less(floats a, floats b, floats then, floats otherwise)
    floats if_equal(floats a, floats b, floats then, floats otherwise)
    floats with_sign(floats size, floats x)
