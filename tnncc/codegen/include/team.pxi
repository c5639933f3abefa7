# Runs a forward pass on a team of threads. The runtime starts the threads and owns all of the memory.

cdef extern from * nogil:
    """
    #include <limits.h>
    #include <linux/futex.h>
    #include <sched.h>
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>

    #define read_shared(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define add_shared(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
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
    #else
    #define relax() __asm__ volatile("yield")
    #define float_mode() ({ uint64_t mode_; __asm__ volatile("mrs %0, fpcr" : "=r"(mode_)); mode_; })
    #define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
    #define FAST_FLOAT_MODE (1 << 24)
    #endif
    """
    uint32_t read_shared(uint32_t* p)
    uint32_t add_shared(uint32_t* p, int n)
    void futex_wait(uint32_t* p, uint32_t seen)
    void futex_wake(uint32_t* p)
    void sched_yield()
    void relax()
    int64_t nanoseconds()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    const uint64_t FAST_FLOAT_MODE

cdef enum:
    SPINS = 256  # between looks at the clock
    PATIENCE = 300_000  # nanoseconds that a thread waits awake before it sleeps


cdef struct Counter:  # fills a cache line
    uint32_t value
    uint32_t sleepers
    char padding[56]


cdef struct Job:
    char* weights
    char* arena
    char** tensors  # the inputs, then the outputs
    int64_t* clock  # if set, gets the time at the start and after each step
    int threads
    void (*work)(void* thread) noexcept nogil  # so that one team can serve every variant in a package


cdef struct Team:  # starts as zeros
    Counter started  # jobs so far
    Counter arrived  # threads that have finished a step, over all steps so far
    Job* job  # none tells the workers to stop


cdef struct Thread:
    Team* team
    Job job
    int index
    uint32_t due  # what `arrived` reaches when the team has finished this thread's last step
    uint8_t* scratch


cdef void wait_for(Counter* counter, uint32_t goal) noexcept nogil:
    """Spin, then let other threads have the CPU, then sleep, until the counter has reached `goal`."""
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
        elif nanoseconds() < deadline:
            sched_yield()
        else:
            add_shared(&counter.sleepers, 1)
            seen = read_shared(&counter.value)
            if <int32_t>(seen - goal) < 0:
                futex_wait(&counter.value, seen)
            add_shared(&counter.sleepers, -1)


cdef inline void advance(Counter* counter) noexcept nogil:
    add_shared(&counter.value, 1)
    if read_shared(&counter.sleepers):
        futex_wake(&counter.value)


cdef inline Py_ssize_t share(Thread* thread, Py_ssize_t items, int edge) noexcept nogil:
    """Where a thread's items begin (edge 0) or end (1). Shares are fixed, so each cache keeps its part of an image."""
    return (items * (thread.index + edge) + thread.job.threads - 1) // thread.job.threads


cdef void finish_step(Thread* thread, int step) noexcept nogil:
    if thread.job.threads > 1:
        thread.due += thread.job.threads
        advance(&thread.team.arrived)
        wait_for(&thread.team.arrived, thread.due)
    if thread.job.clock != NULL and thread.index == 0:
        thread.job.clock[step + 1] = nanoseconds()


cdef void take_part(void* state) noexcept nogil:
    cdef Thread* thread = <Thread*>state
    cdef uint64_t mode = float_mode()
    thread.scratch = <uint8_t*>thread.job.arena + ARENA_BYTES + thread.index * SCRATCH_BYTES
    set_float_mode(FAST_FLOAT_MODE)
    forward(thread)
    set_float_mode(mode)


def run(size_t team_address, int threads, size_t weights, size_t arena, size_t tensors, size_t clock):
    """One forward pass. With more than one thread, that many less one must be in `serve` for this team."""
    cdef Job job = Job(<char*>weights, <char*>arena, <char**>tensors, <int64_t*>clock, threads, take_part)
    cdef Thread thread
    thread.team = <Team*>team_address
    thread.index = 0
    with nogil:
        if job.clock != NULL:
            job.clock[0] = nanoseconds()
        if threads > 1:
            thread.due = read_shared(&thread.team.arrived.value)
            thread.team.job = &job
            advance(&thread.team.started)
        thread.job = job
        take_part(&thread)


def serve(size_t team_address, int index):
    """Work as thread `index` of a team, until `dismiss`."""
    cdef Thread thread
    cdef uint32_t jobs = 0
    thread.team = <Team*>team_address
    thread.index = index
    thread.due = 0
    with nogil:
        while True:
            jobs += 1
            wait_for(&thread.team.started, jobs)
            if thread.team.job == NULL:
                break
            thread.job = thread.team.job[0]
            thread.job.work(&thread)


def dismiss(size_t team_address):
    cdef Team* team = <Team*>team_address
    team.job = NULL
    advance(&team.started)


TEAM_BYTES = sizeof(Team)
