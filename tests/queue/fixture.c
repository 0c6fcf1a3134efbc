#include "fixture.h"

#include <dirent.h>
#include <libaio.h>
#include <liburing.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os_memory.h"

enum {
    DEPTH = 16,
    SECONDS_UNTIL_HUNG = 120,
};

const char *engine;
char folder[sizeof "queue-XXXXXX"];
sw_queue *queue;
sw_file *file;
int descriptor;
char *outgoing;
char *incoming;
size_t warning_count;
char last_warning[1024];

static size_t descriptors_before;

int machine_refuses(const char *name) {
    int result = 0;
    if (strcmp(name, "io_uring") == 0) {
        struct io_uring ring;
        result = io_uring_queue_init(1, &ring, IORING_SETUP_CLAMP);
        if (result == 0)
            io_uring_queue_exit(&ring);
    } else if (strcmp(name, "libaio") == 0) {
        io_context_t context = 0;
        result = io_setup(1, &context);
        if (result == 0)
            io_destroy(context);
    }
    return -result;
}

bool choose_engine(const char *name) {
    engine = name;
    int error = machine_refuses(name);
    if (error)
        printf("Skipped: this machine refuses %s: %s\n", name, sw_errno_text(error).text);
    return !error;
}

bool engine_is(const char *name) {
    return strcmp(engine, name) == 0;
}

static void note(void *user, sw_log_level level, const char *message) {
    (void)user;
    if (level == SW_LOG_WARNING) {
        warning_count++;
        snprintf(last_warning, sizeof last_warning, "%s", message);
    }
}

sw_queue_options options_for(const char *name, uint64_t block_size, uint32_t depth) {
    bool blocking = strcmp(name, "blocking") == 0;
    bool plugged = strcmp(name, "plugin") == 0;
    return (sw_queue_options){
        .asynchronous = !blocking,
        .engine = blocking || plugged ? "auto" : name,
        .plugin = plugged ? PLUGIN : "",
        .block_size = block_size,
        .queue_depth = depth,
        .logger = {.callback = note},
    };
}

size_t warnings_of_file(void) {
    assert_int_equal(warning_count, 0);
    for (int i = 0; i < 2; i++)
        sw_file_warn(file, &(sw_logger){.callback = note});
    return warning_count;
}

static void close_file(void) {
    sw_file_close(file);
    file = NULL;
}

static void close_queue(void) {
    sw_queue_close(queue);
    queue = NULL;
}

void reopen_file(const char *where) {
    close_file();
    warning_count = 0;
    assert_ok(sw_file_create_scratch(where, &file));
    descriptor = spy_last_descriptor();
}

void reopen(uint64_t block_size, uint32_t depth) {
    close_queue();
    sw_queue_options options = options_for(engine, block_size, depth);
    assert_ok(sw_queue_create(&options, &queue));
    reopen_file(folder);
}

int set_up(void **state) {
    (void)state;
    alarm(SECONDS_UNTIL_HUNG);
    descriptors_before = count_entries("/proc/self/fd");
    memcpy(folder, "queue-XXXXXX", sizeof folder);
    assert_non_null(mkdtemp(folder));
    void *buffers;
    assert_ok(sw_os_reserve(2 * BUFFER_BYTES, &buffers));
    assert_ok(sw_os_commit(buffers, 0, 2 * BUFFER_BYTES));
    outgoing = buffers;
    incoming = outgoing + BUFFER_BYTES;
    reopen(BLOCK, DEPTH);
    return 0;
}

int tear_down(void **state) {
    (void)state;
    spy_off();
    close_queue();
    close_file();
    sw_os_unreserve(outgoing, 2 * BUFFER_BYTES);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors_before);
    return rmdir(folder);
}

sw_status transfer(sw_file_direction direction, void *buffer, uint64_t offset, size_t size) {
    sw_file_span span = {buffer, offset, size};
    sw_token token;
    sw_queue_submit(queue, &token, file, direction, &span, 1);
    return sw_queue_wait(queue, &token);
}

static uint64_t word_at(uint64_t offset) {
    return (offset + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

void fill(void *buffer, uint64_t offset, size_t size) {
    uint64_t *words = buffer;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = word_at(offset + i * sizeof *words);
}

bool holds(const void *buffer, uint64_t offset, size_t size) {
    const uint64_t *words = buffer;
    for (size_t i = 0; i < size / sizeof *words; i++)
        if (words[i] != word_at(offset + i * sizeof *words))
            return false;
    return true;
}

sw_status store(uint64_t offset, size_t size) {
    fill(outgoing, offset, size);
    return transfer(SW_FILE_WRITE, outgoing, offset, size);
}

void assert_stored(uint64_t offset, size_t size) {
    memset(incoming, 0, size);
    assert_ok(transfer(SW_FILE_READ, incoming, offset, size));
    assert_true(holds(incoming, offset, size));
}

void list_pages(sw_file_span *spans, char *buffer, size_t count) {
    for (size_t i = 0; i < count; i++)
        spans[i] = (sw_file_span){buffer + i * PAGE, i * PAGE, PAGE};
}

static bool is_on(const char *path, long file_system) {
    struct statfs system;
    return statfs(path, &system) == 0 && system.f_type == file_system;
}

void skip_unless_on_a_plain_disk(void) {
    if (!is_on(folder, EXT4_SUPER_MAGIC) && !is_on(folder, XFS_SUPER_MAGIC))
        skip();
}

const char *memory_folder_or_skip(void) {
    if (!is_on("/dev/shm", TMPFS_MAGIC) || access("/dev/shm", W_OK) != 0)
        skip();
    return "/dev/shm";
}

size_t count_entries(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    assert_true(count >= 2);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count - 2; /* "." and ".." */
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

void assert_io_error(sw_status status, int error, const char *part) {
    assert_int_equal(status, SW_ERROR_IO);
    assert_contains(sw_last_error(), part);
    assert_int_equal(sw_last_errno(), error);
}
