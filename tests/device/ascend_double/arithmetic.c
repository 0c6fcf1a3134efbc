/* The operators that work element by element. Real ones also promote types, which these refuse. */
#include <math.h>
#include <stdlib.h>

#include "elements.h"

typedef const sw_acl_tensor *input;
typedef const sw_acl_scalar *scalar;

typedef enum formula {
    ADD,
    MULTIPLY,
    /* Of floats only. */
    DIVIDE,
    POWER,
    ROOT,
    CLAMP,
    /* Likewise, and giving bool. */
    EQUAL,
    UNEQUAL,
    LESS,
    /* Of integers only. */
    AND,
    XOR,
    SHIFT,
} formula;

/* `c` is a sum's factor, or the upper bound. */
static number apply_to_reals(formula which, float a, float b, float c) {
    switch (which) {
    case ADD:
        return (number){.real = a + c * b};
    case MULTIPLY:
        return (number){.real = a * b};
    case DIVIDE:
        return (number){.real = a / b};
    case POWER:
        return (number){.real = powf(a, b)};
    case ROOT:
        return (number){.real = sqrtf(a)};
    case CLAMP:
        return (number){.real = isnan(a) ? a : fminf(fmaxf(a, b), c)};
    case EQUAL:
        return (number){.whole = a == b};
    case UNEQUAL:
        return (number){.whole = a != b};
    default:
        return (number){.whole = a < b};
    }
}

static int64_t apply_to_integers(formula which, int64_t a, int64_t b, int64_t c) {
    switch (which) {
    case ADD:
        return (int64_t)((uint64_t)a + (uint64_t)c * (uint64_t)b);
    case MULTIPLY:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case AND:
        return a & b;
    case XOR:
        return a ^ b;
    default:
        return a >> b;
    }
}

static void compute(const operation *self) {
    const view *out = &self->operands[0];
    number *a = load(&self->operands[1], out);
    number *tensor = self->count > 2 ? load(&self->operands[2], out) : NULL;
    number c = self->scalars[1];
    bool floating = is_floating(self->operands[1].dtype);
    for (int64_t i = count_elements(out); i-- > 0;) {
        number b = tensor ? tensor[i] : self->scalars[0];
        if (floating)
            a[i] = apply_to_reals(self->code, a[i].real, b.real, c.real);
        else
            a[i].whole = apply_to_integers(self->code, a[i].whole, b.whole, c.whole);
    }
    free(tensor);
    store(a, out);
}

/* A formula's operands; those that it lacks are NULL. */
typedef struct operands {
    input a;
    input b;
    scalar b_scalar;
    scalar c;
    input out;
} operands;

static outcome plan(const char *name, formula which, operands given, uint64_t *bytes,
                    sw_acl_executor **executor) {
    operation planned = {.name = name, .compute = compute, .code = which, .count = given.b ? 3 : 2};
    const view *a = double_view(given.a);
    const view *b = given.b ? double_view(given.b) : a;
    const view *out = double_view(given.out);
    bool is_integer = a->dtype == SW_ACL_INT32 || a->dtype == SW_ACL_INT64;
    REQUIRE(is_integer ? which <= MULTIPLY || which >= AND : is_floating(a->dtype) && which < AND);
    REQUIRE(b->dtype == a->dtype);
    REQUIRE(out->dtype == (which >= EQUAL && which <= LESS ? SW_ACL_BOOL : a->dtype));
    REQUIRE(broadcasts_to(a, out) && broadcasts_to(b, out));
    REQUIRE(given.b || have_one_shape(a, out));
    REQUIRE(!given.b_scalar || double_scalar(given.b_scalar, a->dtype, &planned.scalars[0]));
    REQUIRE(!given.c || double_scalar(given.c, a->dtype, &planned.scalars[1]));
    return double_prepare(&planned, (input[]){given.out, given.a, given.b}, bytes, executor);
}

#define RETURN_PLAN(which, ...) \
    return plan(__func__, which, (operands){__VA_ARGS__}, bytes, executor)

#define OF_TENSORS(name, which)                         \
    OPERATOR(name, input a, input b, input out) {       \
        RETURN_PLAN(which, .a = a, .b = b, .out = out); \
    }

#define WITH_SCALAR(name, which)                               \
    OPERATOR(name, input a, scalar b, input out) {             \
        RETURN_PLAN(which, .a = a, .b_scalar = b, .out = out); \
    }

OF_TENSORS(aclnnMul, MULTIPLY)
OF_TENSORS(aclnnDiv, DIVIDE)
OF_TENSORS(aclnnNeTensor, UNEQUAL)
OF_TENSORS(aclnnBitwiseXorTensor, XOR)
OF_TENSORS(aclnnRightShift, SHIFT)
WITH_SCALAR(aclnnMuls, MULTIPLY)
WITH_SCALAR(aclnnPowTensorScalar, POWER)
WITH_SCALAR(aclnnEqScalar, EQUAL)
WITH_SCALAR(aclnnLtScalar, LESS)
WITH_SCALAR(aclnnBitwiseAndScalar, AND)

OPERATOR(aclnnAdd, input a, input b, scalar alpha, input out) {
    RETURN_PLAN(ADD, .a = a, .b = b, .c = alpha, .out = out);
}

OPERATOR(aclnnAdds, input a, scalar b, scalar alpha, input out) {
    RETURN_PLAN(ADD, .a = a, .b_scalar = b, .c = alpha, .out = out);
}

OPERATOR(aclnnSqrt, input a, input out) {
    RETURN_PLAN(ROOT, .a = a, .out = out);
}

OPERATOR(aclnnClamp, input a, scalar least, scalar most, input out) {
    RETURN_PLAN(CLAMP, .a = a, .b_scalar = least, .c = most, .out = out);
}

static void copy(const operation *self) {
    const view *to = &self->operands[0];
    const view *from = &self->operands[1];
    number *values = load(from, to);
    if (is_floating(to->dtype) && !is_floating(from->dtype))
        for (int64_t i = count_elements(to); i-- > 0;)
            values[i].real = (float)values[i].whole;
    store(values, to);
}

OPERATOR(aclnnInplaceCopy, input self, input source) {
    const view *to = double_view(self);
    const view *from = double_view(source);
    REQUIRE(is_known_type(to->dtype) && is_known_type(from->dtype));
    REQUIRE(is_floating(to->dtype) || !is_floating(from->dtype));
    REQUIRE(broadcasts_to(from, to));
    operation planned = {.compute = copy};
    PLAN(planned, self, source);
}

static void fill(const operation *self) {
    const view *to = &self->operands[0];
    number *values = load(to, to);
    number *mask = self->count > 1 ? load(&self->operands[1], to) : NULL;
    for (int64_t i = count_elements(to); i-- > 0;)
        if (!mask || mask[i].whole)
            values[i] = self->scalars[0];
    free(mask);
    store(values, to);
}

OPERATOR(aclnnInplaceFillScalar, input self, scalar value) {
    operation planned = {.compute = fill};
    REQUIRE(is_known_type(double_view(self)->dtype));
    REQUIRE(double_scalar(value, double_view(self)->dtype, &planned.scalars[0]));
    PLAN(planned, self);
}

OPERATOR(aclnnInplaceMaskedFillScalar, input self, input mask, scalar value) {
    operation planned = {.compute = fill};
    const view *to = double_view(self);
    REQUIRE(is_known_type(to->dtype) && double_view(mask)->dtype == SW_ACL_BOOL);
    REQUIRE(broadcasts_to(double_view(mask), to));
    REQUIRE(double_scalar(value, to->dtype, &planned.scalars[0]));
    PLAN(planned, self, mask);
}
