#include "tensor/stream.h"

#include "tensor/room.h"
#include "tensor/share.h"

#define EACH_HOLD(hold, station)                                                              \
    for (const sw_hold *(hold) = (station)->holds; (hold) < (station)->holds + SW_MOST_HOLDS; \
         (hold)++)                                                                            \
        if ((hold)->tensor)

static uint64_t bytes_of(const sw_vault *vault, const sw_station *station) {
    if (station->alone)
        return sw_share_stream_bytes(vault);
    uint64_t bytes = 0;
    EACH_HOLD(hold, station) {
        sw_chunks chunks = sw_chunks_of(hold->tensor, hold->offset, hold->size);
        bytes += chunks.end > 0 ? sw_chunk_size(&hold->tensor->chunks[chunks.first]) : 0;
    }
    return bytes;
}

static _Thread_local unsigned lingering_here;

/* A callback may look rows up, and a table may wait for the device's streams with the context's
 * lock held. Unless a stream is alone, those that linger leave a chunk to the others. */
static bool may_wait(const sw_vault *vault, const sw_station *station) {
    return vault->lone_streams == 0 || vault->lingering_streams == 0 ||
           (lingering_here == 0 && !station->holds[0].for_device);
}

sw_status sw_stream_fail_as_lone(const sw_vault *vault) {
    sw_failure_restore(&vault->lone_failure);
    return vault->lone_status;
}

/* A stream waits only while it holds nothing. */
static sw_status await_place(sw_vault *vault, const sw_station *station) {
    uint64_t most = sw_share_stream_bytes(vault) - bytes_of(vault, station);
    vault->waiting_streams++;
    while (vault->streamed_bytes > most && may_wait(vault, station))
        sw_vault_wait(vault);
    vault->waiting_streams--;
    return vault->streamed_bytes <= most ? SW_OK : sw_stream_fail_as_lone(vault);
}

/* Looking ahead leaves a chunk to the others. */
static bool has_place_ahead(const sw_vault *vault, const sw_station *station) {
    return vault->waiting_streams == 0 &&
           vault->streamed_bytes + bytes_of(vault, station) + vault->chunk_bytes <=
               sw_share_stream_bytes(vault);
}

static void begin(sw_vault *vault, const sw_station *station) {
    vault->streamed_bytes += bytes_of(vault, station);
    EACH_HOLD(hold, station) {
        sw_hold_begin(hold);
    }
}

static sw_status await(const sw_station *station) {
    EACH_HOLD(hold, station) {
        SW_TRY(sw_hold_await(hold, station->alone));
    }
    return SW_OK;
}

static bool is_ready(const sw_station *station) {
    EACH_HOLD(hold, station) {
        if (!sw_hold_is_ready(hold))
            return false;
    }
    return true;
}

static void end(sw_vault *vault, const sw_station *station, sw_manner manner) {
    vault->streamed_bytes -= bytes_of(vault, station);
    EACH_HOLD(hold, station) {
        sw_hold_end(hold, manner);
    }
}

/* Stations `first` up to `begun` are held, and those up to `known` are filled in. */
typedef struct ring {
    sw_station stations[SW_MOST_STATIONS];
    uint64_t first;
    uint64_t begun;
    uint64_t known;
    bool ended;
    bool alone;
} ring;

static sw_station *station_at(ring *self, uint64_t number) {
    return &self->stations[number % SW_MOST_STATIONS];
}

/* A copy to or from the device may wait long for kernels, so it leaves room for the other way. */
static bool may_go_on(const sw_vault *vault, ring *self) {
    uint64_t held = self->begun - self->first;
    if (held > 1 && station_at(self, self->first)->holds[0].for_device)
        return held <
               sw_min(sw_share_stream_bytes(vault) / vault->chunk_bytes / 2, SW_MOST_STATIONS);
    return held < SW_MOST_STATIONS;
}

static sw_status look_ahead(const sw_stream *stream, ring *self) {
    sw_vault *vault = stream->vault;
    while (may_go_on(vault, self)) {
        sw_station *station = station_at(self, self->begun);
        if (self->known == self->begun && !self->ended) {
            *station = (sw_station){0};
            sw_vault_unlock(vault);
            self->ended = !stream->next(stream->user, station);
            sw_vault_lock(vault);
            self->known += !self->ended;
        }
        station->alone = self->alone;
        bool ahead = self->begun > self->first;
        if (self->known == self->begun || (ahead && !has_place_ahead(vault, station)))
            break;
        if (!ahead)
            SW_TRY(await_place(vault, station));
        begin(vault, station);
        self->begun++;
    }
    sw_plan_look_ahead(vault);
    sw_room_settle(vault);
    return SW_OK;
}

static void let_go(sw_vault *vault, ring *self) {
    while (self->begun > self->first)
        end(vault, station_at(self, --self->begun), SW_PEEKED);
    sw_room_settle(vault);
}

/* With the disk full there may be only the one chunk that is kept for reading. So a stream that
 * reads tries again with one station at a time, and no other stream's beside it. */
static bool go_alone(sw_vault *vault, ring *self, sw_status status) {
    EACH_HOLD(hold, station_at(self, self->first)) {
        if (self->alone || hold->access != SW_ACCESS_READ || status == SW_ERROR_CORRUPT)
            return false;
    }
    self->alone = true;
    vault->lone_streams++;
    vault->lone_status = status;
    vault->lone_failure = sw_failure_save();
    let_go(vault, self);
    return true;
}

/* Takes the stations that are ready together, but no more than half, so that reads go on. */
static sw_status advance(const sw_stream *stream, ring *self) {
    sw_vault *vault = stream->vault;
    sw_station *first = station_at(self, self->first);
    uint64_t held = self->begun - self->first;
    bool is_last = self->ended && self->known == self->begun;
    uint64_t most =
        sw_min(is_last ? held : (held + 1) / 2, SW_MOST_STATIONS - self->first % SW_MOST_STATIONS);
    sw_status status = await(first);
    if (status != SW_OK)
        return go_alone(vault, self, status) ? SW_OK : status;
    size_t count = 1;
    for (; count < most && is_ready(first + count); count++)
        SW_TRY(await(first + count));

    sw_vault_unlock(vault);
    status = stream->work(stream->user, first, count);
    sw_vault_lock(vault);
    for (size_t i = 0; i < count; i++)
        end(vault, station_at(self, self->first++), stream->manner);
    if (vault->waiting_streams > 0)
        sw_room_settle(vault);
    return status;
}

void sw_stream_prepare(sw_vault *vault) {
    sw_vault_lock(vault);
    sw_share_seek_more(vault);
    sw_vault_unlock(vault);
}

sw_status sw_stream_run(const sw_stream *stream) {
    sw_vault *vault = stream->vault;
    ring self;
    self.first = self.begun = self.known = 0;
    self.ended = self.alone = false;
    sw_status status;
    sw_vault_lock(vault);
    while ((status = look_ahead(stream, &self)) == SW_OK && self.first < self.begun)
        if ((status = advance(stream, &self)) != SW_OK)
            break;
    vault->lone_streams -= self.alone;
    let_go(vault, &self);
    sw_vault_unlock(vault);
    return status;
}

void sw_stream_begin_lingering(sw_vault *vault) {
    lingering_here++;
    sw_vault_lock(vault);
    vault->lingering_streams++;
    if (vault->lone_streams > 0)
        pthread_cond_broadcast(&vault->changed);
    sw_vault_unlock(vault);
}

void sw_stream_end_lingering(sw_vault *vault) {
    lingering_here--;
    sw_vault_lock(vault);
    vault->lingering_streams--;
    sw_vault_unlock(vault);
}

void sw_stream_announce(sw_hold range) {
    sw_vault_lock(range.tensor->vault);
    sw_plan_note(&range);
    sw_vault_unlock(range.tensor->vault);
}

bool sw_station_take_chunk(sw_station *station, sw_hold *range) {
    size_t chunk_bytes = range->tensor->chunk_bytes;
    sw_hold *taken = &station->holds[0];
    *taken = *range;
    taken->size = sw_min(range->size, chunk_bytes - range->offset % chunk_bytes);
    range->offset += taken->size;
    range->size -= taken->size;
    return taken->size > 0;
}

sw_status sw_station_enter(sw_vault *vault, const sw_station *station) {
    sw_vault_lock(vault);
    sw_status status = await_place(vault, station);
    if (status == SW_OK) {
        begin(vault, station);
        sw_room_settle(vault);
        if ((status = await(station)) != SW_OK) {
            end(vault, station, SW_PEEKED);
            sw_room_settle(vault);
        }
    }
    sw_vault_unlock(vault);
    if (status == SW_OK)
        sw_stream_begin_lingering(vault);
    return status;
}

void sw_station_leave(sw_vault *vault, const sw_station *station, sw_manner manner) {
    sw_stream_end_lingering(vault);
    sw_vault_lock(vault);
    end(vault, station, manner);
    sw_room_settle(vault);
    sw_vault_unlock(vault);
}
