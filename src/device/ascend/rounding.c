/* The constants are those of kernels/math/random.h. Integers are signed, as operators want them,
 * and wrap around. */
#include "device/ascend/rounding.h"

#include <math.h>

#include "kernels/math/float16.h"
#include "kernels/math/random.h"

#define GOLDEN_RATIO_32 0x9E3779B9U

/* Integers that are being mixed, with room for as many more and for one constant. */
typedef struct mixer {
    sw_piece *piece;
    sw_view bits;
    sw_view spare;
    sw_view constant;
} mixer;

static mixer take_mixer(sw_piece *piece, sw_dtype dtype, uint64_t rows, uint64_t columns) {
    mixer taken = {.piece = piece, .bits = sw_piece_take(piece, dtype, rows, columns)};
    taken.spare = sw_piece_take(piece, dtype, rows, columns);
    taken.constant = sw_piece_take(piece, dtype, 1, 1);
    return taken;
}

/* As a tensor, which no operator is tempted to pass through a float. */
static sw_view constant(const mixer *mix, uint64_t value) {
    sw_view place = mix->constant;
    SW_ENQUEUE(mix->piece, "aclnnInplaceFillScalar", SW_TENSOR(place),
               SW_WHOLE(place.dtype, value));
    return place;
}

static void add(sw_piece *piece, sw_view a, sw_view b, sw_view out) {
    SW_ENQUEUE(piece, "aclnnAdd", SW_TENSOR(a), SW_TENSOR(b), SW_WHOLE(out.dtype, 1),
               SW_TENSOR(out));
}

static void keep_bits(sw_piece *piece, sw_view x, uint64_t mask, sw_view out) {
    SW_ENQUEUE(piece, "aclnnBitwiseAndScalar", SW_TENSOR(x), SW_WHOLE(x.dtype, mask),
               SW_TENSOR(out));
}

static void multiply(const mixer *mix, sw_view x, uint64_t factor, sw_view out) {
    sw_piece_combine(mix->piece, "aclnnMul", x, constant(mix, factor), out);
}

/* Into the spare, with zeros shifted in. */
static void shift_right(const mixer *mix, unsigned places) {
    sw_piece_combine(mix->piece, "aclnnRightShift", mix->bits, constant(mix, places), mix->spare);
    keep_bits(mix->piece, mix->spare,
              (UINT64_C(1) << (sw_dtype_bits(mix->bits.dtype) - places)) - 1, mix->spare);
}

static void fold(const mixer *mix, unsigned places) {
    shift_right(mix, places);
    sw_piece_combine(mix->piece, "aclnnBitwiseXorTensor", mix->bits, mix->spare, mix->bits);
}

static void fold_and_multiply(const mixer *mix, unsigned places, uint64_t factor) {
    fold(mix, places);
    multiply(mix, mix->bits, factor, mix->bits);
}

/* sw_random_stream. */
static sw_view take_streams(sw_piece *piece, uint64_t salt, const int64_t *keys, uint64_t rows) {
    mixer mix = take_mixer(piece, SW_INT64, rows, 1);
    multiply(&mix, sw_view_matrix(keys, SW_INT64, rows, 1), SW_GOLDEN_RATIO_64, mix.bits);
    add(piece, mix.bits, constant(&mix, salt), mix.bits);
    fold_and_multiply(&mix, 30, UINT64_C(0xBF58476D1CE4E5B9));
    fold_and_multiply(&mix, 27, UINT64_C(0x94D049BB133111EB));
    fold(&mix, 31);
    return mix.bits;
}

/* sw_random_words. */
static void draw_words(const mixer *mix, sw_view streams) {
    sw_piece *piece = mix->piece;
    sw_view low = sw_view_columns(streams, 0, SW_INT32, 1);
    sw_view high = sw_view_columns(streams, sizeof(uint32_t), SW_INT32, 1);
    uint32_t dim = (uint32_t)mix->bits.shape[1];
    uintptr_t before_elements = piece->next;
    sw_view elements = sw_view_matrix(sw_piece_count(piece, 0, dim).data, SW_INT32, 1, dim);
    multiply(mix, elements, GOLDEN_RATIO_32, elements);
    add(piece, elements, low, mix->bits);
    piece->next = before_elements;
    fold_and_multiply(mix, 16, 0x7FEB352DU);
    add(piece, mix->bits, high, mix->bits);
    fold_and_multiply(mix, 15, 0x846CA68BU);
    add(piece, mix->bits, low, mix->bits);
    fold_and_multiply(mix, 16, GOLDEN_RATIO_32);
}

/* Adds the top random bits to the lowest `places` bits of each value, and cuts those. */
static void cut(const mixer *random, sw_view values, unsigned places) {
    sw_view bits = sw_view_as(values, SW_INT32);
    shift_right(random, 32 - places);
    add(random->piece, bits, random->spare, bits);
    keep_bits(random->piece, bits, UINT32_MAX << places, bits);
}

/* What moves a subnormal half to the lowest binade, with the value's sign; 0 for other values. */
static sw_view take_lifts(const mixer *mix, sw_view values, sw_view flags) {
    sw_piece *piece = mix->piece;
    sw_view lifts = sw_piece_take_like(piece, SW_FLOAT32, values);
    sw_view lift_bits = sw_view_as(lifts, SW_INT32);
    keep_bits(piece, sw_view_as(values, SW_INT32), ~SW_SIGN_BIT, lift_bits);
    sw_piece_combine_real(piece, "aclnnLtScalar", lifts, SW_FLOAT16_LEAST_NORMAL, flags);
    sw_piece_copy(piece, flags, lifts);
    sw_piece_combine_real(piece, "aclnnMuls", lifts, SW_FLOAT16_LEAST_NORMAL, lifts);
    keep_bits(piece, sw_view_as(values, SW_INT32), SW_SIGN_BIT, mix->spare);
    sw_piece_combine(piece, "aclnnBitwiseXorTensor", lift_bits, mix->spare, lift_bits);
    return lifts;
}

/* The device's own NaN has every bit of its fraction set, so that adding to it would give 0. */
static void cut_but_keep_nans(const mixer *random, sw_view values, sw_view flags, unsigned places) {
    sw_piece_combine(random->piece, "aclnnNeTensor", values, values, flags);
    cut(random, values, places);
    SW_ENQUEUE(random->piece, "aclnnInplaceMaskedFillScalar", SW_TENSOR(values), SW_TENSOR(flags),
               SW_REAL(NAN));
}

void sw_ascend_round(sw_piece *piece, sw_dtype dtype, uint64_t salt, const int64_t *keys,
                     sw_view values) {
    sw_view streams = take_streams(piece, salt, keys, values.shape[0]);
    mixer random = take_mixer(piece, SW_INT32, values.shape[0], values.shape[1]);
    draw_words(&random, streams);
    sw_view flags = sw_piece_take_like(piece, SW_BOOL, values);
    if (dtype == SW_BFLOAT16) {
        cut_but_keep_nans(&random, values, flags, 16);
        return;
    }
    sw_view lifts = take_lifts(&random, values, flags);
    sw_piece_add(piece, values, 1, lifts, values);
    cut_but_keep_nans(&random, values, flags, 13);
    sw_piece_add(piece, values, -1, lifts, values);
}
