#include "table/device/update.h"

#include <string.h>

#include "kernels/optimizer.h"
#include "table/device/call.h"
#include "table/device/channel.h"
#include "table/device/promote.h"

enum {
    /* A source and a scale; and as many groups, each with a key, a slot and a start. */
    TERM_BYTES = 24,
    AHEAD = 16,
};

/* Some groups of one partition. Their slots are in `groups->positions`; one without is left out. */
typedef struct part {
    const sw_groups *groups;
    const uint32_t *numbers; /* NULL for the first `count`. */
    size_t count;
    size_t rows; /* How many have slots, and their terms. */
    size_t terms;
    size_t first_row; /* Where in the packet they go. */
    size_t first_term;
} part;

typedef struct launch {
    sw_write_job *job;
    part parts[SW_MOST_WRITE_PARTITIONS];
    size_t part_count;
    sw_device_matrix values;
    bool scaled;
    bool has_keys;
    sw_array_pair slots;
    sw_array_pair sources;
    sw_array_pair starts;
    sw_array_pair scales;
    sw_array_pair keys;
} launch;

size_t sw_device_most_occurrences(const sw_table *table) {
    return sw_channel_most_terms(table->store->device.channel, &table->spec.format, TERM_BYTES);
}

static size_t group_terms(const sw_groups *groups, size_t group) {
    return groups->starts[group + 1] - groups->starts[group];
}

/* One operation */

static void start_launch(launch *next, sw_write_job *job, size_t parts) {
    const sw_batch *batch = job->batch;
    *next = (launch){
        .job = job,
        .part_count = parts,
        .values = {job->values.data, (uint32_t)(batch->pooled ? batch->bags : batch->count)},
        .scaled = job->partitions[0].groups.scales || job->values.scale != 1,
        .has_keys = job->table->spec.format.dtype != SW_FLOAT32,
    };
}

static void list_terms(const launch *next, const sw_groups *groups, size_t group, size_t term) {
    uint32_t *sources = (uint32_t *)next->sources.host + term;
    float *scales = (float *)next->scales.host + term;
    size_t first = groups->starts[group];
    size_t count = group_terms(groups, group);
    for (size_t i = 0; i < count; i++)
        sources[i] = groups->sources[first + i];
    for (size_t i = 0; next->scaled && i < count; i++)
        scales[i] = groups->scales ? groups->scales[first + i] : next->job->values.scale;
}

static void list_part(void *argument, size_t number) {
    const launch *next = argument;
    const part *own = &next->parts[number];
    const sw_groups *groups = own->groups;
    size_t row = own->first_row;
    size_t term = own->first_term;
    for (size_t i = 0; i < own->count; i++) {
        size_t group = own->numbers ? own->numbers[i] : i;
        if (groups->positions[group] == SW_DEVICE_NO_SLOT)
            continue;
        ((uint32_t *)next->slots.host)[row] = groups->positions[group];
        if (next->job->is_put) {
            ((uint32_t *)next->sources.host)[row++] =
                groups->sources[groups->starts[group + 1] - 1];
            continue;
        }
        if (next->has_keys)
            ((int64_t *)next->keys.host)[row] = groups->keys[group];
        ((uint32_t *)next->starts.host)[row++] = (uint32_t)term;
        list_terms(next, groups, group, term);
        term += group_terms(groups, group);
    }
}

static void add_arrays(launch *next, sw_packet *packet, size_t rows, size_t terms) {
    const sw_channel *channel = next->job->table->store->device.channel;
    bool is_put = next->job->is_put;
    next->slots = sw_channel_add(channel, packet, rows * sizeof(uint32_t));
    next->sources = sw_channel_add(channel, packet, (is_put ? rows : terms) * sizeof(uint32_t));
    if (is_put)
        return;
    sw_array_pair starts = sw_channel_add(channel, packet, (rows + 1) * sizeof(uint32_t));
    ((uint32_t *)starts.host)[rows] = (uint32_t)terms;
    next->starts = starts;
    next->scales = sw_channel_add(channel, packet, next->scaled ? terms * sizeof(float) : 0);
    next->keys = sw_channel_add(channel, packet, next->has_keys ? rows * sizeof(int64_t) : 0);
}

static sw_status queue_operation(const launch *next, size_t rows, size_t terms) {
    const sw_write_job *job = next->job;
    sw_channel *channel = job->table->store->device.channel;
    const sw_device_pool *pool = &job->table->device.pool;
    if (job->is_put)
        return channel->ops->scatter(channel->device, &channel->work, pool, &next->values,
                                     next->sources.device, next->slots.device, (uint32_t)rows);
    sw_device_groups groups = {
        .runs = {(uint32_t)rows, (uint32_t)terms, next->starts.device},
        .slots = next->slots.device,
        .keys = next->has_keys ? next->keys.device : NULL,
        .sources = next->sources.device,
        .scales = next->scaled ? next->scales.device : NULL,
        .gradients = next->values,
        .host_starts = next->starts.host,
    };
    return channel->ops->update(channel->device, &channel->work, pool, &job->step, &groups);
}

static sw_status run_launch(launch *next) {
    sw_table *table = next->job->table;
    sw_channel *channel = table->store->device.channel;
    size_t rows = 0;
    size_t terms = 0;
    for (size_t i = 0; i < next->part_count; i++) {
        next->parts[i].first_row = rows;
        next->parts[i].first_term = terms;
        rows += next->parts[i].rows;
        terms += next->parts[i].terms;
    }
    if (rows == 0)
        return SW_OK;
    table->changes.dirty = true;
    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, terms * 2 * sizeof(uint32_t) + rows * 2 * sizeof(int64_t),
                           &packet));
    add_arrays(next, packet, rows, terms);
    sw_workers_run(table->context->workers, next->part_count, list_part, next);
    SW_TRY(sw_channel_send(channel, packet));
    return sw_channel_finish(channel, packet, queue_operation(next, rows, terms));
}

/* Rows that are on the device */

/* Finds the slots of the piece's rows, which count as written, and lists the groups that wait. */
static part claim_rows(const sw_write_job *job, sw_write_partition *own) {
    const sw_table *table = job->table;
    const sw_groups *groups = &own->groups;
    part ready = {.groups = groups, .count = groups->count};
    own->waiting = own->done = 0;
    for (size_t first = 0; first < groups->count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        uint32_t *slots = groups->positions + first;
        size_t count = sw_min(groups->count - first, SW_CHUNK);
        sw_partitions_locate(table, groups->keys + first, count, SW_WRITES_DEVICE, locations);
        for (size_t i = 0, group = first; i < count; i++, group++) {
            bool there = sw_is_on_device(locations[i]);
            slots[i] = there ? sw_device_slot_of(locations[i]) : SW_DEVICE_NO_SLOT;
            ready.rows += there;
            if (there)
                ready.terms += group_terms(groups, group);
            else if (job->is_put || sw_has_row(locations[i]))
                groups->spare[own->waiting++] = (uint32_t)group;
            else
                own->skipped += group_terms(groups, group);
        }
        sw_device_slots_use(&table->device.slots, slots, count, job->lone);
    }
    return ready;
}

static void next_piece(void *argument, size_t number) {
    launch *next = argument;
    sw_write_partition *own = &next->job->partitions[number];
    own->finished = own->finished || !sw_groups_next(&own->groups);
    if (own->finished)
        return;
    if (own->groups.oversized)
        sw_partition_defer_oversized(own);
    else
        next->parts[number] = claim_rows(next->job, own);
}

/* The other rows */

/* Brings the first of the partition's waiting rows, at least one, as the launch's part, and has
 * them written. */
static sw_status bring_and_write(launch *next, sw_write_partition *own,
                                 sw_status (*write)(launch *next, sw_write_partition *own)) {
    const sw_write_job *job = next->job;
    sw_table *table = job->table;
    part *brought = &next->parts[0];
    const sw_groups *groups = &own->groups;
    size_t left = own->waiting - own->done;
    *brought = (part){.groups = groups, .numbers = groups->spare + own->done};
    /* If rows cannot leave, the slots that are free are used up first. */
    sw_status status = sw_device_call_make_room(table, left);
    if (status == SW_ERROR_DEVICE || sw_device_slots_available(&table->device.slots) == 0)
        SW_TRY(status);

    sw_promotion promotion;
    SW_TRY(sw_promotion_begin(&promotion, table, job->is_put ? SW_TO_PUT : SW_TO_UPDATE, left));
    for (size_t i = 0; i < left; i++) {
        if (i + AHEAD < left)
            sw_index_prefetch(&table->index, groups->keys[brought->numbers[i + AHEAD]]);
        size_t group = brought->numbers[i];
        int64_t key = groups->keys[group];
        if (!sw_promotion_add(&promotion, key, sw_entry_location(sw_index_find(&table->index, key)),
                              &groups->positions[group]))
            break;
        brought->terms += group_terms(groups, group);
    }
    brought->count = brought->rows = promotion.count;
    status = sw_promotion_send(&promotion);
    if (status == SW_OK)
        status = write(next, own);
    if (status != SW_OK)
        sw_promotion_forget_new_rows(&promotion);
    sw_promotion_end(&promotion);
    return status;
}

static sw_status write_brought(launch *next, sw_write_partition *own) {
    SW_TRY(run_launch(next));
    own->done += next->parts[0].count;
    return SW_OK;
}

static sw_status write_waiting(sw_write_job *job, sw_write_partition *own) {
    while (own->done < own->waiting) {
        launch next;
        start_launch(&next, job, 1);
        SW_TRY(bring_and_write(&next, own, write_brought));
    }
    return SW_OK;
}

/* A key with more occurrences than a piece holds */

static sw_status start_sum(sw_channel *channel, uint32_t dim) {
    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, dim * sizeof(float), &packet));
    sw_array_pair zeros = {sw_channel_add(channel, packet, dim * sizeof(float)).host,
                           channel->spare_row};
    for (uint32_t i = 0; i < dim; i++)
        ((float *)zeros.host)[i] = -0.0F;
    return sw_channel_finish(
        channel, packet, sw_channel_copy(channel, SW_HOST_TO_DEVICE, zeros, dim * sizeof(float)));
}

/* Adds up its gradients in the spare row, as the update would. */
static sw_status sum_oversized(const launch *next, const sw_groups *groups) {
    const sw_table *table = next->job->table;
    sw_channel *channel = table->store->device.channel;
    sw_row_format format =
        sw_row_format_make(table->spec.format.dim, SW_FLOAT32, SW_OPTIMIZER_NONE);
    sw_device_pool gradients = {(void *)next->values.values, next->values.rows, format.row_bytes,
                                format};
    size_t most = sw_device_most_occurrences(table);
    SW_TRY(start_sum(channel, format.dim));
    for (sw_term_cursor at = {0, 0}; at.position < groups->batch->count;) {
        sw_packet *packet;
        SW_TRY(sw_channel_take(channel, (2 * most + 2) * sizeof(uint32_t), &packet));
        sw_array_pair starts = sw_channel_add(channel, packet, 2 * sizeof(uint32_t));
        sw_array_pair sources = sw_channel_add(channel, packet, most * sizeof(uint32_t));
        sw_array_pair factors = sw_channel_add(channel, packet, most * sizeof(float));
        uint32_t count = sw_groups_list_oversized(groups, &at, most, sources.host, factors.host);
        memcpy(starts.host, (const uint32_t[]){0, count}, 2 * sizeof(uint32_t));
        sw_device_bags bag = {
            {1, count, starts.device}, sources.device, factors.device, true, starts.host};
        SW_TRY(sw_channel_send(channel, packet));
        SW_TRY(sw_channel_finish(channel, packet,
                                 channel->ops->pool(channel->device, &channel->work, &gradients,
                                                    &bag, channel->spare_row)));
    }
    return SW_OK;
}

/* It is written as a key with one term: its last row, or its sum. */
static sw_status write_as_one_term(launch *next, sw_write_partition *own) {
    sw_groups *groups = &own->groups;
    if (next->parts[0].rows == 0)
        return SW_OK;
    groups->spare[0] = 0;
    own->waiting = 1;
    if (!next->job->is_put) {
        SW_TRY(sum_oversized(next, groups));
        next->values = (sw_device_matrix){next->job->table->store->device.channel->spare_row, 1};
        next->scaled = false;
        groups->sources[0] = 0;
    }
    groups->starts[1] = 1;
    next->parts[0].terms = 1;
    SW_TRY(run_launch(next));
    own->done = 1;
    return SW_OK;
}

static sw_status write_oversized(sw_write_job *job, sw_write_partition *own) {
    launch next;
    start_launch(&next, job, 1);
    next.parts[0] = claim_rows(job, own);
    return own->waiting > 0 ? bring_and_write(&next, own, write_as_one_term)
                            : write_as_one_term(&next, own);
}

sw_status sw_device_run_partitions(sw_write_job *job) {
    for (bool finished = false; !finished;) {
        launch next;
        start_launch(&next, job, job->partition_count);
        sw_workers_run(job->table->context->workers, job->partition_count, next_piece, &next);
        sw_status status = run_launch(&next);
        for (size_t i = 0; i < job->partition_count; i++)
            job->partitions[i].held_back = status != SW_OK && !job->partitions[i].finished;
        SW_TRY(status);
        finished = true;
        for (size_t i = 0; i < job->partition_count; i++) {
            sw_write_partition *own = &job->partitions[i];
            if (own->finished)
                continue;
            SW_TRY(own->groups.oversized ? write_oversized(job, own) : write_waiting(job, own));
            finished &= sw_groups_is_last(&own->groups);
        }
    }
    return SW_OK;
}
