/* Each test gets an empty folder, a queue on the engine under test, a file, and two buffers. It
 * fails if it leaves a descriptor open or a name in the folder. */
#ifndef SW_TESTS_QUEUE_FIXTURE_H
#define SW_TESTS_QUEUE_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "queue/queue.h"
#include "spy.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

#define assert_ok(call)                      \
    do {                                     \
        if ((call) != SW_OK)                 \
            fail_msg("%s", sw_last_error()); \
    } while (0)

#define PAGE ((size_t)SW_FILE_MAX_ALIGNMENT)
#define BLOCK (16 * PAGE) /* The queue's block size, until `reopen`. */
#define BUFFER_BYTES (32 * SW_MIB)

extern const char *engine; /* An engine's name, "plugin" for the example, or "blocking". */
extern char folder[];
extern sw_queue *queue;
extern sw_file *file;
extern int descriptor; /* The file's. */
extern char *outgoing;
extern char *incoming;

/* What the queue has logged since the file was made. */
extern size_t warning_count;
extern char last_warning[];
/* How often the file warns when it is asked twice. It must not have warned unasked. */
size_t warnings_of_file(void);

int set_up(void **state);
int tear_down(void **state);

/* Asks the kernel, not the library, so that a broken engine is no skip. Returns 0 or an errno. */
int machine_refuses(const char *name);
/* Sets `engine`, or says why its tests are skipped. */
bool choose_engine(const char *name);
bool engine_is(const char *name);

sw_queue_options options_for(const char *name, uint64_t block_size, uint32_t depth);
/* Replaces the queue and the file. */
void reopen(uint64_t block_size, uint32_t depth);
void reopen_file(const char *where);

/* Submits one span and waits for it. */
sw_status transfer(sw_file_direction direction, void *buffer, uint64_t offset, size_t size);

/* The bytes that belong at `offset` in the file: no two words of it are alike. */
void fill(void *buffer, uint64_t offset, size_t size);
bool holds(const void *buffer, uint64_t offset, size_t size);

/* Writes those bytes through the queue, and reads them back through it. */
sw_status store(uint64_t offset, size_t size);
void assert_stored(uint64_t offset, size_t size);

/* One span for each of the file's first `count` pages, at the same offset in `buffer`. */
void list_pages(sw_file_span *spans, char *buffer, size_t count);

void skip_unless_on_a_plain_disk(void);
const char *memory_folder_or_skip(void);

size_t count_entries(const char *path);
void assert_contains(const char *text, const char *part);
/* `status` is SW_ERROR_IO, with this errno, and the message holds `part`. */
void assert_io_error(sw_status status, int error, const char *part);

#endif
