/* `system.h` for WebAssembly, as far as its wrapper needs it. JavaScript starts the threads and reads the files. */

#include <errno.h>

enum { WASM_PAGE_BYTES = 1 << 16 };

__attribute__((import_module("env"), import_name("milliseconds"))) double milliseconds(void);

static int64_t nanoseconds(void) { return (int64_t)(milliseconds() * 1e6); }

static void sleep_on(uint32_t *word, uint32_t seen) { __builtin_wasm_memory_atomic_wait32((int *)word, seen, -1); }
static void wake_all(uint32_t *word) { __builtin_wasm_memory_atomic_notify((int *)word, UINT32_MAX); }

static char *end_of_memory(void) { return (char *)(__builtin_wasm_memory_size(0) * WASM_PAGE_BYTES); }

/* Each mapping follows the last, and none is ever given back. */
static void *map_zeros(size_t bytes) {
    const size_t first_page = __builtin_wasm_memory_grow(0, (bytes + WASM_PAGE_BYTES - 1) / WASM_PAGE_BYTES);
    return first_page == SIZE_MAX ? NULL : (void *)(first_page * WASM_PAGE_BYTES);
}

/* No libc is linked. WebAssembly has instructions for the rest of what the core and the kernels call. */
int memcmp(const void *a, const void *b, size_t bytes) {
    const uint8_t *left = a, *right = b;
    for (size_t i = 0; i < bytes; i++)
        if (left[i] != right[i]) return left[i] - right[i];
    return 0;
}
