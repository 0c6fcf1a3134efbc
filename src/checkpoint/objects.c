#include "checkpoint/objects.h"

#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "checkpoint/files/json.h"
#include "table/options.h"

static void free_object(sw_stored *object) {
    if (object)
        sw_os_free(object->default_row);
    sw_os_free(object);
}

static sw_status shape_table(const sw_checkpoint *checkpoint, sw_stored *table) {
    sw_object_info *info = &table->info;
    if (info->rank > SW_MAX_VALUE_RANK)
        return sw_objects_fail(checkpoint, "a row of '%.200s' has %zu axes, and %d is the most",
                               info->name, info->rank, SW_MAX_VALUE_RANK);
    SW_TRY(sw_table_options_init(&table->options, sizeof table->options, 1));
    table->options.value_dtype = info->dtype;
    table->options.value_rank = info->rank;
    for (size_t axis = 0; axis < info->rank; axis++)
        table->options.value_shape[axis] = info->shape[axis];
    sw_spec spec;
    if (sw_spec_read(&table->options, &spec) != SW_OK)
        return sw_objects_fail(checkpoint, "no table can hold '%.200s' (%s)", info->name,
                               sw_last_error());
    info->options = &table->options;
    info->bytes = 0;
    info->shards = 1;
    return SW_OK;
}

static sw_status make_room(sw_checkpoint *checkpoint) {
    size_t count = checkpoint->info.objects;
    if (count == SW_MOST_OBJECTS)
        return sw_objects_fail(checkpoint, "it passes the limit of %s objects",
                               sw_count_text(SW_MOST_OBJECTS).text);
    if (count < checkpoint->capacity)
        return SW_OK;
    size_t capacity = sw_max(2 * count, 16);
    sw_stored **objects = sw_os_allocate(capacity * sizeof(sw_stored *));
    if (!objects)
        return SW_ERROR_SYSTEM;
    if (count > 0)
        memcpy(objects, checkpoint->objects, count * sizeof(sw_stored *));
    sw_os_free(checkpoint->objects);
    checkpoint->objects = objects;
    checkpoint->capacity = capacity;
    return SW_OK;
}

static sw_status enter(sw_checkpoint *checkpoint, sw_stored *object) {
    const json_t *taken = json_object_get(checkpoint->numbers, object->info.name);
    size_t number = taken ? (size_t)json_integer_value(taken) : checkpoint->info.objects;
    if (!taken) {
        SW_TRY(make_room(checkpoint));
        if (json_object_set_new(checkpoint->numbers, object->info.name,
                                json_integer((json_int_t)number)) != 0)
            return sw_json_is_text(object->info.name)
                       ? sw_json_fail_memory()
                       : sw_objects_fail(checkpoint, "the name of object %zu is not UTF-8",
                                         number + 1);
        checkpoint->info.objects++;
    }
    free_object(checkpoint->objects[number]);
    checkpoint->objects[number] = object;
    return SW_OK;
}

sw_status sw_objects_add(sw_checkpoint *checkpoint, const char *name, sw_object_kind kind,
                         sw_dtype dtype, size_t rank, const uint64_t *shape, sw_stored **added) {
    size_t name_bytes = strlen(name);
    uint64_t bytes;
    if (name_bytes > SW_MOST_NAME_BYTES)
        return sw_objects_fail(checkpoint, "the name '%.200s...' passes the limit of %s", name,
                               sw_size_text(SW_MOST_NAME_BYTES).text);
    if (rank > SW_MAX_ARRAY_RANK || !sw_dtype_array_bytes(dtype, rank, shape, &bytes))
        return sw_objects_fail(checkpoint, "'%.200s' has over %d axes, or an impossible size", name,
                               SW_MAX_ARRAY_RANK);
    sw_stored *made = sw_os_allocate(sizeof *made + rank * sizeof *shape + name_bytes + 1);
    if (!made)
        return SW_ERROR_SYSTEM;
    for (size_t axis = 0; axis < rank; axis++)
        made->shape[axis] = shape[axis];
    made->info = (sw_object_info){
        .name = memcpy(made->shape + rank, name, name_bytes + 1),
        .kind = kind,
        .dtype = dtype,
        .rank = rank,
        .shape = made->shape,
        .bytes = bytes,
    };
    sw_status status = kind == SW_OBJECT_TABLE ? shape_table(checkpoint, made) : SW_OK;
    if (status == SW_OK)
        status = enter(checkpoint, made);
    if (status == SW_OK)
        *added = made;
    else
        free_object(made);
    return status;
}

const char *sw_kind_name(sw_object_kind kind) {
    static const char *const names[] = {
        [SW_OBJECT_TABLE] = "table", [SW_OBJECT_ARRAY] = "array", [SW_OBJECT_TENSOR] = "tensor"};
    return (unsigned)kind < SW_COUNT_OF(names) ? names[kind] : NULL;
}

sw_stored *sw_objects_find(const sw_checkpoint *checkpoint, const char *name) {
    const json_t *number = json_object_get(checkpoint->numbers, name);
    return number ? checkpoint->objects[json_integer_value(number)] : NULL;
}

void sw_objects_destroy(sw_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->info.objects; i++)
        free_object(checkpoint->objects[i]);
    sw_os_free(checkpoint->objects);
    json_decref(checkpoint->numbers);
}
