#include "tensor/adamw/update.h"

#include "base/float_mode.h"
#include "kernels/optimizer.h"
#include "tensor/adamw/borrow.h"
#include "tensor/adamw/relay.h"

/* The elements that a worker takes at a time. */
#define PIECE (64 * SW_KIB)

/* Elements of one parameter that are all at hand: a slice's, or one part of those. */
typedef struct task {
    sw_adamw_parameter *subject;
    sw_relay_span span;
    sw_adamw_factors factors;
    sw_adamw_arrays arrays;
    size_t pieces_before; /* In its batch. */
} task;

typedef struct update {
    sw_tensor_store *store;
    sw_adamw_parameter *parameters;
    size_t count;
    /* Of all parameters' tensors in their order, how many have been borrowed, and how many of
     * those have been given back unless they were lent from the device. */
    size_t borrowed;
    size_t returned;
    /* Where the slices have come. */
    size_t taken;
    sw_parameter current;
    uint64_t at;
    /* The relay has no device tier unless an array is on the device. */
    sw_relay relay;
    size_t relayed;
    /* The batch that is gathered for the workers. */
    task tasks[SW_MOST_SLICES];
    size_t task_count;
    size_t pieces;
} update;

static sw_parameter parameter_at(const update *self, size_t index) {
    sw_parameter ours;
    (void)sw_parameter_read(sw_parameter_at(self->parameters, index), &ours);
    return ours;
}

static sw_access access_to(size_t hold) {
    return hold == SW_GRADIENT ? SW_ACCESS_READ : SW_ACCESS_WRITE;
}

/* What is on the device */

static sw_relay_span span_of(const sw_parameter *parameter) {
    const sw_adamw_parameter *given = &parameter->given;
    char *values = given->data_on_device ? given->values_data : NULL;
    const char *gradient = given->data_on_device ? given->gradient_data : NULL;
    return (sw_relay_span){
        .values = given->values ? sw_borrowed_data(given->values) : values,
        .gradient = given->gradient ? sw_borrowed_data(given->gradient) : gradient,
        .value_bytes = sw_element_bytes(given->values_dtype),
        .gradient_bytes = sw_element_bytes(given->gradient_dtype),
        .start = given->done,
        .end = parameter->count,
    };
}

static bool is_relayed(const sw_relay_span *span) {
    return span->values || span->gradient;
}

static bool next_span(void *user, sw_relay_span *span) {
    update *self = user;
    if (self->relayed == self->count)
        return false;
    sw_parameter parameter = parameter_at(self, self->relayed++);
    *span = span_of(&parameter);
    return true;
}

static sw_status follow_caller(sw_tensor_device_tier *tier, sw_device_stream *stream) {
    sw_tensor_store_lock(tier->store);
    sw_status status = sw_device_tier_order(tier, stream, tier->streams[SW_DOWN]);
    sw_tensor_store_unlock(tier->store);
    return status;
}

/* The device tier is made first: that takes the context's lock, whose holder may wait for a
 * borrowed tensor.
 */
static sw_status follow_callers(update *self) {
    const void *followed = self;
    for (size_t i = 0; i < self->count; i++) {
        sw_adamw_parameter given = parameter_at(self, i).given;
        if (!given.data_on_device || given.stream == followed)
            continue;
        sw_tensor_device_tier *tier;
        SW_TRY(sw_device_tier_of(self->store, &tier));
        SW_TRY(follow_caller(tier, given.stream));
        followed = given.stream;
    }
    return SW_OK;
}

static sw_status borrow(update *self) {
    SW_TRY(follow_callers(self));
    bool any_is_relayed = false;
    for (size_t index = 0; index < self->count; index++) {
        sw_parameter parameter = parameter_at(self, index);
        for (size_t i = 0; i < SW_MOST_HOLDS; i++, self->borrowed++)
            if (parameter.tensors[i])
                SW_TRY(sw_borrow_begin(parameter.tensors[i], access_to(i), i <= SW_GRADIENT));
        sw_relay_span span = span_of(&parameter);
        any_is_relayed |= is_relayed(&span);
    }
    if (!any_is_relayed)
        return SW_OK;
    self->relay = (sw_relay){.tier = self->store->tier, .next = next_span, .user = self};
    return sw_relay_start(&self->relay);
}

/* Of tensors `first` up to `end`, gives back those that are lent from the device, or the others. */
static void give_back(update *self, size_t first, size_t end, bool lent) {
    sw_parameter parameter = {0};
    for (size_t at = first; at < end; at++) {
        if (at == first || at % SW_MOST_HOLDS == 0)
            parameter = parameter_at(self, at / SW_MOST_HOLDS);
        sw_tensor *tensor = parameter.tensors[at % SW_MOST_HOLDS];
        if (tensor && (sw_borrowed_data(tensor) != NULL) == lent)
            sw_borrow_end(tensor, access_to(at % SW_MOST_HOLDS));
    }
}

/* So their values go up to the device while the later ones are updated. */
static void give_back_finished(update *self) {
    while (self->returned < self->borrowed) {
        sw_parameter parameter = parameter_at(self, self->returned / SW_MOST_HOLDS);
        if (parameter.given.done < parameter.count)
            return;
        give_back(self, self->returned, self->returned + SW_MOST_HOLDS, false);
        self->returned += SW_MOST_HOLDS;
    }
}

/* Slices */

static bool next_slice(void *user, sw_stream_slice *slice) {
    update *self = user;
    sw_parameter *current = &self->current;
    while (self->at == current->count) {
        if (self->taken == self->count)
            return false;
        *current = parameter_at(self, self->taken++);
        self->at = current->given.done;
        for (size_t i = 0; i < SW_MOST_HOLDS && self->at < current->count; i++)
            if (current->tensors[i])
                sw_stream_announce(
                    sw_hold_of(current->tensors[i], 0, current->tensors[i]->bytes, access_to(i)));
    }
    uint64_t stride = self->store->chunk_bytes / sizeof(float);
    slice->subject = sw_parameter_at(self->parameters, self->taken - 1);
    slice->start = self->at;
    slice->length = sw_min(current->count - self->at, stride - self->at % stride);
    for (size_t i = 0; i < SW_MOST_HOLDS; i++) {
        sw_tensor *tensor = current->tensors[i];
        if (!tensor || sw_borrowed_data(tensor))
            continue;
        size_t size = sw_element_bytes(tensor->dtype);
        slice->holds[i] =
            sw_hold_of(tensor, slice->start * size, slice->length * size, access_to(i));
    }
    self->at += slice->length;
    return true;
}

/* Batches */

static sw_adamw_factors factors_of(const sw_adamw_group *group, uint64_t step) {
    return (sw_adamw_factors){
        .gradient = (float)(group->maximize ? -group->gradient_scale : group->gradient_scale),
        .decay = (float)(1 - group->lr * group->weight_decay),
        .first_gain = (float)(1 - group->beta1),
        .beta2 = (float)group->beta2,
        .second_gain = (float)(1 - group->beta2),
        .root_correction = (float)(1 / __builtin_sqrt(sw_bias_correction(group->beta2, step))),
        .eps = (float)group->eps,
        .rate = (float)(group->lr / sw_bias_correction(group->beta1, step)),
    };
}

/* From the first element on, of which only the slice's are in memory. */
static sw_adamw_arrays arrays_of(const sw_adamw_parameter *given) {
    return (sw_adamw_arrays){
        .values_dtype = given->values_dtype,
        .gradient_dtype = given->gradient_dtype,
        .values = given->values ? given->values->base : given->values_data,
        .gradient = given->gradient ? given->gradient->base : given->gradient_data,
        .first = (float *)given->exp_avg->base,
        .second = (float *)given->exp_avg_sq->base,
        .master = given->master ? (float *)given->master->base : NULL,
    };
}

static sw_adamw_arrays cut_arrays(sw_adamw_arrays arrays, uint64_t start, size_t count) {
    arrays.count = count;
    arrays.values = (char *)arrays.values + start * sw_element_bytes(arrays.values_dtype);
    arrays.gradient =
        (const char *)arrays.gradient + start * sw_element_bytes(arrays.gradient_dtype);
    arrays.first += start;
    arrays.second += start;
    arrays.master = arrays.master ? arrays.master + start : NULL;
    return arrays;
}

static void update_piece(void *user, size_t piece) {
    const update *self = user;
    const task *its = &self->tasks[self->task_count - 1];
    while (its->pieces_before > piece)
        its--;
    uint64_t start = (piece - its->pieces_before) * PIECE;
    sw_adamw_arrays arrays =
        cut_arrays(its->arrays, start, sw_min(PIECE, its->arrays.count - start));
    sw_float_mode mode = sw_float_mode_reset();
    self->store->context->kernels->adamw(&its->factors, &arrays);
    sw_float_mode_restore(mode);
}

static sw_status run_batch(update *self) {
    sw_workers_run(self->store->context->workers, self->pieces, update_piece, self);
    sw_status status = SW_OK;
    for (const task *done = self->tasks; done < self->tasks + self->task_count; done++) {
        done->subject->done = done->span.end;
        if (status == SW_OK && is_relayed(&done->span))
            status = sw_relay_send(&self->relay, &done->span);
    }
    self->task_count = self->pieces = 0;
    return status;
}

static sw_status gather_slice(update *self, const sw_stream_slice *slice) {
    sw_parameter ours;
    SW_TRY(sw_parameter_read(slice->subject, &ours));
    sw_adamw_factors factors = factors_of(&ours.group, ours.given.step);
    sw_relay_span left = span_of(&ours);
    left.start = slice->start;
    left.end = slice->start + slice->length;
    while (left.start < left.end) {
        sw_relay_span span = is_relayed(&left) ? sw_relay_first_part(&self->relay, left) : left;
        sw_adamw_arrays arrays =
            cut_arrays(arrays_of(&ours.given), span.start, span.end - span.start);
        if (is_relayed(&span))
            SW_TRY(sw_relay_receive(&self->relay, &span, &arrays.values, &arrays.gradient));
        self->tasks[self->task_count++] =
            (task){slice->subject, span, factors, arrays, self->pieces};
        self->pieces += sw_divide_up(arrays.count, PIECE);
        left.start = span.end;
        if (self->task_count == SW_COUNT_OF(self->tasks) ||
            (is_relayed(&span) && sw_relay_is_full(&self->relay)))
            SW_TRY(run_batch(self));
    }
    return SW_OK;
}

static sw_status update_slices(void *user, const sw_stream_slice *slices, size_t count) {
    update *self = user;
    for (size_t i = 0; i < count; i++)
        SW_TRY(gather_slice(self, &slices[i]));
    SW_TRY(run_batch(self));
    give_back_finished(self);
    return SW_OK;
}

sw_status sw_update_run(sw_tensor_store *store, sw_adamw_parameter *parameters, size_t count) {
    update self = {.store = store, .parameters = parameters, .count = count};
    sw_stream_prepare(store);
    sw_status status = store->context->device ? borrow(&self) : SW_OK;
    if (status == SW_OK)
        status = sw_stream_run(&(sw_stream){store, SW_SCANNED, next_slice, update_slices, &self});
    if (self.relay.tier)
        status = sw_relay_finish(&self.relay, status);
    sw_failure cause = sw_failure_save();
    give_back(&self, self.returned, self.borrowed, false);
    give_back(&self, 0, self.borrowed, true);
    if (status != SW_OK)
        sw_failure_restore(&cause);
    return status;
}
