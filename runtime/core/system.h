/* All that the core asks of an operating system. `linux.c`, `posix.c`, `windows.c` and `wasm.c` implement it. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Features go by the names that Linux gives them in /proc/cpuinfo. One that the system will not let us use is lacking. */
static bool cpu_has(const char *feature);
/* Those that the system lets this process use. */
static int usable_cpus(void);

static int64_t process_id(void);
static int64_t nanoseconds(void);

typedef struct {
    void (*run)(void *argument);
    void *argument;
    void *handle; /* the system's */
} SystemThread;

/* False if the system has no thread to give. `*thread` must stay where it is until it is joined. */
static bool start_thread(SystemThread *thread);
static void join_thread(SystemThread *thread);

/* Sleeps until it is woken, unless `*word` is no longer `seen`. It may also return for no reason. */
static void sleep_on(uint32_t *word, uint32_t seen);
static void wake_all(uint32_t *word);

/* For a system that has no futex. Words that share a queue only wake each other's sleepers for nothing. */
enum { WAIT_QUEUES = 61 };
static inline int wait_queue_of(const uint32_t *word) { return (int)((uintptr_t)word % WAIT_QUEUES); }

/* These two return memory that is aligned to a page, or else null with errno set. A forked child gets its own copy. */
static void *map_zeros(size_t bytes);
/* Maps the first `bytes` of a file, read-only. `length` gets the file's own size, which may be less.
 * The path is as the system has it, which on Windows may also be UTF-8. */
static void *map_file(const char *path, size_t bytes, int64_t *length);
static void unmap(void *memory, size_t bytes);

#endif
