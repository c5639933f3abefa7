/* Runs one input on the device, and compares the outputs with those of the compiler's reference. */

static double half_to_double(uint16_t half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    if (exponent == 31) return __builtin_nan(""); /* the expected numbers are all finite */
    const double size = exponent ? (1024.0 + fraction) * (1 << (exponent - 1)) : fraction;
    return (half >> 15 ? -size : size) / (1 << 24);
}

static double element_of(const tnncc_tensor *tensor, int64_t place) {
    switch (tensor->type) {
    case TNNCC_FLOAT32: return ((const float *)tensor->data)[place];
    case TNNCC_FLOAT16: return half_to_double(((const uint16_t *)tensor->data)[place]);
    case TNNCC_FLOAT64: return ((const double *)tensor->data)[place];
    case TNNCC_INT8: return ((const int8_t *)tensor->data)[place];
    case TNNCC_INT32: return ((const int32_t *)tensor->data)[place];
    case TNNCC_INT64: return (double)((const int64_t *)tensor->data)[place];
    default: return ((const uint8_t *)tensor->data)[place];
    }
}

static tnncc_status compare_output(const tnncc_tensor *y, const TestOutput *expected) {
    if (!expected->count) return TNNCC_OK;
    if (memcmp(y->shape, expected->tensor.shape, sizeof y->shape))
        return FAIL(TNNCC_WRONG_RESULT, "'%s' has another shape than the reference's", y->name);
    double squared_error = 0;
    for (int i = 0; i < expected->count; i++) {
        const double error = element_of(y, expected->places[i]) - expected->values[i];
        squared_error += error * error;
    }
    return squared_error <= expected->allowed ? TNNCC_OK : FAIL(TNNCC_WRONG_RESULT, "'%s' differs from the reference", y->name);
}

/* The caller frees the tensors' data. */
static tnncc_status run_test(NAME_model *model, tnncc_tensor *inputs, tnncc_tensor *outputs) {
    for (int i = 0; i < INPUTS; i++) inputs[i] = TEST_INPUTS[i].tensor;
    tnncc_status status = NAME_size_outputs(model, inputs, INPUTS, outputs, OUTPUTS);
    if (status) return status;
    for (int i = 0; i < TENSORS; i++) {
        tnncc_tensor *tensor = i < INPUTS ? &inputs[i] : &outputs[i - INPUTS];
        if (i >= INPUTS) tensor->bytes += 2 * TEST_OUTPUTS[i - INPUTS].tensor.bytes; /* its length may be computed */
        if (!(tensor->data = malloc(tensor->bytes + 1))) return FAIL(TNNCC_OUT_OF_MEMORY, "there is no memory for the self-test");
    }
    for (int i = 0; i < INPUTS; i++)
        for (size_t place = 0; place < inputs[i].bytes; place++)
            ((char *)inputs[i].data)[place] = TEST_INPUTS[i].pattern[place % TEST_INPUTS[i].pattern_bytes];
    status = NAME_run(model, inputs, INPUTS, outputs, OUTPUTS);
    for (int i = 0; i < OUTPUTS && !status; i++) status = compare_output(&outputs[i], &TEST_OUTPUTS[i]);
    return status;
}

tnncc_status NAME_self_test(NAME_model *model) {
    if (!model) return IS_NULL("model");
    if (!HAS_SELF_TEST) return FAIL(TNNCC_BAD_ARGUMENT, "this build has no self-test");
    const uint64_t seed = model->seed;
    const size_t calls = model->calls;
    tnncc_tensor tensors[TENSORS] = {{0}};
    NAME_seed(model, 0);
    const tnncc_status status = run_test(model, tensors, tensors + INPUTS);
    for (int i = 0; i < TENSORS; i++) free(tensors[i].data);
    model->seed = seed;
    model->calls = calls;
    return status;
}
