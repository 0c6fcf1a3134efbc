/* Whatever befalls the tensors' swap file, no call gives a wrong byte. Only the chunks that were
 * hit are lost, and writing them anew mends them. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "harm.h"
#include "table/support/process.h"
#include "tensor/support/trainee.h"

enum {
    TENSORS = 4, /* AdamW's: the values, their gradient and two moments. */
    CHUNKS = 10, /* Of each. Together they exceed the budget. */
    BYTES = CHUNKS * CHUNK,
    COUNT = BYTES / sizeof(float),
    BLOWS = 3, /* In a round. */
};

/* The twin has the same calls in memory, unharmed. */
typedef struct site {
    folder scratch;
    sw_context *context;
    sw_context *roomy;
    sw_adamw_parameter trainee;
    sw_adamw_parameter twin;
    rng random;
    bool cut; /* Reads past the file's end are failed I/O. */
    bool lost[TENSORS][CHUNKS];
    char right[TENSORS][BYTES];
} site;

static struct {
    size_t rounds;
    size_t losses;
} total;

static sw_tensor *tensor_of(const sw_adamw_parameter *p, size_t number) {
    return (sw_tensor *[TENSORS]){p->values, p->gradient, p->exp_avg, p->exp_avg_sq}[number];
}

static bool meets_damage(const site *s, sw_status status) {
    if (status != SW_OK)
        FAILS(status, s->cut && status == SW_ERROR_IO ? status : SW_ERROR_CORRUPT, s->scratch.path);
    return status != SW_OK;
}

static void expect_right(const site *s, size_t number, size_t offset, size_t size,
                         const void *got) {
    if (memcmp(got, s->right[number] + offset, size) != 0)
        fail_msg("tensor %zu has a wrong byte among the %zu from %zu", number, size, offset);
}

static void note_leading_bytes(site *s, size_t size) {
    for (size_t i = 0; i < TENSORS; i++)
        OK(sw_tensor_read(tensor_of(&s->twin, i), 0, size, s->right[i]));
}

static void offload_all(const site *s) {
    for (size_t i = 0; i < TENSORS; i++)
        OK(sw_tensor_offload(tensor_of(&s->trainee, i), SW_TIER_DISK));
}

static size_t find_lost_chunks(site *s) {
    size_t losses = 0;
    for (size_t i = 0; i < TENSORS; i++) {
        for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
            char got[CHUNK];
            s->lost[i][chunk] = meets_damage(
                s, sw_tensor_read(tensor_of(&s->trainee, i), chunk * CHUNK, CHUNK, got));
            if (!s->lost[i][chunk])
                expect_right(s, i, chunk * CHUNK, CHUNK, got);
            losses += s->lost[i][chunk];
        }
    }
    return losses;
}

static bool has_loss(const site *s, size_t number, size_t offset, size_t size) {
    for (size_t chunk = offset / CHUNK; chunk * CHUNK < offset + size; chunk++)
        if (s->lost[number][chunk])
            return true;
    return false;
}

static void acquire_a_range(site *s, size_t number) {
    sw_tensor *tensor = tensor_of(&s->trainee, number);
    size_t offset = random_below(&s->random, BYTES);
    size_t size = 1 + random_below(&s->random, smaller(BYTES - offset, 3 * CHUNK));
    if (random_below(&s->random, 2))
        OK(sw_tensor_prefetch(tensor, offset, size));
    sw_access access = random_below(&s->random, 2) ? SW_ACCESS_READ : SW_ACCESS_WRITE;
    void *data = NULL;
    bool failed = meets_damage(s, sw_tensor_acquire(tensor, offset, size, access, &data));
    assert_int_equal(failed, has_loss(s, number, offset, size));
    if (failed)
        return;
    expect_right(s, number, offset, size, data);
    OK(sw_tensor_release(tensor, offset, size));
}

/* It must not give the rest of a damaged chunk a new checksum. */
static void write_a_byte(site *s, size_t number) {
    size_t offset = random_below(&s->random, BYTES);
    sw_status status =
        sw_tensor_write(tensor_of(&s->trainee, number), offset, 1, &s->right[number][offset]);
    assert_int_equal(meets_damage(s, status), has_loss(s, number, offset, 1));
}

static void save_tensor(const site *s, size_t number) {
    sw_saver *saver = open_saver(s->context);
    OK(sw_saver_add_tensor(saver, "tensor", tensor_of(&s->trainee, number)));
    bool failed = meets_damage(s, sw_saver_write(saver, SINGLE_FILE, NULL));
    sw_saver_close(saver);
    assert_int_equal(failed, has_loss(s, number, 0, BYTES));
    assert_int_equal(failed, !exists(SINGLE_FILE));
    if (failed)
        return;
    char *got = NEW(char, BYTES);
    sw_checkpoint *checkpoint = open_checkpoint(s->roomy, SINGLE_FILE);
    OK(sw_checkpoint_read_array(checkpoint, "tensor", NULL, got, BYTES));
    sw_checkpoint_close(checkpoint);
    expect_right(s, number, 0, BYTES, got);
    free(got);
    remove_tree(SINGLE_FILE);
}

static void mend(const site *s) {
    for (size_t i = 0; i < TENSORS; i++)
        for (size_t at = 0; at < BYTES; at += CHUNK)
            if (has_loss(s, i, at, CHUNK))
                OK(sw_tensor_write(tensor_of(&s->trainee, i), at, CHUNK, s->right[i] + at));
}

/* An update stops short of the damage, and goes on once that is mended. */
static void update_through_the_damage(site *s, size_t losses) {
    step_trainees(s->roomy, &s->twin, 1);
    assert_int_equal(meets_damage(s, sw_adamw_step(s->context, &s->trainee, 1)), losses > 0);
    if (losses > 0) {
        note_leading_bytes(s, s->trainee.done * sizeof(float));
        assert_int_equal(find_lost_chunks(s), losses);
        mend(s);
        OK(sw_adamw_step(s->context, &s->trainee, 1));
    }
    s->trainee.step++;
    note_leading_bytes(s, BYTES);
    offload_all(s);
    assert_int_equal(find_lost_chunks(s), 0);
}

/* Leaves all on disk, and gives the file as it was one update ago. */
static contents train_a_step(site *s, int file) {
    offload_all(s);
    contents older = read_descriptor(file);
    step_trainees(s->context, &s->trainee, 1);
    step_trainees(s->roomy, &s->twin, 1);
    note_leading_bytes(s, BYTES);
    offload_all(s);
    return older;
}

static size_t count_changed_chunks(contents before, contents after) {
    size_t count = 0;
    for (size_t at = 0; at + CHUNK <= before.size; at += CHUNK)
        count += at + CHUNK > after.size || memcmp(before.bytes + at, after.bytes + at, CHUNK) != 0;
    return count;
}

static size_t play_round(site *s, int file, harm kind) {
    static const size_t blocks[BLOWS] = {512, 4096, CHUNK};
    contents older = train_a_step(s, file);
    contents before = read_descriptor(file);
    s->cut = kind == TRUNCATE;
    for (size_t blow = 0; blow < (s->cut ? 1 : BLOWS); blow++)
        do_harm(file, kind, blocks[blow], older, &s->random);
    contents after = read_descriptor(file);
    size_t losses = find_lost_chunks(s);
    AT_MOST(losses, count_changed_chunks(before, after));
    free(older.bytes);
    free(before.bytes);
    free(after.bytes);

    for (size_t turn = 0; turn < 5 * TENSORS; turn++) {
        acquire_a_range(s, turn % TENSORS);
        write_a_byte(s, turn % TENSORS);
    }
    for (size_t i = 0; i < TENSORS; i++)
        save_tensor(s, i);
    update_through_the_damage(s, losses);
    total.rounds++;
    total.losses += losses;
    return losses;
}

/* The tables have a nameless file there too, which is empty. */
static int open_file_of_tensors(const folder *scratch) {
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        char link[32];
        char target[PATH_MAX] = "";
        struct stat about;
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, scratch->path) &&
            fstat(descriptor, &about) == 0 && about.st_size >= BYTES)
            return open(link, O_RDWR);
    }
    fail_msg("no swap file of tensors is open in %s", scratch->path);
    return -1;
}

TEST(harm_costs_only_the_chunks_that_it_hits) {
    site *s = NEW(site, 1);
    s->scratch = make_folder();
    s->context = open_context_with(
        (setup){.host = TINY, .disk = GIB, .engine = *state, .folder = s->scratch.path});
    s->roomy = open_context(ROOMY, 0);
    s->trainee = open_trainee(s->context, COUNT, SW_FLOAT32, SW_FLOAT32, 1);
    s->twin = open_trainee(s->roomy, COUNT, SW_FLOAT32, SW_FLOAT32, 1);
    s->random.state = chosen_seed() + total.rounds;
    offload_all(s);
    int file = open_file_of_tensors(&s->scratch);
    const size_t rounds = soaking() ? 25 : 1;
    for (harm kind = 0; kind < HARMS; kind++) {
        /* A blow may change nothing. */
        size_t losses = 0;
        for (size_t round = 0; round < rounds || (losses == 0 && kind != EXTEND); round++) {
            AT_MOST(round, 50);
            losses += play_round(s, file, kind);
        }
    }
    close(file);
    close_trainee(&s->trainee);
    close_trainee(&s->twin);
    close_context(s->roomy);
    close_context(s->context);
    free(s);
}

int main(void) {
    const struct CMUnitTest quick[] = {AT_PATH(harm_costs_only_the_chunks_that_it_hits, "threads")};
    const struct CMUnitTest more[] = {
        AT_PATH(harm_costs_only_the_chunks_that_it_hits, "blocking"),
        AT_PATH(harm_costs_only_the_chunks_that_it_hits, "libaio"),
        AT_PATH(harm_costs_only_the_chunks_that_it_hits, "io_uring"),
    };
    int failures = cmocka_run_group_tests(quick, NULL, NULL);
    if (soaking())
        failures += cmocka_run_group_tests(more, NULL, NULL);
    printf("seed %" PRIu64
           ": %zu rounds of harm to the tensors' swap file, which cost %zu chunks\n",
           chosen_seed(), total.rounds, total.losses);
    return failures;
}
