/* A task that fails on the device gives SW_ERROR_DEVICE and never a wrong value, in memory or in a
 * checkpoint, and all can still be closed. A fault is for good, so each has a child of its own. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "device/device.h"
#include "table/support/known.h"
#include "table/support/process.h"
#include "tensor/support/patterns.h"

enum {
    SKIPPED = 77,
    DIM = 64,
    ROWS = 1200,
    BATCH = 300,
    TENSORS = 3,
    ROUNDS = 2,
    /* The quick form fails one task in so many. A row operation is many tasks on Ascend. */
    CUDA_STRIDE = 97,
    ASCEND_STRIDE = 397,
};

#define TENSOR_BYTES (3 * CHUNK)
#define BUFFER_BYTES (4 * CHUNK)

/* What an object holds: the last change that succeeded, or up to the last that was tried. */
typedef struct history {
    int done;
    int tried;
} history;

static struct {
    history batches[ROWS / BATCH];
    history tensors[TENSORS];
} now, saved;

/* What the children tell their parent. */
static struct {
    bool no_double;
    bool faulted;
} * report;

static const char *device_name;
static sw_device *device;
static void *buffer;
static void *pinned;
static sw_context *context;
static known t;
static sw_tensor *tensors[TENSORS];
static int64_t *keys;
static folder checkpoints;
static bool has_saved;

/* Whether the call succeeded. It may fail in only one way. */
static bool survived(sw_status status) {
    if (status != SW_OK)
        FAILS(status, SW_ERROR_DEVICE, "(error ");
    report->faulted |= status != SW_OK;
    return status == SW_OK;
}

static void note_change(history *of, sw_status status) {
    of->tried++;
    if (survived(status))
        of->done = of->tried;
}

/* The caller's own copies are on the default stream, so only the library makes streams. */
static sw_status send_up(void *to, size_t bytes) {
    SW_TRY(device->ops->copy(device, NULL, SW_HOST_TO_DEVICE, to, pinned, bytes));
    return device->ops->stream_wait(device, NULL);
}

static sw_status bring_down(const void *from, size_t bytes) {
    SW_TRY(device->ops->copy(device, NULL, SW_DEVICE_TO_HOST, pinned, from, bytes));
    return device->ops->stream_wait(device, NULL);
}

static void expect_rows(const float *rows, size_t batch, history wanted) {
    for (size_t i = 0; i < BATCH; i++)
        assert_in_range(version_of(keys[batch * BATCH + i], rows + i * DIM, DIM), wanted.done,
                        wanted.tried);
}

static uint64_t pattern_of(size_t number, int version) {
    return 1 + number + (uint64_t)version * TENSORS;
}

/* A write that failed may have replaced any of the chunks. */
static void expect_bytes(const char *bytes, size_t number, history wanted) {
    for (size_t at = 0; at < TENSOR_BYTES; at += CHUNK) {
        int version = wanted.done;
        while (version <= wanted.tried &&
               !is_pattern(pattern_of(number, version), at, CHUNK, bytes + at))
            version++;
        assert_in_range(version, wanted.done, wanted.tried);
    }
}

static sw_status bump_on_device(size_t batch) {
    fill(pinned, (size_t)BATCH * DIM, -1);
    SW_TRY(send_up(buffer, sizeof(float) * BATCH * DIM));
    return sw_table_apply_gradients_on_device(t.table, keys + batch * BATCH, BATCH, buffer, NULL,
                                              NULL);
}

static void look_up_on_device(size_t batch) {
    if (survived(
            sw_table_get_on_device(t.table, keys + batch * BATCH, BATCH, true, NULL, buffer)) &&
        survived(bring_down(buffer, sizeof(float) * BATCH * DIM)))
        expect_rows(pinned, batch, now.batches[batch]);
}

static sw_status rewrite_on_device(size_t number) {
    make_pattern(pattern_of(number, now.tensors[number].tried + 1), 0, TENSOR_BYTES, pinned);
    SW_TRY(send_up(buffer, TENSOR_BYTES));
    return sw_tensor_write_from_device(tensors[number], 0, TENSOR_BYTES, buffer, NULL);
}

static void acquire_on_device(size_t number) {
    void *data;
    sw_tensor *tensor = tensors[number];
    if (!survived(
            sw_tensor_acquire_on_device(tensor, 0, TENSOR_BYTES, SW_ACCESS_READ, NULL, &data)))
        return;
    if (survived(bring_down(data, TENSOR_BYTES)))
        expect_bytes(pinned, number, now.tensors[number]);
    survived(sw_tensor_release_on_device(tensor, 0, TENSOR_BYTES, NULL));
}

static void read_on_host(void) {
    static float rows[BATCH * DIM];
    static char bytes[TENSOR_BYTES];
    for (size_t i = 0; i < COUNT_OF(now.batches); i++)
        if (survived(sw_table_get(t.table, keys + i * BATCH, BATCH, false, rows)))
            expect_rows(rows, i, now.batches[i]);
    for (size_t i = 0; i < TENSORS; i++)
        if (survived(sw_tensor_read(tensors[i], 0, TENSOR_BYTES, bytes)))
            expect_bytes(bytes, i, now.tensors[i]);
}

static const char *const NAMES[TENSORS] = {"first", "second", "third"};

static void save(void) {
    sw_saver *saver;
    sw_save_options options = {.size = sizeof options, .incremental = true};
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_add_table(saver, "table", t.table));
    for (size_t i = 0; i < TENSORS; i++)
        OK(sw_saver_add_tensor(saver, NAMES[i], tensors[i]));
    if (survived(sw_saver_write(saver, checkpoints.path, &options))) {
        saved = now;
        has_saved = true;
    }
    sw_saver_close(saver);
}

/* The device holds neither all rows nor all tensors, so both also leave it in the background. */
static void train(void) {
    for (size_t i = 0; i < COUNT_OF(now.batches); i++) {
        size_t next = (i + 1) % COUNT_OF(now.batches);
        look_up_on_device(i);
        survived(sw_table_prefetch(t.table, keys + next * BATCH, BATCH));
        note_change(&now.batches[i], bump_on_device(i));
        acquire_on_device(i % TENSORS);
        survived(sw_tensor_prefetch_on_device(tensors[next % TENSORS], 0, TENSOR_BYTES));
        note_change(&now.tensors[i % TENSORS], rewrite_on_device(i % TENSORS));
    }
    survived(sw_context_step(context));
}

static void open_all(void) {
    OK(device->ops->allocate(device, BUFFER_BYTES, &buffer));
    OK(device->ops->allocate_pinned(device, BUFFER_BYTES, &pinned));
    context =
        open_context_with((setup){.host = 4 * MIB, .device = device_name, .device_bytes = MIB / 2});
    t = open_known(context, DIM);
    put_range(t, 0, ROWS, 0);
    for (size_t i = 0; i < TENSORS; i++)
        tensors[i] = open_tensor(context, TENSOR_BYTES, SW_ROLE_OTHER, pattern_of(i, 0));
}

static void close_all(void) {
    for (size_t i = 0; i < TENSORS; i++)
        sw_tensor_close(tensors[i]);
    sw_table_close(t.table);
    close_context(context);
}

static void expect_last_save(void) {
    sw_checkpoint *checkpoint;
    context = open_context(16 * MIB, 0);
    sw_status status = sw_checkpoint_open(context, checkpoints.path, SW_FORMAT_FOLDER, &checkpoint);
    assert_int_equal(status == SW_OK, has_saved);
    if (status != SW_OK) {
        close_context(context);
        return;
    }
    OK(sw_checkpoint_load_table(checkpoint, "table", NULL, &t.table));
    for (size_t i = 0; i < TENSORS; i++)
        OK(sw_checkpoint_load_tensor(checkpoint, NAMES[i], NULL, &tensors[i]));
    sw_checkpoint_close(checkpoint);
    now = saved;
    read_on_host();
    close_all();
}

static void live_through_fault(void) {
    sw_status status = sw_device_open(device_name, &device);
    report->no_double = status != SW_OK || !strstr(device->name, "double");
    if (report->no_double)
        return;
    open_all();
    for (int round = 0; round < ROUNDS; round++) {
        train();
        if (round % 2)
            read_on_host();
        save();
        read_on_host();
    }
    close_all();
    /* A fault that was told has stayed. One of the last tasks may show only here. */
    bool was_told = report->faulted;
    assert_false(survived(device->ops->stream_wait(device, NULL)) && was_told);
    survived(device->ops->free(device, buffer));
    survived(device->ops->free_pinned(device, pinned, BUFFER_BYTES));
    sw_device_close(device);
    expect_last_save();
}

/* Whether the work has that many tasks. */
static bool fail_task(uint64_t number) {
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, number);
    setenv("DOUBLE_FAILING_TASK", text, 1);
    setenv("DOUBLE_EAGER_PERCENT", number % 2 ? "0" : "30", 1);
    report->faulted = false;
    checkpoints = make_folder();
    pid_t child = start_child();
    if (child == 0) {
        live_through_fault();
        _exit(0);
    }
    int status = -1;
    if (waitpid(child, &status, 0) != child || status != 0)
        fail_msg("the failure of task %s ended its child with status %d", text, status);
    remove_folder_and_files(&checkpoints);
    return report->faulted;
}

TEST(a_failed_task_gives_errors_and_never_a_wrong_value) {
    uint64_t stride = soaking()                              ? 1
                      : strncmp(device_name, "cuda", 4) == 0 ? CUDA_STRIDE
                                                             : ASCEND_STRIDE;
    uint64_t faults = 0;
    while (fail_task(1 + chosen_seed() % stride + faults * stride))
        faults++;
    printf("seed %" PRIu64 ": %" PRIu64 " faults\n", chosen_seed(), faults);
    AT_LEAST(faults, 8);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_task_gives_errors_and_never_a_wrong_value),
    };
    device_name = argc > 1 ? argv[1] : "cuda";
    keys = keys_from(0, ROWS);
    report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return EXIT_FAILURE;
    assert_false(fail_task(0));
    if (report->no_double) {
        printf("skipped: only a double can be told to fault\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
