/* The functions of the public header, over the runtime's core. They check their arguments and word the errors. */

#include "core.c"
#include "public-header.h"

typedef enum { RESIZE_NONE, RESIZE_STRETCH, RESIZE_CROP, RESIZE_LETTERBOX, RESIZE_LETTERBOX_TOP_LEFT } Resize;

typedef struct { /* what the manifest says of a variant, beyond what the core needs */
    const tnncc_tensor *tensors; /* the inputs, then the outputs */
    const int64_t *bounds;       /* the least and the most, for each axis of each input */
    const char *const *refusals; /* by the number that `fit` gives */
    const bool *grows;           /* for each output, whether nothing bounds its size */
    int height_axis;             /* of a picture input */
} Signature;

typedef struct { /* `self_test.py` in the compiler describes these two */
    tnncc_tensor tensor;
    const char *pattern;
    size_t pattern_bytes;
} TestInput;

typedef struct {
    tnncc_tensor tensor;
    int count;
    const int64_t *places;
    const double *values;
    double allowed;
} TestOutput;

/* Generated: PREFIX, DESCRIPTION, SIGNATURES, WEIGHTS, INPUTS, OUTPUTS, TABLE_WORDS, RESIZE, METADATA, HAS_SELF_TEST,
 * TEST_INPUTS and TEST_OUTPUTS. */
#include "tables.h"

#include "messages.c"

#include "lifetime.c"
#include "queries.c"
#include "running.c"

#include "frames.c"
#include "self_test.c"
