#include "subcommands/upkeep/upkeep.h"

#include "common/interrupt.h"
#include "common/text.h"
#include "subcommands/upkeep/listing.h"
#include "terminal/progress.h"

void upkeep_run(const upkeep *task, arguments *given, problem *why) {
    bool json = false;
    const flag flags[] = {
        {"--json", NULL, "print the result as one JSON object", .present = &json},
    };
    const syntax grammar = {
        .usage = task->usage,
        .description = task->description,
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .operands = task->operands,
        .least_operands = task->path_count,
        .most_operands = task->path_count,
    };
    sw_context *context;
    if (!flags_parse(&grammar, given, why) ||
        !succeeded(sw_context_create(given->settings, &context), why))
        return;
    json_t *result = task->work(context, given->words, why);
    sw_context_close(context);
    if (result && json) {
        print_json(result, why);
    } else if (result) {
        task->print(result);
        json_decref(result);
    }
}

json_t *upkeep_rewrite(sw_context *context, rewriting *call, char *const *paths, const char *target,
                       problem *why) {
    interrupt_catch();
    progress meter = progress_start("done");
    sw_upkeep_options options = {sizeof options, progress_follow_until_interrupt, &meter};
    sw_status status = call(context, paths, &options);
    if (status == SW_ERROR_CANCELLED) {
        (void)stopped(why, "stopped; %s is as it was", target);
        return NULL;
    }
    if (!succeeded(status, why))
        return NULL;
    progress_finish_if_shown(&meter);
    return listing_read(context, target, why);
}
