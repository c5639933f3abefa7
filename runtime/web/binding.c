/* What a WebAssembly module exports to JavaScript. A module has the variants of one instruction set, and is one model.
 *
 * Its memory only grows, and JavaScript makes one call at a time, so there is no allocator:
 *
 *     stack and data | team, call | expanded weights, weights.bin | workers' stacks | frames, tensors, arena -->
 *
 * A worker runs `serve`, or else `expand` and `forward`. The thread that loaded the model calls all the rest.
 */

#include "core.c"
#include "expansion.c"

/* Generated: PREFIX, DESCRIPTION, WEIGHTS, EXPANSIONS, EXPANDED_BYTES, STACK_BYTES, INPUTS, OUTPUTS, TABLE_WORDS,
 * MOST_EXTENTS, MOST_STEPS, CROPS, LETTERBOXES and AT_TOP_LEFT. */
#include "tables.h"

#define EXPORT(name) __attribute__((export_name(name)))

/* From `geometry.py`, which the Python package uses too. */
void EXPORTED(place_box)(
    int64_t width, int64_t height, int64_t input_width, int64_t input_height, int crops, int letterboxes, int at_top_left,
    int64_t *box);

enum { TENSORS = INPUTS + OUTPUTS };
enum { STATUS = TENSORS, CAPACITIES }; /* places in a table */
enum { RGBA = 2, TURNS_SHIFT = 10 };   /* of a frame's format */

typedef struct {
    const Variant *variant;
    int64_t input_shapes[1 + INPUTS + MOST_EXTENTS], output_shapes[1 + MOST_EXTENTS];
    int64_t bytes[TENSOR_BYTES + TENSORS];
    char *table[TABLE_WORDS];
    char *capacities[TABLE_WORDS]; /* for the lengths that the model computes, from the longest so far */
    char *arena;
    FrameBatch frames;
    StepTime times[1 + MOST_STEPS];
} Call;

static Team *team;
static Call *call;
static char *weights, *call_memory;

/* Loading. The first two return null if there is no memory. */

EXPORT("reserveWeights") char *reserve_weights(int most_threads) {
    team = new_team(most_threads, TABLE_WORDS);
    call = map_zeros(sizeof *call);
    char *memory = map_zeros(EXPANDED_BYTES + WEIGHTS.bytes);
    if (!team || !call || !memory) return NULL;
    weights = memory + EXPANDED_BYTES;
    return weights;
}

EXPORT("newStack") char *new_stack(void) {
    char *memory = map_zeros(STACK_BYTES);
    return memory ? memory + STACK_BYTES : NULL;
}

EXPORT("checkWeights") WeightsState weights_state(void) { return check_weights(&WEIGHTS, weights, WEIGHTS.bytes); }

EXPORT("start") void start(int threads) {
    team->threads = threads;
    call_memory = end_of_memory();
}

EXPORT("serve") void serve_team(int index) { serve(team, index); }

static void expand_weights(Thread *thread) { expand_all(EXPANSIONS, thread); }

EXPORT("expand") void expand(void) { lead(team, (Job){.work = expand_weights, .weights = weights}, 0); }

/* Planning a call. JavaScript first writes the inputs' shapes, as `Fit` takes them. */

EXPORT("inputShapes") int64_t *input_shapes(void) { return call->input_shapes; }

EXPORT("refusal") int refusal(int variant) {
    call->table[STATUS] = NULL;
    return refusal_of(&DESCRIPTION, variant, call->input_shapes, call->table, call->bytes);
}

EXPORT("choose") int choose(void) {
    memset(call->table, 0, sizeof call->table);
    memcpy(call->table + CAPACITIES, call->capacities, (TABLE_WORDS - CAPACITIES) * sizeof(char *));
    const VariantRange all = {0, DESCRIPTION.variant_count};
    const int variant = choose_variant(&DESCRIPTION, all, call->input_shapes, call->table, call->bytes);
    if (variant >= 0) call->variant = &DESCRIPTION.variants[variant];
    return variant;
}

EXPORT("forgetCapacities") void forget_capacities(void) { memset(call->capacities, 0, sizeof call->capacities); }

/* Returns the address of the next `bytes`. It is 64 bits wide, so that a sum beyond the memory does not wrap. */
static char *take(uint64_t *end, uint64_t bytes) {
    const uint64_t start = *end;
    *end += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return (char *)(uintptr_t)start;
}

/* Places the frames, the tensors and the arena. If the pass outgrows the last two, the inputs stay where they are.
 * Returns 0, or else the bytes of memory that it would need in all. */
EXPORT("layOut") double lay_out(int frame_count, double pixel_bytes) {
    uint64_t end = (uintptr_t)call_memory;
    take(&end, (uint64_t)pixel_bytes);
    call->frames.count = frame_count;
    call->frames.frames = (const Frame *)take(&end, frame_count * sizeof(Frame));
    call->frames.placements = (const Placement *)take(&end, frame_count * sizeof(Placement));
    for (int i = 0; i < TENSORS; i++) call->table[i] = take(&end, call->bytes[TENSOR_BYTES + i]);
    call->arena = take(&end, pass_bytes(team, call->bytes) + PAGE_BYTES); /* some kernels read a little past the end */
    const uint64_t mapped = (uintptr_t)end_of_memory();
    if (end > SIZE_MAX / 2 || (end > mapped && !map_zeros(end - mapped))) return (double)end;
    memcpy(call->capacities, call->table + CAPACITIES, call->variant->capacities * sizeof(char *));
    return 0;
}

EXPORT("tensor") char *tensor(int index) { return call->table[index]; }
EXPORT("pixels") char *pixels(void) { return call_memory; }

EXPORT("writeFramesTo") void write_frames_to(int input, int height, int width) {
    call->frames.input = call->table[input];
    call->frames.height = height;
    call->frames.width = width;
}

/* The edges are those of a region of the upright frame. Returns the box in the input to which that is scaled. */
EXPORT("placeFrame")
const Box *place_frame(
    int index, const uint8_t *rgba, int width, int height, int turns, int left, int top, int right, int bottom) {
    const FrameBatch *batch = &call->frames;
    int64_t box[4];
    EXPORTED(place_box)(right - left, bottom - top, batch->width, batch->height, CROPS, LETTERBOXES, AT_TOP_LEFT, box);
    ((Frame *)batch->frames)[index] = (Frame){RGBA | turns << TURNS_SHIFT, width, height, {rgba}, {4 * width}};
    ((Placement *)batch->placements)[index] = (Placement){{left, top, right, bottom}, {box[0], box[1], box[2], box[3]}};
    return &batch->placements[index].box;
}

/* Running */

/* Returns the pass's status. */
EXPORT("forward") ptrdiff_t forward(uint64_t seed, uint64_t number, bool is_timed) {
    if (call->frames.count) convert_frames(call->variant, team, &call->frames);
    Job job = {.weights = weights, .arena = call->arena, .table = call->table, .seed = seed, .call = number};
    if (is_timed) job.times = memset(call->times, 0, sizeof call->times);
    run_pass(call->variant, team, job, call->bytes);
    return (ptrdiff_t)call->table[STATUS];
}

EXPORT("outputShapes") int64_t *output_shapes(void) {
    call->variant->find_shapes((const ptrdiff_t *)call->table, call->output_shapes);
    return call->output_shapes;
}

EXPORT("stepTimes") StepTime *step_times(void) { return call->times; }
