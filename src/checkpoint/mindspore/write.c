#include "checkpoint/mindspore/write.h"

#include <string.h>

#include "checkpoint/files/place.h"
#include "checkpoint/mindspore/map.h"
#include "checkpoint/mindspore/metadata.h"

/* Arrays that follow each other share an encoder, so that small ones are written together. */
typedef struct file_writer {
    sw_ckpt_draft draft;
    sw_ckpt_encoder encoder;
    /* The array that is being written, and the bytes that it and its slice still lack. */
    const char *name;
    sw_ckpt_head head;
    uint64_t left;
    uint64_t left_in_slice;
} file_writer;

/* Why MindSpore would not load an array of a type that it has as it is; or NULL. */
static const char *find_obstacle(const sw_item *array) {
    if (array->dtype == SW_UTF32 && array->rank != 1)
        return "a text must have one axis";
    if (array->dtype == SW_UTF32)
        return array->bytes > SW_CKPT_SLICE_BYTES ? "a text must fit in 512 MiB" : NULL;
    if (array->rank == 1 && array->shape[0] == 0)
        return "the shape [0] stands for a scalar; give the empty array a second axis";
    if (array->dtype == SW_INT4 && array->rank > 0 && array->shape[array->rank - 1] % 2 != 0)
        return "int4 values come in pairs, so the last axis must have an even length";
    return NULL;
}

static sw_status check_item(const sw_save *save, const sw_item *item) {
    const char *obstacle = NULL;
    if (strcmp(item->name, SW_CKPT_METADATA_NAME) == 0)
        obstacle = "that name is kept for the metadata";
    else if (!item->table && !sw_ckpt_type_of(item->dtype))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "cannot save '%.200s' to '%s': MindSpore does not load the type %s; save "
                       "to a folder or a .safetensors file",
                       item->name, save->path, sw_dtype_name(item->dtype));
    else if (!item->table)
        obstacle = find_obstacle(item);
    if (!obstacle)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT, "cannot save '%.200s' to '%s': in a MindSpore file, %s",
                   item->name, save->path, obstacle);
}

static sw_status check_items(const sw_save *save) {
    uint64_t names_bytes = save->metadata ? strlen(SW_CKPT_METADATA_NAME) : 0;
    for (size_t i = 0; i < save->count; i++) {
        SW_TRY(check_item(save, &save->items[i]));
        names_bytes += strlen(save->items[i].name);
    }
    if (names_bytes <= SW_CKPT_MOST_NAMES_BYTES)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "cannot save '%s': the names would pass the limit of %s; use shorter ones",
                   save->path, sw_size_text(SW_CKPT_MOST_NAMES_BYTES).text);
}

static sw_status need_encoder(file_writer *writer) {
    sw_ckpt_draft *draft = &writer->draft;
    if (writer->encoder.output)
        return SW_OK;
    return sw_ckpt_encoder_open(draft, draft->bytes, draft->save->memory, &writer->encoder);
}

static sw_status begin_slice(file_writer *writer) {
    writer->left_in_slice = sw_min(writer->left, SW_CKPT_SLICE_BYTES);
    writer->head.content_bytes = writer->left_in_slice;
    return sw_ckpt_encode_dense(&writer->encoder, writer->name, &writer->head);
}

static sw_status take_content(void *user, const void *bytes, size_t size) {
    file_writer *writer = user;
    for (const char *next = bytes; size > 0;) {
        if (writer->left_in_slice == 0)
            SW_TRY(begin_slice(writer));
        size_t piece = sw_min(size, writer->left_in_slice);
        SW_TRY(sw_ckpt_encode_bytes(&writer->encoder, next, piece));
        next += piece;
        size -= piece;
        writer->left -= piece;
        writer->left_in_slice -= piece;
    }
    return SW_OK;
}

/* Leaves the array's bytes to come through take_content. */
static sw_status begin_array(file_writer *writer, const sw_item *array) {
    SW_TRY(need_encoder(writer));
    sw_ckpt_head *head = &writer->head;
    *head = (sw_ckpt_head){.type = sw_ckpt_type_of(array->dtype)->name, .rank = array->rank};
    bool is_text = array->dtype == SW_UTF32;
    for (size_t axis = 0; axis < array->rank && !is_text; axis++)
        head->dims[axis] = array->shape[axis];
    if (array->dtype == SW_INT4 && array->rank > 0)
        head->dims[array->rank - 1] /= 2;

    /* MindSpore's empty text is one zero character. */
    const uint32_t zero = 0;
    size_t padding = is_text && array->bytes == 0 ? sizeof zero : 0;
    writer->name = array->name;
    writer->left = array->bytes + padding;
    SW_TRY(begin_slice(writer));
    return take_content(writer, &zero, padding);
}

static sw_status write_item(file_writer *writer, const sw_item *item) {
    if (item->table) {
        SW_TRY(sw_ckpt_encoder_finish(&writer->encoder, &writer->draft));
        return sw_ckpt_map_write(&writer->draft, item);
    }
    SW_TRY(begin_array(writer, item));
    return sw_item_pour(writer->draft.save, item, (sw_sink){take_content, writer});
}

static sw_status write_trailer(file_writer *writer) {
    SW_TRY(sw_ckpt_encoder_finish(&writer->encoder, &writer->draft));
    sw_ckpt_trailer trailer = sw_ckpt_trailer_make(writer->draft.crc);
    SW_TRY(need_encoder(writer));
    SW_TRY(sw_ckpt_encode_bytes(&writer->encoder, &trailer, sizeof trailer));
    return sw_ckpt_encoder_finish(&writer->encoder, &writer->draft);
}

static sw_status write_file(file_writer *writer, const sw_item *metadata) {
    const sw_save *save = writer->draft.save;
    for (size_t i = 0; i < save->count; i++)
        SW_TRY(write_item(writer, &save->items[i]));
    if (save->metadata) {
        SW_TRY(begin_array(writer, metadata));
        SW_TRY(sw_ckpt_metadata_pour(save, (sw_sink){take_content, writer}));
    }
    SW_TRY(write_trailer(writer));
    return sw_file_finish(writer->draft.file, writer->draft.bytes);
}

typedef struct request {
    const sw_save *save;
    sw_item *metadata;
} request;

static sw_status write_draft(void *user, const char *path) {
    const request *asked = user;
    file_writer writer = {.draft = {.save = asked->save}};
    SW_TRY(sw_file_create_new(path, &writer.draft.file));
    sw_status status = write_file(&writer, asked->metadata);
    sw_ckpt_encoder_close(&writer.encoder);
    sw_file_close(writer.draft.file);
    return status;
}

sw_status sw_ckpt_write(const sw_save *save) {
    SW_TRY(check_items(save));
    sw_item metadata = {.name = SW_CKPT_METADATA_NAME, .dtype = SW_UTF32, .rank = 1};
    if (save->metadata)
        SW_TRY(sw_ckpt_metadata_measure(save, &metadata.bytes));
    return sw_place_replace(save->path, write_draft, &(request){save, &metadata});
}
