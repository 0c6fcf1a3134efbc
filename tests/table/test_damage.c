/* Damage to the swap file gives an error and never a wrong row.
 *
 * The tests reach their own swap file through /proc/self/fd, and find a record by searching for its
 * values. They assume only that its key and checksum lie next to those. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/delivery.h"
#include "support/process.h"

enum {
    DIM = 128,
    ROW_BYTES = DIM * sizeof(float),
    ROWS = 5000,
    VICTIM = 1500,
    BATCH = 250,
};

typedef struct site {
    folder scratch;
    sw_context *context;
    known t;
    int file;
} site;

static site open_site(uint64_t disk) {
    site s = {.scratch = make_folder()};
    /* Blocking writes are over when the call returns, so none can undo the damage. */
    s.context = open_context_with(
        (setup){.host = TINY, .disk = disk, .engine = "blocking", .folder = s.scratch.path});
    s.t = open_known(s.context, DIM);
    s.file = open_swap_file(&s.scratch);
    put_range(s.t, 0, ROWS, 0);
    return s;
}

static void close_site(site *s) {
    close(s->file);
    sw_table_close(s->t.table);
    close_context(s->context);
    remove_folder(&s->scratch);
}

/* The offset of the first copy of `bytes` in the file, or -1. */
static off_t find_bytes(const site *s, const void *bytes, size_t size) {
    struct stat info;
    assert_int_equal(fstat(s->file, &info), 0);
    char *contents = NEW(char, (size_t)info.st_size);
    assert_int_equal(pread(s->file, contents, (size_t)info.st_size, 0), info.st_size);
    const char *found = memmem(contents, (size_t)info.st_size, bytes, size);
    off_t offset = found ? found - contents : -1;
    free(contents);
    return offset;
}

static off_t find_values(const site *s, size_t number) {
    float row[DIM];
    make_row(key_at(number), 0, DIM, row);
    off_t offset = find_bytes(s, row, sizeof row);
    assert_true(offset >= 0);
    return offset;
}

static off_t find_key(const site *s, size_t number) {
    off_t offset = find_bytes(s, &(int64_t){key_at(number)}, sizeof(int64_t));
    assert_true(offset >= 0);
    return offset;
}

static void overwrite(const site *s, off_t offset, const void *bytes, size_t size) {
    assert_int_equal(pwrite(s->file, bytes, size, offset), size);
}

static void flip(const site *s, off_t offset) {
    unsigned char byte;
    assert_int_equal(pread(s->file, &byte, 1, offset), 1);
    byte ^= 0x10;
    overwrite(s, offset, &byte, 1);
}

/* Reads a stretch of rows. Gives the first that fails with `status`, or SIZE_MAX, after checking
 * that all the others are right and that no more than `most` fail. */
static size_t find_unreadable(const site *s, size_t first, size_t count, size_t most) {
    size_t found = SIZE_MAX;
    size_t failures = 0;
    for (size_t number = first; number < first + count; number++) {
        int version;
        sw_status status = read_versions(s->t, &(int64_t){key_at(number)}, 1, &version);
        if (status == SW_OK) {
            assert_int_equal(version, 0);
            continue;
        }
        FAILS(status, SW_ERROR_CORRUPT, "checksum");
        found = smaller(found, number);
        failures++;
    }
    AT_MOST(failures, most);
    return found;
}

static void expect_key_named(int64_t key) {
    char text[32];
    (void)snprintf(text, sizeof text, "%lld", (long long)key);
    expect_message(text);
}

static void expect_damaged(const site *s, size_t number) {
    int64_t key = key_at(number);
    float row[DIM];
    bool applied = true;
    OK(sw_table_prefetch(s->t.table, &key, 1));
    FAILS(sw_table_get(s->t.table, &key, 1, true, row), SW_ERROR_CORRUPT, "erase");
    FAILS(sw_table_pool(s->t.table, &key, 1, &(int64_t){0}, 1, SW_POOL_SUM, NULL, false, row),
          SW_ERROR_CORRUPT, "checksum");
    FAILS(bump_keys(s->t, &key, 1, &applied), SW_ERROR_CORRUPT, "checksum");
    assert_false(applied);
    FAILS(sw_table_digest(s->t.table, &(uint64_t){0}), SW_ERROR_CORRUPT, "checksum");
    FAILS(sw_table_get(s->t.table, &key, 1, false, row), SW_ERROR_CORRUPT, "checksum");
    expect_key_named(key);
    assert_true(has_row(s->t.table, key));
}

static void expect_only_damaged_until_erased(const site *s, size_t number, uint64_t digest) {
    expect_damaged(s, number);
    expect_range(s->t, 0, number, 0);
    expect_range(s->t, number + 1, ROWS - number - 1, 0);
    erase_range(s->t, number, 1);
    expect_range(s->t, number, 1, NO_VERSION);
    put_range(s->t, number, 1, 0);
    assert_int_equal(digest_of(s->t.table), digest);
}

/* Random rewrites leave live rows everywhere, so the cleaner has to pass through the whole log. */
static void rewrite_all_but(const site *s, size_t spared) {
    rng random = {1};
    for (int round = 0; round < 6 * ROWS / BATCH; round++) {
        int64_t keys[BATCH];
        for (size_t i = 0; i < BATCH; i++)
            keys[i] = key_at((spared + 1 + random_below(&random, ROWS - 1)) % ROWS);
        OK(put_keys(s->t, keys, BATCH, 0, NULL));
    }
}

typedef off_t finder(const site *s, size_t number);

static off_t find_last_value_byte(const site *s, size_t number) {
    return find_values(s, number) + ROW_BYTES - 1;
}

/* The byte just past the key and the values, or just between them. */
static off_t find_checksum(const site *s, size_t number) {
    off_t key = find_key(s, number);
    off_t values = find_values(s, number);
    off_t first_end = key < values ? key + (off_t)sizeof(int64_t) : values + ROW_BYTES;
    off_t second = key < values ? values : key;
    if (first_end < second)
        return first_end;
    return key < values ? values + ROW_BYTES : key + (off_t)sizeof(int64_t);
}

static void flip_and_check(finder *find, bool then_clean) {
    site s = open_site(4 * MIB);
    uint64_t digest = digest_of(s.t.table);
    off_t offset = find(&s, VICTIM);
    off_t values = find_values(&s, VICTIM);
    flip(&s, offset);
    if (then_clean) {
        char before[ROW_BYTES];
        char after[ROW_BYTES];
        assert_int_equal(pread(s.file, before, ROW_BYTES, values), ROW_BYTES);
        rewrite_all_but(&s, VICTIM);
        assert_int_equal(pread(s.file, after, ROW_BYTES, values), ROW_BYTES);
        assert_memory_not_equal(before, after, ROW_BYTES);
    }
    expect_only_damaged_until_erased(&s, VICTIM, digest);
    close_site(&s);
}

TEST(flipped_value_is_reported_until_the_key_is_erased) {
    flip_and_check(find_values, false);
    flip_and_check(find_last_value_byte, false);
}

TEST(flipped_key_is_reported_until_the_key_is_erased) {
    flip_and_check(find_key, false);
}

TEST(flipped_checksum_is_reported_until_the_key_is_erased) {
    flip_and_check(find_checksum, false);
}

TEST(damage_is_still_reported_after_the_cleaner_has_passed) {
    flip_and_check(find_values, true);
    flip_and_check(find_key, true);
    flip_and_check(find_checksum, true);
}

TEST(update_that_meets_a_damaged_row_tells_which_keys_it_applied) {
    site s = open_site(GIB);
    flip(&s, find_values(&s, VICTIM));
    int64_t *keys = keys_from(0, ROWS);
    bool applied[ROWS];
    FAILS(bump_keys(s.t, keys, ROWS, applied), SW_ERROR_CORRUPT, "checksum");
    assert_false(applied[VICTIM]);
    int versions[ROWS];
    erase_range(s.t, VICTIM, 1);
    OK(read_versions(s.t, keys, ROWS, versions));
    for (size_t i = 0; i < ROWS; i++)
        assert_int_equal(versions[i], i == VICTIM ? NO_VERSION : applied[i]);
    free(keys);
    close_site(&s);
}

static void expect_export_stops_at_victim(delivery *d) {
    FAILS(take_until_failure(d, BATCH), SW_ERROR_CORRUPT, "checksum");
    FAILS(try_slice(d, BATCH), SW_ERROR_CORRUPT, "erase");
    expect_key_named(key_at(VICTIM));
    assert_int_equal(d->statuses[VICTIM], NOT_GIVEN);
    FAILS(sw_export_finish(d->opened), SW_ERROR_STATE, "");
}

TEST(export_stops_at_a_damaged_row_until_the_key_is_erased) {
    finder *const finders[] = {find_values, find_key, find_checksum};
    for (size_t i = 0; i < 2 * COUNT_OF(finders); i++) {
        site s = open_site(GIB);
        flip(&s, finders[i / 2](&s, VICTIM));
        delivery d = open_delivery(s.t, i % 2 ? FULL : INCREMENT, ROWS);
        expect_export_stops_at_victim(&d);
        erase_range(s.t, VICTIM, 1);
        take_rest(&d);
        expect_given(&d, MODIFIED(0, VICTIM, 0));
        expect_given(&d, MODIFIED(VICTIM + 1, ROWS - VICTIM - 1, 0));
        finish_delivery(&d);
        EXPECT_EXPORT(s.t, INCREMENT, ERASED(VICTIM, 1));
        close_site(&s);
    }
}

TEST(damaged_row_does_not_stop_an_increment_that_it_is_not_in) {
    site s = open_site(GIB);
    reset_statuses(s.t.table);
    flip(&s, find_values(&s, VICTIM));
    bump_range(s.t, 0, VICTIM);
    EXPECT_EXPORT(s.t, INCREMENT, MODIFIED(0, VICTIM, 1));
    close_site(&s);
}

TEST(sound_record_of_another_key_is_not_taken_for_the_row) {
    site s = open_site(GIB);
    off_t places[2];
    for (size_t i = 0; i < 2; i++)
        places[i] =
            (off_t)smaller((size_t)find_key(&s, VICTIM + i), (size_t)find_values(&s, VICTIM + i));
    char record[ROW_BYTES + sizeof(int64_t) + sizeof(uint32_t)];
    assert_int_equal(pread(s.file, record, sizeof record, places[1]), sizeof record);
    overwrite(&s, places[0], record, sizeof record);
    assert_int_equal(find_unreadable(&s, VICTIM - 50, 100, 1), VICTIM);
    close_site(&s);
}

TEST(zeroed_stretch_costs_only_the_rows_in_it) {
    static const char zeros[4096];
    site s = open_site(GIB);
    overwrite(&s, find_values(&s, VICTIM) / 4096 * 4096, zeros, sizeof zeros);
    assert_int_not_equal(find_unreadable(&s, 0, ROWS, sizeof zeros / ROW_BYTES + 1), SIZE_MAX);
    close_site(&s);
}

TEST(truncated_log_gives_errors_and_no_wrong_row) {
    site s = open_site(GIB);
    assert_int_equal(ftruncate(s.file, find_values(&s, VICTIM) + 100), 0);
    sw_status status = sw_table_digest(s.t.table, &(uint64_t){0});
    assert_true(status == SW_ERROR_IO || status == SW_ERROR_CORRUPT);
    size_t lost = 0;
    for (size_t number = 0; number < ROWS; number++) {
        int version;
        status = read_versions(s.t, &(int64_t){key_at(number)}, 1, &version);
        if (status == SW_OK) {
            assert_int_equal(version, 0);
            assert_int_not_equal(number, VICTIM);
            continue;
        }
        assert_true(status == SW_ERROR_IO || status == SW_ERROR_CORRUPT);
        expect_message(s.scratch.path);
        erase_range(s.t, number, 1);
        lost++;
    }
    assert_in_range(lost, 1, ROWS - 100);
    put_range(s.t, 0, ROWS, 1);
    expect_range(s.t, 0, ROWS, 1);
    close_site(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flipped_value_is_reported_until_the_key_is_erased),
        cmocka_unit_test(flipped_key_is_reported_until_the_key_is_erased),
        cmocka_unit_test(flipped_checksum_is_reported_until_the_key_is_erased),
        cmocka_unit_test(damage_is_still_reported_after_the_cleaner_has_passed),
        cmocka_unit_test(update_that_meets_a_damaged_row_tells_which_keys_it_applied),
        cmocka_unit_test(sound_record_of_another_key_is_not_taken_for_the_row),
        cmocka_unit_test(zeroed_stretch_costs_only_the_rows_in_it),
        cmocka_unit_test(truncated_log_gives_errors_and_no_wrong_row),
        cmocka_unit_test(export_stops_at_a_damaged_row_until_the_key_is_erased),
        cmocka_unit_test(damaged_row_does_not_stop_an_increment_that_it_is_not_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
