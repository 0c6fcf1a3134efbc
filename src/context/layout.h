/* How a context divides its budgets.
 *
 * Working memory is set aside first, though touched only when it is used. So no call has to find
 * memory for its buffers, and a context whose budgets are spent can still be read and emptied. The
 * rest of the host budget is shared between indexes, the pool and tensors. */
#ifndef SW_CONTEXT_LAYOUT_H
#define SW_CONTEXT_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SW_WRITE_BUFFERS = 4, /* At most. */
    SW_MOST_SEGMENTS_AHEAD = 8,
    SW_LEAST_STREAM_BYTES = 64 * 1024,
    /* What comes with the staging of rows: its bookkeeping, and notes on the rows in it. */
    SW_CHANNEL_STRUCT_BYTES = 16 * 1024,
    SW_STAGING_BYTES_PER_NOTE_BYTE = 8,
};

/* The settings that decide a layout. */
typedef struct sw_budgets {
    uint64_t host;
    uint64_t disk;
    uint64_t device;      /* 0 without a device. */
    uint64_t block_bytes; /* 0 for the default. */
    uint64_t queue_depth;
    uint64_t threads;
} sw_budgets;

typedef struct sw_layout {
    size_t block_bytes;      /* The pool's unit. */
    size_t extent_bytes;     /* The swap file's unit, and the size of each write buffer. */
    uint64_t extents;        /* How many the disk budget holds. */
    uint64_t odd_disk_bytes; /* What it holds beyond them. */
    size_t bounce_bytes;     /* Where direct reads land: one for callers, one for prefetching. */
    size_t stage_bytes;      /* Rows on their way into memory: likewise two. */
    size_t scratch_bytes;    /* A call's arrays. */
    size_t prefetch_bytes;   /* Keys that wait to be prefetched. */
    size_t ghost_bytes;      /* How often evicted rows were used. */
    size_t cleaning_bytes;   /* The segment to be cleaned next, or 0 under a small budget. */
    size_t stream_bytes;     /* Bytes on their way to or from a checkpoint. */
    size_t transfer_bytes;   /* Unaligned bytes on their way to or from the user's own files. */
    /* With a device: where rows and tensors pass to it and back, and what is known of its rows. */
    size_t row_staging_bytes;
    size_t tensor_staging_bytes;
    size_t device_tag_bytes;
    size_t write_buffers;
    size_t segments_ahead; /* Extents that a save or an export reads ahead. */
    size_t threads;        /* As many of those asked for as the budget has stacks for. */
    size_t base_bytes;     /* The context's own structs, I/O queue and threads. */
    uint64_t shared_bytes; /* What is left for indexes, the pool and tensors. May be 0. */
    size_t chunk_bytes;    /* The unit in which tensors move. */
    uint64_t table_bytes;  /* The working memory that only tables use. */
    uint64_t pool_blocks;  /* The most blocks that the pool could ever hold. */
} sw_layout;

sw_layout sw_layout_make(const sw_budgets *budgets);

/* How many extents the tables lose when tensors take that much of the disk. */
uint64_t sw_layout_extents_lost(const sw_layout *layout, uint64_t bytes);

/* Whether the working memory leaves room for any rows. */
static inline bool sw_layout_is_usable(const sw_layout *layout) {
    return layout->pool_blocks >= 4;
}

#endif
