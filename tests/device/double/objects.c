/* The lock, and the objects that contexts own. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *live_objects[OBJECT_KINDS];
static object *dead_objects;

void take_lock(void) {
    pthread_mutex_lock(&lock);
}

outcome end_call(outcome result) {
    pthread_mutex_unlock(&lock);
    return result;
}

void die(const char *why) {
    fprintf(stderr, DOUBLE_NAME ": %s\n", why);
    abort();
}

outcome planned_failure(const char *function) {
    const char *plan = getenv(FAILURE_VARIABLE);
    size_t length = strlen(function);
    if (!plan || strncmp(plan, function, length) != 0 || plan[length] != '=')
        return 0;
    return (outcome)strtoul(plan + length + 1, NULL, 10);
}

void *object_create(object_kind kind, size_t bytes) {
    object *created = calloc(1, bytes);
    if (!created)
        die("out of host memory");
    *created = (object){.next = live_objects[kind], .context = current_context()};
    live_objects[kind] = created;
    return created;
}

bool object_is_alive(const void *handle, object_kind kind) {
    for (const object *live = live_objects[kind]; live; live = live->next)
        if (live == handle)
            return true;
    return false;
}

outcome object_check(const void *handle, object_kind kind) {
    if (!object_is_alive(handle, kind))
        return INVALID_HANDLE;
    return ((const object *)handle)->context == current_context() ? 0 : FOREIGN_HANDLE;
}

outcome object_destroy(void *handle, object_kind kind) {
    outcome refusal = object_check(handle, kind);
    if (refusal)
        return refusal;
    object *dead = handle;
    object **link = &live_objects[kind];
    while (*link != dead)
        link = &(*link)->next;
    *link = dead->next;
    dead->next = dead_objects;
    dead_objects = dead;
    return 0;
}

object *first_object(object_kind kind) {
    return live_objects[kind];
}

void die_if_objects_leaked(const void *context) {
    for (object_kind kind = 0; kind < OBJECT_KINDS; kind++)
        for (const object *live = live_objects[kind]; live; live = live->next)
            if (live->context == context)
                die("memory, a pinned range, a stream, an event or a module leaked");
}
