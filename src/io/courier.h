/* The courier: one thread for all of a context's handles, which carries their orders out.
 *
 * It starts orders strictly in turn, each once no started order is in its way, and cuts each wholly
 * into pieces before it starts the next. Files are opened only then, so any number of orders can
 * wait without a descriptor. It makes the copies too, so a transfer needs no caller to go on. */
#ifndef SW_IO_COURIER_H
#define SW_IO_COURIER_H

#include "context/context.h"
#include "io/order.h"

/* One handle's dealings with the courier, whose lock guards the fields. An order that has started,
 * and is neither under way nor among the failures, has succeeded; so success takes no memory. */
typedef struct sw_account {
    struct sw_courier *courier;
    sw_io_token last_given;
    sw_io_token last_started;
    sw_link failures;
    sw_io_stats moved;
} sw_account;

/* The context's first account starts its courier, and the last stops it. */
sw_status sw_account_open(sw_account *account, sw_context *context);
/* Every order must be complete. */
void sw_account_close(sw_account *account);

/* Takes the order over. */
sw_io_token sw_account_submit(sw_account *account, sw_order *order);

sw_status sw_account_poll(sw_account *account, sw_io_token token, bool *complete);

typedef enum sw_wait_mode {
    SW_WAIT_QUIETLY,    /* A failure is left for a later wait. */
    SW_WAIT_AND_REPORT, /* It is reported, and kept. */
    SW_WAIT_AND_FORGET, /* It is reported to this wait alone. */
} sw_wait_mode;

sw_status sw_account_wait(sw_account *account, sw_io_token token, sw_wait_mode mode);
sw_status sw_account_wait_all(sw_account *account);

sw_io_stats sw_account_get_stats(sw_account *account);

#endif
