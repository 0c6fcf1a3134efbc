/* The calls that go through a whole checkpoint: verify, convert and compact. */
#include "base/os_memory.h"
#include "base/sized.h"
#include "checkpoint/folder/compact.h"
#include "checkpoint/folder/folder.h"
#include "checkpoint/folder/read.h"
#include "checkpoint/load/load.h"
#include "checkpoint/load/table.h"
#include "checkpoint/save/save.h"

static sw_status begin_job(sw_job *job, sw_context *context, const sw_upkeep_options *given) {
    sw_upkeep_options options = {0};
    if (given)
        SW_TRY(sw_sized_read(&options, sizeof options, given, "sw_upkeep_options"));
    return sw_job_begin(job, context, options.progress, options.user);
}

static sw_status open_whole(sw_job *job, const char *path, sw_checkpoint **checkpoint) {
    SW_TRY(sw_checkpoint_open_in(job, path, SW_FORMAT_AUTO, checkpoint));
    for (size_t i = 0; i < (*checkpoint)->info.objects; i++) {
        SW_TRY(sw_checkpoint_check(*checkpoint, (*checkpoint)->objects[i]));
        job->total += sw_load_work((*checkpoint)->objects[i]);
    }
    return SW_OK;
}

static sw_status verify(sw_job *job, const sw_checkpoint *checkpoint) {
    if (checkpoint->info.format == SW_FORMAT_FOLDER)
        SW_TRY(sw_folder_verify_leftovers(job, checkpoint));
    for (size_t i = 0; i < checkpoint->info.objects; i++)
        SW_TRY(sw_load_nowhere(job, checkpoint, checkpoint->objects[i]));
    return SW_OK;
}

sw_status sw_checkpoint_verify(sw_context *context, const char *path,
                               const sw_upkeep_options *options) {
    sw_job job;
    SW_TRY(begin_job(&job, context, options));
    sw_checkpoint *checkpoint = NULL;
    sw_status status = open_whole(&job, path, &checkpoint);
    if (status == SW_OK)
        status = verify(&job, checkpoint);
    sw_checkpoint_close(checkpoint);
    sw_job_end(&job);
    return status;
}

static sw_status make_items(sw_job *job, sw_checkpoint *checkpoint, sw_item *items) {
    for (size_t i = 0; i < checkpoint->info.objects; i++)
        if (checkpoint->objects[i]->info.kind == SW_OBJECT_TABLE)
            job->total += checkpoint->objects[i]->info.bytes;
    for (size_t i = 0; i < checkpoint->info.objects; i++) {
        sw_stored *object = checkpoint->objects[i];
        items[i] = (sw_item){
            .name = object->info.name,
            .shards = 1,
            .is_tensor = object->info.kind == SW_OBJECT_TENSOR,
            .role = object->info.role,
            .dtype = object->info.dtype,
            .rank = object->info.rank,
            .shape = object->shape,
            .bytes = object->info.bytes,
        };
        if (object->info.kind == SW_OBJECT_TABLE) {
            SW_TRY(sw_load_table(job, checkpoint, object, &(sw_load_options){.shards = 1},
                                 &items[i].table));
        } else {
            items[i].origin = checkpoint;
            items[i].stored = object;
        }
    }
    return SW_OK;
}

static sw_status convert(sw_job *job, sw_checkpoint *checkpoint, const char *to,
                         const sw_format_driver *driver) {
    size_t count = checkpoint->info.objects;
    sw_item *items = sw_os_allocate((count + 1) * sizeof *items);
    if (!items)
        return SW_ERROR_SYSTEM;
    sw_save save = {.job = job,
                    .path = to,
                    .items = items,
                    .count = count,
                    .metadata = checkpoint->info.metadata};
    sw_fair_lock **held;
    sw_status status = make_items(job, checkpoint, items);
    if (status == SW_OK && (status = sw_save_begin(&save, &held)) == SW_OK) {
        status = driver->write(&save);
        sw_save_end(held);
    }
    for (size_t i = 0; i < count; i++)
        sw_table_close(items[i].table);
    sw_os_free(items);
    return status;
}

/* A folder that was converted onto itself had its own reader in the way. */
static void remove_old_files(sw_job *job, const char *path) {
    sw_folder folder;
    if (sw_folder_begin(&folder, job, path, true) == SW_OK)
        sw_folder_remove_litter(&folder);
    sw_folder_end(&folder);
}

sw_status sw_checkpoint_convert(sw_context *context, const char *from, const char *to,
                                const sw_upkeep_options *options) {
    const sw_format_driver *driver;
    SW_TRY(sw_format_choose(to, SW_FORMAT_AUTO, &driver));
    sw_job job;
    SW_TRY(begin_job(&job, context, options));
    sw_checkpoint *checkpoint = NULL;
    sw_status status = open_whole(&job, from, &checkpoint);
    if (status == SW_OK)
        status = convert(&job, checkpoint, to, driver);
    sw_checkpoint_close(checkpoint);
    if (status == SW_OK && driver == &sw_folder_driver)
        remove_old_files(&job, to);
    sw_job_end(&job);
    return status;
}

/* Opening it first reports a wrong path as every other call does, and makes no folder. */
static sw_status compact(sw_job *job, const char *path) {
    sw_checkpoint *checkpoint;
    SW_TRY(sw_checkpoint_open_in(job, path, SW_FORMAT_AUTO, &checkpoint));
    bool is_folder = checkpoint->info.format == SW_FORMAT_FOLDER;
    sw_checkpoint_close(checkpoint);
    if (!is_folder)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "'%s' is a single file, which has no increments; pass a checkpoint folder",
                       path);
    return sw_folder_compact(job, path);
}

sw_status sw_checkpoint_compact(sw_context *context, const char *path,
                                const sw_upkeep_options *options) {
    sw_job job;
    SW_TRY(begin_job(&job, context, options));
    sw_status status = compact(&job, path);
    sw_job_end(&job);
    return status;
}
