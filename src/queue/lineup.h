/* The order in which tokens are cut into requests.
 *
 * Tokens are served first come, first served, so that a caller's pipeline of short lists completes
 * in order. A long list goes to the back after each turn. Tokens that a thread waits for stand in a
 * line of their own, so that they do not queue behind reading ahead and writing behind. The two
 * lines alternate, and neither can starve the other. */
#ifndef SW_QUEUE_LINEUP_H
#define SW_QUEUE_LINEUP_H

#include "queue/queue.h"

typedef struct sw_line {
    sw_token *first;
    sw_token *last;
} sw_line;

/* Holds the submitted tokens that are not exhausted. Starts zeroed, but for `turn_length`. */
typedef struct sw_lineup {
    uint32_t turn_length; /* In requests. */
    sw_line awaited;
    sw_line background;
    sw_token *current; /* The token whose turn it is; it is in neither line. */
    uint32_t turn_left;
    bool awaited_went_last;
} sw_lineup;

void sw_lineup_add(sw_lineup *lineup, sw_token *token);
void sw_lineup_remove(sw_lineup *lineup, sw_token *token);

/* To be called when a token in the lineup has got its first waiter. */
void sw_lineup_promote(sw_lineup *lineup, sw_token *token);

/* The token that the next request is to come from, or NULL. The caller removes it if that request
 * exhausts it. */
sw_token *sw_lineup_next(sw_lineup *lineup);

#endif
