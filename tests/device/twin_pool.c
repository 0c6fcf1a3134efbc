#include "twin_pool.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "kernels/math/rounding.h"

enum {
    WORD_BYTES = 4,
    /* Several blocks of threads, whatever the size of a row. */
    POOL_ELEMENTS = 6000,
    LEAST_SLOTS = 7,
    MOST_SLOTS = 700,
    ONE_STRAY_IN = 16,
    /* The first of SPECIAL_BITS, whose sums are the same in any order. */
    ORDERLESS_SPECIALS = 5,
};

static const uint32_t SPECIAL_BITS[] = {
    0x00000000, 0x7F800000, 0x7FC00000, 0x7FC12345, 0x7F800001, /* Zero, infinity, NaNs. */
    0x00000001, 0x007FFFFF, 0x00800000, 0x7F7FFFFF,             /* The edges of float32. */
    0x477FE000, 0x477FF000, 0x33000000, 0x33800000, 0x387FC000, /* The edges of float16. */
    0x3F801000, 0x3F803000, 0x3F808000, 0x3F818000,             /* Ties. */
};

/* A device that is not exact adds in any order. It gets sixteenths, whose sums need no rounding, so
 * that the comparison can be tight. */
static float random_float(flavour kind) {
    if (kind == SPECIAL && random_below(device_is_exact ? 8 : 64) == 0) {
        uint32_t choices = device_is_exact ? SW_COUNT_OF(SPECIAL_BITS) : ORDERLESS_SPECIALS;
        uint32_t bits = SPECIAL_BITS[random_below(choices)] | random_below(2) << 31;
        float special;
        memcpy(&special, &bits, sizeof special);
        return special;
    }
    static const int tiny_exponents[] = {-14, -60, -120};
    if (!device_is_exact)
        return ldexpf((float)random_below(129) - 64, kind == TINY ? -12 : -4);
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
    if (kind == SPECIAL && !device_is_exact && random_below(16) == 0)
        return (bits & 0x8003) | exponent;
    if (kind == SPECIAL && device_is_exact)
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

static twin_pool make(sw_row_format format, flavour kind, bool aligned, uint32_t capacity) {
    twin_pool twin = {
        .pool = {.capacity = capacity,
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

twin_pool twin_pool_make(sw_row_format format, flavour kind, bool aligned) {
    return make(format, kind, aligned,
                sw_clamp(POOL_ELEMENTS / format.dim, LEAST_SLOTS, MOST_SLOTS));
}

twin_pool twin_pool_make_small(sw_row_format format) {
    return make(format, ORDINARY, true, 3);
}

int64_t *random_keys(size_t count) {
    static const int64_t edges[] = {0, -1, INT64_MIN, INT64_MAX};
    int64_t *keys = host_memory(count * sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = i < SW_COUNT_OF(edges) ? edges[i] : (int64_t)random_bits();
    return keys;
}

static uint32_t sometimes_stray(uint32_t index, uint32_t limit) {
    if (!device_is_exact || random_below(ONE_STRAY_IN))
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

/* FTRL scales up the difference of two powers. */
static void assert_close(const twin_pool *twin, float actual, float wanted, float unit) {
    const sw_row_format *format = &twin->pool.format;
    float tolerance = format->optimizer == SW_OPTIMIZER_FTRL ? 1e-4F : 2e-6F;
    float allowed = tolerance * (fabsf(wanted) + 1) + unit * fabsf(wanted);
    bool close = isfinite(wanted) ? fabsf(actual - wanted) <= allowed
                                  : actual == wanted || (isnan(actual) && isnan(wanted));
    if (!close)
        fail_msg("%.9g is %.9g on the CPU: dim %u, dtype %d, optimizer %d, flavour %d, pitch %u",
                 actual, wanted, format->dim, format->dtype, format->optimizer, twin->flavour,
                 twin->pool.pitch);
}

void assert_close_floats(const twin_pool *twin, const float *on_device, const float *expected,
                         size_t count) {
    if (device_is_exact) {
        assert_same_words(twin, on_device, expected, count);
        return;
    }
    const float *actual = download(on_device, count * WORD_BYTES);
    for (size_t i = 0; i < count; i++)
        assert_close(twin, actual[i], expected[i], 0);
}

/* These two check the device's numbers, and then give them to the twin. */

static void adopt_floats(const twin_pool *twin, const float *actual, float *wanted, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_close(twin, actual[i], wanted[i], 0);
    memcpy(wanted, actual, count * sizeof *actual);
}

/* Returns how many were rounded the other way. */
static size_t adopt_halves(const twin_pool *twin, const uint16_t *actual, uint16_t *wanted) {
    sw_dtype dtype = twin->pool.format.dtype;
    size_t differing = 0;
    for (size_t i = 0; i < twin->pool.format.dim; i++) {
        float ours = sw_widen(dtype, actual[i]);
        float theirs = sw_widen(dtype, wanted[i]);
        assert_close(twin, ours, theirs, dtype == SW_FLOAT16 ? 0x1p-10F : 0x1p-7F);
        differing += ours != theirs && !isnan(theirs);
        wanted[i] = actual[i];
    }
    return differing;
}

/* With other random bits than the CPU's, a third of the halves would differ. */
void assert_twins_are_close(twin_pool *twin) {
    const sw_device_pool *pool = &twin->pool;
    const sw_row_format *format = &pool->format;
    const char *actual = download(pool->base, pool_words(twin) * WORD_BYTES);
    size_t floats_from = format->dtype == SW_FLOAT32 ? 0 : format->state_offset;
    size_t differing = 0;
    for (size_t slot = 0; !device_is_exact && slot < pool->capacity; slot++) {
        size_t at = slot * pool->pitch;
        if (format->dtype != SW_FLOAT32)
            differing +=
                adopt_halves(twin, (const uint16_t *)(actual + at), (uint16_t *)(twin->host + at));
        adopt_floats(twin, (const float *)(actual + at + floats_from),
                     (float *)(twin->host + at + floats_from),
                     (format->row_bytes - floats_from) / WORD_BYTES);
    }
    assert_in_range(differing, 0, 1 + pool->capacity * format->dim / 100);
    assert_twins_agree(twin);
}
