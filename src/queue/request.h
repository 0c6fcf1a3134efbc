/* A request: one piece of a token, tried until it is whole or has failed. */
#ifndef SW_QUEUE_REQUEST_H
#define SW_QUEUE_REQUEST_H

#include "queue/queue.h"

typedef struct sw_request {
    struct sw_request *next;

    /* What an engine is to do, and its answer: the bytes moved, or a negated errno. */
    void *buffer;
    uint64_t offset;
    uint32_t size;
    int descriptor;
    sw_file_direction direction;
    int32_t result;

    sw_token *token;
    uint16_t stalls; /* Attempts in a row that moved nothing. */
    bool direct;     /* Whether the file had direct I/O when this attempt was made ready. */
} sw_request;

/* Makes a request of the token's next piece. `block_size` is at most 1 GiB. */
void sw_request_cut(sw_request *request, sw_token *token, size_t block_size);

/* Makes one attempt, with a blocking call. */
void sw_request_perform(sw_request *request);

typedef enum sw_request_verdict {
    SW_REQUEST_FINISHED,    /* It failed if its result is negative. */
    SW_REQUEST_RETRY,       /* It now describes what is left. */
    SW_REQUEST_RETRY_LATER, /* The same, after sw_os_back_off. */
} sw_request_verdict;

/* Takes in an attempt's result, and counts the attempt in `stats`. */
sw_request_verdict sw_request_review(sw_request *request, sw_queue_stats *stats);

/* Performs and reviews the request until it is finished. */
void sw_request_finish_blocking(sw_request *request, sw_queue_stats *stats);

/* First in, first out. A zeroed list is empty. */
typedef struct sw_requests {
    sw_request *first;
    sw_request *last;
} sw_requests;

static inline void sw_requests_push(sw_requests *list, sw_request *request) {
    request->next = NULL;
    if (list->first)
        list->last->next = request;
    else
        list->first = request;
    list->last = request;
}

/* NULL if the list is empty. */
static inline sw_request *sw_requests_pop(sw_requests *list) {
    sw_request *request = list->first;
    if (request)
        list->first = request->next;
    return request;
}

static inline void sw_requests_finish(sw_requests *list, sw_request *request, int32_t result) {
    request->result = result;
    sw_requests_push(list, request);
}

#endif
