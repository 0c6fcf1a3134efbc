#include "table/log/ahead.h"

static void drop(sw_ahead *ahead, sw_image *image) {
    if (!image->log)
        return;
    sw_failure failure = sw_failure_save();
    (void)sw_context_wait(ahead->context, &image->token);
    sw_failure_restore(&failure);
    image->log = NULL;
}

sw_image *sw_ahead_request(sw_ahead *ahead, const sw_writer *writer, const sw_log *log,
                           uint32_t segment) {
    sw_context *context = ahead->context;
    const sw_layout *layout = &context->layout;
    const sw_segment *wanted = sw_log_segment(log, segment);
    for (size_t i = 0; i < layout->segments_ahead; i++) {
        sw_image *image = &ahead->images[i];
        if (image->log == log && image->segment == segment &&
            image->generation == wanted->generation)
            return image;
    }
    if (!wanted->in_use || sw_region_grow(&ahead->memory, &context->host,
                                          layout->segments_ahead * layout->extent_bytes) != SW_OK)
        return NULL;

    sw_image *image = &ahead->images[ahead->oldest];
    drop(ahead, image);
    uint32_t records = sw_writer_records_on_disk(writer, log, segment);
    *image = (sw_image){
        .log = log,
        .segment = segment,
        .generation = wanted->generation,
        .records = records,
        .span = {(char *)ahead->memory.base + ahead->oldest * layout->extent_bytes,
                 sw_log_offset(log, segment),
                 sw_round_up(records * log->record_bytes, SW_FILE_MAX_ALIGNMENT)},
    };
    ahead->oldest = (ahead->oldest + 1) % layout->segments_ahead;
    sw_queue_submit(context->queue, &image->token, context->swap.file, SW_FILE_READ, &image->span,
                    records > 0);
    return image;
}

const char *sw_ahead_get(sw_ahead *ahead, const sw_writer *writer, const sw_log *log,
                         uint32_t segment, uint32_t *records) {
    sw_image *image = sw_ahead_request(ahead, writer, log, segment);
    bool landed = image && sw_context_wait(ahead->context, &image->token) == SW_OK;
    *records = landed ? image->records : 0;
    return landed ? image->span.buffer : NULL;
}

void sw_ahead_forget(sw_ahead *ahead, const sw_log *log) {
    for (size_t i = 0; i < SW_MOST_SEGMENTS_AHEAD; i++)
        if (ahead->images[i].log == log)
            drop(ahead, &ahead->images[i]);
}
