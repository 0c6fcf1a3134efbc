/* One sw_io handle as a client of its context's scheduler: its tokens, and their outcomes. */
#ifndef SW_IO_CLIENT_H
#define SW_IO_CLIENT_H

#include "context/context.h"
#include "io/transfer.h"

/* The scheduler's lock guards the fields. A transfer that has started, and is neither under way nor
 * among the failures, has succeeded; so success takes no memory. */
typedef struct sw_io_client {
    struct sw_io_scheduler *scheduler;
    sw_io_token last_given;
    sw_io_token last_started;
    sw_link failures;
    sw_io_stats moved;
} sw_io_client;

/* The context's first client starts its scheduler, and the last stops it. */
sw_status sw_io_client_open(sw_io_client *client, sw_context *context);
/* Every transfer must be complete. */
void sw_io_client_close(sw_io_client *client);

/* Takes the transfer over. */
sw_io_token sw_io_client_submit(sw_io_client *client, sw_io_transfer *transfer);

sw_status sw_io_client_poll(sw_io_client *client, sw_io_token token, bool *complete);

typedef enum sw_wait_mode {
    SW_WAIT_QUIETLY,    /* A failure is left for a later wait. */
    SW_WAIT_AND_REPORT, /* It is reported, and kept. */
    SW_WAIT_AND_FORGET, /* It is reported to this wait alone. */
} sw_wait_mode;

sw_status sw_io_client_wait(sw_io_client *client, sw_io_token token, sw_wait_mode mode);
sw_status sw_io_client_wait_all(sw_io_client *client);

sw_io_stats sw_io_client_get_stats(sw_io_client *client);

#endif
