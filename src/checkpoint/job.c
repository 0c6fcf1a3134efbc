#include "checkpoint/job.h"

#include <string.h>

#include "base/numbers.h"

#define REPORT_BYTES (4 * SW_MIB)

sw_status sw_job_begin(sw_job *job, sw_context *context, sw_progress_callback progress,
                       void *user) {
    SW_TRY(sw_context_check(context));
    sw_fair_lock_acquire(&context->stream_turn);
    sw_region *memory = &context->stream_memory;
    sw_status status = sw_region_grow(memory, &context->host, context->layout.stream_bytes);
    if (status != SW_OK) {
        sw_fair_lock_release(&context->stream_turn);
        return status;
    }
    *job = (sw_job){
        .context = context,
        .memory = {memory->base, memory->bytes},
        .progress = progress,
        .user = user,
    };
    return SW_OK;
}

void sw_job_end(sw_job *job) {
    sw_fair_lock_release(&job->context->stream_turn);
}

sw_status sw_job_advance(sw_job *job, uint64_t bytes) {
    job->done += bytes;
    bool due = job->done - job->reported >= REPORT_BYTES ||
               (job->done >= job->total && job->reported < job->total);
    if (!job->progress || !due)
        return SW_OK;
    job->reported = job->done;
    if (job->progress(job->user, job->done, sw_max(job->total, job->done)))
        return SW_OK;
    return sw_fail(SW_ERROR_CANCELLED, "stopped at the request of the progress callback");
}

sw_buffer sw_buffer_take(sw_buffer *from, size_t bytes) {
    sw_buffer taken = {from->base,
                       sw_round_down(sw_min(bytes, from->bytes), SW_FILE_MAX_ALIGNMENT)};
    from->base += taken.bytes;
    from->bytes -= taken.bytes;
    return taken;
}

sw_status sw_meter_take(void *meter, const void *bytes, size_t size) {
    const sw_meter *self = meter;
    SW_TRY(self->sink.take(self->sink.user, bytes, size));
    return sw_job_advance(self->job, size);
}

static sw_status copy_out(void *user, const void *bytes, size_t size) {
    char **end = user;
    *end = mempcpy(*end, bytes, size);
    return SW_OK;
}

sw_sink sw_copying_sink(char **end) {
    return (sw_sink){copy_out, end};
}

static sw_status drop(void *user, const void *bytes, size_t size) {
    (void)user, (void)bytes, (void)size;
    return SW_OK;
}

const sw_sink sw_nowhere = {drop, NULL};
