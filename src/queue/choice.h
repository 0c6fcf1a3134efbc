/* Which engine a queue runs: the plugin if there is one, else the named engine, else the first that
 * works. Each that is passed over gets a warning. */
#ifndef SW_QUEUE_CHOICE_H
#define SW_QUEUE_CHOICE_H

#include "queue/engine.h"

/* Tries one engine, and gives what its `open` returned. It fails only if it cannot try. */
typedef sw_status (*sw_engine_starter)(void *user, const sw_engine *engine,
                                       const sw_aio_plugin *plugin, int *engine_error);

/* Calls `start` until an engine has started. SW_ERROR_UNAVAILABLE if none can. */
sw_status sw_engine_choose(const sw_queue_options *options, sw_engine_starter start, void *user);

#endif
