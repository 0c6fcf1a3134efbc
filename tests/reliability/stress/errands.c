/* The moves that change no row and no tensor. */
#include <stdio.h>

#include <stepwell/device.h>

#include "moves.h"
#include "tensor/support/patterns.h"

#define FILE_STRIPE (200 * KIB + 123)

void ask_a_table(actor *a) {
    shared_table *s = draw_table(a);
    sw_table *table = s->t.table;
    sw_table_stats stats = table_stats(table);
    assert_int_equal(stats.device_rows + stats.host_rows + stats.disk_rows, stats.rows);
    AT_MOST(stats.rows + stats.pending_keys + stats.erased_keys, s->keys);

    sw_table_options options = {.size = sizeof options};
    OK(sw_table_get_options(table, &options));
    assert_int_equal(dim_of(&options), s->t.dim);
    char text[256];
    OK(sw_table_describe(table, text, sizeof text, NULL));
    assert_non_null(strstr(text, "optimizer=sgd"));
    OK(sw_table_is_dirty(table, &(bool){false}));

    double lr = 0;
    uint64_t expired = 1;
    OK(sw_table_get_lr(table, &lr));
    assert_true(lr == 1);
    OK(sw_table_set_lr(table, lr));
    OK(sw_table_evict(table, &expired));
    assert_int_equal(expired, 0);
}

void ask_the_context(actor *a) {
    sw_context_stats stats = context_stats(a->world->context);
    AT_MOST(stats.host_peak_bytes, stats.host_budget_bytes);
    AT_MOST(stats.disk_peak_bytes, stats.disk_budget_bytes);
    AT_MOST(stats.device_peak_bytes, stats.device_budget_bytes);
    const char *budget;
    OK(sw_context_get_setting(a->world->context, "offload_cpu_size", &budget));
    assert_int_equal(strtoull(budget, NULL, 10), a->world->scene.where.host);
}

/* Its value is known only between rounds. Here it checks each record on disk. */
void digest_rows(actor *a) {
    (void)digest_of(draw_table(a)->t.table);
}

void hold_bytes(actor *a) {
    const setup *where = &a->world->scene.where;
    sw_table *table = draw_table(a)->t.table;
    bool on_device = where->device && draw(a, 2);
    uint64_t bytes =
        draw(a, 2) ? 0 : draw_size(a, (on_device ? where->device_bytes : where->host) / 8);
    TRY(a, (on_device ? sw_table_hold_device_bytes : sw_table_hold_bytes)(table, bytes));
    assert_false(REFUSED(a) && bytes == 0);
}

void end_step(actor *a) {
    OK(sw_context_step(a->world->context));
}

/* The actors' parts of the common file share pages. */
void swap_a_file(actor *a) {
    bool is_own = draw(a, 2);
    char path[64];
    (void)snprintf(path, sizeof path, "%s/file-%zu", a->world->scratch.path,
                   is_own ? a->number : MOST_ACTORS);
    uint64_t offset = a->number * FILE_STRIPE;
    size_t size = draw_size(a, FILE_STRIPE);
    uint64_t pattern = 1 + draw(a, UINT32_MAX);
    char *bytes = allocate(2 * size);
    make_pattern(pattern, offset, size, bytes);

    sw_io *io;
    sw_io_token token;
    OK(sw_io_create(a->world->context, &io));
    if (is_own) {
        OK(sw_io_create_file(io, path));
        OK(sw_io_write(io, path, bytes, size, offset));
        OK(sw_io_read_async(io, path, bytes + size, size, offset, &token));
        OK(sw_io_poll(io, token, &(bool){false}));
        OK(sw_io_wait(io, token));
        OK(sw_io_delete_file(io, path));
    } else {
        OK(sw_io_write_async(io, path, bytes, size, offset, &token));
        OK(sw_io_read(io, path, bytes + size, size, offset));
        OK(sw_io_wait_all(io));
    }
    sw_io_stats stats = {.size = sizeof stats};
    OK(sw_io_get_stats(io, &stats));
    assert_int_equal(stats.direct_bytes + stats.copied_bytes + stats.cached_bytes, 2 * size);
    sw_io_close(io);
    assert_true(is_pattern(pattern, offset, size, bytes + size));
    free(bytes);
}
