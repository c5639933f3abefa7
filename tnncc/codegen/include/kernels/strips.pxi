# The rows of an image that one thread holds between two stages of a `strips` op.

from libc.string cimport memmove

cdef struct Strip:
    uint8_t* memory
    uint8_t* origin  # where the image's first pixel would be, were all of its rows held
    Py_ssize_t row_bytes, left_bytes, height
    int fill  # each byte of padding
    Py_ssize_t image, top, bottom  # what is held; rows outside the image are padding
    Py_ssize_t first, last  # the rows that the stage before must now compute


cdef Strip open_strip(
    uint8_t* memory, Py_ssize_t rows, Py_ssize_t row_bytes, Py_ssize_t left_bytes, Py_ssize_t right_bytes,
    Py_ssize_t height, int fill,
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        memset(memory + row * row_bytes, fill, left_bytes)
        memset(memory + (row + 1) * row_bytes - right_bytes, fill, right_bytes)
    return Strip(memory, memory, row_bytes, left_bytes, height, fill, -1, 0, 0, 0, 0)


cdef void slide(Strip* strip, Py_ssize_t image, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    """Hold rows `top` to `bottom`. Those that are held already move up, and are not computed again."""
    cdef Py_ssize_t row, kept = max(strip.bottom - top, 0) if image == strip.image and top >= strip.top else 0
    if kept:
        memmove(strip.memory, strip.memory + (top - strip.top) * strip.row_bytes, kept * strip.row_bytes)
    for row in range(top + kept, bottom):
        if row < 0 or row >= strip.height:
            memset(strip.memory + (row - top) * strip.row_bytes, strip.fill, strip.row_bytes)
    strip.origin = strip.memory - top * strip.row_bytes + strip.left_bytes
    strip.image, strip.top, strip.bottom = image, top, max(bottom, top + kept)
    strip.first = min(max(top + kept, 0), strip.height)
    strip.last = min(max(bottom, strip.first), strip.height)
