#include "subcommands/tune/trial.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/interrupt.h"
#include "common/text.h"

#define MIB (UINT64_C(1) << 20)
#define LARGEST_FILE (1024 * MIB)
#define LONGEST_TRANSFER (8 * MIB)
#define HUGE_PAGE (2 * MIB)

enum {
    LARGEST_BATCH = 4096
};

static uint64_t least_of(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static double now(const trial_ground *ground) {
    return progress_seconds(&ground->meter);
}

static bool make_file(trial_ground *ground, problem *why) {
    char name[PATH_MAX + 32];
    snprintf(name, sizeof name, "%s/.stepwell-tune-XXXXXX", ground->folder);
    int descriptor = mkstemp(name);
    if (descriptor >= 0) {
        unlink(name);
        ground->file = fdopen(descriptor, "r");
    }
    if (!ground->file)
        return failure(why, "cannot create a file in %s: %s; %s", quoted(ground->folder).text,
                       strerror(errno), remedy_for(errno, "set --offload-path to another folder"));
    snprintf(ground->path, sizeof ground->path, "/proc/self/fd/%d", descriptor);
    return true;
}

/* On huge pages, as the library's own memory is; and random, since some disks compress. */
static bool make_buffer(trial_ground *ground, problem *why) {
    ground->buffer = aligned_alloc(HUGE_PAGE, LONGEST_TRANSFER);
    if (!ground->buffer)
        return failure(why, "the system refused %s of memory; raise the process's limit",
                       size_text(LONGEST_TRANSFER).text);
    madvise(ground->buffer, LONGEST_TRANSFER, MADV_HUGEPAGE);
    for (size_t i = 0; i < ground->long_bytes; i += sizeof(int32_t)) {
        int32_t word = (int32_t)jrand48(ground->random_state);
        memcpy(ground->buffer + i, &word, sizeof word);
    }
    return true;
}

static size_t transfer_bytes(const trial_ground *ground, pattern kind) {
    return kind == SHORT_READS ? SHORT_READ_BYTES : ground->long_bytes;
}

/* What is read is not looked at, so the reads may share the buffer. */
static sw_status start_transfer(trial_ground *ground, sw_io *io, pattern kind) {
    sw_io_token token;
    size_t size = transfer_bytes(ground, kind);
    ground->moved_bytes += size;
    if (kind == SHORT_READS) {
        uint64_t offset = (uint64_t)nrand48(ground->random_state) * size % ground->file_bytes;
        char *place = ground->buffer + offset % ground->long_bytes;
        return sw_io_read_async(io, ground->path, place, size, offset, &token);
    }
    uint64_t offset = ground->next_offset % ground->file_bytes;
    ground->next_offset = offset + size;
    if (kind == LONG_READS)
        return sw_io_read_async(io, ground->path, ground->buffer, size, offset, &token);
    return sw_io_write_async(io, ground->path, ground->buffer, size, offset, &token);
}

static bool run_batch(trial_ground *ground, sw_io *io, pattern kind, size_t count, problem *why) {
    if (interrupt_signal())
        return stopped(why, "stopped on request; nothing is left in %s",
                       quoted(ground->folder).text);
    for (size_t i = 0; i < count; i++)
        if (!succeeded(start_transfer(ground, io, kind), why))
            return false;
    if (sw_io_wait_all(io) != SW_OK)
        return failure(why, "cannot measure %s: %s", quoted(ground->folder).text, sw_last_error());
    progress_update(&ground->meter, ground->moved_bytes,
                    fmin(now(ground) / ground->total_seconds, 0.99));
    return true;
}

/* A slow disk gets a shorter file. */
static bool fill_file(trial_ground *ground, sw_io *io, problem *why) {
    do {
        if (!run_batch(ground, io, LONG_WRITES, 1, why))
            return false;
    } while (ground->next_offset < ground->file_bytes && now(ground) < ground->total_seconds / 10);
    ground->file_bytes = ground->next_offset;
    return true;
}

/* Doubles a batch while it is short beside a turn, so that no disk makes a turn overrun by much. */
static bool size_batch(trial_ground *ground, sw_io *io, pattern kind, problem *why) {
    size_t most = least_of(LARGEST_BATCH, ground->file_bytes / transfer_bytes(ground, kind));
    for (ground->batch[kind] = 1; 2 * ground->batch[kind] <= most; ground->batch[kind] *= 2) {
        double start = now(ground);
        if (!run_batch(ground, io, kind, ground->batch[kind], why))
            return false;
        if (now(ground) - start > ground->turn_seconds / 6)
            break;
    }
    return true;
}

static bool prepare(trial_ground *ground, sw_io *io, problem *why) {
    sw_io_stats stats = {.size = sizeof stats};
    if (!fill_file(ground, io, why) || !succeeded(sw_io_get_stats(io, &stats), why))
        return false;
    ground->direct = stats.cached_bytes == 0;
    for (pattern kind = 0; kind < PATTERNS; kind++)
        if (!size_batch(ground, io, kind, why))
            return false;
    return true;
}

bool trial_ground_open(trial_ground *ground, sw_context *context, double total_seconds,
                       double turn_seconds, problem *why) {
    const char *folder;
    sw_context_stats stats = {.size = sizeof stats};
    if (!succeeded(sw_context_get_setting(context, "offload_path", &folder), why) ||
        !succeeded(sw_context_get_stats(context, &stats), why))
        return false;
    snprintf(ground->folder, sizeof ground->folder, "%s", folder);
    if (stats.disk_budget_bytes < MIB)
        return failure(why,
                       "a disk budget of %s is too little to measure; raise --offload-disk-size",
                       size_text(stats.disk_budget_bytes).text);
    uint64_t room = least_of(stats.disk_budget_bytes, LARGEST_FILE);
    ground->long_bytes = least_of(room / MIB * MIB, LONGEST_TRANSFER);
    ground->file_bytes = room / ground->long_bytes * ground->long_bytes;
    ground->total_seconds = total_seconds;
    ground->turn_seconds = turn_seconds;
    ground->meter = progress_start("moved");

    interrupt_catch();
    sw_io *io = NULL;
    bool ready = make_file(ground, why) && make_buffer(ground, why) &&
                 succeeded(sw_io_create(context, &io), why) && prepare(ground, io, why);
    sw_io_close(io);
    return ready;
}

void trial_ground_close(trial_ground *ground) {
    progress_erase(&ground->meter);
    if (ground->file)
        fclose(ground->file);
    free(ground->buffer);
}

static bool run_turn(trial_ground *ground, sw_io *io, pattern kind, double *rate, problem *why) {
    double start = now(ground);
    uint64_t before = ground->moved_bytes;
    double batches = 0;
    double seconds;
    do {
        if (!run_batch(ground, io, kind, ground->batch[kind], why))
            return false;
        batches++;
        seconds = now(ground) - start;
    } while (seconds + seconds / batches / 2 < ground->turn_seconds);
    *rate = (double)(ground->moved_bytes - before) / seconds;
    return true;
}

bool trial_run(trial_ground *ground, sw_context *context, double rates[PATTERNS], problem *why) {
    sw_io *io;
    bool measured = succeeded(sw_io_create(context, &io), why);
    for (pattern kind = 0; measured && kind < PATTERNS; kind++)
        measured = run_turn(ground, io, kind, &rates[kind], why);
    sw_io_close(io);
    return measured;
}
