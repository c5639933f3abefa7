# Turns frames into a model's input. It gathers the bytes around each pixel, and generated functions do the arithmetic.

cdef extern from * nogil:
    """
    #define byte_at(v, bit) ({ typedef uint32_t words_ __attribute__((vector_size(sizeof(v)))); \\
        (__typeof__(v))((words_)(v) >> (bit) & 255); })
    #define eight_bytes_at(p) peek(uint64_t, p)
    #define two_bytes_at(p) peek(uint16_t, p)
    """
    ints byte_at(ints v, int bit)
    uint64_t eight_bytes_at(const uint8_t* p)
    uint32_t two_bytes_at(const uint8_t* p)

cdef enum:
    RGB, BGR, RGBA, BGRA, GRAY, NV12, NV21, I420

cdef enum:
    RUN = 128  # pixels that are gathered at a time
    COLUMNS = 1024  # whose taps are worked out at a time
    BANDS = 32  # the items of work. They are fixed, as a thread may read the frames only once it holds one


cdef struct Box:  # this and the next two are as in the C library's header
    int64_t left, top, right, bottom


cdef struct Frame:
    int format, width, height
    const uint8_t* planes[3]
    Py_ssize_t pitches[3]
    Box region


cdef struct Placement:
    Box region, box


cdef struct Batch:
    const Frame* frames
    const Placement* placements
    Py_ssize_t count, height, width
    Element* input


cdef struct Run:
    int32_t words[4][RUN]  # the four pixels around each; for YUV, two rows of luma and then two of chroma
    int shifts[3]  # the bits at which red, green and blue start; or U and V
    float opaque  # the least alpha
    float down  # the lower row's share


cdef inline int64_t tap(int64_t place, int64_t start, int64_t length, double scale, float* share) noexcept nogil:
    """The pixel before a place's centre. `share` gets that of the next, which is 0 at the last."""
    cdef double exact = max(0.0, min((place + 0.5) * scale - 0.5, <double>(length - 1)))
    share[0] = <float>(exact - <int32_t>exact)
    return start + <int32_t>exact


cdef inline void gather_packed(
    Run* run, int side, const uint8_t* row, const int32_t* columns, int count, int step, int width
) noexcept nogil:
    cdef int32_t* lefts = run.words[2 * side]
    cdef int32_t* rights = run.words[2 * side + 1]
    cdef uint64_t pair
    cdef Py_ssize_t i
    while count and (width - columns[count - 1]) * step < 8:  # nothing past the row's end may be read
        count -= 1
        pair = 0
        for i in range((width - columns[count]) * step):
            pair |= <uint64_t>row[columns[count] * step + i] << 8 * i
        lefts[count], rights[count] = <int32_t>pair, <int32_t>(pair >> 8 * step)
    for i in range(count):
        pair = eight_bytes_at(row + <Py_ssize_t>columns[i] * step)
        lefts[i], rights[i] = <int32_t>pair, <int32_t>(pair >> 8 * step)


cdef inline void gather_yuv(
    Run* run, int side, const Frame* frame, Py_ssize_t row, const int32_t* columns, int count
) noexcept nogil:
    cdef const uint8_t* y = frame.planes[0] + row * frame.pitches[0]
    cdef const uint8_t* u = frame.planes[1] + row // 2 * frame.pitches[1]
    cdef const uint8_t* v = frame.planes[2] + row // 2 * frame.pitches[2] if frame.format == I420 else u + 1
    cdef int32_t* lumas = run.words[side]
    cdef int32_t* chromas = run.words[2 + side]
    cdef Py_ssize_t i, x, left, right
    while count and columns[count - 1] == frame.width - 1:
        count -= 1
        left = columns[count] >> 1 if frame.format == I420 else columns[count] & ~1
        lumas[count], chromas[count] = y[columns[count]], u[left] | v[left] << 8
    if frame.format == I420:
        for i in range(count):
            x = columns[i]
            left, right = x >> 1, (x + 1) >> 1
            lumas[i], chromas[i] = two_bytes_at(y + x), u[left] | v[left] << 8 | u[right] << 16 | <uint32_t>v[right] << 24
    else:
        for i in range(count):
            x = columns[i]
            lumas[i], chromas[i] = two_bytes_at(y + x), two_bytes_at(u + (x & ~1)) | two_bytes_at(u + ((x + 1) & ~1)) << 16


cdef void gather(Run* run, int side, const Frame* frame, Py_ssize_t row, const int32_t* columns, int count) noexcept nogil:
    """Each call has its step as a constant. A grey input takes luma as it is."""
    cdef const uint8_t* pixels = frame.planes[0] + row * frame.pitches[0]
    if frame.format <= BGR:
        gather_packed(run, side, pixels, columns, count, 3, frame.width)
    elif frame.format <= BGRA:
        gather_packed(run, side, pixels, columns, count, 4, frame.width)
    elif frame.format == GRAY or CHANNELS == 1:
        gather_packed(run, side, pixels, columns, count, 1, frame.width)
    else:
        gather_yuv(run, side, frame, row, columns, count)


cdef void write_rows(const Batch* batch, Py_ssize_t image, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Frame* frame = batch.frames + image
    cdef Box region = batch.placements[image].region, box = batch.placements[image].box
    cdef Py_ssize_t width = batch.width, plane = batch.height * width
    cdef Py_ssize_t left = max(box.left, 0), right = min(box.right, width), start, row, x, i, count
    cdef double wider = <double>(region.right - region.left) / (box.right - box.left)
    cdef double taller = <double>(region.bottom - region.top) / (box.bottom - box.top)
    cdef Element* y = batch.input + image * plane * CHANNELS
    cdef bint is_yuv = frame.format >= NV12 and CHANNELS > 1, is_grey = frame.format >= GRAY
    cdef int32_t[COLUMNS] columns
    cdef float[COLUMNS] across
    cdef int64_t upper
    cdef Run run
    memset(&run, 0, sizeof(run))
    memset(across, 0, sizeof(across))
    run.opaque = 0 if frame.format == RGBA or frame.format == BGRA else 255
    if is_yuv:
        run.shifts[0 if frame.format == NV21 else 1] = 8
    elif not is_grey:
        run.shifts[1], run.shifts[0 if frame.format == BGR or frame.format == BGRA else 2] = 8, 16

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
            upper = tap(row - box.top, region.top, region.bottom - region.top, taller, &run.down)
            for x from 0 <= x < min(COLUMNS, right - start) by RUN:
                count = min(RUN, right - start - x)
                for i in range(2):
                    gather(&run, i, frame, min(upper + i, region.bottom - 1), columns + x, count)
                if is_yuv:
                    blend_yuv(y + (row * width + start + x) * PIXEL_STEP, plane, count, &run, across + x)
                else:
                    blend_packed(y + (row * width + start + x) * PIXEL_STEP, plane, count, &run, across + x)


cdef void take_frames(void* state) noexcept nogil:
    cdef Thread* thread = <Thread*>state
    cdef const Batch* batch = <Batch*>thread.job.arena
    cdef int64_t first, stop, height, image
    cdef uint64_t mode = start_work(thread)
    while claim(thread, BANDS):
        height = batch.height
        first, stop = batch.count * height * thread.begin // BANDS, batch.count * height * thread.end // BANDS
        for image in range(first // height, (stop + height - 1) // height):
            write_rows(batch, image, max(first - image * height, 0), min(stop - image * height, height))
    wait_for_others(thread)
    set_float_mode(mode)


cdef public void team_frames(
    void* team, int threads, const void* frames, const void* placements, Py_ssize_t count, Py_ssize_t height,
    Py_ssize_t width, void* input
) noexcept nogil:
    """Write an input of this batch, height and width. The frames and their placements must have been checked."""
    cdef Batch batch = Batch(<Frame*>frames, <Placement*>placements, count, height, width, <Element*>input)
    lead(<Team*>team, Job(NULL, <char*>&batch, NULL, NULL, threads, 0, 0, 0, take_frames))


def write_frames(size_t team, int threads, size_t frames, size_t placements, int count, int height, int width, size_t y):
    with nogil:
        team_frames(<void*>team, threads, <void*>frames, <void*>placements, count, height, width, <void*>y)
