#include "optimum.h"

#define NEVER SIZE_MAX

void trace_use(trace *t, size_t tensor_number, uint64_t offset, uint64_t size, sw_access access) {
    t->touches = realloc(t->touches, (t->count + size / UNIT) * sizeof(touch));
    if (!t->touches)
        abort();
    size_t start = t->count;
    for (uint64_t at = offset; at < offset + size; at += UNIT)
        t->touches[t->count++] = (touch){(uint64_t)tensor_number << 32 | at / UNIT,
                                         access != SW_ACCESS_OVERWRITE, start};
}

static size_t next_read(const trace *t, size_t after) {
    for (size_t i = after + 1; i < t->count; i++)
        if (t->touches[i].unit == t->touches[after].unit)
            return t->touches[i].reads ? i : NEVER;
    return NEVER;
}

typedef struct place {
    size_t needed;  /* The touch that will next read what it holds. */
    size_t touched; /* The touch after its last. */
} place;

static place *choose_place(const trace *t, size_t now, place *places, size_t count) {
    place *best = NULL;
    for (place *p = places; p < places + count; p++) {
        if (p->needed == now)
            return p;
        if (p->touched <= t->touches[now].use_start && (!best || p->needed > best->needed))
            best = p;
    }
    if (!best)
        abort();
    return best;
}

uint64_t least_bytes_read(const trace *t, uint64_t memory_bytes, size_t first, size_t end) {
    size_t count = memory_bytes / UNIT;
    place *places = NEW(place, count);
    for (size_t i = 0; i < count; i++)
        places[i].needed = NEVER;
    uint64_t bytes = 0;
    for (size_t i = 0; i < end; i++) {
        place *taken = choose_place(t, i, places, count);
        if (taken->needed != i && t->touches[i].reads && i >= first)
            bytes += UNIT;
        *taken = (place){next_read(t, i), i + 1};
    }
    free(places);
    return bytes;
}
