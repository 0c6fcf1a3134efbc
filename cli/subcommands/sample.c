/* stepwell sample: writes a generated click log.
 *
 * Every id has a hidden effect on the chance of a click, and a hidden taste that works on the
 * tastes of the row's other ids. Both follow from the id alone, so logs of different seeds come
 * from one world, and one can test a model trained on another. */
#include <stdio.h>
#include <string.h>

#include "common/arithmetic.h"
#include "common/text.h"
#include "subcommands/subcommands.h"
#include "terminal/output.h"

/* An id's number of bits is uniform up to `bits`, which makes its frequency fall as 1 / id. The
 * wide columns never run out of new ids. */
static const struct {
    const char *name;
    unsigned bits;
    double effect; /* The most that an id adds to the logit, or takes from it. */
    double taste;
} id_columns[] = {
    {"user", 40, 0.8, 0},       {"item", 28, 1.0, 0},    {"query", 36, 0.6, 0},
    {"advertiser", 16, 0.8, 0}, {"site", 13, 0.8, 0},    {"city", 11, 0.4, 0},
    {"category", 7, 0.6, 0.9},  {"device", 5, 0.4, 0.9}, {"position", 3, 0.6, 0.9},
};

static const double base_logit = -1.5;

enum {
    LONGEST_ID = 20,
    LONGEST_ROW = 2 + COUNT_OF(id_columns) * (1 + LONGEST_ID),
    CHUNK_BYTES = 65536,
};

static uint64_t next_random(uint64_t *state) {
    *state += GOLDEN_STEP;
    return scramble(*state);
}

/* The low 32 bits as a number from 0 up to 1. */
static double fraction(uint64_t bits) {
    return (double)(uint32_t)bits * 0x1p-32;
}

static uint64_t draw_id(uint64_t *state, unsigned most_bits) {
    uint64_t top_bit = UINT64_C(1) << ((next_random(state) >> 32) * most_bits >> 32);
    return top_bit | (next_random(state) & (top_bit - 1));
}

static char *put_id(char *out, uint64_t id) {
    char digits[LONGEST_ID];
    size_t start = sizeof digits;
    for (; id > 0; id /= 10)
        digits[--start] = (char)('0' + id % 10);
    return mempcpy(out, digits + start, sizeof digits - start);
}

static char *put_row(char *out, uint64_t *state) {
    char *label = out++;
    double logit = base_logit;
    double earlier_tastes = 0;
    for (size_t i = 0; i < COUNT_OF(id_columns); i++) {
        uint64_t id = draw_id(state, id_columns[i].bits);
        uint64_t traits = scramble(id * COUNT_OF(id_columns) + i);
        double taste = id_columns[i].taste * (2 * fraction(traits >> 32) - 1);
        logit += id_columns[i].effect * (2 * fraction(traits) - 1) + taste * earlier_tastes;
        earlier_tastes += taste;
        *out++ = ',';
        out = put_id(out, id);
    }
    *label = fraction(next_random(state)) < sigmoid(logit) ? '1' : '0';
    *out++ = '\n';
    return out;
}

/* Stops at the first failed write, which main reports. */
static void write_log(uint64_t rows, uint64_t seed) {
    fputs("label", stdout);
    for (size_t i = 0; i < COUNT_OF(id_columns); i++)
        printf(",%s", id_columns[i].name);
    putchar('\n');
    uint64_t state = scramble(seed);
    char chunk[CHUNK_BYTES + LONGEST_ROW];
    while (rows > 0 && !output_has_failed()) {
        char *end = chunk;
        for (; rows > 0 && end < chunk + CHUNK_BYTES; rows--)
            end = put_row(end, &state);
        fwrite(chunk, 1, (size_t)(end - chunk), stdout);
    }
}

void run_sample(arguments *given, problem *why) {
    const uint64_t not_given = UINT64_MAX;
    uint64_t rows = not_given;
    uint64_t seed = 0;
    const flag flags[] = {
        {"--rows", "N", "how many rows to write", .integer = &rows, .most = INT64_MAX},
        {"--seed", "S", "decides the rows (default: 0)", .integer = &seed, .most = UINT64_MAX},
    };
    const syntax grammar = {
        .usage = "stepwell sample --rows N [--seed S]",
        .description =
            "Writes a generated click log to standard output: a header, then rows of a label and\n"
            "skewed ids. A seed gives the same bytes on any machine. All seeds share one signal,\n"
            "so a log of one seed can test a model trained on another.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .prints_data = true,
    };
    if (!flags_parse(&grammar, given, why))
        return;
    if (rows == not_given)
        (void)misuse(why, "sample needs --rows; usage: %s", grammar.usage);
    else
        write_log(rows, seed);
}
