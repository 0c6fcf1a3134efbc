/* Every call on tensors that together are larger than memory, beside a table that wants it too. */
#include "fuse.h"
#include "table/support/channels.h"
#include "table/support/known.h"
#include "tensor/support/trainee.h"
#include "workload.h"

enum {
    TENSORS = 4,
    PAGE = 4096,
    MOST_PAGES = 16 * 90,
    DIM = 64,
    UPDATES = 2,
};

#define BYTES (scale * 350 * KIB + 100)
#define PART (scale * 128 * KIB)
#define ELEMENTS (scale * 20000 + 3)
#define ROWS (scale * 2000)

/* A bit for each pattern that a page may have. 0 stands for the bit of pattern 0. */
typedef uint32_t patterns;

static struct scene {
    sw_tensor *tensors[TENSORS];
    patterns pages[TENSORS][MOST_PAGES];
    known table;
    bool has_rows;
    sw_adamw_parameter trainee;
    channel passage;
} s;

static char buffer[MOST_PAGES * PAGE];

/* A page that has been seen must stay as it was seen. */
static void observe(size_t tensor, size_t offset, size_t size, const char *data) {
    for (size_t at = 0; at < size; at += PAGE) {
        patterns *page = &s.pages[tensor][(offset + at) / PAGE];
        patterns left = *page ? *page : 1;
        while (left &&
               !is_pattern(__builtin_ctz(left), offset + at, smaller(PAGE, size - at), data + at))
            left &= left - 1;
        if (!left)
            fail_msg("tensor %zu has none of the patterns %#x at %zu", tensor, *page, offset + at);
        *page = left & -left;
    }
}

static sw_status note_write(size_t tensor, size_t offset, size_t size, int pattern,
                            sw_status status) {
    for (size_t at = offset; at < offset + size; at += PAGE) {
        patterns *page = &s.pages[tensor][at / PAGE];
        *page = (status == SW_OK ? 0 : *page ? *page : 1) | 1U << pattern;
    }
    return status;
}

static sw_status read_tensor(size_t i) {
    SW_TRY(sw_tensor_read(s.tensors[i], 0, BYTES, buffer));
    observe(i, 0, BYTES, buffer);
    return SW_OK;
}

static sw_status change_in_place(size_t i, size_t offset, sw_access access, int pattern) {
    void *data;
    SW_TRY(sw_tensor_acquire(s.tensors[i], offset, PART, access, &data));
    if (access != SW_ACCESS_OVERWRITE)
        observe(i, offset, PART, data);
    make_pattern(pattern, offset, PART, data);
    note_write(i, offset, PART, pattern, SW_OK);
    OK(sw_tensor_release(s.tensors[i], offset, PART));
    return SW_OK;
}

/* Steps on the host */

static sw_status write_tensors(void) {
    for (size_t i = 0; i < TENSORS; i++) {
        if (!s.tensors[i])
            SW_TRY(try_tensor(context, BYTES, (sw_role)(1 + i), &s.tensors[i]));
        SW_TRY(note_write(i, 0, BYTES, 1 + i, write_pattern(s.tensors[i], 0, BYTES, 1 + i)));
    }
    return sw_tensor_isolate(s.tensors[0]);
}

static sw_status write_parts(void) {
    for (size_t i = 0; i < TENSORS; i++)
        SW_TRY(note_write(i, PAGE, PART, 5, write_pattern(s.tensors[i], PAGE, PART, 5)));
    return SW_OK;
}

static sw_status take_planned_steps(void) {
    for (int pass = 0; pass < 3; pass++) {
        SW_TRY(sw_context_step(context));
        for (size_t i = 0; i < TENSORS; i++)
            SW_TRY(change_in_place(i, 3 * PAGE, i % 2 ? SW_ACCESS_WRITE : SW_ACCESS_OVERWRITE,
                                   6 + pass));
    }
    return SW_OK;
}

static sw_status put_rows_beside(void) {
    sw_table_options options = known_options(DIM);
    s.table.dim = DIM;
    if (!s.table.table)
        SW_TRY(sw_table_create(context, &options, &s.table.table));
    SW_TRY(import_range(s.table, 0, ROWS, 0, 0, 0));
    s.has_rows = true;
    return SW_OK;
}

static sw_status move_between_tiers(void) {
    SW_TRY(sw_tensor_offload(s.tensors[3], SW_TIER_DISK));
    SW_TRY(sw_tensor_prefetch(s.tensors[1], 0, BYTES));
    SW_TRY(read_tensor(1));
    return sw_tensor_offload(s.tensors[0], SW_TIER_CPU);
}

/* AdamW */

static sw_status create_vector(sw_tensor **tensor, sw_dtype dtype, sw_role role) {
    sw_tensor_options options = {sizeof options, role};
    return *tensor ? SW_OK
                   : sw_tensor_create(context, dtype, 1, &(uint64_t){ELEMENTS}, &options, tensor);
}

/* Its first values, and its state after the same updates in memory, where nothing fails. */
static struct {
    size_t scale;
    char values[sizeof buffer];
    char gradient[sizeof buffer];
    uint64_t final_digest;
} oracle;

static sw_status ask_oracle(void) {
    if (oracle.scale == scale)
        return SW_OK;
    bridge_fuse(true);
    sw_context *roomy = open_context_with((setup){.host = 64 * MIB, .engine = "blocking"});
    sw_adamw_parameter twin = open_trainee(roomy, ELEMENTS, SW_BFLOAT16, SW_FLOAT32, 1);
    OK(sw_tensor_read(twin.values, 0, 2 * ELEMENTS, oracle.values));
    OK(sw_tensor_read(twin.gradient, 0, 4 * ELEMENTS, oracle.gradient));
    for (int update = 0; update < UPDATES; update++)
        step_trainees(roomy, &twin, 1);
    oracle.final_digest = trainee_digest(&twin);
    oracle.scale = scale;
    close_trainee(&twin);
    close_context(roomy);
    bridge_fuse(false);
    return SW_OK;
}

static sw_status create_parameter(void) {
    sw_adamw_parameter *p = &s.trainee;
    p->size = sizeof *p;
    p->step = 1;
    SW_TRY(create_vector(&p->values, SW_BFLOAT16, SW_ROLE_PARAMETER));
    SW_TRY(create_vector(&p->gradient, SW_FLOAT32, SW_ROLE_GRADIENT));
    SW_TRY(create_vector(&p->exp_avg, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE));
    SW_TRY(create_vector(&p->exp_avg_sq, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE));
    SW_TRY(create_vector(&p->master, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE));
    SW_TRY(sw_tensor_write(p->values, 0, 2 * ELEMENTS, oracle.values));
    return sw_tensor_write(p->gradient, 0, 4 * ELEMENTS, oracle.gradient);
}

static sw_status update_parameter(void) {
    SW_TRY(sw_adamw_step(context, &s.trainee, 1));
    s.trainee.step++;
    return SW_OK;
}

/* Steps on the device */

static sw_status open_passage(void) {
    bridge_fuse(true);
    if (has_device)
        OK(open_channel(&s.passage, MOST_PAGES * PAGE));
    bridge_fuse(false);
    return SW_OK;
}

static void observe_on_device(size_t i, size_t offset, size_t size, void *data) {
    channel from = {s.passage.stream, data, s.passage.host, size};
    OK(bring_down(&from, size / sizeof(float)));
    observe(i, offset, size, (const char *)from.host);
}

/* Only queues the copy, so that the library has to order its own work after it. */
static void fill_on_device(void *data, size_t offset, size_t size, int pattern) {
    OK(accelerator->ops->stream_wait(accelerator, s.passage.stream));
    make_pattern(pattern, offset, size, s.passage.host);
    OK(send_up(&(channel){s.passage.stream, data, s.passage.host, size}, size / sizeof(float)));
}

static sw_status change_on_device(size_t i, size_t offset, int pattern) {
    void *stream = s.passage.stream;
    void *data;
    SW_TRY(sw_tensor_acquire_on_device(s.tensors[i], offset, PART, SW_ACCESS_WRITE, stream, &data));
    observe_on_device(i, offset, PART, data);
    fill_on_device(data, offset, PART, pattern);
    note_write(i, offset, PART, pattern, SW_OK);
    return sw_tensor_release_on_device(s.tensors[i], offset, PART, stream);
}

static sw_status take_steps_on_device(void) {
    for (int pass = 0; pass < 3 && has_device; pass++) {
        SW_TRY(sw_context_step(context));
        for (size_t i = 0; i < TENSORS; i++)
            SW_TRY(change_on_device(i, 8 * PAGE, 9 + pass));
    }
    return SW_OK;
}

static sw_status copy_on_device(void) {
    if (!has_device)
        return SW_OK;
    void *stream = s.passage.stream;
    SW_TRY(sw_tensor_prefetch_on_device(s.tensors[0], 0, PART));
    SW_TRY(sw_tensor_read_to_device(s.tensors[1], 0, BYTES, stream, s.passage.device));
    observe_on_device(1, 0, BYTES, s.passage.device);
    fill_on_device(s.passage.device, 0, BYTES, 12);
    return note_write(
        2, 0, BYTES, 12,
        sw_tensor_write_from_device(s.tensors[2], 0, BYTES, s.passage.device, stream));
}

static sw_status move_parameter_up(void) {
    if (!has_device)
        return SW_OK;
    SW_TRY(sw_tensor_offload(s.trainee.values, SW_TIER_DEVICE));
    return sw_tensor_offload(s.trainee.gradient, SW_TIER_DEVICE);
}

static sw_status audit_rows(void) {
    static int64_t keys[16 * 2000];
    static int versions[COUNT_OF(keys)];
    for (size_t n = 0; n < ROWS; n++)
        keys[n] = key_at(n);
    SW_TRY(read_versions(s.table, keys, ROWS, versions));
    for (size_t n = 0; n < ROWS; n++)
        assert_int_equal(versions[n], 0);
    return SW_OK;
}

static sw_status audit(void) {
    for (size_t i = 0; i < TENSORS && s.tensors[i]; i++)
        SW_TRY(read_tensor(i));
    if (s.has_rows)
        SW_TRY(audit_rows());
    if (s.trainee.step > UPDATES)
        assert_int_equal(trainee_digest(&s.trainee), oracle.final_digest);
    return SW_OK;
}

static void close_all(void) {
    for (size_t i = 0; i < TENSORS; i++)
        sw_tensor_close(s.tensors[i]);
    close_trainee(&s.trainee);
    sw_table_close(s.table.table);
    if (s.passage.stream)
        OK(close_channel(&s.passage));
    memset(&s, 0, sizeof s);
}

static const step STEPS[] = {
    STEP(ask_oracle),           STEP(open_passage),
    STEP(write_tensors),        STEP(create_parameter),
    STEP(take_planned_steps),   STEP(update_parameter),
    STEP(take_steps_on_device), STEP(move_between_tiers),
    STEP(put_rows_beside),      STEP(copy_on_device),
    STEP(write_parts),          STEP(move_parameter_up),
    STEP(update_parameter),     {0},
};

const workload TENSOR_WORK = {STEPS, audit, close_all};
