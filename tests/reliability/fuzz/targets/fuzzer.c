#include "fuzzer.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "table/support/process.h"

#define SEEDS "seeds"

enum {
    MOST_ARGUMENTS = 32,
    LONG_SECONDS = 60,
};

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *data, size_t size));
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
uint64_t __wrap_sw_os_entropy(void);
const char *__asan_default_options(void);

static char **given_arguments;
static uint64_t draws, seeds, inputs, accepted;

/* Inputs name the files that were saved for them, so those names must be the same each time. */
uint64_t __wrap_sw_os_entropy(void) {
    return scramble(++draws);
}

/* Enough for what many runs free. Memory that is used again costs no page faults. */
const char *__asan_default_options(void) {
    return "quarantine_size_mb=16";
}

void add_seed(const void *bytes, size_t size) {
    char path[32];
    (void)snprintf(path, sizeof path, SEEDS "/%" PRIu64, seeds++);
    write_file(path, bytes, size);
}

void add_json_seed(const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    add_seed(text, strlen(text));
    free(text);
}

size_t mutate_bytes(void *bytes, size_t size, size_t capacity) {
    return capacity > 0 ? LLVMFuzzerMutate(bytes, size, capacity) : 0;
}

uint64_t edgy_number(uint64_t old, rng *random) {
    uint64_t power = UINT64_C(1) << random_below(random, 64);
    const uint64_t numbers[] = {0,       1,     old + 1,   old - 1,     2 * old,
                                old / 2, power, power - 1, old + power, random_below(random, 70)};
    return PICK(random, numbers);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    rng random = {seed};
    bool keeps_structure = target.mutate && random_below(&random, 4) > 0;
    size_t changed = keeps_structure ? target.mutate((char *)data, size, capacity, &random) : 0;
    return changed > 0 ? changed : mutate_bytes(data, size, capacity);
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

/* A copy has a zero after it, as a file that was read has. */
static int run_once(const uint8_t *data, size_t size) {
    contents input = {size, memcpy(NEW(char, size + 1), data, size)};
    int free_before = lowest_free_descriptor();
    inputs++;
    accepted += target.run(input);
    assert_int_equal(lowest_free_descriptor(), free_before);
    free(input.bytes);
    return 0;
}

/* libFuzzer ends the process itself. A run in which all inputs fared alike has tested little. */
static void report(void) {
    printf("seed %" PRIu64 ": %" PRIu64 " inputs to the reader of %s, from %" PRIu64
           " seeds; it accepted %" PRIu64 "\n",
           chosen_seed(), inputs, target.name, seeds, accepted);
    if (!given_arguments[0])
        assert_in_range(accepted, inputs / 100, inputs - inputs / 100);
}

/* What libFuzzer is told. Paths are made absolute before the process leaves for its folder. */
typedef struct command {
    int count;
    char *words[MOST_ARGUMENTS + 1];
    char texts[MOST_ARGUMENTS][PATH_MAX];
} command;

__attribute__((format(printf, 2, 3))) static void add_word(command *line, const char *format, ...) {
    assert_in_range(line->count, 0, MOST_ARGUMENTS - 1);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(line->texts[line->count], PATH_MAX, format, values);
    va_end(values);
    line->words[line->count] = line->texts[line->count];
    line->count++;
}

static void compose(command *line) {
    static const char *const fixed[] = {"-verbosity=0",        "-print_funcs=0",    "-reload=0",
                                        "-mutate_depth=2",     "-max_len=8192",     "-timeout=120",
                                        "-malloc_limit_mb=16", "-rss_limit_mb=1024"};
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    add_word(line, "%s", target.name);
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        add_word(line, "%s", fixed[i]);
    add_word(line, "-artifact_prefix=%s/", here);
    /* libFuzzer takes 0 for a seed of its own choice. */
    add_word(line, "-seed=%" PRIu64, chosen_seed() % UINT32_MAX + 1);
    if (soaking())
        add_word(line, "-max_total_time=%d", LONG_SECONDS);
    else
        add_word(line, "-runs=%u", target.quick_runs);
    bool has_inputs = false;
    for (char **word = given_arguments; *word; word++) {
        bool is_relative = **word != '-' && **word != '/';
        add_word(line, "%s%s%s", is_relative ? here : "", is_relative ? "/" : "", *word);
        has_inputs |= **word != '-';
    }
    if (!has_inputs)
        add_word(line, SEEDS);
}

static void fuzz_in(const char *scratch) {
    static command line;
    compose(&line);
    assert_int_equal(chdir(scratch), 0);
    assert_int_equal(mkdir(SEEDS, 0700), 0);
    target.prepare();
    assert_int_equal(atexit(report), 0);
    char **words = line.words;
    exit(LLVMFuzzerRunDriver(&line.count, &words, run_once));
}

TEST(every_input_is_read_or_refused) {
    char in_memory[] = "/dev/shm/stepwell-fuzz-XXXXXX";
    char on_disk[] = "scratch-XXXXXX";
    const char *scratch = mkdtemp(in_memory) ? in_memory : mkdtemp(on_disk);
    assert_non_null(scratch);
    *state = strdup(scratch ? scratch : "");
    pid_t child = start_child();
    if (child == 0)
        fuzz_in(*state);
    expect_child_succeeds(child);
}

static int remove_scratch(void **state) {
    remove_tree(*state);
    free(*state);
    return 0;
}

int main(int argc, char **argv) {
    (void)argc;
    given_arguments = argv + 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(every_input_is_read_or_refused, remove_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
