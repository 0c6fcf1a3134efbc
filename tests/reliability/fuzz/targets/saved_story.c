#include "saved_story.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/format/story.h"
#include "exercise.h"
#include "reliability/fuzz/support/outside.h"

enum {
    ARRAYS_TOGETHER = 2,
    ARRAYS_APART = 6,
};

static listing originals;
static int outside;

static void link_files(const listing *files, const char *folder) {
    for (size_t i = 0; i < files->count; i++) {
        char path[128];
        (void)snprintf(path, sizeof path, "%s/%s", folder, base_name(files->paths[i]));
        (void)unlink(path);
        assert_int_equal(link(files->paths[i], path), 0);
    }
}

static void add_manifest(json_t *manifests, const json_t *whole, size_t first, size_t count) {
    json_t *manifest = json_copy((json_t *)whole);
    json_t *objects = json_array();
    for (size_t i = first; i < first + count; i++)
        json_array_append(objects, json_array_get(json_at(whole, "objects"), i));
    json_put(manifest, "", "objects", objects);
    json_array_append_new(manifests, manifest);
}

/* Moves the folder's files outside, and cuts its manifest up. */
static void take_apart(json_t *manifests, size_t tables) {
    json_t *whole = read_manifest();
    for (size_t first = 0; first < STORY_ARRAYS; first += ARRAYS_APART)
        add_manifest(manifests, whole, first, ARRAYS_TOGETHER);
    for (size_t i = 0; i < tables; i++)
        add_manifest(manifests, whole, STORY_ARRAYS + i, 1);
    json_decref(whole);
    listing files = list_files(FOLDER);
    link_files(&files, OUTSIDE);
    remove_tree(FOLDER);
}

json_t *save_story(void) {
    json_t *manifests = json_array();
    assert_int_equal(mkdir(OUTSIDE, 0700), 0);
    story_save_tensors(shared_context(), FOLDER);
    take_apart(manifests, 0);
    story_table tables[STORY_TABLES];
    story_play(shared_context(), FOLDER, tables);
    story_close(tables);
    take_apart(manifests, STORY_TABLES);
    originals = list_files(OUTSIDE);
    renew_folder();
    outside = watch_outside();
    return manifests;
}

void renew_folder(void) {
    remove_tree(FOLDER);
    assert_int_equal(mkdir(FOLDER, 0700), 0);
    link_files(&originals, FOLDER);
}

void expect_nothing_left_the_folder(void) {
    expect_outside_untouched(outside);
}
