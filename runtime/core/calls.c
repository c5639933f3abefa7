/* Chooses a variant, first by the CPU and then by a call's shapes, and runs it. */

#include "description.h"

typedef struct { /* indices into the description */
    int first, stop;
} VariantRange;

/* Null if the CPU has them all. */
static const char *lacking_feature(const Variant *variant) {
    const char *const *feature = variant->features;
    while (*feature && cpu_has(*feature)) feature++;
    return *feature;
}

/* Those for the best instruction set that this CPU has. It may be empty. No function of any other may be called. */
static VariantRange runnable_variants(const Description *description) {
    const Variant *variants = description->variants;
    int first = 0;
    while (first < description->variant_count && lacking_feature(&variants[first])) first++;
    int stop = first;
    while (stop < description->variant_count && !strcmp(variants[stop].isa, variants[first].isa)) stop++;
    return (VariantRange){first, stop};
}

enum { ARENA_BYTES, SCRATCH_BYTES, TENSOR_BYTES }; /* places in the `bytes` of `Fit` */
enum { TOO_LARGE = -1 };                           /* for this process to address */

/* As `Fit`, but it may also return TOO_LARGE. */
static int refusal_of(const Description *description, int variant, const int64_t *shapes, char **table, int64_t *bytes) {
    const int refusal = description->variants[variant].fit(shapes, (ptrdiff_t *)table, bytes);
    if (refusal) return refusal;
    double total = 0;
    for (int i = 0; i < TENSOR_BYTES + description->tensors; i++) total += (double)bytes[i];
    return total > (double)(SIZE_MAX / 2) ? TOO_LARGE : 0;
}

/* The first variant that takes these shapes, for which `table` and `bytes` are then filled in. Otherwise -1. */
static int choose_variant(
    const Description *description, VariantRange range, const int64_t *shapes, char **table, int64_t *bytes) {
    for (int variant = range.first; variant < range.stop; variant++)
        if (!refusal_of(description, variant, shapes, table, bytes)) return variant;
    return -1;
}

/* The memory of a pass is its arena, and then each thread's scratch. */
static uint64_t pass_bytes(const Team *team, const int64_t *bytes) {
    return bytes[ARENA_BYTES] + (team ? team->threads : 1) * bytes[SCRATCH_BYTES];
}

/* `job` has its weights, arena and table, and perhaps its times, seed and call. The table then has the pass's status. */
static void run_pass(const Variant *variant, Team *team, Job job, const int64_t *bytes) {
    job.work = variant->forward;
    job.scratch = job.arena + bytes[ARENA_BYTES];
    job.scratch_bytes = bytes[SCRATCH_BYTES];
    lead(team, job, variant->table_words);
}

/* The frames and their placements must have been checked. */
static void convert_frames(const Variant *variant, Team *team, FrameBatch *batch) {
    lead(team, (Job){.work = variant->write_frames, .arena = (char *)batch}, 0);
}
