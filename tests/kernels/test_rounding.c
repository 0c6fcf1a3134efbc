/* The 16-bit types, against their definitions in double precision. */
#include "support.h"

enum {
    PATTERNS = 1 << 16,
    SIGN = 0x8000,
};

typedef struct half_type {
    sw_dtype dtype;
    int fraction_bits;
    int bias;
    uint16_t infinity;
    uint16_t nan;
} half_type;

static half_type float16 = {SW_FLOAT16, 10, 15, 0x7C00, 0x7E00};
static half_type bfloat16 = {SW_BFLOAT16, 7, 127, 0x7F80, 0x7FC0};

static _Alignas(4) uint16_t row[PATTERNS];
static float floats[PATTERNS];

/* Takes the infinity for the next power of two, which is how rounding treats it. */
static double value_of(const half_type *type, uint32_t pattern) {
    int exponent = (int)((pattern & ~SIGN) >> type->fraction_bits);
    double fraction = ldexp(pattern % (1U << type->fraction_bits), -type->fraction_bits);
    double magnitude = exponent == 0 ? ldexp(fraction, 1 - type->bias)
                                     : ldexp(1 + fraction, exponent - type->bias);
    return pattern & SIGN ? -magnitude : magnitude;
}

static bool is_finite(const half_type *type, uint32_t pattern) {
    return (pattern & ~SIGN) < type->infinity;
}

/* `share` of the way from a pattern to its neighbour away from zero. */
static float between(const half_type *type, uint32_t pattern, double share) {
    return (float)((1 - share) * value_of(type, pattern) + share * value_of(type, pattern + 1));
}

static sw_row_format long_row(const half_type *type) {
    return sw_row_format_make(PATTERNS, type->dtype, SW_OPTIMIZER_SGD);
}

/* Rounds `floats` into `row` as an update does: SGD at rate 1 climbs to them from -0. */
static void round_by_update(const half_type *type, uint64_t seed, int64_t key, uint64_t clock) {
    sw_optimizer sgd = default_optimizer(SW_OPTIMIZER_SGD);
    sgd.lr = 1;
    sgd.maximize = true;
    sw_step step = sw_step_make(&sgd, 1, seed, clock);
    sw_row_format format = long_row(type);
    for (size_t i = 0; i < PATTERNS; i++)
        row[i] = SIGN;
    update_row(&format, &step, key, floats, row);
}

static void every_pattern_widens_exactly(void **state) {
    const half_type *type = *state;
    sw_row_format format = long_row(type);
    for (uint32_t i = 0; i < PATTERNS; i++)
        row[i] = (uint16_t)i;
    read_row(&format, row, floats);
    for (uint32_t i = 0; i < PATTERNS; i++) {
        if (is_finite(type, i))
            assert_true(floats[i] == value_of(type, i));
        else
            assert_true((i & ~SIGN) == type->infinity ? isinf(floats[i]) : isnan(floats[i]));
        assert_int_equal(bits_of(floats[i]) >> 31, i >> 15);
    }
}

/* Rounding is monotonic, so the floats at and beside every tie settle all the others. */
static void every_tie_goes_to_even_and_its_neighbours_to_nearest(void **state) {
    const half_type *type = *state;
    sw_row_format format = long_row(type);
    for (int nudge = -1; nudge <= 1; nudge++) {
        for (uint32_t i = 0; i < PATTERNS; i++)
            floats[i] = is_finite(type, i) ? float_of(bits_of(between(type, i, 0.5)) + nudge) : 0;
        write_row(&format, floats, row);
        for (uint32_t i = 0; i < PATTERNS; i++)
            if (is_finite(type, i))
                assert_int_equal(row[i], i + (nudge == 0 ? i % 2 : nudge > 0));
    }
}

static void infinities_stay_and_nans_become_canonical(void **state) {
    const half_type *type = *state;
    const uint32_t given[] = {0x7F800000, 0xFF800000, 0x7F800001, 0xFFFFFFFF, 0x7FFFFFFF};
    const uint16_t expected[] = {type->infinity, SIGN | type->infinity, type->nan, type->nan,
                                 type->nan};
    for (size_t i = 0; i < SW_COUNT_OF(given); i++)
        floats[i] = float_of(given[i]);
    sw_row_format format = long_row(type);
    write_row(&format, floats, row);
    assert_memory_equal(row, expected, sizeof expected);
    round_by_update(type, 1, 2, 3);
    assert_memory_equal(row, expected, sizeof expected);
}

static void an_update_keeps_every_representable_value(void **state) {
    const half_type *type = *state;
    for (uint32_t i = 0; i < PATTERNS; i++)
        floats[i] = is_finite(type, i) ? (float)value_of(type, i) : 0;
    for (uint64_t clock = 0; clock < 8; clock++) {
        round_by_update(type, 0, 0, clock);
        for (uint32_t i = 0; i < PATTERNS; i++)
            if (is_finite(type, i))
                assert_int_equal(row[i], i);
    }
}

static void fill_with(float value) {
    for (size_t i = 0; i < PATTERNS; i++)
        floats[i] = value;
}

/* Five standard deviations of a count of events with this chance. */
static double count_tolerance(double chance) {
    return 5 * sqrt(PATTERNS * chance * (1 - chance));
}

static void an_update_rounds_to_a_neighbour_without_bias(void **state) {
    const half_type *type = *state;
    const uint32_t least_normal = 1U << type->fraction_bits;
    const uint32_t patterns[] = {0,      SIGN,   5,      least_normal - 1,   least_normal,
                                 0x3BFF, 0x4123, 0xC123, type->infinity - 1U};
    const double shares[] = {1.0 / 1024, 0.25, 0.5, 0.8125, 1023.0 / 1024};
    for (size_t p = 0; p < SW_COUNT_OF(patterns); p++) {
        for (size_t s = 0; s < SW_COUNT_OF(shares); s++) {
            fill_with(between(type, patterns[p], shares[s]));
            round_by_update(type, 9, (int64_t)p, s);
            double raised = 0;
            for (size_t i = 0; i < PATTERNS; i++) {
                assert_in_range(row[i], patterns[p], patterns[p] + 1);
                raised += row[i] - patterns[p];
            }
            assert_near(raised, PATTERNS * shares[s], count_tolerance(shares[s]));
        }
    }
}

static double agreement_with(const uint16_t *other) {
    double same = 0;
    for (size_t i = 0; i < PATTERNS; i++)
        same += row[i] == other[i];
    return same;
}

static void each_seed_key_and_clock_draws_afresh(void **state) {
    const half_type *type = *state;
    static uint16_t first[PATTERNS];
    const uint64_t high = UINT64_C(1) << 40;
    const uint64_t others[][3] = {{2, 1, 1}, {1, 2, 1},        {1, 1, 2},        {2, 1, 0},
                                  {1, 2, 0}, {1 + high, 1, 1}, {1, 1 + high, 1}, {1, 1, 1 + high}};
    fill_with(between(type, 0x4000, 0.5));
    round_by_update(type, 1, 1, 1);
    memcpy(first, row, sizeof first);
    for (size_t i = 0; i < SW_COUNT_OF(others); i++) {
        round_by_update(type, others[i][0], (int64_t)others[i][1], others[i][2]);
        assert_near(agreement_with(first), PATTERNS * 0.5, count_tolerance(0.5));
    }
    round_by_update(type, 1, 1, 1);
    assert_memory_equal(row, first, sizeof first);
}

#define FOR_BOTH_TYPES(test)                              \
    {#test " in float16", test, NULL, NULL, &float16}, {  \
#test " in bfloat16", test, NULL, NULL, &bfloat16 \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_BOTH_TYPES(every_pattern_widens_exactly),
        FOR_BOTH_TYPES(every_tie_goes_to_even_and_its_neighbours_to_nearest),
        FOR_BOTH_TYPES(infinities_stay_and_nans_become_canonical),
        FOR_BOTH_TYPES(an_update_keeps_every_representable_value),
        FOR_BOTH_TYPES(an_update_rounds_to_a_neighbour_without_bias),
        FOR_BOTH_TYPES(each_seed_key_and_clock_draws_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
