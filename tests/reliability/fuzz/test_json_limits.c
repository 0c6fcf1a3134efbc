/* Each place that holds JSON takes a text at the limits, and refuses one past them before it has
 * cost much memory. The long form also tries the texts that cost the most. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/capped.h"
#include "support/sealing.h"

#define PART "part"
#define MANIFEST_BYTES (64 * MIB)
#define HEADER_BYTES (16 * MIB)

/* What docs/format.md gives as the most that opening a checkpoint takes. */
#define MOST_MEMORY GIB

enum {
    MOST_LEVELS = 32,
    MOST_CONTAINERS = 1 << 20,
    MOST_VALUES = 1 << 22,
};

/* A sound text, in which a filling is the value of a member that readers ignore. */
typedef struct place {
    const char *path;
    const char *before, *after;
    size_t levels, containers, values; /* Around the filling. */
} place;

#define MANIFEST_START "{\"format\":\"stepwell-checkpoint\",\"version\":1,\"objects\":[],\"x\":"

/* A checksum adds a value. */
static const place manifest = {FOLDER, MANIFEST_START, "}", 1, 2, 5};
static const place part = {PART, MANIFEST_START, "}", 1, 2, 5};
static const place header = {
    SINGLE_FILE, "{\"t\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0],\"x\":",
    "}}",        2,
    4,           8};
static const place inner_manifest = {
    SINGLE_FILE,
    "{\"__metadata__\":{\"stepwell.manifest\":\"{\\\"version\\\":1,\\\"objects\\\":[],\\\"x\\\":",
    "}\"}}",
    1,
    2,
    3};
static const place *const places[] = {&manifest, &part, &header, &inner_manifest};

/* A text of `start`, copies of `piece`, and `end`. */
static contents repeated(const char *start, const char *piece, size_t copies, const char *end) {
    size_t length = strlen(piece);
    contents made = {strlen(start) + copies * length + strlen(end), NULL};
    made.bytes = NEW(char, made.size + 1);
    char *run = stpcpy(made.bytes, start);
    memcpy(run, piece, copies > 0 ? length : 0);
    for (size_t done = 1; done < copies; done *= 2)
        memcpy(run + done * length, run, smaller(done, copies - done) * length);
    stpcpy(run + copies * length, end);
    return made;
}

/* Uses the filling up. */
static void write_at(const place *at, contents filling) {
    contents text = repeated(at->before, filling.bytes, 1, at->after);
    free(filling.bytes);
    if (at == &manifest) {
        (void)mkdir(FOLDER, 0700);
        write_manifest_text(text.bytes, text.size);
    } else if (at == &part) {
        contents sealed = seal_part(text.bytes, text.size);
        write_file(PART, sealed.bytes, sealed.size);
        free(sealed.bytes);
    } else {
        write_safetensors_text(SINGLE_FILE, text, (contents){0});
    }
    free(text.bytes);
}

static sw_status commit_part(sw_context *context, const char *path) {
    contents text = read_file(path);
    sw_status status = sw_checkpoint_commit(context, "committed", (const char *[]){text.bytes}, 1);
    free(text.bytes);
    return status;
}

static void expect_taken(const place *at, contents filling) {
    write_at(at, filling);
    expect_capped(at == &part ? commit_part : verify, at->path, MOST_MEMORY, SW_OK, "");
}

/* The reader may hold the text. A header that holds a manifest is parsed, which copies that. */
static void expect_refused(const place *at, contents filling, const char *limit) {
    uint64_t memory = 4 * MIB + filling.size * (at == &inner_manifest ? 5 : 1);
    write_at(at, filling);
    if (at == &part)
        expect_capped(commit_part, PART, memory, SW_ERROR_ARGUMENT, "parts[0]");
    else
        expect_capped(verify, at->path, memory, SW_ERROR_CORRUPT, limit);
}

static contents nested(size_t levels) {
    contents closing = repeated("", "]", levels, "");
    contents made = repeated("", "[", levels, closing.bytes);
    free(closing.bytes);
    return made;
}

TEST(nesting_is_limited) {
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        expect_taken(places[i], nested(MOST_LEVELS - places[i]->levels));
        expect_refused(places[i], nested(MOST_LEVELS - places[i]->levels + 1), "32 levels");
        expect_refused(places[i], nested(100000), "32 levels");
    }
}

/* All places share the count, so the quick form parses a text at the limit in one of them. */
TEST(lists_and_objects_are_limited) {
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        size_t copies = MOST_CONTAINERS - places[i]->containers - 2;
        if (soaking() || places[i] == &manifest)
            expect_taken(places[i], repeated("[", "[],", copies, "{}]"));
        expect_refused(places[i], repeated("[", "{},", copies + 1, "[]]"), "1,048,576 lists");
    }
}

TEST(values_are_limited) {
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        size_t copies = MOST_VALUES - places[i]->values - 2;
        if (soaking() || places[i] == &header)
            expect_taken(places[i], repeated("[", "0,", copies, "[ ]]"));
        expect_refused(places[i], repeated("[", "0,", copies + 1, "0]"), "4,194,304 values");
    }
}

TEST(brackets_within_a_string_do_not_count) {
    expect_taken(&manifest, repeated("\"\\\"", "[{,", 100, "\\\\\""));
    contents deep = nested(MOST_LEVELS);
    expect_refused(&manifest, repeated("[\"\\\\\",", deep.bytes, 1, "]"), "32 levels");
    free(deep.bytes);
}

static size_t room_in(const place *at, size_t limit) {
    return limit - strlen(at->before) - strlen(at->after) - (at == &manifest ? SEAL_BYTES : 0);
}

TEST(length_is_limited) {
    expect_taken(&header, repeated("0", " ", room_in(&header, HEADER_BYTES) - 1, ""));
    write_at(&header, repeated("0", " ", room_in(&header, HEADER_BYTES), ""));
    expect_capped(verify, SINGLE_FILE, MIB, SW_ERROR_CORRUPT, "limit of 16 MiB");

    if (soaking()) {
        expect_taken(&manifest, repeated("0", " ", room_in(&manifest, MANIFEST_BYTES) - 1, ""));
        expect_refused(&part, repeated("0", " ", MANIFEST_BYTES, ""), "");
    }
    write_at(&manifest, repeated("0", "", 0, ""));
    assert_int_equal(truncate(MANIFEST, MANIFEST_BYTES + 1), 0);
    expect_capped(verify, FOLDER, MIB, SW_ERROR_CORRUPT, "limit of 64 MiB");
}

static sw_status convert_to_single_file(sw_context *context, const char *path) {
    return sw_checkpoint_convert(context, path, SINGLE_FILE, NULL);
}

/* A single file repeats the metadata's members, if that is an object of strings. */
TEST(metadata_past_the_limits_is_carried_over_unparsed) {
    write_at(&manifest, repeated("0,\"metadata\":\"[", "{},", MOST_CONTAINERS, "0]\""));
    expect_capped(convert_to_single_file, FOLDER, 48 * MIB, SW_OK, "");
}

/* Empty objects take the most for a container, and members with a string for any other value. */
TEST(costliest_text_within_the_limits_fits_the_stated_memory) {
    if (!soaking())
        skip();
    size_t objects = MOST_CONTAINERS - manifest.containers - 2;
    size_t members = MOST_VALUES - manifest.values - objects - 2;
    contents start = repeated("[", "{},", objects, "{");
    contents text = {0, NEW(char, MANIFEST_BYTES)};
    char *end = stpcpy(text.bytes, start.bytes);
    for (size_t i = 0; i < members; i++)
        end += sprintf(end, "\"%014zx\":\"\",", i);
    text.size = (size_t)(stpcpy(end - 1, "}]") - text.bytes);
    free(start.bytes);
    expect_taken(&manifest, text);
    printf("seed %" PRIu64 ": 4 places of JSON, each at and past its limits\n", chosen_seed());
}

/* A default row is the one list whose length is the user's. */
TEST(writer_refuses_what_a_reader_would) {
    if (!soaking())
        skip();
    sw_context *context = open_context_with((setup){.host = 2 * GIB, .block_size = 32 * MIB});
    sw_table_options options = options_of(MOST_VALUES, NULL);
    float *row = new_rows(1, MOST_VALUES);
    options.default_value = SW_DEFAULT_ROW;
    options.default_row = row;
    sw_table *table = open_table(context, options);
    FAILS(save(context, FOLDER, table, NULL), SW_ERROR_ARGUMENT, "4,194,304 values");
    FAILS(save(context, SINGLE_FILE, table, NULL), SW_ERROR_ARGUMENT, "4,194,304 values");
    assert_int_equal(list_files(".").count, 0);
    sw_table_close(table);
    free(row);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(nesting_is_limited),
        IN_FOLDER(lists_and_objects_are_limited),
        IN_FOLDER(values_are_limited),
        IN_FOLDER(brackets_within_a_string_do_not_count),
        IN_FOLDER(length_is_limited),
        IN_FOLDER(metadata_past_the_limits_is_carried_over_unparsed),
        IN_FOLDER(costliest_text_within_the_limits_fits_the_stated_memory),
        IN_FOLDER(writer_refuses_what_a_reader_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
