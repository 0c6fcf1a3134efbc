/* Truncated, damaged and foreign files. */
#include "scene.h"

static blob first_record(void) {
    return dense("w", tensor(DIMS(2), "Float32", VALUES(float, 1, 2)));
}

/* With no checksum, and a tensor in two slices at its end. */
static blob mindspores_file(size_t *end_of_map) {
    blob start = JOIN(first_record(),
                      map("m", tensor(DIMS(2), "int32", VALUES(int32_t, 1, 2)),
                          tensor(DIMS(1, 2), "float16", VALUES(uint16_t, 1, 2)), STATUSES(1, 2)));
    *end_of_map = start.size;
    return JOIN(start, dense("cut", tensor(DIMS(2), "Int16", noise(3, 1))),
                dense("cut", tensor(DIMS(2), "Int16", noise(1, 2))));
}

static blob stepwells_file(void) {
    sw_table *table = open_table(context, options_of(1, NULL));
    OK(sw_table_put(table, (int64_t[]){1, 2}, 2, (float[]){3, 4}, NULL));
    sw_saver *saver = new_saver();
    OK(sw_saver_add_array(saver, "w", SW_INT8, 1, (uint64_t[]){3}, "abc"));
    OK(sw_saver_add_table(saver, "m", table));
    OK(sw_saver_set_metadata(saver, "{}"));
    save_and_open(saver);
    sw_table_close(table);
    return read_file(path);
}

static void expect_cut_refused(blob file, size_t size) {
    expect_refused(raw(file.bytes, size), size == 0 ? "empty" : "truncated");
    assert_non_null(strstr(sw_last_error(), "it again"));
}

TEST(stepwells_file_is_refused_at_every_shorter_length) {
    blob file = stepwells_file();
    for (size_t size = 0; size < file.size; size++)
        expect_cut_refused(file, size);
    free(file.bytes);
}

TEST(mindspores_file_is_refused_unless_cut_between_objects) {
    blob first = first_record();
    size_t end_of_map;
    blob file = mindspores_file(&end_of_map);
    size_t end_of_records = file.size;
    file = with_trailer(file);
    for (size_t size = 1; size < file.size; size++) {
        if (size == first.size || size == end_of_map || size == end_of_records)
            open_bytes(raw(file.bytes, size));
        else
            expect_cut_refused(file, size);
    }
    free(file.bytes);
    free(first.bytes);
}

static blob flipped(blob file, size_t at, unsigned bits) {
    blob copy = copy_of(file);
    copy.bytes[at] ^= bits;
    return copy;
}

static const unsigned flips[] = {0x01, 0x02, 0x10, 0x80, 0xFF};

TEST(every_changed_byte_is_noticed_under_a_crc) {
    size_t unused;
    blob files[] = {stepwells_file(), with_trailer(mindspores_file(&unused))};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        for (size_t at = 0; at < files[i].size; at++)
            for (size_t flip = 0; flip < COUNT_OF(flips); flip++)
                expect_refused(flipped(files[i], at, flips[flip]), "");
        free(files[i].bytes);
    }
}

TEST(changed_file_without_a_crc_is_refused_or_can_be_read_whole) {
    size_t unused;
    blob file = mindspores_file(&unused);
    size_t refusals = 0;
    for (size_t at = 0; at < file.size; at++) {
        for (size_t flip = 0; flip < COUNT_OF(flips); flip++) {
            store_file(flipped(file, at, flips[flip]));
            sw_status status = try_open(path);
            if (status == SW_OK)
                OK(sw_checkpoint_verify(context, path, NULL));
            else
                FAILS(status, SW_ERROR_CORRUPT, path);
            refusals += status != SW_OK;
        }
    }
    AT_LEAST(refusals, file.size * COUNT_OF(flips) / 2);
    free(file.bytes);
}

TEST(other_kinds_of_file_are_named) {
    expect_refused(JOIN(LITERAL("\xD8\x5E\x3A\x7F"), noise(60, 1)), "encrypted");
    expect_refused(JOIN(LITERAL("\xDA\x5E\x3A\x7F"), noise(60, 1)), "encrypted");
    expect_refused(JOIN(number_field(1, 1), bytes_field(2, text_field(1, "w"))), "strategy file");
    expect_refused(JOIN(number_field(1, 1), noise(60, 1)), "that save_checkpoint wrote");
    /* This header's length starts as a strategy file does. */
    expect_refused(LITERAL("\x08\0\0\0\0\0\0\0{}      "), "ends in .safetensors");
    expect_refused(JOIN(LITERAL("PK\3\4"), noise(60, 1)), "zip archive");
    expect_refused(LITERAL("version https://git-lfs.example/spec/v1\n"), "Git LFS");
    expect_refused(LITERAL("\n<html>Not found</html>"), "not a MindSpore checkpoint");
    expect_refused(noise(1000, 1), "not a MindSpore checkpoint");
}

static blob ones(size_t rank) {
    blob fields = NOTHING;
    while (rank-- > 0)
        fields = JOIN(fields, DIMS(1));
    return fields;
}

TEST(sizes_that_the_file_does_not_bear_out_are_refused) {
    expect_refused(JOIN(LITERAL("\x0A"), varint(UINT64_MAX), noise(40, 1)), "truncated");
    expect_refused(JOIN(LITERAL("\x0A"), varint(4 * GIB + 2), noise(40, 1)), "4,294,967,298");
    expect_refused(bytes_field(1, JOIN(LITERAL("\x0A"), varint(UINT64_MAX))), "longer than");
    expect_refused(dense("w", tensor(DIMS(GIB, 1024), "Int8", noise(1, 1))), "truncated");
    expect_refused(dense("w", tensor(DIMS(4 * GIB, 4 * GIB), "Int8", NOTHING)), "too large");
    expect_refused(dense("w", tensor(DIMS(UINT64_MAX), "Int8", NOTHING)), "negative");
    expect_refused(dense("w", tensor(DIMS(2), "Int8", noise(3, 1))), "has 3 bytes");
    expect_refused(dense("w", tensor(DIMS(0), "str", noise(6, 1))), "has 6 bytes");
    open_bytes(dense("w", tensor(ones(64), "Int8", noise(1, 1))));
    expect_refused(dense("w", tensor(ones(65), "Int8", noise(1, 1))), "64 axes");
}

static blob named(blob name) {
    return bytes_field(
        1, JOIN(bytes_field(1, name), bytes_field(2, tensor(NOTHING, "Int8", noise(1, 1)))));
}

TEST(bad_names_and_types_are_refused) {
    static char longest[65537];
    memset(longest, 'n', sizeof longest);
    open_bytes(named(raw(longest, sizeof longest - 1)));
    expect_refused(named(raw(longest, sizeof longest)), "too long");
    expect_refused(named(LITERAL("a\0b")), "zero byte");
    expect_refused(named(LITERAL("\xFF")), "UTF-8");
    expect_refused(dense("w", tensor(NOTHING, "HiFloat8", noise(1, 1))), "'HiFloat8'");
    expect_refused(dense("w", text_field(2, "Int8")), "lacks its type or its content");
    expect_refused(bytes_field(1, text_field(1, "w")), "lacks its name or its tensor");
}

TEST(metadata_that_is_not_text_is_refused) {
    static const uint32_t others[] = {0, 0xD800, 0x110000};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        expect_refused(
            dense("stepwell.metadata", tensor(DIMS(0), "str", VALUES(uint32_t, 'a', others[i]))),
            "not text");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stepwells_file_is_refused_at_every_shorter_length),
        cmocka_unit_test(mindspores_file_is_refused_unless_cut_between_objects),
        cmocka_unit_test(every_changed_byte_is_noticed_under_a_crc),
        cmocka_unit_test(changed_file_without_a_crc_is_refused_or_can_be_read_whole),
        cmocka_unit_test(other_kinds_of_file_are_named),
        cmocka_unit_test(sizes_that_the_file_does_not_bear_out_are_refused),
        cmocka_unit_test(bad_names_and_types_are_refused),
        cmocka_unit_test(metadata_that_is_not_text_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_scene, leave_scene);
}
