/* stepwell convert: saves a checkpoint again, in another format. */
#include <stdio.h>

#include "subcommands/subcommands.h"
#include "subcommands/upkeep/listing.h"
#include "subcommands/upkeep/upkeep.h"

static sw_status copy(sw_context *context, char *const *paths, const sw_upkeep_options *options) {
    return sw_checkpoint_convert(context, paths[0], paths[1], options);
}

static json_t *convert(sw_context *context, char *const *paths, problem *why) {
    return upkeep_rewrite(context, copy, paths, paths[1], why);
}

static void print_result(const json_t *listing) {
    listing_print_summary(listing);
    putchar('\n');
}

void run_convert(arguments *given, problem *why) {
    static const upkeep task = {
        .usage = "stepwell convert FROM TO [FLAGS]",
        .description =
            "Converts between a checkpoint folder, a .safetensors file and a MindSpore .ckpt "
            "file,\n"
            "by the names' endings. A checkpoint at TO is replaced once the new one is safe.\n"
            "Of a table, a .ckpt file keeps only keys and values.",
        .operands = "a checkpoint and a path for the new one",
        .path_count = 2,
        .work = convert,
        .print = print_result,
    };
    upkeep_run(&task, given, why);
}
