# Non-maximum suppression, as the `suppress` op defines it. It needs `ranking.pxi`.

cdef struct Boxes:  # those that remain, with an array for each side, for the sake of vectors
    float* low[2]
    float* high[2]
    float* area


cdef extern from * nogil:
    """
    #if defined(__AVX512F__)
    #define SIDE_BYTES 64
    #elif defined(__AVX2__)
    #define SIDE_BYTES 32
    #else
    #define SIDE_BYTES 16
    #endif
    enum { SIDES = SIDE_BYTES / 4, BOX_BLOCK = 32 };
    typedef float sides __attribute__((vector_size(SIDE_BYTES)));
    typedef int32_t truths __attribute__((vector_size(SIDE_BYTES)));
    #define either(truth, a, b) ((sides)(((truth) & (truths)(a)) | (~(truth) & (truths)(b))))

    static inline int any_of(truths v) {
    #if defined(__AVX512F__)
        return _mm512_test_epi32_mask((__m512i)v, (__m512i)v) != 0;
    #else
        uint64_t found = 0;
        _Pragma("GCC unroll 4") for (int i = 0; i < SIDE_BYTES; i += 8) found |= peek(uint64_t, (char *)&v + i);
        return found != 0;
    #endif
    }

    /* How far a vector of boxes from `i` on overlap box `last`, along an axis. */
    static inline sides shared_length(const float *lows, const float *highs, Py_ssize_t i, Py_ssize_t last) {
        sides low = peek(sides, lows + i), high = peek(sides, highs + i);
        sides own_low = lows[last] - (sides){0}, own_high = highs[last] - (sides){0};
        return either(own_high < high, own_high, high) - either(own_low > low, own_low, low);
    }

    /* Whether any of a block of boxes starts by `start_by` and ends from `end_from` on, along both axes. */
    static inline int any_reaches(float *const *low, float *const *high, Py_ssize_t block, const float *start_by, const float *end_from) {
        truths found = {0};
        _Pragma("GCC unroll 8") for (int i = 0; i < BOX_BLOCK; i += SIDES)
            found |= (peek(sides, low[0] + block + i) <= start_by[0]) & (peek(sides, high[0] + block + i) >= end_from[0]) &
                     (peek(sides, low[1] + block + i) <= start_by[1]) & (peek(sides, high[1] + block + i) >= end_from[1]);
        return any_of(found);
    }

    /* Whether box `last` overlaps one of those before it. It reads up to 31 numbers past them, to no effect. */
    static inline int is_covered(float *const *low, float *const *high, const float *area, Py_ssize_t last, float most) {
        static const int32_t lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        /* A box that overlaps it by more than `most` covers that share of each side. Few do, so the rest are not measured. */
        float start_by[2], end_from[2];
        for (int axis = 0; axis < 2; axis++) {
            const float covered = most > 0 ? 0.99f * most * (high[axis][last] - low[axis][last]) : 0;
            start_by[axis] = high[axis][last] - covered;
            end_from[axis] = low[axis][last] + covered;
        }
        for (Py_ssize_t start = 0; start < last; start += BOX_BLOCK) {
            if (!any_reaches(low, high, start, start_by, end_from)) continue;
            truths hits = {0};
            for (Py_ssize_t i = start; i < start + BOX_BLOCK && i < last; i += SIDES) {
                sides first = shared_length(low[0], high[0], i, last);
                sides common = first * shared_length(low[1], high[1], i, last);
                sides share = common / (peek(sides, area + i) + area[last] - common);
                hits |= (first > 0) & (common > 0) & (share > most) & (peek(truths, lane_numbers) < (int32_t)(last - i));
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
