#include "table/log/reader.h"

/* A random read costs about as much as this many bytes of a sequential one. */
enum {
    WORTHWHILE_GAP = 8192
};

void sw_log_reader_init(sw_log_reader *reader, sw_region *bounce) {
    reader->bounce = bounce;
    reader->part_count = SW_LOG_READER_PARTS;
    reader->started = reader->finished = 0;
}

static uint64_t file_offset(const sw_log_reader_part *part, size_t read) {
    const sw_log *log = part->log;
    uint64_t record = part->stage->reads[read] >> SW_STAGED_BITS;
    return record / log->segment_records * log->swap->extent_bytes +
           record % log->segment_records * log->record_bytes;
}

/* Submits as many reads from the part's first on as fit it. Near ones become one span. */
static void submit_part(sw_log_reader_part *part, char *buffer, size_t room) {
    sw_context *context = part->stage->context;
    size_t sector = sw_file_alignment(context->swap.file);
    size_t spans = 0;
    size_t used = 0;
    uint64_t reached = 0;
    for (part->end = part->first; part->end < part->stage->read_count; part->end++) {
        uint64_t offset = file_offset(part, part->end);
        uint64_t start = sw_round_down(offset, sector);
        uint64_t end = sw_round_up(offset + part->log->record_bytes, sector);
        bool merge = spans > 0 && start <= reached + WORTHWHILE_GAP;
        size_t more = end - (merge ? reached : start);
        if (used + more > room || (!merge && spans == SW_PART_SPANS))
            break;
        if (!merge)
            part->spans[spans++] = (sw_file_span){buffer + used, start, 0};
        part->spans[spans - 1].size += more;
        used += more;
        reached = end;
    }
    sw_queue_submit(context->queue, &part->token, context->swap.file, SW_FILE_READ, part->spans,
                    spans);
}

static sw_status prepare_bounce(sw_context *context, sw_region *bounce) {
    return sw_region_grow(bounce, &context->host, context->layout.bounce_bytes);
}

sw_status sw_log_reader_start(sw_log_reader *reader, sw_stage *stage, const sw_log *log) {
    if (stage->reads_started == stage->read_count)
        return SW_OK;
    sw_region *bounce = reader->bounce;
    SW_TRY(prepare_bounce(stage->context, bounce));
    size_t widest = sw_round_up(log->record_bytes, SW_FILE_MAX_ALIGNMENT) + SW_FILE_MAX_ALIGNMENT;
    size_t part_count = sw_min(bounce->bytes / widest, SW_LOG_READER_PARTS);
    if (part_count != reader->part_count && !sw_log_reader_is_idle(reader))
        return SW_OK;
    reader->part_count = part_count;
    size_t room = sw_round_down(bounce->bytes / part_count, SW_FILE_MAX_ALIGNMENT);
    while (stage->reads_started < stage->read_count && !sw_log_reader_is_full(reader)) {
        size_t number = reader->started++ % part_count;
        sw_log_reader_part *part = &reader->parts[number];
        part->stage = stage;
        part->log = log;
        part->first = stage->reads_started;
        submit_part(part, (char *)bounce->base + number * room, room);
        stage->reads_started = part->end;
    }
    return SW_OK;
}

static sw_status wait_for(const sw_stage *stage, sw_token *token) {
    return stage->background ? sw_queue_wait(stage->context->queue, token)
                             : sw_context_wait(stage->context, token);
}

/* A merged read also fails for a bad sector between its records. So after a failure each is read
 * on its own, and the first that fails again is named. */
static sw_status read_one_by_one(const sw_log_reader_part *part) {
    sw_stage *stage = part->stage;
    sw_context *context = stage->context;
    size_t sector = sw_file_alignment(context->swap.file);
    for (size_t read = part->first; read < part->end; read++) {
        size_t item = stage->reads[read] % SW_MOST_STAGED;
        uint64_t offset = file_offset(part, read);
        uint64_t start = sw_round_down(offset, sector);
        sw_file_span span = {part->spans[0].buffer, start,
                             sw_round_up(offset + part->log->record_bytes, sector) - start};
        sw_token token = {0};
        sw_queue_submit(context->queue, &token, context->swap.file, SW_FILE_READ, &span, 1);
        sw_status status = wait_for(stage, &token);
        if (status != SW_OK) {
            sw_failure failure = sw_failure_save();
            return status == SW_ERROR_IO ? sw_record_unreadable(&failure, stage->items[item].key)
                                         : status;
        }
        SW_TRY(sw_stage_unpack(stage, part->log, item, (char *)span.buffer + (offset - start)));
    }
    return SW_OK;
}

sw_status sw_log_reader_finish_part(sw_log_reader *reader) {
    sw_log_reader_part *part = &reader->parts[reader->finished++ % reader->part_count];
    sw_stage *stage = part->stage;
    stage->reads_finished = part->end;
    sw_status status = wait_for(stage, &part->token);
    if (status != SW_OK)
        return status == SW_ERROR_IO && !stage->background ? read_one_by_one(part) : status;
    const sw_file_span *span = part->spans;
    for (size_t read = part->first; read < part->end; read++) {
        uint64_t offset = file_offset(part, read);
        if (offset >= span->offset + span->size)
            span++;
        SW_TRY(sw_stage_unpack(stage, part->log, stage->reads[read] % SW_MOST_STAGED,
                               (const char *)span->buffer + (offset - span->offset)));
    }
    return SW_OK;
}

/* A stage on its own */

static void do_nothing(void *user) {
    (void)user;
}

sw_status sw_stage_read(sw_stage *stage, const sw_log *log) {
    return sw_stage_read_during(stage, log, do_nothing, NULL);
}

sw_status sw_stage_read_during(sw_stage *stage, const sw_log *log, void (*meanwhile)(void *user),
                               void *user) {
    sw_log_reader reader;
    sw_log_reader_init(&reader, &stage->bounce);
    SW_TRY(sw_log_reader_start(&reader, stage, log));
    meanwhile(user);
    sw_status status = SW_OK;
    while (status == SW_OK && !sw_log_reader_is_idle(&reader)) {
        status = sw_log_reader_finish_part(&reader);
        if (status == SW_OK)
            status = sw_log_reader_start(&reader, stage, log);
    }
    /* After a failure, the other parts must land before their memory is reused. */
    if (!sw_log_reader_is_idle(&reader)) {
        sw_failure first_failure = sw_failure_save();
        while (!sw_log_reader_is_idle(&reader))
            (void)sw_log_reader_finish_part(&reader);
        sw_failure_restore(&first_failure);
    }
    return status;
}

sw_status sw_stage_read_segment(sw_stage *stage, const sw_log *log, uint32_t segment, size_t offset,
                                size_t size, char **image) {
    sw_context *context = stage->context;
    SW_TRY(prepare_bounce(context, &stage->bounce));
    *image = stage->bounce.base;
    sw_file_span span = {*image + offset, sw_log_offset(log, segment) + offset, size};
    sw_token token = {0};
    sw_queue_submit(context->queue, &token, context->swap.file, SW_FILE_READ, &span, size > 0);
    return wait_for(stage, &token);
}
