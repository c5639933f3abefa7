/* Checks the tensors of a call, and runs it. */

enum { TENSORS = INPUTS + OUTPUTS };
enum { STATUS = TENSORS, CAPACITIES }; /* places in a table */
static const size_t ITEM_BYTES[] = {0, 4, 2, 1, 1, 4, 8, 1, 8}; /* by tnncc_type */
static const char *const TYPE_WORDS[] = {"", "float32", "float16", "int8", "uint8", "int32", "int64", "bool", "float64"};

typedef struct { /* what a pass needs, for inputs of some shapes */
    const Variant *variant;
    const Signature *signature;
    int64_t shapes[1 + INPUTS * (1 + TNNCC_MAX_RANK)];
    char *table[TABLE_WORDS];
    int64_t bytes[TENSOR_BYTES + TENSORS];
    size_t used_bytes[TENSORS]; /* of the caller's own */
} Call;

static size_t bytes_of(const Call *call, int tensor) { return (size_t)call->bytes[TENSOR_BYTES + tensor]; }

static void explain_shapes(const tnncc_tensor *inputs) {
    for (int i = 0; i < INPUTS; i++) {
        explain("%s'%s' [", i ? ", " : "", SIGNATURES->tensors[i].name);
        for (int axis = 0; axis < inputs[i].rank && axis < TNNCC_MAX_RANK; axis++)
            explain("%s%lld", axis ? ", " : "", (long long)inputs[i].shape[axis]);
        explain("]");
    }
}

static tnncc_status refuse_shapes(VariantRange range, const tnncc_tensor *inputs, Call *call) {
    start_message();
    explain("got ");
    explain_shapes(inputs);
    for (int variant = range.first; variant < range.stop; variant++) {
        const int refusal = refusal_of(&DESCRIPTION, variant, call->shapes, call->table, call->bytes);
        const char *cause = refusal == TOO_LARGE ? "this process cannot address the memory that it needs then"
                                                 : SIGNATURES[variant].refusals[refusal];
        explain("%s%s", variant == range.first ? ", but " : " or ", cause);
        if (*cause) continue;
        explain("%s", variant == range.first ? "the model was compiled for " : "");
        explain_shapes(SIGNATURES[variant].tensors);
    }
    return TNNCC_BAD_ARGUMENT;
}

/* Makes `call` ready, but for the tensors' addresses. */
static tnncc_status prepare(const NAME_model *model, const tnncc_tensor *inputs, int input_count,
                            const tnncc_tensor *outputs, int output_count, Call *call) {
    if (!model || !inputs || !outputs) return IS_NULL(!model ? "model" : !inputs ? "inputs" : "outputs");
    if (input_count != INPUTS || output_count != OUTPUTS)
        return FAIL(TNNCC_BAD_ARGUMENT, "the model has %d inputs and %d outputs, not %d and %d", INPUTS, OUTPUTS,
                    input_count, output_count);
    memset(call, 0, sizeof *call);
    int64_t *extent = call->shapes + INPUTS;
    for (int i = 0; i < INPUTS; i++) {
        call->shapes[i] = inputs[i].rank;
        for (int axis = 0; axis < inputs[i].rank && axis < TNNCC_MAX_RANK; axis++) *extent++ = inputs[i].shape[axis];
    }
    copy_words(call->table + CAPACITIES, model->capacities, (TABLE_WORDS - CAPACITIES) * sizeof(char *));
    const int variant = choose_variant(&DESCRIPTION, model->variants, call->shapes, call->table, call->bytes);
    if (variant < 0) return refuse_shapes(model->variants, inputs, call);
    call->variant = &DESCRIPTION.variants[variant];
    call->signature = &SIGNATURES[variant];
    return TNNCC_OK;
}

static void set_shapes(const Call *call, tnncc_tensor *outputs) {
    int64_t shapes[OUTPUTS * TNNCC_MAX_RANK], *extent = shapes;
    call->variant->find_shapes((const ptrdiff_t *)call->table, shapes);
    for (int i = 0; i < OUTPUTS; i++) {
        outputs[i].rank = call->signature->tensors[INPUTS + i].rank;
        for (int axis = 0; axis < TNNCC_MAX_RANK; axis++) outputs[i].shape[axis] = axis < outputs[i].rank ? *extent++ : 0;
    }
}

tnncc_status NAME_size_outputs(
    const NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count) {
    Call call;
    if (prepare(model, inputs, input_count, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    for (int i = 0; i < OUTPUTS; i++) {
        outputs[i] = call.signature->tensors[INPUTS + i];
        outputs[i].bytes = bytes_of(&call, INPUTS + i);
    }
    set_shapes(&call, outputs);
    return TNNCC_OK;
}

#define BAD_TENSOR(format, ...) FAIL(TNNCC_BAD_ARGUMENT, "'%s' " format, own->name, __VA_ARGS__)

/* Such an output is computed in the arena, and then copied, since only the pass tells whether it fits. */
static bool grows(const Call *call, int tensor) { return tensor >= INPUTS && call->signature->grows[tensor - INPUTS]; }

/* Checks a tensor, and puts its address in the table. Those before it must be there already. */
static tnncc_status add_tensor(Call *call, int index, const tnncc_tensor *given) {
    const tnncc_tensor *own = &call->signature->tensors[index];
    const uintptr_t start = (uintptr_t)given->data;
    const size_t bytes = call->used_bytes[index] = grows(call, index) ? given->bytes : bytes_of(call, index);
    if (!given->data && bytes) return BAD_TENSOR("has null for its %s", "data");
    if (given->type != own->type) return BAD_TENSOR("must be of %s", TYPE_WORDS[own->type]);
    if (given->bytes < bytes) return BAD_TENSOR("needs %zu bytes, and has %zu", bytes, given->bytes);
    if (start % ITEM_BYTES[own->type]) return BAD_TENSOR("is not aligned to %zu bytes", ITEM_BYTES[own->type]);
    for (int i = 0; i < index && index >= INPUTS && bytes; i++) {
        const uintptr_t other = (uintptr_t)call->table[i];
        if (other && call->used_bytes[i] && start < other + call->used_bytes[i] && other < start + bytes)
            return BAD_TENSOR("overlaps '%s'", call->signature->tensors[i].name);
    }
    call->table[index] = given->data;
    return TNNCC_OK;
}

/* After the pass's own memory come the outputs that grow, and an input that is made from frames. Returns the size of
 * it all. If there is `memory`, it puts their addresses in the table. */
static uint64_t lay_out_arena(const NAME_model *model, Call *call, bool has_frames, char *memory) {
    uint64_t end = pass_bytes(model->team, call->bytes);
    for (int i = 0; i < TENSORS; i++) {
        if (!grows(call, i) && !(has_frames && i == 0)) continue;
        if (memory) call->table[i] = memory + end;
        end += (bytes_of(call, i) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    }
    return end;
}

static tnncc_status deliver(const Call *call, tnncc_tensor *outputs) {
    const ptrdiff_t status = (ptrdiff_t)call->table[STATUS];
    if (status) return FAIL(TNNCC_BAD_ARGUMENT, "%s", call->signature->refusals[status]);
    set_shapes(call, outputs);
    for (int i = 0; i < OUTPUTS; i++) {
        const tnncc_tensor *own = &call->signature->tensors[INPUTS + i];
        if (!grows(call, INPUTS + i)) continue;
        size_t bytes = ITEM_BYTES[own->type];
        for (int axis = 0; axis < own->rank; axis++) bytes *= outputs[i].shape[axis];
        if (outputs[i].bytes < bytes) return BAD_TENSOR("needs %zu bytes, and has %zu", bytes, outputs[i].bytes);
        if (bytes) memcpy(outputs[i].data, call->table[INPUTS + i], bytes);
    }
    return TNNCC_OK;
}

/* `call` is ready but for its outputs. With `frames`, its input is first made from those. */
static tnncc_status finish(NAME_model *model, Call *call, FrameBatch *frames, tnncc_tensor *outputs) {
    for (int i = 0; i < OUTPUTS; i++)
        if (add_tensor(call, INPUTS + i, &outputs[i])) return TNNCC_BAD_ARGUMENT;
    Job job = {.weights = (char *)model->weights, .table = call->table, .seed = model->seed};
    job.call = __atomic_fetch_add(&model->calls, 1, __ATOMIC_RELAXED);
    while (true) {
        const uint64_t room = lay_out_arena(model, call, frames, NULL);
        Arena *arena = take_arena(&model->arenas, room);
        if (!arena) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for an arena of %llu bytes", (unsigned long long)room);
        copy_words(model->capacities, call->table + CAPACITIES, call->variant->capacities * sizeof(char *));
        lay_out_arena(model, call, frames, job.arena = arena->memory);
        if (frames) {
            frames->input = call->table[0];
            convert_frames(call->variant, model->team, frames);
        }
        run_pass(call->variant, model->team, job, call->bytes);
        const bool is_outgrown = (ptrdiff_t)call->table[STATUS] == OUTGROWN;
        const tnncc_status status = is_outgrown ? TNNCC_OK : deliver(call, outputs);
        return_arena(&model->arenas, arena);
        if (!is_outgrown) return status;
        call->table[STATUS] = NULL;
        if (refusal_of(&DESCRIPTION, call->variant - DESCRIPTION.variants, call->shapes, call->table, call->bytes))
            return FAIL(TNNCC_OUT_OF_MEMORY, "no memory could hold the lengths that the model computes");
    }
}

tnncc_status NAME_run(
    NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count) {
    Call call;
    if (prepare(model, inputs, input_count, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    for (int i = 0; i < INPUTS; i++)
        if (add_tensor(&call, i, &inputs[i])) return TNNCC_BAD_ARGUMENT;
    return finish(model, &call, NULL, outputs);
}
