/* Reading safetensors files that were put together by hand. */
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "checkpoint/files/safetensors.h"
#include "support.h"

#define TENSOR(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static const char data[] = "0123456789abcdefghijklmnopqrstuvwxyz";

static const char *path;
static sw_safetensors *opened;

static sw_status open_bytes(const void *bytes, size_t size, const uint64_t *expected) {
    path = path_of("given.safetensors");
    write_plainly(path, bytes, size);
    return sw_safetensors_open(queue, path, expected, buffer_of(0, 2), &opened);
}

/* Puts a file together in `outgoing`, with single quotes turned into double ones. */
static size_t compose(const char *header, size_t data_bytes) {
    size_t length = strlen(header);
    char *text = mempcpy(outgoing, &(uint64_t){htole64(length)}, 8);
    for (size_t i = 0; i < length; i++)
        text[i] = header[i] == '\'' ? '"' : header[i];
    memcpy(text + length, data, data_bytes);
    return 8 + length + data_bytes;
}

static sw_status open_header(const char *header, size_t data_bytes) {
    return open_bytes(outgoing, compose(header, data_bytes), NULL);
}

/* Opens the file in `outgoing`, and pours its tensors into `incoming`. */
static sw_status read_all(size_t size, const uint64_t *expected) {
    SW_TRY(open_bytes(outgoing, size, expected));
    char *end = incoming;
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < opened->count; i++)
        status =
            sw_safetensors_pour(opened, &opened->entries[i], buffer_of(0, 2), appending_at(&end));
    sw_safetensors_close(opened);
    return status;
}

static void tensors_come_in_the_order_of_their_data_at_any_alignment(void **state) {
    (void)state;
    const char *header = " \n{'last':{'dtype':'F64','shape':[],'data_offsets':[9,17]},"
                         "'z':{'dtype':'F32','shape':[0,5],'data_offsets':[3,3]},"
                         "'__metadata__':{'format':'pt','':'a\\u0000b'},"
                         "'\\u00e9':{'dtype':'BF16','shape':[1,3],'data_offsets':[3,9]},"
                         "'y':{'dtype':'I8','shape':[0],'data_offsets':[3,3]},"
                         "'':{'data_offsets':[0,3],'more':1,'shape':[4],'dtype':'F6_E2M3'}}  ";
    assert_ok(open_header(header, 17));
    const char *names[] = {"", "z", "y", "\xc3\xa9", "last"};
    assert_int_equal(opened->count, SW_COUNT_OF(names));
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        assert_ptr_equal(sw_safetensors_find(opened, names[i]), &opened->entries[i]);
    assert_null(sw_safetensors_find(opened, "__metadata__"));

    const sw_safetensors_entry *entry = &opened->entries[3];
    assert_int_equal(entry->dtype, SW_BFLOAT16);
    assert_int_equal(entry->rank, 2);
    assert_memory_equal(entry->shape, ((uint64_t[]){1, 3}), 16);
    assert_int_equal(entry->offset, 8 + strlen(header) + 3);
    assert_false(entry->has_checksum || opened->checksummed);
    assert_string_equal(json_string_value(json_object_get(opened->metadata, "format")), "pt");
    sw_safetensors_close(opened);

    assert_ok(read_all(compose(header, 17), NULL));
    assert_memory_equal(incoming, data, 17);
}

static void a_file_may_have_no_tensors_and_no_metadata(void **state) {
    (void)state;
    const char *headers[] = {"{}", "{'__metadata__':null}", "{'__metadata__':{}}"};
    for (size_t i = 0; i < SW_COUNT_OF(headers); i++) {
        assert_ok(open_header(headers[i], 0));
        assert_int_equal(opened->count, 0);
        assert_null(sw_safetensors_find(opened, "a"));
        assert_true(json_is_object(opened->metadata));
        sw_safetensors_close(opened);
    }
}

#define ONE(dtype, shape, offsets) "{" TENSOR("a", dtype, shape, offsets) "}"
#define TWO(name, shape, offsets) \
    "{" TENSOR("a", "U8", "4", "0,4") "," TENSOR(name, "U8", shape, offsets) "}"
#define ONES_8 "1,1,1,1,1,1,1,1,"
#define ONES_64 ONES_8 ONES_8 ONES_8 ONES_8 ONES_8 ONES_8 ONES_8 ONES_8

static void a_malformed_header_is_refused_with_its_cause(void **state) {
    (void)state;
    const struct {
        const char *header;
        size_t data_bytes;
        const char *cause;
    } cases[] = {
        {"{", 0, "not valid at offset 9"},
        {"{}x", 0, "not valid"},
        {"{'\xff':1}", 0, "not valid"},
        {"{'a\\u0000b':1}", 0, "NUL"},
        {" []", 0, "not a JSON object"},
        {"{'__metadata__':[]}", 0, "__metadata__ is not a JSON object"},
        {"{'__metadata__':{'step':1}}", 0, "'step' in its metadata is not a string"},
        {"{'__metadata__':{'k':'','k':''}}", 0, "duplicate"},
        {"{'a':7}", 0, "'a' has no dtype"},
        {"{'a':{'dtype':'U8','data_offsets':[0,1]}}", 1, "no shape"},
        {"{'a':{'dtype':'U8','shape':[]}}", 1, "no data_offsets"},
        {ONE("F128", "", "0,16"), 16, "unknown dtype 'F128'"},
        {ONE("U8\\u0000", "", "0,1"), 1, "no dtype"},
        {ONE("U8", "-1", "0,1"), 1, "no shape"},
        {ONE("U8", "1.0", "0,1"), 1, "no shape"},
        {ONE("U8", ONES_64 "1", "0,1"), 1, "65 axes"},
        {ONE("U8", "4294967296,4294967296", "0,0"), 0, "too large"},
        {ONE("U8", "18446744073709551617", "0,1"), 1, "not valid"},
        {ONE("F4", "3", "0,2"), 2, "whole number of bytes"},
        {ONE("F32", "2", "0,4"), 4, "has 4 bytes, but its shape needs 8"},
        {ONE("U8", "1", "1,0"), 1, "no data_offsets"},
        {ONE("U8", "1", "0,1,2"), 1, "no data_offsets"},
        {ONE("U8", "1", "-1,0"), 1, "no data_offsets"},
        {ONE("U8", "1", "1,2"), 2, "hole"},
        {ONE("U8", "1", "9223372036854775806,9223372036854775807"), 1, "hole"},
        {ONE("U8", "4", "0,4"), 3, "truncated"},
        {ONE("U8", "1000000000000000", "0,1000000000000000"), 3, "truncated"},
        {ONE("U8", "4", "0,4"), 6, "2 bytes at its end"},
        {TWO("a", "4", "4,8"), 8, "duplicate"},
        {TWO("b", "4", "5,9"), 9, "'b' follows a hole"},
        {TWO("b", "4", "3,7"), 7, "'b' overlaps"},
        {TWO("b", "4", "0,4"), 4, "'b' overlaps"},
        {TWO("b", "0", "2,2"), 4, "'b' overlaps"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        sw_status status = open_header(cases[i].header, cases[i].data_bytes);
        assert_corrupt(status, path, cases[i].cause);
    }
    char *nested = memset(stpcpy(incoming, "{'a':"), '[', 100000);
    nested[100000] = '\0';
    sw_status status = open_header(incoming, 0);
    assert_corrupt(status, path, "32 levels");
}

#define BYTES(text) text, sizeof(text) - 1

static void a_foreign_file_is_told_by_its_kind(void **state) {
    (void)state;
    const struct {
        const char *bytes;
        size_t size;
        const char *cause;
    } cases[] = {
        {BYTES(""), "empty"},
        {BYTES("PK\3\4\0\0\10\10\0\0\0\0\0\0"), "zip archive"},
        {BYTES("PK\3\4\0\0\0\0\0\0\0\0\0\0"), "zip archive"},
        {BYTES("\x80\2\x8a\nl\xfc\x9c\x46\xf9 j"), "pickle"},
        {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"), "git lfs pull"},
        {BYTES("<!DOCTYPE html>\n"), "text"},
        {BYTES("{\"a\":   {}}"), "text"},
        {BYTES("404\n"), "text"},
        {BYTES("no"), "text"},
        {BYTES("\0\0\0\0\0\0\0\0\0\0\0\0"), "zeros"},
        {BYTES("\xff\xff\xff\xff\xff\xff\xff\xff{}\0"), "not a safetensors file"},
        {BYTES("\2\0\0\0\0\0\0\0[]"), "not a safetensors file"},
        {BYTES("\xff\xff\xff\xff\0\0\0\0{}"), "truncated"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        sw_status status = open_bytes(cases[i].bytes, cases[i].size, NULL);
        assert_corrupt(status, path, cases[i].cause);
    }
}

static void a_header_over_the_limit_is_refused_unread(void **state) {
    (void)state;
    size_t limit = SW_SAFETENSORS_MOST_HEADER_BYTES;
    memcpy(outgoing, &(uint64_t){htole64(limit + 1)}, 8);
    outgoing[8] = '{';
    path = path_of("large");
    write_plainly(path, outgoing, 9);
    assert_int_equal(truncate(path, 2 * limit), 0);
    assert_corrupt(sw_safetensors_open(queue, path, NULL, buffer_of(0, 64), &opened), path,
                   "over the limit of 16 MiB");
    assert_int_equal(sw_queue_get_stats(queue).bytes_read, PAGE);
}

/* As a stranger would write it from the description, with the keys in another place. */
static size_t compose_checksummed(const char *tensor_digits) {
    char header[512];
    snprintf(header, sizeof header,
             "{'b':{'dtype':'U8','shape':[6],'data_offsets':[4,10]},"
             "'none':{'dtype':'U8','shape':[0],'data_offsets':[4,4]},"
             "'a':{'dtype':'U8','shape':[4],'data_offsets':[0,4]},"
             "'__metadata__':{'stepwell.xxh3':'%s','k':'v',"
             "'stepwell.header_xxh3':'0000000000000000'}} ",
             tensor_digits);
    size_t size = compose(header, 10);
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, XXH3_64bits(outgoing, size - 10));
    memcpy(outgoing + size - 10 - strlen("'}} ") - 16, digits, 16);
    return size;
}

static size_t compose_sound(void) {
    char digits[33];
    snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, XXH3_64bits(data, 4),
             XXH3_64bits(data + 4, 6));
    return compose_checksummed(digits);
}

static void checksums_are_checked_and_kept_out_of_the_metadata(void **state) {
    (void)state;
    size_t size = compose_sound();
    assert_ok(read_all(size, NULL));
    uint64_t stated = strtoull((const char *)outgoing + size - 10 - strlen("'}} ") - 16, NULL, 16);
    assert_ok(open_bytes(outgoing, size, &stated));
    assert_true(opened->checksummed);
    assert_int_equal(json_object_size(opened->metadata), 1);
    sw_safetensors_close(opened);

    const char *lists[] = {"", "0123456789abcdef", "0123456789abcdef0123456789abcdeg"};
    for (size_t i = 0; i < SW_COUNT_OF(lists); i++) {
        sw_status status = read_all(compose_checksummed(lists[i]), NULL);
        assert_corrupt(status, path, "hex digits for each tensor");
    }
}

static void damage_to_any_byte_or_a_cut_at_any_byte_is_found(void **state) {
    (void)state;
    size_t size = compose_sound();
    for (size_t at = 0; at < size; at++) {
        sw_status status = read_all(at, NULL);
        assert_corrupt(status, path, at < 2 ? "" : "truncated");
        for (size_t bit = at % 3; bit < 8; bit += 3) {
            outgoing[at] ^= 1 << bit;
            status = read_all(size, NULL);
            assert_corrupt(status, path, at < size - 10 ? "" : "does not match its checksum");
            outgoing[at] ^= 1 << bit;
        }
    }
}

static void stale_checksums_name_both_causes_unless_the_header_was_vouched_for(void **state) {
    (void)state;
    const char *remedy = "remove the stepwell.* keys";
    size_t size = compose_sound();
    uint64_t expected = XXH3_64bits(outgoing, size - 10);
    outgoing[size - 1] ^= 1;
    sw_status status = read_all(size, NULL);
    assert_corrupt(status, path, "tensor 'b'");
    assert_contains(sw_last_error(), remedy);
    assert_int_equal(read_all(size, &expected), SW_ERROR_CORRUPT);
    assert_null(strstr(sw_last_error(), remedy));

    outgoing[size - 11] = '\n';
    status = read_all(size, NULL);
    assert_corrupt(status, path, "either the file is damaged");
    assert_contains(sw_last_error(), remedy);
    status = read_all(size, &expected);
    assert_corrupt(status, path, "damaged or was replaced");
}

int main(void) {
    engine = "blocking";
    const struct CMUnitTest reading[] = {
        FILE_TEST(tensors_come_in_the_order_of_their_data_at_any_alignment),
        FILE_TEST(a_file_may_have_no_tensors_and_no_metadata),
        FILE_TEST(a_malformed_header_is_refused_with_its_cause),
        FILE_TEST(a_foreign_file_is_told_by_its_kind),
        FILE_TEST(a_header_over_the_limit_is_refused_unread),
        FILE_TEST(checksums_are_checked_and_kept_out_of_the_metadata),
        FILE_TEST(damage_to_any_byte_or_a_cut_at_any_byte_is_found),
        FILE_TEST(stale_checksums_name_both_causes_unless_the_header_was_vouched_for),
    };
    return cmocka_run_group_tests(reading, NULL, NULL);
}
