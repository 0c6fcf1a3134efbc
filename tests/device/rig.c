#include "rig.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os_memory.h"

enum {
    SKIPPED = 77,
    MAX_LOANS = 96,
};

typedef enum place {
    HOST,
    PINNED,
    DEVICE,
} place;

typedef struct loan {
    void *memory;
    size_t bytes;
    place place;
} loan;

sw_device *device;
const sw_device_ops *ops;
sw_device_stream *stream;
bool device_is_exact;

static loan loans[MAX_LOANS];
static size_t loan_count;

void rig_open(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : sw_device_kind_name(0);
    device_is_exact = strncmp(name, "cuda", strlen("cuda")) == 0;
    sw_status status = sw_device_open(name, &device);
    if (status == SW_OK)
        status = device->ops->stream_create(device, &stream);
    if (status != SW_OK) {
        printf("%s: %s\n", status == SW_ERROR_UNAVAILABLE ? "skipped" : "failed", sw_last_error());
        exit(status == SW_ERROR_UNAVAILABLE ? SKIPPED : EXIT_FAILURE);
    }
    ops = device->ops;
    printf("testing %s\n", device->name);
}

void rig_close(void) {
    assert_ok(ops->stream_destroy(device, stream));
    sw_device_close(device);
}

int rig_release(void **state) {
    (void)state;
    assert_ok(ops->stream_wait(device, stream));
    while (loan_count) {
        loan last = loans[--loan_count];
        if (last.place == PINNED)
            assert_ok(ops->free_pinned(device, last.memory, last.bytes));
        else if (last.place == DEVICE)
            assert_ok(ops->free(device, last.memory));
        else
            free(last.memory);
    }
    return 0;
}

static void *lend(void *memory, size_t bytes, place where) {
    assert_non_null(memory);
    assert_in_range(loan_count, 0, MAX_LOANS - 1);
    loans[loan_count++] = (loan){memory, bytes, where};
    return memory;
}

void *host_memory(size_t bytes) {
    return lend(calloc(1, sw_max(bytes, 1)), bytes, HOST);
}

void *pinned_memory(size_t bytes) {
    size_t pages = sw_round_up(bytes, sw_os_page_bytes());
    void *memory = NULL;
    assert_ok(ops->allocate_pinned(device, pages, &memory));
    assert_int_equal((uintptr_t)memory % 64, 0);
    return memset(lend(memory, pages, PINNED), 0, pages);
}

void *device_memory(size_t bytes) {
    void *memory = NULL;
    assert_ok(ops->allocate(device, sw_max(bytes, 1), &memory));
    return lend(memory, bytes, DEVICE);
}

const sw_device_work *work_with(size_t workspace_bytes) {
    sw_device_work *work = host_memory(sizeof *work);
    *work = (sw_device_work){stream, device_memory(workspace_bytes), workspace_bytes};
    return work;
}

void *upload(const void *host, size_t bytes, size_t offset) {
    if (!host)
        return NULL;
    char *memory = (char *)device_memory(offset + bytes) + offset;
    assert_ok(ops->copy(device, stream, SW_HOST_TO_DEVICE, memory, host, bytes));
    assert_ok(ops->stream_wait(device, stream));
    return memory;
}

void *download(const void *memory, size_t bytes) {
    void *host = host_memory(bytes);
    assert_ok(ops->copy(device, stream, SW_DEVICE_TO_HOST, host, memory, bytes));
    assert_ok(ops->stream_wait(device, stream));
    return host;
}

uint64_t random_bits(void) {
    static uint64_t state = 1;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state * UINT64_C(0x2545F4914F6CDD1D);
}

uint32_t random_below(uint32_t limit) {
    return (uint32_t)sw_scale_hash(random_bits(), limit);
}

void fill_randomly(void *memory, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t bits = random_bits();
        memcpy((char *)memory + at, &bits, sw_min(sizeof bits, bytes - at));
    }
}

void assert_message_has(const char *words) {
    if (!strstr(sw_last_error(), words))
        fail_msg("\"%s\" is not in \"%s\"", words, sw_last_error());
}

int run_in_child(int (*body)(void)) {
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* A fault is to end the child plainly: no handler of cmocka's or a sanitizer's, no core. */
        signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        _exit(body());
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}
