/* Computes the constants that would be too large to download: Winograd's transformed weights. */

typedef struct { /* target[item] = matrix @ source[item] */
    ptrdiff_t source; /* [items, columns, length]. These three are offsets from the start of the weights */
    ptrdiff_t target; /* [items, rows, length] */
    ptrdiff_t matrix; /* [rows, columns] */
    int items, rows, columns, length;
    bool from_bytes; /* int8 becomes int16. Otherwise both are float32 */
} Expansion;

/* An engine optimises a function only between its calls, so these two are short, and are never inlined. */

__attribute__((noinline)) static void add_floats(float *restrict sums, const float *restrict row, float factor, int length) {
    for (int i = 0; i < length; i++) sums[i] += factor * row[i];
}

__attribute__((noinline)) static void add_bytes(int16_t *restrict sums, const int8_t *restrict row, int16_t factor, int length) {
    for (int i = 0; i < length; i++) sums[i] += factor * row[i];
}

/* The target must be zeros. */
static void expand_item(const Expansion *e, char *weights, ptrdiff_t item) {
    const float *matrix = (const float *)(weights + e->matrix);
    const char *source = weights + e->source;
    char *target = weights + e->target;
    for (int row = 0; row < e->rows; row++) {
        for (int column = 0; column < e->columns; column++) {
            const float factor = matrix[row * e->columns + column];
            const ptrdiff_t to = (item * e->rows + row) * e->length, from = (item * e->columns + column) * e->length;
            if (factor == 0) continue;
            if (e->from_bytes) add_bytes((int16_t *)target + to, (const int8_t *)source + from, (int16_t)factor, e->length);
            else add_floats((float *)target + to, (const float *)source + from, factor, e->length);
        }
    }
}

/* A `Work`. It finds the expansions at `arena`, up to one that has no items. */
static void expand_weights(Thread *thread) {
    for (const Expansion *each = (const Expansion *)thread->arena; each->items; each++)
        while (claim(thread, each->items))
            for (ptrdiff_t item = thread->begin; item < thread->end; item++) expand_item(each, thread->weights, item);
    barrier(thread);
}
