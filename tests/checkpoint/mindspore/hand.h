/* Files put together byte by byte, with neither a protobuf library nor zlib. Each function that
 * takes a blob uses it up. */
#ifndef TESTS_CHECKPOINT_MINDSPORE_HAND_H
#define TESTS_CHECKPOINT_MINDSPORE_HAND_H

#include "table/support/basics.h"

typedef struct blob {
    unsigned char *bytes;
    size_t size;
} blob;

#define LIST(type, ...) (const type[]){__VA_ARGS__}, COUNT_OF(((const type[]){__VA_ARGS__}))
#define JOIN(...) join(LIST(blob, __VA_ARGS__))
#define VALUES(type, ...) raw((const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}))
#define LITERAL(text) raw(text, sizeof(text) - 1)
#define NOTHING raw("", 0)
#define DIMS(...) dims(LIST(uint64_t, __VA_ARGS__))

blob raw(const void *bytes, size_t size);
blob noise(size_t size, uint64_t seed);
blob join(const blob *parts, size_t count);
/* Leaves `whole`. */
blob copy_of(blob whole);

blob varint(uint64_t value);
blob number_field(unsigned field, uint64_t value);
blob bytes_field(unsigned field, blob content);
blob text_field(unsigned field, const char *text);

blob dims(const uint64_t *lengths, size_t rank);
blob tensor(blob shape, const char *type, blob content);
/* Whole records, as MindSpore writes them. */
blob dense(const char *name, blob tensor_fields);
blob map(const char *name, blob keys, blob values, blob statuses);
blob statuses_of(const int32_t *statuses, size_t count);
#define STATUSES(...) statuses_of(LIST(int32_t, __VA_ARGS__))

/* The trailer for a file of `summed`. */
blob trailer(blob summed);
blob with_trailer(blob records);

#endif
