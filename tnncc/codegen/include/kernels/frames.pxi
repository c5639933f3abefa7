# Turns frames into a model's input. It gathers the bytes around each pixel, and generated functions do the arithmetic.

cdef extern from * nogil:
    """
    #define LANES_OF(T, v) T __attribute__((vector_size(sizeof(v))))
    #define words_of(v) ((LANES_OF(uint32_t, v))(v))
    #define byte_at(v, bit) ((__typeof__(v))(words_of(v) >> (bit) & 255))
    #define centred_byte_at(v, bit) ((__typeof__(v))((LANES_OF(int32_t, v))((words_of(v) ^ 0x8080) << (24 - (bit))) >> 24))
    #define next_chroma(v, columns) ((__typeof__(v))(words_of(v) >> ((words_of(columns) & 1) << 4)))
    #define eight_bytes_at(p) peek(uint64_t, p)
    #define four_bytes_at(p) peek(uint32_t, p)

    /* Four pixels at a time, as it is the number of stores that limits a gather. */
    typedef uint32_t four_words __attribute__((vector_size(16)));
    typedef uint64_t two_pairs __attribute__((vector_size(16)));
    #define store_words(p, a, b, c, d) ({ four_words w_ = {a, b, c, d}; memcpy(p, &w_, 16); })
    #define store_low_words(p, ab, cd) \\
        ({ four_words w_ = shuffle((four_words)(ab), (four_words)(cd), 0, 2, 4, 6); memcpy(p, &w_, 16); })
    #define store_pairs(lefts, rights, bits, a, b, c, d) ({ two_pairs ab_ = {a, b}, cd_ = {c, d}; \\
        store_low_words(lefts, ab_, cd_); store_low_words(rights, ab_ >> (bits), cd_ >> (bits)); })
    """
    void store_words(int32_t* p, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
    void store_pairs(int32_t* lefts, int32_t* rights, int bits, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
    ints byte_at(ints v, int bit)
    ints centred_byte_at(ints v, int bit)  # one of the lower two, less 128
    ints next_chroma(ints v, ints columns)  # that of the next column, which at an even one is the same
    uint64_t eight_bytes_at(const uint8_t* p)
    uint32_t four_bytes_at(const uint8_t* p)

cdef enum:
    RGB, BGR, RGBA, BGRA, GRAY, NV12, NV21, I420, YUYV, UYVY

cdef enum:  # above its pixel format, a frame's `format` has the number of a YUV matrix, and then of quarter turns
    PIXEL_FORMAT = 255
    MATRIX_SHIFT = 8
    TURNS_SHIFT = 10

cdef enum:
    COLUMNS = 1024  # whose taps are worked out at a time
    BANDS = 32  # the items of work. They are fixed, as a thread may read the frames only once it holds one


cdef extern from "kernels.h":
    ctypedef struct Box:
        int64_t left, top, right, bottom

    ctypedef struct Frame:
        int format, width, height
        const uint8_t* planes[3]
        Py_ssize_t pitches[3]

    ctypedef struct Placement:
        Box region, box

    ctypedef struct FrameBatch:
        const Frame* frames
        const Placement* placements
        Py_ssize_t count, height, width
        void* input


cdef struct Run:
    int32_t words[2][RUN]  # for each pixel, the frame's to its left and to its right; or, of YUV, luma and chroma
    int shifts[3]  # the bits at which red, green and blue start; or U and V
    float opaque  # the least alpha
    float matrix[6]  # a `YuvMatrix`
    int format, turns  # the frame's, which are clockwise
    # At an odd column, `mix_yuv` gives the right pixel a chroma of its own. These stand in where every column needs that.
    int32_t odd[RUN]


cdef struct Line:  # where a plane has the samples for one row of the upright frame
    const uint8_t* start
    Py_ssize_t step


cdef inline int64_t tap(int64_t place, int64_t start, int64_t length, double scale, float* share) noexcept nogil:
    """The pixel before a place's centre. `share` gets that of the next, which is 0 at the last."""
    cdef double exact = max(0.0, min((place + 0.5) * scale - 0.5, <double>(length - 1)))
    share[0] = <float>(exact - <int32_t>exact)
    return start + <int32_t>exact


cdef uint64_t bytes_within(const uint8_t* row, Py_ssize_t first, Py_ssize_t length) noexcept nogil:
    """Up to eight bytes of a row, past whose end nothing may be read."""
    cdef uint64_t pair = 0
    cdef Py_ssize_t i
    if length - first >= 8:
        return eight_bytes_at(row + first)
    for i in range(length - first):
        pair |= <uint64_t>row[first + i] << 8 * i
    return pair


cdef inline void gather_packed(
    Run* run, const uint8_t* row, const int32_t* columns, Py_ssize_t count, Py_ssize_t step, int width
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t pair
    while count and (count % 4 or (width - columns[count - 1]) * step < 8):
        count -= 1
        pair = bytes_within(row, columns[count] * step, width * step)
        run.words[0][count], run.words[1][count] = <int32_t>pair, <int32_t>(pair >> 8 * step)
    for i in range(0, count, 4):
        store_pairs(
            &run.words[0][i], &run.words[1][i], 8 * step,
            eight_bytes_at(row + columns[i] * step), eight_bytes_at(row + columns[i + 1] * step),
            eight_bytes_at(row + columns[i + 2] * step), eight_bytes_at(row + columns[i + 3] * step),
        )


cdef inline uint32_t interleaved(uint32_t u, uint32_t v) noexcept nogil:
    return (u & 255) | (v & 255) << 8 | (u & 0xFF00) << 8 | (v & 0xFF00) << 16


cdef inline void gather_yuv(
    Run* run, const Frame* frame, Py_ssize_t row, const int32_t* columns, Py_ssize_t count
) noexcept nogil:
    cdef const uint8_t* y = frame.planes[0] + row * frame.pitches[0]
    cdef const uint8_t* u = frame.planes[1] + row // 2 * frame.pitches[1]
    cdef const uint8_t* v = frame.planes[2] + row // 2 * frame.pitches[2] if run.format == I420 else NULL
    cdef Py_ssize_t i, x, a, b, c, d, width = frame.width
    while count and (count % 4 or columns[count - 1] + 8 > width):
        count -= 1
        x = columns[count]
        run.words[0][count] = bytes_within(y, x, width)
        if v:
            run.words[1][count] = interleaved(bytes_within(u, x >> 1, width >> 1), bytes_within(v, x >> 1, width >> 1))
        else:
            run.words[1][count] = bytes_within(u, x & ~1, width)
    if v:
        for i in range(count):
            x = columns[i]
            run.words[0][i] = four_bytes_at(y + x)
            run.words[1][i] = interleaved(four_bytes_at(u + (x >> 1)), four_bytes_at(v + (x >> 1)))
    else:
        for i in range(0, count, 4):
            a, b, c, d = columns[i], columns[i + 1], columns[i + 2], columns[i + 3]
            store_words(
                &run.words[0][i], four_bytes_at(y + a), four_bytes_at(y + b), four_bytes_at(y + c), four_bytes_at(y + d)
            )
            a, b, c, d = a & ~1, b & ~1, c & ~1, d & ~1
            store_words(
                &run.words[1][i], four_bytes_at(u + a), four_bytes_at(u + b), four_bytes_at(u + c), four_bytes_at(u + d)
            )


cdef inline Line line_of(
    const uint8_t* plane, Py_ssize_t pitch, Py_ssize_t step, Py_ssize_t width, Py_ssize_t height, int turns, Py_ssize_t row
) noexcept nogil:
    """The plane has `width` by `height` samples as it is stored, which lie `step` bytes apart in a row."""
    cdef Line line
    if turns == 0:
        line.start, line.step = plane + row * pitch, step
    elif turns == 1:
        line.start, line.step = plane + (height - 1) * pitch + row * step, -pitch
    elif turns == 2:
        line.start, line.step = plane + (height - 1 - row) * pitch + (width - 1) * step, -step
    else:
        line.start, line.step = plane + (width - 1 - row) * step, pitch
    return line


cdef inline int32_t pixel_at(const uint8_t* pixel, int size) noexcept nogil:
    if size == 4:
        return four_bytes_at(pixel)
    if size == 3:
        return pixel[0] | pixel[1] << 8 | pixel[2] << 16
    return pixel[0]


cdef inline void gather_line(
    Run* run, Line line, Py_ssize_t last, const int32_t* columns, Py_ssize_t count, int size
) noexcept nogil:
    """As `gather_packed`, for pixels that do not lie side by side."""
    cdef Py_ssize_t i
    for i in range(count):
        run.words[0][i] = pixel_at(line.start + columns[i] * line.step, size)
        run.words[1][i] = pixel_at(line.start + min(columns[i] + 1, last) * line.step, size)


cdef inline void gather_yuv_lines(
    Run* run, const Frame* frame, Line luma, Py_ssize_t last, Py_ssize_t row, const int32_t* columns, Py_ssize_t count
) noexcept nogil:
    """As `gather_yuv`, for a frame that is turned, or whose chroma lies among its luma."""
    cdef bint is_packed = run.format >= YUYV, is_sideways = run.turns & 1
    # Shifts from upright pixels to chroma samples. Packed chroma is halved only along the stored rows.
    cdef int across = 0 if is_packed and is_sideways else 1
    cdef int down = 0 if is_packed and not is_sideways else 1
    cdef Py_ssize_t i, left, right, width = frame.width >> 1, height = frame.height if is_packed else frame.height >> 1
    cdef int first_u = 1 if run.format == YUYV else 0
    cdef Line u, v
    if is_packed:
        u = line_of(frame.planes[0] + first_u, frame.pitches[0], 4, width, height, run.turns, row >> down)
        v.start, v.step = u.start + 2, u.step
    elif run.format == I420:
        u = line_of(frame.planes[1], frame.pitches[1], 1, width, height, run.turns, row >> down)
        v = line_of(frame.planes[2], frame.pitches[2], 1, width, height, run.turns, row >> down)
    else:
        u = line_of(frame.planes[1], frame.pitches[1], 2, width, height, run.turns, row >> down)
        v.start, v.step = u.start + 1, u.step
    for i in range(count):
        left, right = columns[i], min(columns[i] + 1, last)
        run.words[0][i] = luma.start[left * luma.step] | luma.start[right * luma.step] << 8
        left, right = left >> across, right >> across
        run.words[1][i] = interleaved(
            u.start[left * u.step] | u.start[right * u.step] << 8, v.start[left * v.step] | v.start[right * v.step] << 8
        )


cdef void scale_scattered_row(
    float* levels, Run* run, const Frame* frame, Py_ssize_t row, const int32_t* columns, const float* across, int count
) noexcept nogil:
    """As `scale_row`, for a frame that is turned, or whose luma has chroma in between."""
    cdef int size = 3 if run.format <= BGR else 4 if run.format <= BGRA else 2 if run.format >= YUYV else 1
    cdef const uint8_t* first = frame.planes[0] + (1 if run.format == UYVY else 0)
    cdef Line line = line_of(first, frame.pitches[0], size, frame.width, frame.height, run.turns, row)
    cdef Py_ssize_t last = (frame.height if run.turns & 1 else frame.width) - 1
    if run.format >= NV12 and CHANNELS > 1:
        gather_yuv_lines(run, frame, line, last, row, columns, count)
        mix_yuv(levels, count, run, run.odd, across)
    else:
        gather_line(run, line, last, columns, count, size)
        mix_packed(levels, count, run, columns, across)


cdef void scale_row(
    float* levels, Run* run, const Frame* frame, Py_ssize_t row, const int32_t* columns, const float* across, int count
) noexcept nogil:
    """Part of an upright row at the input's width, as `RUN` levels of each colour. A grey input takes luma as it is."""
    if run.turns or run.format >= YUYV:
        scale_scattered_row(levels, run, frame, row, columns, across, count)
        return
    cdef const uint8_t* pixels = frame.planes[0] + row * frame.pitches[0]
    if run.format >= NV12 and CHANNELS > 1:
        gather_yuv(run, frame, row, columns, count)
        mix_yuv(levels, count, run, columns, across)
        return
    if run.format <= BGR:  # each call has its step as a constant
        gather_packed(run, pixels, columns, count, 3, frame.width)
    elif run.format <= BGRA:
        gather_packed(run, pixels, columns, count, 4, frame.width)
    else:
        gather_packed(run, pixels, columns, count, 1, frame.width)
    mix_packed(levels, count, run, columns, across)


cdef void describe(Run* run, int flagged_format) noexcept nogil:
    cdef int format = flagged_format & PIXEL_FORMAT
    memset(run, 0, sizeof(Run))
    memset(run.odd, 1, sizeof(run.odd))
    memcpy(run.matrix, YUV_MATRICES[flagged_format >> MATRIX_SHIFT & 3], sizeof(run.matrix))
    run.format = format
    run.turns = flagged_format >> TURNS_SHIFT
    run.opaque = 0 if format == RGBA or format == BGRA else 255
    if format >= NV12 and CHANNELS > 1:
        run.shifts[0 if format == NV21 else 1] = 8
    elif format < GRAY:
        run.shifts[1], run.shifts[0 if format == BGR or format == BGRA else 2] = 8, 16


cdef void write_rows(const FrameBatch* batch, Py_ssize_t image, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Frame* frame = batch.frames + image
    cdef Box region = batch.placements[image].region, box = batch.placements[image].box
    cdef Py_ssize_t width = batch.width, plane = batch.height * width
    cdef Py_ssize_t left = max(box.left, 0), right = min(box.right, width), start, row, x, i, count
    cdef double wider = <double>(region.right - region.left) / (box.right - box.left)
    cdef double taller = <double>(region.bottom - region.top) / (box.bottom - box.top)
    cdef Element* y = <Element*>batch.input + image * plane * CHANNELS
    cdef int32_t[COLUMNS] columns
    cdef float[COLUMNS] across
    cdef float[2][4 * RUN] levels
    cdef float down
    cdef int64_t upper
    cdef Run run
    describe(&run, frame.format)
    memset(across, 0, sizeof(across))
    memset(columns, 0, sizeof(columns))

    for row in range(first, stop):
        if box.top <= row < box.bottom:
            fill_pixels(y + row * width * PIXEL_STEP, plane, left)
            fill_pixels(y + (row * width + right) * PIXEL_STEP, plane, width - right)
        else:
            fill_pixels(y + row * width * PIXEL_STEP, plane, width)
    for start from left <= start < right by COLUMNS:
        for x in range(min(COLUMNS, right - start)):
            columns[x] = tap(start + x - box.left, region.left, region.right - region.left, wider, across + x)
        for row in range(max(first, box.top), min(stop, box.bottom)):
            upper = tap(row - box.top, region.top, region.bottom - region.top, taller, &down)
            for x from 0 <= x < min(COLUMNS, right - start) by RUN:
                count = min(RUN, right - start - x)
                for i in range(2):
                    scale_row(levels[i], &run, frame, min(upper + i, region.bottom - 1), columns + x, across + x, count)
                mix_rows(y + (row * width + start + x) * PIXEL_STEP, plane, count, levels[0], levels[1], down)


cdef public void write_frames "EXPORTED(write_frames)"(Thread* thread) noexcept nogil:
    cdef const FrameBatch* batch = <FrameBatch*>thread.arena
    cdef int64_t first, stop, height, image
    while claim(thread, BANDS):
        height = batch.height
        first, stop = batch.count * height * thread.begin // BANDS, batch.count * height * thread.end // BANDS
        for image in range(first // height, (stop + height - 1) // height):
            write_rows(batch, image, max(first - image * height, 0), min(stop - image * height, height))
    barrier(thread)
