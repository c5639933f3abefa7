# Access to a float's exponent through its bits, for instruction sets with no instruction for it.

cdef extern from * nogil:
    """
    #define BITS(x) typedef int32_t bits_ __attribute__((vector_size(sizeof(x))))
    #define times_power_of_two(x, power) ({ __auto_type x_ = x; BITS(x_); \\
        bits_ biased_ = __builtin_convertvector(power, bits_) + 127; \\
        x_ * (__typeof__(x_))((biased_ & (biased_ > 0) & 255) << 23); })
    #define times_normal_power(x, power) ({ __auto_type x_ = x; BITS(x_); \\
        x_ * (__typeof__(x_))((__builtin_convertvector(power, bits_) + 127) << 23); })
    #define exponent_of(x) ({ __auto_type x_ = x; BITS(x_); \\
        __builtin_convertvector(((bits_)x_ >> 23) - 127, __typeof__(x_)); })
    """
    floats times_power_of_two(floats x, floats power)
    floats times_normal_power(floats x, floats power)
    floats exponent_of(floats x)
