/* Puts and gradient updates whose values are on the host.
 *
 * Each thread takes a partition of the batch, and changes the rows that are in the cache. It stops
 * at a piece that has others: rows in another tier, or new ones. The calling thread takes those
 * through the stage, and the partitions go on. */
#ifndef SW_TABLE_WRITE_UPDATE_H
#define SW_TABLE_WRITE_UPDATE_H

#include "table/write/partitions.h"

sw_status sw_host_run_partitions(sw_write_job *work);

#endif
