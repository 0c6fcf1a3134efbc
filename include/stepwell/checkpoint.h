/* Saving and loading named tables, tensors and dense arrays.
 *
 * A save is atomic and synced: after a failure or a crash, the path holds the old checkpoint or the
 * new one, and the new one if the call returned SW_OK. Saves and loads stream within the context's
 * budgets, block until they are done, and take turns within a context.
 *
 * A path that does not exist, or a folder in which no save has finished, gives SW_ERROR_IO with
 * sw_last_errno() ENOENT. A truncated, damaged, missing or foreign file gives SW_ERROR_CORRUPT, and
 * a format version from a later release SW_ERROR_UNAVAILABLE. */
#ifndef STEPWELL_CHECKPOINT_H
#define STEPWELL_CHECKPOINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/context.h>
#include <stepwell/dtype.h>
#include <stepwell/status.h>
#include <stepwell/table.h>
#include <stepwell/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most parts that a table is saved in. */
#define SW_MAX_SHARDS 65536

typedef enum sw_format {
    /* A folder that exists is one; else the ending decides: .safetensors, .ckpt, or a folder. */
    SW_FORMAT_AUTO = 0,
    SW_FORMAT_FOLDER = 1,      /* A manifest and safetensors files. Takes increments and shards. */
    SW_FORMAT_SAFETENSORS = 2, /* One file, with all that a full save to a folder keeps. */
    SW_FORMAT_MINDSPORE = 3,   /* One file. Of a table it keeps keys, values and statuses. */
} sw_format;

/* Called on the calling thread every few megabytes, with the bytes done and expected in all.
 * Returning false stops the call with SW_ERROR_CANCELLED. It may look rows up without inserting,
 * but must not save, load, or change the tables and tensors concerned. */
typedef bool (*sw_progress_callback)(void *user, uint64_t done, uint64_t total);

/* Saving */

/* A list of what to save. One thread at a time uses it, and may write it any number of times. */
typedef struct sw_saver sw_saver;

/* Makes an empty list, which the caller closes. `context` provides the buffers and the I/O engine;
 * tables and tensors may belong to others. */
SW_API sw_status sw_saver_create(sw_context *context, sw_saver **saver);

/* Frees the list. NULL is ignored. */
SW_API void sw_saver_close(sw_saver *saver);

/* A name is any UTF-8 text of up to 64 KiB, used once. Names and shapes are copied. A table or a
 * tensor that is closed meanwhile lasts, with its memory, until the saver is closed too. `data` is
 * in row-major order, and is only referred to: it must last until the saver's last write. */
SW_API sw_status sw_saver_add_table(sw_saver *saver, const char *name, sw_table *table);
SW_API sw_status sw_saver_add_tensor(sw_saver *saver, const char *name, sw_tensor *tensor);
SW_API sw_status sw_saver_add_array(sw_saver *saver, const char *name, sw_dtype dtype, size_t rank,
                                    const uint64_t *shape, const void *data);

/* Adds one of the `shards` parts of the table `name`: the keys that sw_shard_keys gives to `shard`.
 * A write fails if the table has another key. */
SW_API sw_status sw_saver_add_shard(sw_saver *saver, const char *name, sw_table *table,
                                    uint32_t shard, uint32_t shards);

/* Any UTF-8 text, usually JSON, which is copied and comes back as it is. Escaped as JSON, it counts
 * towards the 64 MiB of a folder's manifest, or up to twice towards the 16 MiB of a single file's
 * header. */
SW_API sw_status sw_saver_set_metadata(sw_saver *saver, const char *metadata);

/* Set `size`; zero is every other field's default. A NULL pointer to the struct gives them all. */
typedef struct sw_save_options {
    size_t size;
    sw_format format;
    /* For each table that was last saved to or loaded from the checkpoint at this path, writes only
     * what has changed since, until the chain of increments is worth folding; and leaves out
     * tensors that are there already and have not changed since. The rest is written whole. */
    bool incremental;
    sw_progress_callback progress;
    void *user;
} sw_save_options;

/* Replaces the checkpoint at `path` with the listed objects, and makes missing folders. In a
 * folder, files that Stepwell did not write are left alone; a single file replaces whatever file or
 * link is at the path, and keeps its permissions. All tables and tensors are saved as they are at
 * one moment: calls that change them wait, while reads and lookups that insert nothing go on. A
 * range that is acquired already must not be changed meanwhile. Works with both budgets spent.
 * SW_ERROR_STATE, with sw_last_errno() EWOULDBLOCK, if another save to the folder is under way.
 * SW_ERROR_ARGUMENT if the folder has another program's manifest.json. */
SW_API sw_status sw_saver_write(sw_saver *saver, const char *path, const sw_save_options *options);

/* The first half of a save by several processes to one folder: writes this saver's files and leaves
 * the checkpoint there as it is. `*part` is text that describes them; it belongs to the saver, and
 * lasts until its next write. Until then, a save or compaction of the folder leaves the files
 * there, so keep the saver open until the commit. */
SW_API sw_status sw_saver_write_part(sw_saver *saver, const char *path,
                                     const sw_save_options *options, const char **part);

/* The second half, for one process to call with everybody's parts: replaces the checkpoint. Each
 * name, or each shard of it, must be in exactly one part. The first metadata given is kept. No
 * later parts may be written to the folder until this returns. It is refused as sw_saver_write is,
 * and can then be repeated. */
SW_API sw_status sw_checkpoint_commit(sw_context *context, const char *path,
                                      const char *const *parts, size_t count);

/* Loading */

/* A checkpoint that is open for reading. It stays whole while later saves replace it. */
typedef struct sw_checkpoint sw_checkpoint;

/* Reads the list of objects. The caller closes the handle, before or after the context. */
SW_API sw_status sw_checkpoint_open(sw_context *context, const char *path, sw_format format,
                                    sw_checkpoint **checkpoint);

/* Frees the handle. What was loaded from it stays. NULL is ignored. */
SW_API void sw_checkpoint_close(sw_checkpoint *checkpoint);

/* The pointers here and in sw_object_info belong to the checkpoint. The caller sets `size`. */
typedef struct sw_checkpoint_info {
    size_t size;
    sw_format format;
    uint32_t version; /* Of Stepwell's format; 0 for a file that has none. */
    size_t objects;
    uint64_t files;
    uint64_t bytes;       /* Of those files. */
    const char *metadata; /* NULL if there is none. */
    bool checksummed;     /* Whether every byte is covered by a checksum. */
} sw_checkpoint_info;

typedef enum sw_object_kind {
    SW_OBJECT_TABLE = 0,
    SW_OBJECT_ARRAY = 1,
    SW_OBJECT_TENSOR = 2, /* Either can be read as the other. A MindSpore file has only arrays. */
} sw_object_kind;

typedef struct sw_object_info {
    size_t size;
    const char *name;
    sw_object_kind kind;
    sw_dtype dtype; /* With the shape, of an array, a tensor or a table's row. */
    size_t rank;
    const uint64_t *shape;
    uint64_t bytes; /* The data; of a table, its rows with their optimizer state. */
    /* These six are zero but for a table. */
    const sw_table_options *options;
    uint64_t rows;
    uint64_t pending_keys;
    uint64_t clock;
    uint32_t shards;
    uint32_t increments; /* In the longest shard's chain. */
    sw_role role;        /* A tensor's. */
} sw_object_info;

/* Describes the checkpoint as a whole. */
SW_API sw_status sw_checkpoint_get_info(sw_checkpoint *checkpoint, sw_checkpoint_info *info);

/* Objects are numbered from 0, in the order in which they were saved. One whose files are missing
 * or of the wrong length is SW_ERROR_CORRUPT; the others can still be read. */
SW_API sw_status sw_checkpoint_get_object(sw_checkpoint *checkpoint, size_t index,
                                          sw_object_info *info);

/* An unknown name is SW_ERROR_ARGUMENT, here and below. */
SW_API sw_status sw_checkpoint_find_object(sw_checkpoint *checkpoint, const char *name,
                                           sw_object_info *info);

/* Set `size`; zero is every other field's default. A NULL pointer to the struct gives them all. */
typedef struct sw_load_options {
    size_t size;
    /* Unless `shards` is 0, takes only the keys that sw_shard_keys gives to `shard`, whatever
     * number of shards was saved. */
    uint32_t shard;
    uint32_t shards;
    bool skip_optimizer; /* Leaves out the optimizer and its state. */
    /* For sw_checkpoint_restore_table from a MindSpore file, which may be an increment: imports the
     * keys, and keeps the table's other rows. */
    bool merge;
    sw_progress_callback progress;
    void *user;
} sw_load_options;

/* Makes a table in the checkpoint's context, as it was saved; the caller closes it. A MindSpore
 * file has no optimizer: to train on it, make a table and restore that. */
SW_API sw_status sw_checkpoint_load_table(sw_checkpoint *checkpoint, const char *name,
                                          const sw_load_options *options, sw_table **table);

/* Replaces a table's rows, counts, ages, clock and seed with the saved ones, and its optimizer's
 * state and settings if both have one. It keeps its own default value and filters. A MindSpore file
 * replaces only the rows, whatever their types. Lookups made meanwhile see the table fill.
 * SW_ERROR_STATE if the table has an open export.
 *
 * The row's shape and both types must match, and so must the kind of optimizer if both have one and
 * it is not skipped; otherwise the table's state starts afresh. A mismatch, a budget that is too
 * small or a damaged file changes nothing; to that end the files are read twice if the table has
 * keys. Any other failure leaves the table unchanged or empty. With `merge`, a spent budget or
 * failed I/O may leave it partly imported. */
SW_API sw_status sw_checkpoint_restore_table(sw_checkpoint *checkpoint, const char *name,
                                             const sw_load_options *options, sw_table *table);

/* Makes a tensor in the checkpoint's context of a saved tensor or array; the caller closes it. */
SW_API sw_status sw_checkpoint_load_tensor(sw_checkpoint *checkpoint, const char *name,
                                           const sw_load_options *options, sw_tensor **tensor);

/* Replaces a tensor's bytes with those of a saved tensor or array of the same type and shape. A
 * mismatch or a damaged file changes nothing; to that end an object with a checksum is read twice,
 * unless sw_checkpoint_verify_object has passed it. After failed I/O or cancelling, the bytes are
 * unchanged, or unspecified if the message says that they are lost. */
SW_API sw_status sw_checkpoint_restore_tensor(sw_checkpoint *checkpoint, const char *name,
                                              const sw_load_options *options, sw_tensor *tensor);

/* Copies an array or a tensor into `data`, whose `size` must be the object's `bytes`. After a
 * failure `data` is unspecified. */
SW_API sw_status sw_checkpoint_read_array(sw_checkpoint *checkpoint, const char *name,
                                          const sw_load_options *options, void *data, size_t size);

/* Reads every byte of one object, and checks it against the format and any checksums. */
SW_API sw_status sw_checkpoint_verify_object(sw_checkpoint *checkpoint, const char *name,
                                             const sw_load_options *options);

/* Upkeep */

/* Paths are as for SW_FORMAT_AUTO. */

/* Set `size`; zero is every other field's default. A NULL pointer to the struct gives them all. */
typedef struct sw_upkeep_options {
    size_t size;
    sw_progress_callback progress;
    void *user;
} sw_upkeep_options;

/* Reads every byte, and checks it against the format and any checksums. */
SW_API sw_status sw_checkpoint_verify(sw_context *context, const char *path,
                                      const sw_upkeep_options *options);

/* Folds a folder's increments, loading one shard at a time into `context`. The tables that were
 * saved there can go on adding to it. A single file is SW_ERROR_ARGUMENT. */
SW_API sw_status sw_checkpoint_compact(sw_context *context, const char *path,
                                       const sw_upkeep_options *options);

/* Saves the objects of `from` to `to`. Arrays and tensors are streamed; tables pass through
 * `context`, and their shards and increments become one full save. */
SW_API sw_status sw_checkpoint_convert(sw_context *context, const char *from, const char *to,
                                       const sw_upkeep_options *options);

#ifdef __cplusplus
}
#endif

#endif
