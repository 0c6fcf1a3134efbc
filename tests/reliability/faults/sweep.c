/* Fails each call to the system or the device in turn, under each workload. The quick form takes a
 * few calls of each kind, which the seed picks.
 *
 * Arguments: a device or "cpu", and a pattern for the names of the tests to run. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "device.h"
#include "disorder.h"
#include "system.h"
#include "table/support/channels.h"
#include "trial.h"

/* Each call to the system comes under one of the first so many. */
enum {
    BASIC_TROUBLES = 9
};

static const trouble TROUBLES[] = {
    {"no memory", TAKES_MEMORY, ENOMEM, SW_ERROR_SYSTEM, "memory"},
    {"no memory for JSON", TAKES_JSON_MEMORY, ENOMEM, SW_ERROR_SYSTEM, "memory"},
    {"no thread", STARTS_THREAD, EAGAIN, SW_ERROR_SYSTEM, NULL},
    {"no descriptor", OPENS, EMFILE, SW_ERROR_IO, NULL},
    {"failing looks", LOOKS, EIO, SW_ERROR_IO, NULL},
    {"failing reads", READS, EIO, SW_ERROR_IO, NULL},
    {"failing writes", WRITES | RESIZES, EIO, SW_ERROR_IO, NULL},
    {"failing syncs", SYNCS, EIO, SW_ERROR_IO, NULL},
    {"failing renames", CHANGES_NAMES, EIO, SW_ERROR_IO, NULL},
    {"a full disk", TAKES_SPACE, ENOSPC, SW_ERROR_IO, NULL},
    {"a dead disk", OPENS | LOOKS | READS | WRITES | RESIZES | SYNCS | CHANGES_NAMES, EIO,
     SW_ERROR_IO, NULL},
    {"signals", IS_INTERRUPTIBLE, EINTR, SW_OK, NULL},
    {"short transfers", READS | WRITES, SHORT_TRANSFER, SW_OK, NULL},
    {"a full device", TAKES_DEVICE_MEMORY, ENOMEM, SW_ERROR_SYSTEM, DEVICE_IS_FULL},
    {"a faulty device", USES_DEVICE, DEVICE_FAULT, SW_ERROR_DEVICE, DEVICE_IS_FAULTY},
};

static const struct {
    const char *name;
    const workload *work;
} WORKLOADS[] = {
    {"tables", &TABLE_WORK},   {"tensors", &TENSOR_WORK},           {"swap I/O", &TRANSFER_WORK},
    {"folders", &FOLDER_WORK}, {"single files", &SINGLE_FILE_WORK},
};

/* The last is the engine "threads" out of order. */
static const char *const ENGINES[] = {"blocking", "io_uring", "libaio", "threads", "threads"};

/* Host budgets in MiB. Only under the larger does the cleaner read ahead. */
enum {
    SMALL = 1,
    LARGE = 9,
};

typedef struct sweep {
    char name[64];
    const workload *work;
    const trouble *trouble;
} sweep;

static rng dice;
static struct {
    size_t swept; /* Calls of the kinds of which each was failed. */
    size_t runs;  /* In which a call failed. */
    size_t noticed;
    size_t runs_with[COUNT_OF(TROUBLES)];
} total;

static bool has_engine(const char *engine) {
    sw_context *probe = NULL;
    sw_status status = try_context((setup){.host = TINY, .engine = engine}, &probe);
    sw_context_close(probe);
    return status == SW_OK;
}

static const char *usable_engines[COUNT_OF(ENGINES)];

static void find_engines(void) {
    for (size_t i = 0; i < COUNT_OF(ENGINES); i++) {
        usable_engines[i] = has_engine(ENGINES[i]) ? ENGINES[i] : "threads";
        if (usable_engines[i] != ENGINES[i])
            print_message("skipped: %s\n", sw_last_error());
    }
}

/* Direct I/O takes several times as long, so most trials keep their files in memory. Swap I/O is
 * quick, and has routes that only a disk takes. */
static const char *base_for(const sweep *s, bool on_disk) {
    static const char in_memory[] = "/dev/shm";
    struct statvfs facts;
    bool has_room = access(in_memory, W_OK) == 0 && statvfs(in_memory, &facts) == 0 &&
                    facts.f_bavail * facts.f_frsize >= 512 * MIB;
    return on_disk || s->work == &TRANSFER_WORK || !has_room ? "." : in_memory;
}

static trial trial_of(const sweep *s, size_t mebibytes, size_t engine, bool on_disk) {
    set_disorder(engine == COUNT_OF(ENGINES) - 1 ? 1 + random_below(&dice, INT32_MAX) : 0);
    setup where = {.host = mebibytes * MIB + MIB / 4,
                   .disk = mebibytes * 8 * MIB,
                   .engine = usable_engines[engine],
                   .folder = "swap",
                   .threads = 2};
    if (accelerator) {
        where.host += MIB / 2; /* For staging. */
        where = with_device(where, mebibytes * MIB / 2);
    }
    return (trial){s->work, s->trouble, base_for(s, on_disk), where, SIZE_MAX, ONCE, false};
}

static size_t any_engine(void) {
    return random_below(&dice, COUNT_OF(ENGINES));
}

/* Returns whether the run got as far as that call. A device that stays faulty is not mended. */
static bool try_call(trial t, size_t first, bool lasts) {
    int error = t.trouble->error;
    t.first = first;
    t.persistence = !lasts ? ONCE : error == EINTR ? NOW_AND_THEN : FROM_THEN_ON;
    t.gives_up = lasts && (error == DEVICE_FAULT || random_below(&dice, 4) == 0);
    bool noticed = run_trial(&t);
    bool struck = calls_failed() > 0;
    if (t.trouble->calls == SYNCS && struck && !noticed)
        fail_msg("sync %zu failed, and no call said so", first);
    total.runs += struck;
    total.runs_with[t.trouble - TROUBLES] += struck;
    total.noticed += noticed;
    return struck;
}

/* Or every so many, from one that the seed picks. */
static void try_each_call(const sweep *s, size_t engine, size_t stride) {
    for (size_t first = chosen_seed() % stride;
         try_call(trial_of(s, SMALL, engine, false), first, false); first += stride) {
        try_call(trial_of(s, SMALL, engine, false), first, true);
        total.swept++;
    }
}

/* From one run in which nothing fails, for all troubles. It varies a little between runs. */
static size_t count_calls(const sweep *s, size_t mebibytes) {
    static struct census {
        const workload *work;
        size_t calls[COUNT_OF(TROUBLES)];
    } counted[LARGE + 1];
    struct census *own = &counted[mebibytes];
    if (own->work != s->work) {
        trial clean = trial_of(s, mebibytes, any_engine(), false);
        run_trial(&clean);
        for (size_t i = 0; i < COUNT_OF(TROUBLES); i++)
            own->calls[i] = calls_counted(TROUBLES[i].calls);
        own->work = s->work;
    }
    return own->calls[s->trouble - TROUBLES];
}

/* One from each of so many equal stretches of the calls, once and from then on. */
static void try_some_calls(const sweep *s, size_t mebibytes, size_t most) {
    size_t calls = count_calls(s, mebibytes);
    size_t stretches = smaller(calls, most);
    for (size_t i = 0; i < 2 * stretches; i++) {
        size_t start = i / 2 * calls / stretches;
        size_t length = (i / 2 + 1) * calls / stretches - start;
        trial t = trial_of(s, mebibytes, any_engine(), random_below(&dice, 8) == 0);
        try_call(t, start + random_below(&dice, length), i % 2);
    }
}

static bool is_of_device(const trouble *t) {
    return t->calls & (TAKES_DEVICE_MEMORY | USES_DEVICE);
}

/* It fails every call of the system's without a device, and every call of the device's on CUDA. It
 * samples the other combinations. Tables make the same few calls to a device for each of a thousand
 * loads of rows, so there it takes 11 seeds in a row to fail them all. */
static void run_long_sweep(const sweep *s) {
    bool is_whole = accelerator ? accelerator_is_exact() && is_of_device(s->trouble)
                                : s->trouble < TROUBLES + BASIC_TROUBLES;
    bool is_quick = s->work == &TRANSFER_WORK && !accelerator;
    for (size_t engine = 0; is_quick && engine < COUNT_OF(ENGINES); engine++)
        try_each_call(s, engine, 1);
    if (is_quick)
        return;
    bool repeats = s->work == &TABLE_WORK && s->trouble->calls == USES_DEVICE;
    if (is_whole)
        try_each_call(s, any_engine(), repeats ? 11 : 1);
    try_some_calls(s, SMALL, is_whole || accelerator ? 8 : 50);
    if (!accelerator || is_whole)
        try_some_calls(s, LARGE, 2);
}

static void run_sweep(void **state) {
    if (soaking() && !SANITIZED)
        run_long_sweep(*state);
    else
        try_some_calls(*state, SMALL, soaking() ? 5 : SANITIZED ? 1 : 2);
}

/* A wrapper that the library's calls no longer reach would fail nothing. */
static void every_trouble_has_struck(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(TROUBLES); i++)
        if (total.runs_with[i] == 0 && (accelerator || !is_of_device(&TROUBLES[i])))
            fail_msg("no run met %s", TROUBLES[i].name);
    if (soaking())
        AT_LEAST(requests_out_of_order(), 1);
}

static int leave_sweep(void **state) {
    (void)state;
    end_unfinished_trial();
    return 0;
}

int main(int argc, char **argv) {
    static sweep sweeps[COUNT_OF(WORKLOADS) * COUNT_OF(TROUBLES)];
    static struct CMUnitTest tests[COUNT_OF(sweeps) + 1];
    if (argc > 1 && strcmp(argv[1], "cpu") != 0)
        open_accelerator(argc, argv);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    dice.state = scramble(chosen_seed());
    intercept_system();
    find_engines();

    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(sweeps); i++) {
        size_t which = i / COUNT_OF(TROUBLES);
        sweep *s = &sweeps[i];
        *s = (sweep){.work = WORKLOADS[which].work, .trouble = &TROUBLES[i % COUNT_OF(TROUBLES)]};
        (void)snprintf(s->name, sizeof s->name, "%s with %s", WORKLOADS[which].name,
                       s->trouble->name);
        if (accelerator || !is_of_device(s->trouble))
            tests[count++] = (struct CMUnitTest){s->name, run_sweep, NULL, leave_sweep, s};
    }
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(every_trouble_has_struck);
    int failures = _cmocka_run_group_tests("faults", tests, count, NULL, NULL);
    if (total.runs == 0)
        failures++;
    print_message("seed %" PRIu64 ": %zu calls failed in turn; %zu runs with a failed call, %zu of "
                  "them with an error; %" PRIu64 " requests out of order\n",
                  chosen_seed(), total.swept, total.runs, total.noticed, requests_out_of_order());
    if (accelerator)
        close_accelerator();
    return failures != 0;
}
