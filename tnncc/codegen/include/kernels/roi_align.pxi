# Where `roi_align` takes its samples, along one axis.

cdef struct Bins:
    float start, width
    int samples  # in each


cdef struct Sample:
    Py_ssize_t cells[2]
    float weights[2]


cdef inline Bins bins_between(float start, float stop, int bins, int samples, int most, bint half_pixel) noexcept nogil:
    cdef float shift = 0.5 if half_pixel else 0
    cdef float length = (stop - shift) - (start - shift)
    cdef float width = (1 if length < 1 and not half_pixel else length) / <float>bins
    if samples == 0 and width > 0:
        samples = most if width >= most else <int>width + (<int>width < width)
    return Bins(start - shift, width, samples)


cdef inline Sample sample_of(Bins bins, Py_ssize_t bin, Py_ssize_t index, Py_ssize_t extent) noexcept nogil:
    cdef float within = (<float>index + <float>0.5) * bins.width / <float>bins.samples
    cdef float place = bins.start + <float>bin * bins.width + within
    cdef bint inside = -1 <= place <= <float>extent
    cdef Sample sample
    place = min(max(place, <float>0), <float>(extent - 1)) if inside else 0
    sample.cells[0] = min(<Py_ssize_t>place, extent - 1)
    sample.cells[1] = min(sample.cells[0] + 1, extent - 1)
    sample.weights[1] = place - <float>sample.cells[0]
    sample.weights[0] = inside - sample.weights[1]
    return sample
