/* Memory from the operating system. Only the os_*.c files call the system. */
#ifndef SW_BASE_OS_MEMORY_H
#define SW_BASE_OS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#include <stepwell/status.h>

#define SW_HUGE_PAGE_BYTES ((size_t)2 << 20)

size_t sw_os_page_bytes(void);

/* SW_ERROR_UNAVAILABLE if committed memory cannot be on huge pages. */
sw_status sw_os_check_huge_pages(void);

/* Zeroed heap memory, for small objects. Returns NULL with the message set; that is
 * SW_ERROR_SYSTEM. */
void *sw_os_allocate(size_t bytes);
void sw_os_free(void *memory);

/* Reserves addresses, aligned to a huge page, that take no memory until they are committed. A
 * forked child does not inherit them, which keeps a fork from disturbing direct I/O. Sizes and
 * offsets here are multiples of the page size. */
sw_status sw_os_reserve(size_t bytes, void **base);
void sw_os_unreserve(void *base, size_t bytes);

/* Extends the usable, zeroed start of a reservation from `old_bytes` to `new_bytes`. Huge pages
 * back as much of it as they cover whole, so it never takes more memory than `new_bytes`. */
sw_status sw_os_commit(void *base, size_t old_bytes, size_t new_bytes);

/* Shortens the usable start to `new_bytes`, and returns the rest to the system. */
void sw_os_decommit(void *base, size_t old_bytes, size_t new_bytes);

/* Moves the `used_bytes` committed bytes of a reservation to the start of a larger one, without
 * copying them. A failure leaves the reservation as it was. */
sw_status sw_os_move(void **base, size_t used_bytes, size_t old_bytes, size_t new_bytes);

/* Makes a whole reservation usable, though a page takes memory only once it is touched. The first
 * `huge_bytes` may come in huge pages of SW_HUGE_PAGE_BYTES, and the rest never does. */
sw_status sw_os_open_up(void *base, size_t bytes, size_t huge_bytes);

/* Returns usable pages to the system. They read as zeros again. */
void sw_os_discard(void *pages, size_t bytes);

/* Lets a forked child find zeros at these pages, and not a hole. Linux 4.14. */
void sw_os_zero_in_children(void *pages, size_t bytes);

/* Puts the memory of `from` under `to` without copying, and leaves `from` discarded. That is a
 * hundred times quicker than new pages, but may cost the process two mappings at either end. False,
 * with nothing changed, if the system cannot. `to` must be discarded, and `from` should be within
 * one mapping: older kernels unmap `to` before they refuse, and it has to be mapped again. */
bool sw_os_hand_over(void *from, void *to, size_t bytes);

#endif
