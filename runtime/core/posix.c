/* `system.h` for macOS, iOS and any other POSIX system. Linux takes the first half, and has a better second half. */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int64_t process_id(void) { return getpid(); }

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Threads */

_Static_assert(sizeof(pthread_t) <= sizeof(void *), "a thread's handle must fit in SystemThread");

static void *run_thread(void *thread) {
    ((SystemThread *)thread)->run(((SystemThread *)thread)->argument);
    return NULL;
}

static bool start_thread(SystemThread *thread) {
    sigset_t all, before; /* signals are for the program's own threads */
    pthread_t handle;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = !pthread_create(&handle, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) thread->handle = (void *)handle;
    return has_started;
}

static void join_thread(SystemThread *thread) { pthread_join((pthread_t)thread->handle, NULL); }

/* Memory */

static void *map(size_t bytes, int protection, int flags, int file) {
    void *memory = mmap(NULL, bytes, protection, flags, file, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE); /* only a preference, so it may fail */
#endif
    return memory;
}

static void *map_zeros(size_t bytes) { return map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

static void *map_file(const char *path, size_t bytes, int64_t *length) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return NULL;
    char first; /* reading it fails with the right cause for a folder or a pipe */
    const bool is_readable = pread(file, &first, 1, 0) >= 0 && (*length = lseek(file, 0, SEEK_END)) >= 0;
    void *memory = is_readable ? map(bytes, PROT_READ, MAP_PRIVATE, file) : NULL;
    const int cause = errno;
    close(file);
    errno = cause;
    return memory;
}

static void unmap(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes);
}

#ifndef HAS_LINUX_PARTS

/* CPUs */

#if defined(__x86_64__)
static bool cpu_has(const char *feature) { return x86_has(feature) && strcmp(feature, "amx_tile"); }
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static const struct {
    const char *name, *key;
} ARM_FEATURES[] = {
    {"asimdhp", "hw.optional.arm.FEAT_FP16"},
    {"asimddp", "hw.optional.arm.FEAT_DotProd"},
    {"i8mm", "hw.optional.arm.FEAT_I8MM"},
};

static bool cpu_has(const char *feature) {
    for (size_t i = 0; i < sizeof ARM_FEATURES / sizeof *ARM_FEATURES; i++) {
        if (strcmp(ARM_FEATURES[i].name, feature)) continue;
        int value = 0;
        size_t bytes = sizeof value;
        return !sysctlbyname(ARM_FEATURES[i].key, &value, &bytes, NULL, 0) && value;
    }
    return !strcmp(feature, "asimd");
}
#else
static bool cpu_has(const char *feature) { return !strcmp(feature, "asimd"); }
#endif

static int usable_cpus(void) {
    const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    return cpus > 1 ? (int)cpus : 1;
}

/* Waiting. POSIX has no futex, so each word's address picks one of a few condition variables. */

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} wait_queues[WAIT_QUEUES];

static void reset_wait_queues(void) {
    for (int i = 0; i < WAIT_QUEUES; i++) {
        pthread_mutex_init(&wait_queues[i].lock, NULL);
        pthread_cond_init(&wait_queues[i].changed, NULL);
    }
}

/* A forked child resets them, since it lacks the threads that held a lock or were waiting. */
static void make_wait_queues(void) {
    reset_wait_queues();
    pthread_atfork(NULL, NULL, reset_wait_queues);
}

static int ready_wait_queue(const uint32_t *word) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_wait_queues);
    return wait_queue_of(word);
}

static void sleep_on(uint32_t *word, uint32_t seen) {
    const int i = ready_wait_queue(word);
    pthread_mutex_lock(&wait_queues[i].lock);
    if (__atomic_load_n(word, __ATOMIC_SEQ_CST) == seen) pthread_cond_wait(&wait_queues[i].changed, &wait_queues[i].lock);
    pthread_mutex_unlock(&wait_queues[i].lock);
}

static void wake_all(uint32_t *word) {
    const int i = ready_wait_queue(word);
    pthread_mutex_lock(&wait_queues[i].lock);
    pthread_cond_broadcast(&wait_queues[i].changed);
    pthread_mutex_unlock(&wait_queues[i].lock);
}

#endif
