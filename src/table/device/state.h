/* The tables' device tier: a cache of the hottest rows, under the host's index.
 *
 * A row is on the device or below it, never both, so one probe of the index finds it and nothing
 * has to be kept in step. Calls with device buffers bring their rows up. To a call with host
 * buffers a row there is like one on disk: it is staged, and comes down only if it is changed. The
 * host and disk budgets have a place for every row, so any row can come down at any time. */
#ifndef SW_TABLE_DEVICE_STATE_H
#define SW_TABLE_DEVICE_STATE_H

#include "device/rows.h"
#include "table/device/slots.h"

/* Of one table. */
typedef struct sw_device_cache {
    sw_device_pool pool;
    sw_device_slots slots;
    atomic_bool in_use;       /* Whether a call has had device buffers. */
    bool training;            /* Whether the last lookup was an inserting one. */
    bool departing;           /* Whether a copy of some rows is on its way down. */
    bool cramped;             /* Whether the pool could not grow when it last tried. */
    uint64_t held_bytes;      /* Of the caller's memory. */
    uint64_t traffic;         /* Bytes of the rows that calls have lately named. */
    uint64_t call_rows;       /* Brought by the present call, and by prefetches since the last. */
    uint64_t cleared_rows;    /* What the table held when it was last cleared. */
    uint64_t unreviewed_rows; /* Brought since the pool last tried to grow. */
    uint64_t evicted_bytes;   /* Since it last grew: what pays for making way. */
    uint64_t promoted;
} sw_device_cache;

static inline uint64_t sw_device_cache_bytes(const sw_device_cache *cache) {
    return (uint64_t)cache->pool.capacity * cache->pool.pitch;
}

typedef struct sw_channel_size {
    size_t staging_bytes;
    size_t workspace_bytes;
    size_t spare_bytes;
} sw_channel_size;

/* What the tables share. */
typedef struct sw_table_device_tier {
    struct sw_channel *channel;
    /* It stays claimed if the channel could not be made anew, so that rows can be read later. */
    sw_channel_size size;
    unsigned calls_until_growth; /* After the system has refused a larger one. */
    uint64_t held_peak;          /* What callers have lately held at once. */
    float *buffer;               /* For rows that pass from one table to another. */
    uint64_t buffer_bytes;
    uint64_t evicted_bytes; /* Since the tables' traffic was last halved. */
} sw_table_device_tier;

#endif
