#include "outage.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SECTOR = 512,
    PATH_BYTES = 256,
};

/* A folder's blocks stay dirty after a failed sync, but a file's pages do not. */
static bool is_safe(const journal *j, size_t number, size_t point) {
    const event *change = &j->events[number];
    for (size_t i = number + 1; i < point; i++) {
        const event *later = &j->events[i];
        if (later->node == change->node && later->kind == SYNC)
            return true;
        if (later->node == change->node && later->kind == FAILED_SYNC && change->kind != ENTRY)
            return false;
    }
    return false;
}

unsigned count_unsafe_entries(const journal *j, size_t point) {
    unsigned count = 0;
    for (size_t i = 0; i < point; i++)
        count += j->events[i].kind == ENTRY && !is_safe(j, i, point);
    AT_MOST(count, 63);
    return count;
}

typedef struct replay {
    const journal *j;
    outage cut;
    rng random;
    bool kept_entries[MOST_EVENTS];
} replay;

/* Files */

/* Zeros follow the bytes, up to the length. */
typedef struct image {
    contents written;
    size_t length;
} image;

static void resize(image *file, size_t length) {
    if (length < file->written.size)
        memset(file->written.bytes + length, 0, file->written.size - length);
    file->length = length;
}

static void tear(char *sector, const char *new_bytes, size_t size, rng *random) {
    switch (random_below(random, 5)) {
    case 0:
        break;
    case 1:
        memset(sector, 0, size);
        break;
    case 2:
        for (size_t i = 0; i < size; i++)
            sector[i] = (char)random_below(random, 256);
        break;
    default:
        memcpy(sector, new_bytes, size);
    }
}

static void apply(image *file, const event *change, fate outcome, rng *random) {
    if (outcome == DROPPED || (outcome == SHUFFLED && random_below(random, 2)))
        return;
    size_t end = change->offset + change->data.size;
    size_t length = change->kind == RESIZE || end > file->length ? end : file->length;
    for (size_t at = 0; at < change->data.size; at += SECTOR) {
        char *sector = file->written.bytes + change->offset + at;
        size_t size = smaller(SECTOR, change->data.size - at);
        if (outcome == TORN)
            tear(sector, change->data.bytes + at, size, random);
        else
            memcpy(sector, change->data.bytes + at, size);
    }
    if (outcome == TORN && length != file->length && random_below(random, 2))
        length = smaller(length, file->length) +
                 random_below(random, length + file->length - 2 * smaller(length, file->length));
    resize(file, length);
}

static void leave_file(replay *r, int node, const char *path) {
    const event *events = r->j->events;
    image file = {{0, NULL}, 0};
    for (size_t i = 0; i < r->cut.point; i++)
        if (events[i].node == node && events[i].kind == WRITE &&
            events[i].offset + events[i].data.size > file.written.size)
            file.written.size = events[i].offset + events[i].data.size;
    file.written.bytes = allocate(file.written.size);
    for (size_t i = 0; i < r->cut.point; i++)
        if (events[i].node == node && (events[i].kind == WRITE || events[i].kind == RESIZE))
            apply(&file, &events[i], is_safe(r->j, i, r->cut.point) ? KEPT : r->cut.data,
                  &r->random);
    write_file(path, file.written.bytes, smaller(file.written.size, file.length));
    if (file.length > file.written.size)
        assert_int_equal(truncate(path, (off_t)file.length), 0);
    free(file.written.bytes);
}

/* Folders */

static bool is_replaced(const replay *r, size_t number) {
    const event *events = r->j->events;
    for (size_t i = number + 1; i < r->cut.point; i++)
        if (r->kept_entries[i] && events[i].node == events[number].node &&
            strcmp(events[i].name, events[number].name) == 0)
            return true;
    return false;
}

static void leave_folder(replay *r, int node, const char *path) {
    assert_int_equal(mkdir(path, 0777), 0);
    for (size_t i = 0; i < r->cut.point; i++) {
        const event *entry = &r->j->events[i];
        if (!r->kept_entries[i] || entry->node != node || entry->target == NO_NODE ||
            is_replaced(r, i))
            continue;
        char inner[PATH_BYTES];
        AT_MOST(snprintf(inner, sizeof inner, "%s/%s", path, entry->name), PATH_BYTES - 1);
        (r->j->is_folder[entry->target] ? leave_folder : leave_file)(r, entry->target, inner);
    }
}

void leave_after(const journal *j, outage cut, const char *root) {
    replay r = {.j = j, .cut = cut, .random = {cut.seed}};
    unsigned unsafe = 0;
    for (size_t i = 0; i < cut.point; i++)
        if (j->events[i].kind == ENTRY)
            r.kept_entries[i] = is_safe(j, i, cut.point) || (cut.entries >> unsafe++ & 1);
    leave_folder(&r, ROOT, root);
}
