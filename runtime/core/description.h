/* What the core is told of a package's kernels. The build generates one `Description`. */
#ifndef DESCRIPTION_H
#define DESCRIPTION_H

#include "kernels.h"

typedef struct { /* the model for one instruction set, and for one set of input shapes or of their ranges */
    const char *isa;
    const char *const *features; /* that the CPU must have, up to a null */
    int table_words;
    int capacities; /* of those words */
    Fit *fit;
    FindShapes *find_shapes;
    Work *forward;
    Work *write_frames; /* null, unless an input is a picture */
} Variant;

typedef struct {
    const Variant *variants; /* in the manifest's order: those of one instruction set together, and the best first */
    int variant_count;
    int tensors; /* inputs and outputs */
    int most_table_words;
} Description;

#endif
