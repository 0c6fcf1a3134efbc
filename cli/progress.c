#include "progress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "text.h"

#define ERASE_LINE "\r\033[K"

static const double bar_interval = 0.1;
static const double first_line_after = 2;
static const double longest_line_interval = 60;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool on_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

/* A line that wraps could not be drawn over. */
static int room_on_line(void) {
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    return known ? window.ws_col - 1 : 79;
}

static void report(const progress *meter, uint64_t rows, double share) {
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
    if (share > 0 && share < 1)
        snprintf(remaining, sizeof remaining, ", %.0f s left", seconds * (1 - share) / share);
    char line[1024];
    snprintf(line, sizeof line, "%s%s%s rows, %s a second%s", meter->draws_bar ? bar : "", percent,
             count_text(rows).text, count_text((uint64_t)((double)rows / seconds)).text, remaining);
    if (meter->draws_bar)
        fprintf(stderr, ERASE_LINE "%.*s", room_on_line(), line);
    else
        fprintf(stderr, "%s\n", line);
}

progress progress_start(void) {
    bool draws_bar = on_terminal();
    return (progress){draws_bar, now(), draws_bar ? 0 : first_line_after};
}

double progress_seconds(const progress *meter) {
    return now() - meter->started;
}

void progress_update(progress *meter, uint64_t rows, double share) {
    double seconds = progress_seconds(meter);
    if (seconds < meter->next_report)
        return;
    report(meter, rows, share);
    meter->next_report =
        seconds + (meter->draws_bar ? bar_interval : fmin(seconds, longest_line_interval));
}

void progress_finish(const progress *meter, uint64_t rows) {
    report(meter, rows, 1);
    if (meter->draws_bar)
        fputc('\n', stderr);
}

const char *progress_eraser(void) {
    return on_terminal() ? ERASE_LINE : "";
}
