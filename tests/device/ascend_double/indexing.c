/* The operators that work on indexes and rows, along the first axis of a matrix. */
#include <stdlib.h>
#include <string.h>

#include "elements.h"

typedef const sw_acl_tensor *input;
typedef const sw_acl_scalar *scalar;

/* A real device would touch other memory, or fault. */
static view row_of(const view *matrix, int64_t row) {
    if (row < 0 || row >= matrix->shape[0])
        double_die("an index is out of range");
    return (view){matrix->data + row * matrix->strides[0] * (int64_t)element_bytes(matrix->dtype),
                  matrix->dtype,
                  1,
                  {matrix->shape[1]},
                  {matrix->strides[1]}};
}

static void copy_row(view from, view to) {
    memcpy(to.data, from.data, (size_t)to.shape[0] * element_bytes(to.dtype));
}

/* `rows` has one row of `matrix` for each index. */
static outcome check_rows(input matrix, int64_t axis, input indexes, input rows) {
    const view *all = double_view(matrix);
    const view *some = double_view(rows);
    REQUIRE(axis == 0 && all->rank == 2 && some->rank == 2);
    REQUIRE(all->strides[1] == 1 && some->strides[1] == 1);
    REQUIRE(is_known_type(all->dtype) && some->dtype == all->dtype);
    REQUIRE(is_index_list(double_view(indexes)));
    REQUIRE(some->shape[0] == double_view(indexes)->shape[0] && some->shape[1] == all->shape[1]);
    return 0;
}

/* For all three, the operands are the output, the indexes and the source. */

static void select_rows(const operation *self) {
    const view *operands = self->operands;
    number *indexes = load(&operands[1], &operands[1]);
    for (int64_t i = 0; i < operands[1].shape[0]; i++)
        copy_row(row_of(&operands[2], indexes[i].whole), row_of(&operands[0], i));
    free(indexes);
}

static void copy_rows(const operation *self) {
    const view *operands = self->operands;
    number *indexes = load(&operands[1], &operands[1]);
    for (int64_t i = operands[1].shape[0]; i-- > 0;)
        copy_row(row_of(&operands[2], i), row_of(&operands[0], indexes[i].whole));
    free(indexes);
}

static void add_rows(const operation *self) {
    const view *operands = self->operands;
    number *indexes = load(&operands[1], &operands[1]);
    number *sums = load(&operands[0], &operands[0]);
    number *terms = load(&operands[2], &operands[2]);
    int64_t columns = operands[0].shape[1];
    for (int64_t i = operands[1].shape[0]; i-- > 0;) {
        (void)row_of(&operands[0], indexes[i].whole);
        for (int64_t column = 0; column < columns; column++)
            sums[indexes[i].whole * columns + column].real +=
                self->scalars[0].real * terms[i * columns + column].real;
    }
    store(sums, &operands[0]);
    free(terms);
    free(indexes);
}

OPERATOR(aclnnIndexSelect, input self, int64_t axis, input indexes, input out) {
    outcome refusal = check_rows(self, axis, indexes, out);
    if (refusal)
        return refusal;
    operation planned = {.compute = select_rows};
    PLAN(planned, out, indexes, self);
}

OPERATOR(aclnnInplaceIndexCopy, input self, int64_t axis, input indexes, input source) {
    outcome refusal = check_rows(self, axis, indexes, source);
    if (refusal)
        return refusal;
    operation planned = {.compute = copy_rows};
    PLAN(planned, self, indexes, source);
}

/* The real one adds into `self` whatever `out` is, so any other `out` is a mistake. */
OPERATOR(aclnnIndexAdd, input self, int64_t axis, input indexes, input source, scalar alpha,
         input out) {
    outcome refusal = check_rows(self, axis, indexes, source);
    if (refusal)
        return refusal;
    operation planned = {.compute = add_rows};
    REQUIRE(memcmp(double_view(self), double_view(out), sizeof(view)) == 0);
    REQUIRE(double_view(self)->dtype == SW_ACL_FLOAT);
    REQUIRE(double_scalar(alpha, SW_ACL_FLOAT, &planned.scalars[0]));
    PLAN(planned, out, indexes, source);
}

static void count_up(const operation *self) {
    const view *out = &self->operands[0];
    number *values = load(out, out);
    for (int64_t i = 0; i < out->shape[0]; i++)
        values[i].whole = self->scalars[0].whole + i;
    store(values, out);
}

OPERATOR(aclnnArange, scalar start, scalar end, scalar step, input out) {
    operation planned = {.compute = count_up};
    number last;
    number stride;
    REQUIRE(is_index_list(double_view(out)));
    REQUIRE(double_scalar(start, SW_ACL_INT64, &planned.scalars[0]));
    REQUIRE(double_scalar(end, SW_ACL_INT64, &last) && double_scalar(step, SW_ACL_INT64, &stride));
    REQUIRE(stride.whole == 1);
    REQUIRE(double_view(out)->shape[0] == last.whole - planned.scalars[0].whole);
    PLAN(planned, out);
}

static void search(const operation *self) {
    const view *operands = self->operands;
    number *sorted = load(&operands[1], &operands[1]);
    number *values = load(&operands[2], &operands[2]);
    bool right = self->code;
    for (int64_t i = 0; i < operands[2].shape[0]; i++) {
        int64_t low = 0;
        for (int64_t high = operands[1].shape[0]; low < high;) {
            int64_t middle = (low + high) / 2;
            if (sorted[middle].whole < values[i].whole + right)
                low = middle + 1;
            else
                high = middle;
        }
        values[i].whole = low;
    }
    store(values, &operands[0]);
    free(sorted);
}

OPERATOR(aclnnSearchSorted, input sorted, input values, bool out_int32, bool right, input sorter,
         input out) {
    REQUIRE(is_index_list(double_view(sorted)) && is_index_list(double_view(values)) && !sorter);
    REQUIRE(double_view(out)->dtype == (out_int32 ? SW_ACL_INT32 : SW_ACL_INT64));
    REQUIRE(have_one_shape(double_view(values), double_view(out)));
    operation planned = {.compute = search, .code = right};
    PLAN(planned, out, sorted, values);
}

static void sum_rows(const operation *self) {
    const view *matrix = &self->operands[1];
    number *values = load(matrix, matrix);
    for (int64_t row = 0; row < matrix->shape[0]; row++) {
        double sum = 0;
        for (int64_t column = 0; column < matrix->shape[1]; column++)
            sum += values[row * matrix->shape[1] + column].real;
        values[row].real = (float)sum;
    }
    store(values, &self->operands[0]);
}

OPERATOR(aclnnReduceSum, input self, const sw_acl_int_array *axes, bool keep_axes, int dtype,
         input out) {
    size_t count;
    const int64_t *axis = double_items(axes, &count);
    const view *matrix = double_view(self);
    const view *sums = double_view(out);
    REQUIRE(matrix->rank == 2 && matrix->shape[1] > 0 && count == 1 && axis[0] == 1);
    REQUIRE(matrix->dtype == SW_ACL_FLOAT && dtype == SW_ACL_FLOAT && sums->dtype == dtype);
    REQUIRE(sums->rank == (keep_axes ? 2 : 1) && count_elements(sums) == matrix->shape[0]);
    operation planned = {.compute = sum_rows};
    PLAN(planned, out, self);
}

static void list_nonzero(const operation *self) {
    const view *of = &self->operands[1];
    number *values = load(of, of);
    int64_t found = 0;
    for (int64_t i = 0; i < count_elements(of); i++) {
        if (is_floating(of->dtype) ? values[i].real == 0 : values[i].whole == 0)
            continue;
        int64_t *place = (int64_t *)row_of(&self->operands[0], found++).data;
        int64_t rest = i;
        for (int axis = of->rank; axis-- > 0; rest /= of->shape[axis])
            place[axis] = rest % of->shape[axis];
    }
    free(values);
    double_reshape(self, found);
}

OPERATOR(aclnnNonzero, input self, input out) {
    const view *of = double_view(self);
    const view *places = double_view(out);
    REQUIRE(is_known_type(of->dtype) && places->dtype == SW_ACL_INT64 && places->rank == 2);
    REQUIRE(places->shape[0] == count_elements(of) && places->shape[1] == of->rank);
    operation planned = {.compute = list_nonzero};
    PLAN(planned, out, self);
}
