/* An input that starts with a brace is a header as read_header gives it, a zero byte and the data;
 * it gets its length and checksums here. Any other is the file itself. */
#include "checkpoint/format/story.h"
#include "exercise.h"
#include "json_mutation.h"
#include "reliability/fuzz/support/sealing.h"

enum {
    ARRAYS_TOGETHER = 4
};

static void add_header(const json_t *header, contents data) {
    char seed[8192];
    size_t size = json_dumpb(header, seed, sizeof seed, JSON_COMPACT);
    assert_in_range(size + data.size, 1, sizeof seed - 1);
    seed[size++] = '\0';
    memcpy(seed + size, data.bytes, data.size);
    add_seed(seed, size + data.size);
}

/* Adds the saver's file; and perhaps what another program would have written, in both forms. */
static void add_file(sw_saver *saver, bool also_foreign) {
    write_once(saver, SINGLE_FILE, NULL);
    contents data;
    json_t *header = read_header(SINGLE_FILE, &data);
    add_header(header, data);
    if (also_foreign) {
        json_put(header, "", "__metadata__", json_pack("{s:s}", "format", "pt"));
        add_header(header, data);
        write_safetensors(SINGLE_FILE, header, data);
        contents file = read_file(SINGLE_FILE);
        add_seed(file.bytes, file.size);
        free(file.bytes);
    }
    json_decref(header);
    free(data.bytes);
}

static void prepare(void) {
    story_table tables[STORY_TABLES];
    story_play(shared_context(), NULL, tables);
    for (size_t i = 0; i < STORY_TABLES; i++) {
        sw_saver *saver = open_saver(shared_context());
        OK(sw_saver_add_table(saver, tables[i].plan->name, tables[i].parts[0]));
        add_file(saver, false);
    }
    story_close(tables);
    for (size_t first = 0; first < STORY_ARRAYS; first += ARRAYS_TOGETHER) {
        story_array arrays[ARRAYS_TOGETHER];
        sw_saver *saver = open_saver(shared_context());
        OK(sw_saver_set_metadata(saver, STORY_METADATA));
        for (story_array *array = arrays; array < arrays + ARRAYS_TOGETHER; array++) {
            *array = story_array_at(first + (size_t)(array - arrays));
            OK(sw_saver_add_array(saver, array->name, array->dtype, array->rank, array->shape,
                                  array->data));
        }
        add_file(saver, true);
    }
}

static void write_input(contents input) {
    if (input.bytes[0] != '{') {
        write_file(SINGLE_FILE, input.bytes, input.size);
        return;
    }
    contents text = {strlen(input.bytes), input.bytes};
    size_t start = smaller(text.size + 1, input.size);
    contents data = {input.size - start, input.bytes + start};
    json_t *header = json_loads(text.bytes, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    if (header)
        write_safetensors(SINGLE_FILE, header, data);
    else
        write_safetensors_text(SINGLE_FILE, text, data);
    json_decref(header);
}

static bool run(contents input) {
    write_input(input);
    return exercise(SINGLE_FILE, input.size).loads;
}

static size_t mutate(char *input, size_t size, size_t capacity, rng *random) {
    size_t start = strnlen(input, size) + 1;
    if (start >= size || random_below(random, 5) > 0)
        return mutate_first_json(input, size, capacity, random);
    /* The data keeps its length, which the header states. */
    mutate_bytes(input + start, size - start, size - start);
    return size;
}

const fuzz_target target = {"safetensors files", 3000, prepare, run, mutate};
