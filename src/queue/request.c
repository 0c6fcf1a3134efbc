#include "queue/request.h"

#include <errno.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_thread.h"
#include "queue/file_state.h"
#include "queue/token.h"

enum {
    PROMPT_STALLS = 3,
    MOST_STALLS = 1000, /* With a back-off each, a second or more. */
};

void sw_request_cut(sw_request *request, sw_token *token, size_t block_size) {
    sw_file_span piece = sw_token_take(token, block_size);
    *request = (sw_request){
        .buffer = piece.buffer,
        .offset = piece.offset,
        .size = (uint32_t)piece.size,
        .descriptor = token->file->descriptor,
        .direction = token->direction,
        .token = token,
        .direct = atomic_load(&token->file->direct),
    };
}

void sw_request_perform(sw_request *request) {
    int64_t result =
        request->direction == SW_FILE_READ
            ? sw_os_file_read(request->descriptor, request->buffer, request->size, request->offset)
            : sw_os_file_write(request->descriptor, request->buffer, request->size,
                               request->offset);
    request->result = (int32_t)result;
}

static sw_request_verdict fail(sw_request *request, int error) {
    request->result = -error;
    return SW_REQUEST_FINISHED;
}

/* Tries again, `most` times in a row; `error` is the failure in the end. */
static sw_request_verdict stall(sw_request *request, unsigned most, int error) {
    if (++request->stalls > most)
        return fail(request, error);
    return request->stalls > PROMPT_STALLS ? SW_REQUEST_RETRY_LATER : SW_REQUEST_RETRY;
}

static sw_request_verdict review_short_transfer(sw_request *request) {
    bool reading = request->direction == SW_FILE_READ;
    if (reading && request->result == 0)
        return fail(request, SW_END_OF_FILE);
    /* Direct I/O can go on only from an aligned place, so a ragged end is moved again. One that
     * stays ragged is the end of the file, and waiting would only hold up the other requests. */
    size_t unit = request->direct ? request->token->file->alignment : 1;
    uint32_t moved = (uint32_t)sw_round_down((uint32_t)request->result, unit);
    if (moved == 0)
        return stall(request, PROMPT_STALLS, reading ? SW_END_OF_FILE : EIO);
    request->buffer = (char *)request->buffer + moved;
    request->offset += moved;
    request->size -= moved;
    request->stalls = 0;
    return SW_REQUEST_RETRY;
}

static sw_request_verdict review_transfer(sw_request *request) {
    sw_file *file = request->token->file;
    uint32_t moved = (uint32_t)request->result;
    if (!request->direct && request->direction == SW_FILE_WRITE)
        sw_file_note_cached_write(file, moved);
    if (file->named && moved > 0) {
        uint64_t end = request->offset + moved;
        if (request->direction == SW_FILE_WRITE)
            sw_named_file_reach(file, end);
        else if (end >= sw_file_length(file))
            return SW_REQUEST_FINISHED;
    }
    return moved == request->size ? SW_REQUEST_FINISHED : review_short_transfer(request);
}

static sw_request_verdict review_refused_direct_io(sw_request *request) {
    /* The kernel shortens a write to the limit on file size, and then finds it misaligned. */
    if (request->direction == SW_FILE_WRITE &&
        request->offset + request->size > sw_os_file_size_limit())
        return fail(request, EFBIG);
    if (sw_file_fall_back(request->token->file) != 0)
        return fail(request, EINVAL);
    request->direct = false;
    return SW_REQUEST_RETRY;
}

static void count_attempt(const sw_request *request, sw_queue_stats *stats) {
    uint64_t moved = request->result > 0 ? (uint64_t)request->result : 0;
    if (request->direction == SW_FILE_READ) {
        stats->reads++;
        stats->bytes_read += moved;
    } else {
        stats->writes++;
        stats->bytes_written += moved;
    }
}

sw_request_verdict sw_request_review(sw_request *request, sw_queue_stats *stats) {
    count_attempt(request, stats);
    int32_t result = request->result;
    if (result >= 0)
        return review_transfer(request);
    if (result == -EINTR || result == -EAGAIN)
        return stall(request, MOST_STALLS, -result);
    if (result == -EINVAL && request->direct)
        return review_refused_direct_io(request);
    return SW_REQUEST_FINISHED;
}

void sw_request_finish_blocking(sw_request *request, sw_queue_stats *stats) {
    sw_request_verdict verdict = SW_REQUEST_RETRY;
    while (verdict != SW_REQUEST_FINISHED) {
        if (verdict == SW_REQUEST_RETRY_LATER)
            sw_os_back_off();
        sw_request_perform(request);
        verdict = sw_request_review(request, stats);
    }
}
