/* The optimizers that a table can fuse with its rows. Their state is float32. */
#ifndef STEPWELL_OPTIMIZER_H
#define STEPWELL_OPTIMIZER_H

#include <stdbool.h>
#include <stddef.h>

#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sw_optimizer_kind {
    SW_OPTIMIZER_NONE = 0,
    SW_OPTIMIZER_SGD = 1,             /* As torch.optim.SGD without momentum. No state. */
    SW_OPTIMIZER_ADAGRAD = 2,         /* As torch.optim.Adagrad. One float an element. */
    SW_OPTIMIZER_ROWWISE_ADAGRAD = 3, /* As FBGEMM's exact row-wise Adagrad. One float a row. */
    SW_OPTIMIZER_ADAM = 4,            /* As torch.optim.SparseAdam. Two floats an element. */
    SW_OPTIMIZER_FTRL = 5,            /* As keras.optimizers.Ftrl. Two floats an element. */
} sw_optimizer_kind;

/* Start from sw_optimizer_init. The names and defaults are those of the optimizer that each kind
 * follows. A kind ignores the fields that do not name it. */
typedef struct sw_optimizer {
    size_t size;
    sw_optimizer_kind kind;
    bool maximize;                     /* All: climb the gradient. false. */
    double lr;                         /* Both Adagrads 0.01; the others 0.001. */
    double eps;                        /* Adagrad 1e-10; row-wise Adagrad and Adam 1e-8. */
    double initial_accumulator_value;  /* Both Adagrads 0; FTRL 0.1. */
    double lr_decay;                   /* Adagrad 0. */
    double beta1;                      /* Adam 0.9. */
    double beta2;                      /* Adam 0.999. */
    double learning_rate_power;        /* FTRL -0.5; at most 0. */
    double l1_regularization_strength; /* FTRL 0. */
    double l2_regularization_strength; /* FTRL 0. */
    double l2_shrinkage_regularization_strength; /* FTRL 0. */
    double beta;                                 /* FTRL 0. */
} sw_optimizer;

/* Fills `optimizer` with the defaults of `kind`. `size` is sizeof(sw_optimizer). */
SW_API sw_status sw_optimizer_init(sw_optimizer *optimizer, size_t size, sw_optimizer_kind kind);

#ifdef __cplusplus
}
#endif

#endif
