/* A parameter of AdamW's, with tensors of its own and seeded values. */
#ifndef TESTS_TENSOR_TRAINEE_H
#define TESTS_TENSOR_TRAINEE_H

#include "patterns.h"

/* Its values and gradient are random, from `seed`. It is ready for its first step. */
sw_adamw_parameter open_trainee(sw_context *context, size_t count, sw_dtype values,
                                sw_dtype gradient, uint64_t seed);
void close_trainee(const sw_adamw_parameter *trainee);

/* One update of each, which leaves them ready for the next. */
void step_trainees(sw_context *context, sw_adamw_parameter *trainees, size_t count);

/* A hash of the bits of all that an update changes. */
uint64_t trainee_digest(const sw_adamw_parameter *trainee);

/* A whole tensor of a floating type. Setting rounds to nearest; the caller frees what it gets. */
void set_floats(sw_tensor *tensor, const float *values);
void set_random_floats(sw_tensor *tensor, uint64_t seed);
float *get_floats(sw_tensor *tensor);

#endif
