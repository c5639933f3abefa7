# Non-maximum suppression, as the `detect` op defines it.

cdef struct Detection:
    float score
    int32_t label
    int32_t prior


cdef inline bint ranks_before(Detection a, Detection b) noexcept nogil:
    if a.score != b.score:
        return a.score > b.score
    return a.label < b.label if a.label != b.label else a.prior < b.prior


cdef Py_ssize_t insert_ranked(Detection* best, Py_ssize_t count, Py_ssize_t room, Detection new) noexcept nogil:
    """Keep the `room` best, in order. Returns how many there now are."""
    cdef Py_ssize_t i = count
    while i > 0 and ranks_before(new, best[i - 1]):
        if i < room:
            best[i] = best[i - 1]
        i -= 1
    if i < room:
        best[i] = new
    return min(count + 1, room)


cdef inline float box_area(const float* box) noexcept nogil:
    return max(box[2] - box[0], <float>0) * max(box[3] - box[1], <float>0)


cdef inline bint overlaps(const float* a, const float* b, float threshold) noexcept nogil:
    cdef float width = min(a[2], b[2]) - max(a[0], b[0])
    cdef float height = min(a[3], b[3]) - max(a[1], b[1])
    cdef float common = width * height
    return width > 0 and height > 0 and common / (box_area(a) + box_area(b) - common) > threshold


cdef void detect(
    float* rows, const float* boxes, const float* scores, uint8_t* scratch,
    Py_ssize_t images, Py_ssize_t priors, Py_ssize_t classes, Py_ssize_t box_classes, Py_ssize_t background,
    Py_ssize_t candidates, Py_ssize_t keep, float score_threshold, float overlap_threshold, float eta,
) noexcept nogil:
    """`scratch` has room for `candidates + keep` detections."""
    cdef Detection* ranked = <Detection*>scratch
    cdef Detection* best = ranked + candidates
    cdef float* end = rows + 7 * keep * images
    cdef const float* own
    cdef Py_ssize_t image, label, i, j, count, kept, found, pitch = 4 * box_classes
    cdef float threshold
    for image in range(images):
        found = 0
        for label in range(classes):
            count = kept = 0
            for i in range(0 if label == background else priors):
                if scores[i * classes + label] > score_threshold:
                    count = insert_ranked(ranked, count, candidates, Detection(scores[i * classes + label], label, i))
            own = boxes + 4 * (label % box_classes)
            threshold = overlap_threshold
            for i in range(count):
                for j in range(kept):
                    if overlaps(own + pitch * ranked[j].prior, own + pitch * ranked[i].prior, threshold):
                        break
                else:
                    ranked[kept] = ranked[i]
                    found = insert_ranked(best, found, keep, ranked[i])
                    kept += 1
                    if eta < 1 and threshold > 0.5:
                        threshold *= eta
        for label in range(classes):
            for i in range(found):
                if best[i].label == label:
                    rows[0] = image
                    rows[1] = label
                    rows[2] = best[i].score
                    memcpy(rows + 3, boxes + pitch * best[i].prior + 4 * (label % box_classes), 16)
                    rows += 7
        boxes += pitch * priors
        scores += classes * priors
    while rows < end:
        rows[0] = -1
        rows += 1
