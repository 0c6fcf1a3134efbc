/* Ctrl-C and SIGTERM stop a command at a good place. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "shell.h"

#define TRAIN "stepwell train --json --dim 2"
/* The shell holds the pipe open, so it falls silent when the log has been written. */
#define FROM_SILENT_PIPE \
    "exec 3<> pipe; (cat log.csv > pipe; echo fed >&2) 3>&- & exec " TRAIN " - < pipe"

static learnt unbroken;

/* The log is longer than all the buffers between a pipe and the model. */
static int train_unbroken(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "mkfifo pipe; stepwell sample --rows 55000 > log.csv; " TRAIN " log.csv");
    unbroken = latest_learnt();
    return 0;
}

static void assert_resumes(const char *folder) {
    run(0, TRAIN " log.csv --resume --save %s", folder);
    assert_learnt(unbroken);
    assert_in_range(number_field("resumed_examples"), 1, 55000 - 1);
}

TEST(each_signal_saves_a_run_that_waits_on_a_pipe) {
    static const int signals[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        pid_t child = start("rm -rf waiting; " FROM_SILENT_PIPE " --save waiting");
        await_message(child, "fed");
        kill(child, signals[i]);
        assert_status(await(child), -signals[i]);
        assert_contains(latest.err,
                        "saved in waiting; to go on, run the same command with --resume");
        assert_string_equal(latest.out, "");
        assert_resumes("waiting");
    }
}

TEST(a_run_of_many_epochs_stops_and_may_finish_with_fewer) {
    run(0, "mkdir busy; head -n 3000 log.csv > short.csv");
    int watch = watch_folder("busy");
    pid_t child = start("exec " TRAIN " short.csv --epochs 1000000 --save busy --save-every 17");
    assert_true(await_file(watch, child, ".json"));
    kill(child, SIGINT);
    close(watch);
    assert_status(await(child), -SIGINT);
    run(0, "stepwell inspect busy | sed -n 's/.*\"epoch\": \\([0-9]*\\).*/{\"epoch\": \\1}/p'");
    double epochs = number_field("epoch") + 1;
    run(0, TRAIN " short.csv --epochs %.0f", epochs);
    learnt whole = latest_learnt();
    run(0, TRAIN " short.csv --epochs %.0f --save busy --resume", epochs);
    assert_learnt(whole);
    assert_true(number_field("resumed_examples") > 3000);
}

TEST(a_run_that_has_trained_on_nothing_replaces_nothing) {
    run(0, "head -n 9 log.csv | " TRAIN " - --save earlier; cksum earlier/* > sums");
    pid_t child = start("exec " TRAIN " pipe --save earlier");
    await_message(child, "holds a checkpoint");
    kill(child, SIGINT);
    assert_status(await(child), -SIGINT);
    assert_contains(latest.err, "nothing was saved");
    run(0, "cksum earlier/* | cmp - sums");
}

/* The folder's lock holds the save back for as long as the test likes. */
static pid_t interrupt_into_held_save(int *folder) {
    run(0, "rm -rf held; mkdir held");
    *folder = open("held", O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(*folder, LOCK_EX), 0);
    pid_t child = start(FROM_SILENT_PIPE " --save held");
    await_message(child, "fed");
    kill(child, SIGINT);
    await_message(child, "waiting for another");
    pause_for(0.6);
    return child;
}

TEST(a_second_ctrl_c_gives_the_save_up) {
    int folder;
    pid_t child = interrupt_into_held_save(&folder);
    kill(child, SIGINT);
    assert_status(await(child), -SIGINT);
    assert_null(strstr(latest.err, "--resume"));
    close(folder);
}

TEST(a_save_waits_its_turn_whatever_sigterm_follows) {
    int folder;
    pid_t child = interrupt_into_held_save(&folder);
    kill(child, SIGTERM);
    close(folder);
    assert_status(await(child), -SIGINT);
    assert_resumes("held");
}

/* The command may outrun the signal, and is then tried again. */
static void assert_stops_without_litter(const char *line, const char *ending) {
    for (int status = 0, tries = 0; status == 0; tries++) {
        assert_true(tries < 20);
        run(0, "rm -rf copy; cp -r chain copy; cksum copy/* > sums");
        int watch = watch_folder("copy");
        pid_t child = start("exec stepwell %s", line);
        if (await_file(watch, child, ending))
            kill(child, SIGINT);
        close(watch);
        status = await(child);
        if (status != 0)
            assert_status(status, -SIGINT);
    }
    assert_contains(latest.err, "is as it was");
    run(0, "cksum copy/* | cmp - sums && test $(ls -A copy | wc -l) = $(wc -l < sums)");
}

TEST(compact_and_convert_leave_no_litter) {
    run(0, "head -n 2600 log.csv | stepwell train - --dim 511 --save chain --save-every 10");
    assert_stops_without_litter("compact copy", ".safetensors");
    assert_stops_without_litter("convert chain copy", ".safetensors");
    assert_stops_without_litter("convert chain copy/one.safetensors", ".tmp");
    assert_stops_without_litter("convert chain copy/one.ckpt", ".tmp");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_signal_saves_a_run_that_waits_on_a_pipe),
        cmocka_unit_test(a_run_of_many_epochs_stops_and_may_finish_with_fewer),
        cmocka_unit_test(a_run_that_has_trained_on_nothing_replaces_nothing),
        cmocka_unit_test(a_second_ctrl_c_gives_the_save_up),
        cmocka_unit_test(a_save_waits_its_turn_whatever_sigterm_follows),
        cmocka_unit_test(compact_and_convert_leave_no_litter),
    };
    return cmocka_run_group_tests(tests, train_unbroken, leave_scratch_folder);
}
