#include "trial.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "checkpoint/support/files.h"
#include "device.h"
#include "system.h"

enum {
    HANG_SECONDS = 200
};

sw_context *context;
size_t scale;
bool has_device;

static trial now;
static const char *current_step;
static sw_settings *settings;
static char own_folder[64];
static int start_folder;

static void tell_of_trial(void) {
    static const char *const manners[] = {"once", "from then on", "now and then"};
    print_error("in %s, with %s at call %zd, %s, on %s in %s at scale %zu\n", current_step,
                now.trouble->name, (ssize_t)now.first, manners[now.persistence], now.where.engine,
                now.base, scale);
}

static void end_hang(int signal_number) {
    (void)signal_number;
    print_error("a call hangs\n"); /* NOLINT(bugprone-signal-handler): the process ends here. */
    tell_of_trial();               /* NOLINT(bugprone-signal-handler) */
    abort();
}

static sw_status create_context(void) {
    return sw_context_create(settings, &context);
}

/* An engine that is asked for by name and cannot start is unavailable, whatever the cause. */
static bool is_fitting(sw_status status) {
    return status == now.trouble->status || (status == SW_ERROR_UNAVAILABLE && !context);
}

static void expect_clear_error(sw_status status) {
    const trouble *t = now.trouble;
    if (calls_failed() == 0 || t->status == SW_OK || !is_fitting(status))
        fail_msg("status %d does not fit: %s", status, sw_last_error());
    expect_message(t->cause ? t->cause : strerror(t->error));
    if (t->calls & (TAKES_DEVICE_MEMORY | USES_DEVICE)) /* The message is the test's own. */
        return;
    if (!strstr(sw_last_error(), "; ") || sw_last_errno() != t->error)
        fail_msg("there is no remedy, or errno is %d: %s", sw_last_errno(), sw_last_error());
}

/* While the trouble lasts, calls may fail again, but nothing that they give may be wrong. Returns
 * the step's status. */
static sw_status try_again_in_trouble(const step *failed) {
    sw_status status = now.work->audit();
    if (status != SW_OK)
        expect_clear_error(status);
    status = failed->run();
    if (status != SW_OK)
        expect_clear_error(status);
    return status;
}

static void recover(const step *failed) {
    bool done = now.persistence != ONCE && try_again_in_trouble(failed) == SW_OK;
    pull_fuse();
    OK(now.work->audit());
    if (!done)
        OK(failed->run());
}

/* Returns whether the work goes on. */
static bool take_step(const step *next, bool *noticed) {
    current_step = next->name;
    sw_status status = next->run();
    if (status == SW_OK)
        return true;
    expect_clear_error(status);
    *noticed = true;
    now.gives_up |= status == SW_ERROR_DEVICE && strstr(sw_last_error(), "make a new context");
    if (now.gives_up)
        (void)try_again_in_trouble(next);
    else
        recover(next);
    return !now.gives_up;
}

static bool take_steps(void) {
    bool noticed = false;
    bool going = take_step(&(step)STEP(create_context), &noticed);
    for (const step *next = now.work->steps; going && next->name; next++)
        going = take_step(next, &noticed);
    if (going) {
        current_step = "the last audit";
        bridge_fuse(true);
        OK(now.work->audit());
        bridge_fuse(false);
    }
    return noticed;
}

static void close_everything(void) {
    current_step = "closing";
    now.work->close();
    if (context) {
        sw_context_stats left = context_stats(context);
        assert_int_equal(left.disk_bytes, 0);
        assert_int_equal(left.tensor_bytes, 0);
        close_context(context);
    }
    context = NULL;
    pull_fuse();
    sw_settings_close(settings);
}

static void expect_no_leak(holdings before, size_t on_device_before) {
    holdings after = system_holdings();
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.mapped_bytes, before.mapped_bytes);
    assert_int_equal(after.threads, before.threads);
    assert_int_equal(after.descriptors, before.descriptors);
    assert_int_equal(after.aio_contexts, before.aio_contexts);
    assert_int_equal(device_holdings(), on_device_before);
}

static void begin(const trial *t) {
    now = *t;
    scale = t->where.host / MIB;
    has_device = t->where.device != NULL;
    (void)signal(SIGALRM, end_hang);
    alarm(HANG_SECONDS);
    start_folder = open(".", O_RDONLY | O_DIRECTORY);
    (void)snprintf(own_folder, sizeof own_folder, "%s/stepwell-trial-XXXXXX", t->base);
    assert_non_null(mkdtemp(own_folder));
    assert_int_equal(chdir(own_folder), 0);
}

static void end(void) {
    current_step = NULL;
    alarm(0);
    assert_int_equal(fchdir(start_folder), 0);
    close(start_folder);
    remove_tree(own_folder);
}

bool run_trial(const trial *t) {
    begin(t);
    holdings before = system_holdings();
    size_t on_device_before = device_holdings();
    settings = make_settings(t->where);
    set_fuse((fuse_plan){t->trouble->calls, t->trouble->error, t->first, t->persistence});
    bool noticed = take_steps();
    close_everything();
    expect_no_leak(before, on_device_before);
    end();
    return noticed;
}

void end_unfinished_trial(void) {
    if (!current_step)
        return;
    pull_fuse();
    tell_of_trial();
    now.work->close();
    sw_context_close(context);
    context = NULL;
    end();
}
