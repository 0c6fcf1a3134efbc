/* A probe's verdict is what a context then finds. */
#include "support/basics.h"

static sw_capability probe(size_t index) {
    sw_capability capability = {.size = sizeof capability};
    OK(sw_capability_probe(index, &capability));
    return capability;
}

static size_t count_listings(const char *kind, const char *name) {
    size_t listings = 0;
    for (size_t index = 0; index < sw_capability_count(); index++) {
        sw_capability capability = probe(index);
        listings += strcmp(capability.kind, kind) == 0 && strcmp(capability.name, name) == 0;
    }
    return listings;
}

TEST(each_capability_is_listed_once) {
    const char *const wanted[][2] = {
        {"isa", "scalar"},        {"io_engine", "io_uring"}, {"io_engine", "libaio"},
        {"io_engine", "threads"}, {"memory", "huge_pages"},  {"device", "cuda"},
        {"device", "ascend"},
    };
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_int_equal(count_listings(wanted[i][0], wanted[i][1]), 1);
}

TEST(context_starts_with_exactly_the_available_engines_and_instruction_sets) {
    size_t started = 0;
    for (size_t index = 0; index < sw_capability_count(); index++) {
        sw_capability capability = probe(index);
        assert_true(capability.available || capability.detail[0]);
        setup wanted = {.host = TINY};
        if (strcmp(capability.kind, "isa") == 0)
            wanted.isa = capability.name;
        else if (strcmp(capability.kind, "io_engine") == 0)
            wanted.engine = capability.name;
        else
            continue;
        sw_context *context = NULL;
        FAILS(try_context(wanted, &context), capability.available ? SW_OK : SW_ERROR_UNAVAILABLE,
              capability.available ? "" : capability.name);
        sw_context_close(context);
        started += capability.available;
    }
    AT_LEAST(started, 2);
}

TEST(bad_probes_are_refused) {
    sw_capability capability = {.size = sizeof capability};
    FAILS(sw_capability_probe(sw_capability_count(), &capability), SW_ERROR_ARGUMENT, "index");
    FAILS(sw_capability_probe(0, NULL), SW_ERROR_ARGUMENT, "NULL");
    FAILS(sw_capability_probe(0, &(sw_capability){0}), SW_ERROR_ARGUMENT, "sizeof");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_capability_is_listed_once),
        cmocka_unit_test(context_starts_with_exactly_the_available_engines_and_instruction_sets),
        cmocka_unit_test(bad_probes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
