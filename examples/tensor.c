/* Trains weights that, with their gradients and AdamW's state, are four times the memory budget.
 *
 *     cc tensor.c $(pkg-config --cflags --libs stepwell) -o tensor */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <stepwell/stepwell.h>

enum {
    LAYERS = 8,
    WIDTH = 512,
    STEPS = 3
};

static void check(sw_status status) {
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(EXIT_FAILURE);
    }
}

static sw_context *open_context(void) {
    sw_settings *settings;
    check(sw_settings_create(&settings));
    check(sw_settings_set(settings, "offload_cpu_size", "8MB"));
    sw_context *context;
    check(sw_context_create(settings, &context));
    sw_settings_close(settings);
    return context;
}

static sw_tensor *open_matrix(sw_context *context, sw_role role) {
    const uint64_t shape[] = {WIDTH, WIDTH};
    sw_tensor_options options = {.size = sizeof options, .role = role};
    sw_tensor *tensor;
    check(sw_tensor_create(context, SW_FLOAT32, 2, shape, &options, &tensor));
    return tensor;
}

/* Its weights, their gradient and AdamW's two moments, all zeros. */
static sw_adamw_parameter open_layer(sw_context *context, const sw_adamw_group *group) {
    return (sw_adamw_parameter){
        .size = sizeof(sw_adamw_parameter),
        .group = group,
        .values = open_matrix(context, SW_ROLE_PARAMETER),
        .gradient = open_matrix(context, SW_ROLE_GRADIENT),
        .exp_avg = open_matrix(context, SW_ROLE_OPTIMIZER_STATE),
        .exp_avg_sq = open_matrix(context, SW_ROLE_OPTIMIZER_STATE),
    };
}

static void close_layer(const sw_adamw_parameter *layer) {
    sw_tensor_close(layer->values);
    sw_tensor_close(layer->gradient);
    sw_tensor_close(layer->exp_avg);
    sw_tensor_close(layer->exp_avg_sq);
}

/* The gradient of each weight's distance from 1. Only this layer has to be in memory. */
static void backward(const sw_adamw_parameter *layer) {
    const size_t bytes = sizeof(float[WIDTH][WIDTH]);
    void *weights;
    void *gradients;
    check(sw_tensor_acquire(layer->values, 0, bytes, SW_ACCESS_READ, &weights));
    check(sw_tensor_acquire(layer->gradient, 0, bytes, SW_ACCESS_OVERWRITE, &gradients));
    for (int i = 0; i < WIDTH * WIDTH; i++)
        ((float *)gradients)[i] = ((float *)weights)[i] < 1 ? -1 : 1;
    check(sw_tensor_release(layer->values, 0, bytes));
    check(sw_tensor_release(layer->gradient, 0, bytes));
}

static void train(sw_context *context, sw_adamw_parameter *layers) {
    for (int step = 1; step <= STEPS; step++) {
        for (int i = 0; i < LAYERS; i++) {
            backward(&layers[i]);
            layers[i].step = step;
        }
        check(sw_adamw_step(context, layers, LAYERS));
        float first;
        check(sw_tensor_read(layers[0].values, 0, sizeof first, &first));
        printf("step %d: weight %.2f\n", step, first);
        check(sw_context_step(context)); /* From here on, the moves are planned. */
    }
}

int main(void) {
    sw_context *context = open_context();
    sw_adamw_group group;
    check(sw_adamw_group_init(&group, sizeof group));
    group.lr = 0.1;
    group.weight_decay = 0;
    sw_adamw_parameter layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = open_layer(context, &group);
    train(context, layers);

    sw_context_stats stats = {.size = sizeof stats};
    check(sw_context_get_stats(context, &stats));
    printf("%" PRIu64 " MiB of tensors in %" PRIu64 " MiB of memory\n", stats.tensor_bytes >> 20,
           stats.host_budget_bytes >> 20);
    for (int i = 0; i < LAYERS; i++)
        close_layer(&layers[i]);
    sw_context_close(context);
    return EXIT_SUCCESS;
}
