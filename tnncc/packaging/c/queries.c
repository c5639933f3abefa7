/* What a caller may ask about a model. */

const char *NAME_isa(const NAME_model *model) { return model ? DESCRIPTION.variants[model->variants.first].isa : ""; }
int NAME_threads(const NAME_model *model) { return model ? model->team->threads : 0; }
int NAME_input_count(void) { return INPUTS; }
int NAME_output_count(void) { return OUTPUTS; }

static tnncc_status describe(const char *kind, int first, int count, int index, tnncc_tensor *tensor) {
    if (!tensor) return IS_NULL("tensor");
    if (index < 0 || index >= count) return FAIL(TNNCC_BAD_ARGUMENT, "there is no %s %d, of %d", kind, index, count);
    *tensor = SIGNATURES->tensors[first + index];
    for (const Signature *each = SIGNATURES; each < SIGNATURES + DESCRIPTION.variant_count; each++)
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
    if (!least || !most) return IS_NULL(least ? "most" : "least");
    if (index < 0 || index >= INPUTS || axis < 0 || axis >= SIGNATURES->tensors[index].rank)
        return FAIL(TNNCC_BAD_ARGUMENT, "there is no axis %d of an input %d", axis, index);
    for (int i = 0; i < index; i++) axis += SIGNATURES->tensors[i].rank;
    *least = SIGNATURES->bounds[2 * axis];
    *most = SIGNATURES->bounds[2 * axis + 1];
    return TNNCC_OK;
}

const char *NAME_metadata(const char *key) {
    for (const char *const *pair = METADATA; key && *pair; pair += 2)
        if (!strcmp(pair[0], key)) return pair[1];
    return NULL;
}
