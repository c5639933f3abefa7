/* `system.h` for Windows. It needs only KERNEL32 and the C runtime. */

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOMINMAX
#define NOUSER
#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

static int64_t process_id(void) { return GetCurrentProcessId(); }

static int64_t nanoseconds(void) {
    const int64_t billion = 1000000000;
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * billion + ticks.QuadPart % rate.QuadPart * billion / rate.QuadPart;
}

/* CPUs */

#if defined(__x86_64__)
static bool cpu_has(const char *feature) { return x86_has(feature) && strcmp(feature, "amx_tile"); }
#else
static bool cpu_has(const char *feature) {
    enum { DOT_PRODUCT = 43, INT8_MATRICES = 66 };
    /* Older versions cannot be asked about half precision. Each of their CPUs that has the dot product has that too. */
    if (!strcmp(feature, "asimddp") || !strcmp(feature, "asimdhp")) return IsProcessorFeaturePresent(DOT_PRODUCT);
    if (!strcmp(feature, "i8mm")) return IsProcessorFeaturePresent(INT8_MATRICES);
    return !strcmp(feature, "asimd");
}
#endif

/* The mask is for one group of up to 64 CPUs. It is empty if the process has threads in several groups. */
static int usable_cpus(void) {
    DWORD_PTR own = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return own ? __builtin_popcountll(own) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

/* Threads */

static unsigned __stdcall run_thread(void *thread) {
    ((SystemThread *)thread)->run(((SystemThread *)thread)->argument);
    return 0;
}

static bool start_thread(SystemThread *thread) {
    thread->handle = (void *)_beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
    return thread->handle;
}

static void join_thread(SystemThread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

/* Waiting. WaitOnAddress would make every program that links the static library name another library too. */

static struct { /* both start as zeros */
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} wait_queues[WAIT_QUEUES];

static void sleep_on(uint32_t *word, uint32_t seen) {
    const int i = wait_queue_of(word);
    AcquireSRWLockExclusive(&wait_queues[i].lock);
    if (__atomic_load_n(word, __ATOMIC_SEQ_CST) == seen)
        SleepConditionVariableSRW(&wait_queues[i].changed, &wait_queues[i].lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&wait_queues[i].lock);
}

static void wake_all(uint32_t *word) {
    const int i = wait_queue_of(word);
    AcquireSRWLockExclusive(&wait_queues[i].lock);
    WakeAllConditionVariable(&wait_queues[i].changed);
    ReleaseSRWLockExclusive(&wait_queues[i].lock);
}

/* Memory. Zeros are a view too, of the paging file, so that one function unmaps both kinds. */

static void *map(HANDLE file, uint64_t bytes, DWORD protection, DWORD access) {
    const HANDLE mapping = CreateFileMappingW(file, NULL, protection, (DWORD)(bytes >> 32), (DWORD)bytes, NULL);
    void *memory = mapping ? MapViewOfFile(mapping, access, 0, 0, 0) : NULL;
    if (mapping) CloseHandle(mapping);
    if (!memory) errno = ENOMEM;
    return memory;
}

static void *map_zeros(size_t bytes) { return map(INVALID_HANDLE_VALUE, bytes, PAGE_READWRITE, FILE_MAP_WRITE); }

static int open_to_read(const char *path) {
    const int flags = _O_RDONLY | _O_BINARY | _O_NOINHERIT;
    const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
    if (!length) return _open(path, flags); /* it is in the program's own code page, as `argv` is */
    wchar_t *wide = malloc(length * sizeof *wide);
    if (!wide) return -1;
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    const int file = _wopen(wide, flags);
    free(wide);
    return file;
}

static void *map_file(const char *path, size_t bytes, int64_t *length) {
    const int file = open_to_read(path);
    if (file < 0) return NULL;
    *length = _lseeki64(file, 0, SEEK_END);
    /* A view cannot reach past a file's end. The caller refuses a short file by its length, and reads none of it. */
    const bool is_short = *length < (int64_t)bytes;
    void *memory = is_short ? map_zeros(1) : map((HANDLE)_get_osfhandle(file), bytes, PAGE_READONLY, FILE_MAP_READ);
    _close(file);
    return memory;
}

static void unmap(void *memory, size_t bytes) {
    if (memory) UnmapViewOfFile(memory);
}
