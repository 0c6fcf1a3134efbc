/* A model that version 1.0 saved in the middle of a run predicts and resumes as it did then. A
 * failure here is a break of users' saved models: mend the command, never the fixture. */
#include "shell.h"

#define FIXTURE "'" SOURCES "/tests/cli/version1'"

static int unpack(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "sh " FIXTURE "/run logs; tar --no-same-owner -xzf " FIXTURE "/model.tar.gz");
    return 0;
}

TEST(a_first_releases_model_predicts_the_same) {
    run(0, "stepwell predict model new.csv | cmp - " FIXTURE "/probabilities.txt");
}

TEST(a_first_releases_run_resumes_to_the_same_end_as_an_unbroken_one) {
    run(0,
        "cp -r model resumed; sh " FIXTURE "/run train --json --epochs 2 --save resumed --resume");
    assert_int_equal(number_field("resumed_examples"), 164000);
    assert_string_equal(text_field("digest"), "a5821d391323f066");
    assert_near(number_field("auc"), 0.6511559143, 1e-10);
    assert_near(number_field("log_loss"), 0.5459039754, 1e-10);
    learnt resumed = latest_learnt();
    run(0, "sh " FIXTURE "/run train --json --epochs 2");
    assert_learnt(resumed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_first_releases_model_predicts_the_same),
        cmocka_unit_test(a_first_releases_run_resumes_to_the_same_end_as_an_unbroken_one),
    };
    return cmocka_run_group_tests(tests, unpack, leave_scratch_folder);
}
