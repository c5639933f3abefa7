/* The contract between the runtime and the generated kernels.
 *
 * Kernels are freestanding. They call only memcpy, memset, memmove, and the scheduler that they are given.
 */
#ifndef KERNELS_H
#define KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* The build sets PREFIX to a hash of a module's source, so that the functions of any two modules can be linked together. */
#define JOINED(prefix, name) prefix##_##name
#define PREFIXED(prefix, name) JOINED(prefix, name)
#define EXPORTED(name) PREFIXED(PREFIX, name)

typedef struct Thread Thread;

typedef struct {
    /* Gives the thread more of a kernel's items, in `begin` and `end`. Returns 0 once none are left. */
    int (*claim)(Thread *thread, ptrdiff_t items);
    /* Waits until every item that was claimed is done. */
    void (*barrier)(Thread *thread);
    /* A barrier that also tells the profiler that a step has ended. */
    void (*finish_step)(Thread *thread, int step);
    /* Whether the pass is over, so that what the thread has just read from `table` may belong to the next one. */
    int (*is_late)(Thread *thread);
    /* Gives every thread the leader's `value`, which decides a size, a branch or a loop's end. Only the leader may read
     * that from a tensor, since a loop may have overwritten it by the time that a worker arrives. A thread that gets
     * a negative number must leave the pass: it has failed, or the thread is too far behind. */
    ptrdiff_t (*agree)(Thread *thread, ptrdiff_t value);
} Scheduler;

struct Thread {
    const Scheduler *scheduler;
    char *weights, *arena;
    char **table;     /* as described below */
    uint8_t *scratch; /* no other thread uses it */
    ptrdiff_t begin, end;
    int resumed; /* whether it has had items of this kernel before, so that its scratch is as it left it */
    int leads;
    uint64_t seed, call; /* for random numbers: the model's seed, and how many calls came before this one */
};

/* A table has the addresses of the inputs and the outputs, then a status, then the capacity of each size that grows, and
 * then whatever else `fit` wrote. The status starts as 0. A pass that fails sets it to the number of a refusal, or to
 * OUTGROWN. In that case it has raised a capacity, with which the caller asks `fit` again, and repeats the pass. */
enum { OUTGROWN = -2 };

/* These three have the layout of tnncc_box, tnncc_frame and tnncc_placement in the C library's header. */
typedef struct {
    int64_t left, top, right, bottom;
} Box;

typedef struct {
    int format, width, height;
    const uint8_t *planes[3];
    ptrdiff_t pitches[3];
    Box region;
} Frame;

typedef struct {
    Box region, box;
} Placement;

typedef struct {
    const Frame *frames;
    const Placement *placements;
    ptrdiff_t count, height, width;
    void *input;
} FrameBatch;

/* What a module exports. */

/* `forward` runs the model. `write_frames` makes its picture input, and finds a FrameBatch at `arena`. */
typedef void Work(Thread *thread);

/* Returns 0 if the model takes these inputs, and otherwise the number of a refusal in the manifest, from 1.
 * `shapes` has each input's rank, and then all their extents. It reads the capacities in `table`, which may be 0, and
 * fills in the rest. It gives `bytes` the size of the arena, of a thread's scratch, and of each input and output. */
typedef int Fit(const int64_t *shapes, ptrdiff_t *table, int64_t *bytes);

/* Writes the outputs' extents. If the data decides any, `table` must be as a pass left it. */
typedef void FindShapes(const ptrdiff_t *table, int64_t *shapes);

#endif
