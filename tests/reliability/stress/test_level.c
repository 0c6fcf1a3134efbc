/* A context that works on at a steady size takes no more of the machine as time goes by.
 *
 * The process is sampled between rounds of the mix. Sizes wander, but a leak lifts even the least
 * of them: so the least of the last quarter must not pass the most of the second. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"
#include "world.h"

enum {
    QUARTERS = 4,
    QUICK_ROUNDS = 3, /* In each quarter. */
    LEAST_SOAK_ROUNDS = 8,
    BLOCK = 512,
};

/* Gauges */

static uint64_t resident_bytes(const world *w) {
    (void)w;
    malloc_trim(0);
    return process_bytes("VmRSS");
}

static uint64_t heap_bytes(const world *w) {
    (void)w;
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static uint64_t descriptors(const world *w) {
    (void)w;
    return count_entries("/proc/self/fd");
}

/* The kernel starts and ends io_uring's workers as it likes. */
static uint64_t threads(const world *w) {
    (void)w;
    uint64_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        char path[300];
        char name[32] = "";
        (void)snprintf(path, sizeof path, "%s/comm", task->d_name);
        int file = task->d_name[0] == '.' ? -1 : openat(dirfd(tasks), path, O_RDONLY);
        if (file < 0)
            continue;
        count += read(file, name, sizeof name - 1) > 0 && strncmp(name, "iou-", 4) != 0;
        close(file);
    }
    assert_true(tasks && closedir(tasks) == 0);
    return count;
}

static uint64_t mappings(const world *w) {
    (void)w;
    uint64_t lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; maps && (c = getc(maps)) != EOF;)
        lines += c == '\n';
    assert_true(maps && fclose(maps) == 0);
    return lines;
}

/* The swap files are the ones without a name. */
static uint64_t swap_bytes(const world *w) {
    uint64_t bytes = 0;
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));) {
        struct stat file;
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
            file.st_nlink == 0)
            bytes += (uint64_t)file.st_blocks * BLOCK;
    }
    assert_true(open_files && closedir(open_files) == 0);
    /* The file system's own maps take a little. */
    AT_MOST(bytes, context_stats(w->context).disk_bytes * 17 / 16 + 256 * KIB);
    return bytes;
}

static uint64_t bytes_found;

static int add_blocks(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)path, (void)kind, (void)walk;
    bytes_found += (uint64_t)file->st_blocks * BLOCK;
    return 0;
}

static uint64_t saved_bytes(const world *w) {
    bytes_found = 0;
    assert_int_equal(nftw(w->scratch.path, add_blocks, 4, FTW_PHYS), 0);
    return bytes_found;
}

/* The slack is what a pool that fills late may add, and a few samples may miss. */
static const struct {
    const char *name;
    uint64_t (*read)(const world *w);
    uint64_t quick_slack;
    uint64_t soak_slack;
} GAUGES[] = {
    {"resident bytes", resident_bytes, 8 * MIB, 2 * MIB},
    {"heap bytes", heap_bytes, 64 * KIB, 32 * KIB},
    {"descriptors", descriptors, 5, 1},
    {"threads", threads, 8, 2},
    {"mappings", mappings, 100, 10},
    {"bytes of swap files", swap_bytes, 8 * MIB, 4 * MIB},
    {"bytes of checkpoints", saved_bytes, 12 * MIB, 12 * MIB},
};

/* Sampling */

typedef struct range {
    uint64_t least;
    uint64_t most;
} range;

static void sample(const world *w, range *ranges, bool is_first) {
    for (size_t i = 0; i < COUNT_OF(GAUGES); i++) {
        uint64_t value = GAUGES[i].read(w);
        if (is_first || value < ranges[i].least)
            ranges[i].least = value;
        if (is_first || value > ranges[i].most)
            ranges[i].most = value;
    }
}

/* The long form leaves the machine's other cores to other tests. */
static void keep_to_one_core(double began) {
    double ahead = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - (seconds_now() - began);
    if (ahead > 0)
        usleep((useconds_t)(ahead * 1e6));
}

static void expect_level(const range *earlier, const range *later) {
    size_t risen = 0;
    for (size_t i = 0; i < COUNT_OF(GAUGES); i++) {
        uint64_t slack = soaking() ? GAUGES[i].soak_slack : GAUGES[i].quick_slack;
        bool has_risen = later[i].least > earlier[i].most + slack;
        print_message("%s: %" PRIu64 " to %" PRIu64 ", then %" PRIu64 " to %" PRIu64 "%s\n",
                      GAUGES[i].name, earlier[i].least, earlier[i].most, later[i].least,
                      later[i].most, has_risen ? ", which is a leak" : "");
        risen += has_risen;
    }
    assert_int_equal(risen, 0);
}

TEST(memory_descriptors_threads_mappings_and_disk_stay_level) {
    uint64_t host = soaking() ? 8 * MIB : 3 * MIB / 2;
    uint64_t idle_descriptors = descriptors(NULL);
    world *w = open_world((scene){.where = {.host = host, .disk = 16 * host, .threads = 2},
                                  .seed = chosen_seed(),
                                  .actors = 4,
                                  .table_bytes = (soaking() ? 3 : 1) * host,
                                  .tensor_bytes = host});
    range ranges[QUARTERS][COUNT_OF(GAUGES)];
    double began = seconds_now();
    int least_rounds = soaking() ? LEAST_SOAK_ROUNDS : QUICK_ROUNDS;
    size_t rounds = 0;
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        double end = soaking() ? began + seconds_to_soak(1200) * (quarter + 1) / QUARTERS : 0;
        for (int round = 0; round < least_rounds || seconds_now() < end; round++, rounds++) {
            play_round(w, soaking() ? 150 : 25);
            check_world(w);
            close_troupe(w);
            sample(w, ranges[quarter], round == 0);
            open_troupe(w);
            if (soaking())
                keep_to_one_core(began);
        }
    }
    print_message("seed %" PRIu64 ": %" PRIu64 " moves in %zu rounds, with %" PRIu64
                  " saves and %" PRIu64 " MiB written\n",
                  chosen_seed(), moves_made(w), rounds, (uint64_t)w->saves,
                  context_stats(w->context).bytes_written / MIB);
    expect_level(ranges[1], ranges[QUARTERS - 1]);
    close_world(w);
    assert_int_equal(descriptors(NULL), idle_descriptors);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_descriptors_threads_mappings_and_disk_stay_level),
    };
    /* The free memory of a thread's own arena cannot be trimmed, and would count as resident. */
    mallopt(M_ARENA_MAX, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
