#include "tensor/access/stream.h"

#include "tensor/budget/share.h"
#include "tensor/memory/room.h"

#define EACH_HOLD(hold, slice)                                                            \
    for (const sw_hold *(hold) = (slice)->holds; (hold) < (slice)->holds + SW_MOST_HOLDS; \
         (hold)++)                                                                        \
        if ((hold)->tensor)

static uint64_t bytes_of(const sw_tensor_store *store, const sw_stream_slice *slice) {
    if (slice->alone)
        return sw_share_stream_bytes(store);
    uint64_t bytes = 0;
    EACH_HOLD(hold, slice) {
        sw_chunks chunks = sw_chunks_of(hold->tensor, hold->offset, hold->size);
        bytes += chunks.end > 0 ? sw_chunk_size(&hold->tensor->chunks[chunks.first]) : 0;
    }
    return bytes;
}

static _Thread_local unsigned lingering_here;

/* A callback may look rows up, and a table may wait for the device's streams with the context's
 * lock held. Unless a stream is alone, those that linger leave a chunk to the others. */
static bool may_wait(const sw_tensor_store *store, const sw_stream_slice *slice) {
    return store->lone_streams == 0 || store->lingering_streams == 0 ||
           (lingering_here == 0 && !slice->holds[0].for_device);
}

sw_status sw_stream_fail_as_lone(const sw_tensor_store *store) {
    sw_failure_restore(&store->lone_failure);
    return store->lone_status;
}

/* A stream waits only while it holds nothing. */
static sw_status await_place(sw_tensor_store *store, const sw_stream_slice *slice) {
    uint64_t most = sw_share_stream_bytes(store) - bytes_of(store, slice);
    store->waiting_streams++;
    while (store->streamed_bytes > most && may_wait(store, slice))
        sw_tensor_store_wait(store);
    store->waiting_streams--;
    return store->streamed_bytes <= most ? SW_OK : sw_stream_fail_as_lone(store);
}

/* Looking ahead leaves a chunk to the others. */
static bool has_place_ahead(const sw_tensor_store *store, const sw_stream_slice *slice) {
    return store->waiting_streams == 0 &&
           store->streamed_bytes + bytes_of(store, slice) + store->chunk_bytes <=
               sw_share_stream_bytes(store);
}

static void begin(sw_tensor_store *store, const sw_stream_slice *slice) {
    store->streamed_bytes += bytes_of(store, slice);
    EACH_HOLD(hold, slice) {
        sw_hold_begin(hold);
    }
}

static sw_status await(const sw_stream_slice *slice) {
    EACH_HOLD(hold, slice) {
        SW_TRY(sw_hold_await(hold, slice->alone));
    }
    return SW_OK;
}

static bool is_ready(const sw_stream_slice *slice) {
    EACH_HOLD(hold, slice) {
        if (!sw_hold_is_ready(hold))
            return false;
    }
    return true;
}

static void end(sw_tensor_store *store, const sw_stream_slice *slice, sw_manner manner) {
    store->streamed_bytes -= bytes_of(store, slice);
    EACH_HOLD(hold, slice) {
        sw_hold_end(hold, manner);
    }
}

/* Slices `first` up to `begun` are held, and those up to `known` are filled in. */
typedef struct ring {
    sw_stream_slice slices[SW_MOST_SLICES];
    uint64_t first;
    uint64_t begun;
    uint64_t known;
    bool ended;
    bool alone;
} ring;

static sw_stream_slice *slice_at(ring *self, uint64_t number) {
    return &self->slices[number % SW_MOST_SLICES];
}

/* A copy to or from the device may wait long for kernels, so it leaves room for the other way. */
static bool may_go_on(const sw_tensor_store *store, ring *self) {
    uint64_t held = self->begun - self->first;
    if (held > 1 && slice_at(self, self->first)->holds[0].for_device)
        return held < sw_min(sw_share_stream_bytes(store) / store->chunk_bytes / 2, SW_MOST_SLICES);
    return held < SW_MOST_SLICES;
}

static sw_status look_ahead(const sw_stream *stream, ring *self) {
    sw_tensor_store *store = stream->store;
    while (may_go_on(store, self)) {
        sw_stream_slice *slice = slice_at(self, self->begun);
        if (self->known == self->begun && !self->ended) {
            *slice = (sw_stream_slice){0};
            sw_tensor_store_unlock(store);
            self->ended = !stream->next(stream->user, slice);
            sw_tensor_store_lock(store);
            self->known += !self->ended;
        }
        slice->alone = self->alone;
        bool ahead = self->begun > self->first;
        if (self->known == self->begun || (ahead && !has_place_ahead(store, slice)))
            break;
        if (!ahead)
            SW_TRY(await_place(store, slice));
        begin(store, slice);
        self->begun++;
    }
    sw_plan_look_ahead(store);
    sw_room_settle(store);
    return SW_OK;
}

static void let_go(sw_tensor_store *store, ring *self) {
    while (self->begun > self->first)
        end(store, slice_at(self, --self->begun), SW_PEEKED);
    sw_room_settle(store);
}

/* With the disk full there may be only the one chunk that is kept for reading. So a stream that
 * reads tries again with one slice at a time, and no other stream's beside it. */
static bool go_alone(sw_tensor_store *store, ring *self, sw_status status) {
    EACH_HOLD(hold, slice_at(self, self->first)) {
        if (self->alone || hold->access != SW_ACCESS_READ || status == SW_ERROR_CORRUPT)
            return false;
    }
    self->alone = true;
    store->lone_streams++;
    store->lone_status = status;
    store->lone_failure = sw_failure_save();
    let_go(store, self);
    return true;
}

/* Takes the slices that are ready together, but no more than half, so that reads go on. */
static sw_status advance(const sw_stream *stream, ring *self) {
    sw_tensor_store *store = stream->store;
    sw_stream_slice *first = slice_at(self, self->first);
    uint64_t held = self->begun - self->first;
    bool is_last = self->ended && self->known == self->begun;
    uint64_t most =
        sw_min(is_last ? held : (held + 1) / 2, SW_MOST_SLICES - self->first % SW_MOST_SLICES);
    sw_status status = await(first);
    if (status != SW_OK)
        return go_alone(store, self, status) ? SW_OK : status;
    size_t count = 1;
    for (; count < most && is_ready(first + count); count++)
        SW_TRY(await(first + count));

    sw_tensor_store_unlock(store);
    status = stream->work(stream->user, first, count);
    sw_tensor_store_lock(store);
    for (size_t i = 0; i < count; i++)
        end(store, slice_at(self, self->first++), stream->manner);
    if (store->waiting_streams > 0)
        sw_room_settle(store);
    return status;
}

void sw_stream_prepare(sw_tensor_store *store) {
    sw_tensor_store_lock(store);
    sw_share_seek_more(store);
    sw_tensor_store_unlock(store);
}

sw_status sw_stream_run(const sw_stream *stream) {
    sw_tensor_store *store = stream->store;
    ring self;
    self.first = self.begun = self.known = 0;
    self.ended = self.alone = false;
    sw_status status;
    sw_tensor_store_lock(store);
    while ((status = look_ahead(stream, &self)) == SW_OK && self.first < self.begun)
        if ((status = advance(stream, &self)) != SW_OK)
            break;
    store->lone_streams -= self.alone;
    let_go(store, &self);
    sw_tensor_store_unlock(store);
    return status;
}

void sw_stream_begin_lingering(sw_tensor_store *store) {
    lingering_here++;
    sw_tensor_store_lock(store);
    store->lingering_streams++;
    if (store->lone_streams > 0)
        pthread_cond_broadcast(&store->changed);
    sw_tensor_store_unlock(store);
}

void sw_stream_end_lingering(sw_tensor_store *store) {
    lingering_here--;
    sw_tensor_store_lock(store);
    store->lingering_streams--;
    sw_tensor_store_unlock(store);
}

void sw_stream_announce(sw_hold range) {
    sw_tensor_store_lock(range.tensor->store);
    sw_plan_note(&range);
    sw_tensor_store_unlock(range.tensor->store);
}

bool sw_slice_take_chunk(sw_stream_slice *slice, sw_hold *range) {
    size_t chunk_bytes = range->tensor->chunk_bytes;
    sw_hold *taken = &slice->holds[0];
    *taken = *range;
    taken->size = sw_min(range->size, chunk_bytes - range->offset % chunk_bytes);
    range->offset += taken->size;
    range->size -= taken->size;
    return taken->size > 0;
}

sw_status sw_slice_enter(sw_tensor_store *store, const sw_stream_slice *slice) {
    sw_tensor_store_lock(store);
    sw_status status = await_place(store, slice);
    if (status == SW_OK) {
        begin(store, slice);
        sw_room_settle(store);
        if ((status = await(slice)) != SW_OK) {
            end(store, slice, SW_PEEKED);
            sw_room_settle(store);
        }
    }
    sw_tensor_store_unlock(store);
    if (status == SW_OK)
        sw_stream_begin_lingering(store);
    return status;
}

void sw_slice_leave(sw_tensor_store *store, const sw_stream_slice *slice, sw_manner manner) {
    sw_stream_end_lingering(store);
    sw_tensor_store_lock(store);
    end(store, slice, manner);
    sw_room_settle(store);
    sw_tensor_store_unlock(store);
}
