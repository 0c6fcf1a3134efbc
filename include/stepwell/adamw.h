/* AdamW, streamed over tensors of any size: it reads ahead, makes one pass, and writes behind.
 *
 * It computes what torch.optim.AdamW does, in float32, with the same bits at any budget, thread
 * count and instruction set. The caller owns the state, and saves it as it does any tensor. */
#ifndef STEPWELL_ADAMW_H
#define STEPWELL_ADAMW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/context.h>
#include <stepwell/dtype.h>
#include <stepwell/status.h>
#include <stepwell/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a group of parameters has in common. Start from sw_adamw_group_init. */
typedef struct sw_adamw_group {
    size_t size;
    double lr;             /* 0.001. */
    double beta1;          /* 0.9. */
    double beta2;          /* 0.999. */
    double eps;            /* 1e-8. */
    double weight_decay;   /* 0.01. */
    double gradient_scale; /* A factor on every gradient, as for clipping. 1. */
    bool maximize;         /* false. */
} sw_adamw_group;

/* Fills `group` with the defaults. `size` is sizeof(sw_adamw_group). */
SW_API sw_status sw_adamw_group_init(sw_adamw_group *group, size_t size);

typedef struct sw_adamw_parameter {
    size_t size;
    const sw_adamw_group *group; /* NULL for the defaults. */
    uint64_t step;               /* This update's number, from 1. */

    /* The values and their gradient are each a tensor, or else the caller's memory of that type:
     * float32, bfloat16 or float16. */
    sw_tensor *values;
    void *values_data;
    sw_dtype values_dtype;
    sw_tensor *gradient;
    const void *gradient_data;
    sw_dtype gradient_dtype;

    /* The state: float32 tensors with an element for each value, which start as zeros. */
    sw_tensor *exp_avg;
    sw_tensor *exp_avg_sq;
    /* For 16-bit values, and otherwise NULL: they are rounded from these. An element that does not
     * round to its value is taken from the value, so values may be set at any time. */
    sw_tensor *master;

    /* After a failure, how many leading elements have had this update. Start with 0; a call that
     * succeeds leaves 0. */
    uint64_t done;

    /* Whether values_data and gradient_data are on the context's device, and the stream that uses
     * them there; see device.h. */
    bool data_on_device;
    void *stream;
} sw_adamw_parameter;

/* Updates the parameters in order, and blocks until all are done. Their tensors must belong to
 * `context`, and none may come twice but as a gradient. It takes turns with the context's saves and
 * loads. A bad argument changes nothing. After failed I/O, `done` tells how far each has come, and
 * the same call again finishes the update.
 *
 * Arrays on the device come down, are updated and go up in a pipeline, after the work that is
 * queued on their streams. Values that were there are there again afterwards. */
SW_API sw_status sw_adamw_step(sw_context *context, sw_adamw_parameter *parameters, size_t count);

#ifdef __cplusplus
}
#endif

#endif
