/* stepwell compact: folds a checkpoint's increments. */
#include <stdio.h>

#include "common/text.h"
#include "subcommands/subcommands.h"
#include "subcommands/upkeep/listing.h"
#include "subcommands/upkeep/upkeep.h"

static sw_status fold(sw_context *context, char *const *paths, const sw_upkeep_options *options) {
    return sw_checkpoint_compact(context, paths[0], options);
}

static json_t *compact(sw_context *context, char *const *paths, problem *why) {
    json_t *before = listing_read(context, paths[0], why);
    json_t *after = before ? upkeep_rewrite(context, fold, paths, paths[0], why) : NULL;
    if (after) {
        json_object_set(after, "files_before", json_object_get(before, "files"));
        json_object_set(after, "bytes_before", json_object_get(before, "bytes"));
    }
    json_decref(before);
    return after;
}

static void print_change(const json_t *listing) {
    uint64_t files = count_of(listing, "files_before");
    listing_print_summary(listing);
    printf("; it was %s file%s, %s\n", count_text(files).text, plural(files),
           size_text(count_of(listing, "bytes_before")).text);
}

void run_compact(arguments *given, problem *why) {
    static const upkeep task = {
        .usage = "stepwell compact PATH [FLAGS]",
        .description =
            "Folds the increments of a checkpoint folder, so that it is smaller and loads faster.\n"
            "The old files go only once the new ones are safe.",
        .operands = "one checkpoint folder",
        .path_count = 1,
        .work = compact,
        .print = print_change,
    };
    upkeep_run(&task, given, why);
}
