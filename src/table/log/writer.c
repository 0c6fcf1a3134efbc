#include "table/log/writer.h"

#include <string.h>

/* Reads may take whole pages, and must not pass the end of the file. */
enum {
    PAGE = SW_FILE_MAX_ALIGNMENT,
    WRITE_AHEAD = 2048,
};

static bool holds(const sw_run *run, const sw_log *log, uint32_t segment) {
    return run->log == log && run->segment == segment;
}

static void submit(sw_writer *writer, sw_run *run) {
    sw_context *context = writer->context;
    sw_queue_submit(context->queue, &run->token, context->swap.file, SW_FILE_WRITE, &run->span, 1);
}

/* Ends the run and starts to write it, in whole pages. */
static void flush(sw_writer *writer, sw_run *run) {
    sw_log *log = run->log;
    size_t start = sw_round_down(run->first * log->record_bytes, PAGE);
    size_t end = run->end * log->record_bytes;
    memset(run->bytes + end, 0, sw_round_up(end, PAGE) - end);
    memcpy(log->tail, run->bytes + sw_round_down(end, PAGE), end % PAGE);
    run->span = (sw_file_span){
        .buffer = run->bytes + start,
        .offset = sw_log_offset(log, run->segment) + start,
        .size = sw_round_up(end, PAGE) - start,
    };
    run->submitted = true;
    submit(writer, run);
}

/* Waits until the run is on disk. If its write has failed, the cause may be gone by now. */
static sw_status settle(sw_writer *writer, sw_run *run) {
    if (!run->log || sw_context_wait(writer->context, &run->token) == SW_OK)
        return SW_OK;
    submit(writer, run);
    return sw_context_wait(writer->context, &run->token);
}

static sw_status start_run(sw_writer *writer, sw_log *log) {
    sw_context *context = writer->context;
    size_t extent_bytes = context->layout.extent_bytes;
    SW_TRY(sw_region_grow(&writer->buffers, &context->host,
                          context->layout.write_buffers * extent_bytes));

    sw_run *previous = &writer->runs[writer->current];
    if (previous->log && !previous->submitted)
        flush(writer, previous);
    unsigned next = (writer->current + 1) % context->layout.write_buffers;
    sw_run *run = &writer->runs[next];
    SW_TRY(settle(writer, run));

    if (!sw_log_has_room(log))
        SW_TRY(sw_log_open_segment(log));
    /* Two runs of a segment share a page, so the earlier must reach the disk first. */
    for (unsigned i = 0; i < SW_WRITE_BUFFERS; i++)
        if (holds(&writer->runs[i], log, log->open))
            SW_TRY(settle(writer, &writer->runs[i]));

    *run = (sw_run){
        .log = log,
        .segment = log->open,
        .first = log->open_records,
        .end = log->open_records,
        .bytes = (char *)writer->buffers.base + next * extent_bytes,
    };
    size_t start = run->first * log->record_bytes;
    size_t repeated = start % PAGE;
    memcpy(run->bytes + start - repeated, log->tail, repeated);
    writer->current = next;
    return SW_OK;
}

sw_status sw_writer_append(sw_writer *writer, sw_log *log, uint64_t *place, char **record) {
    sw_run *run = &writer->runs[writer->current];
    if (run->log != log || run->submitted || !sw_log_has_room(log)) {
        SW_TRY(start_run(writer, log));
        run = &writer->runs[writer->current];
    }
    *place = (uint64_t)run->segment * log->segment_records + run->end;
    *record = run->bytes + run->end * log->record_bytes;
    /* Its checksum is read back at once, which would wait for each line that it was written to. */
    for (size_t at = 0; at < sw_min(log->record_bytes, WRITE_AHEAD); at += 64)
        __builtin_prefetch(*record + WRITE_AHEAD + at, 1);
    log->open_records = ++run->end;
    sw_log_segment(log, run->segment)->live++;
    log->live++;
    return SW_OK;
}

const char *sw_writer_find(const sw_writer *writer, const sw_log *log, uint64_t place) {
    for (unsigned i = 0; i < SW_WRITE_BUFFERS; i++) {
        const sw_run *run = &writer->runs[i];
        uint64_t number = place - (uint64_t)run->segment * log->segment_records;
        if (run->log == log && number >= run->first && number < run->end)
            return run->bytes + number * log->record_bytes;
    }
    return NULL;
}

uint32_t sw_writer_records_on_disk(const sw_writer *writer, const sw_log *log, uint32_t segment) {
    uint32_t count = sw_log_records_in(log, segment);
    for (unsigned i = 0; i < SW_WRITE_BUFFERS; i++)
        if (holds(&writer->runs[i], log, segment))
            count = (uint32_t)sw_min(count, writer->runs[i].first);
    return count;
}

void sw_writer_discard(sw_writer *writer, sw_log *log, uint32_t segment) {
    for (unsigned i = 0; i < SW_WRITE_BUFFERS; i++) {
        sw_run *run = &writer->runs[i];
        if (holds(run, log, segment)) {
            (void)sw_context_wait(writer->context, &run->token);
            run->log = NULL;
        }
    }
    sw_log_release_segment(log, segment);
}

void sw_writer_destroy(sw_writer *writer) {
    sw_region_release(&writer->buffers, &writer->context->host);
}
