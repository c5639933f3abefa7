# VNNI on 256 bits, on top of avx2.pxi.

cdef extern from "immintrin.h" nogil:
    """
    static inline __m256i vpdpbusd(__m256i sum, __m256i inputs, __m256i weights) {
    #ifdef __AVXVNNI__
        /* Without the prefix, the assembler would pick AVX-512's encoding, which these CPUs lack. */
        __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(inputs), "x"(weights));
        return sum;
    #else
        /* The same sum, slowly, so that these kernels can be tested on a CPU without the instruction. */
        sum = vpmaddwd(sum, inputs & _mm256_set1_epi16(255), _mm256_srai_epi16(_mm256_slli_epi16(weights, 8), 8));
        return vpmaddwd(sum, _mm256_srli_epi16(inputs, 8), _mm256_srai_epi16(weights, 8));
    #endif
    }
    """
    __m256i vpdpbusd(__m256i, __m256i, __m256i)
