/* Reading dense tensors. */
#include "scene.h"

TEST(known_bytes_give_their_tensor) {
    open_bytes(LITERAL("\x0A\x1A\x0A\x01w\x12\x15\x08\x02\x12\x07"
                       "Float32\x1A\x08\0\0\x80\x3F\0\0\0\x40"));
    expect_array("w", SW_FLOAT32, SHAPE(2), VALUES(float, 1, 2));
    sw_checkpoint_info info = opened_info();
    assert_int_equal(info.format, SW_FORMAT_MINDSPORE);
    assert_int_equal(info.version, 0);
    assert_int_equal(info.objects, 1);
    assert_int_equal(info.files, 1);
    assert_int_equal(info.bytes, 28);
    assert_null(info.metadata);
    assert_false(info.checksummed);
}

TEST(every_type_is_read_as_array_and_as_scalar) {
    static const struct {
        const char *name;
        sw_dtype dtype;
        size_t bytes;
    } types[] = {
        {"Int8", SW_INT8, 1},
        {"UInt8", SW_UINT8, 1},
        {"Int16", SW_INT16, 2},
        {"UInt16", SW_UINT16, 2},
        {"Int32", SW_INT32, 4},
        {"UInt32", SW_UINT32, 4},
        {"Int64", SW_INT64, 8},
        {"UInt64", SW_UINT64, 8},
        {"Float16", SW_FLOAT16, 2},
        {"BFloat16", SW_BFLOAT16, 2},
        {"Float32", SW_FLOAT32, 4},
        {"Float64", SW_FLOAT64, 8},
        {"Bool", SW_BOOL, 1},
        {"Complex64", SW_COMPLEX64, 8},
        {"Complex128", SW_COMPLEX128, 16},
        {"Float8E4M3FN", SW_FLOAT8_E4M3FN, 1},
        {"Float8E5M2", SW_FLOAT8_E5M2, 1},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        size_t bytes = types[i].bytes;
        open_bytes(JOIN(dense("array", tensor(DIMS(2, 3), types[i].name, noise(6 * bytes, 1))),
                        dense("no dims", tensor(NOTHING, types[i].name, noise(bytes, 2))),
                        dense("dims [0]", tensor(DIMS(0), types[i].name, noise(bytes, 3)))));
        expect_array("array", types[i].dtype, SHAPE(2, 3), noise(6 * bytes, 1));
        expect_array("no dims", types[i].dtype, SCALAR, noise(bytes, 2));
        expect_array("dims [0]", types[i].dtype, SCALAR, noise(bytes, 3));
    }
}

TEST(int4_has_two_values_for_each_of_mindspores_elements) {
    open_bytes(dense("q", tensor(DIMS(2, 3), "Int4", noise(6, 1))));
    expect_array("q", SW_INT4, SHAPE(2, 6), noise(6, 1));
}

TEST(text_is_as_long_as_its_content) {
    open_bytes(JOIN(dense("two", tensor(DIMS(0), "str", VALUES(uint32_t, 'h', 0x1F600))),
                    dense("one", tensor(DIMS(0), "str", VALUES(uint32_t, 'x'))),
                    dense("none", tensor(DIMS(0), "str", VALUES(uint32_t, 0))),
                    dense("random_op", tensor(NOTHING, "random_op", noise(7, 1)))));
    expect_array("two", SW_UTF32, SHAPE(2), VALUES(uint32_t, 'h', 0x1F600));
    expect_array("one", SW_UTF32, SHAPE(1), VALUES(uint32_t, 'x'));
    expect_array("none", SW_UTF32, SHAPE(0), NOTHING);
    expect_array("random_op", SW_UINT8, SHAPE(7), noise(7, 1));
}

TEST(tensor_without_content_is_empty) {
    open_bytes(JOIN(dense("flat", tensor(DIMS(0), "Float32", NOTHING)),
                    dense("wide", tensor(DIMS(3, 0), "Float32", NOTHING))));
    expect_array("flat", SW_FLOAT32, SHAPE(0), NOTHING);
    expect_array("wide", SW_FLOAT32, SHAPE(3, 0), NOTHING);
}

TEST(fields_come_in_any_order_packed_or_among_unknown_ones) {
    blob unknown = JOIN(number_field(9, UINT64_MAX), text_field(10, "later"),
                        LITERAL("\x5D"
                                "four"
                                "\x61"
                                "eight..."));
    blob fields = JOIN(bytes_field(3, noise(5, 9)), bytes_field(3, noise(1200, 1)),
                       bytes_field(1, JOIN(varint(2), varint(300))), copy_of(unknown),
                       text_field(2, "UInt16"), DIMS(1));
    open_bytes(bytes_field(1, JOIN(bytes_field(2, fields), unknown, text_field(1, "w"))));
    expect_array("w", SW_UINT16, SHAPE(2, 300, 1), noise(1200, 1));
}

TEST(slices_are_joined_wherever_they_were_cut) {
    const size_t total = 80000;
    rng random = {chosen_seed()};
    for (int round = 0; round < 6; round++) {
        blob data = noise(total, round);
        blob file = dense("before", tensor(NOTHING, "Int8", noise(1, 0)));
        for (size_t at = 0, size; at < total; at += size) {
            size = smaller(total - at, random_below(&random, 1U << random_below(&random, 17)));
            file = JOIN(file,
                        dense("w", tensor(DIMS(100, 100), "Float64", raw(data.bytes + at, size))));
        }
        open_bytes(round % 2 ? with_trailer(file) : file);
        assert_int_equal(opened_info().objects, 2);
        assert_int_equal(opened_info().checksummed, round % 2);
        expect_array("w", SW_FLOAT64, SHAPE(100, 100), data);
    }
}

TEST(later_record_replaces_one_that_it_does_not_adjoin) {
    open_bytes(JOIN(dense("w", tensor(DIMS(2), "Float32", VALUES(float, 1, 2))),
                    dense("b", tensor(DIMS(1), "Float32", VALUES(float, 3))),
                    dense("w", tensor(DIMS(3), "Int8", VALUES(int8_t, 4, 5, 6)))));
    assert_int_equal(opened_info().objects, 2);
    expect_array("w", SW_INT8, SHAPE(3), VALUES(int8_t, 4, 5, 6));
    expect_array("b", SW_FLOAT32, SHAPE(1), VALUES(float, 3));
}

TEST(file_that_starts_like_text_is_read) {
    const char *name =
        "model.layers.0.attention.query_key_value.lora_adapter.down_projection.weight";
    open_bytes(dense(name, tensor(NOTHING, "Int8", noise(1, 1))));
    expect_array(name, SW_INT8, SCALAR, noise(1, 1));
}

static uint64_t bytes_read_by_opening(blob file) {
    uint64_t before = context_stats(context).bytes_read;
    open_bytes(file);
    return context_stats(context).bytes_read - before;
}

TEST(opening_reads_contents_only_to_check_a_crc) {
    blob file = JOIN(dense("a", tensor(DIMS(2 * MIB), "UInt8", noise(2 * MIB, 1))),
                     dense("b", tensor(DIMS(2 * MIB), "UInt8", noise(2 * MIB, 2))));
    uint64_t unchecked = bytes_read_by_opening(copy_of(file));
    AT_MOST(unchecked, 256 * KIB);
    uint64_t checked = bytes_read_by_opening(with_trailer(file));
    AT_LEAST(checked, 4 * MIB);
    AT_MOST(checked, 4 * MIB + 64 * KIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_bytes_give_their_tensor),
        cmocka_unit_test(every_type_is_read_as_array_and_as_scalar),
        cmocka_unit_test(int4_has_two_values_for_each_of_mindspores_elements),
        cmocka_unit_test(text_is_as_long_as_its_content),
        cmocka_unit_test(tensor_without_content_is_empty),
        cmocka_unit_test(fields_come_in_any_order_packed_or_among_unknown_ones),
        cmocka_unit_test(slices_are_joined_wherever_they_were_cut),
        cmocka_unit_test(later_record_replaces_one_that_it_does_not_adjoin),
        cmocka_unit_test(file_that_starts_like_text_is_read),
        cmocka_unit_test(opening_reads_contents_only_to_check_a_crc),
    };
    return cmocka_run_group_tests(tests, enter_scene, leave_scene);
}
