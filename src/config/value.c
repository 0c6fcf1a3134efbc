#include "config/value.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/text.h"

#define DIGITS "0123456789"

/* The text without the blanks around it; empty if it is too long to be any value but a path. */
static sw_text trim(const char *text) {
    sw_text word = {{0}};
    text += strspn(text, SW_BLANKS);
    size_t length = sw_trimmed_length(text, strlen(text));
    if (length < sizeof word.text)
        memcpy(word.text, text, length);
    return word;
}

/* a * b + c, or UINT64_MAX if that overflows, which no setting's range allows. */
static uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t result;
    if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result))
        return UINT64_MAX;
    return result;
}

static uint64_t whole_number(const char *digits, size_t count) {
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = multiply_add(value, 10, (uint64_t)(digits[i] - '0'));
    return value;
}

/* 0.digits times `unit`, rounded down, and exact however many digits there are. */
static uint64_t fraction_of(const char *digits, size_t count, uint64_t unit) {
    uint64_t value = 0;
    while (count > 0)
        value = (value + (uint64_t)(digits[--count] - '0') * unit) / 10;
    return value;
}

/* The bytes that a suffix stands for, or 0 if it is none. */
static uint64_t unit_of(const char *suffix) {
    static const char *const spellings[][3] = {
        {"", "B", "bytes"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"},
        {"G", "GB", "GiB"}, {"T", "TB", "TiB"},
    };
    for (size_t power = 0; power < SW_COUNT_OF(spellings); power++)
        for (size_t i = 0; i < SW_COUNT_OF(spellings[0]); i++)
            if (sw_same_word(suffix, spellings[power][i]))
                return UINT64_C(1) << (10 * power);
    return 0;
}

bool sw_parse_integer(const char *text, uint64_t *value) {
    sw_text word = trim(text);
    size_t digits = strspn(word.text, DIGITS);
    *value = whole_number(word.text, digits);
    return digits > 0 && word.text[digits] == '\0';
}

static bool parse_bytes(const char *text, uint64_t *bytes) {
    sw_text word = trim(text);
    size_t whole_digits = strspn(word.text, DIGITS);
    bool has_point = word.text[whole_digits] == '.';
    const char *fraction = word.text + whole_digits + has_point;
    size_t fraction_digits = strspn(fraction, DIGITS);
    uint64_t unit = unit_of(trim(fraction + fraction_digits).text);
    *bytes = multiply_add(whole_number(word.text, whole_digits), unit,
                          fraction_of(fraction, fraction_digits, unit));
    return whole_digits + fraction_digits > 0 && unit > 0 && !(has_point && unit == 1);
}

static sw_status refuse(const sw_setting *setting, const char *text, const char *remedy) {
    return sw_fail(SW_ERROR_ARGUMENT, "%s cannot be \"%.64s\"; %s", setting->name, text, remedy);
}

static sw_status refuse_small_size(const sw_setting *setting, const char *text, uint64_t bytes) {
    sw_text least = setting->least == 1 ? (sw_text){"1 byte"} : sw_size_text(setting->least);
    sw_status status = sw_fail(SW_ERROR_ARGUMENT, "%s cannot be \"%.64s\"; set it to at least %s",
                               setting->name, text, least.text);
    /* Elsewhere, as in MindSpore, 0 asks for the default. */
    if (bytes == 0 && setting->default_text)
        return sw_fail(status, "%s, or leave it unset for the default (%s)", sw_last_error(),
                       setting->default_text);
    if (bytes > 0 && sw_parse_integer(text, &bytes))
        return sw_fail(status, "%s (a number without a unit counts bytes)", sw_last_error());
    return status;
}

static sw_status parse_size(const sw_setting *setting, const char *text, uint64_t *bytes) {
    if (!parse_bytes(text, bytes))
        return refuse(setting, text,
                      "give whole bytes, or a number with K, M, G or T, such as 512MB or 1.5GB");
    if (*bytes < setting->least)
        return refuse_small_size(setting, text, *bytes);
    if (*bytes > setting->most)
        return sw_fail(SW_ERROR_ARGUMENT, "%s cannot be \"%.64s\"; set it to at most %s",
                       setting->name, text, sw_size_text(setting->most).text);
    return SW_OK;
}

sw_status sw_size_parse(const char *name, const char *text, uint64_t *bytes) {
    if (!name || !text || !bytes)
        return sw_fail(SW_ERROR_ARGUMENT, "`name`, `text` or `bytes` is NULL; pass all three");
    return parse_size(&(sw_setting){.name = name, .least = 1, .most = INT64_MAX}, text, bytes);
}

static sw_status parse_count(const sw_setting *setting, const char *text, uint64_t *count) {
    if (sw_parse_integer(text, count) && *count >= setting->least && *count <= setting->most)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "%s cannot be \"%.64s\"; give a whole number from %" PRIu64 " to %" PRIu64,
                   setting->name, text, setting->least, setting->most);
}

/* Makes '.' the calling thread's decimal point. The C library keeps the "C" locale ready-made, so
 * this cannot fail. */
static locale_t enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t callers) {
    freelocale(uselocale(callers));
}

static sw_status parse_share(const sw_setting *setting, const char *text, double *share) {
    sw_text word = trim(text);
    char *end;
    locale_t callers = enter_c_locale();
    *share = strtod(word.text, &end);
    leave_c_locale(callers);
    if (*end == '\0' && *share > 0 && *share <= 1)
        return SW_OK;
    return refuse(setting, text, "give a number above 0 and at most 1, such as 0.5");
}

sw_text sw_number_text(double number) {
    sw_text result;
    locale_t callers = enter_c_locale();
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, number);
        if (strtod(result.text, NULL) == number)
            break;
    }
    leave_c_locale(callers);
    return result;
}

static const char *find_word(const char *text, const char *const *words) {
    sw_text word = trim(text);
    while (*words && !sw_same_word(word.text, *words))
        words++;
    return *words;
}

static sw_status parse_boolean(const sw_setting *setting, const char *text, bool *flag) {
    static const char *const yes[] = {"true", "yes", "on", "1", NULL};
    static const char *const no[] = {"false", "no", "off", "0", NULL};
    *flag = find_word(text, yes) != NULL;
    return *flag || find_word(text, no) ? SW_OK : refuse(setting, text, "give true or false");
}

static sw_status parse_choice(const sw_setting *setting, const char *text, const char **choice) {
    *choice = find_word(text, setting->choices);
    if (*choice)
        return SW_OK;
    sw_status status = refuse(setting, text, "choose");
    for (const char *const *word = setting->choices; *word; word++) {
        const char *separator = word == setting->choices ? "" : word[1] ? "," : " or";
        status = sw_fail(status, "%s%s %s", sw_last_error(), separator, *word);
    }
    return status;
}

static sw_status parse_path(const sw_setting *setting, const char *text, const char **path) {
    if (text[0] == '\0')
        return refuse(setting, text, "name a folder, or leave it unset");
    if (strlen(text) >= PATH_MAX)
        return sw_fail(SW_ERROR_ARGUMENT, "%s has %zu bytes; name a folder in fewer than %d",
                       setting->name, strlen(text), PATH_MAX);
    /* Taken as written, it would make a folder named "~", which is dangerous to remove. */
    if (text[0] == '~')
        return refuse(setting, text, "only a shell expands ~, so write the folder in full");
    *path = text;
    return SW_OK;
}

sw_status sw_parse_device(const char *text, sw_config *config) {
    static const char *const kinds[] = {"cuda", "ascend", NULL};
    sw_text word = trim(text);
    config->device = "none";
    if (sw_same_word(word.text, config->device))
        return SW_OK;
    char *colon = strchr(word.text, ':');
    if (colon)
        *colon = '\0';
    const char *kind = find_word(word.text, kinds);
    uint64_t number = 0;
    if (!kind || (colon && !sw_parse_integer(colon + 1, &number)) || number > UINT16_MAX)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "device cannot be \"%.64s\"; choose none, cuda or ascend, with a number if "
                       "there are several, as in cuda:1",
                       text);
    snprintf(config->device_text, sizeof config->device_text, "%s:%u", kind, (unsigned)number);
    config->device = config->device_text;
    return SW_OK;
}

static void *field_of(const sw_setting *setting, sw_config *config) {
    return (char *)config + setting->offset;
}

sw_status sw_value_parse(const sw_setting *setting, const char *text, sw_config *config) {
    void *field = field_of(setting, config);
    switch (setting->type) {
    case SW_SETTING_SIZE:
        return parse_size(setting, text, field);
    case SW_SETTING_INTEGER:
        return parse_count(setting, text, field);
    case SW_SETTING_NUMBER:
        return parse_share(setting, text, field);
    case SW_SETTING_BOOLEAN:
        return parse_boolean(setting, text, field);
    case SW_SETTING_TEXT:
        break;
    }
    if (setting->parse)
        return setting->parse(text, config);
    if (setting->any_text || (setting->optional && text[0] == '\0')) {
        *(const char **)field = text;
        return SW_OK;
    }
    return setting->choices ? parse_choice(setting, text, field) : parse_path(setting, text, field);
}

static sw_text integer_text(uint64_t value) {
    sw_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64, value);
    return result;
}

sw_status sw_value_keep(const sw_setting *setting, sw_config *config, char **text) {
    void *field = field_of(setting, config);
    switch (setting->type) {
    case SW_SETTING_SIZE:
    case SW_SETTING_INTEGER:
        return sw_copy_text(integer_text(*(uint64_t *)field).text, text);
    case SW_SETTING_NUMBER:
        return sw_copy_text(sw_number_text(*(double *)field).text, text);
    case SW_SETTING_BOOLEAN:
        return sw_copy_text(*(bool *)field ? "true" : "false", text);
    case SW_SETTING_TEXT:
        break;
    }
    SW_TRY(sw_copy_text(*(const char **)field, text));
    *(const char **)field = *text;
    return SW_OK;
}
