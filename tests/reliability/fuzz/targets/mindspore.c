/* An input is a .ckpt file. One that ends in the trailer's marker gets the right CRC after it. */
#include "checkpoint/format/story.h"
#include "checkpoint/mindspore/hand.h"
#include "exercise.h"
#include "fuzzer.h"

#define PATH "saved.ckpt"
#define MARKER "crc_num"

enum {
    MARKER_BYTES = sizeof MARKER - 1,
    CRC_BYTES = 10,
    DEEPEST_MESSAGE = 3, /* A file holds records, which hold maps, which hold tensors. */
    VARINT = 0,
    BYTES = 2,
};

/* Seeds */

static void add_blob(blob file) {
    add_seed(file.bytes, file.size);
    free(file.bytes);
}

static void add_saved(sw_saver *saver) {
    write_once(saver, PATH, NULL);
    contents file = read_file(PATH);
    add_seed(file.bytes, file.size - CRC_BYTES);
    free(file.bytes);
}

static void add_own_files(void) {
    static const sw_dtype types[] = {SW_FLOAT32, SW_BFLOAT16, SW_BOOL, SW_INT4, SW_UTF32};
    story_table tables[STORY_TABLES];
    story_play(shared_context(), NULL, tables);
    for (size_t i = 0; i < STORY_TABLES; i += 2) {
        sw_saver *saver = open_saver(shared_context());
        OK(sw_saver_add_table(saver, tables[i].plan->name, tables[i].parts[0]));
        add_saved(saver);
    }
    story_close(tables);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        story_array array = story_array_at(types[i]);
        sw_saver *saver = open_saver(shared_context());
        OK(sw_saver_set_metadata(saver, i % 2 ? "caf\xc3\xa9" : NULL));
        OK(sw_saver_add_array(saver, array.name, array.dtype, 1, &(uint64_t){8}, array.data));
        add_saved(saver);
    }
}

static blob three_keys(const char *value_type, size_t value_bytes, uint64_t rows) {
    return map("m", tensor(DIMS(3), "int32", VALUES(int32_t, 1, 2, 1)),
               tensor(DIMS(rows, 2), value_type, noise(rows * 2 * value_bytes, 1)),
               STATUSES(1, 2, 0));
}

/* What only MindSpore writes: slices, erased keys, other types, packed dims, and no trailer. */
static void add_mindspores_files(void) {
    add_blob(JOIN(dense("w", tensor(DIMS(2, 3), "Int16", noise(5, 2))),
                  dense("w", tensor(DIMS(2, 3), "Int16", noise(7, 3))),
                  dense("s", tensor(DIMS(0), "Float64", noise(8, 4)))));
    add_blob(dense("p", tensor(bytes_field(1, LITERAL("\2\1\2")), "UInt8", noise(4, 5))));
    add_blob(dense("t", tensor(NOTHING, "str", VALUES(uint32_t, 0))));
    add_blob(JOIN(three_keys("float16", 2, 3), three_keys("float16", 2, 2)));
    add_blob(JOIN(three_keys("float64", 8, 2), LITERAL(MARKER)));
    blob array = dense("r", tensor(NOTHING, "random_op", noise(3, 6)));
    add_blob(JOIN(copy_of(array), three_keys("float32", 4, 3), trailer(array)));
}

static void prepare(void) {
    add_own_files();
    add_mindspores_files();
}

/* Runs */

static size_t size_before_marker(const char *input, size_t size) {
    bool marked =
        size >= MARKER_BYTES && memcmp(input + size - MARKER_BYTES, MARKER, MARKER_BYTES) == 0;
    return marked ? size - MARKER_BYTES : size;
}

static bool run(contents input) {
    size_t size = size_before_marker(input.bytes, input.size);
    blob file = raw(input.bytes, size);
    if (size < input.size)
        file = with_trailer(file);
    write_file(PATH, file.bytes, file.size);
    free(file.bytes);
    return exercise(PATH, input.size).loads;
}

/* Changes to one field, after which the lengths around it are right again */

typedef struct field {
    size_t start, content, end;
    uint64_t tag, value;
} field;

static bool read_varint(blob message, size_t *at, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; *at < message.size && shift < 64; shift += 7) {
        *value |= (uint64_t)(message.bytes[*at] & 127) << shift;
        if (message.bytes[(*at)++] < 128)
            return true;
    }
    return false;
}

/* False unless all of the message is fields. */
static bool pick_field(blob message, rng *random, field *picked) {
    uint64_t seen = 0;
    for (field next = {0}; next.end < message.size;) {
        next.start = next.content = next.end;
        if (!read_varint(message, &next.content, &next.tag) ||
            !read_varint(message, &next.content, &next.value))
            return false;
        uint64_t length = next.tag % 8 == BYTES ? next.value : 0;
        if ((next.tag % 8 != BYTES && next.tag % 8 != VARINT) ||
            length > message.size - next.content)
            return false;
        next.end = next.content + length;
        if (random_below(random, ++seen) == 0)
            *picked = next;
    }
    return seen > 0;
}

static blob changed_bytes(blob old, rng *random) {
    static const char *const words[] = {"Int4",      "str",     "Int64", "float64",
                                        "Complex64", "float16", "",      "stepwell.metadata"};
    const char *word = PICK(random, words);
    uint64_t way = random_below(random, 4);
    if (way == 0)
        return raw(word, strlen(word));
    blob made = JOIN(copy_of(old), noise(way == 1 ? 64 : 0, 0));
    size_t size = mutate_bytes(made.bytes, old.size, made.size);
    made.size = way == 1 ? size : made.size;
    return made;
}

static blob changed_message(blob old, unsigned depth, rng *random);

static blob changed_field(blob message, field f, unsigned depth, rng *random) {
    blob whole = {message.bytes + f.start, f.end - f.start};
    blob content = {message.bytes + f.content, f.end - f.content};
    uint64_t way = random_below(random, f.tag % 8 == VARINT ? 6 : 16);
    if (way == 0)
        return NOTHING;
    if (way <= 2) {
        bool many = whole.size < 8 && way == 2;
        blob copies = copy_of(whole);
        for (uint64_t more = many ? 1 + random_below(random, 128) : 1; more > 0; more--)
            copies = JOIN(copies, copy_of(whole));
        return copies;
    }
    if (way == 3 || f.tag % 8 == VARINT)
        return JOIN(varint(f.tag), varint(edgy_number(f.value, random)), copy_of(content));
    content = changed_message(content, depth + 1, random);
    return JOIN(varint(f.tag), varint(content.size), content);
}

/* Leaves `old`. */
static blob changed_message(blob old, unsigned depth, rng *random) {
    field f = {0};
    if (depth > DEEPEST_MESSAGE || !pick_field(old, random, &f))
        return changed_bytes(old, random);
    return JOIN(raw(old.bytes, f.start), changed_field(old, f, depth, random),
                raw(old.bytes + f.end, old.size - f.end));
}

static size_t mutate(char *input, size_t size, size_t capacity, rng *random) {
    size_t records = size_before_marker(input, size);
    blob made = JOIN(changed_message((blob){(unsigned char *)input, records}, 0, random),
                     raw(input + records, size - records));
    size = made.size <= capacity ? made.size : 0;
    memcpy(input, made.bytes, size);
    free(made.bytes);
    return size;
}

const fuzz_target target = {"MindSpore's files", 3000, prepare, run, mutate};
