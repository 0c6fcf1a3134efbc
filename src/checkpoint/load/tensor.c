#include "checkpoint/load/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/load/load.h"
#include "tensor/access/copy.h"

typedef struct type_text {
    char text[160];
} type_text;

static type_text describe(sw_dtype dtype, size_t rank, const uint64_t *shape) {
    type_text made;
    size_t used = (size_t)snprintf(made.text, sizeof made.text, "%s [", sw_dtype_name(dtype));
    for (size_t axis = 0; axis < rank && used < sizeof made.text; axis++)
        used += (size_t)snprintf(made.text + used, sizeof made.text - used, "%s%" PRIu64,
                                 axis > 0 ? ", " : "", shape[axis]);
    if (used < sizeof made.text)
        snprintf(made.text + used, sizeof made.text - used, "]");
    return made;
}

static sw_status check_match(const sw_checkpoint *checkpoint, const sw_object_info *saved,
                             const sw_tensor *tensor) {
    if (saved->dtype == tensor->dtype && saved->rank == tensor->rank &&
        memcmp(saved->shape, tensor->shape, saved->rank * sizeof *saved->shape) == 0 &&
        saved->bytes == tensor->bytes)
        return SW_OK;
    return sw_fail(
        SW_ERROR_ARGUMENT, "'%.200s' in '%s' is %s, but the tensor is %s; make the tensor to match",
        saved->name, checkpoint->path, describe(saved->dtype, saved->rank, saved->shape).text,
        describe(tensor->dtype, tensor->rank, tensor->shape).text);
}

static sw_status fill(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                      sw_filler *filler) {
    sw_fair_lock_acquire(&filler->tensor->turn);
    sw_status status = sw_filler_begin(filler);
    if (status == SW_OK) {
        status =
            sw_load_array(job, checkpoint, stored, job->memory, (sw_sink){sw_filler_take, filler});
        sw_filler_finish(filler);
    }
    if (status == SW_OK)
        sw_tensor_identify(filler->tensor, stored->contents_id);
    sw_fair_lock_release(&filler->tensor->turn);
    return status;
}

sw_status sw_load_tensor(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                         sw_tensor **tensor) {
    const sw_object_info *info = &stored->info;
    sw_tensor_options options = {.size = sizeof options, .role = info->role};
    SW_TRY(sw_tensor_create(job->context, info->dtype, info->rank, info->shape, &options, tensor));
    sw_status status = fill(job, checkpoint, stored, &(sw_filler){.tensor = *tensor});
    if (status != SW_OK) {
        sw_tensor_close(*tensor);
        *tensor = NULL;
    }
    return status;
}

/* A MindSpore file's checksum was compared when it was opened. */
static bool may_prove_damaged(const sw_checkpoint *checkpoint, const sw_stored *stored) {
    return checkpoint->info.checksummed && checkpoint->info.format != SW_FORMAT_MINDSPORE &&
           !stored->verified;
}

sw_status sw_load_into_tensor(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                              sw_tensor *tensor) {
    SW_TRY(check_match(checkpoint, &stored->info, tensor));
    if (may_prove_damaged(checkpoint, stored)) {
        job->total += stored->info.bytes;
        SW_TRY(sw_load_nowhere(job, checkpoint, stored));
    }
    sw_filler filler = {.tensor = tensor};
    sw_status status = fill(job, checkpoint, stored, &filler);
    if (status == SW_OK || filler.filled == 0)
        return status;
    return sw_fail_errno(status, sw_last_errno(),
                         "%s. The tensor has lost its old bytes; restore it again",
                         sw_last_error());
}
