/* The row operations, each beside its floor: the time in which a copy within the device would move
 * the least bytes that the operation must read and write. */
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_thread.h"
#include "batches.h"
#include "kernels/optimizer.h"
#include "table.h"

static const struct {
    const char *name;
    uint32_t dim;
    sw_dtype dtype;
    sw_optimizer_kind optimizer;
} TABLES[] = {
    {"dim 128, float32, Adam", 128, SW_FLOAT32, SW_OPTIMIZER_ADAM},
    {"dim 128, bfloat16, row-wise Adagrad", 128, SW_BFLOAT16, SW_OPTIMIZER_ROWWISE_ADAGRAD},
    {"dim 16, float32, Adagrad", 16, SW_FLOAT32, SW_OPTIMIZER_ADAGRAD},
};

static const struct {
    const char *name;
    double exponent;
} SKEWS[] = {{"Zipf 1.05", 1.05}, {"uniform", 0}};

enum {
    SHORT_BAG = 20,
    LONG_BAG = 1000,
};

typedef struct timing {
    double seconds;
    double least_bytes;
} timing;

/* Each operation runs on every batch twice, and the second round is what counts. */
typedef double timings[2 * BATCHES];

static double second_round(timings seconds) {
    return median(seconds + BATCHES, BATCHES);
}

static size_t out_bytes(const table *rows, size_t count) {
    return count * rows->pool.format.dim * sizeof(float);
}

static double lookup_bytes(const table *rows, const batch *ids, size_t outputs) {
    return (double)ids->groups * rows->pool.format.value_bytes +
           (double)(rows->on->ids * sizeof(uint32_t) + out_bytes(rows, outputs));
}

static const void *const *looked_up(const table *rows, const batch *ids) {
    return (const void *const *)table_addresses(rows, ids->host.slots, rows->on->ids);
}

static timing time_gather(const table *rows, const batch *batches) {
    const bench *on = rows->on;
    timings seconds;
    for (size_t i = 0; i < SW_COUNT_OF(seconds); i++) {
        uint64_t start = sw_os_nanoseconds();
        must(on->device->ops->gather(on->device, &(sw_device_work){.stream = on->stream},
                                     &rows->pool, batches[i % BATCHES].device.slots, on->ids,
                                     rows->out));
        seconds[i] = finish(on, start);
    }
    const batch *last = &batches[BATCHES - 1];
    rows->cpu->gather(&rows->pool.format, looked_up(rows, last), on->ids, true, rows->host_out);
    require_equal(on, rows->out, rows->host_out, out_bytes(rows, on->ids));
    return (timing){second_round(seconds), lookup_bytes(rows, last, on->ids)};
}

static timing time_pool(const table *rows, const batch *batches, uint32_t bag) {
    const bench *on = rows->on;
    uint32_t count = sw_divide_up(on->ids, bag);
    size_t starts_bytes = (count + 1) * sizeof(uint32_t);
    uint32_t *starts = host_allocate(starts_bytes);
    for (uint32_t i = 0; i <= count; i++)
        starts[i] = sw_min((uint64_t)i * bag, on->ids);
    sw_device_bags bags = {.runs = {count, on->ids, upload(on, starts, starts_bytes)}};
    timings seconds;
    for (size_t i = 0; i < SW_COUNT_OF(seconds); i++) {
        bags.slots = batches[i % BATCHES].device.slots;
        uint64_t start = sw_os_nanoseconds();
        must(on->device->ops->pool(
            on->device, &(sw_device_work){.stream = on->stream, .workspace = rows->workspace},
            &rows->pool, &bags, rows->out));
        seconds[i] = finish(on, start);
    }
    const batch *last = &batches[BATCHES - 1];
    rows->cpu->pool(&rows->pool.format, looked_up(rows, last), NULL, starts, count, false,
                    rows->host_out);
    require_equal(on, rows->out, rows->host_out, out_bytes(rows, count));
    device_free(on, bags.runs.starts);
    host_free(starts, starts_bytes);
    return (timing){second_round(seconds), lookup_bytes(rows, last, count)};
}

static sw_step step_of(const table *rows, size_t later) {
    uint64_t number = rows->updates + later + 1;
    return sw_step_make(&rows->optimizer, number, 1, number);
}

static void update_on_cpu(const table *rows, const batch *ids, sw_step step) {
    sw_gradient_groups groups = {.count = ids->groups,
                                 .rows = table_addresses(rows, ids->host.group_slots, ids->groups),
                                 .keys = ids->host.group_keys,
                                 .starts = ids->host.starts,
                                 .sources = ids->host.sources,
                                 .gradients = rows->host_gradients};
    rows->cpu->update(&rows->pool.format, &step, &groups);
}

static timing time_update(table *rows, const batch *batches) {
    const bench *on = rows->on;
    timings seconds;
    for (size_t i = 0; i < SW_COUNT_OF(seconds); i++) {
        const batch *ids = &batches[i % BATCHES];
        sw_step step = step_of(rows, i);
        sw_device_groups groups = {.runs = {ids->groups, on->ids, ids->device.starts},
                                   .slots = ids->device.group_slots,
                                   .keys = ids->device.group_keys,
                                   .sources = ids->device.sources,
                                   .gradients = {rows->gradients, on->ids}};
        uint64_t start = sw_os_nanoseconds();
        must(on->device->ops->update(
            on->device, &(sw_device_work){.stream = on->stream, .workspace = rows->workspace},
            &rows->pool, &step, &groups));
        seconds[i] = finish(on, start);
    }
    for (size_t i = 0; i < SW_COUNT_OF(seconds); i++)
        update_on_cpu(rows, &batches[i % BATCHES], step_of(rows, i));
    rows->updates += SW_COUNT_OF(seconds);
    require_equal(on, rows->pool.base, rows->host_pool, table_pool_bytes(rows));
    double row_traffic = 2.0 * batches->groups * (rows->pool.format.row_bytes + sizeof(uint32_t));
    return (timing){second_round(seconds),
                    row_traffic + (double)(on->ids * sizeof(uint32_t) + out_bytes(rows, on->ids))};
}

static void print_cell(timing taken, double bandwidth) {
    printf(" %.2f (%.2f) |", taken.seconds * 1e3, taken.least_bytes / bandwidth * 1e3);
}

void measure_rows(const bench *on, double bandwidth) {
    batch batches[SW_COUNT_OF(SKEWS)][BATCHES];
    printf("%s ids a batch, on %s rows.\n", sw_count_text(on->ids).text,
           sw_count_text(on->rows).text);
    for (size_t skew = 0; skew < SW_COUNT_OF(SKEWS); skew++) {
        batches_make(on, SKEWS[skew].exponent, batches[skew]);
        printf("The first %s batch has %s distinct rows; the hottest occurs %s times.\n",
               SKEWS[skew].name, sw_count_text(batches[skew]->groups).text,
               sw_count_text(batches[skew]->longest_group).text);
    }
    printf("\nMilliseconds, with the floor in brackets:\n\n"
           "| Table | Ids | Gather | Pool, bags of %d | Pool, bags of %d | Update |\n"
           "|---|---|---|---|---|---|\n",
           SHORT_BAG, LONG_BAG);
    for (size_t i = 0; i < SW_COUNT_OF(TABLES); i++) {
        table rows = table_make(on, TABLES[i].dim, TABLES[i].dtype, TABLES[i].optimizer);
        for (size_t skew = 0; skew < SW_COUNT_OF(SKEWS); skew++) {
            printf("| %s | %s |", TABLES[i].name, SKEWS[skew].name);
            print_cell(time_gather(&rows, batches[skew]), bandwidth);
            print_cell(time_pool(&rows, batches[skew], SHORT_BAG), bandwidth);
            print_cell(time_pool(&rows, batches[skew], LONG_BAG), bandwidth);
            print_cell(time_update(&rows, batches[skew]), bandwidth);
            printf("\n");
        }
        table_free(&rows);
    }
    printf("\nEach last output, and all rows after the updates, have the CPU's bits.\n");
    for (size_t skew = 0; skew < SW_COUNT_OF(SKEWS); skew++)
        batches_free(on, batches[skew]);
}
