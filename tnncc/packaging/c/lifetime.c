/* Creating and destroying a model, with its threads. */

#include <stdlib.h>

enum { WEIGHTS_ALIGNMENT = 64 };

typedef struct {
    Team *team;
    int index;
    SystemThread thread;
} Helper;

struct NAME_model {
    VariantRange variants; /* those for this CPU */
    const char *weights;
    void *own_weights; /* if it must unmap them */
    ArenaPool arenas;
    Team *team;
    ptrdiff_t capacities[TABLE_WORDS]; /* for the lengths that the model computes, from the longest so far */
    uint64_t seed;
    size_t calls;
    int64_t process;  /* a forked child has none of the helpers, and so steals all of their work */
    Helper helpers[]; /* the first place stands for the caller */
};

static void help(void *argument) {
    const Helper *helper = argument;
    serve(helper->team, helper->index);
}

/* If the system has too few threads to give, fewer give the same results. */
static void start_helpers(NAME_model *model, int threads) {
    for (int index = 1; index < threads; index++) {
        Helper *helper = &model->helpers[index];
        *helper = (Helper){model->team, index, {help, helper}};
        if (!start_thread(&helper->thread)) break;
        model->team->threads++;
    }
}

/* On success, the model takes over `own_weights`. */
static tnncc_status create(const char *weights, void *own_weights, int threads, NAME_model **result) {
    if (threads < 0) return FAIL(TNNCC_BAD_ARGUMENT, "threads must be 0 or more, not %d", threads);
    const VariantRange variants = runnable_variants(&DESCRIPTION);
    if (variants.first == variants.stop) {
        const Variant *plainest = &DESCRIPTION.variants[DESCRIPTION.variant_count - 1];
        return FAIL(TNNCC_WRONG_CPU, "the model was built for %s, and this CPU lacks %s: rebuild it with another --isa",
                    plainest->isa, lacking_feature(plainest));
    }
    const int cpus = usable_cpus();
    if (!threads || threads > cpus) threads = cpus;

    NAME_model *model = calloc(1, sizeof *model + threads * sizeof(Helper));
    if (!model || !(model->team = new_team(threads, TABLE_WORDS))) {
        free(model);
        return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for the model");
    }
    model->variants = variants;
    model->weights = weights;
    model->own_weights = own_weights;
    model->process = process_id();
    model->seed = (uint64_t)nanoseconds() ^ (uint64_t)model->process << 40;
    start_helpers(model, threads);
    *result = model;
    return TNNCC_OK;
}

static tnncc_status weights_status(WeightsState state, const char *source, int64_t length) {
    const int cause = errno;
    switch (state) {
    case WEIGHTS_GOOD:
        return TNNCC_OK;
    case WEIGHTS_UNREADABLE:
        return FAIL(cause == ENOMEM ? TNNCC_OUT_OF_MEMORY : TNNCC_BAD_WEIGHTS, "cannot read the weights in %s: %s", source,
                    strerror(cause));
    case WEIGHTS_WRONG_SIZE:
        return FAIL(TNNCC_BAD_WEIGHTS, "%s has %lld bytes in place of %zu", source, (long long)length, WEIGHTS.bytes);
    case WEIGHTS_FOREIGN:
        return FAIL(TNNCC_BAD_WEIGHTS, "%s is damaged or belongs to another build", source);
    default:
        return FAIL(TNNCC_BAD_WEIGHTS, "%s is damaged", source);
    }
}

tnncc_status NAME_create(const char *weights_path, int threads, NAME_model **model) {
    if (!model) return IS_NULL("model");
    *model = NULL;
    if (!weights_path) return IS_NULL("weights_path");
    char *weights = NULL;
    int64_t length = 0;
    const WeightsState state = map_weights(&WEIGHTS, weights_path, &weights, &length);
    if (state != WEIGHTS_GOOD) return weights_status(state, weights_path, length);
    const tnncc_status status = create(weights, weights, threads, model);
    if (status) unmap(weights, WEIGHTS.bytes);
    return status;
}

tnncc_status NAME_create_from_memory(const void *weights, size_t bytes, int threads, NAME_model **model) {
    if (!model) return IS_NULL("model");
    *model = NULL;
    if (!weights) return IS_NULL("weights");
    const WeightsState state = check_weights(&WEIGHTS, weights, bytes);
    if (state != WEIGHTS_GOOD) return weights_status(state, "the block of weights", bytes);
    if ((uintptr_t)weights % WEIGHTS_ALIGNMENT == 0) return create(weights, NULL, threads, model);

    char *copy = map_zeros(bytes);
    if (!copy) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for a copy of the weights");
    const tnncc_status status = create(memcpy(copy, weights, bytes), copy, threads, model);
    if (status) unmap(copy, bytes);
    return status;
}

tnncc_status NAME_seed(NAME_model *model, uint64_t seed) {
    if (!model) return IS_NULL("model");
    model->seed = seed;
    model->calls = 0;
    return TNNCC_OK;
}

void NAME_destroy(NAME_model *model) {
    if (!model) return;
    if (model->process == process_id()) {
        dismiss(model->team);
        for (int i = 1; i < model->team->threads; i++) join_thread(&model->helpers[i].thread);
    }
    free_arenas(&model->arenas);
    free_team(model->team);
    unmap(model->own_weights, WEIGHTS.bytes);
    free(model);
}
