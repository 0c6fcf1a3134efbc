/* An open checkpoint, and its list of objects. */
#ifndef SW_CHECKPOINT_OBJECTS_H
#define SW_CHECKPOINT_OBJECTS_H

#include <jansson.h>

#include <stepwell/checkpoint.h>

#include "base/error.h"

/* Limits on what a checkpoint lists. They bound the memory that a file can make a reader take. */
enum {
    SW_MOST_OBJECTS = 200000,
    SW_MOST_NAME_BYTES = 65536,
};

typedef struct sw_stored {
    sw_object_info info; /* Its pointers lead into this struct. */
    sw_table_options options;
    sw_optimizer optimizer;
    float *default_row; /* Freed with the struct. */
    uint64_t updates;   /* The optimizer's step count. */
    /* Whether the file has only keys and values, so that `options` is defaults but for the shape
     * and the types. */
    bool rows_only;
    /* The most that a table holds at any point while all of this one is read into it. */
    uint64_t most_keys;
    uint64_t most_rows;
    /* With those that later ones replace or erase; 0 if none does. */
    uint64_t listed_keys;
    uint64_t listed_rows;
    uint64_t contents_id; /* A tensor's, in a folder; or 0. */
    bool verified;        /* By sw_checkpoint_verify_object. Guarded by the job's turn. */
    /* The driver's, to find the data again. */
    uint64_t where[2];
    const json_t *entry;
    uint64_t shape[];
} sw_stored;

struct sw_checkpoint {
    sw_context *context;
    char *path;
    const struct sw_format_driver *driver;
    void *state;             /* The driver's. */
    sw_checkpoint_info info; /* `metadata` is the driver's to keep alive. */
    sw_stored **objects;
    size_t capacity;
    json_t *numbers; /* From each name to its object's. */
};

/* Appends an object, with `info` filled in as far as the arguments go: an array's `bytes` too, and
 * for a table default `options` of that shape and type. One whose name is taken replaces the
 * earlier one. A name that is no UTF-8, a shape that cannot be, or a passed limit is
 * SW_ERROR_CORRUPT. The caller may change an array's `shape` and `bytes` afterwards. */
sw_status sw_objects_add(sw_checkpoint *checkpoint, const char *name, sw_object_kind kind,
                         sw_dtype dtype, size_t rank, const uint64_t *shape, sw_stored **added);

/* As the format spells it. NULL if there is no such kind. */
const char *sw_kind_name(sw_object_kind kind);

/* NULL if there is none of that name. */
sw_stored *sw_objects_find(const sw_checkpoint *checkpoint, const char *name);

/* Records that the checkpoint's list of objects is malformed, and how. */
#define sw_objects_fail(checkpoint, format, ...)                                \
    sw_fail(SW_ERROR_CORRUPT,                                                   \
            "the list of objects in '%s' is malformed: " format "; restore it " \
            "from a copy",                                                      \
            (checkpoint)->path, __VA_ARGS__)

void sw_objects_destroy(sw_checkpoint *checkpoint);

#endif
