/* An input is the parts of a save by several processes, without their checksums, and with a zero
 * byte after each but the last. They are committed over a sound checkpoint. */
#include <sys/stat.h>

#include "exercise.h"
#include "json_mutation.h"
#include "saved_story.h"

enum {
    MOST_PARTS = 4
};

/* A part for each shard of the manifest's first object, or else the manifest as one part. */
static void add_parts(const json_t *manifest) {
    const json_t *shards = json_object_get(json_at(manifest, "objects/0"), "shards");
    if (json_array_size(shards) <= 1) {
        add_json_seed(manifest);
        return;
    }
    char seed[8192];
    size_t size = 0;
    for (size_t own = 0; own < json_array_size(shards); own++) {
        json_t *part = json_deep_copy(manifest);
        for (size_t i = 0; i < json_array_size(shards); i++)
            if (i != own)
                json_array_set_new(json_at(part, "objects/0/shards"), i, json_null());
        size += json_dumpb(part, seed + size, sizeof seed - size, JSON_COMPACT);
        assert_in_range(size, 1, sizeof seed - 1);
        seed[size++] = '\0';
        json_decref(part);
    }
    add_seed(seed, size - 1);
}

static json_t *earlier;

static void prepare(void) {
    json_t *manifests = save_story();
    for (size_t i = 0; i < json_array_size(manifests); i++)
        add_parts(json_array_get(manifests, i));
    earlier = json_incref(json_array_get(manifests, 0));
    json_decref(manifests);
    write_manifest(earlier);
}

static sw_status commit(contents input) {
    char *parts[MOST_PARTS];
    size_t count = 0;
    for (size_t at = 0; at <= input.size && count < MOST_PARTS; count++) {
        size_t size = strlen(input.bytes + at);
        parts[count] = seal_part(input.bytes + at, size).bytes;
        at += size + 1;
    }
    sw_status status =
        sw_checkpoint_commit(shared_context(), FOLDER, (const char *const *)parts, count);
    for (size_t i = 0; i < count; i++)
        free(parts[i]);
    return status;
}

/* Files are replaced and never changed, so this tells whether any was. */
static uint64_t state_of_folder(void) {
    struct stat manifest;
    assert_int_equal(stat(MANIFEST, &manifest), 0);
    return scramble(manifest.st_ino) + list_files(FOLDER).bytes;
}

static bool run(contents input) {
    uint64_t before = state_of_folder();
    sw_status status = commit(input);
    if (status == SW_OK) {
        sw_checkpoint *checkpoint = open_checkpoint(shared_context(), FOLDER);
        sw_object_info object = {.size = sizeof object};
        for (size_t i = 0; i < info_of(checkpoint).objects; i++)
            OK(sw_checkpoint_get_object(checkpoint, i, &object));
        sw_checkpoint_close(checkpoint);
        renew_folder();
        write_manifest(earlier);
    } else {
        FAILS(status, status == SW_ERROR_CORRUPT ? status : SW_ERROR_ARGUMENT, "; ");
        assert_int_equal(state_of_folder(), before);
    }
    expect_nothing_left_the_folder();
    return status == SW_OK;
}

static size_t mutate(char *input, size_t size, size_t capacity, rng *random) {
    size_t at = random_below(random, size + 1);
    const char *gap = memrchr(input, '\0', at);
    size_t start = gap ? (size_t)(gap + 1 - input) : 0;
    size = mutate_first_json(input + start, size - start, capacity - start, random);
    return size > 0 ? start + size : 0;
}

const fuzz_target target = {"parts", 2000, prepare, run, mutate};
