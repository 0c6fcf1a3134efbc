/* Whatever befalls a checkpoint's files, no wrong value loads, verifying names the file, and the
 * objects in other files still load. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "checkpoint/support/editions.h"
#include "cli/shell.h"
#include "harm.h"

enum {
    RANKS = 2,
    EDITION = 3,
    OBJECTS = 4,
    SECTOR = 512,
};

/* Files that are sound in themselves: the victim's, those of its earlier editions, and those of
 * another run. */
typedef struct library {
    size_t count;
    contents files[3 * MOST_LISTED];
} library;

typedef struct victim {
    const char *path;
    bool is_folder;
    sw_context *context;
    listing files;
    library sound; /* The victim's own come last. */
    rng random;
} victim;

static size_t harms_done;

static void collect(library *sound, const char *path) {
    listing files = list_files(path);
    for (size_t i = 0; i < files.count; i++)
        sound->files[sound->count++] = read_file(files.paths[i]);
}

/* A folder gets a full save and two increments from each of two ranks. */
static victim *make_victim(const char *path) {
    victim *v = NEW(victim, 1);
    v->path = path;
    v->is_folder = strcmp(path, FOLDER) == 0;
    v->context = open_context_with((setup){.host = 4 * MIB, .engine = "blocking"});
    v->random.state = chosen_seed();
    for (int first = EDITION + 1; first > 0; first -= EDITION) {
        remove_tree(path);
        model m = open_model(v->context, v->is_folder ? RANKS : 1, first);
        for (int edition = first; edition < first + EDITION; edition++) {
            revise(&m, edition);
            OK(save_model(&m, path, INCREMENTAL));
            collect(&v->sound, path);
        }
        close_model(m);
    }
    assert_int_equal(chain_length(v->context, path), v->is_folder ? EDITION - 1 : 0);
    v->files = list_files(path);
    return v;
}

static contents original(const victim *v, size_t number) {
    return v->sound.files[v->sound.count - v->files.count + number];
}

static void end_victim(victim *v) {
    assert_int_equal(saved_edition(v->context, v->path), EDITION);
    for (size_t i = 0; i < v->sound.count; i++)
        free(v->sound.files[i].bytes);
    close_context(v->context);
    free(v);
}

static bool is_manifest(const char *path) {
    return strcmp(path, MANIFEST) == 0;
}

static bool is_alike(contents a, contents b) {
    return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

static void expect_named(const victim *v, const char *path, const char *harm_done) {
    harms_done++;
    sw_status status = verify(v->context, v->path);
    if (status == SW_OK)
        fail_msg("%s passes with %s", path, harm_done);
    /* A manifest's version is read before its checksum. */
    bool newer = is_manifest(path) && status == SW_ERROR_UNAVAILABLE;
    FAILS(status, newer ? status : SW_ERROR_CORRUPT, base_name(path));
    reading got = read_model(v->context, v->path);
    if (got.opened != SW_OK) {
        FAILS(got.opened, status, base_name(path));
        assert_true(!v->is_folder || is_manifest(path));
        return;
    }
    assert_int_equal(got.edition, EDITION);
    /* No file of the folder holds more than two objects. */
    AT_MOST(got.refused, v->is_folder ? 2 : OBJECTS);
}

static int open_to_harm(const victim *v, size_t number) {
    int file = open(v->files.paths[number], O_RDWR);
    assert_true(file >= 0);
    return file;
}

static void put_back(const victim *v, size_t number) {
    write_file(v->files.paths[number], original(v, number).bytes, original(v, number).size);
}

/* The long form takes every offset. The quick one takes some, and more of them near the ends, where
 * the formats keep their lengths and checksums. */
static size_t next_offset(victim *v, size_t at, size_t size, size_t samples) {
    if (soaking() || at < 2 || at + 3 > size)
        return at + 1;
    size_t stride = smaller(smaller(at, size - at - 2), 2 * size / samples);
    return at + 1 + random_below(&v->random, stride);
}

TEST(flipped_bit_in_any_byte_is_found) {
    victim *v = make_victim(*state);
    for (size_t i = 0; i < v->files.count; i++) {
        contents right = original(v, i);
        int file = open_to_harm(v, i);
        for (size_t at = 0; at < right.size;
             at = next_offset(v, at, right.size, right.size / 200)) {
            char flipped = (char)(right.bytes[at] ^ 1 << random_below(&v->random, 8));
            char what[64];
            (void)snprintf(what, sizeof what, "a bit flipped in byte %zu", at);
            overwrite(file, at, &flipped, 1);
            expect_named(v, v->files.paths[i], what);
            overwrite(file, at, &right.bytes[at], 1);
        }
        close(file);
    }
    end_victim(v);
}

TEST(cut_at_any_length_is_found) {
    victim *v = make_victim(*state);
    for (size_t i = 0; i < v->files.count; i++) {
        size_t size = original(v, i).size;
        int file = open_to_harm(v, i);
        for (size_t cut = 0; cut < size; cut = next_offset(v, cut, size, 4)) {
            assert_int_equal(ftruncate(file, (off_t)(size - 1 - cut)), 0);
            expect_named(v, v->files.paths[i], "a cut");
            /* A folder's data file is held to its length before it is read. */
            if (v->is_folder && !is_manifest(v->files.paths[i]))
                cut += SECTOR;
        }
        close(file);
        put_back(v, i);
    }
    end_victim(v);
}

static bool is_sound(const victim *v, contents file) {
    for (size_t i = 0; i < v->sound.count; i++)
        if (is_alike(file, v->sound.files[i]))
            return true;
    return false;
}

static void harm_a_block(victim *v, size_t number, harm kind) {
    int file = open_to_harm(v, number);
    contents other = v->sound.files[random_below(&v->random, v->sound.count)];
    do_harm(file, kind, random_below(&v->random, 2) ? SECTOR : 4096, other, &v->random);
    contents now = read_descriptor(file);
    close(file);
    /* It may have changed nothing, or all. */
    if (!is_sound(v, now))
        expect_named(v, v->files.paths[number], harm_name(kind));
    free(now.bytes);
    put_back(v, number);
}

TEST(any_harm_to_a_block_is_found) {
    victim *v = make_victim(*state);
    const size_t turns = (soaking() ? 1500 : 20) / v->files.count + 1;
    for (size_t i = 0; i < v->files.count; i++)
        for (size_t turn = 0; turn < turns * HARMS; turn++)
            harm_a_block(v, i, (harm)(turn % HARMS));
    end_victim(v);
}

/* Nothing says which manifest is the newest, so another one is found by the files that it lacks. */
static void expect_stray_manifest_found(const victim *v) {
    harms_done++;
    FAILS(verify(v->context, v->path), SW_ERROR_CORRUPT, ".safetensors' is missing");
    AT_LEAST(read_model(v->context, v->path).refused, 1);
}

TEST(sound_file_in_the_place_of_another_is_found) {
    victim *v = make_victim(*state);
    for (size_t i = 0; i < v->files.count; i++) {
        const char *path = v->files.paths[i];
        for (size_t k = 0; k < v->sound.count; k++) {
            contents stranger = v->sound.files[k];
            if (is_alike(stranger, original(v, i)))
                continue;
            write_file(path, stranger.bytes, stranger.size);
            if (is_manifest(path) && strncmp(stranger.bytes, "{\n", 2) == 0)
                expect_stray_manifest_found(v);
            else
                expect_named(v, path, "another file's bytes");
        }
        put_back(v, i);
    }
    end_victim(v);
}

TEST(deleted_file_is_named) {
    victim *v = make_victim(*state);
    for (size_t i = 0; i < v->files.count; i++) {
        const char *path = v->files.paths[i];
        remove_tree(path);
        if (v->is_folder && !is_manifest(path)) {
            expect_named(v, path, "its deletion");
        } else {
            FAILS(verify(v->context, v->path), SW_ERROR_IO, base_name(path));
            assert_int_equal(sw_last_errno(), ENOENT);
        }
        put_back(v, i);
    }
    end_victim(v);
}

TEST(command_names_the_damaged_file) {
    victim *v = make_victim(*state);
    run(0, "stepwell verify %s", v->path);
    for (size_t i = 0; i < v->files.count; i++) {
        int file = open_to_harm(v, i);
        do_harm(file, i % 2 ? TRUNCATE : GARBLE_BLOCK, SECTOR, original(v, i), &v->random);
        close(file);
        run(1, "stepwell verify %s", v->path);
        assert_contains(latest.err, base_name(v->files.paths[i]));
        put_back(v, i);
    }
    end_victim(v);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_EVERY_FORMAT(flipped_bit_in_any_byte_is_found),
        IN_EVERY_FORMAT(cut_at_any_length_is_found),
        IN_EVERY_FORMAT(any_harm_to_a_block_is_found),
        IN_FOLDER(sound_file_in_the_place_of_another_is_found),
        IN_EVERY_FORMAT(deleted_file_is_named),
        IN_EVERY_FORMAT(command_names_the_damaged_file),
    };
    int failures = cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
    printf("seed %" PRIu64 ": %zu damaged checkpoints in 3 formats\n", chosen_seed(), harms_done);
    return failures;
}
