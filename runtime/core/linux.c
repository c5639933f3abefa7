/* `system.h` for Linux and Android. Threads, the clock and memory come from `posix.c`.
 *
 * It avoids two families of functions. Newer glibc headers rename scanf and strtol, so a static library that used them
 * would not link with an older glibc. And in a 32-bit process, stat fails on a file that is dated after 2038.
 */

#define HAS_LINUX_PARTS
#include "posix.c"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

/* CPU features. An emulator shows the host's /proc/cpuinfo, but it gets CPUID and the auxiliary vector right. */

#if defined(__x86_64__)
/* A process must ask before it touches AMX's registers. Its threads and its forks then may too. Linux refuses if a
 * thread has a signal stack that is too small to save them on, and before 5.16 it does not know the request. */
static bool may_use_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static bool cpu_has(const char *feature) { return x86_has(feature) && (strcmp(feature, "amx_tile") || may_use_tiles()); }
#else
static const struct {
    const char *name;
    unsigned long entry, bit;
} ARM_FEATURES[] = {
#if defined(__aarch64__)
    {"asimd", AT_HWCAP, 1},
    {"asimdhp", AT_HWCAP, 10},
    {"asimddp", AT_HWCAP, 20},
    {"i8mm", AT_HWCAP2, 13},
#else
    {"neon", AT_HWCAP, 12},
#endif
};

static bool cpu_has(const char *feature) {
    for (size_t i = 0; i < sizeof ARM_FEATURES / sizeof *ARM_FEATURES; i++)
        if (!strcmp(ARM_FEATURES[i].name, feature)) return getauxval(ARM_FEATURES[i].entry) >> ARM_FEATURES[i].bit & 1;
    return false;
}
#endif

/* The number of CPUs */

/* A file that cannot be read counts as empty. */
static char *read_text(const char *path, char *text, size_t room) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, room - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

/* The first or second number in a cgroup's file. It is 0 where there is none, as for "max" or -1. */
static int64_t cgroup_number(const char *mount, const char *group, const char *name, int place) {
    char path[PATH_MAX], text[64];
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    const char *digit = read_text(path, text, sizeof text);
    if (place) digit += strcspn(digit, " ");
    int64_t number = 0;
    for (digit += *digit == ' '; *digit >= '0' && *digit <= '9'; digit++) number = 10 * number + (*digit - '0');
    return number;
}

/* `cpus`, or fewer if a group or one above it has a quota. A folder has the files of version 2, or those of version 1. */
static int within_group(int cpus, const char *mount, const char *group) {
    char ancestor[PATH_MAX];
    snprintf(ancestor, sizeof ancestor, "%s", group);
    while (true) {
        int64_t quota = cgroup_number(mount, ancestor, "cpu.max", 0), period = cgroup_number(mount, ancestor, "cpu.max", 1);
        if (!period) {
            quota = cgroup_number(mount, ancestor, "cpu.cfs_quota_us", 0);
            period = cgroup_number(mount, ancestor, "cpu.cfs_period_us", 0);
        }
        if (quota && period && quota / period < cpus) cpus = (int)(quota / period);
        char *slash = strrchr(ancestor, '/');
        if (!slash) return cpus;
        *slash = 0;
    }
}

/* `cpus`, or fewer under the groups that a file such as /proc/self/cgroup lists, in lines of "id:controllers:group". */
static int within_quotas(int cpus, const char *membership, const char *root) {
    char text[8192], mount[PATH_MAX], listed[256], *rest;
    for (char *line = strtok_r(read_text(membership, text, sizeof text), "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = 0;
        snprintf(listed, sizeof listed, ",%s,", controllers);
        if (*controllers && !strstr(listed, ",cpu,")) continue; /* version 2 lists no controllers */
        /* A version 1 mount is named after its controllers, though not always in the listed order. */
        const char *const folders[] = {controllers, "cpu", "cpu,cpuacct"};
        for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
            snprintf(mount, sizeof mount, "%s/%s", root, folders[i]);
            cpus = within_group(cpus, mount, group);
        }
    }
    return cpus > 1 ? cpus : 1;
}

static int usable_cpus(void) {
    cpu_set_t mask;
    const int cpus = sched_getaffinity(0, sizeof mask, &mask) ? (int)sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&mask);
    return within_quotas(cpus, "/proc/self/cgroup", "/sys/fs/cgroup");
}

/* Waiting */

enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE }; /* musl has no header for them */

static void sleep_on(uint32_t *word, uint32_t seen) { syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, 0, 0, 0); }
static void wake_all(uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, 0, 0, 0); }
