# What `amx.pxi` declares, in plain C, for any x86 CPU. It traps wherever the hardware would fault on a register's shape.
# A row of sums is one vector, so with AVX2 it has 8 filters.

cdef extern from * nogil:
    """
    enum { SUM_BYTES = sizeof(INTS), FILTERS = SUM_BYTES / 4 };
    typedef float tile_floats __attribute__((vector_size(SUM_BYTES)));
    typedef uint32_t tile_bits __attribute__((vector_size(SUM_BYTES)));
    typedef int32_t tile_ints __attribute__((vector_size(SUM_BYTES)));

    static __thread struct { int rows, bytes; uint8_t data[16][64]; } tiles[8];

    static void shape_tiles(int rows, int input_bytes) {
        if (rows < 1 || rows > 16 || input_bytes < 4 || input_bytes > 64 || input_bytes % 4) __builtin_trap();
        memset(tiles, 0, sizeof tiles);
        for (int t = 0; t < 8; t++) {
            tiles[t].rows = t < 6 ? rows : input_bytes / 4;
            tiles[t].bytes = t == 4 || t == 5 ? input_bytes : SUM_BYTES;
        }
    }
    #define shape_tiles shape_tiles
    #define release_tiles() memset(tiles, 0, sizeof tiles)

    static int rows_of(int t) {
        if (!tiles[t].rows) __builtin_trap(); /* this thread has not configured it */
        return tiles[t].rows;
    }

    static void tile_zero(int t) { memset(tiles[t].data, 0, 64 * rows_of(t)); }

    static void tile_load(int t, const void *p, ptrdiff_t pitch) {
        for (int r = 0; r < rows_of(t); r++) memcpy(tiles[t].data[r], (const char *)p + r * pitch, tiles[t].bytes);
    }
    #define tile_stream tile_load

    static void tile_store(int t, void *p, ptrdiff_t pitch) {
        for (int r = 0; r < rows_of(t); r++) memcpy((char *)p + r * pitch, tiles[t].data[r], tiles[t].bytes);
    }

    static void pad_rows(void *to, const void *from, ptrdiff_t pitch, int rows, int bytes) {
        if (bytes < 1 || bytes > 64) __builtin_trap();
        memset(to, 0, 64 * rows);
        for (int r = 0; r < rows; r++) memcpy((char *)to + 64 * r, (const char *)from + r * pitch, bytes);
    }

    static void check_product(int s, int x, int w) {
        if (s == x || s == w || x == w || rows_of(s) != rows_of(x) || tiles[x].bytes != 4 * rows_of(w) ||
            tiles[s].bytes != tiles[w].bytes)
            __builtin_trap();
    }

    /* These two touch only the registers, so the sanitizers would slow them for nothing. */
    #define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

    static UNCHECKED void tdpbusd(int s, int x, int w) {
        check_product(s, x, w);
        for (int r = 0; r < tiles[s].rows; r++) {
            tile_ints sums = peek(tile_ints, tiles[s].data[r]);
            for (int k = 0; k < tiles[x].bytes; k++)
                sums += tiles[x].data[r][k] * (peek(tile_ints, tiles[w].data[k / 4]) << (24 - k % 4 * 8) >> 24);
            memcpy(tiles[s].data[r], &sums, SUM_BYTES);
        }
    }

    /* The even and the odd products are summed apart, and then added to the register. */
    static UNCHECKED void tdpbf16ps(int s, int x, int w) {
        check_product(s, x, w);
        for (int r = 0; r < tiles[s].rows; r++) {
            tile_floats even = {0}, odd = {0};
            for (int k = 0; k < tiles[w].rows; k++) {
                const tile_bits inputs = (tile_bits){0} + peek(uint32_t, tiles[x].data[r] + 4 * k);
                const tile_bits weights = peek(tile_bits, tiles[w].data[k]);
                even += (tile_floats)(inputs << 16) * (tile_floats)(weights << 16);
                odd += (tile_floats)(inputs & 0xFFFF0000) * (tile_floats)(weights & 0xFFFF0000);
            }
            const tile_floats sums = peek(tile_floats, tiles[s].data[r]) + (even + odd);
            memcpy(tiles[s].data[r], &sums, SUM_BYTES);
        }
    }
    """
