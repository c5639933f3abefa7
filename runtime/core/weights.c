/* Checks that a weights file is the one that the kernels were built for, and that it is whole. */

typedef struct { /* from the manifest */
    size_t bytes;
    const char *stamp; /* the file starts and ends with it */
    size_t stamp_bytes;
    size_t sampled; /* the checksum covers so many bytes at the start of each page, so that a large model starts quickly */
    uint32_t checksum;
} WeightsFile;

typedef enum { WEIGHTS_GOOD, WEIGHTS_UNREADABLE, WEIGHTS_WRONG_SIZE, WEIGHTS_FOREIGN, WEIGHTS_DAMAGED } WeightsState;

/* Adds up to a page to an Adler-32 checksum (RFC 1950). The sums are arranged so that the C compiler vectorises them. */
static uint32_t adler32_of(uint32_t checksum, const uint8_t *bytes, int count) {
    const uint32_t modulus = 65521, low = checksum & 0xFFFF, high = checksum >> 16;
    int32_t plain = 0, weighted = 0;
    int16_t weight = (int16_t)count;
    for (int i = 0; i < count; i++, weight--) {
        plain += bytes[i];
        weighted += weight * (int16_t)bytes[i];
    }
    return (high + count * low + weighted) % modulus << 16 | (low + plain) % modulus;
}

static WeightsState check_weights(const WeightsFile *expected, const char *weights, int64_t length) {
    const size_t bytes = expected->bytes, stamp_bytes = expected->stamp_bytes;
    if (length != (int64_t)bytes) return WEIGHTS_WRONG_SIZE;
    if (memcmp(weights, expected->stamp, stamp_bytes) || memcmp(weights + bytes - stamp_bytes, expected->stamp, stamp_bytes))
        return WEIGHTS_FOREIGN;
    uint32_t checksum = 1;
    for (size_t page = 0; page < bytes; page += PAGE_BYTES) {
        const size_t count = bytes - page < expected->sampled ? bytes - page : expected->sampled;
        checksum = adler32_of(checksum, (const uint8_t *)weights + page, (int)count);
    }
    return checksum == expected->checksum ? WEIGHTS_GOOD : WEIGHTS_DAMAGED;
}

/* If they are good, the caller must unmap `*weights`. If they are unreadable, errno says why. */
static WeightsState map_weights(const WeightsFile *expected, const char *path, char **weights, int64_t *length) {
    char *memory = map_file(path, expected->bytes, length);
    if (!memory) return WEIGHTS_UNREADABLE;
    const WeightsState state = check_weights(expected, memory, *length);
    if (state == WEIGHTS_GOOD) *weights = memory;
    else unmap(memory, expected->bytes);
    return state;
}
