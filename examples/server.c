/* Serves a table from a checkpoint, read-only, and applies a trainer's increments meanwhile.
 *
 *     cc server.c $(pkg-config --cflags --libs stepwell) -o server
 *     ./server CHECKPOINT TABLE
 *
 * Each line of standard input is a request, which one of several threads takes. Its answer is a
 * line that starts with the request's number, since answers come in any order.
 *
 *     get KEY...    the keys' rows, end to end; they show all of an increment or none of it
 *     apply FILE    "applied", once later requests are sure to see it; increments keep their order
 *
 * A request that fails is answered with "error" and the cause. The trainer does this:
 *
 *     for _ in table.export_slices(): pass   # Increments start from the last export.
 *     sw.save("model", {"users": table})
 *     ...
 *     keys, values, statuses = table.export_data(incremental=True)
 *     sw.save("1.safetensors", {"keys": keys, "values": values, "statuses": statuses})
 *
 * Budgets come from the environment, such as STEPWELL_OFFLOAD_CPU_SIZE=2GB. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/stepwell.h>

enum {
    THREADS = 4
};

typedef struct server {
    sw_context *context;
    sw_table *table;
    size_t dim;
    pthread_mutex_t reading; /* Guards standard input and `requests`. */
    pthread_mutex_t applying;
    size_t requests;
} server;

/* Functions that can fail return the cause, or NULL. */
static const char *failure_of(sw_status status) {
    return status == SW_OK ? NULL : sw_last_error();
}

static void check(sw_status status) {
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The optimizer's state would be most of the table, and a server has no use for it. */
static void load_table(server *self, const char *path, const char *name) {
    sw_checkpoint *checkpoint;
    check(sw_checkpoint_open(self->context, path, SW_FORMAT_AUTO, &checkpoint));
    sw_load_options load = {.size = sizeof load, .skip_optimizer = true};
    check(sw_checkpoint_load_table(checkpoint, name, &load, &self->table));
    sw_checkpoint_close(checkpoint);

    sw_table_options options = {.size = sizeof options};
    check(sw_table_get_options(self->table, &options));
    self->dim = 1;
    for (size_t axis = 0; axis < options.value_rank; axis++)
        self->dim *= options.value_shape[axis];
}

typedef struct array {
    void *data;
    size_t count;
} array;

static const char *read_array(sw_checkpoint *file, const char *name, sw_dtype dtype, array *read) {
    sw_object_info info = {.size = sizeof info};
    if (sw_checkpoint_find_object(file, name, &info) != SW_OK)
        return sw_last_error();
    if (info.kind != SW_OBJECT_ARRAY || info.dtype != dtype)
        return "keys, values and statuses must be arrays of int64, float32 and int32";
    read->count = info.bytes / (sw_dtype_bits(dtype) / 8);
    read->data = malloc(info.bytes + 1);
    if (!read->data)
        return "no memory for the increment; send it in slices";
    return failure_of(sw_checkpoint_read_array(file, name, NULL, read->data, info.bytes));
}

static void apply(server *self, size_t request, const char *path) {
    sw_checkpoint *file = NULL;
    array keys = {0};
    array values = {0};
    array statuses = {0};
    const char *failure =
        failure_of(sw_checkpoint_open(self->context, path, SW_FORMAT_AUTO, &file));
    if (!failure)
        failure = read_array(file, "keys", SW_INT64, &keys);
    if (!failure)
        failure = read_array(file, "values", SW_FLOAT32, &values);
    if (!failure)
        failure = read_array(file, "statuses", SW_INT32, &statuses);
    if (!failure && (values.count != keys.count * self->dim || statuses.count != keys.count))
        failure = "an increment must have a row of this table and a status for each key";
    if (!failure)
        failure = failure_of(sw_table_import(self->table, keys.data, keys.count, values.data,
                                             keys.count, statuses.data, false));
    if (failure)
        printf("%zu error %s\n", request, failure);
    else
        printf("%zu applied\n", request);
    free(keys.data);
    free(values.data);
    free(statuses.data);
    sw_checkpoint_close(file);
}

static const char *parse_keys(const char *text, int64_t *keys, size_t *count) {
    while (text[strspn(text, " ")] != '\0') {
        char *end;
        errno = 0;
        long long key = strtoll(text, &end, 10);
        if (errno != 0 || (*end != ' ' && *end != '\0') || end == text)
            return "keys must be 64-bit integers, between spaces";
        keys[(*count)++] = key;
        text = end;
    }
    return NULL;
}

static void get(server *self, size_t request, const char *text) {
    size_t most = strlen(text) / 2 + 1;
    size_t count = 0;
    int64_t *keys = calloc(most, sizeof *keys);
    float *rows = calloc(most, self->dim * sizeof *rows);
    const char *failure = keys && rows ? parse_keys(text, keys, &count) : "no memory for the rows";
    if (!failure)
        failure = failure_of(sw_table_get(self->table, keys, count, false, rows));
    if (failure) {
        printf("%zu error %s\n", request, failure);
    } else {
        flockfile(stdout);
        printf("%zu", request);
        for (size_t i = 0; i < count * self->dim; i++)
            printf(" %.9g", rows[i]);
        printf("\n");
        funlockfile(stdout);
    }
    free(keys);
    free(rows);
}

static const char *after(const char *line, const char *command) {
    return strncmp(line, command, strlen(command)) == 0 ? line + strlen(command) : NULL;
}

static void *serve(void *argument) {
    server *self = argument;
    char *line = NULL;
    size_t room = 0;
    pthread_mutex_lock(&self->reading);
    while (getline(&line, &room, stdin) >= 0) {
        size_t request = ++self->requests;
        line[strcspn(line, "\r\n")] = '\0';
        const char *keys = after(line, "get ");
        const char *path = after(line, "apply ");
        if (path) /* Before the next line is read, which keeps increments in order. */
            pthread_mutex_lock(&self->applying);
        pthread_mutex_unlock(&self->reading);

        if (path) {
            apply(self, request, path);
            pthread_mutex_unlock(&self->applying);
        } else if (keys) {
            get(self, request, keys);
        } else {
            printf("%zu error use 'get KEY...' or 'apply FILE'\n", request);
        }
        fflush(stdout);
        pthread_mutex_lock(&self->reading);
    }
    pthread_mutex_unlock(&self->reading);
    free(line);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: server CHECKPOINT TABLE\n");
        return 2;
    }
    static server self = {.reading = PTHREAD_MUTEX_INITIALIZER,
                          .applying = PTHREAD_MUTEX_INITIALIZER};
    check(sw_context_create(NULL, &self.context));
    load_table(&self, argv[1], argv[2]);

    pthread_t others[THREADS - 1];
    size_t started = 0;
    while (started < THREADS - 1 && pthread_create(&others[started], NULL, serve, &self) == 0)
        started++;
    serve(&self);
    while (started > 0)
        pthread_join(others[--started], NULL);

    sw_table_close(self.table);
    sw_context_close(self.context);
    return EXIT_SUCCESS;
}
