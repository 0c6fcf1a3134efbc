/* Trains a table that is larger than its memory budget: every row learns to be all ones.
 *
 *     cc table.c $(pkg-config --cflags --libs stepwell) -o table */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <stepwell/stepwell.h>

enum {
    DIM = 64,
    BATCH = 1000,
    KEYS = 100000,
    EPOCHS = 3
};

static void check(sw_status status) {
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The library prints nothing, so without this its warnings would go unseen. */
static void print_warning(void *user, sw_log_level level, const char *message) {
    if (level == SW_LOG_WARNING)
        fprintf(user, "warning: %s\n", message);
}

static sw_context *open_context(void) {
    sw_settings *settings;
    check(sw_settings_create(&settings));
    check(sw_settings_set(settings, "offload_cpu_size", "16MB"));
    check(sw_settings_set_logger(settings, print_warning, stderr));
    sw_context *context;
    check(sw_context_create(settings, &context));
    sw_settings_close(settings);
    return context;
}

static sw_table *open_table(sw_context *context) {
    sw_optimizer adagrad;
    check(sw_optimizer_init(&adagrad, sizeof adagrad, SW_OPTIMIZER_ADAGRAD));
    adagrad.lr = 0.5;
    sw_table_options options;
    check(sw_table_options_init(&options, sizeof options, DIM));
    options.optimizer = &adagrad;
    sw_table *table;
    check(sw_table_create(context, &options, &table));
    return table;
}

/* Returns the mean squared error before the update. */
static double train_epoch(sw_table *table) {
    static int64_t keys[BATCH];
    static float values[BATCH * DIM];
    double loss = 0;
    for (int64_t first = 0; first < KEYS; first += BATCH) {
        for (int i = 0; i < BATCH; i++)
            keys[i] = first + i;
        check(sw_table_get(table, keys, BATCH, true, values));
        for (int i = 0; i < BATCH * DIM; i++) {
            values[i] -= 1; /* The gradient of half the squared error. */
            loss += values[i] * values[i];
        }
        check(sw_table_apply_gradients(table, keys, BATCH, values, NULL));
    }
    return loss / KEYS / DIM;
}

int main(void) {
    sw_context *context = open_context();
    sw_table *table = open_table(context);
    for (int epoch = 1; epoch <= EPOCHS; epoch++)
        printf("epoch %d: loss %.2f\n", epoch, train_epoch(table));

    sw_table_stats stats = {.size = sizeof stats};
    check(sw_table_get_stats(table, &stats));
    printf("%" PRIu64 " rows, %" PRIu64 " of them on disk\n", stats.rows, stats.disk_rows);
    sw_table_close(table);
    sw_context_close(context);
    return EXIT_SUCCESS;
}
