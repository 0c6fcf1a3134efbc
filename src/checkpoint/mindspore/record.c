#include "checkpoint/mindspore/record.h"

#include <string.h>

#include <stepwell/export.h>

#include "base/dtype.h"
#include "checkpoint/objects.h"

enum {
    MOST_TYPE_BYTES = 31
};

static sw_status read_text(sw_ckpt_decoder *decoder, const sw_ckpt_field *field, size_t most,
                           char *text) {
    if (field->value > most)
        return sw_ckpt_malformed(decoder, "a name is too long");
    SW_TRY(sw_ckpt_decode_bytes(decoder, text, field->value));
    text[field->value] = '\0';
    if (strlen(text) != field->value)
        return sw_ckpt_malformed(decoder, "a name holds a zero byte");
    return SW_OK;
}

static sw_status add_dim(const sw_ckpt_decoder *decoder, uint64_t dim, sw_ckpt_tensor *tensor) {
    if (dim > INT64_MAX)
        return sw_ckpt_malformed(decoder, "an axis has a negative length");
    if (tensor->rank == SW_MAX_ARRAY_RANK)
        return sw_ckpt_malformed(decoder, "a tensor has more than 64 axes");
    tensor->dims[tensor->rank++] = dim;
    return SW_OK;
}

static sw_status read_packed_dims(sw_ckpt_decoder *decoder, uint64_t end, sw_ckpt_tensor *tensor) {
    while (sw_ckpt_offset(decoder) < end) {
        uint64_t dim;
        SW_TRY(sw_ckpt_decode_varint(decoder, end, &dim));
        SW_TRY(add_dim(decoder, dim, tensor));
    }
    return SW_OK;
}

static sw_status read_type(sw_ckpt_decoder *decoder, const sw_ckpt_field *field,
                           sw_ckpt_tensor *tensor) {
    char name[MOST_TYPE_BYTES + 1];
    SW_TRY(read_text(decoder, field, MOST_TYPE_BYTES, name));
    tensor->type = sw_ckpt_type_named(name);
    if (tensor->type)
        return SW_OK;
    for (char *letter = name; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' has a tensor of the unknown type '%s', near byte %s; cast it to another "
                   "in MindSpore, and save again",
                   decoder->path, name, sw_count_text(sw_ckpt_offset(decoder)).text);
}

static sw_status count_erased(sw_ckpt_decoder *decoder, uint64_t left, uint64_t *erased) {
    int32_t statuses[SW_CKPT_PIECE];
    *erased = 0;
    for (size_t count; left > 0; left -= count) {
        count = sw_min(left, SW_CKPT_PIECE);
        SW_TRY(sw_ckpt_decode_bytes(decoder, statuses, count * sizeof *statuses));
        for (size_t i = 0; i < count; i++) {
            if (statuses[i] < SW_ROW_UNCHANGED || statuses[i] > SW_ROW_ERASED)
                return sw_ckpt_malformed(decoder, "a key's status is not 0, 1 or 2");
            *erased += statuses[i] == SW_ROW_ERASED;
        }
    }
    return SW_OK;
}

/* As protobuf has it, a field that comes again adds to a list and replaces anything else, and
 * unknown fields are skipped. `erased` is NULL unless the content is statuses to be counted. */
static sw_status read_tensor(sw_ckpt_decoder *decoder, uint64_t end, sw_ckpt_tensor *tensor,
                             uint64_t *erased) {
    while (sw_ckpt_offset(decoder) < end) {
        sw_ckpt_field field;
        SW_TRY(sw_ckpt_decode_field(decoder, end, &field));
        uint32_t bytes_of = field.type == PB_WT_STRING ? field.number : 0;
        if (field.number == SW_CKPT_TENSOR_DIMS && field.type == PB_WT_VARINT) {
            SW_TRY(add_dim(decoder, field.value, tensor));
        } else if (bytes_of == SW_CKPT_TENSOR_DIMS) {
            SW_TRY(read_packed_dims(decoder, field.end, tensor));
        } else if (bytes_of == SW_CKPT_TENSOR_TYPE) {
            SW_TRY(read_type(decoder, &field, tensor));
        } else if (bytes_of == SW_CKPT_TENSOR_CONTENT) {
            tensor->offset = sw_ckpt_offset(decoder);
            tensor->bytes = field.value;
            if (erased)
                SW_TRY(count_erased(decoder, field.value / sizeof(int32_t), erased));
        }
        SW_TRY(sw_ckpt_pass_to(decoder, field.end));
    }
    return SW_OK;
}

static sw_status read_map(sw_ckpt_decoder *decoder, uint64_t end, bool counting,
                          sw_ckpt_record *record) {
    while (sw_ckpt_offset(decoder) < end) {
        sw_ckpt_field field;
        SW_TRY(sw_ckpt_decode_field(decoder, end, &field));
        if (field.number == SW_CKPT_MAP_TENSOR && field.type == PB_WT_STRING) {
            if (record->count == SW_CKPT_PARTS)
                return sw_ckpt_malformed(decoder, "a map parameter has more than three tensors");
            size_t part = record->count++;
            uint64_t *erased = counting && part == SW_CKPT_STATUSES ? &record->erased : NULL;
            SW_TRY(read_tensor(decoder, field.end, &record->tensors[part], erased));
        }
        SW_TRY(sw_ckpt_pass_to(decoder, field.end));
    }
    return SW_OK;
}

static sw_status read_body(sw_ckpt_decoder *decoder, const sw_ckpt_field *field, bool counting,
                           sw_ckpt_record *record) {
    bool is_map = field->number == SW_CKPT_RECORD_MAP;
    if (record->count > 0 && record->is_map != is_map)
        return sw_ckpt_malformed(decoder, "a record has both a tensor and a map parameter");
    record->is_map = is_map;
    if (is_map)
        return read_map(decoder, field->end, counting, record);
    record->count = 1;
    return read_tensor(decoder, field->end, &record->tensors[0], NULL);
}

sw_status sw_ckpt_record_read(sw_ckpt_decoder *decoder, char *name, sw_ckpt_record *record) {
    uint64_t end;
    SW_TRY(sw_ckpt_decode_record(decoder, &end));
    *record = (sw_ckpt_record){0};
    bool named = false;
    while (sw_ckpt_offset(decoder) < end) {
        sw_ckpt_field field;
        SW_TRY(sw_ckpt_decode_field(decoder, end, &field));
        uint32_t bytes_of = field.type == PB_WT_STRING ? field.number : 0;
        named |= bytes_of == SW_CKPT_RECORD_NAME;
        record->sealed |= field.number == SW_CKPT_RECORD_SEALED;
        if (bytes_of == SW_CKPT_RECORD_NAME && name)
            SW_TRY(read_text(decoder, &field, SW_MOST_NAME_BYTES, name));
        else if (bytes_of == SW_CKPT_RECORD_TENSOR || bytes_of == SW_CKPT_RECORD_MAP)
            SW_TRY(read_body(decoder, &field, name != NULL, record));
        SW_TRY(sw_ckpt_pass_to(decoder, field.end));
    }
    if (!named || record->count == 0)
        return sw_ckpt_malformed(decoder, "a record lacks its name or its tensor");
    /* No content starts at offset 0. */
    for (size_t i = 0; i < record->count; i++)
        if (!record->tensors[i].type || record->tensors[i].offset == 0)
            return sw_ckpt_malformed(decoder, "a tensor lacks its type or its content");
    return SW_OK;
}

static bool is_filled(const sw_ckpt_tensor *tensor) {
    uint64_t bytes;
    return tensor->rank > 0 &&
           sw_dtype_array_bytes(tensor->type->dtype, tensor->rank, tensor->dims, &bytes) &&
           bytes == tensor->bytes;
}

/* What is wrong with a map's tensors, or NULL. */
static const char *find_map_fault(const sw_ckpt_record *record) {
    const sw_ckpt_tensor *keys = &record->tensors[SW_CKPT_KEYS];
    const sw_ckpt_tensor *values = &record->tensors[SW_CKPT_VALUES];
    const sw_ckpt_tensor *statuses = &record->tensors[SW_CKPT_STATUSES];
    sw_dtype held = values->type->dtype;
    if (keys->type->dtype != SW_INT32 && keys->type->dtype != SW_INT64)
        return "keys that are neither int32 nor int64";
    if (held != SW_FLOAT32 && held != SW_FLOAT16 && held != SW_BFLOAT16 && held != SW_FLOAT64)
        return "values that are not float16, bfloat16, float32 or float64";
    if (statuses->type->dtype != SW_INT32)
        return "statuses that are not int32";
    if (!is_filled(keys) || !is_filled(values) || !is_filled(statuses))
        return "a tensor whose content does not fit its shape";
    if (keys->rank != 1 || statuses->rank != 1 || keys->dims[0] != statuses->dims[0])
        return "other than one status for each key";
    return NULL;
}

sw_status sw_ckpt_record_check_map(const char *path, const char *name, const sw_ckpt_record *record,
                                   uint64_t *keys, uint64_t *rows) {
    const char *fault = find_map_fault(record);
    if (fault)
        return sw_fail(SW_ERROR_CORRUPT, "'%s': the map parameter '%.200s' has %s", path, name,
                       fault);
    *keys = record->tensors[SW_CKPT_KEYS].dims[0];
    *rows = record->tensors[SW_CKPT_VALUES].dims[0];
    return SW_OK;
}
