/* The memory for activations. Each call in progress holds one arena, and idle ones wait in a pool.
 *
 * The pool has no lock, so a fork at any moment leaves it usable in the child.
 */

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20, POOL_SLOTS = 256 };

typedef struct { /* lies at the start of its own mapping */
    size_t mapped_bytes;
    size_t room;
    char *memory;
} Arena;

typedef struct { /* starts as zeros */
    Arena *idle[POOL_SLOTS];
} ArenaPool;

static Arena *new_arena(uint64_t room) {
    if (room > SIZE_MAX / 2) {
        errno = ENOMEM;
        return NULL;
    }
    /* Huge pages are used where they waste little. Some kernels read a little past the end, so a page follows it. */
    const size_t alignment = room >= HUGE_PAGE_BYTES / 4 ? HUGE_PAGE_BYTES : PAGE_BYTES;
    const size_t bytes = room + 2 * alignment + PAGE_BYTES;
    Arena *arena = map_zeros(bytes);
    if (arena) *arena = (Arena){bytes, room, (char *)arena + (alignment - (uintptr_t)arena % alignment)};
    return arena;
}

static void free_arena(Arena *arena) {
    if (arena) unmap(arena, arena->mapped_bytes);
}

/* Null if there is no memory. An idle arena that is too small is dropped, so memory follows the largest sizes so far. */
static Arena *take_arena(ArenaPool *pool, uint64_t room) {
    Arena *arena = NULL;
    for (int i = 0; i < POOL_SLOTS && !arena; i++)
        if (__atomic_load_n(&pool->idle[i], __ATOMIC_RELAXED))
            arena = __atomic_exchange_n(&pool->idle[i], NULL, __ATOMIC_ACQUIRE);
    if (arena && arena->room >= room) return arena;
    free_arena(arena);
    return new_arena(room);
}

static void return_arena(ArenaPool *pool, Arena *arena) {
    for (int i = 0; i < POOL_SLOTS; i++) {
        Arena *empty = NULL;
        if (__atomic_compare_exchange_n(&pool->idle[i], &empty, arena, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
    }
    free_arena(arena);
}

static void free_arenas(ArenaPool *pool) {
    for (int i = 0; i < POOL_SLOTS; i++) free_arena(pool->idle[i]);
}
