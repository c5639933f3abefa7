/* A neural network compiled by tnncc. It needs only libc.
 *
 * Every function may be called from any thread, and `NAME_run` from many at once. None prints or aborts.
 */
#ifndef TNNCC_NAME_H
#define TNNCC_NAME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TNNCC_TYPES_1 /* every model's header has these */
#define TNNCC_TYPES_1

typedef enum tnncc_status {
    TNNCC_OK,
    TNNCC_BAD_ARGUMENT, /* a null pointer, a tensor of the wrong type or size, or data that the model refuses */
    TNNCC_BAD_WEIGHTS,  /* missing, cut, damaged, or from another build */
    TNNCC_WRONG_CPU,
    TNNCC_OUT_OF_MEMORY,
    TNNCC_WRONG_RESULT /* of the self-test */
} tnncc_status;

typedef enum tnncc_type {
    TNNCC_FLOAT32 = 1,
    TNNCC_FLOAT16,
    TNNCC_INT8,
    TNNCC_UINT8,
    TNNCC_INT32,
    TNNCC_INT64,
    TNNCC_BOOL, /* a byte that is 0 or 1 */
    TNNCC_FLOAT64
} tnncc_type;

#define TNNCC_MAX_RANK 12

typedef struct tnncc_tensor {
    const char *name; /* UTF-8. It is never read by the library: tensors go by position */
    tnncc_type type;
    int rank;
    int64_t shape[TNNCC_MAX_RANK];
    size_t bytes; /* how many there is room for at `data` */
    void *data;   /* yours: dense, in C order, and aligned for its type */
} tnncc_tensor;

#endif

#ifndef TNNCC_TYPES_2
#define TNNCC_TYPES_2

typedef enum tnncc_format {
    TNNCC_RGB,
    TNNCC_BGR,
    TNNCC_RGBA,
    TNNCC_BGRA,
    TNNCC_GRAY,
    TNNCC_NV12, /* planes of Y, and of U and V in turn at half the size */
    TNNCC_NV21, /* the same with V first */
    TNNCC_I420  /* planes of Y, of U and of V */
} tnncc_format;

typedef struct tnncc_box { /* in pixels. The right and bottom edges are not part of it */
    int64_t left, top, right, bottom;
} tnncc_box;

typedef struct tnncc_frame {
    int format;        /* a tnncc_format, or one of those below, with any of their flags */
    int width, height; /* as it is stored */
    const uint8_t *planes[3]; /* as many as the format has */
    ptrdiff_t pitches[3];     /* for each, the bytes from a row to the next. Negative, if it is stored bottom up */
    tnncc_box region;         /* the part to use, which is cut to the frame. All zeros stand for the whole */
} tnncc_frame;

typedef struct tnncc_placement { /* the `region` of a frame was scaled to `box` in the input */
    tnncc_box region, box;
} tnncc_placement;

#endif

#ifndef TNNCC_TYPES_3
#define TNNCC_TYPES_3

#define TNNCC_YUYV 8 /* one plane, with Y, U, Y and V for each two pixels */
#define TNNCC_UYVY 9

/* Flags to join to a format with |. Without the first two, YUV is BT.601 with black at 16. */
#define TNNCC_FULL_RANGE 0x100
#define TNNCC_BT709 0x200
/* The turn clockwise that brings the frame upright. Its region and its placement are those of the upright frame. */
#define TNNCC_ROTATE_90 0x400
#define TNNCC_ROTATE_180 0x800
#define TNNCC_ROTATE_270 0xC00

#endif

typedef struct NAME_model NAME_model;

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif

/* Why this thread's last failed call failed. The text lasts until its next one. */
const char *NAME_error(void);

/* Maps the file `weights.bin`, which must not be written to until the model is destroyed. `threads` counts the
 * caller's own. With 0, and at most, it is the number of CPUs that the process may use. */
tnncc_status NAME_create(const char *weights_path, int threads, NAME_model **model);

/* The same from that file's content. If it is aligned to 64 bytes it is used in place, and must outlive the model.
 * Otherwise it is copied. */
tnncc_status NAME_create_from_memory(const void *weights, size_t bytes, int threads, NAME_model **model);

/* No call on it may be in progress. Null is allowed. */
void NAME_destroy(NAME_model *model);

/* The instruction set that was chosen for this CPU, such as "avx2", and the threads that were started. */
const char *NAME_isa(const NAME_model *model);
int NAME_threads(const NAME_model *model);

/* Restarts the model's random numbers from this seed. No call on it may be in progress. Without it, each model differs. */
tnncc_status NAME_seed(NAME_model *model, uint64_t seed);

int NAME_input_count(void);
int NAME_output_count(void);

/* Fills in all of `tensor`, with null for `data`. If several shapes were compiled, `shape` is the first, and `bytes`
 * is enough for any. If a size is free, both are for one set of sizes that the model takes. */
tnncc_status NAME_describe_input(int index, tnncc_tensor *tensor);
tnncc_status NAME_describe_output(int index, tnncc_tensor *tensor);

/* The least and the most that the model takes along an axis of an input. */
tnncc_status NAME_input_bounds(int index, int axis, int64_t *least, int64_t *most);

/* Describes the outputs for inputs of these shapes, whose data is not read. If the data decides a size, `bytes` is
 * enough for the most that it can be, and only `NAME_run` gives the shape. If nothing bounds that size, `bytes` is
 * enough for the longest that this model has computed so far. */
tnncc_status NAME_size_outputs(
    const NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count);

/* Of each output it reads `type`, `bytes` and `data`, and sets `rank` and `shape`. No output may overlap another
 * tensor. A call that finds the workers busy runs on its own thread, and gives the same results. If a length that
 * the model computes makes an output too large, it sets the shapes and fails. Size the outputs again, and repeat it. */
tnncc_status NAME_run(
    NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count);

/* As `NAME_run`, on a batch of `count` frames that are converted, fitted and normalised as declared at compile time.
 * `placements` gets one for each. `shape` is the input's four sizes, or null for the described ones with that batch. */
tnncc_status NAME_run_frames(NAME_model *model, const tnncc_frame *frames, tnncc_placement *placements, int count,
                             const int64_t *shape, tnncc_tensor *outputs, int output_count);

/* Maps `count` points, each an x and a y, from pixels of the input to those of the frame. A box is two points. */
tnncc_status NAME_to_frame(const tnncc_placement *placement, float *points, size_t count);

/* What the ONNX file said about the model under this key, or null. */
const char *NAME_metadata(const char *key);

/* Runs one input, and compares the outputs with those of the compiler's reference. No other call on the model may be
 * in progress. A build for Linux has no self-test, and returns TNNCC_BAD_ARGUMENT. */
tnncc_status NAME_self_test(NAME_model *model);

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif
#endif
