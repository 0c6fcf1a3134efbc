#include "queue/token.h"

#include "base/numbers.h"
#include "queue/file_state.h"

/* Failures that are not an errno. */
enum {
    BAD_SPAN = -1,
    INHERITED = -2,
};

static void skip_spent_spans(sw_token *token) {
    while (!sw_token_is_exhausted(token) &&
           token->next_byte == token->spans[token->next_span].size) {
        token->next_span++;
        token->next_byte = 0;
    }
}

/* The kernel answers a bad span with EINVAL, which would pass for a refusal of direct I/O. */
static bool is_valid(const sw_file_span *span, size_t alignment) {
    bool aligned = (((uintptr_t)span->buffer | span->offset | span->size) & (alignment - 1)) == 0;
    return span->size == 0 || (aligned && span->size <= sw_excess(INT64_MAX, span->offset));
}

void sw_token_start(sw_token *token, sw_file *file, sw_file_direction direction,
                    const sw_file_span *spans, size_t count) {
    *token = (sw_token){.file = file, .direction = direction, .spans = spans, .count = count};
    for (size_t i = 0; i < count; i++)
        if (!is_valid(&spans[i], file->alignment))
            sw_token_fail(token, spans[i].offset, BAD_SPAN);
    skip_spent_spans(token);
}

sw_file_span sw_token_take(sw_token *token, size_t most_bytes) {
    const sw_file_span *span = &token->spans[token->next_span];
    sw_file_span piece = {
        .buffer = (char *)span->buffer + token->next_byte,
        .offset = span->offset + token->next_byte,
        .size = sw_min(span->size - token->next_byte, most_bytes),
    };
    token->next_byte += piece.size;
    skip_spent_spans(token);
    return piece;
}

void sw_token_fail(sw_token *token, uint64_t offset, int error) {
    if (token->error)
        return;
    token->error = error;
    token->failed_offset = offset;
    token->next_span = token->count;
}

void sw_token_fail_inherited(sw_token *token) {
    sw_token_fail(token, 0, INHERITED);
}

sw_status sw_token_report(const sw_token *token) {
    const char *step = token->direction == SW_FILE_READ ? "read" : "write to";
    switch (token->error) {
    case 0:
        return SW_OK;
    case INHERITED:
        return sw_file_fail_inherited();
    case BAD_SPAN:
        return sw_fail(SW_ERROR_ARGUMENT,
                       "cannot %s %s'%s' at offset %s: the address, offset and size "
                       "must be multiples of %zu, and the end below 2^63",
                       step, token->file->named ? "" : "the swap file in ", token->file->path,
                       sw_count_text(token->failed_offset).text, token->file->alignment);
    default:
        return sw_file_fail(token->file, step, token->failed_offset, token->error);
    }
}
