/* Where a key's row is: a kind and a 34-bit payload. */
#ifndef SW_TABLE_LOCATION_H
#define SW_TABLE_LOCATION_H

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t sw_location;

typedef enum sw_location_kind {
    SW_ABSENT = 0,  /* If the whole location is 0. Otherwise the payload is a device slot plus 1. */
    SW_COUNTED = 1, /* No row yet; the payload is the admission count. */
    SW_CACHED = 2,  /* The payload is a slot of the cache. */
    SW_LOGGED = 3,  /* The payload is a place in the log. */
} sw_location_kind;

#define SW_PAYLOAD_LIMIT (UINT64_C(1) << 34)

/* So that the low 32 bits of such a location are never 0, which marks a free lane of the index. */
#define SW_MOST_DEVICE_SLOTS ((UINT64_C(1) << 30) - 1)

/* An erased key that is kept until an export or a save has told of it: counted 0 times. */
#define SW_TOMBSTONE ((sw_location)SW_COUNTED)

static inline sw_location sw_location_make(sw_location_kind kind, uint64_t payload) {
    return payload << 2 | kind;
}

static inline sw_location_kind sw_kind_of(sw_location location) {
    return (sw_location_kind)(location & 3);
}

static inline uint64_t sw_payload_of(sw_location location) {
    return location >> 2;
}

static inline bool sw_has_row(sw_location location) {
    return location != SW_ABSENT && sw_kind_of(location) != SW_COUNTED;
}

static inline sw_location sw_device_location(uint32_t slot) {
    return sw_location_make(SW_ABSENT, slot + 1);
}

static inline bool sw_is_on_device(sw_location location) {
    return location != SW_ABSENT && sw_kind_of(location) == SW_ABSENT;
}

static inline uint32_t sw_device_slot_of(sw_location location) {
    return (uint32_t)sw_payload_of(location) - 1;
}

#endif
