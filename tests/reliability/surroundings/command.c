/* The stepwell command, which inherits its case's surroundings. A run there must end with the
 * digest of a run in ordinary ones. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/shell.h"
#include "support/cases.h"
#include "support/control_group.h"
#include "support/filter.h"
#include "support/mounts.h"
#include "support/user.h"

#define TRAIN "stepwell train log.csv --json --dim 64"
#define SWAPPING " --offload-cpu-size 2MB --offload-disk-size 1GB"
#define RESUME TRAIN SWAPPING " --save model --save-every 4 --resume"

static learnt expected;

/* Its table is about twice the budget. */
static void make_log(void) {
    run(0, "stepwell sample --rows 2000 > log.csv && " TRAIN);
    expected = latest_learnt();
}

static void expect_run_finishes(void) {
    run(0, RESUME);
    assert_learnt(expected);
}

static void expect_run_refused(const char *cause, const char *remedy) {
    assert_refused(1, RESUME, cause);
    assert_contains(latest.err, remedy);
    tally->refusals++;
}

CASE(command_falls_back_in_docker_and_doctor_says_why) {
    make_log();
    refuse_io_uring(EPERM);
    expect_run_finishes();
    assert_string_not_equal(text_field("io_engine"), "io_uring");
    assert_contains(latest.err, "falling back");
    assert_refused(1, TRAIN " --aio-engine io_uring", "seccomp");
    run(0, "stepwell doctor");
    assert_contains(latest.out, "no: cannot start the I/O engine io_uring: Operation not perm");
}

CASE(command_resumes_after_the_disk_has_filled) {
    enter_file_system("tmpfs");
    make_log();
    run(0, "mkdir messages && mount -n -t tmpfs tmpfs messages");
    leave_bytes(8 * MIB);
    assert_refused(1, RESUME " 2> messages/err || { cat messages/err >&2; exit 1; }",
                   "No space left on device; free some space");
    run(0, "stepwell verify model");
    remove_ballast();
    expect_run_finishes();
    assert_true(number_field("resumed_examples") > 0);
}

CASE(command_resumes_after_a_limit_on_file_size) {
    make_log();
    set_limit(RLIMIT_FSIZE, 3 * MIB / 2);
    expect_run_refused("File too large", "ulimit -f");
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    expect_run_finishes();
}

CASE(command_names_a_lack_of_descriptors) {
    skip_if_sanitized();
    make_log();
    /* The loader needs the fourth, which may have been inherited. */
    int limit = 4;
    for (; await(start("exec 3>&-; ulimit -n %d && exec " RESUME, limit)) != 0; limit++) {
        assert_contains(strrchr(latest.err, ':'), "Too many open files; raise the limit");
        AT_MOST(limit, 16);
        tally->refusals++;
    }
    AT_LEAST(limit, 5);
    assert_learnt(expected);
}

CASE(command_names_a_lack_of_threads) {
    skip_if_sanitized();
    if (geteuid() != 0)
        skip_case("only root can become a user who has no other process");
    become_ordinary_user();
    make_log();
    int limit = 2;
    /* A build for coverage would complain that this user cannot write its counts. */
    for (; await(start("GCOV_PREFIX=counts exec prlimit --nproc=%d " RESUME, limit)) != 0;
         limit++) {
        assert_contains(strrchr(latest.err, ':'), "limit on processes");
        AT_MOST(limit, 16);
        tally->refusals++;
    }
    AT_LEAST(limit, 3);
    assert_learnt(expected);
}

CASE(command_reads_a_read_only_model_and_refuses_to_train_into_it) {
    become_ordinary_user();
    make_log();
    expect_run_finishes();
    run(0, "stepwell predict model log.csv > before && chmod -R a-w model");
    expect_run_refused("Permission denied", "a folder that you can write to");
    run(0, "stepwell verify model && stepwell predict model log.csv | cmp - before");
    run(0, "chmod -R u+w model");
}

CASE(command_with_closed_standard_descriptors_writes_to_no_file_of_its_own) {
    make_log();
    run(1, RESUME " <&- >&- 2>&-");
    expect_run_finishes();
    assert_true(number_field("resumed_examples") == number_field("examples"));
    assert_refused(1, "stepwell train - <&-", "standard input");
    assert_refused(1, "stepwell predict model - <&-", "standard input");
    assert_refused(1, "stepwell predict model log.csv >&-", "cannot write to standard output");
}

/* As `docker run` starts it. The signals come from outside, as Docker's do. */
static pid_t start_as_first_process(const char *line) {
    ALLOWED(unshare(CLONE_NEWPID));
    return start("exec %s", line);
}

CASE(containers_first_process_ends_at_a_signal) {
    DONE(mkfifo("pipe", 0600));
    pid_t child = start_as_first_process("stepwell train pipe");
    int pipe = open("pipe", O_WRONLY);
    DONE(kill(child, SIGTERM));
    assert_status(await(child), 128 + SIGTERM);
    close(pipe);
}

CASE(containers_first_process_gives_a_save_up_at_a_second_ctrl_c) {
    run(0, "stepwell sample --rows 2000 > log.csv && mkdir model");
    int model = open("model", O_RDONLY | O_CLOEXEC);
    DONE(flock(model, LOCK_EX));
    pid_t child = start_as_first_process(RESUME);
    await_message(child, "waiting for another program's save");
    while (is_running(child)) {
        DONE(kill(child, SIGINT));
        pause_for(0.1);
    }
    assert_status(await(child), 128 + SIGINT);
}

#define LARGE_TRAIN "stepwell sample --rows 60000 | stepwell train - --json --dim 256"

static void train_with_the_defaults(void) {
    run(0, LARGE_TRAIN " --save model");
    assert_learnt(expected);
    AT_LEAST(number_field("table_bytes"), 4 * 32 * MIB);
    run(0, "stepwell convert model model.ckpt && stepwell sample --rows 1000 | "
           "stepwell predict model.ckpt -");
}

CASE(command_with_no_settings_trains_within_a_containers_memory) {
    run(0, LARGE_TRAIN);
    expected = latest_learnt();
    run_with_memory_limit(32 * MIB, train_with_the_defaults);
}

int test_command(void) {
    const struct CMUnitTest command[] = {
        ONCE(command_falls_back_in_docker_and_doctor_says_why),
        ONCE(command_resumes_after_the_disk_has_filled),
        ONCE(command_resumes_after_a_limit_on_file_size),
        ONCE(command_names_a_lack_of_descriptors),
        ONCE(command_names_a_lack_of_threads),
        ONCE(command_reads_a_read_only_model_and_refuses_to_train_into_it),
        ONCE(command_with_closed_standard_descriptors_writes_to_no_file_of_its_own),
        ONCE(containers_first_process_ends_at_a_signal),
        ONCE(containers_first_process_gives_a_save_up_at_a_second_ctrl_c),
    };
    const struct CMUnitTest more_command[] = {
        ONCE(command_with_no_settings_trains_within_a_containers_memory),
    };
    return RUN_CASES(command, more_command);
}
