#include "checkpoint/checkpoint.h"

#include <string.h>

#include "base/os_folder.h"
#include "base/os_memory.h"
#include "base/sized.h"
#include "checkpoint/encoding/description.h"
#include "checkpoint/files/place.h"

/* The working directory may change while the checkpoint is open. */
static sw_status keep_path(sw_checkpoint *checkpoint, const char *path) {
    sw_path absolute;
    int error = sw_os_path_absolute(path, absolute.text, sizeof absolute.text);
    if (error)
        return sw_fail_errno(SW_ERROR_IO, error, "cannot find '%.200s': %s; pass another path",
                             path, sw_errno_text(error).text);
    size_t bytes = strlen(absolute.text) + 1;
    checkpoint->path = sw_os_allocate(bytes);
    if (!checkpoint->path)
        return SW_ERROR_SYSTEM;
    memcpy(checkpoint->path, absolute.text, bytes);
    return SW_OK;
}

static sw_status start(sw_checkpoint *checkpoint, sw_job *job, const char *path, sw_format format) {
    const sw_format_driver *driver;
    SW_TRY(sw_format_choose(path, format, &driver));
    SW_TRY(keep_path(checkpoint, path));
    checkpoint->numbers = json_object();
    if (!checkpoint->numbers)
        return sw_json_fail_memory();
    checkpoint->driver = driver;
    checkpoint->info.format = driver == &sw_folder_driver        ? SW_FORMAT_FOLDER
                              : driver == &sw_safetensors_driver ? SW_FORMAT_SAFETENSORS
                                                                 : SW_FORMAT_MINDSPORE;
    SW_TRY(driver->open(checkpoint, job));
    return sw_description_check_sizes(checkpoint, checkpoint->objects, checkpoint->info.objects,
                                      checkpoint->info.bytes);
}

sw_status sw_checkpoint_open_in(sw_job *job, const char *path, sw_format format,
                                sw_checkpoint **checkpoint) {
    sw_checkpoint *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->context = job->context;
    sw_context_retain(job->context);
    sw_status status = start(made, job, path, format);
    if (status == SW_OK)
        *checkpoint = made;
    else
        sw_checkpoint_close(made);
    return status;
}

sw_status sw_checkpoint_open(sw_context *context, const char *path, sw_format format,
                             sw_checkpoint **checkpoint) {
    if (!checkpoint)
        return sw_fail(SW_ERROR_ARGUMENT, "`checkpoint` is NULL; pass where to put the handle");
    *checkpoint = NULL;
    sw_job job;
    SW_TRY(sw_job_begin(&job, context, NULL, NULL));
    sw_status status = sw_checkpoint_open_in(&job, path, format, checkpoint);
    sw_job_end(&job);
    return status;
}

void sw_checkpoint_close(sw_checkpoint *checkpoint) {
    if (!checkpoint || sw_context_is_inherited(checkpoint->context))
        return;
    if (checkpoint->driver)
        checkpoint->driver->close(checkpoint);
    sw_objects_destroy(checkpoint);
    sw_context_close(checkpoint->context);
    sw_os_free(checkpoint->path);
    sw_os_free(checkpoint);
}

static sw_status check_handle(const sw_checkpoint *checkpoint) {
    if (!checkpoint)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the checkpoint is NULL; open one with sw_checkpoint_open");
    return sw_context_check(checkpoint->context);
}

sw_status sw_checkpoint_check(const sw_checkpoint *checkpoint, const sw_stored *object) {
    return checkpoint->driver->check ? checkpoint->driver->check(checkpoint, object) : SW_OK;
}

sw_status sw_checkpoint_find(const sw_checkpoint *checkpoint, const char *name,
                             const sw_stored **object) {
    SW_TRY(check_handle(checkpoint));
    if (!name)
        return sw_fail(SW_ERROR_ARGUMENT, "`name` is NULL; pass an object's name");
    *object = sw_objects_find(checkpoint, name);
    if (!*object)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "'%s' holds nothing named '%.200s'; `stepwell inspect` lists what it has",
                       checkpoint->path, name);
    return sw_checkpoint_check(checkpoint, *object);
}

sw_status sw_checkpoint_get_info(sw_checkpoint *checkpoint, sw_checkpoint_info *info) {
    SW_TRY(check_handle(checkpoint));
    return sw_sized_write(info, &checkpoint->info, sizeof *info, "sw_checkpoint_info");
}

sw_status sw_checkpoint_get_object(sw_checkpoint *checkpoint, size_t index, sw_object_info *info) {
    SW_TRY(check_handle(checkpoint));
    if (index >= checkpoint->info.objects)
        return sw_fail(SW_ERROR_ARGUMENT, "there is no object %zu; use an index below %zu", index,
                       checkpoint->info.objects);
    SW_TRY(sw_checkpoint_check(checkpoint, checkpoint->objects[index]));
    return sw_sized_write(info, &checkpoint->objects[index]->info, sizeof *info, "sw_object_info");
}

sw_status sw_checkpoint_find_object(sw_checkpoint *checkpoint, const char *name,
                                    sw_object_info *info) {
    const sw_stored *object;
    SW_TRY(sw_checkpoint_find(checkpoint, name, &object));
    return sw_sized_write(info, &object->info, sizeof *info, "sw_object_info");
}
