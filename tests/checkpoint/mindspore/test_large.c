/* Objects larger than the budget; and where STEPWELL_TEST_LARGE is set, than a slice. */
#include <stdio.h>

#include "scene.h"
#include "table/support/known.h"

static const char copy_path[] = "mindspore-large-copy.ckpt";

static void skip_unless_large(void) {
    if (!getenv("STEPWELL_TEST_LARGE")) {
        print_message("skipped: set STEPWELL_TEST_LARGE=1 to write objects of several slices\n");
        skip();
    }
}

static void use_budget(uint64_t host) {
    sw_checkpoint_close(opened);
    opened = NULL;
    close_context(context);
    context = open_context(host, 4 * GIB);
}

/* One record of `mebibytes`, written without holding them. */
static void store_long_tensor(size_t mebibytes) {
    size_t bytes = mebibytes * MIB;
    blob fields =
        JOIN(DIMS(mebibytes, MIB), text_field(2, "UInt8"), LITERAL("\x1A"), varint(bytes));
    blob value = JOIN(text_field(1, "w"), LITERAL("\x12"), varint(fields.size + bytes), fields);
    store_file(JOIN(LITERAL("\x0A"), varint(value.size + bytes), value));
    FILE *file = fopen(path, "ab");
    assert_non_null(file);
    for (size_t i = 0; i < mebibytes; i++) {
        blob piece = noise(MIB, i);
        assert_int_equal(fwrite(piece.bytes, 1, MIB, file), MIB);
        free(piece.bytes);
    }
    assert_int_equal(fclose(file), 0);
}

TEST(tensor_of_many_budgets_is_converted_within_one) {
    const size_t mebibytes = SCALED(32);
    store_long_tensor(mebibytes);
    OK(sw_checkpoint_convert(context, path, copy_path, NULL));
    if (!SANITIZED)
        AT_MOST(process_bytes("VmHWM"), TINY + 16 * MIB);
    OK(try_open(copy_path));
    remove(copy_path);
    blob whole = NOTHING;
    for (size_t i = 0; i < mebibytes; i++)
        whole = JOIN(whole, noise(MIB, i));
    expect_array("w", SW_UINT8, SHAPE(mebibytes, MIB), whole);
}

/* The lengths of the file's two records. */
static void measure_two_records(uint64_t lengths[2]) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(fgetc(file), 0x0A);
        lengths[i] = 0;
        for (int shift = 0, digit = 128; digit >= 128; shift += 7) {
            digit = fgetc(file);
            lengths[i] += (uint64_t)(digit % 128) << shift;
        }
        assert_int_equal(fseek(file, (long)lengths[i], SEEK_CUR), 0);
    }
    assert_int_equal(fgetc(file), 'c');
    fclose(file);
}

static void expect_two_slices(uint64_t least_of_second) {
    uint64_t lengths[2];
    measure_two_records(lengths);
    AT_LEAST(lengths[0], 512 * MIB - 8 * KIB);
    AT_MOST(lengths[0], 512 * MIB + 128);
    AT_LEAST(lengths[1], least_of_second);
}

TEST(tensor_is_cut_at_512_mebibytes) {
    skip_unless_large();
    use_budget(256 * MIB);
    blob data = noise(520 * MIB, 1);
    sw_saver *saver = new_saver();
    OK(sw_saver_add_array(saver, "w", SW_INT64, 2, (uint64_t[]){65, MIB}, data.bytes));
    save_and_open(saver);
    expect_two_slices(8 * MIB);
    expect_array("w", SW_INT64, SHAPE(65, MIB), data);
}

TEST(table_is_cut_at_512_mebibytes) {
    skip_unless_large();
    use_budget(256 * MIB);
    const size_t rows = 140000;
    known t = open_known(context, 1000);
    put_range(t, 0, rows, 0);
    sw_saver *saver = new_saver();
    OK(sw_saver_add_table(saver, "m", t.table));
    save_and_open(saver);
    sw_table_close(t.table);
    expect_two_slices(20 * MIB);
    t.table = table_named("m");
    assert_int_equal(table_stats(t.table).rows, rows);
    expect_range(t, 0, rows, 0);
    sw_table_close(t.table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensor_of_many_budgets_is_converted_within_one),
        cmocka_unit_test(tensor_is_cut_at_512_mebibytes),
        cmocka_unit_test(table_is_cut_at_512_mebibytes),
    };
    return cmocka_run_group_tests(tests, enter_scene, leave_scene);
}
