# AMX. Its registers cannot be variables, so each macro takes a register's number, which must be a literal.

cdef extern from * nogil:
    """
    #ifndef shape_tiles /* the tests define all of these in software */
    struct __attribute__((aligned(64))) tile_shapes { uint8_t palette, first_row, zeros[14]; uint16_t bytes[16]; uint8_t rows[16]; };
    static inline void shape_tiles(int m, int k) {
        const struct tile_shapes shapes = {1, 0, {0}, {64, 64, 64, 64, k, k, 64, 64}, {m, m, m, m, m, m, k / 4, k / 4}};
        __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
    }
    #define release_tiles() __asm__ volatile("tilerelease" : :)

    #define tile_move(text, p, pitch) __asm__ volatile(text : : "r"(p), "r"((ptrdiff_t)(pitch)) : "memory")
    #define tile_load(t, p, pitch) tile_move("tileloadd (%0,%1,1), %%tmm" #t, p, pitch)
    #define tile_stream(t, p, pitch) tile_move("tileloaddt1 (%0,%1,1), %%tmm" #t, p, pitch)
    #define tile_store(t, p, pitch) tile_move("tilestored %%tmm" #t ", (%0,%1,1)", p, pitch)
    #define tile_zero(t) __asm__ volatile("tilezero %%tmm" #t : :)
    #define tile_product(name, sums, x, w) __asm__ volatile(name " %%tmm" #w ", %%tmm" #x ", %%tmm" #sums : :)
    #define tdpbusd(sums, inputs, weights) tile_product("tdpbusd", sums, inputs, weights)
    #define tdpbf16ps(sums, inputs, weights) tile_product("tdpbf16ps", sums, inputs, weights)

    static inline void pad_rows(void *to, const void *from, ptrdiff_t pitch, int rows, int bytes) {
        const __mmask64 mask = ~0ull >> (64 - bytes);
        for (int row = 0; row < rows; row++) ((__m512i *)to)[row] = _mm512_maskz_loadu_epi8(mask, (const char *)from + row * pitch);
    }
    #endif
    """
    void shape_tiles(int rows, int input_bytes)  # of each row of inputs
    void release_tiles()  # so that the system need not save them whenever it switches threads
    void tile_load(int tile, const void* p, Py_ssize_t pitch)
    void tile_stream(int tile, const void* p, Py_ssize_t pitch)
    void tile_store(int tile, void* p, Py_ssize_t pitch)
    void tile_zero(int tile)
    void tdpbusd(int sums, int inputs, int weights)
    void tdpbf16ps(int sums, int inputs, int weights)
    void pad_rows(void* to, const void* source, Py_ssize_t pitch, int rows, int bytes)  # to 64 bytes each, with zeros
