/* The functions of the header. The kernels, and the way that threads share them, are the Python package's. */

#define _POSIX_C_SOURCE 200809L
#include "NAME.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "error-message.h"
#include "frame-placement.h"
#include "system.h"

typedef struct { /* the model for one instruction set and one set of shapes, or of their ranges */
    const char *isa;
    const char *const *features; /* up to a null */
    const tnncc_tensor *tensors; /* the inputs, then the outputs */
    const int64_t *bounds;       /* the least and the most, for each axis of each input */
    const char *const *refusals; /* by the number that `fit` gives */
    size_t arena_bytes, scratch_bytes;
    int height_axis; /* of a picture input */
    void (*run)(void *team, int threads, const char *weights, char *arena, void **tensors, int64_t *clock);
    void (*serve)(void *team, int index);
    void (*dismiss)(void *team);
    size_t (*team_bytes)(int threads);
    int (*fit)(const int64_t *shapes, void **words, int64_t *room); /* these two are null if no size is free */
    void (*output_shapes)(void *const *words, int64_t *shapes);
    void (*write_frames)(void *team, int threads, const void *frames, const void *placements, ptrdiff_t count,
                         ptrdiff_t height, ptrdiff_t width, void *input); /* null, unless the input is a picture */
} Variant;

#include "tables.h" /* VARIANTS, best instruction set first; INPUTS, OUTPUTS, WORDS; RESIZE; METADATA; WEIGHTS_... */

enum { TENSORS = INPUTS + OUTPUTS, ALIGNMENT = 64, PAGE = 4096, MOST_CHECKED = 32 << 20, HUGE_PAGE = 2 << 20 };
static const Variant *const END = VARIANTS + sizeof VARIANTS / sizeof *VARIANTS;
static const size_t ITEM_BYTES[] = {0, 4, 2, 1, 1, 4, 8, 1};
static const char *const TYPE_WORDS[] = {"", "float32", "float16", "int8", "uint8", "int32", "int64", "bool"};

typedef struct Arena { /* heads its own mapping */
    struct Arena *next;
    size_t bytes, room; /* of the mapping, and for a pass */
} Arena;

typedef struct { /* what a pass needs, for inputs of some shapes */
    const Variant *variant;
    void *words[WORDS]; /* the tensors' addresses and then, if any size is free, the table */
    size_t arena_bytes, bytes[TENSORS];
    const tnncc_frame *frames; /* if the input is still to be made of them, after the arena */
    const tnncc_placement *placements;
    int count, height, width;
} Call;

typedef struct {
    NAME_model *model;
    pthread_t thread;
} Worker;

struct NAME_model {
    const Variant *first, *end; /* those for this CPU */
    const char *weights;
    void *own_weights; /* if it must unmap them */
    size_t team_bytes;
    pthread_mutex_t lock; /* for `arenas` */
    Arena *arenas;        /* those not in use: each call in progress holds one */
    bool busy;
    void *team;
    void *words[WORDS];     /* of the team's pass. A worker that comes late may still read them */
    pid_t process;          /* a forked child has none of the workers, and so does their share itself */
    int threads;
    Worker workers[]; /* the first is the caller */
};

/* Errors */

const char *NAME_error(void) { return last_message(); }

static void explain_shapes(const tnncc_tensor *inputs) {
    for (int i = 0; i < INPUTS; i++) {
        explain("%s'%s' [", i ? ", " : "", VARIANTS->tensors[i].name);
        for (int axis = 0; axis < inputs[i].rank && axis < TNNCC_MAX_RANK; axis++)
            explain("%s%lld", axis ? ", " : "", (long long)inputs[i].shape[axis]);
        explain("]");
    }
}

/* Weights */

static uint32_t crc32_of(uint32_t crc, const void *data, size_t bytes) {
    crc = ~crc;
    for (size_t i = 0; i < bytes; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320u & -(crc & 1));
    }
    return ~crc;
}

/* As `weights_checksum` in the package's runtime. */
static uint32_t checksum_of(const char *weights) {
    size_t whole = WEIGHTS_BYTES - WEIGHTS_BYTES % PAGE, words = PAGE / 8 / (whole / MOST_CHECKED + 1);
    uint32_t crc = 0;
    for (size_t page = 0; page < whole; page += PAGE) {
        uint64_t sum = 0, word;
        for (size_t i = 0; i < (words ? words : 1); i++) {
            memcpy(&word, weights + page + 8 * i, 8);
            sum += word;
        }
        crc = crc32_of(crc, &sum, 8);
    }
    return crc32_of(crc, weights + whole, WEIGHTS_BYTES - whole);
}

static tnncc_status check_weights(const char *weights, size_t bytes, const char *source) {
    const size_t stamp = sizeof WEIGHTS_STAMP - 1;
    if (bytes != WEIGHTS_BYTES)
        return FAIL(TNNCC_BAD_WEIGHTS, "%s has %zu bytes in place of %zu", source, bytes, WEIGHTS_BYTES);
    if (memcmp(weights, WEIGHTS_STAMP, stamp) || memcmp(weights + bytes - stamp, WEIGHTS_STAMP, stamp))
        return FAIL(TNNCC_BAD_WEIGHTS, "%s is damaged or belongs to another build", source);
    return checksum_of(weights) == WEIGHTS_CHECKSUM ? TNNCC_OK : FAIL(TNNCC_BAD_WEIGHTS, "%s is damaged", source);
}

/* A model's life */

static const char *lacking_feature(const Variant *variant) {
    const char *const *feature = variant->features;
    while (*feature && cpu_has(*feature)) feature++;
    return *feature;
}

static void *work(void *argument) {
    Worker *worker = argument;
    worker->model->first->serve(worker->model->team, (int)(worker - worker->model->workers));
    return NULL;
}

/* If the system has too few threads to give, fewer give the same results. */
static void start_workers(NAME_model *model, int threads) {
    sigset_t all, before; /* signals are for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (model->threads = 1; model->threads < threads; model->threads++) {
        Worker *worker = &model->workers[model->threads];
        worker->model = model;
        if (pthread_create(&worker->thread, NULL, work, worker)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* On success, the model takes over `own_weights`. */
static tnncc_status create(const char *weights, void *own_weights, int threads, NAME_model **result) {
    if (threads < 0) return FAIL(TNNCC_BAD_ARGUMENT, "threads must be 0 or more, not %d", threads);
    const Variant *first = VARIANTS, *end;
    while (first < END && lacking_feature(first)) first++;
    if (first == END)
        return FAIL(TNNCC_WRONG_CPU, "the model was built for %s, and this CPU lacks %s: rebuild it with another --isa",
                    END[-1].isa, lacking_feature(END - 1));
    int cpus = usable_cpus();
    threads = threads && threads < cpus ? threads : cpus;
    size_t team_bytes = first->team_bytes(threads);
    for (end = first; end < END && !strcmp(end->isa, first->isa);) end++;

    NAME_model *model = calloc(1, sizeof *model + threads * sizeof(Worker));
    if (!model || !(model->team = map_zeros(team_bytes))) {
        free(model);
        return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for the model");
    }
    model->first = first, model->end = end, model->weights = weights, model->own_weights = own_weights;
    model->team_bytes = team_bytes, model->process = getpid();
    pthread_mutex_init(&model->lock, NULL);
    start_workers(model, threads);
    *result = model;
    return TNNCC_OK;
}

tnncc_status NAME_create(const char *weights_path, int threads, NAME_model **model) {
    if (model) *model = NULL;
    if (!model || !weights_path) return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", model ? "weights_path" : "model");
    size_t bytes;
    char *weights = map_file(weights_path, &bytes), cause[128] = "";
    if (!weights) {
        tnncc_status status = errno == ENOMEM ? TNNCC_OUT_OF_MEMORY : TNNCC_BAD_WEIGHTS;
        strerror_r(errno, cause, sizeof cause);
        return FAIL(status, "cannot read the weights in %s: %s", weights_path, cause);
    }
    tnncc_status status = check_weights(weights, bytes, weights_path);
    if (status || (status = create(weights, weights, threads, model))) unmap(weights, bytes);
    return status;
}

tnncc_status NAME_create_from_memory(const void *weights, size_t bytes, int threads, NAME_model **model) {
    if (model) *model = NULL;
    if (!model || !weights) return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", model ? "weights" : "model");
    tnncc_status status = check_weights(weights, bytes, "the block of weights");
    if (status || (uintptr_t)weights % ALIGNMENT == 0) return status ? status : create(weights, NULL, threads, model);
    char *copy = map_zeros(bytes);
    if (!copy) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for a copy of the weights");
    if ((status = create(memcpy(copy, weights, bytes), copy, threads, model))) unmap(copy, bytes);
    return status;
}

void NAME_destroy(NAME_model *model) {
    if (!model) return;
    if (model->process == getpid()) {
        model->first->dismiss(model->team);
        for (int i = 1; i < model->threads; i++) pthread_join(model->workers[i].thread, NULL);
    }
    for (Arena *arena = model->arenas, *next; arena; arena = next) {
        next = arena->next;
        unmap(arena, arena->bytes);
    }
    unmap(model->team, model->team_bytes);
    unmap(model->own_weights, WEIGHTS_BYTES);
    pthread_mutex_destroy(&model->lock);
    free(model);
}

/* Descriptions */

const char *NAME_isa(const NAME_model *model) { return model ? model->first->isa : ""; }
int NAME_threads(const NAME_model *model) { return model ? model->threads : 0; }
int NAME_input_count(void) { return INPUTS; }
int NAME_output_count(void) { return OUTPUTS; }

static tnncc_status describe(const char *kind, int first, int count, int index, tnncc_tensor *tensor) {
    if (!tensor) return FAIL(TNNCC_BAD_ARGUMENT, "tensor is null");
    if (index < 0 || index >= count) return FAIL(TNNCC_BAD_ARGUMENT, "there is no %s %d, of %d", kind, index, count);
    *tensor = VARIANTS->tensors[first + index];
    for (const Variant *each = VARIANTS; each < END; each++)
        if (each->tensors[first + index].bytes > tensor->bytes) tensor->bytes = each->tensors[first + index].bytes;
    return TNNCC_OK;
}

tnncc_status NAME_describe_input(int index, tnncc_tensor *tensor) {
    return describe("input", 0, INPUTS, index, tensor);
}

tnncc_status NAME_describe_output(int index, tnncc_tensor *tensor) {
    return describe("output", INPUTS, OUTPUTS, index, tensor);
}

tnncc_status NAME_input_bounds(int index, int axis, int64_t *least, int64_t *most) {
    if (!least || !most) return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", least ? "most" : "least");
    if (index < 0 || index >= INPUTS || axis < 0 || axis >= VARIANTS->tensors[index].rank)
        return FAIL(TNNCC_BAD_ARGUMENT, "there is no axis %d of an input %d", axis, index);
    for (int i = 0; i < index; i++) axis += VARIANTS->tensors[i].rank;
    *least = VARIANTS->bounds[2 * axis], *most = VARIANTS->bounds[2 * axis + 1];
    return TNNCC_OK;
}

const char *NAME_metadata(const char *key) {
    for (const char *const *pair = METADATA; key && *pair; pair += 2)
        if (!strcmp(pair[0], key)) return pair[1];
    return NULL;
}

/* Running */

/* Null if the variant takes these shapes, and `call` is then ready but for its addresses. Otherwise the cause, or "". */
static const char *fit(const Variant *variant, int threads, const tnncc_tensor *inputs, Call *call) {
    int64_t shapes[INPUTS * TNNCC_MAX_RANK], *next = shapes, room[2 + OUTPUTS];
    *call = (Call){.variant = variant, .arena_bytes = variant->arena_bytes + threads * variant->scratch_bytes};
    for (int i = 0; i < TENSORS; i++) call->bytes[i] = variant->tensors[i].bytes;
    for (int i = 0; i < INPUTS; i++) {
        const tnncc_tensor *own = &variant->tensors[i];
        if (inputs[i].rank != own->rank) return "";
        if (!variant->fit && memcmp(inputs[i].shape, own->shape, own->rank * sizeof *own->shape)) return "";
        for (int axis = 0; axis < own->rank; axis++) *next++ = inputs[i].shape[axis];
    }
    if (!variant->fit) return NULL;
    int refusal = variant->fit(shapes, call->words, room);
    if (refusal) return variant->refusals[refusal];
    double total = room[0] + (double)threads * room[1];
    call->arena_bytes = room[0] + threads * room[1];
    for (int i = 0; i < TENSORS; i++) {
        int64_t bytes = i < INPUTS ? (int64_t)ITEM_BYTES[variant->tensors[i].type] : room[2 + i - INPUTS];
        for (int axis = 0; i < INPUTS && axis < inputs[i].rank; axis++) bytes *= inputs[i].shape[axis];
        call->bytes[i] = bytes, total += bytes;
    }
    return total > SIZE_MAX / 2 ? "this process cannot address the memory that it needs then" : NULL;
}

static tnncc_status prepare(const NAME_model *model, const tnncc_tensor *inputs, int input_count,
                            const tnncc_tensor *outputs, int output_count, Call *call) {
    if (!model || !inputs || !outputs)
        return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", !model ? "model" : !inputs ? "inputs" : "outputs");
    if (input_count != INPUTS || output_count != OUTPUTS)
        return FAIL(TNNCC_BAD_ARGUMENT, "the model has %d inputs and %d outputs, not %d and %d", INPUTS, OUTPUTS,
                    input_count, output_count);
    const Variant *variant;
    for (variant = model->first; variant < model->end; variant++)
        if (!fit(variant, model->threads, inputs, call)) return TNNCC_OK;
    start_message();
    explain("got ");
    explain_shapes(inputs);
    for (variant = model->first; variant < model->end; variant++) {
        const char *cause = fit(variant, model->threads, inputs, call);
        explain("%s%s", variant == model->first ? ", but " : " or ", cause);
        if (*cause) continue;
        explain("%s", variant == model->first ? "the model was compiled for " : "");
        explain_shapes(variant->tensors);
    }
    return TNNCC_BAD_ARGUMENT;
}

static void set_shapes(const Call *call, tnncc_tensor *outputs) {
    int64_t shapes[OUTPUTS * TNNCC_MAX_RANK], *next = shapes;
    if (call->variant->fit) call->variant->output_shapes(call->words, shapes);
    for (int i = 0; i < OUTPUTS; i++) {
        const tnncc_tensor *own = &call->variant->tensors[INPUTS + i];
        outputs[i].rank = own->rank;
        memcpy(outputs[i].shape, own->shape, sizeof own->shape);
        for (int axis = 0; call->variant->fit && axis < own->rank; axis++) outputs[i].shape[axis] = *next++;
    }
}

tnncc_status NAME_size_outputs(
    const NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count) {
    Call call;
    if (prepare(model, inputs, input_count, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    for (int i = 0; i < OUTPUTS; i++) {
        outputs[i] = call.variant->tensors[INPUTS + i];
        outputs[i].bytes = call.bytes[INPUTS + i];
    }
    set_shapes(&call, outputs);
    return TNNCC_OK;
}

#define REFUSE(format, ...) FAIL(TNNCC_BAD_ARGUMENT, "'%s' " format, own->name, __VA_ARGS__)

/* `call` has the addresses of the tensors before this one. */
static tnncc_status check_tensor(const Call *call, int index, const tnncc_tensor *given) {
    const tnncc_tensor *own = &call->variant->tensors[index];
    const uintptr_t start = (uintptr_t)given->data;
    const size_t bytes = call->bytes[index];
    if (!given->data && bytes) return REFUSE("has null for its %s", "data");
    if (given->type != own->type) return REFUSE("must be of %s", TYPE_WORDS[own->type]);
    if (given->bytes < bytes) return REFUSE("needs %zu bytes, and has %zu", bytes, given->bytes);
    if (start % ITEM_BYTES[own->type]) return REFUSE("is not aligned to %zu bytes", ITEM_BYTES[own->type]);
    for (int i = 0; i < index && index >= INPUTS; i++) {
        const uintptr_t other = (uintptr_t)call->words[i];
        if (other && start < other + call->bytes[i] && other < start + bytes)
            return REFUSE("overlaps '%s'", call->variant->tensors[i].name);
    }
    return TNNCC_OK;
}

/* One that is too small is dropped, so memory follows the largest sizes so far. */
static Arena *take_arena(NAME_model *model, size_t room) {
    pthread_mutex_lock(&model->lock);
    Arena *arena = model->arenas;
    if (arena) model->arenas = arena->next;
    pthread_mutex_unlock(&model->lock);
    if (arena && arena->room >= room) return arena;
    if (arena) unmap(arena, arena->bytes);
    /* With its head, enough to align it, and some for the kernels that read a little past an end. */
    const size_t bytes = room + 2 * PAGE + (room >= HUGE_PAGE / 4 ? 2 * HUGE_PAGE : 0);
    if ((arena = map_zeros(bytes))) arena->bytes = bytes, arena->room = room;
    return arena;
}

static void return_arena(NAME_model *model, Arena *arena) {
    pthread_mutex_lock(&model->lock);
    arena->next = model->arenas;
    model->arenas = arena;
    pthread_mutex_unlock(&model->lock);
}

static void forward(NAME_model *model, Call *call, char *memory) {
    const bool alone = model->threads == 1 || __atomic_test_and_set(&model->busy, __ATOMIC_ACQUIRE);
    void *const team = alone ? NULL : model->team, **const words = alone ? call->words : model->words;
    const int threads = alone ? 1 : model->threads;
    if (call->frames)
        call->variant->write_frames(team, threads, call->frames, call->placements, call->count, call->height,
                                    call->width, call->words[0]);
    for (int i = 0; i < WORDS; i++) __atomic_store_n(&words[i], call->words[i], __ATOMIC_RELAXED);
    call->variant->run(team, threads, model->weights, memory, words, NULL);
    for (int i = 0; i < WORDS; i++) call->words[i] = __atomic_load_n(&words[i], __ATOMIC_RELAXED);
    if (!alone) __atomic_clear(&model->busy, __ATOMIC_RELEASE);
}

/* `call` is ready but for its outputs. */
static tnncc_status finish(NAME_model *model, Call *call, tnncc_tensor *outputs) {
    for (int i = INPUTS; i < TENSORS; i++) {
        if (check_tensor(call, i, &outputs[i - INPUTS])) return TNNCC_BAD_ARGUMENT;
        call->words[i] = outputs[i - INPUTS].data;
    }
    const size_t room = call->arena_bytes + (call->frames ? call->bytes[0] : 0);
    Arena *arena = take_arena(model, room);
    if (!arena) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for an arena of %zu bytes", room);
    const uintptr_t alignment = arena->bytes > 2 * HUGE_PAGE ? HUGE_PAGE : PAGE;
    char *memory = (char *)arena + (alignment - (uintptr_t)arena % alignment);
    if (call->frames) call->words[0] = memory + call->arena_bytes;
    forward(model, call, memory);
    return_arena(model, arena);
    set_shapes(call, outputs);
    return TNNCC_OK;
}

tnncc_status NAME_run(
    NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count) {
    Call call;
    if (prepare(model, inputs, input_count, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    for (int i = 0; i < INPUTS; i++) {
        if (check_tensor(&call, i, &inputs[i])) return TNNCC_BAD_ARGUMENT;
        call.words[i] = inputs[i].data;
    }
    return finish(model, &call, outputs);
}

tnncc_status NAME_run_frames(NAME_model *model, const tnncc_frame *frames, tnncc_placement *placements, int count,
                             const int64_t *shape, tnncc_tensor *outputs, int output_count) {
    tnncc_tensor input = VARIANTS->tensors[0];
    if (!frames || !placements) return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", frames ? "placements" : "frames");
    if (!VARIANTS->write_frames || (input.type != TNNCC_FLOAT32 && input.type != TNNCC_INT8 && input.type != TNNCC_UINT8))
        return FAIL(TNNCC_BAD_ARGUMENT, "frames need a model with one input, which is a picture of float32 or bytes");
    for (int axis = 0; shape && axis < input.rank; axis++) input.shape[axis] = shape[axis];
    if (shape && shape[0] != count)
        return FAIL(TNNCC_BAD_ARGUMENT, "got %d frames for a batch of %lld", count, (long long)shape[0]);
    input.shape[0] = count;
    Call call;
    if (prepare(model, &input, 1, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    const int64_t *size = input.shape + call.variant->height_axis;
    for (int i = 0; i < count; i++)
        if (place_frame(&frames[i], i, RESIZE, size[0], size[1], &placements[i])) return TNNCC_BAD_ARGUMENT;
    call.frames = frames, call.placements = placements, call.count = count, call.height = size[0], call.width = size[1];
    return finish(model, &call, outputs);
}

tnncc_status NAME_to_frame(const tnncc_placement *placement, float *points, size_t count) {
    if (!placement || (!points && count)) return FAIL(TNNCC_BAD_ARGUMENT, "%s is null", placement ? "points" : "placement");
    map_to_frame(placement, points, count);
    return TNNCC_OK;
}
