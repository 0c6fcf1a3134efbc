#include "logs/advice.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <jansson.h>

#include "common/allocate.h"
#include "common/message.h"

enum {
    /* Ratings and versions have fractions too, but fewer different ones than this. */
    MANY_FRACTIONS = PREVIEW_ROWS / 2,
    /* Fewer short ids than this could match in another letter case by chance. */
    MANY_RECASED = 8,
    LONGEST_RECASED = 256,
};

static phrase like_others(size_t others) {
    phrase also = {""};
    if (others > 0)
        snprintf(also.text, sizeof also.text, " (like %zu more column%s)", others, plural(others));
    return also;
}

/* The different fractions in a feature that no bucket gathers. */
typedef struct fractions {
    size_t count;
    double values[MANY_FRACTIONS];
} fractions;

typedef struct survey {
    const columns *map;
    decimal_mark mark;
    fractions *found; /* For each feature. */
} survey;

static void note_fraction(fractions *found, double value) {
    for (size_t i = 0; i < found->count; i++)
        if (found->values[i] == value)
            return;
    if (found->count < MANY_FRACTIONS)
        found->values[found->count++] = value;
}

static void survey_row(void *user, const row *cells) {
    const survey *seen = user;
    for (size_t i = 0; i < seen->map->feature_count; i++) {
        feature column = seen->map->features[i];
        double value;
        if (cell_number(row_cell(cells, column.column), seen->mark, &value) &&
            value != floor(value) && (!column.numeric || value <= LARGEST_UNBUCKETED))
            note_fraction(&seen->found[i], value);
    }
}

static void warn(const head *layout, feature column, double example, size_t others) {
    print_warning("%s: %s holds numbers such as %.10g%s, and each value is learnt on its own; %s",
                  layout->name, head_column_text(layout, column.column).text, example,
                  like_others(others).text,
                  column.numeric
                      ? "--numeric groups only those above 2, so round or rescale them"
                      : "to group them by size, list the column in --numeric, and round or rescale "
                        "any that are not above 2, which that flag leaves ungrouped");
}

/* One warning for the categories and one for the numbers, however wide the log is. */
static void warn_of_first(const survey *seen, bool numeric) {
    const feature *features = seen->map->features;
    size_t first = 0;
    size_t count = 0;
    for (size_t i = 0; i < seen->map->feature_count; i++)
        if (features[i].numeric == numeric && seen->found[i].count == MANY_FRACTIONS &&
            count++ == 0)
            first = i;
    if (count > 0)
        warn(&seen->map->layout, features[first], seen->found[first].values[0], count - 1);
}

void advise_on_fractions(source *input, const columns *map, decimal_mark mark) {
    survey seen = {map, mark, allocate(map->feature_count, sizeof(fractions))};
    head_visit_data(input, &map->layout, survey_row, &seen);
    warn_of_first(&seen, false);
    warn_of_first(&seen, true);
    free(seen.found);
}

typedef struct encoding_survey {
    const columns *map;
    uint64_t *bad_lines; /* For each feature, the first line that is not UTF-8, or 0. */
} encoding_survey;

/* Jansson makes a string only of valid UTF-8. */
static bool is_utf8(cell value) {
    json_t *text = json_stringn(value.text, value.length);
    bool is_valid = text != NULL;
    json_decref(text);
    return is_valid;
}

static void survey_encoding(void *user, const row *cells) {
    const encoding_survey *seen = user;
    for (size_t i = 0; i < seen->map->feature_count; i++) {
        feature column = seen->map->features[i];
        if (!column.numeric && seen->bad_lines[i] == 0 && !is_utf8(row_cell(cells, column.column)))
            seen->bad_lines[i] = cells->line;
    }
}

void advise_on_encoding(source *input, const columns *map) {
    encoding_survey seen = {map, allocate(map->feature_count, sizeof(uint64_t))};
    head_visit_data(input, &map->layout, survey_encoding, &seen);
    size_t first = 0;
    size_t count = 0;
    for (size_t i = 0; i < map->feature_count; i++)
        if (seen.bad_lines[i] > 0 && count++ == 0)
            first = i;
    if (count > 0)
        print_warning(
            "%s:%" PRIu64
            ": %s holds text that is not UTF-8%s, which will not match the same words in a UTF-8 "
            "log; save every log as \"CSV UTF-8\", for training and predicting alike",
            map->layout.name, seen.bad_lines[first],
            head_column_text(&map->layout, map->features[first].column).text,
            like_others(count - 1).text);
    free(seen.bad_lines);
}

typedef enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_SENTENCE,
    CASE_TITLE,
    CASE_COUNT,
} letter_case;

/* What a table knows of one feature's cells. */
typedef struct familiarity {
    bool knows_one;
    size_t recased; /* The cells that it knows only in another letter case. */
} familiarity;

typedef struct case_survey {
    const columns *map;
    decimal_mark mark;
    sw_table *table;
    familiarity *found; /* For each feature. */
} case_survey;

static bool knows(const case_survey *seen, size_t place, cell value) {
    int64_t key = feature_key(place, category_hash(value, seen->mark));
    bool found = false;
    return sw_table_contains(seen->table, &key, 1, &found) == SW_OK && found;
}

/* Changes only ASCII letters. */
static cell in_case(cell value, letter_case style, char copy[LONGEST_RECASED + 1]) {
    for (size_t i = 0; i < value.length; i++) {
        bool is_capital = style == CASE_UPPER || (style != CASE_LOWER && i == 0) ||
                          (style == CASE_TITLE && value.text[i - 1] == ' ');
        int letter = (unsigned char)value.text[i];
        copy[i] = (char)(is_capital ? toupper(letter) : tolower(letter));
    }
    copy[value.length] = '\0';
    return (cell){copy, value.length};
}

static bool knows_recased(const case_survey *seen, size_t place, cell value) {
    char copy[LONGEST_RECASED + 1];
    for (int style = 0; style < CASE_COUNT && value.length <= LONGEST_RECASED; style++)
        if (knows(seen, place, in_case(value, (letter_case)style, copy)))
            return true;
    return false;
}

static void survey_case(void *user, const row *cells) {
    const case_survey *seen = user;
    for (size_t i = 0; i < seen->map->feature_count; i++) {
        feature column = seen->map->features[i];
        cell value = row_cell(cells, column.column);
        familiarity *found = &seen->found[i];
        if (column.numeric || value.length == 0 || found->knows_one)
            continue;
        if (knows(seen, i, value))
            found->knows_one = true;
        else
            found->recased += knows_recased(seen, i, value);
    }
}

void advise_on_letter_case(source *input, const columns *map, decimal_mark mark, sw_table *table) {
    case_survey seen = {map, mark, table, allocate(map->feature_count, sizeof(familiarity))};
    head_visit_data(input, &map->layout, survey_case, &seen);
    size_t first = 0;
    size_t count = 0;
    for (size_t i = 0; i < map->feature_count; i++)
        if (!seen.found[i].knows_one && seen.found[i].recased >= MANY_RECASED && count++ == 0)
            first = i;
    if (count > 0)
        print_warning("%s: %s holds values that the model knows only in another letter case%s, so "
                      "they count as new; write them as the training log did",
                      map->layout.name,
                      head_column_text(&map->layout, map->features[first].column).text,
                      like_others(count - 1).text);
    free(seen.found);
}
