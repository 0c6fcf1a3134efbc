#include "subcommands/doctor/ascend.h"

#include <inttypes.h>
#include <stdio.h>

#include <stepwell/ascend.h>

#include "terminal/json.h"

static json_t *list_groups(size_t count) {
    json_t *list = json_array();
    sw_ascend_group_info group = {.size = sizeof group};
    for (size_t i = 0; i < count && sw_ascend_get_group(i, &group) == SW_OK; i++)
        json_array_append_new(
            list, json_pack("{s:s, s:o, s:b, s:o, s:o, s:o}", "name", group.name, "path",
                            text_value(group.path), "loaded", group.loaded, "symbols",
                            count_value(group.symbol_count), "found",
                            count_value(group.found_count), "detail", text_value(group.detail)));
    return list;
}

static json_t *list_libraries(size_t count) {
    json_t *list = json_array();
    sw_ascend_library_info library = {.size = sizeof library};
    for (size_t i = 0; i < count && sw_ascend_get_library(i, &library) == SW_OK; i++)
        json_array_append_new(list, json_pack("{s:s, s:o, s:b, s:b, s:o}", "source", library.source,
                                              "path", text_value(library.path), "loaded",
                                              library.loaded, "warning", library.warning, "detail",
                                              text_value(library.detail)));
    return list;
}

json_t *examine_ascend(void) {
    sw_ascend_info info = {.size = sizeof info};
    if (sw_ascend_get_info(&info) != SW_OK)
        return json_null();
    return json_pack("{s:o, s:s, s:o, s:o, s:o}", "root", text_value(info.root), "root_source",
                     info.root_source, "symbol_groups", list_groups(info.group_count),
                     "operator_libraries", list_libraries(info.library_count), "missing_functions",
                     text_value(info.missing));
}

static bool is_set(const json_t *object, const char *name) {
    return json_is_true(json_object_get(object, name));
}

static void print_group(const json_t *group) {
    const char *detail = text_of(group, "detail");
    printf("  %-22s", text_of(group, "name"));
    if (is_set(group, "loaded"))
        printf("%" PRIu64 " of %" PRIu64 " in %s%s%s\n", count_of(group, "found"),
               count_of(group, "symbols"), text_of(group, "path"), detail[0] ? "; lacks " : "",
               detail);
    else
        printf("no: %s\n", detail);
}

static void print_library(const json_t *library) {
    printf("  %s (%s)\n", text_of(library, "path"), text_of(library, "source"));
    if (!is_set(library, "loaded"))
        printf("    %s: %s\n", is_set(library, "warning") ? "warning" : "skipped",
               text_of(library, "detail"));
}

static void print_each(const json_t *list, void (*print)(const json_t *item)) {
    for (size_t i = 0; i < json_array_size(list); i++)
        print(json_array_get(list, i));
}

void print_ascend(const json_t *findings) {
    if (!json_is_object(findings))
        return;
    printf("\nAscend symbol groups, from %s (%s)\n", text_of(findings, "root"),
           text_of(findings, "root_source"));
    print_each(json_object_get(findings, "symbol_groups"), print_group);
    printf("\nAscend operator libraries, in search order\n");
    print_each(json_object_get(findings, "operator_libraries"), print_library);
    const char *missing = text_of(findings, "missing_functions");
    if (missing[0])
        printf("  None of them has %s\n", missing);
}
