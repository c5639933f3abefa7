# What a module with free sizes has besides `team.pxi`. Its table follows the addresses of a pass's tensors.

cdef inline int64_t larger_size(int64_t a, int64_t b) noexcept nogil:
    return a if a > b else b


cdef inline Py_ssize_t read_word(char** word) noexcept nogil:
    return <Py_ssize_t>read_address(word)


cdef inline bint is_late(Thread* thread) noexcept nogil:
    """Whether the pass is over, so that the words just read may be the next one's. It must then do nothing more."""
    fence()
    return thread.index > 0 and read_shared(&thread.team.ended.value) != thread.job.ended


cdef public int team_fit(const int64_t* shapes, Py_ssize_t* table, int64_t* room) noexcept nogil:
    """0 if the model takes inputs of these shapes, which follow each other. Otherwise its reason's number, from 1.

    It fills in the table. `room` gets the bytes of the arena, of each thread's scratch, and of each output.
    """
    return fit(shapes, table, room)


cdef public void team_shapes(const Py_ssize_t* table, int64_t* shapes) noexcept nogil:
    """Those of the outputs. If the data decides any, the table must be as a pass left it."""
    find_shapes(table, shapes)


def fit_shapes(size_t shapes, size_t table, size_t room):
    return team_fit(<int64_t*>shapes, <Py_ssize_t*>table, <int64_t*>room)


def output_shapes(size_t table, size_t shapes):
    team_shapes(<Py_ssize_t*>table, <int64_t*>shapes)
