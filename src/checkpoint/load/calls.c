/* The public calls that read one object. */
#include "base/sized.h"
#include "checkpoint/load/load.h"
#include "checkpoint/load/table.h"
#include "checkpoint/load/tensor.h"
#include "tensor/tensor.h"

typedef enum wanted {
    ANY,
    TABLE,
    DENSE, /* An array or a tensor. */
} wanted;

typedef struct request {
    const sw_stored *object;
    sw_load_options options;
    sw_job job;
} request;

static sw_status read_options(const sw_load_options *given, sw_load_options *options) {
    *options = (sw_load_options){.size = sizeof *options};
    if (given)
        SW_TRY(sw_sized_read(options, sizeof *options, given, "sw_load_options"));
    options->shards = (uint32_t)sw_max(options->shards, 1);
    return sw_shard_check(options->shard, options->shards);
}

/* On success the caller ends the request's job. */
static sw_status begin(request *asked, const sw_checkpoint *checkpoint, const char *name,
                       wanted kind, const sw_load_options *options) {
    SW_TRY(sw_checkpoint_find(checkpoint, name, &asked->object));
    SW_TRY(read_options(options, &asked->options));
    sw_object_kind found = asked->object->info.kind;
    if (kind != ANY && (kind == TABLE) != (found == SW_OBJECT_TABLE))
        return sw_fail(SW_ERROR_ARGUMENT, "'%.200s' in '%s' is %s %s; read it as one", name,
                       checkpoint->path, found == SW_OBJECT_ARRAY ? "an" : "a",
                       sw_kind_name(found));
    if (kind == TABLE && asked->options.merge && !asked->object->rows_only)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "only a MindSpore file can be merged into a table, and '%s' is none; load "
                       "it, and export from that table",
                       checkpoint->path);
    SW_TRY(sw_job_begin(&asked->job, checkpoint->context, asked->options.progress,
                        asked->options.user));
    asked->job.total = sw_load_work(asked->object);
    return SW_OK;
}

sw_status sw_checkpoint_load_table(sw_checkpoint *checkpoint, const char *name,
                                   const sw_load_options *options, sw_table **table) {
    if (!table)
        return sw_fail(SW_ERROR_ARGUMENT, "`table` is NULL; pass where to put the new table");
    *table = NULL;
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, TABLE, options));
    sw_status status = sw_load_table(&asked.job, checkpoint, asked.object, &asked.options, table);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_restore_table(sw_checkpoint *checkpoint, const char *name,
                                      const sw_load_options *options, sw_table *table) {
    SW_TRY(sw_table_check(table));
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, TABLE, options));
    sw_status status =
        sw_load_into_table(&asked.job, checkpoint, asked.object, &asked.options, table);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_read_array(sw_checkpoint *checkpoint, const char *name,
                                   const sw_load_options *options, void *data, size_t size) {
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, DENSE, options));
    uint64_t bytes = asked.object->info.bytes;
    char *next = data;
    sw_status status =
        size != bytes || (!data && size > 0)
            ? sw_fail(SW_ERROR_ARGUMENT, "'%.200s' has %s bytes; pass `data` of just that size",
                      name, sw_count_text(bytes).text)
            : sw_load_array(&asked.job, checkpoint, asked.object, asked.job.memory,
                            size > 0 ? sw_copying_sink(&next) : sw_nowhere);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_load_tensor(sw_checkpoint *checkpoint, const char *name,
                                    const sw_load_options *options, sw_tensor **tensor) {
    if (!tensor)
        return sw_fail(SW_ERROR_ARGUMENT, "`tensor` is NULL; pass where to put the new tensor");
    *tensor = NULL;
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, DENSE, options));
    sw_status status = sw_load_tensor(&asked.job, checkpoint, asked.object, tensor);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_restore_tensor(sw_checkpoint *checkpoint, const char *name,
                                       const sw_load_options *options, sw_tensor *tensor) {
    SW_TRY(sw_tensor_check(tensor));
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, DENSE, options));
    sw_status status = sw_load_into_tensor(&asked.job, checkpoint, asked.object, tensor);
    sw_job_end(&asked.job);
    return status;
}

sw_status sw_checkpoint_verify_object(sw_checkpoint *checkpoint, const char *name,
                                      const sw_load_options *options) {
    request asked;
    SW_TRY(begin(&asked, checkpoint, name, ANY, options));
    sw_status status = sw_load_nowhere(&asked.job, checkpoint, asked.object);
    sw_objects_find(checkpoint, name)->verified = status == SW_OK;
    sw_job_end(&asked.job);
    return status;
}
