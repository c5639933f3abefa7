# SplitMix64. Its state only counts, so any number of a stream can be computed directly.

cdef inline uint64_t splitmix(uint64_t state, uint64_t steps) noexcept nogil:
    cdef uint64_t x = state + (steps + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31


cdef inline float uniform(uint64_t stream, uint64_t place) noexcept nogil:
    return (<float><int32_t>(splitmix(stream, place) >> 41) + <float>0.5) * <float>1.1920928955078125e-07
