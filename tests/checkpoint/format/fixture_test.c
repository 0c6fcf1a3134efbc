/* Every release must load version1/. What it should hold comes from replaying the calls that made
 * it, on tables that are never saved, and from the digests that were frozen with it. */
#include <stdio.h>

#include "story.h"

static const char *path;
static bool in_folder;
static sw_context *context;
static sw_checkpoint *checkpoint;
static story_table replayed[STORY_TABLES];
static story_table loaded[STORY_TABLES];

static void load_tables(uint32_t shards) {
    for (size_t i = 0; i < STORY_TABLES; i++) {
        loaded[i] = (story_table){&story_plans[i], shards, {NULL}};
        sw_load_options options = {.size = sizeof options, .shards = shards};
        for (; options.shard < shards; options.shard++)
            OK(sw_checkpoint_load_table(checkpoint, story_plans[i].name, &options,
                                        &loaded[i].parts[options.shard]));
    }
}

static int set_up(void **state __attribute__((unused))) {
    context = open_context(64 * MIB, 64 * MIB);
    OK(sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint));
    story_play(context, NULL, replayed);
    load_tables(1);
    return 0;
}

static int tear_down(void **state __attribute__((unused))) {
    story_close(loaded);
    story_close(replayed);
    sw_checkpoint_close(checkpoint);
    close_context(context);
    return 0;
}

static void expect_as_replayed(size_t number) {
    sw_table *got = loaded[number].parts[0];
    sw_table *wanted = replayed[number].parts[0];
    assert_int_equal(table_stats(got).clock, table_stats(wanted).clock);
    assert_int_equal(table_stats(got).rows, table_stats(wanted).rows);
    assert_int_equal(table_stats(got).pending_keys, table_stats(wanted).pending_keys);
    for (size_t i = 0; i < STORY_KEYS; i++) {
        int64_t key = story_key(&story_plans[number], i);
        float rows[2][STORY_MOST_DIM];
        OK(sw_table_get(got, &key, 1, false, rows[0]));
        OK(sw_table_get(wanted, &key, 1, false, rows[1]));
        expect_floats(rows[0], rows[1], dim_of(&story_plans[number].options));
        assert_int_equal(has_row(got, key), has_row(wanted, key));
    }
}

static sw_object_info object_at(size_t index, const char *name, sw_object_kind kind) {
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_object(checkpoint, index, &info));
    assert_string_equal(info.name, name);
    assert_int_equal(info.kind, kind);
    return info;
}

TEST(checkpoint_is_whole_and_has_its_metadata) {
    OK(sw_checkpoint_verify(context, path, NULL));
    sw_checkpoint_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_info(checkpoint, &info));
    assert_int_equal(info.version, 1);
    assert_true(info.checksummed);
    assert_int_equal(info.objects, STORY_ARRAYS + STORY_TABLES);
    assert_string_equal(info.metadata, STORY_METADATA);
}

TEST(arrays_have_their_types_shapes_and_bytes) {
    for (size_t i = 0; i < STORY_ARRAYS; i++) {
        story_array wanted = story_array_at(i);
        sw_object_info info = object_at(i, wanted.name, SW_OBJECT_ARRAY);
        assert_int_equal(info.dtype, wanted.dtype);
        assert_int_equal(info.rank, wanted.rank);
        assert_memory_equal(info.shape, wanted.shape, wanted.rank * sizeof *wanted.shape);
        unsigned char data[sizeof wanted.data] = {0};
        OK(sw_checkpoint_read_array(checkpoint, wanted.name, NULL, data, wanted.bytes));
        assert_memory_equal(data, wanted.data, sizeof data);
    }
}

/* The other settings show in the rows. */
TEST(tables_have_their_settings_shards_and_increments) {
    for (size_t i = 0; i < STORY_TABLES; i++) {
        const story_plan *plan = &story_plans[i];
        sw_object_info info = object_at(STORY_ARRAYS + i, plan->name, SW_OBJECT_TABLE);
        assert_int_equal(info.shards, in_folder ? plan->shards : 1);
        assert_int_equal(info.increments, in_folder && plan->saves > 0 ? plan->saves - 1 : 0);
        assert_int_equal(info.options->seed, plan->options.seed);
        char texts[2][256];
        OK(sw_table_describe(loaded[i].parts[0], texts[0], sizeof texts[0], NULL));
        OK(sw_table_describe(replayed[i].parts[0], texts[1], sizeof texts[1], NULL));
        assert_string_equal(texts[0], texts[1]);
    }
}

TEST(training_goes_on_bit_for_bit) {
    for (size_t i = 0; i < STORY_TABLES; i++) {
        for (unsigned step = 0; step < 6; step++) {
            expect_as_replayed(i);
            story_go_on(&loaded[i], step);
            story_go_on(&replayed[i], step);
        }
        expect_as_replayed(i);
    }
}

TEST(rows_and_counts_expire_on_their_ticks) {
    for (size_t i = 0; i < STORY_TABLES; i++) {
        sw_table *both[] = {loaded[i].parts[0], replayed[i].parts[0]};
        for (unsigned tick = 0; tick < 12; tick++) {
            for (size_t k = 0; k < COUNT_OF(both); k++) {
                OK(sw_table_put(both[k], NULL, 0, NULL, NULL));
                OK(sw_table_evict(both[k], NULL));
            }
            expect_as_replayed(i);
        }
    }
    assert_int_equal(table_stats(loaded[0].parts[0]).rows, 0);
}

/* A replay alone would follow a change of the first values or of an optimizer. */
TEST(any_number_of_shards_gives_the_frozen_digests) {
    for (uint32_t shards = 1; shards <= STORY_MOST_SHARDS; shards++) {
        story_close(loaded);
        load_tables(shards);
        FILE *digests = fopen(FIXTURE "/digests.txt", "r");
        assert_non_null(digests);
        for (size_t i = 0; digests && i < STORY_TABLES; i++) {
            char lines[2][64];
            story_finish(&loaded[i], lines[0]);
            assert_non_null(fgets(lines[1], sizeof lines[1], digests));
            assert_string_equal(lines[0], lines[1]);
        }
        assert_true(digests && fclose(digests) == 0);
    }
}

TEST(tensors_have_their_roles_types_shapes_and_bytes) {
    sw_checkpoint_close(checkpoint);
    OK(sw_checkpoint_open(context, in_folder ? FIXTURE "/tensors" : FIXTURE "/tensors.safetensors",
                          SW_FORMAT_AUTO, &checkpoint));
    for (size_t i = 0; i < STORY_ARRAYS; i++) {
        story_array wanted = story_array_at(i);
        object_at(i, wanted.name, SW_OBJECT_TENSOR);
        sw_tensor *tensor;
        OK(sw_checkpoint_load_tensor(checkpoint, wanted.name, NULL, &tensor));
        sw_tensor_info info = {.size = sizeof info};
        OK(sw_tensor_get_info(tensor, &info));
        assert_int_equal(info.role, i % STORY_ROLES);
        assert_int_equal(info.dtype, wanted.dtype);
        assert_int_equal(info.rank, wanted.rank);
        assert_memory_equal(info.shape, wanted.shape, wanted.rank * sizeof *wanted.shape);
        unsigned char data[sizeof wanted.data] = {0};
        OK(sw_tensor_read(tensor, 0, wanted.bytes, data));
        assert_memory_equal(data, wanted.data, sizeof data);
        sw_tensor_close(tensor);
    }
}

#define ON_FIXTURE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_FIXTURE(checkpoint_is_whole_and_has_its_metadata),
        ON_FIXTURE(arrays_have_their_types_shapes_and_bytes),
        ON_FIXTURE(tensors_have_their_roles_types_shapes_and_bytes),
        ON_FIXTURE(tables_have_their_settings_shards_and_increments),
        ON_FIXTURE(training_goes_on_bit_for_bit),
        ON_FIXTURE(rows_and_counts_expire_on_their_ticks),
        ON_FIXTURE(any_number_of_shards_gives_the_frozen_digests),
    };
    path = FIXTURE "/single.safetensors";
    int failed = cmocka_run_group_tests_name(path, tests, NULL, NULL);
    in_folder = true;
    path = FIXTURE "/folder";
    failed += cmocka_run_group_tests_name(path, tests, NULL, NULL);
    path = FIXTURE "/split";
    return failed + cmocka_run_group_tests_name(path, tests, NULL, NULL) > 0;
}
