/* stepwell verify: checks every byte of a checkpoint. */
#include <stdio.h>

#include "subcommands/subcommands.h"
#include "subcommands/upkeep/listing.h"
#include "subcommands/upkeep/upkeep.h"
#include "terminal/progress.h"

static json_t *verify(sw_context *context, char *const *paths, problem *why) {
    progress meter = progress_start("checked");
    sw_upkeep_options options = {sizeof options, progress_follow, &meter};
    if (!succeeded(sw_checkpoint_verify(context, paths[0], &options), why))
        return NULL;
    progress_finish_if_shown(&meter);
    return listing_read(context, paths[0], why);
}

static void print_verdict(const json_t *listing) {
    listing_print_summary(listing);
    puts(json_is_true(json_object_get(listing, "checksummed"))
             ? "; every byte matches its checksum"
             : "; well formed, but without checksums a changed value would go unnoticed");
}

void run_verify(arguments *given, problem *why) {
    static const upkeep task = {
        .usage = "stepwell verify PATH [FLAGS]",
        .description = "Reads every byte of a checkpoint, and checks it against the format and any "
                       "checksums.\n"
                       "Exits with 1, naming the file and the fault, if it is not sound.",
        .operands = "one checkpoint",
        .path_count = 1,
        .work = verify,
        .print = print_verdict,
    };
    upkeep_run(&task, given, why);
}
