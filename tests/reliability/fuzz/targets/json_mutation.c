#include "json_mutation.h"

#include "reliability/fuzz/support/outside.h"

/* Where a value is. `key` is NULL in a list. */
typedef struct slot {
    json_t *parent;
    const char *key;
    size_t index;
    json_t *value;
} slot;

typedef struct draw {
    rng *random;
    const slot *like; /* NULL, or one whose type the winner must have. */
    uint64_t seen;
    slot winner;
} draw;

static void enter_all(draw *lot, json_t *parent);

static void enter(draw *lot, slot place) {
    bool fits = !lot->like || json_typeof(place.value) == json_typeof(lot->like->value);
    if (fits && random_below(lot->random, ++lot->seen) == 0)
        lot->winner = place;
    enter_all(lot, place.value);
}

static void enter_all(draw *lot, json_t *parent) {
    for (size_t i = 0; i < json_array_size(parent); i++)
        enter(lot, (slot){parent, NULL, i, json_array_get(parent, i)});
    for (void *at = json_object_iter(parent); at; at = json_object_iter_next(parent, at))
        enter(lot, (slot){parent, json_object_iter_key(at), 0, json_object_iter_value(at)});
}

static slot any_slot(json_t *root, const slot *like, rng *random) {
    draw lot = {.random = random, .like = like};
    enter_all(&lot, root);
    return lot.winner;
}

static void put(slot place, json_t *value) {
    if (place.key)
        json_object_set_new(place.parent, place.key, value);
    else
        json_array_set_new(place.parent, place.index, value);
}

static json_t *changed_text(const json_t *old, rng *random) {
    static const char *const words[] = {
        "",        "table",    "tensor",  "array", "int32",  "int64",       "float16",
        "int4",    "utf32",    "float32", "row",   "normal", "nan",         "-inf",
        "uniform", "constant", "adam",    "ftrl",  "F4",     "U8",          "I64",
        "F32",     "F6_E2M3",  "..",      "more/", "sgd",    "__metadata__"};
    uint64_t way = random_below(random, 4);
    if (way == 0)
        return json_string(PICK(random, words));
    if (way == 1)
        return json_sprintf("../" OUTSIDE "/%s", json_string_value(old));
    char text[256] = "";
    size_t size = smaller(json_string_length(old), sizeof text);
    memcpy(text, json_string_value(old), size);
    return json_stringn(text, mutate_bytes(text, size, sizeof text));
}

static json_t *any_value(rng *random) {
    static const char *const texts[] = {"null", "true", "[]",    "{}",    "\"\"",   "0",
                                        "-1",   "0.5",  "1e308", "-1e39", "1e-320", "[0]"};
    return json_loads(PICK(random, texts), JSON_DECODE_ANY, NULL);
}

/* NULL if the change gives no valid value. */
static json_t *changed_value(const json_t *old, rng *random) {
    if (json_is_integer(old))
        return json_integer((json_int_t)edgy_number((uint64_t)json_integer_value(old), random));
    return json_is_string(old) ? changed_text(old, random) : any_value(random);
}

/* Many copies pass the limits on axes. */
static void repeat(slot place, rng *random) {
    if (place.key) {
        json_t *key = json_sprintf("%s~", place.key);
        json_object_set(place.parent, json_string_value(key), place.value);
        json_decref(key);
        return;
    }
    bool many = json_is_number(place.value) && random_below(random, 2);
    for (uint64_t copies = many ? 1 + random_below(random, 128) : 1; copies > 0; copies--)
        json_array_insert(place.parent, place.index, place.value);
}

static void exchange(slot a, slot b, bool both_ways) {
    json_t *from_a = json_deep_copy(a.value);
    json_t *from_b = json_deep_copy(b.value);
    /* Otherwise one may lie within the other, and be freed with it. */
    if (both_ways && a.parent == b.parent)
        put(b, json_incref(from_a));
    put(a, from_b);
    json_decref(from_a);
}

static void change(json_t *root, slot place, rng *random) {
    uint64_t way = random_below(random, 10);
    if (way == 0 && place.key)
        json_object_del(place.parent, place.key);
    else if (way == 0)
        json_array_remove(place.parent, place.index);
    else if (way == 1)
        put(place, any_value(random));
    else if (way <= 3)
        repeat(place, random);
    else if (way <= 5)
        exchange(place, any_slot(root, &place, random), way == 5);
    else
        put(place, changed_value(place.value, random));
}

size_t mutate_json(char *text, size_t size, size_t capacity, rng *random) {
    json_t *root = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    slot place = any_slot(root, NULL, random);
    if (place.value)
        change(root, place, random);
    char *changed = place.value ? json_dumps(root, JSON_COMPACT) : NULL;
    size = changed && strlen(changed) <= capacity ? strlen(changed) : 0;
    if (size > 0)
        memcpy(text, changed, size);
    free(changed);
    json_decref(root);
    return size;
}

size_t mutate_first_json(char *input, size_t size, size_t capacity, rng *random) {
    size_t first = strnlen(input, size);
    size_t rest = size - first;
    char *kept = memcpy(NEW(char, rest), input + first, rest);
    first = mutate_json(input, first, capacity - rest, random);
    if (first > 0)
        memcpy(input + first, kept, rest);
    free(kept);
    return first > 0 ? first + rest : 0;
}
