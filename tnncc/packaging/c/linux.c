/* All that is particular to Linux. */

#define _GNU_SOURCE
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX, YMM = 0x06, ZMM = 0xE6, OSXSAVE = 27 };

static const struct { const char *name; unsigned leaf, subleaf, word, bit, registers; } FEATURES[] = {
    {"fma", 1, 0, ECX, 12, YMM},      {"avx2", 7, 0, EBX, 5, YMM},          {"avx_vnni", 7, 1, EAX, 4, YMM},
    {"avx512f", 7, 0, EBX, 16, ZMM},  {"avx512dq", 7, 0, EBX, 17, ZMM},     {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM}, {"avx512_vnni", 7, 0, ECX, 11, ZMM}, {"avx512_bf16", 7, 1, EAX, 5, ZMM},
};

static bool cpuid_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned r[4];
    return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3) && r[word] >> bit & 1;
}

static bool is_present(size_t i) {
    unsigned saved, high; /* the registers that the kernel saves */
    if (!cpuid_bit(1, 0, ECX, OSXSAVE)) return false;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & FEATURES[i].registers) == FEATURES[i].registers &&
           cpuid_bit(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word, FEATURES[i].bit);
}
#else
static const struct { const char *name; unsigned long entry, bit; } FEATURES[] = {
#ifdef __aarch64__
    {"asimd", AT_HWCAP, 1}, {"asimdhp", AT_HWCAP, 10}, {"asimddp", AT_HWCAP, 20}, {"i8mm", AT_HWCAP2, 13},
#else
    {"neon", AT_HWCAP, 12},
#endif
};

static bool is_present(size_t i) { return getauxval(FEATURES[i].entry) >> FEATURES[i].bit & 1; }
#endif

bool cpu_has(const char *feature) {
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (!strcmp(FEATURES[i].name, feature)) return is_present(i);
    return false;
}

/* Those in the affinity mask, or fewer under a container's quota. */
int usable_cpus(void) {
    cpu_set_t set;
    long cpus = sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set), quota, period;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (file) {
        if (fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0 && quota / period < cpus) cpus = quota / period;
        fclose(file);
    }
    return cpus > 1 ? (int)cpus : 1;
}

static void *map(size_t bytes, int protection, int flags, int file) {
    void *memory = mmap(NULL, bytes ? bytes : 1, protection, MAP_PRIVATE | flags, file, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, bytes, MADV_HUGEPAGE); /* a wish */
    return memory;
}

void *map_zeros(size_t bytes) { return map(bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1); }

void *map_file(const char *path, size_t *bytes) {
    struct stat status;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return NULL;
    void *memory = fstat(file, &status) ? NULL : map(*bytes = (size_t)status.st_size, PROT_READ, 0, file);
    int cause = !memory && errno == ENODEV && S_ISDIR(status.st_mode) ? EISDIR : errno;
    close(file);
    errno = cause;
    return memory;
}

void unmap(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes ? bytes : 1);
}
