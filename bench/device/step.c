/* A training step through the public calls, with a tenth of the table on the device. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "base/numbers.h"
#include "base/os_machine.h"
#include "base/os_thread.h"
#include "bench.h"
#include "kernels/math/random.h"

enum {
    DIM = 128,
    TIMED_STEPS = 20,
    ROUNDS = 3,
    /* The CPU follows the hottest rows and one in so many of the others. */
    SAMPLING = 32,
};

#define EXPONENT 1.05
#define TARGET_MILLISECONDS 8.0

typedef struct workload {
    const bench *on;
    uint64_t rows;
    size_t warm_steps;
    sw_optimizer adam;
    sw_table_options options;
    int64_t *keys; /* For a round's steps. */
    float *gradients;
    float *device_gradients;
    float *out;
} workload;

/* Keys */

static double area(double x) {
    return pow(x, 1 - EXPONENT) / (1 - EXPONENT);
}

/* Zipf's law exactly, by rejection under the curve. A key is its rank; the table's hash scatters
 * them. */
static void draw_keys(const workload *work, size_t step, int64_t *keys) {
    double low = area(1.5) - 1;
    double high = area((double)work->rows + 0.5);
    uint64_t draw = (uint64_t)step << 32;
    for (size_t i = 0; i < work->on->ids;) {
        double u =
            low + (high - low) * (double)(sw_mix64(++draw * SW_GOLDEN_RATIO_64) >> 11) * 0x1p-53;
        double rank = fmax(floor(pow(u * (1 - EXPONENT), 1 / (1 - EXPONENT)) + 0.5), 1);
        keys[i] = (int64_t)sw_min((uint64_t)rank, work->rows);
        i += u >= area(rank + 0.5) - pow(rank, -EXPONENT);
    }
}

/* Tables */

static void set_size(sw_settings *settings, const char *name, uint64_t bytes) {
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64, bytes);
    must(sw_settings_set(settings, name, text));
}

static sw_estimate estimate(const workload *work, uint64_t rows) {
    sw_estimate made = {.size = sizeof made};
    must(sw_table_estimate(&work->options, rows, &made));
    return made;
}

/* The device budget is for everything there, buffers included. */
static sw_table *open_table(const workload *work, bool has_device, sw_context **context) {
    sw_settings *settings;
    must(sw_settings_create(&settings));
    set_size(settings, "offload_cpu_size",
             estimate(work, work->rows).memory_only_bytes / 8 * 9 + 4 * SW_MIB);
    set_size(settings, "offload_disk_size", 0);
    must(sw_settings_set(settings, "device", has_device ? "cuda" : "none"));
    set_size(settings, "device_mem_size", work->rows * DIM * 3 * sizeof(float) / 10);
    must(sw_context_create(settings, context));
    sw_settings_close(settings);
    sw_table *table;
    must(sw_table_create(*context, &work->options, &table));
    return table;
}

/* One bag takes all of a batch's rows, so that none is copied out. */
static void admit(sw_table *table, const int64_t *keys, size_t count) {
    float sum[DIM];
    must(sw_table_pool(table, keys, count, &(int64_t){0}, 1, SW_POOL_SUM, NULL, true, sum));
}

/* Hot rows must not lie side by side in the host's memory. */
static void fill_table(const workload *work, sw_table *table) {
    const uint64_t prime = UINT64_C(4294967311);
    for (uint64_t first = 0; first < work->rows; first += work->on->ids) {
        size_t count = sw_min(work->rows - first, work->on->ids);
        for (size_t i = 0; i < count; i++)
            work->keys[i] = (int64_t)((first + i) * prime % work->rows + 1);
        admit(table, work->keys, count);
    }
}

/* Steps */

typedef struct reading {
    sw_context_stats context;
    sw_table_stats table;
} reading;

static reading read_stats(sw_context *context, sw_table *table) {
    reading now = {{.size = sizeof now.context}, {.size = sizeof now.table}};
    must(sw_context_get_stats(context, &now.context));
    must(sw_table_get_stats(table, &now.table));
    return now;
}

/* Returns the seconds for each, and adds those spent in each call. */
static double run_steps(const workload *work, sw_table *table, size_t first, size_t count,
                        double in_calls[2]) {
    const bench *on = work->on;
    for (size_t step = 0; step < count; step++)
        draw_keys(work, first + step, work->keys + step * on->ids);
    uint64_t start = sw_os_nanoseconds();
    for (size_t step = 0; step < count; step++) {
        const int64_t *keys = work->keys + step * on->ids;
        uint64_t before = sw_os_nanoseconds();
        must(sw_table_get_on_device(table, keys, on->ids, true, on->stream, work->out));
        uint64_t between = sw_os_nanoseconds();
        must(sw_table_apply_gradients_on_device(table, keys, on->ids, work->device_gradients,
                                                on->stream, NULL));
        in_calls[0] += (double)(between - before) * 1e-9;
        in_calls[1] += (double)(sw_os_nanoseconds() - between) * 1e-9;
    }
    return finish(on, start) / (double)count;
}

static void report(const workload *work, double seconds, const double in_calls[2],
                   const reading *before, const reading *after) {
    const double steps = ROUNDS * TIMED_STEPS;
    printf("\nForward, backward and Adam: %" PRIu32 " fresh Zipf %.2f ids a step, dim %d, %" PRIu64
           " rows, %.1f%% of them on the device\n",
           work->on->ids, EXPONENT, DIM, work->rows,
           100 * (double)after->table.device_rows / (double)work->rows);
    printf("  %.2f ms a step (target on an H100 with 50,000,000 rows: %.0f)\n", seconds * 1e3,
           TARGET_MILLISECONDS);
    printf(
        "  in the lookup %.2f ms, in the update %.2f ms; of those, waiting for the device %.2f\n",
        in_calls[0] / steps * 1e3, in_calls[1] / steps * 1e3,
        (after->context.device_stall_seconds - before->context.device_stall_seconds) / steps * 1e3);
    printf("  %.0f rows brought up a step; %.1f MB up and %.1f MB down\n",
           (double)(after->table.promoted - before->table.promoted) / steps,
           (double)(after->context.bytes_to_device - before->context.bytes_to_device) / steps / 1e6,
           (double)(after->context.bytes_from_device - before->context.bytes_from_device) / steps /
               1e6);
}

static void time_steps(const workload *work, sw_context *context, sw_table *table) {
    for (size_t step = 0; step < work->warm_steps; step += TIMED_STEPS)
        run_steps(work, table, step, TIMED_STEPS, (double[2]){0});
    reading before = read_stats(context, table);
    double seconds[ROUNDS];
    double in_calls[2] = {0};
    for (size_t round = 0; round < ROUNDS; round++)
        seconds[round] =
            run_steps(work, table, work->warm_steps + round * TIMED_STEPS, TIMED_STEPS, in_calls);
    reading after = read_stats(context, table);
    report(work, median(seconds, ROUNDS), in_calls, &before, &after);
}

/* Checking */

/* Moves the sampled keys to the front, with their gradients in `sampled`. */
static size_t sample(const workload *work, size_t step, float *sampled) {
    draw_keys(work, step, work->keys);
    size_t count = 0;
    for (size_t i = 0; i < work->on->ids; i++) {
        if (work->keys[i] % SAMPLING != 1)
            continue;
        memcpy(sampled + count * DIM, work->gradients + i * DIM, DIM * sizeof(float));
        work->keys[count++] = work->keys[i];
    }
    return count;
}

static void check_against_cpu(const workload *work, sw_table *table) {
    const bench *on = work->on;
    size_t bytes = (size_t)on->ids * DIM * sizeof(float);
    float *rows = host_allocate(bytes);
    sw_context *context;
    sw_table *twin = open_table(work, false, &context);
    size_t steps = work->warm_steps + (size_t)ROUNDS * TIMED_STEPS;
    for (size_t step = 0; step < steps; step++) {
        size_t count = sample(work, step, rows);
        admit(twin, work->keys, count);
        must(sw_table_apply_gradients(twin, work->keys, count, rows, NULL));
    }
    /* Many of the first step's rows have since been written back. */
    for (size_t step = 0; step < steps; step += steps - 1) {
        size_t count = sample(work, step, rows);
        must(sw_table_get(twin, work->keys, count, false, rows));
        must(sw_table_get_on_device(table, work->keys, count, false, on->stream, work->out));
        require_equal(on, work->out, rows, count * DIM * sizeof(float));
    }
    sw_table_close(twin);
    sw_context_close(context);
    host_free(rows, bytes);
}

void measure_step(const bench *on) {
    workload work = {.on = on, .rows = (uint64_t)on->rows * 10};
    must(sw_optimizer_init(&work.adam, sizeof work.adam, SW_OPTIMIZER_ADAM));
    must(sw_table_options_init(&work.options, sizeof work.options, DIM));
    work.options.optimizer = &work.adam;
    while (estimate(&work, work.rows).total_bytes > sw_os_available_memory(SW_THIS_MACHINE) / 4 * 3)
        work.rows -= work.rows / 5;
    work.warm_steps = sw_round_up(2 * work.rows / on->ids, TIMED_STEPS);

    size_t floats = (size_t)on->ids * DIM;
    size_t key_bytes = (size_t)TIMED_STEPS * on->ids * sizeof(int64_t);
    work.keys = host_allocate(key_bytes);
    work.gradients = host_allocate(floats * sizeof(float));
    for (size_t i = 0; i < floats; i++)
        work.gradients[i] = (float)(sw_mix64(i) >> 40) * 0x1p-23F - 1;
    work.device_gradients = upload(on, work.gradients, floats * sizeof(float));
    work.out = device_allocate(on, floats * sizeof(float));

    sw_context *context;
    sw_table *table = open_table(&work, true, &context);
    fill_table(&work, table);
    time_steps(&work, context, table);
    check_against_cpu(&work, table);
    sw_table_close(table);
    sw_context_close(context);
    device_free(on, work.out);
    device_free(on, work.device_gradients);
    host_free(work.gradients, floats * sizeof(float));
    host_free(work.keys, key_bytes);
}
