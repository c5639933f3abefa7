#include "frame-placement.h"

#include "error-message.h"

enum { LONGEST_SIDE = 1 << 24 };
static const int PLANES[] = {1, 1, 1, 1, 1, 2, 2, 3}, PIXEL_BYTES[] = {3, 3, 4, 4, 1, 1, 1, 1};

#define REFUSE(format, ...) FAIL(TNNCC_BAD_ARGUMENT, "frame %d " format, index, __VA_ARGS__)

static tnncc_status check(const tnncc_frame *frame, int index) {
    const int format = frame->format, width = frame->width, height = frame->height;
    if (format < TNNCC_RGB || format > TNNCC_I420) return REFUSE("has the unknown format %d", format);
    if (width < 1 || height < 1 || width > LONGEST_SIDE || height > LONGEST_SIDE)
        return REFUSE("cannot be %dx%d", width, height);
    if (PLANES[format] > 1 && (width % 2 || height % 2))
        return REFUSE("is %dx%d, but its format needs even sizes", width, height);
    for (int i = 0; i < PLANES[format]; i++) {
        const int row = i && format == TNNCC_I420 ? width / 2 : width * PIXEL_BYTES[format];
        if (!frame->planes[i]) return REFUSE("has null for its plane %d", i);
        if (frame->pitches[i] < row && frame->pitches[i] > -row)
            return REFUSE("has the pitch %td in plane %d, whose rows have %d bytes", frame->pitches[i], i, row);
    }
    return TNNCC_OK;
}

static int64_t within(int64_t edge, int64_t most) { return edge < 0 ? 0 : edge > most ? most : edge; }

/* Rounded to even with no help from libm, and at least 1. */
static int64_t scaled(int64_t side, double scale) {
    const int64_t rounded = (int64_t)(side * scale + 0x1p52 - 0x1p52);
    return rounded ? rounded : 1;
}

tnncc_status place_frame(
    const tnncc_frame *frame, int index, Resize resize, int64_t height, int64_t width, tnncc_placement *placement) {
    if (check(frame, index)) return TNNCC_BAD_ARGUMENT;
    const tnncc_box given = frame->region;
    tnncc_box part = {0, 0, frame->width, frame->height};
    if (given.left || given.top || given.right || given.bottom)
        part = (tnncc_box){within(given.left, part.right), within(given.top, part.bottom),
                           within(given.right, part.right), within(given.bottom, part.bottom)};
    const int across = part.right - part.left, down = part.bottom - part.top;
    if (across < 1 || down < 1) return REFUSE("is %dx%d, and its region has none of that", frame->width, frame->height);
    if (resize == RESIZE_NONE && (across != width || down != height))
        return REFUSE("is %dx%d, but the model takes %dx%d: compile it with --resize", across, down, (int)width, (int)height);
    int64_t wide = width, tall = height;
    if (resize == RESIZE_CROP || resize == RESIZE_LETTERBOX) {
        const double x = (double)width / across, y = (double)height / down;
        const double scale = (x < y) == (resize == RESIZE_LETTERBOX) ? x : y;
        wide = scaled(across, scale), tall = scaled(down, scale);
    }
    const int64_t left = (width - wide) / 2, top = (height - tall) / 2;
    *placement = (tnncc_placement){part, {left, top, left + wide, top + tall}};
    return TNNCC_OK;
}

void map_to_frame(const tnncc_placement *placement, float *points, size_t count) {
    const tnncc_box to = placement->region, from = placement->box;
    const double across = (double)(to.right - to.left) / (from.right - from.left);
    const double down = (double)(to.bottom - to.top) / (from.bottom - from.top);
    for (float *point = points; count--; point += 2) {
        point[0] = ((double)point[0] - from.left) * across + to.left;
        point[1] = ((double)point[1] - from.top) * down + to.top;
    }
}
