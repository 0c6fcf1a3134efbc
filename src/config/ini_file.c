#include "config/ini_file.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_machine.h"
#include "base/os_memory.h"
#include "config/text.h"

#define LARGEST_FILE (256 * SW_KIB)

typedef struct parser {
    const char *rest; /* Of the file's text. */
    int line;
    sw_status status; /* Reading stops at a failure, so `line` is then its line. */
    sw_ini_visitor visit;
    void *user;
} parser;

/* The length of a line before its comment, which starts the line or follows a blank. */
static size_t length_before_comment(const char *line, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (strchr("#;", line[i]) && (i == 0 || strchr(SW_BLANKS, line[i - 1])))
            return i;
    return length;
}

/* Gives inih one whole line at a time. Left to itself it would split a long line, take an indented
 * one as more of the value above, and keep a # comment as part of a value. */
static char *next_line(char *buffer, int capacity, void *user) {
    parser *self = user;
    if (self->status != SW_OK || *self->rest == '\0')
        return NULL;
    const char *line = self->rest + strspn(self->rest, " \t");
    size_t length = strcspn(line, "\r\n");
    self->rest = line + length + (line[length] == '\r');
    self->rest += *self->rest == '\n';
    self->line++;

    length = sw_trimmed_length(line, length_before_comment(line, length));
    size_t longest = (size_t)capacity - sizeof "\n";
    if (length > longest) {
        self->status = sw_fail(SW_ERROR_ARGUMENT,
                               "the line has %zu bytes, and at most %zu fit; shorten it, or give "
                               "this setting in the environment",
                               length, longest);
        return NULL;
    }
    snprintf(buffer, (size_t)capacity, "%.*s\n", (int)length, line);
    return buffer;
}

static sw_status visit_unquoted(const parser *self, const char *name, const char *value) {
    if (value[0] != '"' && value[0] != '\'')
        return self->visit(self->user, name, value);
    size_t length = strlen(value);
    if (length < 2 || value[length - 1] != value[0])
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the value %s lacks its closing quote; note that # or ; after a blank "
                       "starts a comment, even in quotes",
                       value);
    char *inner;
    SW_TRY(sw_copy_text(value + 1, &inner));
    inner[length - 2] = '\0';
    sw_status status = self->visit(self->user, name, inner);
    sw_os_free(inner);
    return status;
}

static int take_value(void *user, const char *section, const char *name, const char *value) {
    (void)section;
    parser *self = user;
    self->status = visit_unquoted(self, name, value);
    return self->status == SW_OK;
}

static sw_status parse(const char *path, const char *text, sw_ini_visitor visit, void *user) {
    parser self = {.rest = text, .visit = visit, .user = user};
    int first_bad_line = ini_parse_stream(next_line, &self, take_value, &self);
    if (first_bad_line != 0 && (self.status == SW_OK || first_bad_line < self.line))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "%s, line %d: this is no setting; write name = value, a [section] or a # "
                       "comment",
                       path, first_bad_line);
    if (self.status != SW_OK)
        return sw_fail_errno(self.status, sw_last_errno(), "%s, line %d: %s", path, self.line,
                             sw_last_error());
    return SW_OK;
}

/* `text` has LARGEST_FILE + 1 zeroed bytes. */
static sw_status read_text(const char *what, const char *path, char *text) {
    size_t length;
    SW_TRY(sw_os_read_start(what, path, text, LARGEST_FILE + 1, &length));
    if (length > LARGEST_FILE)
        return sw_fail(SW_ERROR_ARGUMENT, "%s %s is over %s; name an INI file", what, path,
                       sw_size_text(LARGEST_FILE).text);
    if (strlen(text) < length)
        return sw_fail(SW_ERROR_ARGUMENT, "%s %s holds a zero byte; save it as UTF-8 text", what,
                       path);
    if (text[strspn(text, SW_BLANKS)] == '{')
        return sw_fail(SW_ERROR_ARGUMENT,
                       "%s %s looks like JSON; write it as INI, with a `name = value` on each line",
                       what, path);
    return SW_OK;
}

sw_status sw_ini_file_visit(const char *what, const char *path, sw_ini_visitor visit, void *user) {
    char *text = sw_os_allocate(LARGEST_FILE + 1);
    if (!text)
        return SW_ERROR_SYSTEM;
    sw_status status = read_text(what, path, text);
    if (status == SW_OK)
        status = parse(path, text, visit, user);
    sw_os_free(text);
    return status;
}
