#include "editions.h"

#include <errno.h>
#include <stdio.h>

#include "tensor/support/patterns.h"

enum {
    DIM = 8,
    FIRST_ROWS = 120,
    MOST_EDITIONS = 40,
    MOST_ROWS = FIRST_ROWS + 3 * MOST_EDITIONS,
    /* The two tensors share a file, which increments keep since the frozen one is most of it. */
    WEIGHTS_BYTES = 1000,
    FROZEN_BYTES = 9000,
    BIAS_BYTES = 24,
    FROZEN_PATTERN = 1000,
    BIAS_PATTERN = 2000,
};

/* Each edition erases two rows, adds three, and changes an eighth. */
static int version_in(int edition, size_t number) {
    if (edition == NO_EDITION || number < 2 * (size_t)edition ||
        number >= FIRST_ROWS + 3 * (size_t)edition)
        return NO_VERSION;
    int version = edition;
    while (version > 0 && (size_t)version % 8 != number % 8)
        version--;
    return version;
}

void revise(model *m, int edition) {
    AT_MOST(edition, MOST_EDITIONS);
    for (size_t number = 0; number < MOST_ROWS; number++) {
        int version = version_in(edition, number);
        if (version == version_in(m->edition, number))
            continue;
        int64_t key = key_at(number);
        uint32_t owner;
        OK(sw_shard_keys(&key, 1, m->ranks, &owner));
        OK(version == NO_VERSION
               ? sw_table_erase(m->shards[owner], &key, 1)
               : put_keys((known){m->shards[owner], DIM}, &key, 1, version, NULL));
    }
    fill_tensor(m->weights, (uint64_t)edition);
    m->edition = edition;
}

model open_model(sw_context *context, uint32_t ranks, int edition) {
    sw_optimizer adagrad = optimizer_of(SW_OPTIMIZER_ADAGRAD, 1);
    sw_table_options options = options_of(DIM, &adagrad);
    options.evict_filter_value = 1000000;
    model m = {.context = context, .ranks = ranks};
    for (uint32_t rank = 0; rank < ranks; rank++)
        m.shards[rank] = open_table(context, options);
    m.weights = open_tensor(context, WEIGHTS_BYTES, SW_ROLE_PARAMETER, 0);
    m.frozen = open_tensor(context, FROZEN_BYTES, SW_ROLE_PARAMETER, FROZEN_PATTERN);
    revise(&m, edition);
    return m;
}

model load_model(sw_context *context, const char *path, uint32_t ranks, int edition) {
    model m = {.context = context, .edition = edition, .ranks = ranks};
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    for (uint32_t rank = 0; rank < ranks; rank++)
        m.shards[rank] = load_named(checkpoint, TABLE, LOADING(.shard = rank, .shards = ranks));
    OK(sw_checkpoint_load_tensor(checkpoint, "weights", NULL, &m.weights));
    OK(sw_checkpoint_load_tensor(checkpoint, "frozen", NULL, &m.frozen));
    sw_checkpoint_close(checkpoint);
    return m;
}

void close_model(model m) {
    for (uint32_t rank = 0; rank < m.ranks; rank++)
        sw_table_close(m.shards[rank]);
    sw_tensor_close(m.weights);
    sw_tensor_close(m.frozen);
}

/* Saving */

static sw_saver *open_saver_of(const model *m, uint32_t rank, const char *bias) {
    sw_saver *saver = open_saver(m->context);
    OK(sw_saver_add_shard(saver, TABLE, m->shards[rank], rank, m->ranks));
    if (rank > 0)
        return saver;
    char metadata[16];
    (void)snprintf(metadata, sizeof metadata, "%d", m->edition);
    OK(sw_saver_set_metadata(saver, metadata));
    OK(sw_saver_add_tensor(saver, "weights", m->weights));
    OK(sw_saver_add_tensor(saver, "frozen", m->frozen));
    OK(sw_saver_add_array(saver, "bias", SW_UINT8, 1, &(uint64_t){BIAS_BYTES}, bias));
    return saver;
}

sw_status save_model(const model *m, const char *path, const sw_save_options *options) {
    char bias[BIAS_BYTES];
    make_pattern(BIAS_PATTERN + (uint64_t)m->edition, 0, sizeof bias, bias);
    sw_saver *savers[MOST_RANKS] = {NULL};
    const char *parts[MOST_RANKS] = {NULL};
    sw_status status = SW_OK;
    for (uint32_t rank = 0; rank < m->ranks && status == SW_OK; rank++) {
        savers[rank] = open_saver_of(m, rank, bias);
        status = m->ranks == 1 ? sw_saver_write(savers[rank], path, options)
                               : sw_saver_write_part(savers[rank], path, options, &parts[rank]);
    }
    if (status == SW_OK && m->ranks > 1)
        status = sw_checkpoint_commit(m->context, path, parts, m->ranks);
    for (uint32_t rank = 0; rank < m->ranks; rank++)
        sw_saver_close(savers[rank]);
    return status;
}

/* Reading */

static bool is_refusal(sw_status status) {
    if (status != SW_ERROR_CORRUPT)
        OK(status);
    return status != SW_OK;
}

static bool refuses_table(sw_checkpoint *checkpoint, int edition) {
    known t = {NULL, DIM};
    if (is_refusal(sw_checkpoint_load_table(checkpoint, TABLE, NULL, &t.table)))
        return true;
    int64_t *keys = keys_from(0, MOST_ROWS);
    int versions[MOST_ROWS];
    OK(read_versions(t, keys, MOST_ROWS, versions));
    for (size_t number = 0; number < MOST_ROWS; number++)
        assert_int_equal(versions[number], version_in(edition, number));
    assert_int_equal(table_stats(t.table).rows, FIRST_ROWS + edition);
    free(keys);
    sw_table_close(t.table);
    return false;
}

static bool refuses_array(sw_checkpoint *checkpoint, const char *name, size_t size, int pattern) {
    char bytes[FROZEN_BYTES];
    if (is_refusal(sw_checkpoint_read_array(checkpoint, name, NULL, bytes, size)))
        return true;
    if (!is_pattern((uint64_t)pattern, 0, size, bytes))
        fail_msg("'%s' has wrong values", name);
    return false;
}

reading read_model(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint = NULL;
    reading got = {.opened = sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint)};
    if (got.opened != SW_OK)
        return got;
    sw_checkpoint_info info = info_of(checkpoint);
    assert_int_equal(info.objects, 4);
    got.edition = info.metadata ? (int)strtol(info.metadata, NULL, 10) : NO_EDITION;
    assert_in_range(got.edition, 1, MOST_EDITIONS);
    got.refused += refuses_table(checkpoint, got.edition);
    got.refused += refuses_array(checkpoint, "weights", WEIGHTS_BYTES, got.edition);
    got.refused += refuses_array(checkpoint, "frozen", FROZEN_BYTES, FROZEN_PATTERN);
    got.refused += refuses_array(checkpoint, "bias", BIAS_BYTES, BIAS_PATTERN + got.edition);
    sw_checkpoint_close(checkpoint);
    return got;
}

int saved_edition(sw_context *context, const char *path) {
    reading got = read_model(context, path);
    if (got.opened == SW_ERROR_IO && sw_last_errno() == ENOENT)
        return NO_EDITION;
    OK(got.opened);
    OK(verify(context, path));
    assert_int_equal(got.refused, 0);
    return got.edition;
}
