/* Pieces: the parts of transfers that are with the I/O queue. Each takes one of three routes.
 *
 *   direct   whole blocks, between the caller's buffer and the disk;
 *   copied   through a slot of the context's buffer: whole blocks of a buffer that is not aligned,
 *            and the ragged ends of a read;
 *   cached   through the page cache: the ragged ends of a write, and files without direct I/O.
 *
 * No read fills the page cache of a file that has direct I/O, so that cache never holds a stale
 * copy of a block that another piece is writing directly. One thread uses a set of pieces. */
#ifndef SW_IO_PIECES_H
#define SW_IO_PIECES_H

#include "context/context.h"
#include "io/transfer.h"

typedef struct sw_pieces sw_pieces;

/* Together with `other_bytes` of the caller's, it keeps within the layout's `transfer_bytes`, and
 * charges both. */
sw_status sw_pieces_create(sw_context *context, size_t other_bytes, sw_pieces **pieces);
/* None may be in flight. NULL is ignored. */
void sw_pieces_close(sw_pieces *pieces);

/* Sends the transfer's next piece, which rings the queue's bell when it is done. False if that has
 * to wait for one in flight. */
bool sw_pieces_send(sw_pieces *pieces, sw_io_transfer *transfer);

/* Finishes a piece that is done, and returns its transfer. NULL if none is. */
sw_io_transfer *sw_pieces_collect(sw_pieces *pieces);

#endif
