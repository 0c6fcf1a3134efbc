/* What train learns, against a factorization machine written out pair by pair in double precision.
 */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "shell.h"

enum {
    COLUMNS = 4,
    VALUES = 12, /* The last occurs only in the test rows. */
    TRAINING_ROWS = 410,
    ROWS = TRAINING_ROWS + 200,
    BATCH = 32,
    EPOCHS = 3,
    MOST_DIM = 21,
    WEIGHT_SCALE = 3,
    SEED = 5,
};

static struct {
    bool label;
    unsigned value[COLUMNS];
} rows[ROWS];

typedef struct parameter {
    double value, gradient, squares;
} parameter;

typedef struct reference {
    size_t dim;
    parameter bias;
    parameter weights[COLUMNS][VALUES][1 + MOST_DIM];
    double scores[ROWS];
} reference;

/* The label depends on a pair of columns, so the factors have something to learn. */
static void write_rows(const char *path, size_t first, size_t end, unsigned values) {
    static uint64_t state = 1;
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (size_t i = first; i < end; i++) {
        unsigned *value = rows[i].value;
        for (size_t column = 0; column < COLUMNS; column++) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            value[column] = (unsigned)(state >> 33) % values;
        }
        rows[i].label = value[0] % 2 == value[1] % 2 || value[2] == 0;
        fprintf(file, "%d,v%u,v%u,v%u,v%u\n", rows[i].label, value[0], value[1], value[2],
                value[3]);
    }
    assert_int_equal(fclose(file), 0);
}

static int write_logs(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_rows("train.csv", 0, TRAINING_ROWS, VALUES - 1);
    write_rows("test.csv", TRAINING_ROWS, ROWS, VALUES);
    return 0;
}

/* Keys are made as the manual says, and their first values come from the library. */
static void start_reference(reference *model, size_t dim) {
    *model = (reference){.dim = dim};
    sw_context *context;
    sw_table *table;
    sw_table_options options;
    assert_int_equal(sw_table_options_init(&options, sizeof options, 1 + dim), SW_OK);
    options.seed = SEED;
    options.default_std = 0.005;
    assert_int_equal(sw_context_create(NULL, &context), SW_OK);
    assert_int_equal(sw_table_create(context, &options, &table), SW_OK);
    for (uint64_t column = 0; column < COLUMNS; column++) {
        for (unsigned value = 0; value < VALUES - 1; value++) {
            char text[16];
            uint64_t hash = (uint64_t)sw_hash_key(text, (size_t)sprintf(text, "v%u", value));
            int64_t key = (int64_t)(hash + column * 0x9E3779B97F4A7C15U);
            float first[1 + MOST_DIM];
            assert_int_equal(sw_table_get(table, &key, 1, true, first), SW_OK);
            first[0] = dim > 0 ? WEIGHT_SCALE * first[0] : 0;
            for (size_t k = 0; k <= dim; k++)
                model->weights[column][value][k].value = first[k];
        }
    }
    sw_table_close(table);
    sw_context_close(context);
}

/* Returns the row's logit, and adds `error` times its derivatives to the gradients. */
static double visit(reference *model, size_t row, double error) {
    double score = model->bias.value;
    model->bias.gradient += error;
    for (size_t i = 0; i < COLUMNS; i++) {
        parameter *a = model->weights[i][rows[row].value[i]];
        score += a[0].value;
        a[0].gradient += error;
        for (size_t j = 0; j < i; j++) {
            parameter *b = model->weights[j][rows[row].value[j]];
            for (size_t k = 1; k <= model->dim; k++) {
                score += a[k].value * b[k].value;
                a[k].gradient += error * b[k].value;
                b[k].gradient += error * a[k].value;
            }
        }
    }
    return score;
}

static void adagrad(parameter *weight, double lr) {
    weight->squares += weight->gradient * weight->gradient;
    weight->value -= lr * weight->gradient / sqrt(1 + weight->squares);
    weight->gradient = 0;
}

static void step(reference *model, double lr) {
    adagrad(&model->bias, 0.1);
    for (size_t column = 0; column < COLUMNS; column++)
        for (size_t value = 0; value < VALUES; value++)
            for (size_t k = 0; k <= model->dim; k++)
                adagrad(&model->weights[column][value][k], k == 0 ? WEIGHT_SCALE * lr : lr);
}

static void train_reference(reference *model, double lr) {
    for (size_t epoch = 0; epoch < EPOCHS; epoch++) {
        for (size_t row = 0; row < TRAINING_ROWS; row++) {
            double score = visit(model, row, 0);
            if (epoch == 0)
                model->scores[row] = score;
            visit(model, row, 1 / (1 + exp(-score)) - rows[row].label);
            if ((row + 1) % BATCH == 0 || row + 1 == TRAINING_ROWS)
                step(model, lr);
        }
    }
    for (size_t row = TRAINING_ROWS; row < ROWS; row++)
        model->scores[row] = visit(model, row, 0);
}

static void assert_quality(const double *scores, size_t first, size_t end, const char *auc_field,
                           const char *loss_field) {
    double loss = 0;
    double pairs = 0;
    double ordered = 0;
    for (size_t i = first; i < end; i++) {
        loss += log1p(exp(rows[i].label ? -scores[i] : scores[i]));
        for (size_t j = first; j < end; j++) {
            if (!rows[i].label || rows[j].label)
                continue;
            pairs++;
            ordered += scores[i] == scores[j] ? 0.5 : scores[i] > scores[j];
        }
    }
    assert_near(number_field(loss_field), loss / (double)(end - first), 1e-5);
    assert_near(number_field(auc_field), ordered / pairs, 3e-4);
}

TEST(scores_match_the_reference) {
    static const size_t dims[] = {0, 3, 4, 8, 15, MOST_DIM};
    static reference model;
    for (size_t i = 0; i < COUNT_OF(dims); i++) {
        start_reference(&model, dims[i]);
        train_reference(&model, 0.3);
        run(0,
            "stepwell train train.csv --test test.csv --json --lr 0.3 --dim %zu --batch %d"
            " --epochs %d --seed %d",
            dims[i], BATCH, EPOCHS, SEED);
        assert_quality(model.scores, 0, TRAINING_ROWS, "auc", "log_loss");
        assert_quality(model.scores, TRAINING_ROWS, ROWS, "test_auc", "test_log_loss");
        assert_int_equal(number_field("keys"), COLUMNS * (VALUES - 1));
    }
}

TEST(testing_leaves_the_table_as_it_was) {
    char digest[32];
    run(0, "stepwell train train.csv --json");
    snprintf(digest, sizeof digest, "%s", text_field("digest"));
    run(0, "stepwell train train.csv --json --test test.csv");
    assert_string_equal(text_field("digest"), digest);
}

TEST(numbers_above_two_share_a_key_with_their_bucket) {
    bool seen[64] = {false};
    int keys = 6; /* -3 to 2. */
    for (int x = 3; x <= 2000; x++) {
        int bucket = (int)floor(pow(log(x), 2));
        keys += !seen[bucket];
        seen[bucket] = true;
    }
    run(0, "seq -3 2000 | sed s/^/1,/ | stepwell train - --json --numeric 2");
    assert_int_equal(number_field("keys"), keys);
}

TEST(every_occurrence_counts_towards_admission) {
    run(0, "for id in b a a c b a; do echo 1,$id; done > few.csv");
    for (int threshold = 1; threshold <= 4; threshold++) {
        run(0, "stepwell train few.csv --json --permit-filter-value %d", threshold);
        assert_int_equal(number_field("keys"), 4 - threshold);
    }
}

/* The last sweep follows batch 100, and keeps the rows that batches 90 to 100 wrote. */
TEST(rows_expire_after_batches_without_their_key) {
    run(0, "seq 100 | sed s/^/1,/ | stepwell train - --json --batch 1 --evict-filter-value 10");
    assert_int_equal(number_field("keys"), 11);
}

TEST(every_optimizer_learns_a_sample_at_its_default_rate) {
    static const char *const names[] = {"adagrad", "rowwise_adagrad", "adam", "ftrl", "sgd"};
    run(0, "stepwell sample --rows 20000 > a.csv; stepwell sample --rows 4000 --seed 1 > b.csv");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        run(0, "stepwell train a.csv --test b.csv --json --optimizer %s", names[i]);
        assert_true(number_field("test_auc") > 0.62);
    }
}

TEST(divergence_is_a_failure) {
    assert_refused(1, "stepwell train train.csv --optimizer sgd --lr 1e6 --batch 8", "lower --lr");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scores_match_the_reference),
        cmocka_unit_test(testing_leaves_the_table_as_it_was),
        cmocka_unit_test(numbers_above_two_share_a_key_with_their_bucket),
        cmocka_unit_test(every_occurrence_counts_towards_admission),
        cmocka_unit_test(rows_expire_after_batches_without_their_key),
        cmocka_unit_test(every_optimizer_learns_a_sample_at_its_default_rate),
        cmocka_unit_test(divergence_is_a_failure),
    };
    return cmocka_run_group_tests(tests, write_logs, leave_scratch_folder);
}
