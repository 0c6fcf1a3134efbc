/* A disk that fills up, fails or gives other bytes causes a clear error and never wrong data, and
 * work goes on afterwards. The linker sends the library's file calls through the wrappers below. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/os_file.h"
#include "support/trainee.h"
#include "table/support/fault.h"
#include "table/support/known.h"
#include "table/support/process.h"

#define BYTES (2 * TINY)

static fault allocating = {.error = ENOSPC};
static fault writing = {.error = ENOSPC};
static fault reading = {.error = EIO};
static fault refusing_direct = {.error = EINVAL};
static atomic_int last_written; /* A descriptor. */

WRAPPED(sw_os_file_allocate);
WRAPPED(sw_os_file_write);
WRAPPED(sw_os_file_read);

int __wrap_sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size) {
    struct stat file;
    bool is_swap = fstat(descriptor, &file) == 0 && file.st_nlink == 0;
    return is_swap && strikes(&allocating) ? allocating.error
                                           : __real_sw_os_file_allocate(descriptor, offset, size);
}

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    last_written = descriptor;
    if (strikes(&refusing_direct))
        return -refusing_direct.error;
    bool fails = strikes(&writing);
    /* A write that fails has spoilt the old copy. */
    int64_t written = __real_sw_os_file_write(descriptor, buffer, fails ? 4096 : size, offset);
    return fails ? -writing.error : written;
}

int64_t __wrap_sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset) {
    if (!strikes(&reading))
        return __real_sw_os_file_read(descriptor, buffer, size, offset);
    memset(buffer, 0x5a, size);
    return -reading.error;
}

/* These two make the calls that are wrapped. */
static const char *const engines[] = {"threads", "blocking"};

static sw_context *open_tiny(const char *engine) {
    return open_context_with((setup){.host = TINY, .disk = GIB, .engine = engine});
}

static sw_tensor *open_stored(sw_context *context, uint64_t pattern) {
    sw_tensor *tensor = open_tensor(context, BYTES, SW_ROLE_OTHER, pattern);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    return tensor;
}

static sw_status read_whole(sw_tensor *tensor, uint64_t pattern) {
    bool right = false;
    sw_status status = read_pattern(tensor, 0, BYTES, pattern, &right);
    return status == SW_OK && !right ? SW_ERROR_STATE : status;
}

/* A full disk */

static void expect_old_or_new(sw_tensor *tensor, uint64_t old, uint64_t fresh) {
    char *data = allocate(BYTES);
    OK(sw_tensor_read(tensor, 0, BYTES, data));
    for (uint64_t at = 0; at < BYTES; at += CHUNK)
        assert_true(is_pattern(old, at, CHUNK, data + at) ||
                    is_pattern(fresh, at, CHUNK, data + at));
    free(data);
}

static void *read_beside_others(void *tensor) {
    return read_whole(tensor, 1) == SW_OK ? tensor : NULL;
}

static void expect_reads_side_by_side(sw_tensor *tensor) {
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_beside_others, tensor), 0);
    size_t right = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        right += result != NULL;
    }
    assert_int_equal(right, COUNT_OF(threads));
}

static void survive_full_disk(const char *engine, fault *cause, uint64_t old) {
    sw_context *context = open_tiny(engine);
    sw_tensor *stored = open_stored(context, 1);
    sw_tensor *growing = open_stored(context, old);
    arm(cause, 3, FOREVER);
    FAILS(write_pattern(growing, 0, BYTES, 3), SW_ERROR_IO, "free some space");
    assert_int_equal(sw_last_errno(), ENOSPC);
    FAILS(sw_tensor_offload(growing, SW_TIER_DISK), SW_ERROR_IO, "free some space");
    FAILS(use_range(stored, 0, 4 * CHUNK, SW_ACCESS_OVERWRITE), SW_ERROR_IO, "free some space");
    sw_table_options options = known_options(8);
    sw_table *table;
    FAILS(sw_table_create(context, &options, &table), SW_ERROR_IO, "free some space");
    OK(sw_context_step(context));
    OK(sw_tensor_prefetch(stored, 0, BYTES));
    expect_reads_side_by_side(stored);
    expect_old_or_new(growing, old, 3);

    heal(cause);
    OK(sw_tensor_offload(growing, SW_TIER_DISK));
    expect_old_or_new(growing, old, 3);
    fill_tensor(growing, 4);
    expect_tensor(stored, 1);
    expect_tensor(growing, 4);
    sw_tensor_close(growing);
    sw_tensor_close(stored);
    assert_int_equal(context_stats(context).disk_bytes, 0);
    close_context(context);
}

TEST(disk_full_at_a_claim_keeps_reads_working_and_work_resumes) {
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        survive_full_disk(engines[i], &allocating, 0);
}

TEST(disk_full_at_a_write_keeps_reads_working_and_work_resumes) {
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        survive_full_disk(engines[i], &writing, 2);
}

TEST(closing_a_tensor_that_cannot_be_written_makes_room) {
    sw_context *context = open_tiny("threads");
    sw_tensor *stored = open_stored(context, 1);
    sw_tensor *growing = open_tensor(context, BYTES, SW_ROLE_OTHER, 0);
    arm(&allocating, 0, FOREVER);
    FAILS(write_pattern(growing, 0, BYTES, 3), SW_ERROR_IO, "");
    sw_tensor_close(growing);
    OK(use_range(stored, 0, 8 * CHUNK, SW_ACCESS_READ));
    heal(&allocating);
    sw_tensor_close(stored);
    close_context(context);
}

/* Rows could have the memory if the tensors could be written. */
TEST(tables_that_need_the_memory_of_tensors_blame_the_full_disk_and_no_budget) {
    sw_context *context = open_context_with((setup){.host = 2 * MIB, .disk = GIB});
    known t = open_known(context, 8);
    sw_tensor *tensor = open_tensor(context, 5 * MIB / 4, SW_ROLE_OTHER, 1);
    arm(&allocating, 0, FOREVER);
    FAILS(sw_table_hold_bytes(t.table, MIB / 2), SW_ERROR_IO, "free some space");
    put_until(t, 0, 1000, SW_ERROR_IO);
    expect_message("free some space");
    heal(&allocating);
    OK(sw_table_hold_bytes(t.table, MIB / 2));
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    sw_table_close(t.table);
    close_context(context);
}

/* Tries one thing after another on a full disk, until the reads are over. */
typedef struct rival {
    sw_status (*attempt)(struct rival *self, uint64_t offset);
    sw_context *context;
    sw_tensor *stored;
    sw_table *table;
    atomic_bool stops;
} rival;

static sw_status write_the_same(rival *self, uint64_t offset) {
    return write_pattern(self->stored, offset, 100, 1);
}

static sw_status acquire_for_a_change(rival *self, uint64_t offset) {
    return use_range(self->stored, offset, 100, SW_ACCESS_WRITE);
}

static sw_status acquire_for_good(rival *self, uint64_t offset) {
    void *data;
    SW_TRY(sw_tensor_acquire(self->stored, offset, 100, SW_ACCESS_READ, &data));
    while (!self->stops)
        usleep(100);
    return sw_tensor_release(self->stored, offset, 100);
}

static sw_status ask_for_memory(rival *self, uint64_t offset) {
    (void)offset;
    return sw_table_hold_bytes(self->table, MIB / 2);
}

static void *contend(void *argument) {
    rival *self = argument;
    while (!self->stops) {
        sw_status status = self->attempt(self, CHUNK);
        if (status != SW_OK && status != SW_ERROR_IO)
            return self;
    }
    return NULL;
}

static void read_beside(sw_status (*attempt)(rival *, uint64_t)) {
    rival other = {.attempt = attempt};
    other.context = open_context_with((setup){.host = 2 * MIB, .disk = GIB, .engine = "threads"});
    other.table = open_known(other.context, 8).table;
    other.stored = open_stored(other.context, 1);
    sw_tensor *growing = open_tensor(other.context, 4 * MIB, SW_ROLE_OTHER, 0);
    arm(&allocating, 0, FOREVER);
    arm(&writing, 0, FOREVER);
    FAILS(write_pattern(growing, 0, 4 * MIB, 3), SW_ERROR_IO, "free some space");

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, contend, &other), 0);
    sw_status status = SW_OK;
    bool right = true;
    for (int i = 0; i < 40 && status == SW_OK && right; i++)
        status = read_pattern(other.stored, 0, 4 * CHUNK, 1, &right);
    other.stops = true;
    void *other_failure;
    pthread_join(thread, &other_failure);
    heal(&allocating);
    heal(&writing);
    OK(status);
    assert_true(right);
    assert_null(other_failure);

    OK(attempt(&other, CHUNK));
    expect_tensor(other.stored, 1);
    sw_tensor_close(growing);
    sw_tensor_close(other.stored);
    sw_table_close(other.table);
    close_context(other.context);
}

TEST(no_write_takes_the_memory_that_is_kept_for_reading) {
    read_beside(write_the_same);
    read_beside(acquire_for_a_change);
}

TEST(no_acquired_range_takes_the_memory_that_is_kept_for_reading) {
    read_beside(acquire_for_good);
}

TEST(reads_go_on_while_tables_ask_for_memory_in_vain) {
    read_beside(ask_for_memory);
}

typedef struct peek {
    sw_tensor *tensor;
    size_t refusals;
} peek;

static bool read_meanwhile(void *user, uint64_t done, uint64_t total) {
    peek *p = user;
    sw_status status = read_whole(p->tensor, 1);
    if (status != SW_OK)
        FAILS(status, SW_ERROR_IO, "free some space");
    p->refusals += status != SW_OK;
    return done <= total;
}

/* The save has the one chunk that is kept for reading, so the callback could wait for ever. */
static void read_from_a_callback_with_the_disk_full(void) {
    folder made = make_folder();
    sw_context *context = open_tiny("threads");
    sw_tensor *saved = open_stored(context, 2);
    sw_tensor *growing = open_tensor(context, BYTES, SW_ROLE_OTHER, 0);
    peek p = {open_stored(context, 1), 0};
    arm(&allocating, 0, FOREVER);
    FAILS(write_pattern(growing, 0, BYTES, 3), SW_ERROR_IO, "free some space");

    sw_save_options options = {.size = sizeof options, .progress = read_meanwhile, .user = &p};
    sw_saver *saver;
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_add_tensor(saver, "t", saved));
    OK(sw_saver_write(saver, made.path, &options));
    AT_LEAST(p.refusals, 1);
    OK(read_whole(p.tensor, 1));
    remove_folder_and_files(&made);
}

TEST(a_read_from_a_progress_callback_fails_rather_than_wait_for_the_save) {
    run_in_child(read_from_a_callback_with_the_disk_full);
}

/* Reads that go wrong */

TEST(failed_read_shows_where_the_bytes_are_used) {
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        sw_context *context = open_tiny(engines[i]);
        sw_tensor *tensor = open_stored(context, 1);
        arm(&reading, 0, FOREVER);
        OK(sw_tensor_prefetch(tensor, 0, BYTES));
        FAILS(read_whole(tensor, 1), SW_ERROR_IO, "check the disk");
        assert_int_equal(sw_last_errno(), EIO);
        FAILS(use_range(tensor, 1, 4 * CHUNK, SW_ACCESS_OVERWRITE), SW_ERROR_IO, "cannot read");
        FAILS(write_pattern(tensor, 5, 5, 2), SW_ERROR_IO, "cannot read");
        heal(&reading);
        expect_tensor(tensor, 1);
        sw_tensor_close(tensor);
        close_context(context);
    }
}

static void flip_a_bit(int file) {
    char byte = 0;
    assert_int_equal(pread(file, &byte, 1, 3 * CHUNK + 12345), 1);
    byte ^= 4;
    assert_int_equal(pwrite(file, &byte, 1, 3 * CHUNK + 12345), 1);
}

static void cut_a_chunk(int file) {
    assert_int_equal(ftruncate(file, BYTES - CHUNK), 0);
}

static void survive_damage(void (*damage)(int file), sw_status status, const char *words) {
    sw_context *context = open_tiny("threads");
    sw_tensor *tensor = open_stored(context, 1);
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", last_written);
    int file = open(link, O_RDWR);
    assert_true(file >= 0);
    damage(file);
    close(file);

    FAILS(read_whole(tensor, 1), status, words);
    size_t lost = 0;
    for (uint64_t at = 0; at < BYTES; at += CHUNK) {
        bool right = false;
        if (read_pattern(tensor, at, CHUNK, 1, &right) == SW_OK) {
            assert_true(right);
            continue;
        }
        FAILS(use_range(tensor, at, 1, SW_ACCESS_READ), status, words);
        OK(write_pattern(tensor, at, CHUNK, 1));
        lost++;
    }
    assert_int_equal(lost, 1);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    close_context(context);
}

TEST(flipped_bit_costs_one_chunk_until_it_is_written_anew) {
    survive_damage(flip_a_bit, SW_ERROR_CORRUPT, "damaged");
}

TEST(truncated_file_costs_what_was_cut) {
    survive_damage(cut_a_chunk, SW_ERROR_IO, "past the end");
}

static void count_warnings(void *count, sw_log_level level, const char *message) {
    *(atomic_int *)count += level == SW_LOG_WARNING && strstr(message, "page cache");
}

TEST(refused_direct_io_falls_back_and_says_so_once) {
    atomic_int warnings = 0;
    sw_settings *settings = make_settings((setup){.host = TINY, .disk = GIB, .engine = "threads"});
    OK(sw_settings_set_logger(settings, count_warnings, &warnings));
    sw_context *context = NULL;
    OK(sw_context_create(settings, &context));
    sw_settings_close(settings);
    if (!context_stats(context).direct_io) {
        close_context(context);
        skip();
    }
    arm(&refusing_direct, 0, 1);
    sw_tensor *tensor = open_stored(context, 1);
    expect_tensor(tensor, 1);
    assert_false(context_stats(context).direct_io);
    assert_int_equal(warnings, 1);
    sw_tensor_close(tensor);
    close_context(context);
}

/* AdamW */

/* The fault, if any, comes in the second step. */
static uint64_t train_through(fault *cause, int delay) {
    sw_context *context = open_tiny("threads");
    sw_adamw_parameter trainees[] = {open_trainee(context, 70001, SW_BFLOAT16, SW_FLOAT32, 1),
                                     open_trainee(context, 70001, SW_FLOAT32, SW_FLOAT16, 2)};
    step_trainees(context, trainees, 2);
    if (cause) {
        arm(cause, delay, FOREVER);
        FAILS(sw_adamw_step(context, trainees, 2), SW_ERROR_IO, "swap file");
        AT_MOST(trainees[1].done, 70000);
        heal(cause);
    }
    step_trainees(context, trainees, 2);
    uint64_t digest = trainee_digest(&trainees[0]) + trainee_digest(&trainees[1]);
    close_trainee(&trainees[0]);
    close_trainee(&trainees[1]);
    close_context(context);
    return digest;
}

TEST(adamw_finishes_a_failed_update_with_the_same_bits) {
    uint64_t digest = train_through(NULL, 0);
    for (int delay = 0; delay < 25; delay += 6) {
        assert_int_equal(train_through(&reading, delay), digest);
        assert_int_equal(train_through(&writing, delay), digest);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(disk_full_at_a_claim_keeps_reads_working_and_work_resumes),
        cmocka_unit_test(disk_full_at_a_write_keeps_reads_working_and_work_resumes),
        cmocka_unit_test(closing_a_tensor_that_cannot_be_written_makes_room),
        cmocka_unit_test(tables_that_need_the_memory_of_tensors_blame_the_full_disk_and_no_budget),
        cmocka_unit_test(no_write_takes_the_memory_that_is_kept_for_reading),
        cmocka_unit_test(no_acquired_range_takes_the_memory_that_is_kept_for_reading),
        cmocka_unit_test(reads_go_on_while_tables_ask_for_memory_in_vain),
        cmocka_unit_test(a_read_from_a_progress_callback_fails_rather_than_wait_for_the_save),
        cmocka_unit_test(failed_read_shows_where_the_bytes_are_used),
        cmocka_unit_test(flipped_bit_costs_one_chunk_until_it_is_written_anew),
        cmocka_unit_test(truncated_file_costs_what_was_cut),
        cmocka_unit_test(refused_direct_io_falls_back_and_says_so_once),
        cmocka_unit_test(adamw_finishes_a_failed_update_with_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
