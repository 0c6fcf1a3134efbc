/* What `stepwell doctor` tells of CANN. */
#ifndef CLI_SUBCOMMANDS_DOCTOR_ASCEND_H
#define CLI_SUBCOMMANDS_DOCTOR_ASCEND_H

#include <jansson.h>

/* Its root, symbol groups and operator libraries; null if it cannot be loaded. */
json_t *examine_ascend(void);
void print_ascend(const json_t *findings);

#endif
