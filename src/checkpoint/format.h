/* What the public calls need of each file format, and what they give it. */
#ifndef SW_CHECKPOINT_FORMAT_H
#define SW_CHECKPOINT_FORMAT_H

#include "checkpoint/job.h"
#include "checkpoint/load/loading.h"
#include "checkpoint/objects.h"
#include "table/walk/snapshot.h"

/* One object to be saved. To the formats, a tensor is an array with another description. */
typedef struct sw_item {
    const char *name;
    /* A table, or NULL for an array. Its writers are held back while a format writes it. */
    sw_table *table;
    uint32_t shard;
    uint32_t shards; /* 1 for a whole table. Only folders are given more. */

    bool is_tensor;
    sw_role role;
    sw_dtype dtype;
    size_t rank;
    uint64_t *shape;
    uint64_t bytes;
    /* The bytes come from `data`, from `tensor`, or from the object `stored` of `origin`. */
    const void *data;
    sw_tensor *tensor;
    sw_checkpoint *origin;
    const sw_stored *stored;
} sw_item;

typedef struct sw_save {
    sw_job *job;
    const char *path;
    const sw_item *items;
    size_t count;
    const char *metadata; /* Or NULL. */
    bool incremental;
    /* For the writer's streams, and apart from them, for sw_item_pour. */
    sw_buffer memory;
    sw_buffer pouring;
} sw_save;

/* Gives all of an array's bytes to `sink`, and counts them as progress. */
sw_status sw_item_pour(const sw_save *save, const sw_item *item, sw_sink sink);

typedef struct sw_format_driver {
    /* Lists the objects with sw_objects_add, and fills in `info` and `state`. `close` follows even
     * after a failure. */
    sw_status (*open)(sw_checkpoint *checkpoint, sw_job *job);
    void (*close)(sw_checkpoint *checkpoint);

    /* NULL, or a quick check that an object's data is there, before its sizes are trusted. */
    sw_status (*check)(const sw_checkpoint *checkpoint, const sw_stored *object);

    /* The calls below count what they read as progress, except read_array. Each checks what it
     * reads against its checksum, if need be at the end; a format with one checksum for the whole
     * file checks that in `open`. */
    sw_status (*read_array)(const sw_checkpoint *checkpoint, const sw_stored *array,
                            sw_buffer memory, sw_sink sink);
    /* Gives the table's keys to the functions of load/loading.h, in the order in which they apply.
     */
    sw_status (*read_table)(const sw_checkpoint *checkpoint, const sw_stored *table,
                            sw_loading *loading);

    /* Replaces what is at the path, atomically and durably. A failure leaves no new file. */
    sw_status (*write)(const sw_save *save);
} sw_format_driver;

extern const sw_format_driver sw_folder_driver;
extern const sw_format_driver sw_safetensors_driver;
extern const sw_format_driver sw_mindspore_driver;

/* Settles SW_FORMAT_AUTO, and refuses a bad path or format. */
sw_status sw_format_choose(const char *path, sw_format format, const sw_format_driver **driver);

/* Refuses a shard that cannot be. */
sw_status sw_shard_check(uint32_t shard, uint32_t shards);

#endif
