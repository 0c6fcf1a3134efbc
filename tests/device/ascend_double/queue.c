/* libacl_tdt_queue.so, which is there to be loaded before libacl_tdt_channel.so. */
#include "double.h"

EXPORTED const int double_queue_version = 1;
