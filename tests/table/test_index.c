/* The index by itself, for locations that only a table of billions of rows would give it. */
#include "support/basics.h"
#include "table/index.h"

enum {
    KEYS = 30000
};

/* Every third fits in 32 bits, so that buckets hold both kinds. */
static sw_location location_of(size_t number) {
    uint64_t payload = scramble(number) % (number % 3 == 0 ? 1000 : SW_PAYLOAD_LIMIT);
    return sw_location_make(number % 2 == 0 ? SW_CACHED : SW_LOGGED, payload);
}

static void insert(sw_index *index, sw_ledger *ledger, int64_t key, sw_location location) {
    if (index->count == sw_index_capacity(index->homes))
        OK(sw_index_grow(index, ledger, sw_index_least_homes(index->count + index->count / 5 + 1)));
    OK(sw_index_make_way(index, 1));
    sw_index_insert(index, key, location);
}

/* The salt is one of the keys, whose hash is then 0, as a free lane's is. */
static void grow_remove_and_search(const sw_kernels *kernels, uint64_t salt) {
    sw_ledger ledger = {.name = "host", .setting = "offload_cpu_size", .budget = ROOMY};
    sw_index index = {.kernels = kernels, .salt = salt};
    int64_t *keys = NEW(int64_t, KEYS);
    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = (int64_t)i;
        insert(&index, &ledger, keys[i], location_of(i));
    }
    for (size_t i = 0; i < KEYS; i += 7)
        sw_index_remove(&index, sw_index_find(&index, keys[i]));

    sw_location *locations = NEW(sw_location, KEYS);
    sw_index_locate(&index, keys, KEYS, locations);
    for (size_t i = 0; i < KEYS; i++) {
        sw_location wanted = i % 7 == 0 ? SW_ABSENT : location_of(i);
        assert_int_equal(locations[i], wanted);
        assert_int_equal(sw_entry_location(sw_index_find(&index, keys[i])), wanted);
    }
    sw_index_destroy(&index, &ledger);
    free(locations);
    free(keys);
}

TEST(locations_past_32_bits_survive_growth_and_removal) {
    for (size_t i = 0; sw_kernels_name(i); i++) {
        const sw_kernels *kernels;
        if (sw_kernels_select(sw_kernels_name(i), &kernels) != SW_OK)
            continue;
        uint64_t removed = chosen_seed() % (KEYS / 7) * 7;
        grow_remove_and_search(kernels, removed);
        grow_remove_and_search(kernels, removed + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(locations_past_32_bits_survive_growth_and_removal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
