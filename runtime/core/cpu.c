/* What differs between processors, whatever the system. */

/* During a pass, denormals are flushed to zero and rounding is to nearest. That is the fast floating-point mode. */
#if defined(__x86_64__)

#include <cpuid.h>

#define FAST_FLOAT_MODE 0x9FC0
static inline uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static inline void relax(void) { __builtin_ia32_pause(); }

enum { EAX, EBX, ECX, EDX };
/* The bits of XCR0 which say that the system saves these registers. */
enum { XMM_STATE = 0x02, YMM_STATE = 0x06, ZMM_STATE = 0xE6, TILE_STATE = 0x60000 };

static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, state;
} X86_FEATURES[] = {
    {"sse4a", 0x80000001, 0, ECX, 6, XMM_STATE},
    {"fma", 1, 0, ECX, 12, YMM_STATE},
    {"f16c", 1, 0, ECX, 29, YMM_STATE},
    {"avx2", 7, 0, EBX, 5, YMM_STATE},
    {"avx_vnni", 7, 1, EAX, 4, YMM_STATE},
    {"avx512f", 7, 0, EBX, 16, ZMM_STATE},
    {"avx512dq", 7, 0, EBX, 17, ZMM_STATE},
    {"avx512bw", 7, 0, EBX, 30, ZMM_STATE},
    {"avx512vl", 7, 0, EBX, 31, ZMM_STATE},
    {"avx512_vnni", 7, 0, ECX, 11, ZMM_STATE},
    {"avx512_bf16", 7, 1, EAX, 5, ZMM_STATE},
    {"amx_bf16", 7, 0, EDX, 22, TILE_STATE},
    {"amx_tile", 7, 0, EDX, 24, TILE_STATE},
    {"amx_int8", 7, 0, EDX, 25, TILE_STATE},
};

static bool cpuid_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) && words[word] >> bit & 1;
}

static bool system_saves(unsigned state) {
    const unsigned osxsave = 27;
    unsigned saved, high;
    if (!cpuid_bit(1, 0, ECX, osxsave)) return false;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & state) == state;
}

static bool x86_has(const char *feature) {
    for (size_t i = 0; i < sizeof X86_FEATURES / sizeof *X86_FEATURES; i++) {
        if (strcmp(X86_FEATURES[i].name, feature)) continue;
        return system_saves(X86_FEATURES[i].state) &&
               cpuid_bit(X86_FEATURES[i].leaf, X86_FEATURES[i].subleaf, X86_FEATURES[i].word, X86_FEATURES[i].bit);
    }
    return false;
}

#elif defined(__aarch64__)

#define FAST_FLOAT_MODE (1 << 24)
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
static inline void relax(void) { __asm__ volatile("yield"); }

#elif defined(__arm__)

#define FAST_FLOAT_MODE (1 << 24)
static inline uint64_t float_mode(void) {
    uint32_t mode;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode) : "memory"); }
static inline void relax(void) { __asm__ volatile("yield"); }

#elif defined(__wasm__) /* which has neither a mode nor a hint */

#define FAST_FLOAT_MODE 0
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) {}
static inline void relax(void) {}

#else
#error "tnncc's runtime does not know this processor"
#endif
