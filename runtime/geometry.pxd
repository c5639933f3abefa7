# The C types of `geometry.py`.

cimport cython
from libc.stdint cimport int64_t

include "freestanding.pxi"

cdef public int64_t clip_edge "EXPORTED(clip_edge)"(int64_t edge, int64_t size) noexcept nogil

@cython.locals(scaled_width=int64_t, scaled_height=int64_t, across=double, down=double, scale=double)
cdef public void place_box "EXPORTED(place_box)"(
    int64_t width, int64_t height, int64_t input_width, int64_t input_height,
    bint crops, bint letterboxes, bint at_top_left, int64_t* box
) noexcept nogil

cdef int64_t _whole_pixels(double length, bint rounds_down) noexcept nogil

cdef public double frame_coordinate "EXPORTED(frame_coordinate)"(
    double x, double box_start, double box_stop, double region_start, double region_stop
) noexcept nogil
