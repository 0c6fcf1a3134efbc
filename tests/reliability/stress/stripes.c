/* The shared tensors, and the moves on their stripes. A stripe's state is its pattern's number. */
#include <stepwell/device.h>

#include "moves.h"
#include "tensor/support/patterns.h"

typedef struct spot {
    sw_tensor *tensor;
    stripe *stripe;
    uint64_t offset;
    size_t size;
} spot;

void open_shared_tensor(world *w, size_t number) {
    static const char *const names[SHARED_TENSORS] = {"weights", "activations"};
    shared_tensor *s = &w->tensors[number];
    s->name = names[number];
    s->stripe_bytes = w->scene.tensor_bytes / 4 * (number ? 1 : 3) / STRIPES / 4096 * 4096 + 1000;
    s->tensor = open_tensor(w->context, STRIPES * s->stripe_bytes,
                            number ? SW_ROLE_ACTIVATION : SW_ROLE_PARAMETER, 0);
    for (size_t i = 0; i < STRIPES; i++)
        pthread_rwlock_init(&s->stripes[i].use, NULL);
}

void note_stripes(shared_tensor *s, int *earliest) {
    for (size_t i = 0; i < STRIPES; i++)
        earliest[i] = PEEK(s->stripes[i].history.confirmed);
    fence();
}

void expect_stripes(shared_tensor *s, const int *earliest, const char *bytes) {
    fence();
    for (size_t i = 0; i < STRIPES; i++) {
        uint64_t offset = i * s->stripe_bytes;
        int pattern = earliest[i];
        while (!is_pattern((uint64_t)pattern, offset, s->stripe_bytes, bytes + offset))
            if (++pattern > PEEK(s->stripes[i].history.announced))
                fail_msg("stripe %zu of %s is no pattern from %d on", i, s->name, earliest[i]);
    }
}

void check_shared_tensor(shared_tensor *s) {
    int states[STRIPES];
    note_stripes(s, states);
    char *bytes = allocate(STRIPES * s->stripe_bytes);
    OK(sw_tensor_read(s->tensor, 0, STRIPES * s->stripe_bytes, bytes));
    expect_stripes(s, states, bytes);
    free(bytes);
}

static spot spot_at(actor *a, size_t number) {
    shared_tensor *s = &a->world->tensors[draw(a, SHARED_TENSORS)];
    return (spot){s->tensor, &s->stripes[number], number * s->stripe_bytes, s->stripe_bytes};
}

static uint64_t pattern_of(spot at) {
    return (uint64_t)PEEK(at.stripe->history.confirmed);
}

static void expect_pattern(spot at, const void *bytes) {
    if (!is_pattern(pattern_of(at), at.offset, at.size, bytes))
        fail_msg("%zu bytes at %zu are not pattern %zu", at.size, (size_t)at.offset,
                 (size_t)pattern_of(at));
}

/* Reading */

/* A part of anybody's stripe. */
static spot begin_reading(actor *a) {
    spot at = spot_at(a, draw(a, STRIPES));
    size_t size = draw_size(a, at.size);
    at.offset += draw(a, at.size - size + 1);
    at.size = size;
    pthread_rwlock_rdlock(&at.stripe->use);
    return at;
}

void read_stripe(actor *a) {
    spot at = begin_reading(a);
    char *bytes = allocate(at.size);
    OK(sw_tensor_read(at.tensor, at.offset, at.size, bytes));
    expect_pattern(at, bytes);
    free(bytes);
    pthread_rwlock_unlock(&at.stripe->use);
}

/* The lookup may have to take memory from the tensors, but not this range's. */
void view_stripe(actor *a) {
    spot at = begin_reading(a);
    void *bytes;
    TRY(a, sw_tensor_acquire(at.tensor, at.offset, at.size, SW_ACCESS_READ, &bytes));
    if (!REFUSED(a)) {
        read_rows(a);
        expect_pattern(at, bytes);
        OK(sw_tensor_release(at.tensor, at.offset, at.size));
    }
    pthread_rwlock_unlock(&at.stripe->use);
}

/* Changing */

/* A change on one side is turned down while another thread makes one on the other. */
static bool met_other_side(const actor *a) {
    if (a->status != SW_ERROR_STATE || !a->world->scene.where.device)
        return false;
    expect_message("release");
    return true;
}

/* Gives the next pattern to one of the actor's own stripes, unless `set` is turned down. Unless the
 * change is one call that cannot fail, it is left out during a save. */
static void change(actor *a, bool is_one_call, bool (*set)(actor *, spot, uint64_t pattern)) {
    world *w = a->world;
    size_t actors = w->scene.actors;
    spot at = spot_at(a, draw(a, STRIPES / actors) * actors + a->number);
    history *h = &at.stripe->history;
    bool unsettles = !is_one_call || w->scene.disk_fills;
    if (unsettles && pthread_rwlock_tryrdlock(&w->unsettled) != 0)
        return;
    pthread_rwlock_wrlock(&at.stripe->use);
    announce_write(h);
    fence();
    bool done = set(a, at, (uint64_t)PEEK(h->announced));
    fence();
    if (done)
        confirm(h);
    pthread_rwlock_unlock(&at.stripe->use);
    if (unsettles)
        pthread_rwlock_unlock(&w->unsettled);
}

/* A write that has failed midway must be finished, even if the other side turns it down. */
#define WRITE(a, call) \
    do                 \
        TRY(a, call);  \
    while (met_other_side(a) && (sched_yield(), true))

static bool write_whole(actor *a, spot at, uint64_t pattern) {
    WRITE(a, write_pattern(at.tensor, at.offset, at.size, pattern));
    OK(a->status);
    return true;
}

void write_stripe(actor *a) {
    change(a, true, write_whole);
}

static bool change_in_place(actor *a, spot at, uint64_t pattern) {
    sw_access access = draw(a, 2) ? SW_ACCESS_WRITE : SW_ACCESS_OVERWRITE;
    void *bytes;
    TRY(a, sw_tensor_acquire(at.tensor, at.offset, at.size, access, &bytes));
    if (met_other_side(a) || REFUSED(a))
        return false;
    if (access == SW_ACCESS_WRITE)
        expect_pattern(at, bytes);
    make_pattern(pattern, at.offset, at.size, bytes);
    OK(sw_tensor_release(at.tensor, at.offset, at.size));
    return true;
}

void change_stripe(actor *a) {
    change(a, false, change_in_place);
}

/* On the device */

static size_t floats_in(spot at) {
    return (at.size + sizeof(float) - 1) / sizeof(float);
}

static bool change_on_device(actor *a, spot at, uint64_t pattern) {
    channel range = a->channel;
    TRY(a, sw_tensor_acquire_on_device(at.tensor, at.offset, at.size, SW_ACCESS_WRITE, range.stream,
                                       (void **)&range.device));
    if (met_other_side(a) || REFUSED(a))
        return false;
    OK(bring_down(&range, floats_in(at)));
    expect_pattern(at, range.host);
    make_pattern(pattern, at.offset, at.size, range.host);
    OK(send_up(&range, floats_in(at)));
    OK(sw_tensor_release_on_device(at.tensor, at.offset, at.size, range.stream));
    return true;
}

static bool write_from_device(actor *a, spot at, uint64_t pattern) {
    const channel *own = &a->channel;
    make_pattern(pattern, at.offset, at.size, own->host);
    OK(send_up(own, floats_in(at)));
    WRITE(a, sw_tensor_write_from_device(at.tensor, at.offset, at.size, own->device, own->stream));
    OK(a->status);
    return true;
}

static void read_to_device(actor *a) {
    const channel *own = &a->channel;
    spot at = begin_reading(a);
    if (draw(a, 2))
        OK(sw_tensor_prefetch_on_device(at.tensor, at.offset, at.size));
    MUST(a, sw_tensor_read_to_device(at.tensor, at.offset, at.size, own->stream, own->device));
    OK(bring_down(own, floats_in(at)));
    expect_pattern(at, own->host);
    pthread_rwlock_unlock(&at.stripe->use);
}

void use_stripe_on_device(actor *a) {
    if (!a->world->scene.where.device)
        return;
    OK(accelerator->ops->stream_wait(accelerator, a->channel.stream));
    uint64_t manner = draw(a, 4);
    if (manner == 0)
        read_to_device(a);
    else
        change(a, manner == 1, manner == 1 ? write_from_device : change_on_device);
}

/* Moving */

void move_tensor(actor *a) {
    spot at = spot_at(a, draw(a, STRIPES));
    if (draw(a, 4)) {
        OK(sw_tensor_prefetch(at.tensor, at.offset, at.size));
        return;
    }
    TRY(a, sw_tensor_offload(at.tensor, (sw_tier)draw(a, a->world->scene.where.device ? 3 : 2)));
    if (a->status == SW_ERROR_STATE)
        expect_message("release");
    else
        (void)REFUSED(a);
    sw_tensor_info info = tensor_info(at.tensor);
    assert_int_equal(info.bytes, STRIPES * at.size);
}
