#include "twin_pool.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

enum {
    WORD_BYTES = 4,
    /* Several blocks of threads, whatever the size of a row. */
    POOL_ELEMENTS = 6000,
    LEAST_SLOTS = 7,
    MOST_SLOTS = 700,
    ONE_STRAY_IN = 16,
};

static const uint32_t SPECIAL_BITS[] = {
    0x00000000, 0x7F800000, 0x7FC00000, 0x7FC12345, 0x7F800001, /* Zero, infinity, NaNs. */
    0x00000001, 0x007FFFFF, 0x00800000, 0x7F7FFFFF,             /* The edges of float32. */
    0x477FE000, 0x477FF000, 0x33000000, 0x33800000, 0x387FC000, /* The edges of float16. */
    0x3F801000, 0x3F803000, 0x3F808000, 0x3F818000,             /* Ties. */
};

static float random_float(flavour kind) {
    if (kind == SPECIAL && random_below(8) == 0) {
        uint32_t bits = SPECIAL_BITS[random_below(SW_COUNT_OF(SPECIAL_BITS))] | random_below(2)
                                                                                    << 31;
        float special;
        memcpy(&special, &bits, sizeof special);
        return special;
    }
    static const int tiny_exponents[] = {-14, -60, -120};
    int exponent = kind == TINY ? tiny_exponents[random_below(3)] : 3;
    return ldexpf((float)(int32_t)(random_bits() >> 32), exponent - 31 - (int)random_below(12));
}

float *random_floats(const twin_pool *twin, size_t count) {
    float *values = host_memory(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = random_float(twin->flavour);
    return values;
}

static uint16_t random_half(sw_dtype dtype, flavour kind) {
    uint16_t bits = (uint16_t)(random_bits() >> 48);
    uint16_t exponent = dtype == SW_FLOAT16 ? 0x7C00 : 0x7F80;
    if (kind == SPECIAL)
        return random_below(16) ? bits : (bits & 0x8003) | exponent;
    return kind == TINY ? bits & ~exponent : (bits & 0x83FF) | 0x3C00;
}

/* Sums of squares are never negative. */
static bool is_sum_of_squares(const sw_row_format *format, uint32_t state) {
    return (state >= format->dim) == (format->optimizer == SW_OPTIMIZER_ADAM);
}

static void fill_row(const sw_row_format *format, flavour kind, char *row) {
    memset(row, 0, format->row_bytes);
    for (uint32_t i = 0; i < format->dim; i++) {
        if (format->dtype == SW_FLOAT32)
            ((float *)row)[i] = random_float(kind);
        else
            ((uint16_t *)row)[i] = random_half(format->dtype, kind);
    }
    float *state = (float *)(row + format->state_offset);
    for (uint32_t i = 0; i < (format->row_bytes - format->state_offset) / WORD_BYTES; i++)
        state[i] = is_sum_of_squares(format, i) ? fabsf(random_float(kind)) : random_float(kind);
}

static size_t pool_words(const twin_pool *twin) {
    return (size_t)twin->pool.capacity * twin->pool.pitch / WORD_BYTES;
}

twin_pool twin_pool_make(sw_row_format format, flavour kind, bool aligned) {
    twin_pool twin = {
        .pool = {.capacity = sw_clamp(POOL_ELEMENTS / format.dim, LEAST_SLOTS, MOST_SLOTS),
                 .pitch = aligned ? sw_round_up(format.row_bytes + 1, 16) : format.row_bytes,
                 .format = format},
        .flavour = kind,
        .offset = aligned ? 0 : WORD_BYTES,
    };
    twin.host = host_memory(pool_words(&twin) * WORD_BYTES);
    fill_randomly(twin.host, pool_words(&twin) * WORD_BYTES);
    for (size_t slot = 0; slot < twin.pool.capacity; slot++)
        fill_row(&format, kind, twin.host + slot * twin.pool.pitch);
    twin.pool.base = upload_words(&twin, twin.host, pool_words(&twin));
    return twin;
}

int64_t *random_keys(size_t count) {
    static const int64_t edges[] = {0, -1, INT64_MIN, INT64_MAX};
    int64_t *keys = host_memory(count * sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = i < SW_COUNT_OF(edges) ? edges[i] : (int64_t)random_bits();
    return keys;
}

static uint32_t sometimes_stray(uint32_t index, uint32_t limit) {
    if (random_below(ONE_STRAY_IN))
        return index;
    return random_below(2) ? limit : SW_DEVICE_NO_SLOT;
}

uint32_t *random_indexes(uint32_t limit, size_t count) {
    uint32_t *indexes = host_memory(count * sizeof *indexes);
    for (size_t i = 0; i < count; i++)
        indexes[i] = sometimes_stray(random_below(limit), limit);
    return indexes;
}

uint32_t *shuffled_slots(const twin_pool *twin) {
    uint32_t count = twin->pool.capacity;
    uint32_t *slots = host_memory(count * sizeof *slots);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = random_below(i + 1);
        slots[i] = slots[other];
        slots[other] = sometimes_stray(i, count);
    }
    return slots;
}

void **host_rows(const twin_pool *twin, const uint32_t *slots, size_t count, void *absent) {
    void **rows = host_memory(count * sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = slots[i] < twin->pool.capacity ? twin->host + (size_t)slots[i] * twin->pool.pitch
                                                 : absent;
    return rows;
}

void *upload_words(const twin_pool *twin, const void *host, size_t count) {
    return upload(host, count * WORD_BYTES, twin->offset);
}

void assert_same_words(const twin_pool *twin, const void *on_device, const void *expected,
                       size_t count) {
    const uint32_t *actual = download(on_device, count * WORD_BYTES);
    const sw_row_format *format = &twin->pool.format;
    for (size_t i = 0; i < count; i++) {
        uint32_t wanted;
        memcpy(&wanted, (const char *)expected + i * WORD_BYTES, sizeof wanted);
        if (actual[i] != wanted)
            fail_msg("word %zu is %08x, and %08x on the CPU: dim %u, dtype %d, optimizer %d, "
                     "flavour %d, pitch %u",
                     i, actual[i], wanted, format->dim, format->dtype, format->optimizer,
                     twin->flavour, twin->pool.pitch);
    }
}

void assert_twins_agree(const twin_pool *twin) {
    assert_same_words(twin, twin->pool.base, twin->host, pool_words(twin));
}
