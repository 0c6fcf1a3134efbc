#include "saving.h"

static const char NAME[] = "table";

void save_table(sw_context *context, sw_table *table, const char *path, bool incremental) {
    sw_saver *saver = NULL;
    sw_save_options options = {.size = sizeof options, .incremental = incremental};
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_add_table(saver, NAME, table));
    OK(sw_saver_write(saver, path, &options));
    sw_saver_close(saver);
}

static sw_checkpoint *open_checkpoint(sw_context *context, const char *path) {
    sw_checkpoint *checkpoint = NULL;
    OK(sw_checkpoint_open(context, path, SW_FORMAT_FOLDER, &checkpoint));
    return checkpoint;
}

sw_table *load_table(sw_context *context, const char *path, uint32_t *increments) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_find_object(checkpoint, NAME, &info));
    if (increments)
        *increments = info.increments;
    sw_table *table = NULL;
    OK(sw_checkpoint_load_table(checkpoint, NAME, NULL, &table));
    sw_checkpoint_close(checkpoint);
    return table;
}

sw_status restore_table(sw_context *context, const char *path, sw_table *table) {
    sw_checkpoint *checkpoint = open_checkpoint(context, path);
    sw_status status = sw_checkpoint_restore_table(checkpoint, NAME, NULL, table);
    sw_checkpoint_close(checkpoint);
    return status;
}
