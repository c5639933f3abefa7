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
    TNNCC_BAD_ARGUMENT, /* a null pointer, or a tensor of the wrong type or size */
    TNNCC_BAD_WEIGHTS,  /* missing, cut, damaged, or from another build */
    TNNCC_WRONG_CPU,
    TNNCC_OUT_OF_MEMORY
} tnncc_status;

typedef enum tnncc_type {
    TNNCC_FLOAT32 = 1,
    TNNCC_FLOAT16,
    TNNCC_INT8,
    TNNCC_UINT8,
    TNNCC_INT32,
    TNNCC_INT64,
    TNNCC_BOOL /* a byte that is 0 or 1 */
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

typedef struct NAME_model NAME_model;

#pragma GCC visibility push(default)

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

int NAME_input_count(void);
int NAME_output_count(void);

/* Fills in all of `tensor`, with null for `data`. If several shapes were compiled, `shape` is the first, and `bytes`
 * is enough for any. If a size is free, both are for one set of sizes that the model takes. */
tnncc_status NAME_describe_input(int index, tnncc_tensor *tensor);
tnncc_status NAME_describe_output(int index, tnncc_tensor *tensor);

/* The least and the most that the model takes along an axis of an input. */
tnncc_status NAME_input_bounds(int index, int axis, int64_t *least, int64_t *most);

/* Describes the outputs for inputs of these shapes, whose data is not read. If the data decides a size, `bytes` is
 * enough for the most that it can be, and only `NAME_run` gives the shape. */
tnncc_status NAME_size_outputs(
    const NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count);

/* Of each output it reads `type`, `bytes` and `data`, and sets `rank` and `shape`. No output may overlap another
 * tensor. A call that finds the workers busy runs on its own thread, and gives the same results. */
tnncc_status NAME_run(
    NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
#endif
