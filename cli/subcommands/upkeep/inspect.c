/* stepwell inspect: lists a checkpoint, without reading its rows. */
#include <inttypes.h>
#include <stdio.h>

#include "common/text.h"
#include "subcommands/subcommands.h"
#include "subcommands/upkeep/listing.h"
#include "subcommands/upkeep/upkeep.h"

enum {
    WIDEST_NAME_COLUMN = 60
};

static json_t *inspect(sw_context *context, char *const *paths, problem *why) {
    return listing_read(context, paths[0], why);
}

static void print_count(const json_t *table, const char *name, const char *meaning,
                        uint64_t usual) {
    if (count_of(table, name) != usual)
        printf(", %s %s", meaning, count_text(count_of(table, name)).text);
}

static void print_table(const json_t *table) {
    uint64_t rows = count_of(table, "rows");
    printf(" x %s row%s; %s keys", count_text(rows).text, plural(rows),
           text_of(table, "key_dtype"));
    if (text_of(table, "optimizer")[0])
        printf(", %s at %g", text_of(table, "optimizer"),
               json_number_value(json_object_get(table, "lr")));
    print_count(table, "clock", "clock", 0);
    print_count(table, "permit_filter_value", "permit filter", 1);
    print_count(table, "pending_keys", "pending keys", 0);
    print_count(table, "evict_filter_value", "evict filter", 0);
    print_count(table, "shards", "shards", 1);
    print_count(table, "increments", "increments", 0);
}

static void print_object(const json_t *object, size_t name_width) {
    print_escaped(text_of(object, "name"), name_width);
    printf("  %-6s %10s  %s [", text_of(object, "kind"), size_text(count_of(object, "bytes")).text,
           text_of(object, "dtype"));
    const json_t *shape = json_object_get(object, "shape");
    for (size_t i = 0; i < json_array_size(shape); i++)
        printf("%s%.0f", i > 0 ? ", " : "", json_number_value(json_array_get(shape, i)));
    putchar(']');
    if (json_object_get(object, "rows"))
        print_table(object);
    putchar('\n');
}

static void print_listing(const json_t *listing) {
    listing_print_summary(listing);
    printf("\nformat    %s", text_of(listing, "format"));
    if (count_of(listing, "version") > 0)
        printf(", version %" PRIu64, count_of(listing, "version"));
    printf(", %s checksums\n",
           json_is_true(json_object_get(listing, "checksummed")) ? "with" : "without");
    if (json_is_string(json_object_get(listing, "metadata"))) {
        fputs("metadata  ", stdout);
        print_escaped(text_of(listing, "metadata"), 0);
        putchar('\n');
    }
    const json_t *objects = json_object_get(listing, "objects");
    size_t name_width = 0;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        size_t width = escaped_width(text_of(json_array_get(objects, i), "name"));
        if (width > name_width && width <= WIDEST_NAME_COLUMN)
            name_width = width;
    }
    if (json_array_size(objects) > 0)
        putchar('\n');
    for (size_t i = 0; i < json_array_size(objects); i++)
        print_object(json_array_get(objects, i), name_width);
}

void run_inspect(arguments *given, problem *why) {
    static const upkeep task = {
        .usage = "stepwell inspect PATH [FLAGS]",
        .description =
            "Lists the tables, arrays and metadata of a checkpoint: a folder, a .safetensors\n"
            "file or a MindSpore .ckpt file. It does not check their data; verify does.",
        .operands = "one checkpoint",
        .path_count = 1,
        .work = inspect,
        .print = print_listing,
    };
    upkeep_run(&task, given, why);
}
