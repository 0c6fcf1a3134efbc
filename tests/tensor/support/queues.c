#include "queues.h"

#define PINNED_BYTES (4 * SCRATCH_BYTES)
#define DELAY_BYTES (256 * MIB)

enum {
    DELAY_COPIES = 32,
};

queue queues[QUEUES];

static void *ballast;

void open_accelerator(int argc, char **argv) {
    find_accelerator(argc, argv);
    for (queue *q = queues; q < queues + QUEUES; q++) {
        sw_device_stream *stream = NULL;
        void *scratch;
        void *pinned;
        if (q > queues)
            OK(accelerator->ops->stream_create(accelerator, &stream));
        OK(accelerator->ops->allocate(accelerator, SCRATCH_BYTES, &scratch));
        OK(accelerator->ops->allocate_pinned(accelerator, PINNED_BYTES, &pinned));
        *q = (queue){.stream = stream, .scratch = scratch, .pinned = pinned};
    }
    if (!is_on_double())
        OK(accelerator->ops->allocate(accelerator, 2 * DELAY_BYTES, &ballast));
}

void close_accelerator(void) {
    for (queue *q = queues; q < queues + QUEUES; q++) {
        OK(accelerator->ops->stream_wait(accelerator, q->stream));
        if (q->stream)
            OK(accelerator->ops->stream_destroy(accelerator, q->stream));
        OK(accelerator->ops->free(accelerator, q->scratch));
        OK(accelerator->ops->free_pinned(accelerator, q->pinned, PINNED_BYTES));
    }
    if (ballast)
        OK(accelerator->ops->free(accelerator, ballast));
    sw_device_close(accelerator);
}

bool is_on_double(void) {
    return strstr(accelerator->name, "double") != NULL;
}

sw_context *open_context_on_device(setup wanted, uint64_t device_bytes, const char *name,
                                   const char *value) {
    wanted = with_device(wanted, device_bytes);
    return name ? open_context_setting(wanted, name, value) : open_context_with(wanted);
}

void close_context_on_device(sw_context *context) {
    for (int step = 0; step <= IDLE_STEPS; step++)
        OK(sw_context_step(context));
    sw_context_stats stats = context_stats(context);
    close_context(context);
    finish_queues();
    assert_int_equal(stats.device_bytes, 0);
}

/* Work */

static void copy(queue *q, sw_device_direction direction, void *to, const void *from, size_t size) {
    q->went_wrong |=
        accelerator->ops->copy(accelerator, q->stream, direction, to, from, size) != SW_OK;
}

static void drain(queue *q) {
    q->went_wrong |= accelerator->ops->stream_wait(accelerator, q->stream) != SW_OK;
    for (const check *c = q->checks; c < q->checks + q->check_count; c++)
        q->went_wrong |= memcmp(c->got, c->wanted, c->size) != 0;
    q->check_count = q->used = 0;
}

static char *take_pinned(queue *q, size_t size) {
    if (size > 2 * SCRATCH_BYTES)
        abort();
    if (q->used + size > PINNED_BYTES || q->check_count == MOST_CHECKS)
        drain(q);
    char *taken = q->pinned + q->used;
    q->used += (size + 63) / 64 * 64;
    return taken;
}

void queue_delay(queue *q) {
    for (int i = 0; ballast && i < DELAY_COPIES; i++)
        copy(q, SW_DEVICE_TO_DEVICE, ballast, (char *)ballast + DELAY_BYTES, DELAY_BYTES);
}

void queue_store(queue *q, void *to, const void *bytes, size_t size) {
    if (size > 0)
        copy(q, SW_HOST_TO_DEVICE, to, memcpy(take_pinned(q, size), bytes, size), size);
}

void queue_expect(queue *q, const void *from, const void *wanted, size_t size) {
    if (size == 0)
        return;
    char *got = take_pinned(q, 2 * size);
    q->checks[q->check_count++] = (check){got, memcpy(got + size, wanted, size), size};
    copy(q, SW_DEVICE_TO_HOST, memset(got, 0x5a, size), from, size);
}

bool finish_queue(queue *q) {
    drain(q);
    bool right = !q->went_wrong;
    q->went_wrong = false;
    return right;
}

void finish_queues(void) {
    bool right = true;
    for (size_t i = QUEUES; i-- > 0;)
        right &= finish_queue(&queues[i]);
    if (!right)
        fail_msg("the device has seen other bytes than it should");
}

void fetch_from_device(queue *q, void *to, const void *from, size_t size) {
    copy(q, SW_DEVICE_TO_HOST, to, from, size);
    assert_true(finish_queue(q));
}

sw_status use_on_device(queue *q, sw_tensor *tensor, uint64_t offset, size_t size, sw_access access,
                        uint64_t old, uint64_t fresh) {
    void *data;
    sw_status status = sw_tensor_acquire_on_device(tensor, offset, size, access, q->stream, &data);
    if (status != SW_OK)
        return status;
    char *bytes = allocate(size);
    if (access != SW_ACCESS_OVERWRITE) {
        make_pattern(old, offset, size, bytes);
        queue_expect(q, data, bytes, size);
    }
    if (access != SW_ACCESS_READ) {
        make_pattern(fresh, offset, size, bytes);
        queue_store(q, data, bytes, size);
    }
    free(bytes);
    return sw_tensor_release_on_device(tensor, offset, size, q->stream);
}

sw_status use_all_on_device(queue *q, sw_tensor *tensor, sw_access access, uint64_t old,
                            uint64_t fresh) {
    sw_tensor_info info = {.size = sizeof info};
    sw_status status = sw_tensor_get_info(tensor, &info);
    return status == SW_OK ? use_on_device(q, tensor, 0, info.bytes, access, old, fresh) : status;
}

sw_status expect_rows_on_device(queue *q, known t, size_t first, size_t count, int version) {
    int64_t *keys = keys_from(first, count);
    float *rows = new_rows(count, t.dim);
    for (size_t i = 0; i < count; i++)
        make_row(keys[i], version, t.dim, rows + i * t.dim);
    sw_status status =
        sw_table_get_on_device(t.table, keys, count, true, q->stream, (float *)q->scratch);
    if (status == SW_OK)
        queue_expect(q, q->scratch, rows, count * t.dim * sizeof(float));
    free(rows);
    free(keys);
    return status;
}
