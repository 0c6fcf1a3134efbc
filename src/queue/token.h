/* A token's progress through its spans, and what it reports at the end. */
#ifndef SW_QUEUE_TOKEN_H
#define SW_QUEUE_TOKEN_H

#include "queue/queue.h"

/* Sets a token at its first byte. One that cannot start is failed and exhausted. */
void sw_token_start(sw_token *token, sw_file *file, sw_file_direction direction,
                    const sw_file_span *spans, size_t count);

/* Whether nothing is left to take. */
static inline bool sw_token_is_exhausted(const sw_token *token) {
    return token->next_span == token->count;
}

/* The next piece, of 1 to `most_bytes` bytes, of a token that is not exhausted. */
sw_file_span sw_token_take(sw_token *token, size_t most_bytes);

/* Keeps the first failure, and gives up what was not taken yet. */
void sw_token_fail(sw_token *token, uint64_t offset, int error);
void sw_token_fail_inherited(sw_token *token);

/* A complete token's outcome, with the calling thread's message set if it failed. */
sw_status sw_token_report(const sw_token *token);

#endif
