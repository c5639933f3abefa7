/* Checks frames, and says where they land in the input, as the package's `frames.py` and `placement.py` do. */

#include "NAME.h"

typedef enum { RESIZE_NONE, RESIZE_STRETCH, RESIZE_CROP, RESIZE_LETTERBOX } Resize;

tnncc_status place_frame(
    const tnncc_frame *frame, int index, Resize resize, int64_t height, int64_t width, tnncc_placement *placement);
void map_to_frame(const tnncc_placement *placement, float *points, size_t count);
