/* Whatever a log unpacks to, the command reads it in little memory, and refuses an endless row
 * after little work. */
#include "cli/shell.h"

#define TRAIN "(ulimit -t 20; exec stepwell train --offload-cpu-size 8MB --threads 1 "
#define MOST_BYTES ((8 + 16) << 20)

/* Members of gzip follow each other without end, each a megabyte of `piece`. */
static void expect_endless_refused(const char *start, const char *piece, const char *message) {
    run(0, "yes '%s' | head -c 1000000 | tr -d '\\n' | tr '|' '\\n' | gzip > piece.gz", piece);
    run(1, "(printf '%s' | gzip; while cat piece.gz; do :; done) | " TRAIN "-)", start);
    assert_contains(latest.err, message);
    assert_in_range(latest.peak_rss_bytes, 1, MOST_BYTES);
}

TEST(gzip_that_unpacks_to_an_endless_row_is_refused) {
    expect_endless_refused("", "xxxxxxxx", "limit of 1 MiB");
    expect_endless_refused("1,a\\n0,b\\n1,", "xxxxxxxx", "input:3: the line is longer");
    expect_endless_refused("1,a\\n0,b\\n1", ",,,,,,,,", "input:3: the");
    expect_endless_refused("1,a\\n0,b\\n1,\"", "||||||||", "input:3: a quote");
}

TEST(endless_row_after_the_first_piece_is_refused) {
    run(0, "yes 1,aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa | head -n 30000 | gzip > rows.gz;"
           "head -c 1000000 /dev/zero | tr '\\0' x | gzip > piece.gz");
    run(1, "(cat rows.gz; while cat piece.gz; do :; done) | " TRAIN "-)");
    assert_contains(latest.err, "input:30001: the line is longer than the limit of 1 MiB");
    assert_in_range(latest.peak_rss_bytes, 1, MOST_BYTES);
}

/* Matching columns by name compares each with each, and these differ only at their ends. */
TEST(widest_and_longest_headers_are_matched) {
    run(0, "(printf label,; seq -s, -f 'n%%0250.0f' 4095; seq -s, 0 4095) > wide.csv");
    run(0, TRAIN "wide.csv --test wide.csv --dim 0 --json)");
    assert_int_equal(number_field("keys"), 4095);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gzip_that_unpacks_to_an_endless_row_is_refused),
        cmocka_unit_test(endless_row_after_the_first_piece_is_refused),
        cmocka_unit_test(widest_and_longest_headers_are_matched),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
