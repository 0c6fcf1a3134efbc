#include "base/os_memory.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

static sw_status refused(size_t bytes, int error) {
    return sw_fail_errno(SW_ERROR_SYSTEM, error,
                         "the system refused %s of memory: %s; lower offload_cpu_size or raise the "
                         "process's limits (ulimit -v and -d)",
                         sw_size_text(bytes).text, sw_errno_text(error).text);
}

size_t sw_os_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

sw_status sw_os_check_huge_pages(void) {
    static const char path[] = "/sys/kernel/mm/transparent_hugepage/enabled";
    char modes[64] = "";
    FILE *file = fopen(path, "re");
    bool known = file && fgets(modes, sizeof modes, file);
    if (file)
        fclose(file);
    if (known && !strstr(modes, "[never]"))
        return SW_OK;
    return sw_fail(SW_ERROR_UNAVAILABLE,
                   "transparent huge pages are off, which slows lookups; write madvise to %s",
                   path);
}

void *sw_os_allocate(size_t bytes) {
    void *memory = calloc(1, sw_max(bytes, 1));
    if (!memory)
        refused(bytes, ENOMEM);
    return memory;
}

void sw_os_free(void *memory) {
    free(memory);
}

sw_status sw_os_reserve(size_t bytes, void **base) {
    size_t padded = bytes + SW_HUGE_PAGE_BYTES;
    char *mapping =
        mmap(NULL, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return refused(bytes, errno);
    /* After mlockall, all of a tensor would be brought into memory as it became usable. */
    munlock(mapping, padded);
    size_t head = sw_round_up((uintptr_t)mapping, SW_HUGE_PAGE_BYTES) - (uintptr_t)mapping;
    if (head)
        munmap(mapping, head);
    munmap(mapping + head + bytes, padded - head - bytes);
    /* The kernel places a huge page only where one mapping covers it whole, and the committed
     * start is a mapping of its own. */
    madvise(mapping + head, bytes, MADV_HUGEPAGE);
    madvise(mapping + head, bytes, MADV_DONTFORK);
    *base = mapping + head;
    return SW_OK;
}

void sw_os_unreserve(void *base, size_t bytes) {
    if (base)
        munmap(base, bytes);
}

/* Linux 6.1; older headers lack the name and older kernels refuse the advice. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

sw_status sw_os_commit(void *base, size_t old_bytes, size_t new_bytes) {
    char *start = base;
    if (mprotect(start + old_bytes, new_bytes - old_bytes, PROT_READ | PROT_WRITE) != 0)
        return refused(new_bytes - old_bytes, errno);
    /* The old end was on small pages, and may now be part of a whole huge one. */
    size_t ragged = sw_round_down(old_bytes, SW_HUGE_PAGE_BYTES);
    if (ragged < old_bytes && ragged + SW_HUGE_PAGE_BYTES <= new_bytes)
        madvise(start + ragged, SW_HUGE_PAGE_BYTES, MADV_COLLAPSE);
    return SW_OK;
}

void sw_os_decommit(void *base, size_t old_bytes, size_t new_bytes) {
    char *end = (char *)base + new_bytes;
    mprotect(end, old_bytes - new_bytes, PROT_NONE);
    sw_os_discard(end, old_bytes - new_bytes);
}

sw_status sw_os_move(void **base, size_t used_bytes, size_t old_bytes, size_t new_bytes) {
    void *target;
    SW_TRY(sw_os_reserve(new_bytes, &target));
    /* Growing as it moves keeps the result one mapping, which the next move needs. */
    if (mremap(*base, used_bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
        int error = errno;
        munmap(target, new_bytes);
        return refused(new_bytes, error);
    }
    mprotect((char *)target + used_bytes, new_bytes - used_bytes, PROT_NONE);
    if (used_bytes < old_bytes)
        munmap((char *)*base + used_bytes, old_bytes - used_bytes);
    *base = target;
    return SW_OK;
}

sw_status sw_os_open_up(void *base, size_t bytes, size_t huge_bytes) {
    if (mprotect(base, bytes, PROT_READ | PROT_WRITE) != 0)
        return refused(bytes, errno);
    /* With larger pages, a huge one has 32 MiB or more, and one touch would take it all. */
    if (sw_os_page_bytes() > 4 * SW_KIB)
        huge_bytes = 0;
    madvise((char *)base + huge_bytes, bytes - huge_bytes, MADV_NOHUGEPAGE);
    return SW_OK;
}

void sw_os_discard(void *pages, size_t bytes) {
    /* Locked pages are refused. */
    if (madvise(pages, bytes, MADV_DONTNEED) != 0 && munlock(pages, bytes) == 0)
        madvise(pages, bytes, MADV_DONTNEED);
}

void sw_os_zero_in_children(void *pages, size_t bytes) {
    if (madvise(pages, bytes, MADV_WIPEONFORK) == 0)
        madvise(pages, bytes, MADV_DOFORK);
}

/* Linux 5.7. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

/* Kernels before 4.17 take the address as a hint. */
static void map_if_unmapped(void *pages, size_t bytes) {
    void *mapping = mmap(pages, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (mapping == pages) {
        madvise(pages, bytes, MADV_NOHUGEPAGE);
        madvise(pages, bytes, MADV_DONTFORK);
    } else if (mapping != MAP_FAILED) {
        munmap(mapping, bytes);
    }
}

bool sw_os_hand_over(void *from, void *to, size_t bytes) {
    if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) == to)
        return true;
    map_if_unmapped(to, bytes);
    return false;
}
