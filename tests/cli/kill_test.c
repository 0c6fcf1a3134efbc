/* train, killed at random moments and resumed, ends as an unbroken run does.
 *
 * STEPWELL_TEST_KILLS sets the number of kills. Only one that ends a running process counts. */
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "shell.h"

/* Batches straddle the files, and each save holds keys that await admission or will expire. */
#define TRAIN                                                                                \
    "stepwell train a.csv b.gz c.tsv --test test.csv --json --dim 255 --batch 16 --epochs 2" \
    " --optimizer adam --permit-filter-value 2 --evict-filter-value 100"
#define SAVING " --offload-cpu-size 2MB --save model --resume --save-every %u"

enum {
    QUICK_KILLS = 4,
    SOAK_KILLS = 100,
    BATCHES = 2 * 2100 / 16,
};

static unsigned short seed[3] = {1, 2, 3};

typedef struct tally {
    unsigned kills, inside_saves, runs;
} tally;

static size_t count_files(const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return 0;
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* A save that is cut short leaves files that the manifest does not list. */
static bool has_unlisted_files(void) {
    size_t present = count_files("model/*");
    if (count_files("model/manifest.json") == 0)
        return present > 0;
    run(0, "stepwell verify model --json");
    return present > (size_t)number_field("files");
}

/* Lets up to two saves finish. The kill then falls in the next save, or anywhere before the one
 * after it: in starting, loading, finding the place in the data, or training. */
static int run_and_kill(unsigned save_every, double seconds_per_save, bool *save_had_begun) {
    int watch = watch_folder("model");
    long saves = nrand48(seed) % 3;
    bool aims_at_save = nrand48(seed) % 2;
    double delay = erand48(seed) * (aims_at_save ? 0.3 : 1) * seconds_per_save;
    pid_t child = start("exec " TRAIN SAVING, save_every);
    while (saves > 0 && await_file(watch, child, ".json"))
        saves--;
    *save_had_begun = aims_at_save && await_file(watch, child, ".safetensors");
    pause_for(delay);
    kill(child, SIGKILL);
    close(watch);
    return await(child);
}

TEST(a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one) {
    const char *asked = getenv("STEPWELL_TEST_KILLS");
    unsigned usual = getenv("STEPWELL_TEST_SOAK") ? SOAK_KILLS : QUICK_KILLS;
    unsigned kills = asked ? (unsigned)strtoul(asked, NULL, 10) : usual;
    assert_true(kills > 0);
    const char *chosen = getenv("STEPWELL_TEST_SEED");
    unsigned long number = chosen ? strtoul(chosen, NULL, 10) : 0;
    seed[0] ^= (unsigned short)number;
    seed[1] ^= (unsigned short)(number >> 16);
    unsigned save_every = 1 + BATCHES / (2 * kills + 4);
    run(0, "stepwell sample --rows 710 > a.csv; stepwell sample --rows 700 --seed 1 | gzip > b.gz;"
           " stepwell sample --rows 690 --seed 2 | sed 1d | tr , '\\t' > c.tsv;"
           " stepwell sample --rows 300 --seed 3 > test.csv; " TRAIN);
    learnt unbroken = latest_learnt();
    run(0, TRAIN SAVING, save_every);
    assert_learnt(unbroken);
    assert_true(number_field("table_bytes") > 2 * number_field("host_budget_bytes"));
    double seconds_per_save = number_field("seconds") * save_every / BATCHES;

    tally seen = {.runs = 1};
    run(0, "rm model/*");
    while (seen.kills < kills) {
        bool save_had_begun;
        int status = run_and_kill(save_every, seconds_per_save, &save_had_begun);
        if (status == 0) {
            assert_learnt(unbroken);
            run(0, "rm model/*");
            seen.runs++;
            continue;
        }
        assert_status(status, -SIGKILL);
        seen.kills++;
        seen.inside_saves += has_unlisted_files() && save_had_begun;
    }
    run(0, TRAIN SAVING, save_every);
    assert_learnt(unbroken);
    print_message(
        "seed %lu: %u kills in %u run(s), at least %u inside a save; the last start had %.0f of "
        "%.0f examples\n",
        number, seen.kills, seen.runs, seen.inside_saves, number_field("resumed_examples"),
        number_field("examples"));
    assert_false(has_unlisted_files());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
