#include "checkpoint/folder/data.h"

#include <string.h>

#include "base/os_memory.h"
#include "checkpoint/encoding/arrays.h"
#include "checkpoint/encoding/columns.h"

#define FILE_BYTES SW_GIB

/* Of an array that has files of its own. */
#define LONE_TENSOR "data"

enum {
    /* Arrays share a file while their names and shapes take less than this. */
    HEADER_BYTES = 256 * 1024,
    BYTES_BESIDE_NAME = 64,
    MOST_SHARING = HEADER_BYTES / BYTES_BESIDE_NAME,
    KEY_BYTES = 16, /* With its age and count. */
};

/* Appends a reference to the finished file, with the members of `more`, which it takes over. */
static sw_status refer(const sw_safetensors *file, json_t *more, json_t *files) {
    json_t *entry =
        json_pack("{s:s,s:I,s:o}", "file", strrchr(file->path, '/') + 1, "bytes",
                  (json_int_t)file->bytes, "header_xxh3", sw_json_make_hex(file->header_checksum));
    int failed = json_object_update_new(entry, more);
    return json_array_append_new(files, entry) || failed ? sw_json_fail_memory() : SW_OK;
}

/* Tables */

static sw_status fill_table_file(const sw_save *save, sw_folder *folder, sw_table_source *source,
                                 const sw_columns *columns, sw_safetensors **file) {
    sw_planned_tensor tensors[SW_COLUMNS];
    size_t count = 0;
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (columns->tensors[column].name)
            tensors[count++] = (sw_planned_tensor){columns->tensors[column], NULL};
    sw_path path;
    SW_TRY(sw_folder_name_file(folder, &path));
    SW_TRY(sw_arrays_write(save, path.text, tensors, count, NULL, file));
    SW_TRY(sw_columns_write(save, source, columns, *file));
    return sw_safetensors_finish(*file, save->memory);
}

/* Takes as many of the keys that are `left` as fit. */
static sw_status write_table_file(const sw_save *save, sw_folder *folder, sw_table_source *source,
                                  sw_snapshot_size *left, json_t *files) {
    const sw_spec *spec = &source->item->table->spec;
    sw_snapshot_size size = {.counts = sw_min(left->counts, FILE_BYTES / KEY_BYTES)};
    size.rows = sw_min(left->rows, (FILE_BYTES - size.counts * KEY_BYTES) /
                                       (spec->format.row_bytes + KEY_BYTES));
    left->counts -= size.counts;
    left->rows -= size.rows;
    sw_columns *columns;
    SW_TRY(sw_columns_create(&spec->options, &spec->format, "", size, &columns));
    sw_safetensors *file = NULL;
    sw_status status = fill_table_file(save, folder, source, columns, &file);
    if (status == SW_OK)
        status = refer(file,
                       json_pack("{s:I,s:I}", "rows", (json_int_t)size.rows, "counted_keys",
                                 (json_int_t)size.counts),
                       files);
    sw_safetensors_close(file);
    sw_os_free(columns);
    return status;
}

sw_status sw_data_write_table(const sw_save *save, sw_folder *folder, const sw_item *item,
                              const sw_snapshot_size *unsaved, uint64_t clock, json_t *saves) {
    sw_snapshot_size whole = sw_snapshot_count(item->table);
    json_t *entry =
        json_pack("{s:I,s:I,s:I,s:[]}", "clock", (json_int_t)clock, "rows", (json_int_t)whole.rows,
                  "pending_keys", (json_int_t)whole.counts, "files");
    if (json_array_append_new(saves, entry) != 0)
        return sw_json_fail_memory();
    sw_snapshot_size left = unsaved ? *unsaved : whole;
    sw_table_source source = {.item = item, .unsaved_only = unsaved != NULL};
    sw_status status = SW_OK;
    while (status == SW_OK && left.rows + left.counts > 0)
        status = write_table_file(save, folder, &source, &left, json_object_get(entry, "files"));
    sw_table_source_end(&source);
    return status;
}

/* An array with files of its own, which hold its bytes */

typedef struct cutter {
    const sw_save *save;
    sw_folder *folder;
    json_t *files;
    uint64_t left;
    uint64_t room; /* In the present file. */
    sw_safetensors *file;
    sw_output *output;
} cutter;

static sw_status start_piece(cutter *cut) {
    cut->room = sw_min(cut->left, FILE_BYTES);
    sw_safetensors_entry tensor = {
        .name = LONE_TENSOR, .dtype = SW_UINT8, .rank = 1, .shape = &cut->room};
    sw_path path;
    sw_queue *queue = cut->save->job->context->queue;
    SW_TRY(sw_folder_name_file(cut->folder, &path));
    SW_TRY(sw_safetensors_create(queue, path.text, &tensor, 1, NULL, &cut->file));
    return sw_output_open(queue, cut->file->file, cut->file->entries[0].offset, cut->save->memory,
                          &cut->output);
}

static void drop_piece(cutter *cut) {
    sw_output_close(cut->output);
    sw_safetensors_close(cut->file);
    cut->output = NULL;
    cut->file = NULL;
}

static sw_status finish_piece(cutter *cut) {
    cut->file->entries[0].checksum = sw_output_take_checksum(cut->output);
    SW_TRY(sw_output_flush(cut->output));
    SW_TRY(sw_safetensors_finish(cut->file, cut->save->memory));
    SW_TRY(refer(cut->file, json_pack("{s:s}", "tensor", LONE_TENSOR), cut->files));
    drop_piece(cut);
    return SW_OK;
}

static sw_status cut_bytes(void *user, const void *bytes, size_t size) {
    cutter *cut = user;
    for (size_t done = 0; done < size && cut->left > 0;) {
        if (!cut->file)
            SW_TRY(start_piece(cut));
        size_t piece = sw_min(size - done, cut->room);
        SW_TRY(sw_output_write(cut->output, (const char *)bytes + done, piece));
        done += piece;
        cut->left -= piece;
        cut->room -= piece;
        if (cut->room == 0)
            SW_TRY(finish_piece(cut));
    }
    return SW_OK;
}

static sw_status write_lone_array(const sw_save *save, sw_folder *folder, const sw_item *item,
                                  json_t *files) {
    cutter cut = {.save = save, .folder = folder, .files = files, .left = item->bytes};
    sw_status status = sw_item_pour(save, item, (sw_sink){cut_bytes, &cut});
    drop_piece(&cut);
    return status;
}

/* Arrays that share a file, under their own names */

typedef struct group {
    size_t count;
    uint64_t data_bytes;
    uint64_t header_bytes;
    sw_planned_tensor tensors[MOST_SHARING];
} group;

static json_t *files_of(const json_t *entries, const sw_item *item) {
    return json_object_get(json_object_get(entries, item->name), "files");
}

static sw_status fill_group_file(const sw_save *save, sw_folder *folder, const group *arrays,
                                 const json_t *entries, sw_safetensors **file) {
    sw_path path;
    SW_TRY(sw_folder_name_file(folder, &path));
    SW_TRY(sw_arrays_write(save, path.text, arrays->tensors, arrays->count, NULL, file));
    SW_TRY(sw_safetensors_finish(*file, save->memory));
    for (size_t i = 0; i < arrays->count; i++) {
        const sw_item *item = arrays->tensors[i].array;
        SW_TRY(refer(*file, json_pack("{s:s}", "tensor", item->name), files_of(entries, item)));
    }
    return SW_OK;
}

static sw_status write_group(const sw_save *save, sw_folder *folder, group *arrays,
                             const json_t *entries) {
    sw_safetensors *file = NULL;
    sw_status status =
        arrays->count > 0 ? fill_group_file(save, folder, arrays, entries, &file) : SW_OK;
    sw_safetensors_close(file);
    arrays->count = arrays->data_bytes = arrays->header_bytes = 0;
    return status;
}

static sw_status write_arrays(const sw_save *save, sw_folder *folder, group *arrays,
                              const json_t *entries, bool only_parameters) {
    for (const sw_item *item = save->items; item != save->items + save->count; item++) {
        const json_t *files = files_of(entries, item);
        if (item->table || !files || json_array_size(files) > 0 ||
            (only_parameters && item->role != SW_ROLE_PARAMETER))
            continue;
        if (item->bytes > FILE_BYTES || strcmp(item->name, "__metadata__") == 0) {
            SW_TRY(write_lone_array(save, folder, item, files_of(entries, item)));
            continue;
        }
        uint64_t header_bytes = BYTES_BESIDE_NAME + strlen(item->name) + 8 * item->rank;
        if (arrays->data_bytes + item->bytes > FILE_BYTES ||
            arrays->header_bytes + header_bytes > HEADER_BYTES)
            SW_TRY(write_group(save, folder, arrays, entries));
        arrays->tensors[arrays->count++] = (sw_planned_tensor){
            sw_array_tensor(item->name, item->dtype, item->rank, item->shape, &item->bytes), item};
        arrays->data_bytes += item->bytes;
        arrays->header_bytes += header_bytes;
    }
    return write_group(save, folder, arrays, entries);
}

sw_status sw_data_write_arrays(const sw_save *save, sw_folder *folder, const json_t *entries) {
    if (save->count == 0)
        return SW_OK;
    group *arrays = sw_os_allocate(sizeof *arrays);
    if (!arrays)
        return SW_ERROR_SYSTEM;
    /* Parameters may be frozen, and are not to share the fate of state that always changes. */
    sw_status status = write_arrays(save, folder, arrays, entries, true);
    if (status == SW_OK)
        status = write_arrays(save, folder, arrays, entries, false);
    sw_os_free(arrays);
    return status;
}
