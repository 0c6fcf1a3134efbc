#include "fuse.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    fuse_plan plan;
    bool bridged;
    size_t counted;
    size_t failed;
    struct tally {
        unsigned call;
        size_t count;
    } tallies[32]; /* One for each sort of call that has come. */
} fuse;

void set_fuse(fuse_plan plan) {
    pthread_mutex_lock(&lock);
    memset(&fuse, 0, sizeof fuse);
    fuse.plan = plan;
    pthread_mutex_unlock(&lock);
}

void pull_fuse(void) {
    pthread_mutex_lock(&lock);
    fuse.plan.calls = 0;
    pthread_mutex_unlock(&lock);
}

void bridge_fuse(bool bridged) {
    pthread_mutex_lock(&lock);
    fuse.bridged = bridged;
    pthread_mutex_unlock(&lock);
}

static bool is_due(size_t number) {
    if (number <= fuse.plan.first)
        return number == fuse.plan.first;
    if (fuse.plan.persistence == NOW_AND_THEN)
        return scramble(number) % 2;
    return fuse.plan.persistence == FROM_THEN_ON;
}

static void add_to_tally(unsigned call) {
    struct tally *own = fuse.tallies;
    while (own->call && own->call != call)
        own++;
    *own = (struct tally){call, own->count + !fuse.bridged};
}

int fuse_blows(unsigned call) {
    pthread_mutex_lock(&lock);
    add_to_tally(call);
    bool blows = (call & fuse.plan.calls) && !fuse.bridged && is_due(fuse.counted++);
    fuse.failed += blows;
    int error = blows ? fuse.plan.error : 0;
    pthread_mutex_unlock(&lock);
    return error;
}

size_t calls_counted(unsigned calls) {
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT_OF(fuse.tallies); i++)
        count += fuse.tallies[i].call & calls ? fuse.tallies[i].count : 0;
    pthread_mutex_unlock(&lock);
    return count;
}

size_t calls_failed(void) {
    pthread_mutex_lock(&lock);
    size_t count = fuse.failed;
    pthread_mutex_unlock(&lock);
    return count;
}
