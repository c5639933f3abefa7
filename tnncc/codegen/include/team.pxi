# Runs a forward pass on a team of threads. The runtime starts the threads and owns all of the memory.

cdef extern from * nogil:
    """
    #include <limits.h>
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>

    #define read_shared(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define add_shared(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
    #define read_wide read_shared
    #define read_address(p) __atomic_load_n(p, __ATOMIC_RELAXED)
    #define write_address(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
    #define copy_shared(to, from) for (size_t i_ = 0; i_ < sizeof *(to) / sizeof(size_t); i_++) \\
        __atomic_store_n((size_t *)(to) + i_, read_address((size_t *)(from) + i_), __ATOMIC_RELAXED)
    #define exchange_wide(p, seen, next) __atomic_compare_exchange_n(p, seen, next, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
    #define fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
    enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE };  /* musl has no header for them */
    #define futex_wait(p, seen) syscall(SYS_futex, p, FUTEX_WAIT_PRIVATE, seen, 0, 0, 0)
    #define futex_wake(p) syscall(SYS_futex, p, FUTEX_WAKE_PRIVATE, INT_MAX, 0, 0, 0)

    static inline int64_t nanoseconds(void) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
    }

    /* Denormals are flushed to zero, and rounding is to nearest, for the length of a pass only. */
    #if defined(__x86_64__)
    #define relax() __builtin_ia32_pause()
    #define float_mode() __builtin_ia32_stmxcsr()
    #define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)
    #define FAST_FLOAT_MODE 0x9FC0
    #elif defined(__arm__)
    #define relax() __asm__ volatile("yield")
    #define float_mode() ({ uint32_t mode_; __asm__ volatile("vmrs %0, fpscr" : "=r"(mode_)); mode_; })
    #define set_float_mode(mode) __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)(mode)) : "memory")
    #define FAST_FLOAT_MODE (1 << 24)
    #else
    #define relax() __asm__ volatile("yield")
    #define float_mode() ({ uint64_t mode_; __asm__ volatile("mrs %0, fpcr" : "=r"(mode_)); mode_; })
    #define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
    #define FAST_FLOAT_MODE (1 << 24)
    #endif
    """
    uint32_t read_shared(uint32_t* p)
    uint32_t add_shared(uint32_t* p, int n)
    uint64_t read_wide(uint64_t* p)
    bint exchange_wide(uint64_t* p, uint64_t* seen, uint64_t next)  # if it fails, `seen` gets what is there
    char* read_address(char** p)
    void write_address(char** p, char* value)
    void copy_shared(void* to, void* source)  # a struct, word by word, so that a torn copy is no data race
    void fence()
    void futex_wait(uint32_t* p, uint32_t seen)
    void futex_wake(uint32_t* p)
    void relax()
    int64_t nanoseconds()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    const uint64_t FAST_FLOAT_MODE

cdef enum:
    SPINS = 256  # between looks at the clock
    PATIENCE = 300_000  # nanoseconds that a thread waits awake before it sleeps
    CHUNKS = 16  # the most that a thread's share of a kernel is cut into
    STOLEN_BITS = 5  # enough to count those
    TEAM_SIZE = 320  # whole cache lines


cdef struct Counter:  # fills a cache line
    uint32_t value
    uint32_t sleepers
    char padding[56]


cdef struct Share:  # also a cache line
    uint64_t taken  # chunks that were ever taken from it; below that, how many of this kernel's came from its end
    char padding[56]


cdef struct Job:
    char* weights
    char* arena
    char** tensors  # the inputs, then the outputs. It must outlive the pass, as a late thread may still read it
    int64_t* clock  # if set, gets the time at the start and after each step
    int threads
    uint64_t taken  # from each share, and
    uint32_t done  # in all, before this pass
    uint32_t ended  # passes before this one
    void (*work)(void* thread) noexcept nogil  # so that one team serves every variant; none tells the workers to stop


cdef struct Team:  # starts as zeros. A Share for each thread follows it, after TEAM_SIZE bytes
    Counter posted  # twice the jobs so far, and odd while one is being written
    Counter done  # chunks, over all passes
    Counter ended  # passes
    Job job


cdef struct Thread:
    Team* team
    Job job  # whose `taken` and `done` move on to their values at the end of each kernel
    int index
    int visited  # shares that it has found empty in this kernel
    bint resumed  # whether it has had a chunk of this kernel before
    bint has_chunk
    uint32_t finished  # chunks that the team has not been told of
    Py_ssize_t begin, end  # the items of its chunk
    Py_ssize_t turn  # of a kernel that repeats
    uint8_t* scratch


cdef inline Share* share_of(Team* team, int index) noexcept nogil:
    return <Share*>(<char*>team + TEAM_SIZE) + index


cdef void wait_for(Counter* counter, uint32_t goal) noexcept nogil:
    """Spin, and then sleep, until the counter has reached `goal`."""
    cdef int64_t deadline = 0
    cdef uint32_t seen
    cdef int spin
    while True:
        for spin in range(SPINS):
            if <int32_t>(read_shared(&counter.value) - goal) >= 0:
                return
            relax()
        if deadline == 0:
            deadline = nanoseconds() + PATIENCE
        elif nanoseconds() >= deadline:
            add_shared(&counter.sleepers, 1)
            seen = read_shared(&counter.value)
            if <int32_t>(seen - goal) < 0:
                futex_wait(&counter.value, seen)
            add_shared(&counter.sleepers, -1)


cdef inline void wake(Counter* counter) noexcept nogil:
    if read_shared(&counter.sleepers):
        futex_wake(&counter.value)


cdef inline int take_chunk(Share* share, uint64_t before, int chunks, bint steals) noexcept nogil:
    """Which chunk this thread now holds, or -1. The owner takes from the start and others from the end."""
    cdef uint64_t taken, stolen, seen = read_wide(&share.taken)
    while True:
        taken = (seen >> STOLEN_BITS) - before
        if taken >= <uint64_t>chunks:
            return -1
        stolen = seen & ((1 << STOLEN_BITS) - 1) if taken else 0
        if exchange_wide(&share.taken, &seen, (before + taken + 1) << STOLEN_BITS | (stolen + steals)):
            return chunks - 1 - stolen if steals else taken - stolen


cdef bint claim(Thread* thread, Py_ssize_t items) noexcept nogil:
    """Give the thread more of a kernel's items, if any are left.

    It starts on its own share, so that each cache keeps its part of an image, and then helps with the others.
    """
    cdef int owner, chunk, threads = thread.job.threads
    cdef int chunks = min(CHUNKS, (items + threads - 1) // threads)
    thread.resumed = thread.has_chunk
    if threads == 1:
        thread.begin, thread.end, thread.has_chunk = 0, items, not thread.has_chunk
        return thread.has_chunk
    while thread.visited < threads:
        owner = (thread.index + thread.visited) % threads
        chunk = take_chunk(share_of(thread.team, owner), thread.job.taken, chunks, thread.visited > 0)
        if chunk < 0:
            thread.visited += 1
            continue
        thread.finished += 1
        thread.begin = (<int64_t>items * (owner * chunks + chunk) + threads * chunks - 1) // (threads * chunks)
        thread.end = (<int64_t>items * (owner * chunks + chunk + 1) + threads * chunks - 1) // (threads * chunks)
        if thread.begin < thread.end:
            thread.has_chunk = True
            return True
    thread.job.taken += chunks
    thread.job.done += chunks * threads
    thread.visited = thread.has_chunk = 0
    return False


cdef inline void wait_for_others(Thread* thread) noexcept nogil:
    """Wait for the chunks that others hold. A thread that holds none is not waited for."""
    if thread.job.threads > 1:
        if thread.finished and add_shared(&thread.team.done.value, thread.finished) == thread.job.done:
            wake(&thread.team.done)
        thread.finished = 0
        wait_for(&thread.team.done, thread.job.done)


cdef inline void start_turn(Thread* thread, Py_ssize_t turn) noexcept nogil:
    wait_for_others(thread)
    thread.turn = turn


cdef void finish_step(Thread* thread, int step) noexcept nogil:
    wait_for_others(thread)
    if thread.job.clock != NULL and thread.index == 0:
        thread.job.clock[step + 1] = nanoseconds()


cdef inline uint64_t start_work(Thread* thread) noexcept nogil:
    """Returns the floating-point mode to go back to."""
    cdef uint64_t mode = float_mode()
    thread.visited = thread.has_chunk = thread.finished = 0
    set_float_mode(FAST_FLOAT_MODE)
    return mode


cdef void take_part(void* state) noexcept nogil:
    cdef Thread* thread = <Thread*>state
    cdef uint64_t mode = start_work(thread)
    thread.scratch = <uint8_t*>thread.job.arena + scratch_offset(thread)
    forward(thread)
    set_float_mode(mode)


cdef void post(Team* team, Job job) noexcept nogil:
    add_shared(&team.posted.value, 1)
    fence()
    copy_shared(&team.job, &job)
    add_shared(&team.posted.value, 1)
    wake(&team.posted)


cdef void lead(Team* team, Job job) noexcept nogil:
    """Do a job as thread 0. With more than one thread, up to that many less one may be serving this team."""
    cdef Thread thread
    thread.job, thread.team, thread.index = job, team, 0
    if job.threads > 1:
        thread.job.taken = read_wide(&share_of(team, 0).taken) >> STOLEN_BITS
        thread.job.done = read_shared(&team.done.value)
        thread.job.ended = read_shared(&team.ended.value)
        post(team, thread.job)
    job.work(&thread)
    if job.threads > 1:
        add_shared(&team.ended.value, 1)
        fence()


cdef public void team_run(
    void* team, int threads, char* weights, char* arena, char** tensors, int64_t* clock
) noexcept nogil:
    """One forward pass."""
    if clock:
        clock[0] = nanoseconds()
    lead(<Team*>team, Job(weights, arena, tensors, clock, threads, 0, 0, 0, take_part))


cdef public void team_serve(void* team, int index) noexcept nogil:
    """Work as thread `index`, until the team is dismissed. In a pass that is over, it finds nothing to claim."""
    cdef Thread thread
    cdef uint32_t posted = 0
    thread.team = <Team*>team
    thread.index = index
    while True:
        wait_for(&thread.team.posted, posted + 2)
        posted = read_shared(&thread.team.posted.value) & ~1u
        copy_shared(&thread.job, &thread.team.job)
        fence()
        if read_shared(&thread.team.posted.value) != posted:  # the next was being written over it
            continue
        if thread.job.work == NULL:
            break
        thread.job.work(&thread)


cdef public void team_dismiss(void* team) noexcept nogil:
    post(<Team*>team, Job(NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL))


cdef public size_t team_size(int threads) noexcept nogil:
    return TEAM_SIZE + threads * sizeof(Share)


# The same for Python. The C library is linked without these.

def run(size_t team, int threads, size_t weights, size_t arena, size_t tensors, size_t clock):
    with nogil:
        team_run(<void*>team, threads, <char*>weights, <char*>arena, <char**>tensors, <int64_t*>clock)


def serve(size_t team, int index):
    with nogil:
        team_serve(<void*>team, index)


def dismiss(size_t team):
    team_dismiss(<void*>team)


def team_bytes(int threads):
    return team_size(threads)
