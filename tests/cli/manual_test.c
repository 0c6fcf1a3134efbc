/* The man page is current, and the examples in it, in the guide and in the README work. */
#include "shell.h"

/* Keeps tune from taking 30 s and 1 GiB. */
#define PRELUDE                                                                            \
    "stepwell() { [ $1 != tune ] || set -- \"$@\" --seconds 0.1 --offload-disk-size 16MB;" \
    " command stepwell \"$@\"; }"

/* The files that the examples take to be the reader's own. */
static int write_logs(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "%s",
        "stepwell sample --rows 3000 | awk -F, -v OFS=, 'NR == 1 { print"
        " \"id,click,user,item,price\"; next } { print NR, $1, $2, $3, $7 \".5\" }' > clicks.csv;"
        " head -n 200 clicks.csv > test.csv; cut -d, -f1,3- test.csv > new.csv");
    return 0;
}

/* `extraction` prints the lines of a script. */
static void run_examples(const char *extraction) {
    run(0, "rm -rf model; (%s) > examples.sh; grep -q 'stepwell train' examples.sh", extraction);
    run(0, "%s; set -e; . ./examples.sh", PRELUDE);
}

TEST(the_readmes_commands_train_and_predict) {
    run_examples("sed -nE 's,^(build/)?(stepwell (sample|train|predict) ),\\2,p' '" SOURCES
                 "/README.md'");
    run(0, "grep -q 'stepwell predict' examples.sh");
}

TEST(the_guides_examples_run) {
    run_examples("sed -n '/^```sh$/,/^```$/{/^```/!p}' '" SOURCES "/docs/command.md'");
    run(0, "head -n 1 scored.csv; wc -l < scored.csv");
    assert_string_equal(latest.out, "id,probability\n200\n");
}

TEST(the_guide_explains_every_field_of_train) {
    run(0, "stepwell train test.csv --label click --json | cut -s -d'\"' -f2 > names");
    run(0, "grep -q digest names && for name in $(cat names); do"
           " grep -q \"\\`$name\\`\" '" SOURCES "/docs/command.md' || echo $name; done");
    assert_string_equal(latest.out, "");
}

TEST(the_man_pages_examples_run) {
    run_examples("sed -n '/^.EX$/,/^.EE$/{/^\\./!{s/\\\\-/-/g; s/\\\\e/\\\\/; p}}' '" SOURCES
                 "/man/stepwell.1'");
}

TEST(the_man_page_is_what_generate_man_writes) {
    run(0, "'" SOURCES "/scripts/generate-man' stepwell | diff '" SOURCES "/man/stepwell.1' - >&2");
}

/* mandoc also faults a date that lies ahead of this machine's clock. */
TEST(the_man_page_is_well_formed) {
    if (await(start("command -v mandoc")) != 0)
        skip();
    run(0,
        "sed '/^.TH/s/ 20[0-9][0-9]-/ 2000-/' '" SOURCES "/man/stepwell.1' | mandoc -T lint >&2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_readmes_commands_train_and_predict),
        cmocka_unit_test(the_guides_examples_run),
        cmocka_unit_test(the_guide_explains_every_field_of_train),
        cmocka_unit_test(the_man_pages_examples_run),
        cmocka_unit_test(the_man_page_is_what_generate_man_writes),
        cmocka_unit_test(the_man_page_is_well_formed),
    };
    return cmocka_run_group_tests(tests, write_logs, leave_scratch_folder);
}
