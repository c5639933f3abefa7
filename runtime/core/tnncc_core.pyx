# cython: language_level=3, binding=False, auto_pickle=False, emit_code_comments=False, always_allow_keywords=False
#
# The core, for Python. Arrays are passed by their addresses, since the stable ABI of Python 3.10 has no buffers.

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cdef extern from "core.c" nogil:
    """
    extern const Description DESCRIPTION;
    """
    ctypedef struct Variant:
        int table_words
        void find_shapes(const ptrdiff_t* table, int64_t* shapes)
    ctypedef struct Description:
        const Variant* variants
        int most_table_words
    ctypedef struct VariantRange:
        int first, stop
    ctypedef struct WeightsFile:
        size_t bytes
        const char* stamp
        size_t stamp_bytes, sampled
        uint32_t checksum
    ctypedef struct Arena:
        size_t room
        char* memory
    ctypedef struct ArenaPool:
        pass
    ctypedef struct CoreTeam "Team":
        int threads
    ctypedef struct StepTime:
        pass
    ctypedef struct Job:
        char* weights
        char* arena
        char** table
        StepTime* times
        uint64_t seed, call
    ctypedef struct FrameBatch:
        pass
    enum:
        WEIGHTS_UNREADABLE

    const Description DESCRIPTION
    bint cpu_has(const char* feature)
    int usable_cpus()
    void unmap(void* memory, size_t bytes)
    int map_weights(const WeightsFile* expected, const char* path, char** weights, int64_t* length)
    Arena* take_arena(ArenaPool* pool, uint64_t room)
    void return_arena(ArenaPool* pool, Arena* arena)
    void free_arenas(ArenaPool* pool)
    CoreTeam* new_team(int most_workers, int table_words)
    void free_team(CoreTeam* team)
    void serve(CoreTeam* team, int index)
    void dismiss(CoreTeam* team)
    VariantRange runnable_variants(const Description*)
    int refusal_of(const Description*, int variant, const int64_t* shapes, char** table, int64_t* bytes)
    int choose_variant(const Description*, VariantRange, const int64_t* shapes, char** table, int64_t* bytes)
    uint64_t pass_bytes(const CoreTeam* team, const int64_t* bytes)
    void run_pass(const Variant*, CoreTeam*, Job job, const int64_t* bytes)
    void convert_frames(const Variant*, CoreTeam*, FrameBatch*)

cdef VariantRange runnable = runnable_variants(&DESCRIPTION)
FIRST_VARIANT, STOP_VARIANT = runnable.first, runnable.stop


def has_feature(bytes name):
    return cpu_has(name)


def cpus():
    return usable_cpus()


cdef class Weights:
    """A mapped weights file. `state` is a WeightsState, and `length` is the size that the file has."""

    cdef char* memory
    cdef size_t size
    cdef readonly int state
    cdef readonly int64_t length

    def __cinit__(self, bytes path, size_t size, bytes stamp, size_t sampled, uint32_t checksum, /):
        cdef WeightsFile expected = WeightsFile(size, stamp, len(stamp), sampled, checksum)
        self.size = size
        self.state = map_weights(&expected, path, &self.memory, &self.length)
        if self.state == WEIGHTS_UNREADABLE:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        unmap(self.memory, self.size)


cdef class Arenas:
    cdef ArenaPool pool

    def __dealloc__(self):
        free_arenas(&self.pool)

    cdef Arena* take(self, uint64_t room) except NULL:
        cdef Arena* arena = take_arena(&self.pool, room)
        if not arena:
            PyErr_SetFromErrno(OSError)
        return arena

    def reserve(self, uint64_t room):
        """Returns the address and the size of the arena that the next call gets, which has at least `room` bytes."""
        cdef Arena* arena = self.take(room)
        found = <size_t>arena.memory, arena.room
        return_arena(&self.pool, arena)
        return found


cdef class Team:
    cdef CoreTeam* team

    def __cinit__(self, int most_workers, /):
        self.team = new_team(most_workers, DESCRIPTION.most_table_words)
        if not self.team:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        free_team(self.team)

    def count_worker(self):
        self.team.threads += 1

    def serve(self, int index):
        with nogil:
            serve(self.team, index)

    def dismiss(self):
        dismiss(self.team)


def choose(size_t shapes, size_t table, size_t sizes, /):
    return choose_variant(&DESCRIPTION, runnable, <int64_t*>shapes, <char**>table, <int64_t*>sizes)


def find_shapes(int variant, size_t table, size_t shapes, /):
    DESCRIPTION.variants[variant].find_shapes(<ptrdiff_t*>table, <int64_t*>shapes)


def refusal(int variant, size_t shapes, size_t table, size_t sizes, /):
    return refusal_of(&DESCRIPTION, variant, <int64_t*>shapes, <char**>table, <int64_t*>sizes)


def run(
    int index, size_t prepared_table, size_t sizes, list addresses, Weights weights, Arenas arenas, Team team,
    uint64_t seed, uint64_t call, size_t times, size_t final_table, /
):
    """One forward pass, with the table and sizes that `choose` wrote. `team` may be None, and the last two 0."""
    cdef const Variant* variant = DESCRIPTION.variants + index
    cdef CoreTeam* helpers = NULL if team is None else team.team
    cdef char** table = <char**>malloc(variant.table_words * sizeof(char*))
    cdef Arena* arena
    cdef Job job
    if not table:
        raise MemoryError
    try:
        memcpy(table, <char**>prepared_table, variant.table_words * sizeof(char*))
        for i in range(len(addresses)):
            table[i] = <char*><size_t>addresses[i]
        arena = arenas.take(pass_bytes(helpers, <int64_t*>sizes))
        memset(&job, 0, sizeof(job))
        job.weights = weights.memory
        job.arena = arena.memory
        job.table = table
        job.times = <StepTime*>times
        job.seed = seed
        job.call = call
        with nogil:
            run_pass(variant, helpers, job, <int64_t*>sizes)
            return_arena(&arenas.pool, arena)
        if final_table:
            memcpy(<char**>final_table, table, variant.table_words * sizeof(char*))
    finally:
        free(table)


def write_frames(int index, Team team, size_t batch, /):
    cdef CoreTeam* helpers = NULL if team is None else team.team
    with nogil:
        convert_frames(DESCRIPTION.variants + index, helpers, <FrameBatch*>batch)
