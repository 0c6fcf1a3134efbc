/* Carries announced rows from the log into the cache, for one thread and any number of tables.
 *
 * A list of keys goes in pieces. Each is planned under the context's lock, read without it, and
 * installed as far as its rows have not changed meanwhile. Several are underway, so the disk has
 * work while one is planned or installed. A failure only leaves rows where they were. None of this
 * may be called with the context's lock, except to make and to destroy. */
#ifndef SW_TABLE_PREFETCH_PIPELINE_H
#define SW_TABLE_PREFETCH_PIPELINE_H

#include "table/store.h"

enum {
    SW_MOST_PIECES = 8
};

/* A table's keys, and how far they have come. The rest starts as zeros. */
typedef struct sw_prefetch_request {
    sw_table *table;
    const int64_t *keys;
    size_t count;
    size_t planned;
    size_t pieces; /* Underway. */
    uint64_t installed;
    bool given_up;
    atomic_bool cancelled; /* Any thread may set it. */
} sw_prefetch_request;

static inline bool sw_prefetch_request_is_planned(const sw_prefetch_request *request) {
    return request->planned == request->count;
}

static inline bool sw_prefetch_request_is_done(const sw_prefetch_request *request) {
    return sw_prefetch_request_is_planned(request) && request->pieces == 0;
}

typedef struct sw_prefetch_piece {
    sw_prefetch_request *request;
    sw_stage stage;
    size_t begin; /* Its bytes in the pipeline's memory. */
    size_t end;
} sw_prefetch_piece;

typedef struct sw_prefetch_pipeline {
    sw_context *context;
    sw_region memory; /* A ring of the pieces' stages. */
    sw_region bounce;
    sw_log_reader reader;
    sw_prefetch_piece pieces[SW_MOST_PIECES];
    size_t oldest;
    size_t count;
} sw_prefetch_pipeline;

void sw_prefetch_pipeline_init(sw_prefetch_pipeline *pipeline, sw_context *context);
/* No piece may be underway. */
void sw_prefetch_pipeline_destroy(sw_prefetch_pipeline *pipeline);

/* Plans more of a request, and starts its reads. Returns false if the pipeline must advance first,
 * which an empty one never does. */
bool sw_prefetch_pipeline_take(sw_prefetch_pipeline *pipeline, sw_prefetch_request *request);

/* Waits for some of the oldest piece's reads, or installs it. Returns its request. */
sw_prefetch_request *sw_prefetch_pipeline_advance(sw_prefetch_pipeline *pipeline);

#endif
