#include "capped.h"

#include <sys/resource.h>
#include <unistd.h>

#include "table/support/process.h"

#define BUDGET (4 * MIB)

static void lower_limit(int resource, rlim_t limit) {
    assert_int_equal(setrlimit(resource, &(struct rlimit){limit, limit}), 0);
}

void expect_capped(path_call *call, const char *path, uint64_t memory, sw_status status,
                   const char *words) {
    pid_t child = start_child();
    if (child == 0) {
        sw_context *context =
            open_context_with((setup){.host = BUDGET, .engine = "blocking", .threads = 1});
        lower_limit(RLIMIT_AS, process_bytes("VmSize") + BUDGET + memory);
        lower_limit(RLIMIT_CPU, soaking() ? 60 : 10);
        FAILS(call(context, path), status, words);
        _exit(0);
    }
    expect_child_succeeds(child);
}

static sw_status load_one(sw_checkpoint *checkpoint, size_t index) {
    sw_object_info object = {.size = sizeof object};
    sw_table *table = NULL;
    sw_tensor *tensor = NULL;
    sw_status status = sw_checkpoint_get_object(checkpoint, index, &object);
    if (status == SW_OK)
        status = object.kind == SW_OBJECT_TABLE
                     ? sw_checkpoint_load_table(checkpoint, object.name, NULL, &table)
                     : sw_checkpoint_load_tensor(checkpoint, object.name, NULL, &tensor);
    sw_table_close(table);
    sw_tensor_close(tensor);
    return status;
}

sw_status load_all(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint;
    sw_status status = sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint);
    for (size_t i = 0; status == SW_OK && i < info_of(checkpoint).objects; i++)
        status = load_one(checkpoint, i);
    sw_checkpoint_close(checkpoint);
    return status;
}
