#include "checkpoint/encoding/arrays.h"

#include "base/os_memory.h"

sw_safetensors_entry sw_array_tensor(const char *name, sw_dtype dtype, size_t rank,
                                     const uint64_t *shape, const uint64_t *bytes) {
    if (sw_safetensors_takes(dtype, rank, shape))
        return (sw_safetensors_entry){.name = name, .dtype = dtype, .rank = rank, .shape = shape};
    return (sw_safetensors_entry){.name = name, .dtype = SW_UINT8, .rank = 1, .shape = bytes};
}

static size_t alignment_of(const sw_planned_tensor *tensor) {
    return sw_clamp(sw_dtype_bits(tensor->entry.dtype) / 8, 1, 8);
}

static sw_status write_bytes(void *output, const void *bytes, size_t size) {
    return sw_output_write(output, bytes, size);
}

/* Arrays that follow each other share one output. */
static sw_status fill(const sw_save *save, const sw_item *const *arrays, sw_safetensors *file,
                      sw_output **output) {
    for (size_t i = 0; i < file->count; i++) {
        if (!arrays[i])
            continue;
        if (!*output)
            SW_TRY(sw_output_open(file->queue, file->file, file->entries[i].offset, save->memory,
                                  output));
        SW_TRY(sw_item_pour(save, arrays[i], (sw_sink){write_bytes, *output}));
        file->entries[i].checksum = sw_output_take_checksum(*output);
        if (i + 1 == file->count || !arrays[i + 1]) {
            SW_TRY(sw_output_flush(*output));
            sw_output_close(*output);
            *output = NULL;
        }
    }
    return SW_OK;
}

sw_status sw_arrays_write(const sw_save *save, const char *path, const sw_planned_tensor *tensors,
                          size_t count, const json_t *metadata, sw_safetensors **file) {
    sw_safetensors_entry *entries =
        sw_os_allocate((count + 1) * (sizeof *entries + sizeof(sw_item *)));
    if (!entries)
        return SW_ERROR_SYSTEM;
    const sw_item **arrays = (const sw_item **)(entries + count);
    size_t placed = 0;
    for (size_t alignment = 8; alignment > 0; alignment /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (alignment_of(&tensors[i]) == alignment) {
                entries[placed] = tensors[i].entry;
                arrays[placed++] = tensors[i].array;
            }
        }
    }
    sw_output *output = NULL;
    sw_status status =
        sw_safetensors_create(save->job->context->queue, path, entries, count, metadata, file);
    if (status == SW_OK)
        status = fill(save, arrays, *file, &output);
    sw_output_close(output);
    sw_os_free(entries);
    return status;
}
