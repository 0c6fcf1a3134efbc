/* What an export of a known table has given, by row number. */
#ifndef TESTS_TABLE_DELIVERY_H
#define TESTS_TABLE_DELIVERY_H

#include "known.h"

enum {
    NOT_GIVEN = -1
};

typedef enum export_kind {
    FULL,
    INCREMENT,
} export_kind;

/* Rows that an export gives alike. An erased one has NO_VERSION. */
typedef struct stretch {
    size_t first;
    size_t count;
    int32_t status;
    int version;
} stretch;

#define UNCHANGED(first, count, version) ((stretch){first, count, SW_ROW_UNCHANGED, version})
#define MODIFIED(first, count, version) ((stretch){first, count, SW_ROW_MODIFIED, version})
#define ERASED(first, count) ((stretch){first, count, SW_ROW_ERASED, NO_VERSION})
#define NOTHING ((stretch){0})

typedef struct delivery {
    known t;
    sw_export *opened;
    size_t numbers; /* No row's number reaches this. */
    size_t given;
    int32_t *statuses; /* NOT_GIVEN at first. */
    int *versions;
} delivery;

delivery open_delivery(known t, export_kind kind, size_t numbers);
uint64_t remaining_in(sw_export *opened);
/* One call. Fails the test on a key that comes twice, or an erased one whose row is not zeros. */
sw_status try_slice(delivery *d, size_t capacity);
/* Gives the number of keys that came. */
size_t take_slice(delivery *d, size_t capacity);
void take_rest(delivery *d);
/* Takes slices until a call fails, which must be before the end, and gives its status. */
sw_status take_until_failure(delivery *d, size_t capacity);
void expect_given(const delivery *d, stretch wanted);
void finish_delivery(delivery *d);
void abandon_delivery(delivery *d);

/* A whole export must give these stretches and nothing else. */
#define EXPECT_EXPORT(t, kind, ...) CHECK_EXPORT(t, kind, true, __VA_ARGS__)
/* The same, for an export that only looks. */
#define EXPECT_LOOK(t, kind, ...) CHECK_EXPORT(t, kind, false, __VA_ARGS__)
#define CHECK_EXPORT(t, kind, finish, ...) \
    check_export(t, kind, finish, (stretch[]){__VA_ARGS__}, COUNT_OF(((stretch[]){__VA_ARGS__})))

void check_export(known t, export_kind kind, bool finish, const stretch *wanted, size_t count);

/* Finishes a full export of any table, and asks only for its keys. */
void reset_statuses(sw_table *table);
bool is_dirty(sw_table *table);

#endif
