#include "logs/advice.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/allocate.h"
#include "common/message.h"

enum {
    /* Ratings and versions have fractions too, but fewer different ones than this. */
    MANY_FRACTIONS = PREVIEW_ROWS / 2
};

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
    char also[64] = "";
    if (others > 0)
        snprintf(also, sizeof also, " (like %zu more column%s)", others, plural(others));
    print_warning("%s: %s holds numbers such as %.10g%s, and each value is learnt on its own; %s",
                  layout->name, head_column_text(layout, column.column).text, example, also,
                  column.numeric ? "--numeric groups only those above 2, so round or rescale them"
                                 : "to group them by size, list the column in --numeric");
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
