/* A subcommand's arguments: its own flags, the library's settings, and --help. */
#ifndef CLI_TERMINAL_FLAGS_H
#define CLI_TERMINAL_FLAGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/settings.h>

#include "common/problem.h"

/* One of the pointers is set. It gives the flag's type, and where its value goes. */
typedef struct flag {
    const char *name;       /* With its dashes. */
    const char *value_name; /* For --help. NULL for a flag without a value. */
    const char *help;

    bool *present;
    const char **text;
    double *positive;
    uint64_t *integer; /* From `least` to `most`. */
    uint64_t least, most;
    size_t *choice; /* An index into `choices`, which ends with NULL. */
    const char *const *choices;
} flag;

typedef struct syntax {
    const char *usage;
    const char *description;
    const flag *flags;
    size_t flag_count;
    /* What the operands are, for the message when their number is wrong. NULL if it takes none. */
    const char *operands;
    size_t least_operands, most_operands;
    bool prints_data; /* Whether its output is commonly wanted in a file. */
} syntax;

typedef struct arguments {
    const char *subcommand;
    char **words; /* What follows the subcommand. Parsing leaves only the operands. */
    size_t count;
    sw_settings *settings;
} arguments;

/* Whether the subcommand should run. After --help it should not, and `why` is left as it was. */
bool flags_parse(const syntax *grammar, arguments *given, problem *why);

#endif
