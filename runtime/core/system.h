/* All that the core asks of an operating system. `linux.c` is its one implementation. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Features go by the names that Linux gives them in /proc/cpuinfo. One that the system will not let us use is lacking. */
static bool cpu_has(const char *feature);
/* Those in the affinity mask, or fewer under a container's quota. */
static int usable_cpus(void);

static int64_t nanoseconds(void);
/* Sleeps until it is woken, unless `*word` is no longer `seen`. It may also return for no reason. */
static void sleep_on(uint32_t *word, uint32_t seen);
static void wake_all(uint32_t *word);

/* These two return memory that is aligned to a page, or else null with errno set. A forked child gets its own copy. */
static void *map_zeros(size_t bytes);
/* Maps the first `bytes` of a file, read-only. `length` gets the file's own size, which may be less. */
static void *map_file(const char *path, size_t bytes, int64_t *length);
static void unmap(void *memory, size_t bytes);

#endif
