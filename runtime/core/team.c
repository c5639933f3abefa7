/* Shares a forward pass among threads, by work stealing. The caller starts the threads, and each runs `serve`.
 *
 * A kernel's items are cut into a share for each thread, and each share into a few chunks. A thread takes its own chunks
 * from the start, so that its cache keeps its part of an image, and then steals those of others from the end.
 *
 * A step is over when all its chunks are done, and not when all threads have arrived. So a worker that the system
 * holds up delays nobody, and one that never comes, as after a fork, is not missed. Such a late worker may walk through
 * a pass that is over. It finds nothing to claim there, because the counters only ever grow. It takes the same branches
 * and trips as the others, because the leader logs each decision. If the log has moved on, it gives up on the pass.
 */

enum {
    CACHE_LINE = 64,
    SPINS = 256,        /* between looks at the clock */
    PATIENCE = 300000,  /* nanoseconds that a thread waits awake before it sleeps */
    MOST_CHUNKS = 16,   /* in a share */
    STOLEN_BITS = 5,    /* enough to count those */
    LOG_LENGTH = 1024,  /* decisions */
};

#define LOAD(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define ADD(p, n) __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST)
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)

typedef struct {
    _Alignas(CACHE_LINE) uint32_t value;
    uint32_t sleepers;
} Counter;

typedef struct {
    /* The chunks that were ever taken from it. Below them, in STOLEN_BITS, how many of this kernel's were stolen. */
    _Alignas(CACHE_LINE) uint64_t taken;
} Share;

typedef struct {
    int64_t nanoseconds, runs;
} StepTime;

typedef struct {
    Work *work; /* null tells the workers to stop */
    char *weights, *arena;
    char **table;
    char *scratch; /* the first thread's */
    size_t scratch_bytes;
    StepTime *times; /* null, or one for each step */
    uint64_t seed, call;
    int threads;
    /* The team's counters as the job starts. In a worker's copy, the first three move on as it goes. */
    uint64_t taken;
    uint32_t done, decided, ended;
} Job;

typedef struct {
    Counter posted; /* twice the number of jobs so far, and odd while one is being written: a sequence lock */
    Counter done;   /* chunks, over all jobs */
    Counter ended;  /* jobs */
    Counter decided;
    _Alignas(CACHE_LINE) ptrdiff_t decisions[LOG_LENGTH]; /* a ring */
    Job job;
    _Alignas(CACHE_LINE) bool is_busy;
    int threads; /* that serve it, and the caller. Its owner sets this once they are started */
    size_t mapped_bytes;
    char **table; /* a copy of the pass's. It outlives the pass, as a late worker may still read it */
    Share shares[];
} Team;

typedef struct {
    Thread thread; /* what the kernels see. It comes first, so that its address is the worker's */
    Team *team;
    Job job;
    int index;
    int empty_shares; /* that it has found in this kernel */
    bool has_chunk;
    uint32_t finished; /* chunks that it has not told the team of */
    int64_t step_began;
} Worker;

/* Null if there is no memory. */
static Team *new_team(int most_workers, int table_words) {
    const size_t bytes = sizeof(Team) + most_workers * sizeof(Share) + table_words * sizeof(char *);
    Team *team = map_zeros(bytes);
    if (!team) return NULL;
    team->threads = 1;
    team->mapped_bytes = bytes;
    team->table = (char **)(team->shares + most_workers);
    return team;
}

static void free_team(Team *team) {
    if (team) unmap(team, team->mapped_bytes);
}

/* Word by word, so that a copy that races with a write is merely torn, which the sequence lock then detects. */
static void copy_words(void *target, const void *source, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(size_t); i++)
        __atomic_store_n((size_t *)target + i, __atomic_load_n((const size_t *)source + i, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

/* Waiting */

static bool has_reached(uint32_t value, uint32_t goal) { return (int32_t)(value - goal) >= 0; } /* counters wrap */

/* Spins, and then sleeps. */
static void wait_for(Counter *counter, uint32_t goal) {
    int64_t deadline = 0;
    while (true) {
        for (int spin = 0; spin < SPINS; spin++) {
            if (has_reached(LOAD(&counter->value), goal)) return;
            relax();
        }
        if (!deadline) {
            deadline = nanoseconds() + PATIENCE;
        } else if (nanoseconds() >= deadline) {
            ADD(&counter->sleepers, 1);
            const uint32_t seen = LOAD(&counter->value);
            if (!has_reached(seen, goal)) sleep_on(&counter->value, seen);
            ADD(&counter->sleepers, -1);
        }
    }
}

static void wake(Counter *counter) {
    if (LOAD(&counter->sleepers)) wake_all(&counter->value);
}

/* The scheduler that kernels call */

/* Returns the chunk that the thread now holds, or -1. `before` were taken from the share in earlier kernels. */
static int take_chunk(Share *share, uint64_t before, int chunks, bool steals) {
    uint64_t seen = LOAD(&share->taken);
    while (true) {
        const uint64_t taken = (seen >> STOLEN_BITS) - before;
        if (taken >= (uint64_t)chunks) return -1;
        const uint64_t stolen = taken ? seen & ((1 << STOLEN_BITS) - 1) : 0;
        const uint64_t next = (before + taken + 1) << STOLEN_BITS | (stolen + steals);
        if (__atomic_compare_exchange_n(&share->taken, &seen, next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return (int)(steals ? chunks - 1 - stolen : taken - stolen);
    }
}

static ptrdiff_t first_item(int64_t items, int chunk, int chunks) { return (items * chunk + chunks - 1) / chunks; }

static int claim(Thread *thread, ptrdiff_t items) {
    Worker *worker = (Worker *)thread;
    const int threads = worker->job.threads;
    thread->resumed = worker->has_chunk;
    if (threads == 1) {
        thread->begin = 0;
        thread->end = items;
        return worker->has_chunk = !worker->has_chunk;
    }
    const ptrdiff_t share = (items + threads - 1) / threads;
    const int chunks = share < MOST_CHUNKS ? (int)share : MOST_CHUNKS;
    while (worker->empty_shares < threads) {
        const int owner = (worker->index + worker->empty_shares) % threads;
        const int chunk = take_chunk(&worker->team->shares[owner], worker->job.taken, chunks, owner != worker->index);
        if (chunk < 0) {
            worker->empty_shares++;
            continue;
        }
        worker->finished++;
        thread->begin = first_item(items, owner * chunks + chunk, threads * chunks);
        thread->end = first_item(items, owner * chunks + chunk + 1, threads * chunks);
        if (thread->begin < thread->end) return worker->has_chunk = true;
    }
    worker->job.taken += chunks;
    worker->job.done += chunks * threads;
    worker->empty_shares = 0;
    return worker->has_chunk = false;
}

static void barrier(Thread *thread) {
    Worker *worker = (Worker *)thread;
    if (worker->job.threads == 1) return;
    Counter *done = &worker->team->done;
    if (worker->finished && ADD(&done->value, worker->finished) == worker->job.done) wake(done);
    worker->finished = 0;
    wait_for(done, worker->job.done);
}

static void finish_step(Thread *thread, int step) {
    Worker *worker = (Worker *)thread;
    barrier(thread);
    if (!worker->job.times || !thread->leads) return;
    const int64_t now = nanoseconds();
    worker->job.times[step].nanoseconds += now - worker->step_began;
    worker->job.times[step].runs++;
    worker->step_began = now;
}

static int is_late(Thread *thread) {
    Worker *worker = (Worker *)thread;
    if (thread->leads) return false;
    FENCE();
    return LOAD(&worker->team->ended.value) != worker->job.ended;
}

static ptrdiff_t agree(Thread *thread, ptrdiff_t value) {
    Worker *worker = (Worker *)thread;
    if (worker->job.threads == 1) return value;
    Team *team = worker->team;
    const uint32_t number = worker->job.decided++;
    ptrdiff_t *entry = &team->decisions[number % LOG_LENGTH];
    if (thread->leads) {
        __atomic_store_n(entry, value, __ATOMIC_SEQ_CST);
        ADD(&team->decided.value, 1);
        wake(&team->decided);
        return value;
    }
    wait_for(&team->decided, number + 1);
    value = LOAD(entry);
    return LOAD(&team->decided.value) - number < LOG_LENGTH ? value : -1;
}

static const Scheduler WORK_STEALING = {claim, barrier, finish_step, is_late, agree};

/* Jobs */

static void take_part(Team *team, int index, const Job *job) {
    uint8_t *scratch = job->scratch ? (uint8_t *)job->scratch + index * job->scratch_bytes : NULL;
    Worker worker = {{&WORK_STEALING, job->weights, job->arena, job->table, scratch}, team, *job, index};
    worker.thread.leads = index == 0;
    worker.thread.seed = job->seed;
    worker.thread.call = job->call;
    if (job->times) worker.step_began = nanoseconds();
    const uint64_t mode = float_mode();
    set_float_mode(FAST_FLOAT_MODE);
    job->work(&worker.thread);
    set_float_mode(mode);
}

static void post(Team *team, const Job *job) {
    ADD(&team->posted.value, 1);
    FENCE();
    copy_words(&team->job, job, sizeof *job);
    ADD(&team->posted.value, 1);
    wake(&team->posted);
}

/* Works as thread `index`, from 1, until the team is dismissed. */
static void serve(Team *team, int index) {
    uint32_t posted = 0;
    while (true) {
        Job job;
        wait_for(&team->posted, posted + 2);
        posted = LOAD(&team->posted.value) & ~1u;
        copy_words(&job, &team->job, sizeof job);
        FENCE();
        if (LOAD(&team->posted.value) != posted) continue; /* the next job was being written over it */
        if (!job.work) return;
        take_part(team, index, &job);
    }
}

static void dismiss(Team *team) { post(team, &(Job){.work = NULL}); }

/* Does a job as thread 0. A call that has no team, or finds it busy, works alone: it gets the same result, and need not
 * wait. The job's table has `table_words`, which the kernels may change. */
static void lead(Team *team, Job job, int table_words) {
    if (!team || team->threads == 1 || __atomic_test_and_set(&team->is_busy, __ATOMIC_ACQUIRE)) {
        job.threads = 1;
        take_part(NULL, 0, &job);
        return;
    }
    char **callers_table = job.table;
    copy_words(team->table, callers_table, table_words * sizeof(char *));
    job.table = team->table;
    job.threads = team->threads;
    job.taken = LOAD(&team->shares[0].taken) >> STOLEN_BITS;
    job.done = LOAD(&team->done.value);
    job.decided = LOAD(&team->decided.value);
    job.ended = LOAD(&team->ended.value);
    post(team, &job);
    take_part(team, 0, &job);
    ADD(&team->ended.value, 1);
    FENCE();
    copy_words(callers_table, team->table, table_words * sizeof(char *));
    __atomic_clear(&team->is_busy, __ATOMIC_RELEASE);
}
