/* Checks the tensors of a call, and runs it. */

enum { TENSORS = INPUTS + OUTPUTS };
static const size_t ITEM_BYTES[] = {0, 4, 2, 1, 1, 4, 8, 1}; /* by tnncc_type */
static const char *const TYPE_WORDS[] = {"", "float32", "float16", "int8", "uint8", "int32", "int64", "bool"};

typedef struct { /* what a pass needs, for inputs of some shapes */
    const Variant *variant;
    const Signature *signature;
    char *table[TABLE_WORDS];
    int64_t bytes[TENSOR_BYTES + TENSORS];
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

static tnncc_status refuse_shapes(VariantRange range, const tnncc_tensor *inputs, const int64_t *shapes, Call *call) {
    start_message();
    explain("got ");
    explain_shapes(inputs);
    for (int variant = range.first; variant < range.stop; variant++) {
        const int refusal = refusal_of(&DESCRIPTION, variant, shapes, call->table, call->bytes);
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
    int64_t shapes[1 + INPUTS * (1 + TNNCC_MAX_RANK)], *extent = shapes + INPUTS;
    for (int i = 0; i < INPUTS; i++) {
        shapes[i] = inputs[i].rank;
        for (int axis = 0; axis < inputs[i].rank && axis < TNNCC_MAX_RANK; axis++) *extent++ = inputs[i].shape[axis];
    }
    memset(call, 0, sizeof *call);
    const int variant = choose_variant(&DESCRIPTION, model->variants, shapes, call->table, call->bytes);
    if (variant < 0) return refuse_shapes(model->variants, inputs, shapes, call);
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

/* Checks a tensor, and puts its address in the table. Those before it must be there already. */
static tnncc_status add_tensor(Call *call, int index, const tnncc_tensor *given) {
    const tnncc_tensor *own = &call->signature->tensors[index];
    const uintptr_t start = (uintptr_t)given->data;
    const size_t bytes = bytes_of(call, index);
    if (!given->data && bytes) return BAD_TENSOR("has null for its %s", "data");
    if (given->type != own->type) return BAD_TENSOR("must be of %s", TYPE_WORDS[own->type]);
    if (given->bytes < bytes) return BAD_TENSOR("needs %zu bytes, and has %zu", bytes, given->bytes);
    if (start % ITEM_BYTES[own->type]) return BAD_TENSOR("is not aligned to %zu bytes", ITEM_BYTES[own->type]);
    for (int i = 0; i < index && index >= INPUTS; i++) {
        const uintptr_t other = (uintptr_t)call->table[i];
        if (other && start < other + bytes_of(call, i) && other < start + bytes)
            return BAD_TENSOR("overlaps '%s'", call->signature->tensors[i].name);
    }
    call->table[index] = given->data;
    return TNNCC_OK;
}

/* `call` is ready but for its outputs. With `frames`, its input is first made from those, at the end of the arena. */
static tnncc_status finish(NAME_model *model, Call *call, FrameBatch *frames, tnncc_tensor *outputs) {
    for (int i = 0; i < OUTPUTS; i++)
        if (add_tensor(call, INPUTS + i, &outputs[i])) return TNNCC_BAD_ARGUMENT;
    const uint64_t for_pass = pass_bytes(model->team, call->bytes), room = for_pass + (frames ? bytes_of(call, 0) : 0);
    Arena *arena = take_arena(&model->arenas, room);
    if (!arena) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for an arena of %llu bytes", (unsigned long long)room);
    if (frames) {
        frames->input = call->table[0] = arena->memory + for_pass;
        convert_frames(call->variant, model->team, frames);
    }
    run_pass(call->variant, model->team, model->weights, arena->memory, call->table, call->bytes, NULL);
    return_arena(&model->arenas, arena);
    set_shapes(call, outputs);
    return TNNCC_OK;
}

tnncc_status NAME_run(
    NAME_model *model, const tnncc_tensor *inputs, int input_count, tnncc_tensor *outputs, int output_count) {
    Call call;
    if (prepare(model, inputs, input_count, outputs, output_count, &call)) return TNNCC_BAD_ARGUMENT;
    for (int i = 0; i < INPUTS; i++)
        if (add_tensor(&call, i, &inputs[i])) return TNNCC_BAD_ARGUMENT;
    return finish(model, &call, NULL, outputs);
}
