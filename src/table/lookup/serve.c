#include "table/lookup/serve.h"

enum {
    TASK_KEYS = 2 * SW_CHUNK,
    DRAWN_BYTES = 32768,
};

/* A larger output would push the index and the hot rows out of the processor's caches. */
#define STREAMED_BYTES (8 * SW_MIB)

typedef struct job {
    const sw_lookup *lookup;
    size_t begin;
    size_t end;
    size_t heat_stride;
    bool stream;
    atomic_size_t stopped_at;
} job;

/* The rows of a run of keys, and the memory of those that were drawn for keys without one. */
typedef struct run {
    const void *rows[SW_CHUNK];
    size_t drawn_count;
    int64_t drawn_keys[SW_CHUNK];
    void *drawn_rows[SW_CHUNK];
    _Alignas(64) char drawn[DRAWN_BYTES];
} run;

bool sw_serve_stages_missing_rows(const sw_table *table) {
    return !table->missing_row && table->spec.format.state_offset > DRAWN_BYTES;
}

/* Finding rows */

/* The row of a key that is not in the cache; NULL if it is not at hand. */
static const void *other_row(const sw_lookup *lookup, int64_t key, sw_location location,
                             run *found) {
    const sw_table *table = lookup->table;
    if (!sw_has_row(location)) {
        if (lookup->needs_rows)
            return NULL;
        if (table->missing_row)
            return table->missing_row;
        size_t bytes = table->spec.format.state_offset;
        if ((found->drawn_count + 1) * bytes <= DRAWN_BYTES) {
            void *row = found->drawn + found->drawn_count * bytes;
            found->drawn_keys[found->drawn_count] = key;
            return found->drawn_rows[found->drawn_count++] = row;
        }
    }
    const sw_stage *stage = lookup->stage;
    const sw_staged *item = stage ? sw_stage_find(stage, key) : NULL;
    return item ? sw_stage_row(stage, (size_t)(item - stage->items)) : NULL;
}

/* Returns how many keys, from the first, have their rows at hand. */
static size_t find_rows(const sw_lookup *lookup, const int64_t *keys, const sw_location *locations,
                        size_t count, run *found) {
    const sw_table *table = lookup->table;
    if (sw_cache_find_rows(&table->cache, locations, count, (void **)found->rows))
        return count;
    found->drawn_count = 0;
    size_t i = 0;
    while (i < count &&
           (found->rows[i] || (found->rows[i] = other_row(lookup, keys[i], locations[i], found))))
        i++;
    if (found->drawn_count > 0)
        table->context->kernels->initialize(&table->spec.format, &table->spec.initializer,
                                            found->drawn_keys, found->drawn_rows,
                                            found->drawn_count);
    return i;
}

/* Pooling */

static void take_means(const sw_lookup *lookup, size_t first_bag, size_t end_bag, size_t end) {
    size_t dim = lookup->table->spec.format.dim;
    for (size_t bag = first_bag; bag < end_bag; bag++) {
        size_t bag_end = sw_bag_start(lookup->batch, bag + 1);
        size_t length = bag_end - sw_bag_start(lookup->batch, bag);
        if (length > 1 && bag_end <= end)
            lookup->table->context->kernels->divide(lookup->out + bag * dim, dim, (float)length);
    }
}

/* Adds the rows of the keys from `begin` up to `end` to their bags, which may reach past both. */
static void pool_rows(const sw_lookup *lookup, size_t begin, size_t end, const void *const *rows) {
    const sw_batch *batch = lookup->batch;
    const sw_row_format *format = &lookup->table->spec.format;
    const float *weights = batch->weights ? batch->weights + begin : NULL;
    size_t bag = sw_first_bag_from(batch, begin);
    bool resume = sw_bag_start(batch, bag) > begin;
    for (bag -= resume; sw_bag_start(batch, bag) < end; resume = false) {
        uint32_t starts[SW_CHUNK + 1];
        size_t count = 0;
        starts[0] = (uint32_t)sw_excess(sw_bag_start(batch, bag), begin);
        for (; count < SW_CHUNK && sw_bag_start(batch, bag + count) < end; count++)
            starts[count + 1] =
                (uint32_t)(sw_min(sw_bag_start(batch, bag + count + 1), end) - begin);
        lookup->table->context->kernels->pool(format, rows, weights, starts, count, resume,
                                              lookup->out + bag * format->dim);
        if (batch->mode == SW_POOL_MEAN)
            take_means(lookup, bag, bag + count, end);
        bag += count;
    }
}

/* Tasks */

static bool serve_chunk(const job *work, size_t begin, size_t count) {
    const sw_lookup *lookup = work->lookup;
    const sw_table *table = lookup->table;
    const sw_row_format *format = &table->spec.format;
    const int64_t *keys = lookup->batch->keys + begin;
    sw_location locations[SW_CHUNK];
    sw_index_locate(&table->index, keys, count, locations);

    run found;
    for (size_t done = 0; done < count;) {
        size_t ready = find_rows(lookup, keys + done, locations + done, count - done, &found);
        if (ready == 0)
            return false;
        size_t at = begin + done;
        if (lookup->batch->pooled)
            pool_rows(lookup, at, at + ready, found.rows);
        else
            table->context->kernels->gather(format, found.rows, ready, work->stream,
                                            lookup->out + at * format->dim);
        done += ready;
    }
    if (work->heat_stride > 0)
        sw_cache_warm(&table->cache, locations, count, work->heat_stride);
    return true;
}

/* Tasks meet where a bag starts, so that one thread takes each sum. */
static size_t task_start(const job *work, size_t task) {
    const sw_batch *batch = work->lookup->batch;
    size_t position = work->begin + task * TASK_KEYS;
    if (batch->pooled && task > 0)
        position = sw_bag_start(batch, sw_first_bag_from(batch, position));
    return sw_min(position, work->end);
}

static void run_task(void *argument, size_t task) {
    job *work = argument;
    size_t begin = task_start(work, task);
    size_t end = task_start(work, task + 1);
    size_t stopped_at = work->stopped_at;
    if (begin >= stopped_at)
        return;
    for (size_t at = begin; at < end; at += SW_CHUNK) {
        if (serve_chunk(work, at, sw_min(end - at, SW_CHUNK)))
            continue;
        while (begin < stopped_at &&
               !atomic_compare_exchange_weak(&work->stopped_at, &stopped_at, begin))
            continue;
        return;
    }
}

size_t sw_serve(const sw_lookup *lookup, size_t begin, size_t end) {
    const sw_table *table = lookup->table;
    job work = {
        .lookup = lookup,
        .begin = begin,
        .end = end,
        .heat_stride = sw_table_heat_stride(table),
        .stream = lookup->batch->count * table->spec.format.dim * sizeof(float) >= STREAMED_BYTES,
        .stopped_at = end,
    };
    sw_workers_run(table->context->workers, sw_divide_up(end - begin, TASK_KEYS), run_task, &work);
    return work.stopped_at;
}
