/* Every call that saves or loads, with a table and a tensor that are partly on disk. What is saved
 * goes through numbered editions; an array tells which one a checkpoint is. */
#include <errno.h>
#include <sys/stat.h>

#include "checkpoint/support/saving.h"
#include "fuse.h"
#include "table/support/channels.h"
#include "tensor/support/patterns.h"
#include "workload.h"

enum {
    DIM = 128,
    CHANGED = 50, /* Rows that each edition erases, and as many that it changes. */
    NONE = 0,     /* The edition of a path without a checkpoint. */
};

#define ROWS (scale * 1200)
#define BYTES (scale * 300 * KIB + 100)

enum {
    IN_A_FOLDER,
    IN_SAFETENSORS,
    IN_MINDSPORE,
    PLACES
};

static const char *const PATHS[PLACES] = {"new/saved", "saved.safetensors", "saved.ckpt"};

static struct scene {
    known t;
    sw_tensor *tensor;
    int32_t edition;
    bool is_whole;          /* Whether the table and the tensor are all of that edition. */
    unsigned saved[PLACES]; /* A bit for each edition that may be there; 0 for NONE's. */

    /* What a step has open. */
    sw_saver *savers[2];
    sw_checkpoint *checkpoint;
    known loaded;
    sw_tensor *loaded_tensor;
} s;

static int version_in(int edition, size_t number) {
    int last_change = (int)(number / (2 * CHANGED));
    if (last_change < 2 || last_change > edition)
        return 0;
    return number % (2 * CHANGED) < CHANGED ? NO_VERSION : last_change;
}

/* Every second edition leaves the tensor as it is. */
static uint64_t pattern_in(int edition) {
    return (edition + 1) / 2;
}

static sw_status check_table(known t, int edition) {
    static int64_t keys[16 * 1200];
    static int versions[COUNT_OF(keys)];
    for (size_t n = 0; n < ROWS; n++)
        keys[n] = key_at(n);
    SW_TRY(read_versions(t, keys, ROWS, versions));
    for (size_t n = 0; n < ROWS; n++)
        if (versions[n] != version_in(edition, n))
            fail_msg("row %zu of edition %d is at version %d", n, edition, versions[n]);
    assert_int_equal(table_stats(t.table).rows, ROWS - (edition - 1) * CHANGED);
    return SW_OK;
}

static sw_status check_tensor(sw_tensor *tensor, int edition) {
    bool right = false;
    SW_TRY(read_pattern(tensor, 0, BYTES, pattern_in(edition), &right));
    assert_true(right);
    return SW_OK;
}

static void close_step(void) {
    for (size_t i = 0; i < COUNT_OF(s.savers); i++) {
        sw_saver_close(s.savers[i]);
        s.savers[i] = NULL;
    }
    sw_checkpoint_close(s.checkpoint);
    sw_table_close(s.loaded.table);
    sw_tensor_close(s.loaded_tensor);
    s.checkpoint = NULL;
    s.loaded = (known){NULL, DIM};
    s.loaded_tensor = NULL;
}

/* Editions */

static sw_status write_edition(int edition) {
    s.is_whole = false;
    s.edition = edition;
    size_t first = edition == 1 ? 0 : (size_t)edition * 2 * CHANGED;
    SW_TRY(edition == 1 ? import_range(s.t, first, ROWS, 0, 0, 0)
                        : import_range(s.t, first, 2 * CHANGED, CHANGED, edition, 0));
    if (pattern_in(edition) != pattern_in(edition - 1))
        SW_TRY(write_pattern(s.tensor, 0, BYTES, pattern_in(edition)));
    s.is_whole = true;
    return SW_OK;
}

/* With a device, the newest of some rows and bytes are then only there. */
static sw_status use_device(void) {
    int64_t keys[4 * CHANGED];
    int versions[COUNT_OF(keys)];
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        keys[i] = key_at(5 * i);
    known_route = &DEVICE_CALLS;
    sw_status status = read_versions(s.t, keys, COUNT_OF(keys), versions);
    known_route = NULL;
    SW_TRY(status);
    void *data;
    SW_TRY(sw_tensor_acquire_on_device(s.tensor, 0, 64 * KIB, SW_ACCESS_WRITE, NULL, &data));
    return sw_tensor_release_on_device(s.tensor, 0, 64 * KIB, NULL);
}

static sw_status create_objects(void) {
    sw_table_options options = known_options(DIM);
    s.t.dim = DIM;
    if (!s.t.table)
        SW_TRY(sw_table_create(context, &options, &s.t.table));
    if (!s.tensor)
        SW_TRY(try_tensor(context, BYTES, SW_ROLE_PARAMETER, &s.tensor));
    SW_TRY(write_edition(1));
    return has_device ? use_device() : SW_OK;
}

static sw_status make_next_edition(void) {
    return write_edition(s.edition + s.is_whole);
}

/* Saving */

static sw_status list_objects(sw_saver *of_table, sw_saver *of_the_rest) {
    SW_TRY(sw_saver_add_shard(of_table, TABLE, s.t.table, 0, 1));
    SW_TRY(sw_saver_add_tensor(of_the_rest, "weights", s.tensor));
    SW_TRY(sw_saver_add_array(of_the_rest, "edition", SW_INT32, 0, NULL, &s.edition));
    return sw_saver_set_metadata(of_the_rest,
                                 "{\"text\": \"longer than a parser's first buffer\"}");
}

static sw_status note_save(size_t place, sw_status status) {
    unsigned before = s.saved[place] ? s.saved[place] : 1U << NONE;
    s.saved[place] = (status == SW_OK ? 0 : before) | 1U << s.edition;
    return status;
}

static sw_status save_to(size_t place, const sw_save_options *options) {
    close_step();
    SW_TRY(sw_saver_create(context, &s.savers[0]));
    SW_TRY(list_objects(s.savers[0], s.savers[0]));
    return note_save(place, sw_saver_write(s.savers[0], PATHS[place], options));
}

static sw_status save_folder(void) {
    return save_to(IN_A_FOLDER, NULL);
}

static sw_status save_increment(void) {
    return save_to(IN_A_FOLDER, INCREMENTAL);
}

/* The file that is replaced has permissions to hand on. */
static sw_status save_safetensors(void) {
    (void)chmod(PATHS[IN_SAFETENSORS], 0604);
    return save_to(IN_SAFETENSORS, NULL);
}

static sw_status save_mindspore(void) {
    return save_to(IN_MINDSPORE, NULL);
}

static sw_status save_in_two_parts(void) {
    close_step();
    const char *parts[2];
    for (size_t i = 0; i < 2; i++)
        SW_TRY(sw_saver_create(context, &s.savers[i]));
    SW_TRY(list_objects(s.savers[0], s.savers[1]));
    for (size_t i = 0; i < 2; i++)
        SW_TRY(sw_saver_write_part(s.savers[i], PATHS[IN_A_FOLDER], INCREMENTAL, &parts[i]));
    return note_save(IN_A_FOLDER, sw_checkpoint_commit(context, PATHS[IN_A_FOLDER], parts, 2));
}

static sw_status compact(void) {
    close_step();
    return sw_checkpoint_compact(context, PATHS[IN_A_FOLDER], NULL);
}

static sw_status convert(void) {
    close_step();
    return note_save(IN_A_FOLDER, sw_checkpoint_convert(context, PATHS[IN_SAFETENSORS],
                                                        PATHS[IN_A_FOLDER], NULL));
}

/* Loading */

/* An edition that has been seen must stay. */
static sw_status open_place(size_t place, int32_t *edition) {
    close_step();
    sw_status status = sw_checkpoint_open(context, PATHS[place], SW_FORMAT_AUTO, &s.checkpoint);
    *edition = NONE;
    if (status == SW_OK)
        SW_TRY(sw_checkpoint_read_array(s.checkpoint, "edition", NULL, edition, sizeof *edition));
    else if (sw_last_errno() != ENOENT)
        return status;
    if (!(s.saved[place] >> *edition & 1))
        fail_msg("%s is edition %d, not one of %#x", PATHS[place], *edition, s.saved[place]);
    s.saved[place] = 1U << *edition;
    return SW_OK;
}

static sw_status load_from(size_t place) {
    int32_t edition;
    SW_TRY(open_place(place, &edition));
    if (edition == NONE)
        return SW_OK;
    SW_TRY(sw_checkpoint_load_table(s.checkpoint, TABLE, NULL, &s.loaded.table));
    SW_TRY(check_table(s.loaded, edition));
    SW_TRY(sw_checkpoint_load_tensor(s.checkpoint, "weights", NULL, &s.loaded_tensor));
    return check_tensor(s.loaded_tensor, edition);
}

static sw_status load_all(void) {
    for (size_t place = 0; place < PLACES; place++)
        if (s.saved[place])
            SW_TRY(load_from(place));
    return SW_OK;
}

static sw_status verify_all(void) {
    for (size_t place = 0; place < PLACES; place++)
        if (s.saved[place])
            SW_TRY(verify(context, PATHS[place]));
    return SW_OK;
}

/* A failure leaves the table as it was or empty, and says so if the tensor's bytes are lost. */
static sw_status restore_from(size_t place) {
    int32_t edition;
    SW_TRY(open_place(place, &edition));
    assert_int_equal(edition, s.edition);
    bool was_whole = s.is_whole;
    sw_status status = sw_checkpoint_restore_table(s.checkpoint, TABLE, NULL, s.t.table);
    s.is_whole = was_whole && table_stats(s.t.table).rows > 0;
    SW_TRY(status);
    status = sw_checkpoint_restore_tensor(s.checkpoint, "weights", NULL, s.tensor);
    s.is_whole = status == SW_OK || (was_whole && !strstr(sw_last_error(), "lost"));
    return status;
}

static sw_status restore_folder(void) {
    return restore_from(IN_A_FOLDER);
}

static sw_status restore_mindspore(void) {
    return restore_from(IN_MINDSPORE);
}

static sw_status audit(void) {
    if (s.is_whole) {
        SW_TRY(check_table(s.t, s.edition));
        SW_TRY(check_tensor(s.tensor, s.edition));
    }
    return load_all();
}

static void close_all(void) {
    close_step();
    sw_table_close(s.t.table);
    sw_tensor_close(s.tensor);
    memset(&s, 0, sizeof s);
}

static const step FOLDER_STEPS[] = {
    STEP(create_objects),    STEP(save_folder),       STEP(make_next_edition),
    STEP(save_increment),    STEP(make_next_edition), STEP(save_in_two_parts),
    STEP(restore_folder),    STEP(compact),           STEP(make_next_edition),
    STEP(save_increment),    STEP(load_all),          STEP(verify_all),
    STEP(make_next_edition), STEP(save_folder),       {0},
};

static const step SINGLE_FILE_STEPS[] = {
    STEP(create_objects),    STEP(save_safetensors),
    STEP(make_next_edition), STEP(save_safetensors),
    STEP(save_mindspore),    STEP(restore_mindspore),
    STEP(load_all),          STEP(verify_all),
    STEP(convert),           {0},
};

const workload FOLDER_WORK = {FOLDER_STEPS, audit, close_all};
const workload SINGLE_FILE_WORK = {SINGLE_FILE_STEPS, audit, close_all};
