/* A label is the best sign of which row is data and which column is which. Without one, the model's
 * keys are: it knows many of the cells of a row that is read rightly, and hardly any otherwise. */
#include "logs/fit.h"

#include "common/text.h"

enum {
    /* Fewer rows could favour the wrong reading by chance. */
    ROWS_TO_CONTRADICT_WIDTH = 8
};

typedef struct witness {
    const columns *trained;
    sw_table *table;
} witness;

/* Where feature number `place` lies in a log that is read by position. */
static size_t position_of(const columns *trained, size_t place, bool labelled) {
    size_t column = trained->features[place].column;
    return column - (!labelled && column > trained->label);
}

static bool knows_cell(const witness *model, size_t place, cell value) {
    bool numeric = model->trained->features[place].numeric;
    double number = 0;
    if (value.length == 0 || (numeric && !cell_number(value, DECIMAL_AUTO, &number)))
        return false;
    int64_t key =
        feature_key(place, numeric ? bucket_hash(number) : category_hash(value, DECIMAL_AUTO));
    bool found = false;
    return sw_table_contains(model->table, &key, 1, &found) == SW_OK && found;
}

static size_t count_known_cells(const witness *model, const row *cells, bool labelled) {
    size_t known = 0;
    for (size_t i = 0; i < model->trained->feature_count; i++)
        known += knows_cell(model, i, row_cell(cells, position_of(model->trained, i, labelled)));
    return known;
}

static size_t count_known_names(const head *layout, const row *cells) {
    size_t known = 0;
    for (size_t i = 0; i < cells->count; i++) {
        cell name = row_cell(cells, i);
        known += name.length > 0 && head_find_name(layout, name.text, 0) != NO_COLUMN;
    }
    return known;
}

static row_role recognise(const void *user, const row *cells) {
    const witness *model = user;
    const head *layout = &model->trained->layout;
    size_t names = count_known_names(layout, cells);
    if (names >= model->trained->feature_count ||
        (names > 1 && 2 * names > row_filled_cells(cells)))
        return ROLE_HEADER;
    bool is_known =
        (cells->count + 1 >= layout->width && count_known_cells(model, cells, false) > 0) ||
        (cells->count >= layout->width && count_known_cells(model, cells, true) > 0);
    return is_known ? ROLE_DATA : ROLE_UNKNOWN;
}

/* What the first rows of data say. */
typedef struct evidence {
    const witness *model;
    size_t rows;
    size_t used_width; /* Without the empty columns that trailing separators make. */
    bool has_labels;   /* Whether the label's position holds only labels and blanks. */
    size_t known_with_label, known_without;
} evidence;

static void weigh_row(void *user, const row *cells) {
    evidence *found = user;
    const witness *model = found->model;
    cell label = row_cell(cells, model->trained->label);
    int value;
    found->rows++;
    found->has_labels &= label.length == 0 || cell_is_missing_number(label) ||
                         cell_label(label, DECIMAL_AUTO, &value);
    found->known_with_label += count_known_cells(model, cells, true);
    found->known_without += count_known_cells(model, cells, false);
    for (size_t column = found->used_width; column < cells->count; column++)
        if (row_cell(cells, column).length > 0)
            found->used_width = column + 1;
}

static bool decide_label(source *input, const witness *model, const head *layout, bool *labelled,
                         problem *why) {
    evidence found = {.model = model, .has_labels = true};
    head_visit_data(input, layout, weigh_row, &found);
    size_t width = model->trained->layout.width;
    size_t label_number = model->trained->label + 1;
    uint64_t line = layout->title_line + 1;
    bool fits_with = found.used_width <= width && width <= layout->width;
    bool fits_without = found.used_width <= width - 1 && width - 1 <= layout->width;
    if (!fits_with && !fits_without)
        return failure_at(
            why, layout->name, line,
            "the file has %zu column%s, but the model was trained on %zu, or %zu without "
            "the label; give it the same columns%s",
            layout->width, plural(layout->width), width, width - 1,
            head_has_header(&model->trained->layout) ? ", or a header with their names" : "");
    bool seems_labelled = found.has_labels && found.known_with_label >= found.known_without;
    *labelled = fits_with && (!fits_without || seems_labelled);
    if (found.rows < ROWS_TO_CONTRADICT_WIDTH || found.known_with_label == found.known_without)
        return true;
    if (!*labelled && seems_labelled)
        return failure_at(
            why, layout->name, line,
            "column %zu holds labels, so the file has one column too few; give it the "
            "%zu that the model was trained on",
            label_number, width);
    if (*labelled && !found.has_labels && found.known_without > found.known_with_label)
        return failure_at(
            why, layout->name, line,
            "column %zu holds no labels, so the file has one column too many; give it "
            "the %zu that the model was trained on, beside the label",
            label_number, width - 1);
    return true;
}

bool columns_fit(source *input, const columns *trained, sw_table *table, columns *fitted,
                 problem *why) {
    const witness model = {trained, table};
    head_hint hint = columns_begin_match(trained, fitted);
    hint.may_have_one_column = trained->feature_count == 1;
    hint.recognise = recognise;
    hint.user = &model;
    fitted->label = NO_COLUMN;
    const head *layout = &fitted->layout;
    if (!head_find(input, &hint, &fitted->layout, why))
        return false;
    if (head_has_header(layout) && head_has_header(&trained->layout))
        return columns_match_names(trained, "add it, with empty cells if it is unknown", fitted,
                                   why);
    bool labelled;
    if (!decide_label(input, &model, layout, &labelled, why))
        return false;
    fitted->doubts_header = head_has_header(layout) && !labelled;
    for (size_t i = 0; i < fitted->feature_count; i++)
        fitted->features[i].column = position_of(trained, i, labelled);
    return true;
}
