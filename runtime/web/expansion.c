/* Computes the constants that would be too large to download: Winograd's transformed weights, and floats from halves. */

typedef enum { FROM_FLOATS, FROM_HALVES, FROM_BYTES } SourceType; /* bytes become int16, and the others float32 */

typedef struct { /* target[item] = matrix @ source[item] */
    ptrdiff_t source; /* [items, columns, length]. These three are offsets from the start of the weights */
    ptrdiff_t target; /* [items, rows, length] */
    ptrdiff_t matrix; /* [rows, columns] */
    int items, rows, columns, length;
    SourceType source_type;
} Expansion;

/* Of a finite half. The multiplication moves the exponent's bias from 15 to 127, and also normalises a subnormal. */
static inline float float_of(uint16_t half) {
    const union {
        uint32_t bits;
        float value;
    } scaled = {(uint32_t)(half & 0x8000) << 16 | (half & 0x7FFF) << 13};
    return scaled.value * 0x1p112f;
}

/* An engine optimises a function only between its calls, so these two are never inlined. */

__attribute__((noinline)) static void widen_row(float *restrict target, const uint16_t *restrict source, int length) {
    for (int i = 0; i < length; i++) target[i] = float_of(source[i]);
}

__attribute__((noinline))
static void add_row(void *restrict target, const void *restrict source, SourceType type, float factor, int length) {
    float *floats = target;
    int16_t *shorts = target;
    if (type == FROM_FLOATS)
        for (int i = 0; i < length; i++) floats[i] += factor * ((const float *)source)[i];
    else if (type == FROM_HALVES)
        for (int i = 0; i < length; i++) floats[i] += factor * float_of(((const uint16_t *)source)[i]);
    else
        for (int i = 0; i < length; i++) shorts[i] += (int16_t)factor * ((const int8_t *)source)[i];
}

/* The target must be zeros. */
static void expand_item(const Expansion *e, char *weights, ptrdiff_t item) {
    static const int SOURCE_BYTES[] = {4, 2, 1}, TARGET_BYTES[] = {4, 4, 2}; /* by SourceType */
    const ptrdiff_t source_row = e->length * SOURCE_BYTES[e->source_type];
    const ptrdiff_t target_row = e->length * TARGET_BYTES[e->source_type];
    const float *matrix = (const float *)(weights + e->matrix);
    const char *source = weights + e->source + item * e->columns * source_row;
    char *target = weights + e->target + item * e->rows * target_row;
    if (e->source_type == FROM_HALVES && e->rows == 1) { /* an addition would lose the sign of a zero */
        widen_row((float *)target, (const uint16_t *)source, e->length);
        return;
    }
    for (int row = 0; row < e->rows; row++) {
        for (int column = 0; column < e->columns; column++) {
            const float factor = matrix[row * e->columns + column];
            if (factor == 0) continue;
            add_row(target + row * target_row, source + column * source_row, e->source_type, factor, e->length);
        }
    }
}

/* The list ends with one that has no items. */
static void expand_all(const Expansion *expansions, Thread *thread) {
    for (const Expansion *each = expansions; each->items; each++)
        while (claim(thread, each->items))
            for (ptrdiff_t item = thread->begin; item < thread->end; item++) expand_item(each, thread->weights, item);
    barrier(thread);
}
