# The best few of many, in a heap whose root is the worst of those so far.

cdef struct Ranked:
    int64_t key  # the larger the better
    int64_t turn  # and of equal keys, the earlier


cdef inline int64_t float_key(float value) noexcept nogil:
    """In the order of the values, with both zeros equal and NaN above all."""
    cdef FloatBits x
    x.value = value
    cdef int64_t size = x.bits & 0x7FFFFFFF
    return 0x7FFFFFFF if size > 0x7F800000 else -size if x.bits >> 31 else size


cdef inline bint is_worse(Ranked a, Ranked b) noexcept nogil:
    return (a.key < b.key) | ((a.key == b.key) & (a.turn > b.turn))


cdef void sink(Ranked* heap, Py_ssize_t count, Py_ssize_t top, Ranked new) noexcept nogil:
    """Put `new` in place of `heap[top]`. The gap goes to the bottom first, as that needs no branch to be guessed."""
    cdef Py_ssize_t gap = top, child = 2 * top + 1
    while child < count:
        child += is_worse(heap[min(child + 1, count - 1)], heap[child])
        heap[gap] = heap[child]
        gap, child = child, 2 * child + 1
    while gap > top and is_worse(new, heap[(gap - 1) >> 1]):
        heap[gap] = heap[(gap - 1) >> 1]
        gap = (gap - 1) >> 1
    heap[gap] = new
