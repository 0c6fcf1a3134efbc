/* Public click logs, from the folder clicks/ of STEPWELL_TEST_DATA. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "shell.h"

static char folder[PATH_MAX];

/* The reference is the AUC of one-hot logistic regression (scikit-learn, L2, the better of C = 0.1
 * and 1), trained on the first 80% of the rows and scored on the rest. predict must give the same
 * figures from the saved model, with or without the label and the header. */
static void assert_near_reference(const char *name, int header, int rows, int label_column,
                                  const char *flags, double reference) {
    int training = rows * 4 / 5;
    run(0,
        "log='%s/clicks/%s'; head -n %d \"$log\" > train;"
        " (head -n %d \"$log\"; sed 1,%dd \"$log\") > test; stepwell train train --test test "
        "--json --save model %s",
        folder, name, header + training, header, header + training, flags);
    quality reported = {number_field("test_auc"), number_field("test_log_loss")};
    assert_int_equal(number_field("test_examples"), rows - training);
    assert_near(reported.auc, reference, 0.02);

    run(0,
        "stepwell predict model test > predicted; tail -n %d test | tr '\\t' , | cut -d, -f%d > "
        "labels",
        rows - training, label_column);
    quality predicted = measure_quality("predicted", "labels");
    print_message("%s: test AUC %.6f, from predict %.6f, reference %.4f\n", name, reported.auc,
                  predicted.auc, reference);
    /* train's histogram lets near scores tie. */
    assert_near(predicted.auc, reported.auc, 2e-5);
    assert_near(predicted.log_loss, reported.log_loss, 1e-7);
    run(0,
        "tr '\\t' , < test | cut -d, --complement -f%d > unlabelled;"
        " stepwell predict model unlabelled | cmp - predicted &&"
        " tail -n %d unlabelled | stepwell predict model - | cmp - predicted",
        label_column, rows - training);
}

TEST(criteo_comes_near_the_reference) {
    assert_near_reference("criteo_kaggle_10k.tsv", 0, 10000, 1, "--numeric 2-14", 0.7436);
}

TEST(avazu_comes_near_the_reference) {
    assert_near_reference("avazu_10k.csv", 1, 9999, 2, "--label click --ignore id", 0.7267);
}

TEST(amazon_access_comes_near_the_reference) {
    assert_near_reference("amazon_access.csv", 1, 32769, 1, "--label ACTION --epochs 3", 0.8669);
}

TEST(adult_comes_near_the_reference) {
    assert_near_reference("adult.csv", 1, 32561, 1, "--numeric 2,4,6,12-14", 0.9233);
}

TEST(criteos_unlabelled_log_scores_as_it_would_with_a_label) {
    run(0, "ln -s '%s/clicks' clicks; stepwell train clicks/criteo_kaggle_10k.tsv --save criteo",
        folder);
    run(0, "log=clicks/criteo_kaggle_unlabelled_10k.tsv; stepwell predict criteo $log > bare &&"
           " sed 's/^/0\\t/' $log | stepwell predict criteo - | cmp - bare && wc -l < bare");
    assert_string_equal(latest.out, "10000\n");
    assert_string_equal(latest.err, "");
}

TEST(other_peoples_copies_of_criteo_are_read_whole) {
    run(0, "stepwell train '%s/clicks/criteo_kaggle_tiny_2k.csv' --json --label Label --ignore Id",
        folder);
    assert_int_equal(number_field("examples"), 1999);
    run(0, "stepwell train '%s/clicks/criteo_deepctr_200.csv' --json", folder);
    assert_int_equal(number_field("examples"), 200);
    learnt with_fractions = latest_learnt();
    run(0, "sed 's/\\.0,/,/g' '%s/clicks/criteo_deepctr_200.csv' | stepwell train - --json",
        folder);
    assert_learnt(with_fractions);
}

int main(void) {
    const char *data = getenv("STEPWELL_TEST_DATA");
    if (!data || !*data) {
        puts("Skipped: set STEPWELL_TEST_DATA to a folder with the public click logs.");
        return 77;
    }
    if (!realpath(data, folder)) {
        perror(data);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(criteo_comes_near_the_reference),
        cmocka_unit_test(avazu_comes_near_the_reference),
        cmocka_unit_test(amazon_access_comes_near_the_reference),
        cmocka_unit_test(adult_comes_near_the_reference),
        cmocka_unit_test(criteos_unlabelled_log_scores_as_it_would_with_a_label),
        cmocka_unit_test(other_peoples_copies_of_criteo_are_read_whole),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
