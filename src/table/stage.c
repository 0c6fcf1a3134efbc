#include "table/stage.h"

#include <string.h>

#include "kernels/mix.h"

enum {
    ITEM_BITS = 20,
    /* The bounce buffer is cut into parts, each one token; some are read while one is unpacked. */
    MOST_PARTS = 6,
    PART_SPANS = 128,
    /* A random read costs about as much as this many bytes of a sequential one. */
    WORTHWHILE_GAP = 8192,
};

sw_status sw_stage_begin(sw_stage *stage, size_t row_bytes, size_t wanted) {
    sw_context *context = stage->context;
    size_t item_bytes = row_bytes + sizeof(sw_staged) + 2 * sizeof(uint64_t) + 2 * sizeof(uint32_t);
    size_t most = sw_min(context->layout.stage_bytes / item_bytes, (size_t)1 << ITEM_BITS);
    size_t capacity = sw_clamp(wanted, 1, most);
    SW_TRY(sw_region_grow(&stage->memory, &context->host, capacity * item_bytes));
    stage->row_bytes = row_bytes;
    stage->capacity = capacity;
    stage->count = 0;
    stage->read_count = 0;
    stage->reads = stage->memory.base;
    stage->sort_space = stage->reads + capacity;
    stage->items = (sw_staged *)(stage->sort_space + capacity);
    stage->by_key = (uint32_t *)(stage->items + capacity);
    stage->rows = (char *)(stage->by_key + 2 * capacity);
    memset(stage->by_key, 0, 2 * capacity * sizeof(uint32_t));
    return SW_OK;
}

/* The cell that names the key's item, or the empty one that would. */
static uint32_t *cell_of(const sw_stage *stage, int64_t key) {
    size_t cells = 2 * stage->capacity;
    size_t at = sw_scale_hash(sw_mix((uint64_t)key ^ stage->salt), cells);
    while (stage->by_key[at] != 0 && stage->items[stage->by_key[at] - 1].key != key)
        at = at + 1 == cells ? 0 : at + 1;
    return &stage->by_key[at];
}

void *sw_stage_add(sw_stage *stage, int64_t key, sw_location location, sw_staged_state state,
                   unsigned heat) {
    *cell_of(stage, key) = (uint32_t)stage->count + 1;
    stage->items[stage->count] = (sw_staged){key, location, 0, (uint8_t)state, (uint8_t)heat};
    return sw_stage_row(stage, stage->count++);
}

sw_staged *sw_stage_find(const sw_stage *stage, int64_t key) {
    uint32_t cell = *cell_of(stage, key);
    return cell == 0 ? NULL : &stage->items[cell - 1];
}

void sw_stage_destroy(sw_stage *stage) {
    sw_region_release(&stage->memory, &stage->context->host);
    sw_region_release(&stage->bounce, &stage->context->host);
}

static sw_status unpack(sw_stage *stage, const sw_log *log, size_t item, const char *record) {
    sw_staged *staged = &stage->items[item];
    if (!sw_record_is_valid(log, record, staged->key))
        return stage->background ? SW_OK : sw_record_damaged(log, staged->key);
    memcpy(sw_stage_row(stage, item), record + SW_RECORD_KEY_BYTES, stage->row_bytes);
    staged->state = SW_STAGED_CLEAN;
    return SW_OK;
}

/* Planning */

/* A radix sort, as qsort would allocate outside the budget. `bits` has every bit that is set in
 * any entry. */
static void sort_reads(sw_stage *stage, uint64_t bits) {
    for (unsigned shift = ITEM_BITS; shift < 64 && bits >> shift != 0; shift += 8) {
        uint32_t starts[257] = {0};
        for (size_t i = 0; i < stage->read_count; i++)
            starts[(stage->reads[i] >> shift & 255) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        uint64_t *sorted = stage->sort_space;
        for (size_t i = 0; i < stage->read_count; i++)
            sorted[starts[stage->reads[i] >> shift & 255]++] = stage->reads[i];
        stage->sort_space = stage->reads;
        stage->reads = sorted;
    }
}

sw_status sw_stage_plan(sw_stage *stage, const sw_log *log, const sw_writer *writer) {
    uint64_t bits = 0;
    for (size_t item = 0; item < stage->count; item++) {
        sw_staged *staged = &stage->items[item];
        if (staged->state != SW_STAGED_WANTED)
            continue;
        uint64_t place = sw_payload_of(staged->location);
        const sw_segment *segment = sw_log_segment_at(log, place);
        staged->generation = segment->generation;
        const char *buffered = sw_writer_find(writer, log, place);
        if (buffered) {
            SW_TRY(unpack(stage, log, item, buffered));
            continue;
        }
        uint64_t record =
            (uint64_t)segment->extent * log->segment_records + place % log->segment_records;
        bits |= stage->reads[stage->read_count++] = record << ITEM_BITS | item;
    }
    sort_reads(stage, bits);
    return SW_OK;
}

/* Reading */

/* One token's worth of reads: those from `first` up to `end`. */
typedef struct part {
    sw_io_token token;
    sw_io_span spans[PART_SPANS];
    size_t first;
    size_t end;
} part;

static uint64_t file_offset(const sw_stage *stage, const sw_log *log, size_t read) {
    uint64_t record = stage->reads[read] >> ITEM_BITS;
    return record / log->segment_records * stage->context->layout.extent_bytes +
           record % log->segment_records * log->record_bytes;
}

/* Disks serve whole pages faster than sectors, but a deep queue of them needs a larger buffer. */
static size_t read_unit(const sw_context *context) {
    return context->layout.bounce_bytes >= context->budgets.queue_depth * SW_IO_MAX_ALIGNMENT
               ? SW_IO_MAX_ALIGNMENT
               : sw_io_file_alignment(context->swap.file);
}

/* Submits as many reads from `first` on as fit the part. Near ones become one span. */
static void submit_part(sw_stage *stage, const sw_log *log, part *into, char *buffer, size_t room,
                        size_t first) {
    sw_context *context = stage->context;
    size_t sector = read_unit(context);
    size_t spans = 0;
    size_t used = 0;
    uint64_t reached = 0;
    size_t read = first;
    for (; read < stage->read_count; read++) {
        uint64_t offset = file_offset(stage, log, read);
        uint64_t start = sw_round_down(offset, sector);
        uint64_t end = sw_round_up(offset + log->record_bytes, sector);
        bool merge = spans > 0 && start <= reached + WORTHWHILE_GAP;
        size_t more = end - (merge ? reached : start);
        if (used + more > room || (!merge && spans == PART_SPANS))
            break;
        if (!merge)
            into->spans[spans++] = (sw_io_span){buffer + used, start, 0};
        into->spans[spans - 1].size += more;
        used += more;
        reached = end;
    }
    into->first = first;
    into->end = read;
    sw_io_submit(context->io, &into->token, context->swap.file, SW_IO_READ, into->spans, spans);
}

static sw_status wait_for(const sw_stage *stage, sw_io_token *token) {
    return stage->background ? sw_io_wait(stage->context->io, token)
                             : sw_context_wait(stage->context, token);
}

static sw_status finish_part(sw_stage *stage, const sw_log *log, part *done) {
    SW_TRY(wait_for(stage, &done->token));
    const sw_io_span *span = done->spans;
    for (size_t read = done->first; read < done->end; read++) {
        uint64_t offset = file_offset(stage, log, read);
        if (offset >= span->offset + span->size)
            span++;
        size_t item = stage->reads[read] & (((size_t)1 << ITEM_BITS) - 1);
        SW_TRY(unpack(stage, log, item, (const char *)span->buffer + (offset - span->offset)));
    }
    return SW_OK;
}

static sw_status prepare_bounce(sw_stage *stage) {
    return sw_region_grow(&stage->bounce, &stage->context->host,
                          stage->context->layout.bounce_bytes);
}

static void do_nothing(void *user) {
    (void)user;
}

sw_status sw_stage_read(sw_stage *stage, const sw_log *log) {
    return sw_stage_read_during(stage, log, do_nothing, NULL);
}

sw_status sw_stage_read_during(sw_stage *stage, const sw_log *log, void (*meanwhile)(void *user),
                               void *user) {
    if (stage->read_count == 0) {
        meanwhile(user);
        return SW_OK;
    }
    SW_TRY(prepare_bounce(stage));
    size_t widest = sw_round_up(log->record_bytes, SW_IO_MAX_ALIGNMENT) + SW_IO_MAX_ALIGNMENT;
    size_t part_count = sw_min(stage->bounce.bytes / widest, MOST_PARTS);
    size_t room = sw_round_down(stage->bounce.bytes / part_count, SW_IO_MAX_ALIGNMENT);

    part parts[MOST_PARTS];
    for (size_t i = 0; i < part_count; i++)
        parts[i].token = (sw_io_token){0};
    size_t submitted = 0;
    size_t finished = 0;
    size_t next = 0;
    sw_status status = SW_OK;
    while (status == SW_OK && (next < stage->read_count || finished < submitted)) {
        if (next < stage->read_count && submitted - finished < part_count) {
            size_t number = submitted++ % part_count;
            submit_part(stage, log, &parts[number], (char *)stage->bounce.base + number * room,
                        room, next);
            next = parts[number].end;
        } else {
            if (finished == 0)
                meanwhile(user);
            status = finish_part(stage, log, &parts[finished++ % part_count]);
        }
    }
    /* After a failure, the other parts must land before their memory is reused. */
    if (finished < submitted) {
        sw_failure first_failure = sw_failure_save();
        while (finished < submitted)
            (void)wait_for(stage, &parts[finished++ % part_count].token);
        sw_failure_restore(&first_failure);
    }
    return status;
}

sw_status sw_stage_read_segment(sw_stage *stage, const sw_log *log, uint32_t segment, size_t offset,
                                size_t size, char **image) {
    SW_TRY(prepare_bounce(stage));
    sw_context *context = stage->context;
    *image = stage->bounce.base;
    sw_io_span span = {*image + offset, sw_log_offset(log, segment) + offset, size};
    sw_io_token token = {0};
    sw_io_submit(context->io, &token, context->swap.file, SW_IO_READ, &span, size > 0);
    return wait_for(stage, &token);
}
