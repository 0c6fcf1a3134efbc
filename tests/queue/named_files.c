/* Named files: any length, any file system, and failures that name them. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_file.h"
#include "conformance.h"
#include "plain.h"

WRAPPED(sw_os_file_sync);
WRAPPED(sw_os_file_bypass_page_cache);

static int next_sync_error;
static size_t syncs;
static bool refusing_direct;

int __wrap_sw_os_file_sync(int open_descriptor) {
    int error = next_sync_error;
    next_sync_error = 0;
    syncs++;
    return error ? error : __real_sw_os_file_sync(open_descriptor);
}

int __wrap_sw_os_file_bypass_page_cache(int open_descriptor) {
    return refusing_direct ? EINVAL : __real_sw_os_file_bypass_page_cache(open_descriptor);
}

static void close_file(void) {
    sw_file_close(file);
    file = NULL;
}

static const char *create(const char *name) {
    const char *path = path_of(name);
    close_file();
    assert_ok(sw_file_create_new(path, &file));
    return path;
}

static const char *open_with_length(size_t length) {
    const char *path = path_of("given");
    fill(outgoing, 0, sw_round_up(length, PAGE));
    write_plainly(path, outgoing, length);
    close_file();
    uint64_t bytes;
    assert_ok(sw_file_open(path, &file, &bytes));
    assert_int_equal(bytes, length);
    return path;
}

static void assert_any_length_is_read(void) {
    size_t lengths[] = {1, 511, 512, 513, PAGE - 1, PAGE, PAGE + 1, BLOCK + 512, 3 * BLOCK + 77};
    for (size_t i = 0; i < SW_COUNT_OF(lengths); i++) {
        open_with_length(lengths[i]);
        memset(incoming, 0, lengths[i]);
        assert_ok(transfer(SW_FILE_READ, incoming, 0, sw_round_up(lengths[i], PAGE)));
        assert_memory_equal(incoming, outgoing, lengths[i]);
    }
    assert_int_equal(warning_count, 0);
}

static void a_file_of_any_length_is_read_directly_to_its_last_byte(void **state) {
    (void)state;
    assert_any_length_is_read();
    skip_unless_on_a_plain_disk();
    assert_true(sw_file_is_direct(file));
    assert_int_equal(fcntl(spy_last_descriptor(), F_GETFL) & (O_DIRECT | O_NONBLOCK), O_DIRECT);
}

static int refuse_every_direct_transfer(sw_file_direction direction, sw_file_span *request) {
    (void)direction;
    (void)request;
    return fcntl(spy_last_descriptor(), F_GETFL) & O_DIRECT ? EINVAL : 0;
}

static void a_refusal_of_direct_io_early_or_late_passes_quietly(void **state) {
    (void)state;
    refusing_direct = true;
    assert_any_length_is_read();
    refusing_direct = false;
    assert_false(sw_file_is_direct(file));

    spy_on((spy_plan){.fault = refuse_every_direct_transfer});
    assert_any_length_is_read();
    assert_false(sw_file_is_direct(file));
}

static void a_file_that_ends_early_is_corrupt(void **state) {
    (void)state;
    const char *path = open_with_length(PAGE + 700);
    assert_corrupt(transfer(SW_FILE_READ, incoming, 2 * PAGE, PAGE), path, "truncated");
    off_t cuts[] = {PAGE + 699, PAGE + 512, PAGE, 100, 0};
    for (size_t i = 0; i < SW_COUNT_OF(cuts); i++) {
        assert_int_equal(truncate(path, cuts[i]), 0);
        assert_corrupt(transfer(SW_FILE_READ, incoming, 0, 2 * PAGE), path, "truncated");
    }
}

static void only_a_regular_file_is_opened(void **state) {
    (void)state;
    sw_file *other;
    uint64_t bytes;
    const char *path = path_of("pipe");
    assert_io_error(sw_file_open(path, &other, &bytes), ENOENT, path);
    assert_int_equal(mkfifo(path, 0600), 0);
    assert_corrupt(sw_file_open(path, &other, &bytes), path, "a pipe, socket or device");
    assert_corrupt(sw_file_open(folder, &other, &bytes), folder, "a folder");
}

static void a_new_file_follows_the_umask_and_keeps_its_bytes_when_closed(void **state) {
    (void)state;
    mode_t mask = umask(027);
    const char *path = create("new");
    umask(mask);
    assert_true(fcntl(spy_last_descriptor(), F_GETFD) & FD_CLOEXEC);
    assert_ok(store(0, BLOCK));
    syncs = 0;
    assert_ok(sw_file_finish(file, BLOCK - 5));
    assert_int_equal(syncs, 1);
    close_file();

    sw_file *other;
    assert_io_error(sw_file_create_new(path, &other), EEXIST, path);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
    assert_int_equal(read_plainly(path, incoming), BLOCK - 5);
    assert_memory_equal(incoming, outgoing, BLOCK - 5);
}

static void a_failed_sync_is_never_tried_again(void **state) {
    (void)state;
    const char *path = create("new");
    syncs = 0;
    next_sync_error = EIO;
    assert_io_error(sw_file_finish(file, 0), EIO, path);
    assert_io_error(sw_file_finish(file, 0), EIO, "cannot sync");
    assert_int_equal(syncs, 1);
}

static void a_full_disk_names_the_file_and_not_the_swap_folder(void **state) {
    (void)state;
    const char *path = create("new");
    spy_on((spy_plan){.allocate_error = ENOSPC});
    assert_io_error(sw_file_extend(file, PAGE), ENOSPC, path);
    assert_contains(sw_last_error(), "roomier disk");
    assert_null(strstr(sw_last_error(), "offload"));
}

static void the_limit_on_file_size_can_be_reached_and_raises_no_signal(void **state) {
    (void)state;
    const char *path = create("new");
    uint64_t old_limit = limit_file_size(BLOCK);
    sw_status statuses[] = {
        sw_file_extend(file, BLOCK),
        sw_file_extend(file, BLOCK + PAGE),
        store(BLOCK, PAGE),
        sw_file_finish(file, BLOCK + 1),
    };
    limit_file_size(old_limit);
    assert_int_equal(statuses[0], SW_OK);
    for (size_t i = 1; i < SW_COUNT_OF(statuses); i++)
        assert_io_error(statuses[i], EFBIG, path);
}

int run_named_file_tests(void) {
    const struct CMUnitTest named_files[] = {
        FILE_TEST(a_file_of_any_length_is_read_directly_to_its_last_byte),
        FILE_TEST(a_refusal_of_direct_io_early_or_late_passes_quietly),
        FILE_TEST(a_file_that_ends_early_is_corrupt),
        FILE_TEST(only_a_regular_file_is_opened),
        FILE_TEST(a_new_file_follows_the_umask_and_keeps_its_bytes_when_closed),
        FILE_TEST(a_failed_sync_is_never_tried_again),
        FILE_TEST(a_full_disk_names_the_file_and_not_the_swap_folder),
        FILE_TEST(the_limit_on_file_size_can_be_reached_and_raises_no_signal),
    };
    return cmocka_run_group_tests(named_files, NULL, NULL);
}
