/* Threads, each with its own stream, use the same tables through device and host buffers. */
#include <pthread.h>
#include <stdio.h>

#include "base/error.h"
#include "support/channels.h"
#include "support/known.h"

enum {
    TABLES = 2,
    THREADS = 4,
    DIM = 96,
    OWN_ROWS = 900, /* Each thread changes only its own, and reads all. */
    BATCH = 150,
    TURNS = SCALED(240),
};

typedef struct worker {
    pthread_t thread;
    size_t number;
    known *tables;
    channel through;
    rng random;
    int versions[TABLES][OWN_ROWS];
    char complaint[1024];
} worker;

static sw_status check_rows(const worker *self, size_t table, const int64_t *keys) {
    for (size_t i = 0; i < BATCH; i++) {
        size_t number = number_of(keys[i]);
        int version = version_of(keys[i], self->through.host + i * DIM, DIM);
        if (number / OWN_ROWS == self->number ? version != self->versions[table][number % OWN_ROWS]
                                              : version == NO_VERSION)
            return sw_fail(SW_ERROR_CORRUPT, "row %zu has version %d", number, version);
    }
    return SW_OK;
}

static sw_status read_any(worker *self, size_t table, bool on_device) {
    sw_table *from = self->tables[table].table;
    const channel *through = &self->through;
    int64_t keys[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        keys[i] = key_at(random_below(&self->random, (size_t)THREADS * OWN_ROWS));
    if (random_below(&self->random, 2))
        SW_TRY(sw_table_prefetch(from, keys, BATCH));
    bool insert = random_below(&self->random, 2);
    if (!on_device) {
        SW_TRY(sw_table_get(from, keys, BATCH, insert, through->host));
    } else {
        SW_TRY(sw_table_get_on_device(from, keys, BATCH, insert, through->stream, through->device));
        SW_TRY(bring_down(through, (size_t)BATCH * DIM));
    }
    return check_rows(self, table, keys);
}

static sw_status bump_own(worker *self, size_t table, bool on_device) {
    sw_table *into = self->tables[table].table;
    const channel *through = &self->through;
    int64_t keys[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        size_t own = random_below(&self->random, OWN_ROWS);
        keys[i] = key_at(self->number * OWN_ROWS + own);
        self->versions[table][own]++;
    }
    fill(through->host, (size_t)BATCH * DIM, -1);
    if (!on_device)
        return sw_table_apply_gradients(into, keys, BATCH, through->host, NULL);
    SW_TRY(send_up(through, (size_t)BATCH * DIM));
    return sw_table_apply_gradients_on_device(into, keys, BATCH, through->device, through->stream,
                                              NULL);
}

static sw_status take_turns(worker *self) {
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t table = random_below(&self->random, TABLES);
        uint64_t choice = random_below(&self->random, 20);
        bool on_device = random_below(&self->random, 4) > 0;
        uint64_t digest;
        SW_TRY(accelerator->ops->stream_wait(accelerator, self->through.stream));
        SW_TRY(choice == 0   ? sw_table_digest(self->tables[table].table, &digest)
               : choice < 10 ? read_any(self, table, on_device)
                             : bump_own(self, table, on_device));
    }
    return SW_OK;
}

static void *run_worker(void *argument) {
    worker *self = argument;
    if (take_turns(self) != SW_OK)
        (void)snprintf(self->complaint, sizeof self->complaint, "%s", sw_last_error());
    return NULL;
}

TEST(no_update_is_lost_and_no_row_is_torn) {
    setup where = with_device((setup){.host = 2 * MIB, .disk = 32 * MIB, .threads = 2}, MIB);
    sw_context *context = open_context_with(where);
    known tables[TABLES];
    for (size_t i = 0; i < TABLES; i++) {
        tables[i] = open_known(context, DIM);
        put_range(tables[i], 0, (size_t)THREADS * OWN_ROWS, 0);
    }
    worker *workers = NEW(worker, THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.number = i, .tables = tables, .random = {chosen_seed() * 9 + i}};
        OK(open_channel(&workers[i].through, 64 * KIB));
        assert_int_equal(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < THREADS; i++) {
        OK(close_channel(&workers[i].through));
        assert_string_equal(workers[i].complaint, "");
        int64_t *keys = keys_from(i * OWN_ROWS, OWN_ROWS);
        for (size_t table = 0; table < TABLES; table++) {
            int got[OWN_ROWS];
            OK(read_versions(tables[table], keys, OWN_ROWS, got));
            assert_memory_equal(got, workers[i].versions[table], sizeof got);
        }
        free(keys);
    }
    AT_LEAST(context_stats(context).bytes_read, MIB);
    AT_LEAST(context_stats(context).bytes_from_device, MIB);
    free(workers);
    for (size_t i = 0; i < TABLES; i++)
        sw_table_close(tables[i].table);
    close_context(context);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_update_is_lost_and_no_row_is_torn),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
