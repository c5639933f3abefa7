# What a forward pass gets from the runtime. `kernels.h` describes each of these.

cdef extern from "kernels.h" nogil:
    """
    #define claim(thread, items) (thread)->scheduler->claim(thread, items)
    #define barrier(thread) (thread)->scheduler->barrier(thread)
    #define finish_step(thread, step) (thread)->scheduler->finish_step(thread, step)
    #define is_late(thread) (thread)->scheduler->is_late(thread)
    #define agree(thread, value) (thread)->scheduler->agree(thread, value)

    /* A late thread may read the table while the next call writes it, so each access is atomic. */
    #define read_address(word) __atomic_load_n(word, __ATOMIC_RELAXED)
    #define read_word(word) ((Py_ssize_t)read_address(word))
    #define write_word(word, value) __atomic_store_n(word, (char *)(Py_ssize_t)(value), __ATOMIC_RELAXED)
    """
    ctypedef struct Thread:
        char* weights
        char* arena
        char** table
        uint8_t* scratch
        Py_ssize_t begin, end
        bint resumed, leads
        uint64_t seed, call
    enum:
        OUTGROWN

    bint claim(Thread* thread, Py_ssize_t items)
    void barrier(Thread* thread)
    void finish_step(Thread* thread, int step)
    bint is_late(Thread* thread)
    Py_ssize_t agree(Thread* thread, Py_ssize_t value)

    char* read_address(char** word)
    Py_ssize_t read_word(char** word)
    void write_word(char** word, Py_ssize_t value)


cdef inline bint fail(Thread* thread, char** status, int refusal) noexcept nogil:
    if thread.leads:
        write_word(status, refusal)
    return True


cdef inline Py_ssize_t within_capacity(int64_t count, int64_t limit, char** capacity, char** status, int refusal) noexcept nogil:
    # The value of a size that grows, or -1 if the pass must end.
    if count <= read_word(capacity) and count <= limit:
        return max(count, 0)
    write_word(status, OUTGROWN if count <= limit else refusal)
    write_word(capacity, min(2 * min(count, limit), limit))
    return -1


cdef inline int64_t place_slots(const int32_t* slots, int count, const int64_t* sizes, int64_t* ends, Py_ssize_t* starts) noexcept nogil:
    # Each slot starts where the highest of those below it ends. For each, `slots` has the index of its size, how many
    # lie directly below it, and which. Returns the size of the arena.
    cdef int64_t start, arena = 0
    cdef int slot, below
    for slot in range(count):
        start = 0
        for below in range(slots[1]):
            start = larger_size(start, ends[slots[2 + below]])
        starts[slot] = start
        ends[slot] = start + sizes[slots[0]]
        arena = larger_size(arena, ends[slot])
        slots += 2 + slots[1]
    return arena
