#include "table/log/stage.h"

#include <string.h>

#include "kernels/mix.h"

size_t sw_stage_item_bytes(size_t row_bytes) {
    return row_bytes + sizeof(sw_staged) + 2 * sizeof(uint64_t) + 2 * sizeof(uint32_t);
}

void sw_stage_begin_in(sw_stage *stage, void *memory, size_t row_bytes, size_t capacity) {
    stage->row_bytes = row_bytes;
    stage->capacity = capacity;
    stage->count = 0;
    stage->read_count = 0;
    stage->reads = memory;
    stage->sort_space = stage->reads + capacity;
    stage->items = (sw_staged *)(stage->sort_space + capacity);
    stage->by_key = (uint32_t *)(stage->items + capacity);
    stage->rows = (char *)(stage->by_key + 2 * capacity);
    memset(stage->by_key, 0, 2 * capacity * sizeof(uint32_t));
}

sw_status sw_stage_begin(sw_stage *stage, size_t row_bytes, size_t wanted) {
    sw_context *context = stage->context;
    size_t item_bytes = sw_stage_item_bytes(row_bytes);
    size_t most = sw_min(context->layout.stage_bytes / item_bytes, SW_MOST_STAGED);
    size_t capacity = sw_clamp(wanted, 1, most);
    SW_TRY(sw_region_grow(&stage->memory, &context->host, capacity * item_bytes));
    sw_stage_begin_in(stage, stage->memory.base, row_bytes, capacity);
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

sw_status sw_stage_unpack(sw_stage *stage, const sw_log *log, size_t item, const char *record) {
    sw_staged *staged = &stage->items[item];
    uint32_t seal = sw_log_seal(log, sw_payload_of(staged->location), staged->generation);
    if (!sw_record_is_valid(log, record, staged->key, seal))
        return stage->background ? SW_OK : sw_record_damaged(log, staged->key);
    memcpy(sw_stage_row(stage, item), record + SW_RECORD_KEY_BYTES, stage->row_bytes);
    staged->state = SW_STAGED_CLEAN;
    return SW_OK;
}

/* Planning */

/* A radix sort, as qsort would allocate outside the budget. `bits` has every bit that is set in
 * any entry. */
static void sort_reads(sw_stage *stage, uint64_t bits) {
    for (unsigned shift = SW_STAGED_BITS; shift < 64 && bits >> shift != 0; shift += 8) {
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
    stage->read_count = stage->reads_started = stage->reads_finished = 0;
    for (size_t item = 0; item < stage->count; item++) {
        sw_staged *staged = &stage->items[item];
        if (staged->state != SW_STAGED_WANTED)
            continue;
        uint64_t place = sw_payload_of(staged->location);
        const sw_segment *segment = sw_log_segment_at(log, place);
        staged->generation = segment->generation;
        const char *buffered = sw_writer_find(writer, log, place);
        if (buffered) {
            SW_TRY(sw_stage_unpack(stage, log, item, buffered));
            continue;
        }
        uint64_t record =
            (uint64_t)segment->extent * log->segment_records + place % log->segment_records;
        bits |= stage->reads[stage->read_count++] = record << SW_STAGED_BITS | item;
    }
    sort_reads(stage, bits);
    return SW_OK;
}
