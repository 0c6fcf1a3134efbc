#include "terminal/progress.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "common/interrupt.h"
#include "common/message.h"
#include "common/text.h"

static const double bar_interval = 0.1;
static const double first_line_after = 2;
static const double longest_line_interval = 60;

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A line that wraps could not be drawn over. */
static int room_on_line(void) {
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    return known ? window.ws_col - 1 : 79;
}

static phrase amount_text(const progress *meter, uint64_t amount) {
    return meter->activity ? size_text(amount) : count_text(amount);
}

static void show(progress *meter, uint64_t amount, double share) {
    static const char full[] = "####################";
    const int width = (int)sizeof full - 1;
    double seconds = progress_seconds(meter);
    char bar[32] = "";
    char percent[16] = "";
    char remaining[32] = "";
    if (!isnan(share)) {
        snprintf(bar, sizeof bar, "[%-*.*s] ", width, (int)(share * width), full);
        snprintf(percent, sizeof percent, "%3d%%  ", (int)(share * 100));
    }
    if (share > meter->first_share && share < 1)
        snprintf(remaining, sizeof remaining, ", %.0f s left",
                 (seconds - meter->first_seconds) * (1 - share) / (share - meter->first_share));
    char line[1024];
    snprintf(line, sizeof line, "%s%s%s %s, %s a second%s", meter->draws_bar ? bar : "", percent,
             amount_text(meter, amount).text, meter->activity ? meter->activity : "rows",
             amount_text(meter, (uint64_t)((double)amount / seconds)).text, remaining);
    if (meter->draws_bar)
        fprintf(stderr, ERASE_LINE "%.*s", room_on_line(), line);
    else
        fprintf(stderr, "%s\n", line);
    meter->has_reported = true;
}

progress progress_start(const char *activity) {
    bool draws_bar = can_erase_line();
    return (progress){.activity = activity,
                      .draws_bar = draws_bar,
                      .started = seconds_now(),
                      .next_report = draws_bar ? bar_interval : first_line_after};
}

double progress_seconds(const progress *meter) {
    return seconds_now() - meter->started;
}

void progress_update(progress *meter, uint64_t amount, double share) {
    double seconds = progress_seconds(meter);
    meter->amount = amount;
    if (meter->first_seconds == 0) {
        meter->first_seconds = seconds;
        meter->first_share = share;
    }
    if (seconds < meter->next_report)
        return;
    show(meter, amount, share);
    meter->next_report =
        seconds + (meter->draws_bar ? bar_interval : fmin(seconds, longest_line_interval));
}

bool progress_follow(void *meter, uint64_t done, uint64_t total) {
    progress_update(meter, done, done < total ? (double)done / (double)total : 1);
    return true;
}

bool progress_follow_until_interrupt(void *meter, uint64_t done, uint64_t total) {
    return progress_follow(meter, done, total) && interrupt_signal() == 0;
}

void progress_finish(progress *meter) {
    show(meter, meter->amount, 1);
    if (meter->draws_bar)
        fputc('\n', stderr);
}

void progress_finish_if_shown(progress *meter) {
    if (meter->draws_bar || meter->has_reported)
        progress_finish(meter);
}

void progress_erase(const progress *meter) {
    if (meter->draws_bar && meter->has_reported)
        fputs(ERASE_LINE, stderr);
}
