#include "tensor/device/relay.h"

#include "base/os_thread.h"

enum {
    /* The parts of the staging memory that a leg and a batch may take. */
    LEG_DIVISOR = 16,
    BATCH_DIVISOR = 4,
    ALIGNMENT = 64,
};

/* A smaller copy takes longer to queue than to run. */
#define LEAST_LEG_BYTES (256 * SW_KIB)

static bool is_empty(const sw_cargo *cargo) {
    return cargo->start == cargo->end || (!cargo->values && !cargo->gradient);
}

/* In a berth the values come first. */
static size_t values_size(const sw_cargo *leg) {
    return leg->values ? (leg->end - leg->start) * leg->value_bytes : 0;
}

static size_t gradient_size(const sw_cargo *leg) {
    return leg->gradient ? (leg->end - leg->start) * leg->gradient_bytes : 0;
}

static size_t gradient_offset(const sw_cargo *leg) {
    return sw_round_up(values_size(leg), ALIGNMENT);
}

sw_cargo sw_relay_first_leg(const sw_relay *relay, sw_cargo cargo) {
    uint64_t ring = relay->deck->relay.bytes;
    uint64_t most = sw_max(ring / LEG_DIVISOR, sw_min(ring / BATCH_DIVISOR, LEAST_LEG_BYTES));
    uint64_t each =
        (cargo.values ? cargo.value_bytes : 0) + (cargo.gradient ? cargo.gradient_bytes : 0);
    uint64_t stride =
        sw_min(sw_floor_power_of_two(most / each), relay->deck->vault->chunk_bytes / sizeof(float));
    cargo.end = sw_min(cargo.end, sw_round_up(cargo.start + 1, stride));
    return cargo;
}

sw_status sw_relay_start(sw_relay *relay) {
    sw_deck *deck = relay->deck;
    relay->sent = relay->received = relay->settled = deck->relay.end;
    sw_vault_lock(deck->vault);
    sw_status status = sw_deck_await(deck, SW_DOWN);
    sw_vault_unlock(deck->vault);
    return status;
}

/* A wait that is not needed is not timed. */
static sw_status await(sw_deck *deck, const sw_berth *berth, sw_role role) {
    bool done;
    SW_TRY(deck->device->ops->event_poll(deck->device, berth->event, &done));
    if (done)
        return SW_OK;
    uint64_t start = sw_os_nanoseconds();
    sw_status status = deck->device->ops->event_wait(deck->device, berth->event);
    sw_timer_count(deck, NULL, role, sw_os_nanoseconds() - start);
    return status;
}

static sw_status free_oldest(sw_deck *deck) {
    SW_TRY(await(deck, sw_lane_berth(&deck->relay, deck->relay.first), SW_ROLE_PARAMETER));
    deck->relay.first++;
    return SW_OK;
}

static sw_status call_down(sw_lane *lane, sw_berth *berth, const sw_cargo *leg) {
    if (leg->values)
        SW_TRY(sw_lane_copy(lane, berth, lane->stream, SW_DEVICE_TO_HOST, berth->data,
                            leg->values + leg->start * leg->value_bytes, values_size(leg)));
    if (!leg->gradient)
        return SW_OK;
    return sw_lane_copy(lane, berth, lane->stream, SW_DEVICE_TO_HOST,
                        berth->data + gradient_offset(leg),
                        leg->gradient + leg->start * leg->gradient_bytes, gradient_size(leg));
}

/* Calls for as many legs as there are berths for, but for those that have only just gone up. */
static sw_status call_ahead(sw_relay *relay) {
    sw_lane *lane = &relay->deck->relay;
    while (!relay->ended) {
        if (is_empty(&relay->coming)) {
            relay->ended = !relay->next(relay->user, &relay->coming);
            continue;
        }
        sw_cargo leg = sw_relay_first_leg(relay, relay->coming);
        sw_berth *berth = sw_lane_take(lane, gradient_offset(&leg) + gradient_size(&leg));
        if (berth) {
            SW_TRY(call_down(lane, berth, &leg));
            relay->coming.start = leg.end;
        } else if (lane->first < relay->settled || relay->received == lane->end) {
            SW_TRY(free_oldest(relay->deck));
        } else {
            break;
        }
    }
    return SW_OK;
}

sw_status sw_relay_receive(sw_relay *relay, const sw_cargo *leg, void **values,
                           const void **gradient) {
    SW_TRY(call_ahead(relay));
    const sw_berth *berth = sw_lane_berth(&relay->deck->relay, relay->received);
    SW_TRY(await(relay->deck, berth, leg->gradient ? SW_ROLE_GRADIENT : SW_ROLE_PARAMETER));
    relay->received++;
    relay->batch_bytes += berth->bytes;
    if (leg->values)
        *values = berth->data;
    if (leg->gradient)
        *gradient = berth->data + gradient_offset(leg);
    return SW_OK;
}

bool sw_relay_is_full(const sw_relay *relay) {
    return relay->batch_bytes >= relay->deck->relay.bytes / BATCH_DIVISOR ||
           relay->received - relay->sent >= SW_BERTHS / BATCH_DIVISOR;
}

sw_status sw_relay_send(sw_relay *relay, const sw_cargo *leg) {
    sw_deck *deck = relay->deck;
    if (relay->batch_bytes > 0)
        relay->settled = relay->sent;
    relay->batch_bytes = 0;
    sw_berth *berth = sw_lane_berth(&deck->relay, relay->sent++);
    if (!leg->values)
        return SW_OK;
    if (sw_lane_copy(&deck->relay, berth, deck->streams[SW_UP], SW_HOST_TO_DEVICE,
                     leg->values + leg->start * leg->value_bytes, berth->data,
                     values_size(leg)) == SW_OK)
        return SW_OK;
    /* The optimizer's state has had this update, and the values never will. */
    sw_vault_lock(deck->vault);
    sw_status fault = sw_deck_fail(deck);
    sw_vault_unlock(deck->vault);
    return fault;
}

sw_status sw_relay_finish(sw_relay *relay, sw_status status) {
    sw_deck *deck = relay->deck;
    sw_failure cause = sw_failure_save();
    sw_status waited = SW_OK;
    while (waited == SW_OK && deck->relay.first < deck->relay.end)
        waited = free_oldest(deck);
    for (size_t way = 0; way < SW_WAYS && (waited != SW_OK || status != SW_OK); way++)
        sw_lane_abandon(&deck->relay, deck->streams[way]);
    if (waited != SW_OK)
        return waited;
    if (status != SW_OK)
        sw_failure_restore(&cause);
    return status;
}
