/* Reading and writing the elements of tensors, and the checks that operators share. */
#ifndef ASCEND_DOUBLE_ELEMENTS_H
#define ASCEND_DOUBLE_ELEMENTS_H

#include "base.h"

#define REQUIRE(condition)                                               \
    do {                                                                 \
        if (!(condition))                                                \
            return double_refuse(PARAM_INVALID, "expected " #condition); \
    } while (0)

/* Ends a first phase. The tensors begin with the output. */
#define PLAN(planned, ...)                                           \
    do {                                                             \
        const sw_acl_tensor *const tensors[] = {__VA_ARGS__};        \
        (planned).name = __func__;                                   \
        (planned).count = sizeof tensors / sizeof tensors[0];        \
        return double_prepare(&(planned), tensors, bytes, executor); \
    } while (0)

bool is_known_type(int dtype);
bool is_index_list(const view *of);
bool have_one_shape(const view *a, const view *b);
bool broadcasts_to(const view *from, const view *to);

/* The elements, broadcast to the shape of `like`, in an array that the caller frees. */
number *load(const view *from, const view *like);
/* Rounds to nearest. Frees `values`. */
void store(number *values, const view *to);

#endif
