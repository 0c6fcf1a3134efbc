#include "workload.h"

#include <stdio.h>
#include <sys/stat.h>

#include "cases.h"
#include "table/support/known.h"
#include "tensor/support/patterns.h"

#define PAGE (4 * KIB)
#define PIECE (128 * KIB)
#define FILE_BYTES (8 * PIECE + 777)

enum {
    DIM = WORKLOAD_DIM,
    BATCH = PIECE / (DIM * sizeof(float)),
    BUMPED_EVERY = 3,
    LAST_ROUND = 2,
    MOST_WARNINGS = 16,
};

const char *const saved_paths[FORMATS] = {SAVED_FOLDER, SAVES "/single.safetensors",
                                          SAVES "/single.ckpt"};

/* Round 1 puts every row at version 0, and round 2 bumps every third. The tensor's pattern is the
 * round's number. */
typedef struct progress {
    sw_settings *settings;
    size_t rows;
    uint64_t bytes;
    size_t step;

    int8_t *versions;
    int64_t tensor_round;
    uint64_t tensor_written; /* The rest is of the round before, but for one piece of either. */
    int64_t saved_rounds[FORMATS];

    uint64_t file_pattern;
    char *outgoing;
    char *incoming;
} progress;

typedef struct step {
    const char *name;
    activity kind;
    sw_status (*take)(workload *work, const struct step *self);
    int64_t round;
    size_t format;
} step;

#define TRY(call)                 \
    do {                          \
        sw_status tried = (call); \
        if (tried != SW_OK)       \
            return tried;         \
    } while (0)

/* Warnings */

static char warnings[MOST_WARNINGS][1024];
static atomic_size_t warning_count;

static void keep_warning(void *user, sw_log_level level, const char *message) {
    (void)user;
    if (level == SW_LOG_WARNING)
        (void)snprintf(warnings[warning_count++ % MOST_WARNINGS], sizeof warnings[0], "%s",
                       message);
}

size_t warnings_with(const char *words) {
    size_t count = 0;
    for (size_t i = 0; i < smaller(warning_count, MOST_WARNINGS); i++)
        count += strstr(warnings[i], words) != NULL;
    return count;
}

/* Rows */

static int version_in(int64_t round, size_t row) {
    return round == LAST_ROUND && row % BUMPED_EVERY == 0;
}

static sw_status write_batch(workload *work, int64_t round, size_t first) {
    static float values[BATCH * DIM];
    int8_t *versions = work->progress->versions;
    int64_t keys[BATCH];
    bool applied[BATCH] = {false};
    size_t count = 0;
    for (size_t row = first; row < first + BATCH; row++)
        if (versions[row] != version_in(round, row))
            keys[count++] = key_at(row);
    if (count == 0)
        return SW_OK;
    sw_status status;
    if (round == 1) {
        for (size_t i = 0; i < count; i++)
            make_row(keys[i], 0, DIM, values + i * DIM);
        status = sw_table_put(work->table, keys, count, values, applied);
    } else {
        fill(values, count * DIM, -1);
        TRY(sw_table_prefetch(work->table, keys, count));
        status = sw_table_apply_gradients(work->table, keys, count, values, applied);
    }
    for (size_t i = 0; i < count; i++)
        if (status == SW_OK || applied[i])
            versions[number_of(keys[i])]++;
    return status;
}

static sw_status write_rows(workload *work, const step *self) {
    for (size_t first = 0; first < work->progress->rows; first += BATCH)
        TRY(write_batch(work, self->round, first));
    return SW_OK;
}

/* Against a round's versions, or with round 0 the live ones. */
static sw_status compare_rows(const progress *done, sw_table *table, int64_t round) {
    static float values[BATCH * DIM];
    for (size_t first = 0; first < done->rows; first += BATCH) {
        int64_t keys[BATCH];
        for (size_t i = 0; i < BATCH; i++)
            keys[i] = key_at(first + i);
        TRY(sw_table_get(table, keys, BATCH, false, values));
        for (size_t i = 0; i < BATCH; i++) {
            int wanted = round ? version_in(round, first + i) : done->versions[first + i];
            assert_int_equal(version_of(keys[i], values + i * DIM, DIM), wanted);
        }
    }
    return SW_OK;
}

/* The tensor */

static sw_status write_tensor(workload *work, const step *self) {
    static char piece[PIECE];
    progress *done = work->progress;
    if (done->tensor_round != self->round)
        done->tensor_written = 0;
    done->tensor_round = self->round;
    for (; done->tensor_written < done->bytes; done->tensor_written += PIECE) {
        make_pattern((uint64_t)self->round, done->tensor_written, PIECE, piece);
        TRY(sw_tensor_write(work->tensor, done->tensor_written, PIECE, piece));
    }
    return SW_OK;
}

static sw_status compare_tensor(const progress *done, sw_tensor *tensor, int64_t round,
                                uint64_t written) {
    static char piece[PIECE];
    uint64_t fresh = (uint64_t)round;
    uint64_t old = round > 0 ? fresh - 1 : 0;
    for (uint64_t at = 0; at < done->bytes; at += PIECE) {
        TRY(sw_tensor_read(tensor, at, PIECE, piece));
        for (size_t page = 0; page < PIECE; page += PAGE)
            assert_true((at <= written && is_pattern(fresh, at + page, PAGE, piece + page)) ||
                        (at >= written && is_pattern(old, at + page, PAGE, piece + page)));
    }
    return SW_OK;
}

/* The named file */

/* The writes have ragged ends. The reads are whole pages that go straight to the buffer. */
sw_status start_transfers(workload *work) {
    progress *done = work->progress;
    sw_io_token token;
    make_pattern(++done->file_pattern, 0, FILE_BYTES, done->outgoing);
    for (size_t at = 0; at < FILE_BYTES; at += PIECE + 100)
        TRY(sw_io_write_async(work->io, NAMED_FILE, done->outgoing + at,
                              smaller(PIECE + 100, FILE_BYTES - at), at, &token));
    for (size_t at = 0; at < FILE_BYTES; at += PIECE)
        TRY(sw_io_read_async(work->io, NAMED_FILE, done->incoming + at,
                             smaller(PIECE, FILE_BYTES - at), at, &token));
    return SW_OK;
}

sw_status finish_transfers(workload *work) {
    TRY(sw_io_wait_all(work->io));
    assert_true(is_pattern(work->progress->file_pattern, 0, FILE_BYTES, work->progress->incoming));
    return SW_OK;
}

static sw_status transfer(workload *work, const step *self) {
    (void)self;
    sw_status started = start_transfers(work);
    if (started == SW_OK)
        return finish_transfers(work);
    TRY(sw_io_wait_all(work->io));
    return started;
}

/* Checkpoints */

static sw_status list_and_save(const workload *work, const step *self, sw_saver *saver) {
    TRY(sw_saver_add_table(saver, "table", work->table));
    TRY(sw_saver_add_tensor(saver, "tensor", work->tensor));
    TRY(sw_saver_add_array(saver, "round", SW_INT64, 1, &(uint64_t){1}, &self->round));
    sw_save_options options = {.size = sizeof options, .incremental = self->format == 0};
    return sw_saver_write(saver, saved_paths[self->format], &options);
}

static sw_status save(workload *work, const step *self) {
    sw_saver *saver;
    TRY(sw_saver_create(work->context, &saver));
    sw_status status = list_and_save(work, self, saver);
    sw_saver_close(saver);
    if (status == SW_OK)
        work->progress->saved_rounds[self->format] = self->round;
    return status;
}

static sw_status compare_objects(const progress *done, sw_checkpoint *checkpoint,
                                 int64_t least_round, workload *loaded) {
    int64_t round = 0;
    TRY(sw_checkpoint_read_array(checkpoint, "round", NULL, &round, sizeof round));
    assert_in_range(round, least_round, LAST_ROUND);
    TRY(sw_checkpoint_load_table(checkpoint, "table", NULL, &loaded->table));
    assert_int_equal(table_stats(loaded->table).rows, done->rows);
    TRY(compare_rows(done, loaded->table, round));
    TRY(sw_checkpoint_load_tensor(checkpoint, "tensor", NULL, &loaded->tensor));
    return compare_tensor(done, loaded->tensor, round, done->bytes);
}

sw_status load_and_compare(const workload *work, sw_context *context, size_t format) {
    const progress *done = work->progress;
    sw_checkpoint *checkpoint;
    TRY(sw_checkpoint_open(context, saved_paths[format], SW_FORMAT_AUTO, &checkpoint));
    workload loaded = {0};
    sw_status status = compare_objects(done, checkpoint, done->saved_rounds[format], &loaded);
    sw_tensor_close(loaded.tensor);
    sw_table_close(loaded.table);
    sw_checkpoint_close(checkpoint);
    return status;
}

static sw_status load(workload *work, const step *self) {
    return load_and_compare(work, work->context, self->format);
}

static sw_status verify(workload *work, const step *self) {
    return sw_checkpoint_verify(work->context, saved_paths[self->format], NULL);
}

static sw_status compact(workload *work, const step *self) {
    return sw_checkpoint_compact(work->context, saved_paths[self->format], NULL);
}

/* The steps */

static sw_status open_handles(workload *work, const step *self) {
    (void)self;
    sw_table_options options = known_options(DIM);
    if (!work->context)
        TRY(sw_context_create(work->progress->settings, &work->context));
    if (!work->table)
        TRY(sw_table_create(work->context, &options, &work->table));
    if (!work->tensor)
        TRY(try_tensor(work->context, work->progress->bytes, SW_ROLE_OTHER, &work->tensor));
    return sw_io_create(work->context, &work->io);
}

static const step steps[] = {
    {"start", STARTING, open_handles, 0, 0},
    {"put rows", SWAPPING_ROWS, write_rows, 1, 0},
    {"write the tensor", SWAPPING_TENSORS, write_tensor, 1, 0},
    {"write and read a file", TRANSFERRING, transfer, 0, 0},
    {"save a folder", WRITING_SAVES, save, 1, 0},
    {"save a safetensors file", WRITING_SAVES, save, 1, 1},
    {"save a MindSpore file", WRITING_SAVES, save, 1, 2},
    {"update rows", SWAPPING_ROWS, write_rows, 2, 0},
    {"rewrite the tensor", SWAPPING_TENSORS, write_tensor, 2, 0},
    {"save an increment", WRITING_SAVES, save, 2, 0},
    {"replace the safetensors file", WRITING_SAVES, save, 2, 1},
    {"replace the MindSpore file", WRITING_SAVES, save, 2, 2},
    {"compact the folder", COMPACTING, compact, 2, 0},
    {"verify the folder", VERIFYING_SAVES, verify, 2, 0},
    {"load the folder", LOADING_SAVES, load, 2, 0},
    {"load the safetensors file", LOADING_SAVES, load, 2, 1},
    {"load the MindSpore file", LOADING_SAVES, load, 2, 2},
    {"finish", 0, NULL, 0, 0},
};

setup tiny_on(const char *engine) {
    if (engine && strcmp(engine, "auto") == 0)
        engine = NULL;
    sw_context *trial = NULL;
    if (engine && try_context((setup){.host = TINY, .engine = engine}, &trial) != SW_OK)
        skip_case("%s", sw_last_error());
    sw_context_close(trial);
    return (setup){.host = TINY, .disk = GIB, .engine = engine, .folder = SWAP, .threads = 2};
}

/* Touched now, so that a default budget allows for it. */
static char *new_file_buffer(void) {
    void *buffer = aligned_alloc(PAGE, FILE_BYTES / PAGE * PAGE + PAGE);
    if (!buffer)
        abort();
    return memset(buffer, 0x5a, FILE_BYTES);
}

workload plan_workload(setup where, uint64_t bytes) {
    progress *done = NEW(progress, 1);
    if (where.host > 0)
        done->settings = make_settings(where);
    else
        OK(sw_settings_create(&done->settings));
    OK(sw_settings_set_logger(done->settings, keep_warning, NULL));
    done->bytes = bytes;
    done->rows = bytes / PIECE * BATCH;
    done->versions = memset(NEW(int8_t, done->rows), NO_VERSION, done->rows);
    done->outgoing = new_file_buffer();
    done->incoming = new_file_buffer();
    return (workload){.progress = done};
}

activity next_activity(const workload *work) {
    return steps[work->progress->step].kind;
}

const char *next_step_name(const workload *work) {
    return steps[work->progress->step].name;
}

sw_status take_step(workload *work) {
    const step *next = &steps[work->progress->step];
    TRY(next->take(work, next));
    work->progress->step++;
    return SW_OK;
}

void work_until(workload *work, activity stop) {
    while (next_activity(work) != 0 && next_activity(work) != stop)
        if (take_step(work) != SW_OK)
            fail_msg("could not %s: %s", next_step_name(work), sw_last_error());
}

/* Checks */

void expect_values(const workload *work) {
    const progress *done = work->progress;
    if (work->table)
        OK(compare_rows(done, work->table, 0));
    if (work->tensor)
        OK(compare_tensor(done, work->tensor, done->tensor_round, done->tensor_written));
}

/* In a context that needs no disk. */
void expect_checkpoint(const workload *work, size_t format) {
    sw_context *witness = open_context(4 * work->progress->bytes, 0);
    OK(load_and_compare(work, witness, format));
    close_context(witness);
}

void expect_nothing_lost(const workload *work) {
    const step *failed = &steps[work->progress->step];
    expect_values(work);
    if ((failed->kind & (WRITING_SAVES | COMPACTING)) &&
        work->progress->saved_rounds[failed->format] > 0)
        expect_checkpoint(work, failed->format);
}

static void expect_no_stray_files(const workload *work) {
    sw_checkpoint *checkpoint;
    sw_checkpoint_info info = {.size = sizeof info};
    OK(sw_checkpoint_open(work->context, SAVED_FOLDER, SW_FORMAT_AUTO, &checkpoint));
    OK(sw_checkpoint_get_info(checkpoint, &info));
    sw_checkpoint_close(checkpoint);
    assert_int_equal(count_entries(SAVED_FOLDER), info.files);
    assert_int_equal(count_entries(SAVES), FORMATS);
    assert_int_equal(count_entries(SWAP), 0);
}

static void expect_named_file(const progress *done) {
    contents all = read_file(NAMED_FILE);
    assert_int_equal(all.size, FILE_BYTES);
    assert_true(is_pattern(done->file_pattern, 0, FILE_BYTES, all.bytes));
    free(all.bytes);
}

void finish_workload(workload *work) {
    progress *done = work->progress;
    work_until(work, 0);
    expect_values(work);
    expect_named_file(done);
    expect_no_stray_files(work);
    AT_LEAST(context_stats(work->context).disk_peak_bytes, done->bytes);
    sw_io_close(work->io);
    sw_tensor_close(work->tensor);
    sw_table_close(work->table);
    close_context(work->context);
    sw_settings_close(done->settings);
    free(done->incoming);
    free(done->outgoing);
    free(done->versions);
    free(done);
}

void run_workload(setup where) {
    workload work = plan_workload(where, USUAL_BYTES);
    finish_workload(&work);
}
