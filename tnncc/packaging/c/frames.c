/* Checks the frames of a call, and places them in the input. */

/* From `geometry.py`, which the Python package uses too. */
int64_t EXPORTED(clip_edge)(int64_t edge, int64_t size);
void EXPORTED(place_box)(
    int64_t width, int64_t height, int64_t input_width, int64_t input_height, int crops, int letterboxes, int at_top_left,
    int64_t *box);
double EXPORTED(frame_coordinate)(double x, double box_start, double box_stop, double region_start, double region_stop);

enum { LONGEST_SIDE = 1 << 24, FORMAT_FLAGS = TNNCC_FULL_RANGE | TNNCC_BT709 | TNNCC_ROTATE_270 };
static const int PLANES[] = {1, 1, 1, 1, 1, 2, 2, 3, 1, 1};      /* by pixel format */
static const int PIXEL_BYTES[] = {3, 3, 4, 4, 1, 1, 1, 1, 2, 2}; /* in the first plane */

#define BAD_FRAME(format, ...) FAIL(TNNCC_BAD_ARGUMENT, "frame %d " format, index, __VA_ARGS__)

static tnncc_status check_frame(const tnncc_frame *frame, int index) {
    const int format = frame->format & ~FORMAT_FLAGS, width = frame->width, height = frame->height;
    if (format < TNNCC_RGB || format > TNNCC_UYVY) return BAD_FRAME("has the unknown format %d", format);
    if (width < 1 || height < 1 || width > LONGEST_SIDE || height > LONGEST_SIDE)
        return BAD_FRAME("cannot be %dx%d", width, height);
    if (PLANES[format] > 1 && (width % 2 || height % 2))
        return BAD_FRAME("is %dx%d, but its format needs even sizes", width, height);
    if (format >= TNNCC_YUYV && width % 2) return BAD_FRAME("is %dx%d, but its format needs an even width", width, height);
    for (int i = 0; i < PLANES[format]; i++) {
        const int row = i && format == TNNCC_I420 ? width / 2 : width * PIXEL_BYTES[format];
        if (!frame->planes[i]) return BAD_FRAME("has null for its plane %d", i);
        if (frame->pitches[i] < row && frame->pitches[i] > -row)
            return BAD_FRAME("has the pitch %td in plane %d, whose rows have %d bytes", frame->pitches[i], i, row);
    }
    return TNNCC_OK;
}

/* Of an upright frame of this size. */
static tnncc_box region_of(tnncc_box given, int width, int height) {
    if (!given.left && !given.top && !given.right && !given.bottom) return (tnncc_box){0, 0, width, height};
    return (tnncc_box){EXPORTED(clip_edge)(given.left, width), EXPORTED(clip_edge)(given.top, height),
                       EXPORTED(clip_edge)(given.right, width), EXPORTED(clip_edge)(given.bottom, height)};
}

static tnncc_status place_frame(const tnncc_frame *frame, int index, int height, int width, tnncc_placement *placement) {
    if (check_frame(frame, index)) return TNNCC_BAD_ARGUMENT;
    const bool is_sideways = frame->format & TNNCC_ROTATE_90; /* TNNCC_ROTATE_270 has that bit too */
    const int upright_width = is_sideways ? frame->height : frame->width;
    const int upright_height = is_sideways ? frame->width : frame->height;
    const tnncc_box region = region_of(frame->region, upright_width, upright_height);
    const int across = region.right - region.left, down = region.bottom - region.top;
    if (across < 1 || down < 1) return BAD_FRAME("is %dx%d, and its region has none of that", upright_width, upright_height);
    if (RESIZE == RESIZE_NONE && (across != width || down != height))
        return BAD_FRAME("is %dx%d, but the model takes %dx%d: compile it with --resize", across, down, width, height);
    int64_t box[4];
    const bool at_top_left = RESIZE == RESIZE_LETTERBOX_TOP_LEFT, letterboxes = RESIZE == RESIZE_LETTERBOX || at_top_left;
    EXPORTED(place_box)(across, down, width, height, RESIZE == RESIZE_CROP, letterboxes, at_top_left, box);
    *placement = (tnncc_placement){region, {box[0], box[1], box[2], box[3]}};
    return TNNCC_OK;
}

tnncc_status NAME_run_frames(NAME_model *model, const tnncc_frame *frames, tnncc_placement *placements, int count,
                             const int64_t *shape, tnncc_tensor *outputs, int output_count) {
    if (!frames || !placements) return IS_NULL(frames ? "placements" : "frames");
    tnncc_tensor input = SIGNATURES->tensors[0];
    const bool has_kernels_type = input.type == TNNCC_FLOAT32 || input.type == TNNCC_INT8 || input.type == TNNCC_UINT8;
    if (INPUTS != 1 || !DESCRIPTION.variants->write_frames || !has_kernels_type)
        return FAIL(TNNCC_BAD_ARGUMENT, "frames need a model with one input, which is a picture of float32 or bytes");
    if (shape && shape[0] != count)
        return FAIL(TNNCC_BAD_ARGUMENT, "got %d frames for a batch of %lld", count, (long long)shape[0]);
    for (int axis = 0; shape && axis < input.rank; axis++) input.shape[axis] = shape[axis];
    input.shape[0] = count;
    Call call;
    if (prepare(model, &input, 1, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    const int height = input.shape[call.signature->height_axis], width = input.shape[call.signature->height_axis + 1];
    for (int i = 0; i < count; i++)
        if (place_frame(&frames[i], i, height, width, &placements[i])) return TNNCC_BAD_ARGUMENT;
    FrameBatch batch = {(const Frame *)frames, (const Placement *)placements, count, height, width};
    return finish(model, &call, &batch, outputs);
}

tnncc_status NAME_to_frame(const tnncc_placement *placement, float *points, size_t count) {
    if (!placement || (!points && count)) return IS_NULL(placement ? "points" : "placement");
    const tnncc_box box = placement->box, region = placement->region;
    for (size_t i = 0; i < count; i++) {
        float *point = points + 2 * i;
        point[0] = EXPORTED(frame_coordinate)(point[0], box.left, box.right, region.left, region.right);
        point[1] = EXPORTED(frame_coordinate)(point[1], box.top, box.bottom, region.top, region.bottom);
    }
    return TNNCC_OK;
}
