#include "terminal/flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"

enum {
    HELP_INDENT = 30,
    HELP_WIDTH = 100,
};

static const flag config_flag = {.name = "--config",
                                 .value_name = "FILE",
                                 .help = "an INI file of settings (default: STEPWELL_CONFIG)"};

/* The name with dashes for its underscores. */
static phrase dashed(const char *prefix, const char *name) {
    phrase result;
    snprintf(result.text, sizeof result.text, "%s%s", prefix, name);
    for (char *at = strchr(result.text, '_'); at; at = strchr(at, '_'))
        *at = '-';
    return result;
}

static phrase setting_flag(const sw_setting_info *setting) {
    return dashed("--", setting->name);
}

/* Steps through the settings that can be set. `*next` starts at 0. */
static bool next_setting(size_t *next, sw_setting_info *setting) {
    while (*next < sw_setting_count()) {
        *setting = (sw_setting_info){.size = sizeof *setting};
        if (sw_setting_describe((*next)++, setting) == SW_OK && !setting->read_only)
            return true;
    }
    return false;
}

static void print_flag(const char *name, const char *value_name, const char *help) {
    int column = printf("  %s %s", name, value_name ? value_name : "");
    while (*help) {
        int length = (int)strcspn(help, " ");
        if (column + 1 + length > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column +=
            printf("%*s%.*s", column < HELP_INDENT ? HELP_INDENT - column : 1, "", length, help);
        help += length + (help[length] == ' ');
    }
    putchar('\n');
}

static void print_help(const syntax *grammar) {
    static const char *const value_names[] = {
        [SW_SETTING_SIZE] = "SIZE",    [SW_SETTING_INTEGER] = "N", [SW_SETTING_NUMBER] = "X",
        [SW_SETTING_BOOLEAN] = "BOOL", [SW_SETTING_TEXT] = "TEXT",
    };
    printf("Usage: %s\n\n%s\n\nFlags:\n", grammar->usage, grammar->description);
    for (size_t i = 0; i < grammar->flag_count; i++)
        print_flag(grammar->flags[i].name, grammar->flags[i].value_name, grammar->flags[i].help);
    print_flag("--help", NULL, "print this help");

    puts("\nSettings (a flag beats STEPWELL_<NAME> in the environment, which beats the file):");
    print_flag(config_flag.name, config_flag.value_name, config_flag.help);
    sw_setting_info setting;
    for (size_t next = 0; next_setting(&next, &setting);) {
        char help[1024];
        snprintf(help, sizeof help, "%s (default: %s)", setting.help, setting.default_help);
        print_flag(setting_flag(&setting).text, value_names[setting.type], help);
    }
}

static bool asks_for_help(const arguments *given) {
    for (size_t i = 0; i < given->count && strcmp(given->words[i], "--") != 0; i++)
        if (strcmp(given->words[i], "--help") == 0 || strcmp(given->words[i], "-h") == 0)
            return true;
    return false;
}

static bool store_integer(const flag *option, const char *value, problem *why) {
    char *end;
    errno = 0;
    uint64_t integer = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)value[0]) || *end || errno || integer < option->least ||
        integer > option->most)
        return misuse(why, "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not %s",
                      option->name, option->least, option->most, quoted(value).text);
    *option->integer = integer;
    return true;
}

static bool store_positive(const flag *option, const char *value, problem *why) {
    char *end;
    double number = strtod(value, &end);
    if (*end || !isfinite(number) || number <= 0)
        return misuse(why, "%s takes a number above 0, not %s", option->name, quoted(value).text);
    *option->positive = number;
    return true;
}

static bool store_choice(const flag *option, const char *value, problem *why) {
    phrase all = {""};
    for (size_t i = 0; option->choices[i]; i++) {
        if (strcasecmp(dashed("", value).text, dashed("", option->choices[i]).text) == 0) {
            *option->choice = i;
            return true;
        }
        size_t used = strlen(all.text);
        snprintf(all.text + used, sizeof all.text - used, "%s%s", i > 0 ? ", " : "",
                 option->choices[i]);
    }
    return misuse(why, "%s takes one of %s, not %s", option->name, all.text, quoted(value).text);
}

static bool store(const flag *option, const char *value, problem *why) {
    if (option->integer)
        return store_integer(option, value, why);
    if (option->positive)
        return store_positive(option, value, why);
    if (option->choice)
        return store_choice(option, value, why);
    /* Whoever writes --ignore twice means both, so letting the last win would mislead. */
    if (*option->text)
        return misuse(
            why, "%s is given twice; give it once%s", option->name,
            strcmp(option->value_name, "COLUMNS") == 0 ? ", with commas between the columns" : "");
    *option->text = value;
    return true;
}

/* The word being parsed, as a flag's name and its value. */
typedef struct cursor {
    arguments *given;
    size_t next;
    phrase name;
    const char *value; /* NULL until take_value, unless the word has an equals sign. */
} cursor;

static bool take_value(cursor *at, problem *why) {
    const arguments *given = at->given;
    if (!at->value && at->next < given->count && strncmp(given->words[at->next], "--", 2) != 0)
        at->value = given->words[at->next++];
    return at->value || misuse(why, "%s needs a value", at->name.text);
}

static bool is_named(const cursor *at, const char *name, suggestion *guess) {
    suggestion_consider(guess, name);
    return strcmp(at->name.text, name) == 0;
}

static bool parse_flag(const syntax *grammar, cursor *at, problem *why) {
    suggestion guess = {.typed = at->name.text};
    for (size_t i = 0; i < grammar->flag_count; i++) {
        const flag *option = &grammar->flags[i];
        if (!is_named(at, option->name, &guess))
            continue;
        if (!option->present)
            return take_value(at, why) && store(option, at->value, why);
        *option->present = true;
        return !at->value || misuse(why, "%s takes no value", option->name);
    }
    sw_settings *settings = at->given->settings;
    if (is_named(at, config_flag.name, &guess))
        return take_value(at, why) && succeeded(sw_settings_load(settings, at->value), why);
    sw_setting_info setting;
    for (size_t next = 0; next_setting(&next, &setting);)
        if (is_named(at, setting_flag(&setting).text, &guess))
            return take_value(at, why) &&
                   succeeded(sw_settings_set(settings, setting.name, at->value), why);
    static const char *const output_flags[] = {"-o", "--out", "--output"};
    if (grammar->prints_data && is_one_of(at->name.text, output_flags, COUNT_OF(output_flags)))
        return misuse(
            why, "%s has no flag %s; it prints to standard output, so redirect that with '> FILE'",
            at->given->subcommand, quoted(at->name.text).text);
    suggestion_consider(&guess, "--help");
    return misuse(why, "%s has no flag %s; %s", at->given->subcommand, quoted(at->name.text).text,
                  suggestion_text(&guess, "--help lists its flags").text);
}

static bool check_operands(const syntax *grammar, const arguments *given, problem *why) {
    if (given->count < grammar->least_operands)
        return misuse(why, "%s needs %s; usage: %s", given->subcommand, grammar->operands,
                      grammar->usage);
    return given->count <= grammar->most_operands ||
           misuse(why, "%s takes only %s, not %s; usage: %s", given->subcommand,
                  grammar->operands ? grammar->operands : "flags",
                  quoted(given->words[grammar->most_operands]).text, grammar->usage);
}

bool flags_parse(const syntax *grammar, arguments *given, problem *why) {
    if (asks_for_help(given)) {
        print_help(grammar);
        return false;
    }
    size_t operands = 0;
    bool flags_ended = false;
    for (cursor at = {.given = given}; at.next < given->count;) {
        char *word = given->words[at.next++];
        if (flags_ended || word[0] != '-' || word[1] == '\0') {
            given->words[operands++] = word;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else {
            const char *equals = strchr(word, '=');
            at.name = dashed("", word);
            at.name.text[strcspn(at.name.text, "=")] = '\0';
            at.value = equals ? equals + 1 : NULL;
            if (!parse_flag(grammar, &at, why))
                return false;
        }
    }
    given->count = operands;
    return check_operands(grammar, given, why);
}
