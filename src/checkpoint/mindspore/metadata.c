#include "checkpoint/mindspore/metadata.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

#include "base/os_memory.h"
#include "checkpoint/mindspore/file.h"

/* Metadata stays in memory, outside the budget, while its checkpoint is open. */
#define MOST_CHARACTERS (2 * SW_MIB)
#define LAST_CODE_POINT 0x10FFFF

/* UTF-32, under the name for which the C library needs no module. */
#define WIDE "UCS-4LE"

static sw_status not_text(const char *path) {
    return sw_fail(SW_ERROR_CORRUPT, "'%s' is damaged: its metadata is not text" SW_CKPT_REMEDY,
                   path);
}

/* Gives `text` to `sink` in another encoding. */
static sw_status recode(const char *path, const char *from, const char *to, const char *text,
                        size_t size, sw_sink sink) {
    iconv_t converter = iconv_open(to, from);
    if (converter == (iconv_t)-1) {
        int cause = errno;
        return sw_fail_errno(SW_ERROR_SYSTEM, cause,
                             "cannot convert the metadata of '%s': %s; lower offload_cpu_size or "
                             "raise the process's limit",
                             path, sw_errno_text(cause).text);
    }
    sw_status status = SW_OK;
    while (status == SW_OK && size > 0) {
        char piece[4096];
        char *end = piece;
        size_t room = sizeof piece;
        if (iconv(converter, (char **)&text, &size, &end, &room) == (size_t)-1 && errno != E2BIG)
            status = not_text(path);
        else
            status = sink.take(sink.user, piece, (size_t)(end - piece));
    }
    iconv_close(converter);
    return status;
}

sw_status sw_ckpt_metadata_read(sw_checkpoint *checkpoint, const uint64_t where[2], uint64_t bytes,
                                sw_buffer buffer) {
    size_t characters = bytes / sizeof(uint32_t);
    if (characters > MOST_CHARACTERS)
        return sw_fail(SW_ERROR_CORRUPT, "'%s' has metadata of more than %s characters",
                       checkpoint->path, sw_count_text(MOST_CHARACTERS).text);
    sw_ckpt_file *opened = checkpoint->state;
    sw_os_free(opened->metadata);
    opened->metadata = sw_os_allocate(bytes + 1);
    if (!opened->metadata)
        return SW_ERROR_SYSTEM;
    char *text = opened->metadata;
    char *end = text;
    SW_TRY(sw_ckpt_file_pour(checkpoint, where, bytes, buffer, sw_copying_sink(&end)));
    for (size_t i = 0; i < characters; i++) {
        uint32_t character;
        memcpy(&character, text + i * sizeof character, sizeof character);
        if (character == 0 || character > LAST_CODE_POINT)
            return not_text(checkpoint->path);
    }
    /* No character grows, so the text is converted in place. */
    end = text;
    SW_TRY(recode(checkpoint->path, WIDE, "UTF-8", text, bytes, sw_copying_sink(&end)));
    *end = '\0';
    checkpoint->info.metadata = text;
    return SW_OK;
}

sw_status sw_ckpt_metadata_pour(const sw_save *save, sw_sink sink) {
    return recode(save->path, "UTF-8", WIDE, save->metadata, strlen(save->metadata), sink);
}

static sw_status count_bytes(void *user, const void *bytes, size_t size) {
    (void)bytes;
    *(uint64_t *)user += size;
    return SW_OK;
}

sw_status sw_ckpt_metadata_measure(const sw_save *save, uint64_t *bytes) {
    *bytes = 0;
    SW_TRY(sw_ckpt_metadata_pour(save, (sw_sink){count_bytes, bytes}));
    if (*bytes / sizeof(uint32_t) > MOST_CHARACTERS)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "cannot save '%s': a MindSpore file takes metadata of at most %s "
                       "characters; shorten it, or save to a folder",
                       save->path, sw_count_text(MOST_CHARACTERS).text);
    return SW_OK;
}
