/* CANN's runtime, which is loaded once and stays for the life of the process. */
#ifndef SW_DEVICE_ASCEND_RUNTIME_H
#define SW_DEVICE_ASCEND_RUNTIME_H

#include "base/os_library.h"
#include "device/ascend/root.h"
#include "device/ascend/symbols.h"

#define SW_ACL_FIELD(symbol, need, result, ...) result (*(symbol))(__VA_ARGS__);
#define SW_ACL_FIELDS(name, library, before, symbols) symbols(SW_ACL_FIELD, SW_ACL_SKIP)

/* Never changes once it is handed out. */
typedef struct sw_acl {
    sw_ascend_root root;
    SW_ACL_GROUPS(SW_ACL_FIELDS)
} sw_acl;

/* Loads every group, and starts nothing. A function that is missing is NULL. An absent runtime is
 * SW_ERROR_UNAVAILABLE, and is looked for again by the next call. */
sw_status sw_acl_load(const sw_acl **acl);

/* These take what sw_acl_load gave. */

/* SW_ERROR_UNAVAILABLE if a vital function is missing, or there is no device. */
sw_status sw_acl_count_devices(const sw_acl *acl, uint32_t *count);

/* Initialises ACL, unless that is done. It is never finalised: that would end it for whoever else
 * has come to use it, and for good. `ours` may be NULL; it tells that nobody else had started. */
sw_status sw_acl_start(const sw_acl *acl, bool *ours);

/* SW_ERROR_STATE in a child that was forked after ACL was started. */
sw_status sw_acl_check_process(void);

/* Turns a result into a status, and a failure into the message "CANN cannot <step>: <why>". */
sw_status sw_acl_check(const sw_acl *acl, sw_acl_error result, const char *step);

/* Finds a group's function, or any other of the runtime's aclrt ones. Fails for one of a group that
 * is missing, and gives NULL for the rest. */
sw_status sw_acl_find(const char *name, sw_os_function *function);

size_t sw_acl_group_count(void);
void sw_acl_describe_group(const sw_acl *acl, size_t index, sw_ascend_group_info *info);

/* Adds a name to a list with commas, as far as it fits. */
void sw_ascend_list_add(char *list, size_t size, const char *name);

#endif
