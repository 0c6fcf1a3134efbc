#include "checkpoint/mindspore/list.h"

#include <string.h>
#include <zlib.h>

#include "base/os_memory.h"
#include "checkpoint/files/signature.h"
#include "checkpoint/mindspore/slices.h"

/* What is read ahead after each content that was passed over is mostly wasted. */
#define SKIPPING_BYTES (64 * SW_KIB)

typedef struct listing {
    sw_checkpoint *checkpoint;
    sw_ckpt_decoder decoder;
    sw_buffer spare;
    sw_ckpt_trailer trailer;
    uint32_t whole_crc;
    uint32_t dense_crc; /* MindSpore's writer leaves map parameters out of its sum. */
    bool sealed;
    uint64_t names_bytes;
    sw_ckpt_slices slices;
    char name[SW_MOST_NAME_BYTES + 1]; /* Of `slices`. */
    char next_name[SW_MOST_NAME_BYTES + 1];
} listing;

/* From a file's first bytes, padded with zeros: what else it is, and what to do; or NULL. */
static const char *describe_other_file(const unsigned char start[SW_SIGNATURE_BYTES], size_t size) {
    if (start[0] == (SW_CKPT_FILE_RECORD << 3 | PB_WT_STRING))
        return NULL;
    /* The header's length has 64 bits, and its JSON follows. */
    if (memcmp(start + 4, "\0\0\0\0{", 5) == 0)
        return "it is a safetensors file; give it a name that ends in .safetensors";
    /* A strategy file starts with a number, the pipeline stage. */
    if (start[0] == (1 << 3 | PB_WT_VARINT))
        return "it starts like a parallel strategy file, which holds no weights; name the file "
               "that save_checkpoint wrote";
    return sw_signature_describe(start, size);
}

static sw_status refuse_other_files(const sw_checkpoint *checkpoint, sw_buffer buffer) {
    unsigned char start[SW_SIGNATURE_BYTES] = {0};
    size_t size = sw_min(checkpoint->info.bytes, sizeof start);
    SW_TRY(sw_ckpt_file_read(checkpoint, 0, buffer, start, size));
    /* The first byte tells MindSpore's three ciphers apart. */
    if (start[0] >= 0xD8 && start[0] <= 0xDA && memcmp(start + 1, "\x5E\x3A\x7F", 3) == 0)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is encrypted; load it in MindSpore with its key, and save it without",
                       checkpoint->path);
    const char *kind = describe_other_file(start, size);
    if (!kind)
        return SW_OK;
    return sw_fail(SW_ERROR_CORRUPT, "'%s' is not a MindSpore checkpoint: %s", checkpoint->path,
                   kind);
}

static sw_status find_trailer(listing *list) {
    sw_ckpt_decoder *decoder = &list->decoder;
    sw_ckpt_trailer blank = sw_ckpt_trailer_make(0);
    if (decoder->end < sizeof blank)
        return SW_OK;
    SW_TRY(sw_ckpt_file_read(list->checkpoint, decoder->end - sizeof blank, list->spare,
                             &list->trailer, sizeof blank));
    decoder->summing = memcmp(list->trailer.marker, blank.marker, sizeof blank.marker) == 0;
    if (decoder->summing)
        decoder->end -= sizeof blank;
    return SW_OK;
}

static bool trailer_is(const listing *list, uint32_t crc) {
    sw_ckpt_trailer made = sw_ckpt_trailer_make(crc);
    return memcmp(&list->trailer, &made, sizeof made) == 0;
}

static sw_status check_trailer(listing *list) {
    sw_checkpoint *checkpoint = list->checkpoint;
    checkpoint->info.checksummed = trailer_is(list, list->whole_crc);
    if (checkpoint->info.checksummed || (!list->sealed && trailer_is(list, list->dense_crc)))
        return SW_OK;
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is damaged: its contents do not match its CRC checksum" SW_CKPT_REMEDY,
                   checkpoint->path);
}

static sw_status read_record(listing *list, sw_ckpt_record *record) {
    sw_ckpt_decoder *decoder = &list->decoder;
    uint64_t start = sw_ckpt_offset(decoder);
    decoder->crc = 0;
    SW_TRY(sw_ckpt_record_read(decoder, list->next_name, record));
    list->sealed |= record->sealed;
    if (!decoder->summing && list->sealed)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is truncated: Stepwell wrote it, and the checksum at its end is "
                       "missing" SW_CKPT_REMEDY,
                       decoder->path);
    if (!decoder->summing)
        return SW_OK;
    z_off_t size = (z_off_t)(sw_ckpt_offset(decoder) - start);
    list->whole_crc = (uint32_t)crc32_combine(list->whole_crc, decoder->crc, size);
    if (!record->is_map)
        list->dense_crc = (uint32_t)crc32_combine(list->dense_crc, decoder->crc, size);
    return SW_OK;
}

static sw_status finish_object(listing *list) {
    if (!list->slices.name)
        return SW_OK;
    list->names_bytes += strlen(list->name);
    if (list->names_bytes > SW_CKPT_MOST_NAMES_BYTES)
        return sw_objects_fail(list->checkpoint, "its names pass the limit of %s",
                               sw_size_text(SW_CKPT_MOST_NAMES_BYTES).text);
    return sw_ckpt_slices_finish(list->checkpoint, &list->slices, list->spare);
}

static sw_status list_records(listing *list) {
    sw_ckpt_slices *slices = &list->slices;
    while (sw_ckpt_offset(&list->decoder) < list->decoder.end) {
        uint64_t start = sw_ckpt_offset(&list->decoder);
        sw_ckpt_record record;
        SW_TRY(read_record(list, &record));
        if (!slices->name || record.is_map != slices->last.is_map ||
            strcmp(list->name, list->next_name) != 0) {
            SW_TRY(finish_object(list));
            memcpy(list->name, list->next_name, strlen(list->next_name) + 1);
            *slices = (sw_ckpt_slices){.name = list->name, .where = {start}};
        }
        SW_TRY(
            sw_ckpt_slices_add(list->checkpoint, slices, &record, sw_ckpt_offset(&list->decoder)));
    }
    if (list->decoder.summing)
        SW_TRY(check_trailer(list));
    return finish_object(list);
}

static sw_status list_file(listing *list, sw_buffer memory) {
    sw_ckpt_decoder *decoder = &list->decoder;
    list->spare = sw_buffer_take(&memory, 2 * SW_CKPT_STREAM_BYTES);
    SW_TRY(refuse_other_files(list->checkpoint, list->spare));
    SW_TRY(find_trailer(list));
    sw_buffer buffer = decoder->summing ? memory : sw_buffer_take(&memory, SKIPPING_BYTES);
    SW_TRY(sw_ckpt_file_stream(list->checkpoint, 0, decoder->end, buffer, &decoder->input));
    return list_records(list);
}

sw_status sw_ckpt_list(sw_checkpoint *checkpoint, sw_buffer memory) {
    listing *list = sw_os_allocate(sizeof *list);
    if (!list)
        return SW_ERROR_SYSTEM;
    list->checkpoint = checkpoint;
    list->decoder = (sw_ckpt_decoder){.path = checkpoint->path, .end = checkpoint->info.bytes};
    sw_status status = list_file(list, memory);
    sw_input_close(list->decoder.input);
    sw_os_free(list);
    return status;
}
