# Non-maximum suppression, as the `suppress` op defines it. It needs `ranking.pxi`.

cdef struct Boxes:  # those that remain, with an array for each side, for the sake of vectors
    float* low[2]
    float* high[2]
    float* area


cdef extern from * nogil:
    """
    typedef float sides __attribute__((vector_size(16)));
    typedef int32_t truths __attribute__((vector_size(16)));
    #define any_of(v) (peek(uint64_t, &v) | peek(uint64_t, (char *)&v + 8))
    #define either(truth, a, b) ((sides)(((truth) & (truths)(a)) | (~(truth) & (truths)(b))))

    /* How far the four boxes from `i` on overlap box `last`, along an axis. */
    static inline sides shared_length(const float *lows, const float *highs, Py_ssize_t i, Py_ssize_t last) {
        sides low = peek(sides, lows + i), high = peek(sides, highs + i);
        sides own_low = lows[last] - (sides){0}, own_high = highs[last] - (sides){0};
        return either(own_high < high, own_high, high) - either(own_low > low, own_low, low);
    }

    /* Whether box `last` overlaps one of those before it. It reads up to 31 numbers past them, to no effect. */
    static inline int is_covered(float *const *low, float *const *high, const float *area, Py_ssize_t last, float most) {
        for (Py_ssize_t start = 0; start < last; start += 32) {
            truths near = {0}, hits = {0};
            _Pragma("GCC unroll 8") for (int i = 0; i < 32; i += 4)  /* most are far apart */
                near |= (peek(sides, low[0] + start + i) < high[0][last]) & (peek(sides, high[0] + start + i) > low[0][last]);
            if (!any_of(near)) continue;
            for (Py_ssize_t i = start; i < start + 32 && i < last; i += 4) {
                sides first = shared_length(low[0], high[0], i, last);
                sides common = first * shared_length(low[1], high[1], i, last);
                sides share = common / (peek(sides, area + i) + area[last] - common);
                hits |= (first > 0) & (common > 0) & (share > most) & ((truths){0, 1, 2, 3} < (int32_t)(last - i));
            }
            if (any_of(hits)) return 1;
        }
        return 0;
    }
    """
    bint is_covered(float** low, float** high, const float* area, Py_ssize_t last, float most)


cdef void suppress(
    int64_t* rows, const float* boxes, const float* scores, uint8_t* scratch,
    Py_ssize_t images, Py_ssize_t classes, Py_ssize_t count,
    Py_ssize_t room, int64_t candidates, float eta, bint padded,
    int64_t most, float overlap, bint has_least, float least,
) noexcept nogil:
    cdef Ranked* heap = <Ranked*>scratch  # whose root is the worst, so keys and turns go in negated
    cdef float* edges = <float*>(heap + count)
    cdef Boxes kept = Boxes([edges, edges + room], [edges + 2 * room, edges + 3 * room], edges + 4 * room)
    cdef Py_ssize_t image, label, i, axis, waiting, found, untried, total = 0
    cdef float threshold
    cdef const float* box
    for image in range(images):
        for label in range(classes):
            waiting = found = 0
            for i in range(count):
                heap[waiting] = Ranked(-float_key(scores[i]), -i)
                waiting += scores[i] > least if has_least else scores[i] == scores[i]
            for i in range(waiting // 2 - 1, -1, -1):
                sink(heap, waiting, i, heap[i])
            untried = max(waiting - candidates, 0) if candidates >= 0 else 0
            threshold = overlap
            while waiting > untried and found < min(most, room):
                i = -heap.turn
                waiting -= 1
                sink(heap, waiting, 0, heap[waiting])
                box = boxes + 4 * i
                for axis in range(2):
                    kept.low[axis][found] = min(box[axis], box[2 + axis])
                    kept.high[axis][found] = max(box[axis], box[2 + axis])
                kept.area[found] = (kept.high[0][found] - kept.low[0][found]) * (kept.high[1][found] - kept.low[1][found])
                if not is_covered(kept.low, kept.high, kept.area, found, threshold):
                    found += 1
                    total += 1
                    rows[3 * total], rows[3 * total + 1], rows[3 * total + 2] = image, label, i
                    if eta < 1 and threshold > 0.5:
                        threshold *= eta
            if padded:
                for i in range(found, room):
                    total += 1
                    rows[3 * total], rows[3 * total + 1], rows[3 * total + 2] = image, label, -1
            scores += count
        boxes += 4 * count
    rows[0], rows[1], rows[2] = total, 0, 0
