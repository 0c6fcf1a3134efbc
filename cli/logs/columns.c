#include "logs/columns.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"
#include "common/message.h"
#include "common/text.h"

/* Columns from `first` to `last`, counted from 0. */
typedef struct range {
    size_t first, last;
} range;

static const char *name_of(const head *layout, size_t column) {
    return row_cell(&layout->header, column).text;
}

static phrase suggest_name(const head *layout, const char *name, const char *otherwise) {
    suggestion guess = {.typed = name};
    for (size_t column = 0; column < layout->header.count; column++)
        suggestion_consider(&guess, name_of(layout, column));
    return suggestion_text(&guess, otherwise);
}

/* Reads "3" or "2-14". Column 0 comes out as NO_COLUMN. */
static bool parse_range(const char *text, range *span) {
    static const char digits[] = "0123456789";
    size_t length = strspn(text, digits);
    const char *last = length > 0 && text[length] == '-' ? text + length + 1 : text;
    length = strspn(last, digits);
    if (length == 0 || last[length] != '\0')
        return false;
    *span = (range){strtoull(text, NULL, 10) - 1, strtoull(last, NULL, 10) - 1};
    return true;
}

static bool resolve_name(const head *layout, const char *flag, const char *name, range *span,
                         problem *why) {
    if (!head_has_header(layout))
        return misuse(
            why, "%s: %s has no header, so no column is named %s; give its number, counted from 1",
            flag, layout->name, quoted(name).text);
    size_t column = head_find_name(layout, name, 0);
    if (column == NO_COLUMN)
        return misuse(
            why, "%s: the header at %s:%" PRIu64 " has no column %s; %s", flag, layout->name,
            layout->header.line, quoted(name).text,
            suggest_name(layout, name, "give one of its names, or a number counted from 1").text);
    size_t twin = head_find_name(layout, name, column + 1);
    if (twin != NO_COLUMN)
        return misuse(
            why,
            "%s: columns %zu and %zu of %s are both named %s; give the number of the one you mean",
            flag, column + 1, twin + 1, layout->name, quoted(name).text);
    *span = (range){column, column};
    return true;
}

static bool resolve(const head *layout, const char *flag, const char *text, range *span,
                    problem *why) {
    if (!parse_range(text, span))
        return resolve_name(layout, flag, text, span, why);
    if (span->first > span->last || span->last >= layout->width)
        return misuse(why, "%s: %s is not within the columns of %s, which run from 1 to %zu", flag,
                      quoted(text).text, layout->name, layout->width);
    return true;
}

static void add_range(column_list *list, range span) {
    size_t added = span.last - span.first + 1;
    list->columns = reallocate(list->columns, list->count + added, sizeof *list->columns);
    for (size_t i = 0; i < added; i++)
        list->columns[list->count++] = span.first + i;
}

bool columns_list(const head *layout, const char *flag, const char *text, column_list *list,
                  problem *why) {
    *list = (column_list){0};
    bool resolved = true;
    while (resolved && text && *text) {
        size_t length = strcspn(text, ",");
        cell item = cell_trimmed((cell){text, length});
        text += length + (text[length] == ',');
        char *name = memcpy(allocate(item.length + 1, 1), item.text, item.length);
        range span;
        resolved = resolve(layout, flag, name, &span, why);
        if (resolved)
            add_range(list, span);
        free(name);
    }
    return resolved;
}

/* Gives the `use` to each column that a flag lists. */
static bool mark_list(columns *file, const char *flag, const char *text, column_use use,
                      problem *why) {
    column_list list;
    bool resolved = columns_list(&file->layout, flag, text, &list, why);
    for (size_t i = 0; i < list.count; i++)
        file->uses[list.columns[i]] = (uint8_t)use;
    free(list.columns);
    if (resolved && file->uses[file->label] != USE_LABEL)
        return misuse(why,
                      "%s includes column %zu, which is the label; leave it out, or name another "
                      "label with --label",
                      flag, file->label + 1);
    return resolved;
}

/* The first column is the label unless the user says otherwise, but the header may hint that they
 * meant to. */
static bool accept_default_label(const head *layout, problem *why) {
    if (head_has_header(layout) && name_of(layout, 0)[0] == '\0')
        return failure_at(why, layout->name, layout->header.line,
                          "the first column is taken as the label, but this row has neither a name "
                          "nor a label there; fill it in, or name the label's column with --label");
    for (size_t column = 0; column < layout->header.count; column++) {
        if (!is_usual_label_name(name_of(layout, column)))
            continue;
        if (column > 0)
            print_warning("%s: the label is the first column, %s; to use %s, name it with --label",
                          layout->name, quoted(name_of(layout, 0)).text,
                          quoted(name_of(layout, column)).text);
        break;
    }
    return true;
}

static bool choose_label(columns *file, const char *text, problem *why) {
    if (!text)
        return accept_default_label(&file->layout, why);
    range span;
    if (!resolve(&file->layout, "--label", text, &span, why))
        return false;
    file->label = span.first;
    return span.first == span.last ||
           misuse(why, "--label takes one column, not %s", quoted(text).text);
}

static head_hint hint_from_flag(const char *text) {
    range span = {0, 0};
    if (text && !parse_range(text, &span))
        return (head_hint){.label_name = text, .label_column = NO_COLUMN};
    return (head_hint){.label_column = span.first};
}

bool columns_follow_uses(columns *file) {
    size_t labels = 0;
    file->features = allocate(file->layout.width, sizeof(feature));
    for (size_t column = 0; column < file->layout.width; column++) {
        uint8_t use = file->uses[column];
        if (use == USE_LABEL) {
            file->label = column;
            labels++;
        } else if (use == USE_CATEGORY || use == USE_NUMBER) {
            file->features[file->feature_count++] = (feature){column, use == USE_NUMBER};
        } else if (use != USE_IGNORED) {
            return false;
        }
    }
    return labels == 1 && file->feature_count > 0;
}

bool columns_assign(const column_flags *flags, columns *chosen, problem *why) {
    size_t width = chosen->layout.width;
    chosen->uses = memset(allocate(width, 1), USE_CATEGORY, width);
    if (!choose_label(chosen, flags->label, why))
        return false;
    chosen->uses[chosen->label] = USE_LABEL;
    if (!mark_list(chosen, "--numeric", flags->numeric, USE_NUMBER, why) ||
        !mark_list(chosen, "--ignore", flags->ignore, USE_IGNORED, why))
        return false;
    return columns_follow_uses(chosen) ||
           misuse(why, "--ignore leaves no column of %s to learn from; ignore fewer",
                  chosen->layout.name);
}

bool columns_choose(source *input, const column_flags *flags, columns *chosen, problem *why) {
    *chosen = (columns){0};
    head_hint hint = hint_from_flag(flags->label);
    return head_find(input, &hint, &chosen->layout, why) && columns_assign(flags, chosen, why);
}

/* Turns a column of `first` into the column of `other` with its name. Columns that share a name
 * pair up in order. One without a name, as a trailing separator makes, may be missing. */
static bool match_name(const head *first, const head *other, const char *remedy, size_t *column,
                       problem *why) {
    const char *name = name_of(first, *column);
    size_t match = head_find_name(other, name, 0);
    for (size_t twin = head_find_name(first, name, 0); twin < *column && match != NO_COLUMN;
         twin = head_find_name(first, name, twin + 1))
        match = head_find_name(other, name, match + 1);
    *column = match;
    return match != NO_COLUMN || name[0] == '\0' ||
           failure_at(why, other->name, other->header.line,
                      "the header lacks the column %s, which %s has; %s", quoted(name).text,
                      first->name, suggest_name(other, name, remedy).text);
}

bool columns_match_names(const columns *first, const char *remedy, columns *matched, problem *why) {
    bool found = true;
    for (size_t i = 0; found && i < matched->feature_count; i++)
        found =
            match_name(&first->layout, &matched->layout, remedy, &matched->features[i].column, why);
    return found;
}

static bool lie_alike(const columns *first, const columns *other) {
    for (size_t i = 0; i < first->feature_count; i++)
        if (first->features[i].column != other->features[i].column)
            return false;
    return first->layout.width == other->layout.width;
}

/* One file may lack the label or have another order, so a position alone proves nothing. The
 * features, though, have been found in both. */
static bool match_position(const columns *first, const columns *other, size_t *column,
                           problem *why) {
    for (size_t i = 0; i < first->feature_count; i++) {
        if (first->features[i].column == *column) {
            *column = other->features[i].column;
            return true;
        }
    }
    return lie_alike(first, other) ||
           failure_at(why, other->layout.name, other->layout.title_line + 1,
                      "--keep copies %s of %s, but this file's columns lie differently; give both "
                      "the same columns, or both a header",
                      head_column_text(&first->layout, *column).text, first->layout.name);
}

bool columns_match_kept(const columns *first, columns *matched, problem *why) {
    static const char remedy[] = "add it, or leave it out of --keep";
    bool by_name = head_has_header(&first->layout) && head_has_header(&matched->layout);
    for (size_t i = 0; i < first->kept.count; i++) {
        size_t column = first->kept.columns[i];
        if (by_name ? !match_name(&first->layout, &matched->layout, remedy, &column, why)
                    : !match_position(first, matched, &column, why))
            return false;
        add_range(&matched->kept, (range){column, column});
    }
    return true;
}

head_hint columns_begin_match(const columns *first, columns *matched) {
    *matched = (columns){.label = first->label, .feature_count = first->feature_count};
    size_t bytes = first->feature_count * sizeof(feature);
    matched->features = memcpy(allocate(bytes, 1), first->features, bytes);
    const char *label_name = name_of(&first->layout, first->label);
    return (head_hint){.label_name = label_name[0] ? label_name : NULL,
                       .label_column = first->label};
}

bool columns_match(source *input, const columns *first, columns *matched, problem *why) {
    static const char remedy[] = "add it, or leave it out with --ignore";
    static const char label_remedy[] = "add it, or give rows without labels to 'stepwell predict'";
    head_hint hint = columns_begin_match(first, matched);
    head *layout = &matched->layout;
    if (!head_find(input, &hint, layout, why))
        return false;
    if (!head_has_header(&first->layout) || !head_has_header(layout))
        return layout->width == first->layout.width ||
               failure_at(why, layout->name, layout->title_line + 1,
                          "the file has %zu columns, but %s has %zu; give both the same columns, "
                          "or both a header",
                          layout->width, first->layout.name, first->layout.width);
    return match_name(&first->layout, layout, label_remedy, &matched->label, why) &&
           columns_match_names(first, remedy, matched, why);
}

void columns_free(columns *file) {
    row_free(&file->layout.header);
    free(file->features);
    free(file->uses);
    free(file->kept.columns);
    *file = (columns){0};
}
