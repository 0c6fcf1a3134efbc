#include "logs/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/allocate.h"
#include "common/relay.h"
#include "common/text.h"

enum {
    /* Where pieces end is part of a text_mark's hash. */
    PIECE_BYTES = 64 * 1024,
    /* zlib skips a copy when a piece is at least twice its buffer. */
    ZLIB_BUFFER_BYTES = PIECE_BYTES / 2,
    PIECES_AHEAD = 8,
};

/* What one read gave. */
typedef struct piece {
    char *text;
    size_t length;
    bool is_last;
    uint64_t offset;
    int status; /* zlib's. */
    int system_error;
} piece;

typedef struct unpacker {
    relay ring;
    gzFile file;
    piece pieces[PIECES_AHEAD];
    char texts[PIECES_AHEAD][PIECE_BYTES + 1];
} unpacker;

bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *source_name(const char *path) {
    return is_standard_input(path) ? "standard input" : path;
}

static bool cannot_open(const char *path, problem *why) {
    return failure_at(why, source_name(path), 0, "cannot open it: %s; %s", strerror(errno),
                      remedy_for(errno, "check the path and its permissions"));
}

bool source_examine(const char *path, source_facts *facts, problem *why) {
    struct stat status;
    if ((is_standard_input(path) ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0)
        return cannot_open(path, why);
    if (S_ISDIR(status.st_mode))
        return failure_at(why, source_name(path), 0, "this is a folder; name the files in it");
    bool is_file = S_ISREG(status.st_mode);
    *facts = (source_facts){.can_reopen = is_file && !is_standard_input(path),
                            .bytes = is_file ? (uint64_t)status.st_size : 0};
    return true;
}

static uint64_t count_lines(const source *input) {
    uint64_t lines = 0;
    for (size_t i = 0; i < input->length; i++)
        lines += input->text[i] == '\n';
    return lines;
}

static piece read_piece(gzFile file, char *text, size_t bytes) {
    int got = gzread(file, text, (unsigned)bytes);
    piece next = {.text = text, .length = got > 0 ? (size_t)got : 0, .system_error = errno};
    text[next.length] = '\0';
    z_off_t offset = gzoffset(file);
    next.offset = offset > 0 ? (uint64_t)offset : 0;
    gzerror(file, &next.status);
    next.is_last = next.length < bytes || next.status != Z_OK;
    return next;
}

static bool take_piece(source *input, piece next, uint64_t line, problem *why) {
    input->text = next.text;
    input->length = next.length;
    input->ended = next.is_last;
    input->offset = next.offset;
    if (next.status == Z_OK)
        return true;
    line += count_lines(input);
    if (next.status == Z_ERRNO)
        return failure_at(why, input->name, line, "cannot read on from here: %s",
                          strerror(next.system_error));
    return failure_at(why, input->name, line, "the gzip data %s; copy or compress the file again",
                      next.status == Z_BUF_ERROR ? "is truncated here" : "is damaged");
}

static bool starts_with(const source *input, const char *mark) {
    return strncmp(input->text, mark, strlen(mark)) == 0;
}

/* Each is known by its first bytes. */
static bool refuse_other_formats(const source *input, problem *why) {
    static const char utf16[] =
        "the text is UTF-16; save it as UTF-8, or pipe it through 'iconv -f UTF-16 -t UTF-8'";
    static const char *const formats[][2] = {
        {"\xFF\xFE", utf16},
        {"\xFE\xFF", utf16},
        {"PK\3\4", "this is a workbook, such as .xlsx, or a zip archive; save the sheet as CSV "
                   "(UTF-8), or unpack the archive"},
        {"\xD0\xCF\x11\xE0", "this is an .xls workbook; save the sheet as CSV (UTF-8)"},
        {"PAR1\x15", "this is a Parquet file; export it as CSV"},
        {"\x28\xB5\x2F\xFD", "this is packed by zstd; pipe it through 'zstd -dc', and name '-'"},
        {"\3757zXZ", "this is packed by xz; pipe it through 'xz -dc', and name '-'"},
        {"BZh91AY&SY", "this is packed by bzip2; pipe it through 'bzip2 -dc', and name '-'"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (starts_with(input, formats[i][0]))
            return failure_at(why, input->name, 1, "%s", formats[i][1]);
    return true;
}

/* An object, or a list of them, begins the text. The first line's end and its tabs tell that from a
 * log whose first column holds JSON. */
static bool is_json(const source *input) {
    static const char blanks[] = " \t\r\n";
    const char *line = input->text + strspn(input->text, blanks);
    const char *brace = line + strspn(line, "[ \t\r\n");
    if (*brace != '{' || brace[1 + strspn(brace + 1, blanks)] != '"')
        return false;
    size_t length = strcspn(line, "\t\r\n");
    if (line[length] == '\t')
        return false;
    while (line[length - 1] == ' ')
        length--;
    return line[length] == '\0' || strchr("{}[],", line[length - 1]);
}

static void drop_byte_order_mark(source *input) {
    static const char mark[] = "\xEF\xBB\xBF";
    if (starts_with(input, mark)) {
        input->length -= strlen(mark);
        memmove(input->text, input->text + strlen(mark), input->length + 1);
    }
}

bool source_open(source *input, const char *path, size_t first_bytes, problem *why) {
    *input = (source){.name = source_name(path)};
    input->file = is_standard_input(path) ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path, "rbe");
    if (!input->file)
        return cannot_open(path, why);
    gzbuffer(input->file, ZLIB_BUFFER_BYTES);
    input->buffer = allocate((first_bytes > PIECE_BYTES ? first_bytes : PIECE_BYTES) + 1, 1);
    if (!take_piece(input, read_piece(input->file, input->buffer, first_bytes), 1, why) ||
        !refuse_other_formats(input, why))
        return false;
    drop_byte_order_mark(input);
    return !is_json(input) ||
           failure_at(why, input->name, 1,
                      "this is JSON or JSON lines; convert it to CSV with a column for each field");
}

static void unpack_all(void *user) {
    unpacker *ahead = user;
    piece next;
    do {
        size_t slot = ahead->ring.filling;
        ahead->pieces[slot] = next = read_piece(ahead->file, ahead->texts[slot], PIECE_BYTES);
    } while (relay_pass(&ahead->ring) && !next.is_last);
}

static bool start_unpacking(source *input, problem *why) {
    input->ahead = allocate(1, sizeof *input->ahead);
    input->ahead->file = input->file;
    return relay_start(&input->ahead->ring, PIECES_AHEAD, unpack_all, input->ahead, why);
}

/* Plain text costs less to read than to hand from one thread to another. */
bool source_advance(source *input, uint64_t line, problem *why) {
    if (input->ahead)
        relay_release(&input->ahead->ring);
    else if (gzdirect(input->file))
        return take_piece(input, read_piece(input->file, input->buffer, PIECE_BYTES), line, why);
    else if (!start_unpacking(input, why))
        return false;
    size_t slot;
    return relay_take(&input->ahead->ring, &slot, why) &&
           take_piece(input, input->ahead->pieces[slot], line, why);
}

void source_close(source *input) {
    if (input->ahead)
        relay_stop(&input->ahead->ring);
    if (input->file)
        gzclose(input->file);
    free(input->ahead);
    free(input->buffer);
    *input = (source){0};
}
