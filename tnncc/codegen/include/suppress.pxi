# Non-maximum suppression, as the `suppress` op defines it. It needs `ranking.pxi`.

cdef struct Boxes:  # those that remain, with an array for each side, so that the C compiler can use vectors
    float* low[2]
    float* high[2]
    float* area


cdef inline bint is_covered(Boxes kept, Py_ssize_t count, float overlap) noexcept nogil:
    """Whether box `count` overlaps one of those before it."""
    cdef Py_ssize_t i, start
    cdef float first, second, common
    cdef int hits = 0
    for start in range(0, count, 32):
        for i in range(start, min(start + 32, count)):
            first = min(kept.high[0][i], kept.high[0][count]) - max(kept.low[0][i], kept.low[0][count])
            second = min(kept.high[1][i], kept.high[1][count]) - max(kept.low[1][i], kept.low[1][count])
            common = first * second
            hits |= (first > 0) & (common > 0) & (common / (kept.area[i] + kept.area[count] - common) > overlap)
        if hits:
            return True
    return False


cdef void suppress(
    int64_t* rows, const float* boxes, const float* scores, uint8_t* scratch,
    Py_ssize_t images, Py_ssize_t classes, Py_ssize_t count, Py_ssize_t room, int64_t most, float overlap, float least,
) noexcept nogil:
    cdef Ranked* heap = <Ranked*>scratch  # whose root is the worst, so keys and turns go in negated
    cdef float* sides = <float*>(heap + count)
    cdef Boxes kept = Boxes([sides, sides + room], [sides + 2 * room, sides + 3 * room], sides + 4 * room)
    cdef Py_ssize_t image, label, i, axis, waiting, found, total = 0
    cdef const float* box
    for image in range(images):
        for label in range(classes):
            waiting = found = 0
            for i in range(count):
                heap[waiting] = Ranked(-float_key(scores[i]), -i)
                waiting += scores[i] > least
            for i in range(waiting // 2 - 1, -1, -1):
                sink(heap, waiting, i, heap[i])
            while waiting and found < min(most, room):
                i = -heap.turn
                waiting -= 1
                sink(heap, waiting, 0, heap[waiting])
                box = boxes + 4 * i
                for axis in range(2):
                    kept.low[axis][found] = min(box[axis], box[2 + axis])
                    kept.high[axis][found] = max(box[axis], box[2 + axis])
                kept.area[found] = (kept.high[0][found] - kept.low[0][found]) * (kept.high[1][found] - kept.low[1][found])
                if not is_covered(kept, found, overlap):
                    found += 1
                    total += 1
                    rows[3 * total], rows[3 * total + 1], rows[3 * total + 2] = image, label, i
            scores += count
        boxes += 4 * count
    rows[0], rows[1], rows[2] = total, 0, 0
