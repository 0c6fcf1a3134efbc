/* train --save and --resume: what goes on, what is refused, and what is kept. */
#include <string.h>
#include <unistd.h>

#include "shell.h"

#define TRAIN "stepwell train --json --batch 32 --ignore query --numeric position"

static learnt one_epoch, two_epochs;

/* `done` holds a finished run, and `half` one that met a bad row at line 701. */
static int save_runs(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "stepwell sample --rows 1000 > log.csv; stepwell sample --rows 200 --seed 1 > "
           "test.csv;" TRAIN " log.csv --test test.csv");
    one_epoch = latest_learnt();
    run(0, TRAIN " log.csv --test test.csv --epochs 2");
    two_epochs = latest_learnt();
    run(0, TRAIN " log.csv --save done");
    run(1, "sed '701s/^/x/' log.csv > bad.csv; " TRAIN " bad.csv --save half");
    run(0, "cksum done/* half/* > sums");
    return 0;
}

static void assert_checkpoints_unchanged(void) {
    run(0, "cksum done/* half/* | cmp - sums");
}

TEST(resuming_starts_afresh_when_nothing_is_saved) {
    run(0, TRAIN " log.csv --test test.csv --save new/deep/ --resume");
    assert_contains(latest.err, "nothing is saved in new/deep/ yet");
    assert_learnt(one_epoch);
    assert_int_equal(number_field("resumed_examples"), 0);
}

TEST(a_save_is_a_folder_whatever_its_name) {
    run(0, "stepwell train test.csv --save named.ckpt && test -d named.ckpt");
    assert_contains(latest.err, "named.ckpt will be a folder");
    run(0, "stepwell train test.csv --save named.ckpt --resume");
    assert_contains(latest.out, "examples  200: 200 resumed and 0 new");
}

TEST(a_finished_run_reports_again_and_saves_nothing) {
    run(0, TRAIN " log.csv --test test.csv --save done --resume");
    assert_learnt(one_epoch);
    assert_int_equal(number_field("resumed_examples"), 1000);
    assert_checkpoints_unchanged();
}

TEST(more_epochs_go_on_and_fewer_are_refused) {
    run(0, "cp -r done more; " TRAIN " log.csv --test test.csv --save more --resume --epochs 2");
    assert_learnt(two_epochs);
    assert_refused(2, TRAIN " log.csv --save more --resume", "has reached epoch 2");
}

TEST(every_optimizer_resumes_at_an_epoch_that_ends_with_a_full_batch) {
    static const char *const names[] = {"adagrad", "rowwise-adagrad", "adam", "ftrl", "sgd"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        run(0, "stepwell train log.csv --json --batch 100 --epochs 2 --optimizer %s", names[i]);
        learnt unbroken = latest_learnt();
        run(0,
            "for n in 1 2; do stepwell train log.csv --json --batch 100 --epochs $n --optimizer %s"
            " --save %s --resume > result || exit; done; cat result",
            names[i], names[i]);
        assert_learnt(unbroken);
        assert_int_equal(number_field("resumed_examples"), 1000);
    }
}

TEST(a_mended_row_lets_the_run_go_on) {
    run(1, TRAIN " bad.csv --save mended");
    assert_contains(latest.err, "672 examples are saved in mended");
    assert_refused(1, TRAIN " bad.csv --save mended --resume", "bad.csv:701: ");
    run(0, TRAIN " log.csv --test test.csv --save mended --resume");
    assert_learnt(one_epoch);
    assert_int_equal(number_field("resumed_examples"), 672);
}

TEST(a_fault_in_the_test_file_costs_no_training) {
    assert_refused(1, TRAIN " log.csv --test bad.csv --save tested", "bad.csv:701: ");
    run(0, TRAIN " log.csv --test test.csv --save tested --resume");
    assert_learnt(one_epoch);
    assert_int_equal(number_field("resumed_examples"), 1000);
}

TEST(settings_paths_and_spellings_may_differ) {
    run(0,
        "cp -r half moved; cp log.csv copy.csv; stepwell train copy.csv --json --test test.csv"
        " --save moved --resume --save-every 3 --batch=32 --label 1 --ignore 4 --numeric POSITION"
        " --lr 3e-2 --dim 8 --threads 1 --offload-cpu-size 2MB --aio-engine threads");
    assert_learnt(one_epoch);
    run(0, "stepwell train log.csv --save plain && stepwell train copy.csv --save plain --resume "
           "--batch 256");
}

TEST(standard_input_is_given_again_from_its_beginning) {
    run(0, "cp -r half piped; gzip < log.csv | " TRAIN " - --test test.csv --save piped --resume");
    assert_learnt(one_epoch);
    assert_int_equal(number_field("resumed_examples"), 672);
    assert_refused(1, "sed 2,673d log.csv | " TRAIN " - --save half --resume",
                   "standard input: the text differs");
    assert_refused(1, "cat log.csv log.csv | " TRAIN " - --save done --resume",
                   "standard input: the text differs");
}

TEST(other_flags_are_refused_by_name) {
    static const char *const cases[][2] = {
        {"--dim 4", "--dim was '8' and is now '4'"},
        {"--batch 33", "--batch was '32' and is now '33'"},
        {"--optimizer ftrl", "--optimizer was 'adagrad' and is now 'ftrl'"},
        {"--lr 0.030000001", "--lr was '0.03' and is now '0.030000001'"},
        {"--seed 18446744073709551615", "--seed was '0' and is now '18446744073709551615'"},
        {"--permit-filter-value 2", "--permit-filter-value was '1'"},
        {"--evict-filter-value 2 --decimal comma",
         "--decimal was 'auto' and is now 'comma', --evict-filter-value was '0'"},
        {"--label device", "--label was unset and is now 'device'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run(2, TRAIN " log.csv --save half --resume %s", cases[i][0]);
        assert_contains(latest.err, cases[i][1]);
    }
    assert_refused(2, "stepwell train log.csv --save half --resume --batch 32",
                   "--ignore was 'query' and is now unset, --numeric was 'position'");
    run(0, "head -n 30 log.csv | stepwell train - --dim 4096 --save wide");
    assert_refused(2, "stepwell train - --dim 4096 --save wide --resume --batch 256",
                   "--batch was unset and is now '256'");
    assert_checkpoints_unchanged();
}

TEST(other_data_is_refused_by_name) {
    assert_refused(1, TRAIN " test.csv --save done --resume",
                   "test.csv: this is other data than log.csv was");
    assert_refused(1, TRAIN " log.csv test.csv --save done --resume", "1 file, not 2");
    assert_refused(1, "sed '900y/01/10/' log.csv > other; " TRAIN " other --save done --resume",
                   "the size is the same, but not the content");
    assert_refused(1, "sed '673y/01/10/' log.csv > other; " TRAIN " other --save half --resume",
                   "other: the text differs");
    assert_refused(1, "head -n 600 log.csv > other; " TRAIN " other --save half --resume",
                   "other: the text differs");
    assert_checkpoints_unchanged();
}

/* A large file's stamp has gaps, and the first is just past 64 KiB. */
TEST(a_change_anywhere_in_the_trained_part_of_a_large_file_is_noticed) {
    run(0, "(echo label,id; yes 1,$(printf %%0997d 1) | head -n 9000) > large.csv; stepwell train "
           "large.csv --save large");
    assert_refused(
        1,
        "sed -i '100s/^1/0/' large.csv; stepwell train large.csv --save large --resume --epochs 2",
        "large.csv: the text differs from the 9,000,009 bytes");
}

/* Checkpoints of earlier releases hold these hashes. */
TEST(the_hashes_of_a_file_never_change) {
    run(0, "seq 700000 | sed s/^/1,/ > counted.csv; stepwell train counted.csv --dim 0 --numeric 2 "
           "--save counted > /dev/null; stepwell inspect counted");
    assert_contains(latest.out, "\"file\": {\"bytes\": 6188895, \"hash\": \"dded286264759b9f\"}");
    assert_contains(latest.out, "\"text\": {\"bytes\": 6188895, \"hash\": \"a5140a51c8810297\"}");
}

TEST(what_earlier_rows_have_settled_is_kept) {
    run(1, "%s",
        "printf '1;0.5\\n0;2\\nx;1.382\\n' | stepwell train - --numeric 2 --batch 1 --save points");
    assert_refused(1,
                   "printf '1;0.5\\n0;2\\n-1;1.382\\n' | stepwell train - --numeric 2 --batch 1 "
                   "--save points --resume",
                   "standard input:3: '-1' in column 1 is a third label");
    run(0, "%s",
        "printf '1;0.5\\n0;2\\n0;1.382\\n' | stepwell train - --numeric 2 --batch 1 --save points "
        "--resume");
}

TEST(later_saves_are_increments_after_resuming_too) {
    run(1, "stepwell sample --rows 5100 > long.csv; sed '5002s/^/x/' long.csv | stepwell train - "
           "--batch 50 --save chain");
    run(0, "stepwell train long.csv --batch 50 --save chain --resume --save-every 1 > /dev/null; "
           "stepwell inspect chain");
    assert_contains(latest.out, "increments 2");
}

TEST(an_unusable_folder_is_refused_before_training) {
    static const char *const cases[][2] = {
        {"log.csv", "log.csv: cannot save there: Not a directory"},
        {"log.csv/model", "log.csv/model: cannot save there: Not a directory"},
        {"dangling/model", "dangling/model: cannot save there"},
        {"theirs", "theirs/manifest.json"},
    };
    run(0,
        "ln -s nowhere dangling; mkdir theirs; echo '{\"name\": \"app\"}' > theirs/manifest.json");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run(1, "yes 1,x | timeout 100 stepwell train - --save %s", cases[i][0]);
        assert_contains(latest.err, cases[i][1]);
    }
    run(2, "stepwell train log.csv --ignore nothing --save unmade/model");
    run(1, "test -e unmade");
}

TEST(another_runs_checkpoint_stays_until_the_first_save) {
    assert_refused(1, "stepwell train bad.csv --save done", "warning: done holds a checkpoint");
    assert_refused(1, "ulimit -f 100; stepwell train log.csv --save done", "File too large");
    assert_checkpoints_unchanged();
    run(0, "cp -r done replaced; echo mine > replaced/notes.txt; stepwell train test.csv --save "
           "replaced"
           " > /dev/null; stepwell train test.csv --save replaced --resume --json && test -s "
           "replaced/notes.txt");
    assert_int_equal(number_field("resumed_examples"), 200);
}

TEST(a_damaged_checkpoint_is_not_taken_for_an_absent_one) {
    assert_refused(1,
                   "cp -r half cut; truncate -s -1 cut/*.safetensors; " TRAIN
                   " log.csv --save cut --resume",
                   "cut/");
    assert_refused(1, "rm cut/*.safetensors; " TRAIN " log.csv --save cut --resume", "cut/");
    assert_null(strstr(latest.err, "afresh"));
}

TEST(a_checkpoint_that_has_lost_its_manifest_is_not_taken_for_an_absent_one) {
    assert_refused(1,
                   "cp -r half bare; rm bare/manifest.json; " TRAIN " log.csv --save bare --resume",
                   "no manifest.json");
    run(0, "cp half/manifest.json bare && diff -r half bare");
}

/* A sign tells the two apart, so it must be there before any data file. */
TEST(a_first_save_that_was_cut_short_is_started_afresh) {
    run(0, "mkdir short");
    int watch = watch_folder("short");
    run(0, TRAIN " log.csv --save short && test ! -e short/.stepwell-first-save");
    char made[4096] = "";
    assert_true(read(watch, made, sizeof made) > 0);
    close(watch);
    const char *sign = memmem(made, sizeof made, "-first-save", strlen("-first-save"));
    assert_non_null(sign);
    assert_null(memmem(made, (size_t)(sign - made), ".safetensors", strlen(".safetensors")));
    run(0, "mv short/manifest.json short/.stepwell-first-save; " TRAIN
           " log.csv --test test.csv --save short --resume");
    assert_contains(latest.err, "starting afresh");
    assert_learnt(one_epoch);
    run(0, "test ! -e short/.stepwell-first-save");
}

TEST(a_run_resumes_by_way_of_safetensors_but_not_of_mindspores_format) {
    run(0, "for e in safetensors ckpt; do stepwell convert half m.$e && stepwell convert m.$e "
           "from-$e || exit; done");
    run(0, TRAIN " log.csv --test test.csv --save from-safetensors --resume");
    assert_learnt(one_epoch);
    assert_refused(1, TRAIN " log.csv --save from-ckpt --resume", "lost its optimizer's state");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resuming_starts_afresh_when_nothing_is_saved),
        cmocka_unit_test(a_save_is_a_folder_whatever_its_name),
        cmocka_unit_test(a_finished_run_reports_again_and_saves_nothing),
        cmocka_unit_test(more_epochs_go_on_and_fewer_are_refused),
        cmocka_unit_test(every_optimizer_resumes_at_an_epoch_that_ends_with_a_full_batch),
        cmocka_unit_test(a_mended_row_lets_the_run_go_on),
        cmocka_unit_test(a_fault_in_the_test_file_costs_no_training),
        cmocka_unit_test(settings_paths_and_spellings_may_differ),
        cmocka_unit_test(standard_input_is_given_again_from_its_beginning),
        cmocka_unit_test(other_flags_are_refused_by_name),
        cmocka_unit_test(other_data_is_refused_by_name),
        cmocka_unit_test(a_change_anywhere_in_the_trained_part_of_a_large_file_is_noticed),
        cmocka_unit_test(the_hashes_of_a_file_never_change),
        cmocka_unit_test(what_earlier_rows_have_settled_is_kept),
        cmocka_unit_test(later_saves_are_increments_after_resuming_too),
        cmocka_unit_test(an_unusable_folder_is_refused_before_training),
        cmocka_unit_test(another_runs_checkpoint_stays_until_the_first_save),
        cmocka_unit_test(a_damaged_checkpoint_is_not_taken_for_an_absent_one),
        cmocka_unit_test(a_checkpoint_that_has_lost_its_manifest_is_not_taken_for_an_absent_one),
        cmocka_unit_test(a_first_save_that_was_cut_short_is_started_afresh),
        cmocka_unit_test(a_run_resumes_by_way_of_safetensors_but_not_of_mindspores_format),
    };
    return cmocka_run_group_tests(tests, save_runs, leave_scratch_folder);
}
