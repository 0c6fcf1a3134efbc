/* A checkpoint shares its place with other people's files, with readers, with other savers and with
 * what killed ones left behind. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/saving.h"
#include "table/support/process.h"

enum {
    DIM = 32,
    ROWS = 2000,
};

static void expect_version(sw_table *loaded, int version) {
    assert_int_equal(table_stats(loaded).rows, ROWS);
    expect_range((known){loaded, DIM}, 0, ROWS, version);
    sw_table_close(loaded);
}

TEST(other_peoples_files_are_left_alone) {
    const char *const strangers[] = {
        (FOLDER "/notes.txt"),
        (FOLDER "/model.safetensors"),
        (FOLDER "/stepwell-notes.safetensors"),
        (FOLDER "/stepwell-0123456789abcdef-0.safetensors.bak"),
        (FOLDER "/stepwell-0123456789abcdef-x.safetensors"),
        (FOLDER "/stepwell-0123456789abcde-0.safetensors"),
        (FOLDER "/my-stepwell-0123456789abcdef-0.safetensors"),
        (FOLDER "/manifest.json.tmp"),
        (FOLDER "/.stepwell-mine.tmp"),
        (FOLDER "/.hidden"),
        (FOLDER "/inner/stepwell-0123456789abcdef-0.safetensors"),
        (FOLDER "/inner/manifest.json"),
    };
    assert_int_equal(mkdir(FOLDER, 0700) | mkdir(FOLDER "/inner", 0700), 0);
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        write_text(strangers[i], strangers[i]);
    store s = open_store(ROOMY, DIM, ROWS);
    for (int round = 0; round < 3; round++) {
        bump_range(s.t, 0, 10);
        OK(save(s.context, FOLDER, s.t.table, SAVING(.incremental = round == 2)));
    }
    OK(sw_checkpoint_compact(s.context, FOLDER, NULL));
    OK(save(s.context, FOLDER "/" SINGLE_FILE, s.t.table, NULL));
    expect_saved(s.context, FOLDER, s.t.table);
    expect_no_litter(s.context, FOLDER, COUNT_OF(strangers) + 1);
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        expect_text(strangers[i], strangers[i]);
    close_store(s);
}

TEST(somebody_elses_manifest_is_never_overwritten) {
    const char *const manifests[] = {"{\"name\": \"my app\", \"version\": 1}", "[1, 2]", "not JSON",
                                     "{\"format\": \"other\", \"version\": 9, \"objects\": []}"};
    assert_int_equal(mkdir(FOLDER, 0700), 0);
    store s = open_store(ROOMY, DIM, 10);
    OK(save(s.context, SINGLE_FILE, s.t.table, NULL));
    for (size_t i = 0; i < COUNT_OF(manifests); i++) {
        write_text(MANIFEST, manifests[i]);
        uint64_t files = hash_files(".");
        assert_int_not_equal(save(s.context, FOLDER, s.t.table, NULL), SW_OK);
        expect_message("manifest.json");
        assert_int_not_equal(sw_checkpoint_convert(s.context, SINGLE_FILE, FOLDER, NULL), SW_OK);
        FAILS(sw_checkpoint_compact(s.context, FOLDER, NULL), SW_ERROR_CORRUPT, MANIFEST);
        FAILS(verify(s.context, FOLDER), SW_ERROR_CORRUPT, MANIFEST);
        assert_int_equal(hash_files("."), files);
    }
    close_store(s);
}

TEST(file_is_not_replaced_by_a_folder_nor_a_folder_by_a_file) {
    store s = open_store(ROOMY, DIM, 10);
    write_text("notes", "mine");
    assert_int_not_equal(save(s.context, "notes", s.t.table, NULL), SW_OK);
    expect_message("notes");
    assert_int_not_equal(save(s.context, "notes/" SINGLE_FILE, s.t.table, NULL), SW_OK);
    expect_message("notes");
    OK(save(s.context, FOLDER, s.t.table, NULL));
    assert_int_not_equal(
        save(s.context, FOLDER, s.t.table, SAVING(.format = SW_FORMAT_SAFETENSORS)), SW_OK);
    expect_message(FOLDER);
    expect_text("notes", "mine");
    expect_no_litter(s.context, FOLDER, 1);
    close_store(s);
}

static void expect_nothing_saved(sw_context *context, const char *path) {
    sw_table *table = NULL;
    FAILS(try_load(context, path, NULL, &table), SW_ERROR_IO, path);
    assert_int_equal(sw_last_errno(), ENOENT);
    FAILS(verify(context, path), SW_ERROR_IO, path);
    assert_int_equal(sw_last_errno(), ENOENT);
    FAILS(sw_checkpoint_convert(context, path, "copy", NULL), SW_ERROR_IO, path);
    assert_int_equal(sw_last_errno(), ENOENT);
    assert_false(exists("copy"));
}

TEST(place_where_no_save_has_finished_does_not_exist) {
    store s = open_store(ROOMY, DIM, 10);
    expect_nothing_saved(s.context, SINGLE_FILE);
    expect_nothing_saved(s.context, FOLDER);
    FAILS(sw_checkpoint_compact(s.context, FOLDER, NULL), SW_ERROR_IO, FOLDER);
    assert_int_equal(count_entries("."), 0);
    assert_int_equal(mkdir(FOLDER, 0700), 0);
    expect_nothing_saved(s.context, FOLDER);
    close_store(s);
}

TEST(checkpoint_can_be_moved_and_reached_through_a_link) {
    store s = open_store(ROOMY, DIM, ROWS);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    assert_int_equal(rename(FOLDER, "moved"), 0);
    assert_int_equal(symlink("moved", "latest"), 0);
    bump_range(s.t, 0, 10);
    OK(save(s.context, "latest", s.t.table, INCREMENTAL));
    expect_saved(s.context, "moved", s.t.table);
    close_store(s);
}

TEST(file_that_is_replaced_keeps_its_permissions_and_its_owner) {
    store s = open_store(ROOMY, DIM, 10);
    OK(save(s.context, *state, s.t.table, NULL));
    /* Only root can. */
    (void)!chown(*state, 1234, 5678);
    const mode_t modes[] = {0600, 0666, 0440};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct stat before;
        struct stat after;
        assert_int_equal(chmod(*state, modes[i]) | stat(*state, &before), 0);
        OK(save(s.context, *state, s.t.table, NULL));
        assert_int_equal(stat(*state, &after), 0);
        assert_int_not_equal(after.st_ino, before.st_ino);
        assert_int_equal(after.st_mode, S_IFREG | modes[i]);
        assert_int_equal(after.st_uid, before.st_uid);
        assert_int_equal(after.st_gid, before.st_gid);
    }
    close_store(s);
}

TEST(link_to_a_file_is_replaced_and_that_file_is_left_alone) {
    store s = open_store(ROOMY, DIM, 10);
    write_text("blob", "shared with other models");
    assert_int_equal(symlink("blob", *state), 0);
    OK(save(s.context, *state, s.t.table, NULL));
    expect_saved(s.context, *state, s.t.table);
    expect_text("blob", "shared with other models");
    close_store(s);
}

TEST(open_checkpoint_stays_whole_while_later_saves_replace_it) {
    store s = open_store(ROOMY, DIM, ROWS);
    sw_context *reader = open_context(ROOMY, 0);
    sw_checkpoint *opened[3];
    for (size_t version = 0; version < COUNT_OF(opened); version++) {
        OK(save(s.context, *state, s.t.table, NULL));
        put_range(s.t, 0, 10, (int)version);
        OK(save(s.context, *state, s.t.table, INCREMENTAL));
        opened[version] = open_checkpoint(version % 2 ? s.context : reader, *state);
        bump_range(s.t, 0, ROWS);
    }
    if (exists(MANIFEST))
        OK(sw_checkpoint_compact(s.context, FOLDER, NULL));
    OK(save(s.context, *state, s.t.table, NULL));
    for (size_t version = 0; version < COUNT_OF(opened); version++) {
        expect_version(load_named(opened[version], TABLE, NULL), (int)version);
        sw_checkpoint_close(opened[version]);
    }
    OK(save(s.context, *state, s.t.table, NULL));
    expect_no_litter(s.context, *state, 0);
    close_context(reader);
    close_store(s);
}

TEST(open_checkpoint_survives_a_change_of_working_directory) {
    store s = open_store(ROOMY, DIM, ROWS);
    OK(save(s.context, *state, s.t.table, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(s.context, *state);
    assert_int_equal(mkdir("elsewhere", 0700), 0);
    assert_int_equal(chdir("elsewhere"), 0);
    sw_table *loaded = NULL;
    sw_status status = sw_checkpoint_load_table(checkpoint, TABLE, NULL, &loaded);
    assert_int_equal(chdir(".."), 0);
    OK(status);
    expect_version(loaded, 0);
    sw_checkpoint_close(checkpoint);
    close_store(s);
}

TEST(two_hundred_rounds_leave_descriptors_memory_and_disk_level) {
    store s = open_store(4 * MIB, DIM, 100);
    size_t descriptors = 0;
    uint64_t memory = 0;
    for (int round = 0; round < 200; round++) {
        bump_range(s.t, 0, 1);
        OK(save(s.context, *state, s.t.table, SAVING(.incremental = round % 4)));
        sw_table_close(load(s.context, *state));
        expect_no_litter(s.context, *state, 0);
        AT_MOST(list_files(".").bytes, 64 * KIB);
        if (round % 10 == 9)
            remove_tree(*state);
        if (round == 10) {
            descriptors = count_entries("/proc/self/fd");
            memory = context_stats(s.context).host_bytes;
        }
    }
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    AT_MOST(context_stats(s.context).host_bytes, memory);
    close_store(s);
}

/* Saves for ever. Before save n the first rows are at version n, and after it `report` is told. */
static void save_until_killed(const char *path, int report) {
    store s = open_store(TINY, DIM, 4 * ROWS);
    sw_status status = restore(s.context, path, NULL, s.t.table);
    assert_true(status == SW_OK || sw_last_errno() == ENOENT);
    for (;;) {
        bump_range(s.t, 0, 100);
        uint64_t clock = table_stats(s.t.table).clock;
        OK(save(s.context, path, s.t.table, SAVING(.incremental = clock % 3)));
        assert_int_equal(write(report, &clock, sizeof clock), sizeof clock);
    }
}

/* Gives the clock of the last save that the child reported. */
static uint64_t kill_a_saver(const char *path, rng *random) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = start_child();
    if (child == 0)
        save_until_killed(path, ends[1]);
    close(ends[1]);
    uint64_t clock = 0;
    assert_int_equal(read(ends[0], &clock, sizeof clock), sizeof clock);
    usleep((useconds_t)random_below(random, 30000));
    assert_int_equal(kill(child, SIGKILL), 0);
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    while (read(ends[0], &clock, sizeof clock) > 0)
        continue;
    close(ends[0]);
    return clock;
}

TEST(saver_that_is_killed_leaves_the_old_or_the_new_and_the_next_save_tidies_up) {
    store s = open_store(ROOMY, DIM, 4 * ROWS);
    rng random = {chosen_seed()};
    for (int round = 0; round < 25; round++) {
        uint64_t reported = kill_a_saver(*state, &random);
        OK(verify(s.context, *state));
        summary saved = saved_summary(s.context, *state);
        assert_in_range(saved.clock, reported, reported + 1);
        while (table_stats(s.t.table).clock < saved.clock)
            bump_range(s.t, 0, 100);
        expect_summary(saved, summary_of(s.t.table));
    }
    OK(save(s.context, *state, s.t.table, NULL));
    expect_no_litter(s.context, *state, 0);
    close_store(s);
}

static void limit_file_size(rlim_t bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

TEST(file_size_limit_fails_the_save_and_keeps_the_old_checkpoint) {
    const rlim_t limits[] = {0, 100, 4096, 5000, 20001};
    store s = open_store(ROOMY, DIM, ROWS);
    OK(save(s.context, *state, s.t.table, NULL));
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        uint64_t files = hash_files(".");
        bump_range(s.t, 0, 200);
        erase_range(s.t, 300 + i, 1);
        limit_file_size(limits[i]);
        sw_status status = save(s.context, *state, s.t.table, SAVING(.incremental = i % 2));
        limit_file_size(RLIM_INFINITY);
        FAILS(status, SW_ERROR_IO, strerror(EFBIG));
        assert_int_equal(sw_last_errno(), EFBIG);
        assert_int_equal(hash_files("."), files);
        OK(save(s.context, *state, s.t.table, INCREMENTAL));
        expect_saved(s.context, *state, s.t.table);
    }
    close_store(s);
}

/* Files share marks, so one save's in 65,536 would stay with the reader's. */
TEST(open_checkpoint_keeps_only_its_own_files) {
    store s = open_store(ROOMY, DIM, ROWS);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    sw_checkpoint *opened = open_checkpoint(s.context, FOLDER);
    for (int round = 0; round < 6; round++)
        OK(save(s.context, FOLDER, s.t.table, NULL));
    assert_in_range(list_files(FOLDER).count, 3, 4);
    expect_version(load_named(opened, TABLE, NULL), 0);
    sw_checkpoint_close(opened);
    close_store(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(other_peoples_files_are_left_alone),
        IN_FOLDER(somebody_elses_manifest_is_never_overwritten),
        IN_FOLDER(file_is_not_replaced_by_a_folder_nor_a_folder_by_a_file),
        IN_FOLDER(place_where_no_save_has_finished_does_not_exist),
        IN_FOLDER(checkpoint_can_be_moved_and_reached_through_a_link),
        AT_PATH(file_that_is_replaced_keeps_its_permissions_and_its_owner, SINGLE_FILE),
        AT_PATH(file_that_is_replaced_keeps_its_permissions_and_its_owner, MINDSPORE_FILE),
        AT_PATH(link_to_a_file_is_replaced_and_that_file_is_left_alone, SINGLE_FILE),
        IN_BOTH_FORMATS(open_checkpoint_stays_whole_while_later_saves_replace_it),
        IN_BOTH_FORMATS(open_checkpoint_survives_a_change_of_working_directory),
        IN_BOTH_FORMATS(two_hundred_rounds_leave_descriptors_memory_and_disk_level),
        IN_BOTH_FORMATS(saver_that_is_killed_leaves_the_old_or_the_new_and_the_next_save_tidies_up),
        IN_BOTH_FORMATS(file_size_limit_fails_the_save_and_keeps_the_old_checkpoint),
        IN_FOLDER(open_checkpoint_keeps_only_its_own_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
