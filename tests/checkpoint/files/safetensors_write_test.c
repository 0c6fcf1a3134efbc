/* Writing safetensors files: their exact bytes, and what is refused. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/os_memory.h"
#include "checkpoint/files/safetensors.h"
#include "support.h"

#define SHAPE(...) \
    .rank = SW_COUNT_OF(((uint64_t[]){__VA_ARGS__})), .shape = ((uint64_t[]){__VA_ARGS__})

WRAPPED(sw_os_allocate);

static size_t allocations_left = SIZE_MAX;

void *__wrap_sw_os_allocate(size_t bytes) {
    return allocations_left-- == 0 ? NULL : __real_sw_os_allocate(bytes);
}

static sw_status write_tensors(sw_safetensors *made) {
    const char *data = outgoing;
    for (size_t i = 0; i < made->count; i++) {
        sw_safetensors_entry *entry = &made->entries[i];
        sw_output *output;
        SW_TRY(sw_output_open(queue, made->file, entry->offset, buffer_of(0, 2), &output));
        assert_ok(sw_output_write(output, data, entry->bytes));
        assert_ok(sw_output_flush(output));
        entry->checksum = sw_output_take_checksum(output);
        sw_output_close(output);
        data += entry->bytes;
    }
    return sw_safetensors_finish(made, buffer_of(0, 2));
}

static uint64_t saved_checksum;

/* The tensors' data comes from `outgoing`. */
static sw_status save(const sw_safetensors_entry *entries, size_t count, const json_t *metadata) {
    fill(outgoing, 0, BLOCK);
    unlink(path_of("file"));
    sw_safetensors *made;
    sw_status status =
        sw_safetensors_create(queue, path_of("file"), entries, count, metadata, &made);
    if (status != SW_OK) {
        assert_int_equal(count_entries(folder), 0);
        return status;
    }
    status = write_tensors(made);
    saved_checksum = made->header_checksum;
    sw_safetensors_close(made);
    return status;
}

static sw_safetensors *open_saved(void) {
    sw_safetensors *opened;
    assert_ok(
        sw_safetensors_open(queue, path_of("file"), &saved_checksum, buffer_of(0, 64), &opened));
    return opened;
}

static void a_file_has_exactly_the_documented_bytes(void **state) {
    (void)state;
    const sw_safetensors_entry entries[] = {
        {.name = "w\"\\\n\xc3\xa9", .dtype = SW_FLOAT32, SHAPE(2, 3)},
        {.name = "none", .dtype = SW_INT64, SHAPE(0)},
        {.name = "a", .dtype = SW_BOOL},
    };
    json_t *metadata = json_pack("{ssssss}", "stepwell.xxh3", "stale", "k", "stepwell.xxh3\":\"",
                                 "stepwell.header_xxh3", "stale");
    assert_ok(save(entries, SW_COUNT_OF(entries), metadata));
    assert_int_equal(json_object_size(metadata), 3);
    json_decref(metadata);

    char expected[PAGE];
    memset(expected, ' ', PAGE);
    memcpy(expected, &(uint64_t){htole64(PAGE - 8)}, 8);
    int length = snprintf(expected + 8, PAGE - 8,
                          "{\"__metadata__\":{\"stepwell.header_xxh3\":\"0000000000000000\","
                          "\"stepwell.xxh3\":\"%016" PRIx64 "%016" PRIx64 "\","
                          "\"k\":\"stepwell.xxh3\\\":\\\"\"},"
                          "\"w\\\"\\\\\\n\xc3\xa9\":{\"dtype\":\"F32\",\"shape\":[2,3],"
                          "\"data_offsets\":[0,24]},"
                          "\"none\":{\"dtype\":\"I64\",\"shape\":[0],\"data_offsets\":[24,24]},"
                          "\"a\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[24,25]}}",
                          XXH3_64bits(outgoing, 24), XXH3_64bits(outgoing + 24, 1));
    expected[8 + length] = ' ';
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, XXH3_64bits(expected, PAGE));
    memcpy(strchr(expected + 8, '0'), digits, 16);

    assert_int_equal(read_plainly(path_of("file"), incoming), PAGE + 25);
    assert_memory_equal(incoming, expected, PAGE);
    assert_memory_equal(incoming + PAGE, outgoing, 25);
    assert_int_equal(saved_checksum, strtoull(digits, NULL, 16));
}

static void each_of_the_formats_types_is_written_under_its_name_and_read_back(void **state) {
    (void)state;
    const sw_safetensors_entry types[] = {
        {.name = "BOOL", .dtype = SW_BOOL},
        {.name = "F4", .dtype = SW_FLOAT4_E2M1FN},
        {.name = "U8", .dtype = SW_UINT8},
        {.name = "F6_E2M3", .dtype = SW_FLOAT6_E2M3FN},
        {.name = "I8", .dtype = SW_INT8},
        {.name = "F6_E3M2", .dtype = SW_FLOAT6_E3M2FN},
        {.name = "U16", .dtype = SW_UINT16},
        {.name = "F8_E5M2", .dtype = SW_FLOAT8_E5M2},
        {.name = "I16", .dtype = SW_INT16},
        {.name = "F8_E4M3", .dtype = SW_FLOAT8_E4M3FN},
        {.name = "U32", .dtype = SW_UINT32},
        {.name = "F8_E8M0", .dtype = SW_FLOAT8_E8M0FNU},
        {.name = "I32", .dtype = SW_INT32},
        {.name = "F8_E4M3FNUZ", .dtype = SW_FLOAT8_E4M3FNUZ},
        {.name = "U64", .dtype = SW_UINT64},
        {.name = "F8_E5M2FNUZ", .dtype = SW_FLOAT8_E5M2FNUZ},
        {.name = "I64", .dtype = SW_INT64},
        {.name = "F16", .dtype = SW_FLOAT16},
        {.name = "BF16", .dtype = SW_BFLOAT16},
        {.name = "F32", .dtype = SW_FLOAT32},
        {.name = "F64", .dtype = SW_FLOAT64},
        {.name = "C64", .dtype = SW_COMPLEX64},
    };
    const uint64_t shape[] = {101, 4};
    sw_safetensors_entry entries[SW_COUNT_OF(types)];
    for (size_t i = 0; i < SW_COUNT_OF(types); i++) {
        entries[i] = types[i];
        entries[i].rank = 2;
        entries[i].shape = shape;
    }
    assert_ok(save(entries, SW_COUNT_OF(entries), NULL));
    read_plainly(path_of("file"), incoming);
    json_t *header = json_loadb(incoming + 8, PAGE - 8, 0, NULL);

    sw_safetensors *opened = open_saved();
    char *end = incoming;
    for (size_t i = 0; i < SW_COUNT_OF(types); i++) {
        const json_t *fields = json_object_get(header, types[i].name);
        assert_string_equal(json_string_value(json_object_get(fields, "dtype")), types[i].name);
        const sw_safetensors_entry *entry = sw_safetensors_find(opened, types[i].name);
        assert_int_equal(entry->dtype, types[i].dtype);
        assert_ok(sw_safetensors_pour(opened, entry, buffer_of(0, 2), appending_at(&end)));
    }
    assert_int_equal(end - incoming, opened->bytes - PAGE);
    assert_memory_equal(incoming, outgoing, end - incoming);
    json_decref(header);
    sw_safetensors_close(opened);
}

static void assert_refused(sw_status status, const char *cause) {
    assert_int_equal(status, SW_ERROR_ARGUMENT);
    assert_contains(sw_last_error(), path_of("file"));
    assert_contains(sw_last_error(), cause);
}

static void what_the_format_cannot_hold_is_refused_before_a_file_is_made(void **state) {
    (void)state;
    const uint64_t many_axes[SW_MAX_ARRAY_RANK + 1] = {0};
    const struct {
        sw_safetensors_entry entry;
        const char *cause;
    } cases[] = {
        {{.name = "first"}, "two tensors"},
        {{.name = "__metadata__"}, "reserves"},
        {{.name = "\xff"}, "UTF-8"},
        {{.name = "a", .dtype = SW_INT4, SHAPE(2)}, "cannot hold"},
        {{.name = "a", .dtype = SW_COMPLEX128}, "cannot hold"},
        {{.name = "a", .dtype = SW_UTF32}, "cannot hold"},
        {{.name = "a", .dtype = SW_FLOAT4_E2M1FN, SHAPE(3, 5)}, "cannot hold"},
        {{.name = "a", .dtype = SW_FLOAT6_E2M3FN, SHAPE(2)}, "cannot hold"},
        {{.name = "a", SHAPE(SW_GIB, SW_GIB, SW_GIB)}, "cannot hold"},
        {{.name = "a", .rank = SW_COUNT_OF(many_axes), .shape = many_axes}, "cannot hold"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++)
        assert_refused(save((sw_safetensors_entry[]){{.name = "first"}, cases[i].entry}, 2, NULL),
                       cases[i].cause);
    assert_true(sw_safetensors_takes(SW_FLOAT32, SW_MAX_ARRAY_RANK, many_axes));

    json_t *metadata = json_pack("{si}", "step", 1);
    assert_refused(save(NULL, 0, metadata), "must be a string");
    json_decref(metadata);
}

static sw_status save_with_text(size_t length) {
    json_t *metadata = json_pack("{ss%}", "text", memset(outgoing, 'x', length), length);
    sw_status status = save(NULL, 0, metadata);
    json_decref(metadata);
    return status;
}

static void a_header_near_the_limit_is_read_back_and_one_over_it_is_refused(void **state) {
    (void)state;
    size_t limit = SW_SAFETENSORS_MOST_HEADER_BYTES;
    assert_refused(save_with_text(limit), "limit of 16 MiB");
    assert_ok(save_with_text(limit - 200));
    sw_safetensors *opened = open_saved();
    assert_int_equal(json_string_length(json_object_get(opened->metadata, "text")), limit - 200);
    sw_safetensors_close(opened);
}

static void a_full_disk_leaves_no_file_and_a_taken_name_keeps_its_own(void **state) {
    (void)state;
    spy_on((spy_plan){.allocate_error = ENOSPC});
    assert_io_error(save(NULL, 0, NULL), ENOSPC, path_of("file"));
    spy_off();

    sw_safetensors *made;
    write_plainly(path_of("file"), "mine", 4);
    assert_io_error(sw_safetensors_create(queue, path_of("file"), NULL, 0, NULL, &made), EEXIST,
                    path_of("file"));
    assert_int_equal(read_plainly(path_of("file"), incoming), 4);
}

static sw_status save_and_open(void) {
    SW_TRY(save((sw_safetensors_entry[]){{.name = "a"}, {.name = "b"}}, 2, NULL));
    sw_safetensors *opened;
    SW_TRY(sw_safetensors_open(queue, path_of("file"), NULL, buffer_of(0, 2), &opened));
    sw_safetensors_close(opened);
    return SW_OK;
}

static void whichever_allocation_fails_that_is_what_is_reported(void **state) {
    (void)state;
    allocations_left = SIZE_MAX;
    assert_ok(save_and_open());
    size_t allocations = SIZE_MAX - allocations_left;
    assert_true(allocations > 10);
    for (size_t i = 0; i < allocations; i++) {
        allocations_left = i;
        assert_int_equal(save_and_open(), SW_ERROR_SYSTEM);
    }
}

int main(void) {
    engine = "threads";
    const struct CMUnitTest writing[] = {
        FILE_TEST(a_file_has_exactly_the_documented_bytes),
        FILE_TEST(each_of_the_formats_types_is_written_under_its_name_and_read_back),
        FILE_TEST(what_the_format_cannot_hold_is_refused_before_a_file_is_made),
        FILE_TEST(a_header_near_the_limit_is_read_back_and_one_over_it_is_refused),
        FILE_TEST(a_full_disk_leaves_no_file_and_a_taken_name_keeps_its_own),
        FILE_TEST(whichever_allocation_fails_that_is_what_is_reported),
    };
    return cmocka_run_group_tests(writing, NULL, NULL);
}
