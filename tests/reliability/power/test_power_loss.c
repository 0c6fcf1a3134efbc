/* Wherever the power fails, the path holds the old checkpoint or the new one, and the new one if
 * the save had returned. The next save works from there, and tidies up.
 *
 * A test plays a story of saves under a journal. Then it makes the disks that an outage at each
 * point could leave, and loads from them. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/support/editions.h"
#include "outage.h"

#define LIVE "live"
#define CRASHED "crashed"
#define PARENTS "/runs/first/"

enum {
    MOST_SAVES = 8,
    /* The long form tries every choice among this many unsafe names. */
    MOST_EXHAUSTED = 9,
};

typedef enum operation {
    FULL_SAVE,
    INCREMENT,
    COMPACTION,
    CONVERSION, /* Of the model, which is first saved elsewhere. */
    CONVERSION_IN_PLACE,
} operation;

typedef struct attempt {
    int edition;
    size_t began; /* As points of the journal. */
    size_t returned;
} attempt;

typedef struct story {
    const char *name;
    char path[64];
    const journal *j;
    model m;
    size_t first_point; /* To be tried. */
    size_t count;
    attempt attempts[MOST_SAVES];
} story;

static sw_context *saving;
static sw_context *recovering;
static rng random_source;

static struct {
    size_t stories;
    size_t states;
    size_t next_saves;
} total;

/* Playing */

static story begin_story(const char *name, uint32_t ranks) {
    story s = {.name = name, .m = open_model(saving, ranks, 1), .j = start_journal(LIVE)};
    (void)snprintf(s.path, sizeof s.path, LIVE PARENTS "%s", name);
    return s;
}

static bool is_folder(const story *s) {
    return strcmp(s->name, FOLDER) == 0;
}

static sw_status operate(const story *s, operation op) {
    switch (op) {
    case COMPACTION:
        return sw_checkpoint_compact(saving, s->path, NULL);
    case CONVERSION:
        OK(save_model(&s->m, "elsewhere", NULL));
        return sw_checkpoint_convert(saving, "elsewhere", s->path, NULL);
    case CONVERSION_IN_PLACE:
        return sw_checkpoint_convert(saving, s->path, s->path, NULL);
    default:
        return save_model(&s->m, s->path, SAVING(.incremental = op == INCREMENT));
    }
}

/* Each save but the first is of the next edition. */
static sw_status try_step(story *s, operation op) {
    if (s->count > 0 && op != COMPACTION && op != CONVERSION_IN_PLACE)
        revise(&s->m, s->m.edition + 1);
    AT_MOST(s->count, MOST_SAVES - 1);
    attempt *now = &s->attempts[s->count++];
    *now = (attempt){s->m.edition, s->j->count, SIZE_MAX};
    sw_status status = operate(s, op);
    if (status == SW_OK)
        now->returned = s->j->count;
    return status;
}

/* Outages are tried from the last step on. */
static void step(story *s, operation op) {
    s->first_point = s->j->count;
    OK(try_step(s, op));
}

/* Checking one outage */

/* The last save that had returned, or one that had begun since. */
static bool may_be_left(const story *s, size_t point, int edition) {
    for (size_t i = s->count; i-- > 0;) {
        if (s->attempts[i].began <= point && s->attempts[i].edition == edition)
            return true;
        if (s->attempts[i].returned <= point)
            return false;
    }
    return edition == NO_EDITION;
}

static void expect_next_save_works(const story *s, const char *path, int edition) {
    uint64_t choice = random_below(&random_source, 8);
    uint32_t ranks = choice == 0 ? 1 : s->m.ranks;
    model m = edition == NO_EDITION ? open_model(recovering, ranks, 1)
                                    : load_model(recovering, path, ranks, edition);
    revise(&m, s->m.edition + 1);
    OK(save_model(&m, path, SAVING(.incremental = choice > 2)));
    assert_int_equal(saved_edition(recovering, path), m.edition);
    close_model(m);
    sw_checkpoint *checkpoint = open_checkpoint(recovering, path);
    assert_int_equal(list_files(CRASHED).count, info_of(checkpoint).files);
    sw_checkpoint_close(checkpoint);
    total.next_saves++;
}

static char trial[160]; /* Describes the outage that is being checked. */

static void check_outage(const story *s, size_t point, uint64_t entries) {
    outage cut = {point, entries, DROPPED + random_below(&random_source, FATES - DROPPED),
                  random_below(&random_source, UINT64_MAX)};
    (void)snprintf(trial, sizeof trial,
                   "after event %zu of %zu, with the unsafe names %#" PRIx64
                   " kept, and unsafe data of fate %d",
                   point, s->j->count, entries, (int)cut.data);
    char path[sizeof s->path];
    (void)snprintf(path, sizeof path, CRASHED PARENTS "%s", s->name);
    leave_after(s->j, cut, CRASHED);
    int edition = saved_edition(recovering, path);
    if (!may_be_left(s, point, edition))
        fail_msg("the path holds edition %d", edition);
    if (total.states++ % (soaking() ? 3 : 8) == 0)
        expect_next_save_works(s, path, edition);
    remove_tree(CRASHED);
    trial[0] = '\0';
}

/* Checking a story */

static bool syncs_a_folder(const story *s, size_t number) {
    return s->j->events[number].kind == SYNC && s->j->is_folder[s->j->events[number].node];
}

/* Whichever names an outage could leave earlier, it could still leave just before the next sync of
 * a folder. */
static bool is_decisive(const story *s, size_t point) {
    return point == s->j->count || (syncs_a_folder(s, point) && !syncs_a_folder(s, point - 1));
}

static uint64_t any_entries(void) {
    return random_below(&random_source, UINT64_MAX);
}

/* None, all, each alone, and all but each. */
static void check_extremes(const story *s, size_t point, unsigned unsafe) {
    check_outage(s, point, 0);
    if (unsafe > 0)
        check_outage(s, point, ALL_ENTRIES);
    for (unsigned i = 0; i < unsafe && unsafe > 1; i++) {
        check_outage(s, point, UINT64_C(1) << i);
        if (unsafe > 2 && (soaking() || i % 3 == total.stories % 3))
            check_outage(s, point, ~(UINT64_C(1) << i));
    }
}

static void check_point(const story *s, size_t point) {
    unsigned unsafe = count_unsafe_entries(s->j, point);
    if (!is_decisive(s, point)) {
        for (int turn = 0; turn < (soaking() ? 16 : 1); turn++)
            check_outage(s, point, any_entries());
        return;
    }
    if (!soaking() || unsafe > MOST_EXHAUSTED)
        check_extremes(s, point, unsafe);
    for (uint64_t i = 0; soaking() && i < UINT64_C(1) << smaller(unsafe, MOST_EXHAUSTED); i++)
        check_outage(s, point, unsafe > MOST_EXHAUSTED ? any_entries() : i);
}

/* A change that passed by the journal would make all the rest worthless. */
static void expect_journal_complete(const story *s) {
    stop_journal();
    uint64_t files = hash_files(LIVE);
    remove_tree(LIVE);
    leave_after(s->j, (outage){s->j->count, ALL_ENTRIES, KEPT, 0}, LIVE);
    assert_int_equal(hash_files(LIVE), files);
    remove_tree(LIVE);
}

static void check_every_point(story *s) {
    expect_journal_complete(s);
    for (size_t point = s->first_point + 1; point <= s->j->count; point++)
        check_point(s, point);
    close_model(s->m);
    total.stories++;
}

/* For the many stories that differ only in a mishap. The worst is often that the last save's names
 * are kept, and not those that it found. */
static void check_decisive_points(story *s) {
    expect_journal_complete(s);
    unsigned found = count_unsafe_entries(s->j, s->attempts[s->count - 1].began);
    for (size_t point = s->first_point + 1; point <= s->j->count; point++) {
        if (!is_decisive(s, point))
            continue;
        unsigned unsafe = count_unsafe_entries(s->j, point);
        if (found > 0 && unsafe > found)
            check_outage(s, point, ALL_ENTRIES << found);
        if (soaking())
            check_extremes(s, point, unsafe);
        else
            check_outage(s, point, point == s->j->count ? 0 : any_entries());
    }
    close_model(s->m);
    total.stories++;
}

/* Stories */

static void check_steps(const char *name, uint32_t ranks, const operation *steps, size_t count) {
    story s = begin_story(name, ranks);
    for (size_t i = 0; i < count; i++)
        step(&s, steps[i]);
    if (steps[count - 1] == INCREMENT)
        assert_int_equal(chain_length(saving, s.path), count - 1);
    check_every_point(&s);
}

#define CHECK_STEPS(name, ranks, ...) \
    check_steps(name, ranks, (operation[]){__VA_ARGS__}, COUNT_OF(((operation[]){__VA_ARGS__})))

TEST(first_save_into_folders_that_it_makes) {
    CHECK_STEPS(*state, 1, FULL_SAVE);
}

TEST(first_save_into_folders_that_the_caller_has_just_made) {
    story s = begin_story(*state, 1);
    assert_int_equal(mkdir(LIVE "/runs", 0777), 0);
    assert_int_equal(mkdir(LIVE "/runs/first", 0777), 0);
    if (is_folder(&s))
        assert_int_equal(mkdir(s.path, 0777), 0);
    step(&s, FULL_SAVE);
    check_decisive_points(&s);
}

TEST(full_save_over_an_older_checkpoint) {
    CHECK_STEPS(*state, 1, FULL_SAVE, INCREMENT, FULL_SAVE);
}

TEST(increment) {
    CHECK_STEPS(*state, 1, FULL_SAVE, INCREMENT, INCREMENT);
}

TEST(compaction) {
    CHECK_STEPS(*state, 2, FULL_SAVE, INCREMENT, COMPACTION);
}

TEST(saves_by_several_ranks) {
    CHECK_STEPS(*state, 2, FULL_SAVE);
    CHECK_STEPS(*state, 2, FULL_SAVE, INCREMENT);
    CHECK_STEPS(*state, soaking() ? 3 : 2, FULL_SAVE, FULL_SAVE);
}

TEST(conversion_from_elsewhere_and_in_place) {
    CHECK_STEPS(*state, 1, FULL_SAVE, CONVERSION);
    CHECK_STEPS(*state, 1, FULL_SAVE, INCREMENT, CONVERSION_IN_PLACE);
}

/* The new process goes on from what it finds, which need not be durable yet. */
static void restart(story *s) {
    int latest = s->m.edition;
    int found = saved_edition(saving, s->path);
    uint32_t ranks = s->m.ranks;
    close_model(s->m);
    s->m = found == NO_EDITION ? open_model(saving, ranks, 1)
                               : load_model(saving, s->path, ranks, found);
    revise(&s->m, latest);
}

typedef struct plot {
    size_t earlier_saves;
    uint32_t ranks;
    operation struck;
    operation next;
} plot;

/* Gives whether the mishap came about. */
static bool check_mishap(const char *name, plot p, mishap kind, int delay) {
    story s = begin_story(name, p.ranks);
    for (size_t i = 0; i < p.earlier_saves; i++)
        step(&s, INCREMENT);
    s.first_point = s.j->count;
    plan_mishap(kind, delay);
    sw_status status = try_step(&s, p.struck);
    bool struck = end_mishap();
    /* A sync that only serves the tidying up may fail without failing the save. */
    if (status != SW_OK)
        FAILS(status, SW_ERROR_IO, "Input/output error");
    assert_true(may_be_left(&s, s.j->count, saved_edition(saving, s.path)));
    if (kind == KILLED_AT_SYNC) {
        s.first_point = s.j->count;
        restart(&s);
    }
    OK(try_step(&s, p.next));
    check_decisive_points(&s);
    return struck;
}

static void check_mishap_at_each_sync(const char *name, mishap kind) {
    static const plot plots[] = {{0, 1, FULL_SAVE, INCREMENT},  {1, 1, FULL_SAVE, INCREMENT},
                                 {1, 2, INCREMENT, INCREMENT},  {0, 2, FULL_SAVE, FULL_SAVE},
                                 {2, 1, INCREMENT, FULL_SAVE},  {2, 1, COMPACTION, INCREMENT},
                                 {2, 2, COMPACTION, COMPACTION}};
    size_t count = strcmp(name, FOLDER) != 0 ? 2 : soaking() ? COUNT_OF(plots) : 3;
    for (size_t i = 0; i < count; i++) {
        int syncs = 0;
        while (check_mishap(name, plots[i], kind, syncs))
            syncs++;
        AT_LEAST(syncs, 2);
    }
}

TEST(save_after_one_whose_sync_has_failed) {
    check_mishap_at_each_sync(*state, SYNC_FAILS);
}

TEST(save_after_one_that_was_killed_before_a_sync) {
    check_mishap_at_each_sync(*state, KILLED_AT_SYNC);
}

TEST(sync_that_is_interrupted_is_made_again) {
    bool struck = true;
    for (int syncs = 0; struck; syncs++) {
        story s = begin_story(*state, 1);
        plan_mishap(SYNC_IS_INTERRUPTED, syncs);
        step(&s, FULL_SAVE);
        struck = end_mishap();
        assert_true(struck || syncs > 2);
        s.first_point = s.j->count - 1;
        check_decisive_points(&s);
    }
}

TEST(save_after_one_whose_rename_was_done_and_yet_reported_failure) {
    assert_true(check_mishap(*state, (plot){1, 1, FULL_SAVE, INCREMENT}, RENAME_SEEMS_TO_FAIL, 0));
}

/* The threads engine writes in the background, and yet through the C library. */
static int open_contexts(void **state) {
    (void)state;
    saving = open_context_with((setup){.host = 8 * MIB, .engine = "threads", .threads = 2});
    recovering = open_context_with((setup){.host = 8 * MIB, .engine = "blocking", .threads = 1});
    random_source.state = chosen_seed();
    return 0;
}

static int close_contexts(void **state) {
    (void)state;
    close_context(saving);
    close_context(recovering);
    return 0;
}

static int end_test(void **state) {
    if (trial[0] != '\0')
        print_error("The power failed %s.\n", trial);
    trial[0] = '\0';
    end_mishap();
    stop_journal();
    return leave_scratch(state);
}

#define WITH(test, name) \
    { #test " (" name ")", test, enter_scratch, end_test, name }
#define WITH_EVERY_FORMAT(test) \
    WITH(test, FOLDER), WITH(test, SINGLE_FILE), WITH(test, MINDSPORE_FILE)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_EVERY_FORMAT(first_save_into_folders_that_it_makes),
        WITH_EVERY_FORMAT(first_save_into_folders_that_the_caller_has_just_made),
        WITH_EVERY_FORMAT(full_save_over_an_older_checkpoint),
        WITH(increment, FOLDER),
        WITH(compaction, FOLDER),
        WITH(saves_by_several_ranks, FOLDER),
        WITH_EVERY_FORMAT(conversion_from_elsewhere_and_in_place),
        WITH_EVERY_FORMAT(save_after_one_whose_sync_has_failed),
        WITH_EVERY_FORMAT(save_after_one_that_was_killed_before_a_sync),
        WITH(sync_that_is_interrupted_is_made_again, FOLDER),
        WITH_EVERY_FORMAT(save_after_one_whose_rename_was_done_and_yet_reported_failure),
    };
    int failures = cmocka_run_group_tests(tests, open_contexts, close_contexts);
    printf("seed %" PRIu64 ": %zu crash states of %zu stories, and %zu saves from them\n",
           chosen_seed(), total.states, total.stories, total.next_saves);
    return failures;
}
