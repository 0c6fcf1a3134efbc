#include "subcommands/upkeep/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"
#include "common/text.h"

static const char *optimizer_name(const sw_optimizer *optimizer) {
    static const char *const names[] = {
        [SW_OPTIMIZER_SGD] = "sgd",
        [SW_OPTIMIZER_ADAGRAD] = "adagrad",
        [SW_OPTIMIZER_ROWWISE_ADAGRAD] = "rowwise_adagrad",
        [SW_OPTIMIZER_ADAM] = "adam",
        [SW_OPTIMIZER_FTRL] = "ftrl",
    };
    return optimizer && optimizer->kind < COUNT_OF(names) ? names[optimizer->kind] : NULL;
}

static json_t *table_as_json(const sw_object_info *table) {
    const sw_table_options *options = table->options;
    const char *optimizer = optimizer_name(options->optimizer);
    const field fields[] = {
        {"key_dtype", json_string(sw_dtype_name(options->key_dtype))},
        {"rows", count_value(table->rows)},
        {"pending_keys", count_value(table->pending_keys)},
        {"optimizer", optimizer ? json_string(optimizer) : json_null()},
        {"lr", optimizer ? real_value(options->optimizer->lr) : json_null()},
        {"permit_filter_value", count_value(options->permit_filter_value)},
        {"evict_filter_value", count_value(options->evict_filter_value)},
        {"clock", count_value(table->clock)},
        {"shards", count_value(table->shards)},
        {"increments", count_value(table->increments)},
    };
    return object_of(fields, COUNT_OF(fields));
}

static json_t *object_as_json(const sw_object_info *object) {
    static const char *const kinds[] = {
        [SW_OBJECT_TABLE] = "table", [SW_OBJECT_ARRAY] = "array", [SW_OBJECT_TENSOR] = "tensor"};
    json_t *shape = json_array();
    for (size_t i = 0; i < object->rank; i++)
        json_array_append_new(shape, count_value(object->shape[i]));
    json_t *entry = json_pack("{s:o, s:s, s:s, s:o, s:o}", "name", text_value(object->name), "kind",
                              kinds[object->kind], "dtype", sw_dtype_name(object->dtype), "shape",
                              shape, "bytes", count_value(object->bytes));
    if (object->kind == SW_OBJECT_TABLE)
        json_object_update_new(entry, table_as_json(object));
    return entry;
}

static json_t *checkpoint_as_json(sw_checkpoint *checkpoint, const char *path, problem *why) {
    static const char *const formats[] = {[SW_FORMAT_FOLDER] = "folder",
                                          [SW_FORMAT_SAFETENSORS] = "safetensors",
                                          [SW_FORMAT_MINDSPORE] = "mindspore"};
    sw_checkpoint_info info = {.size = sizeof info};
    if (!succeeded(sw_checkpoint_get_info(checkpoint, &info), why))
        return NULL;
    json_t *objects = json_array();
    for (size_t i = 0; i < info.objects; i++) {
        sw_object_info object = {.size = sizeof object};
        if (!succeeded(sw_checkpoint_get_object(checkpoint, i, &object), why)) {
            json_decref(objects);
            return NULL;
        }
        json_array_append_new(objects, object_as_json(&object));
    }
    const field fields[] = {
        {"path", text_value(path)},
        {"format", json_string(formats[info.format])},
        {"version", info.version > 0 ? count_value(info.version) : json_null()},
        {"files", count_value(info.files)},
        {"bytes", count_value(info.bytes)},
        {"checksummed", json_boolean(info.checksummed)},
        {"metadata", info.metadata ? text_value(info.metadata) : json_null()},
        {"objects", objects},
    };
    return object_of(fields, COUNT_OF(fields));
}

json_t *listing_read(sw_context *context, const char *path, problem *why) {
    sw_checkpoint *checkpoint;
    if (!succeeded(sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint), why))
        return NULL;
    json_t *listing = checkpoint_as_json(checkpoint, path, why);
    sw_checkpoint_close(checkpoint);
    return listing;
}

static char *escaped(const char *text) {
    char *shown = allocate(strlen(text) + 1, ESCAPE_GROWTH);
    escape_controls(text, shown);
    return shown;
}

size_t escaped_width(const char *text) {
    char *shown = escaped(text);
    size_t width = count_characters(shown);
    free(shown);
    return width;
}

void print_escaped(const char *text, size_t width) {
    char *shown = escaped(text);
    size_t used = count_characters(shown);
    printf("%s%*s", shown, used < width ? (int)(width - used) : 0, "");
    free(shown);
}

void listing_print_summary(const json_t *listing) {
    size_t objects = json_array_size(json_object_get(listing, "objects"));
    uint64_t files = count_of(listing, "files");
    print_escaped(text_of(listing, "path"), 0);
    printf(": %s object%s in %s file%s, %s", count_text(objects).text, plural(objects),
           count_text(files).text, plural(files), size_text(count_of(listing, "bytes")).text);
}
