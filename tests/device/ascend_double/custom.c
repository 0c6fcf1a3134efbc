/* A vendor's libcust_opapi.so. Its operators write MARK, to show whose they are. */
#include <string.h>

#include "base.h"

typedef const sw_acl_tensor *input;

static void write_result(const operation *self) {
    memcpy(self->operands[0].data, &self->scalars[0].real, sizeof(float));
}

static outcome plan(const char *name, input out, double result, uint64_t *bytes,
                    sw_acl_executor **executor) {
    operation planned = {.name = name, .compute = write_result, .count = 1};
    planned.scalars[0].real = (float)result;
    return double_prepare(&planned, &out, bytes, executor);
}

OPERATOR(aclnnMark, input out) {
    return plan(__func__, out, MARK, bytes, executor);
}

#ifdef SHADOWS
OPERATOR(aclnnSqrt, input self, input out) {
    (void)self;
    return plan(__func__, out, MARK, bytes, executor);
}
#endif

/* Takes every kind of argument, and more than registers hold. Each gives a digit of the result. */
OPERATOR(aclnnDigits, const sw_acl_tensor_list *list, const sw_acl_int_array *integers,
         const sw_acl_float_array *reals, const sw_acl_bool_array *flags, double wide, float narrow,
         const char *text, int dtype, int8_t small, int64_t large, input out) {
    size_t tensors;
    size_t count;
    const input *listed = double_items(list, &tensors);
    double digits[] = {
        double_view(listed[tensors - 1])->rank,
        (double)((const int64_t *)double_items(integers, &count))[1],
        ((const float *)double_items(reals, &count))[1] +
            ((const bool *)double_items(flags, &count))[1],
        wide + narrow,
        (double)strlen(text) + dtype,
        -small,
        (double)(large >> 40),
    };
    double result = 0;
    for (size_t i = 0; i < sizeof digits / sizeof digits[0]; i++)
        result = 10 * result + digits[i];
    return plan(__func__, out, result, bytes, executor);
}
