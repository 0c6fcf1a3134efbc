/* Device memory, pinned ranges, and copies between them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "core.h"

enum {
    POISON = 0xa5,
    HUGE_PAGE_BYTES = 2 << 20,
    RESERVED_MAPPINGS = 1024,
};

typedef struct mapping {
    void *start;
    size_t bytes;
} mapping;

/* Device memory ends as near to an inaccessible page as its alignment allows. */
typedef struct range {
    object header;
    unsigned char *start;
    size_t bytes;
    unsigned char *pages;
    size_t page_bytes;
    mapping mapped;
    bool exposed;
    struct range *next_exposed;
} range;

static range *first_exposed;

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static range *find_overlap(object_kind kind, uintptr_t start, size_t bytes) {
    for (object *live = first_object(kind); live; live = live->next) {
        range *found = (range *)live;
        if (start < (uintptr_t)found->start + found->bytes &&
            (uintptr_t)found->start < start + bytes)
            return found;
    }
    return NULL;
}

/* `found` is NULL, or holds `start`. */
static bool holds(const range *found, uintptr_t start, size_t bytes) {
    return found && start + bytes <= (uintptr_t)found->start + found->bytes;
}

/* The bytes at `start`, if they lie within one range. */
static unsigned char *resolve(object_kind kind, uintptr_t start, size_t bytes) {
    const range *found = find_overlap(kind, start, 1);
    return holds(found, start, bytes) ? found->start + (start - (uintptr_t)found->start) : NULL;
}

static range *find_own(object_kind kind, uintptr_t start) {
    range *found = find_overlap(kind, start, 1);
    return found && (uintptr_t)found->start == start && !object_check(found, kind) ? found : NULL;
}

bool is_device_memory(const void *start, size_t bytes) {
    const range *found = find_overlap(OBJECT_MEMORY, (uintptr_t)start, 1);
    return holds(found, (uintptr_t)start, bytes) && found->header.context == current_context();
}

bool is_reachable(uintptr_t address) {
    return is_device_memory((const void *)address, 1) || find_overlap(OBJECT_PINNED, address, 1);
}

static void expose(range *memory) {
    if (memory->exposed)
        return;
    mprotect(memory->pages, memory->page_bytes, PROT_READ | PROT_WRITE);
    memory->exposed = true;
    memory->next_exposed = first_exposed;
    first_exposed = memory;
}

void expose_device_memory(void) {
    for (object *live = first_object(OBJECT_MEMORY); live; live = live->next)
        expose((range *)live);
}

void expose_allocation(const void *start, size_t bytes) {
    range *memory = find_overlap(OBJECT_MEMORY, (uintptr_t)start, 1);
    if (!holds(memory, (uintptr_t)start, bytes))
        die("device memory was freed before its work ran");
    expose(memory);
}

void hide_device_memory(void) {
    for (; first_exposed; first_exposed = first_exposed->next_exposed) {
        mprotect(first_exposed->pages, first_exposed->page_bytes, PROT_NONE);
        first_exposed->exposed = false;
    }
}

static size_t unused_bytes(void) {
    size_t unused = DEVICE_BYTES;
    for (const object *live = first_object(OBJECT_MEMORY); live; live = live->next)
        if (live->context == current_context())
            unused -= ((const range *)live)->bytes;
    return unused;
}

outcome measure_memory(size_t *unused, size_t *total) {
    *unused = unused_bytes();
    *total = DEVICE_BYTES;
    return 0;
}

/* The middle of a huge allocation is left alone, so that it takes no host memory. */
static void poison(unsigned char *pages, size_t bytes) {
    size_t edge = sw_min(bytes, 16 * SW_MIB);
    memset(pages, POISON, edge);
    memset(pages + bytes - edge, POISON, edge);
}

outcome allocate_memory(void **address, size_t bytes) {
    if (bytes == 0)
        return INVALID_VALUE;
    if (bytes > unused_bytes())
        return OUT_OF_MEMORY;
    range *memory = object_create(OBJECT_MEMORY, sizeof *memory);
    memory->bytes = bytes;
    /* Huge pages are far quicker to open and close. */
    size_t unit = bytes < HUGE_PAGE_BYTES / 8 ? page_size() : HUGE_PAGE_BYTES;
    memory->page_bytes = sw_round_up(bytes, unit);
    size_t guarded = memory->page_bytes + page_size();
    void *mapped = mmap(NULL, guarded + unit, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
        die("out of host memory");
    memory->mapped = (mapping){mapped, guarded + unit};
    memory->pages = (unsigned char *)sw_round_up((uintptr_t)mapped, unit);
    madvise(memory->pages, memory->page_bytes, MADV_HUGEPAGE);
    poison(memory->pages, memory->page_bytes);
    mprotect(memory->pages, guarded, PROT_NONE);
    memory->start = memory->pages + memory->page_bytes - sw_round_up(bytes, ALIGNMENT);
    *address = memory->start;
    return 0;
}

static void check_poison(const unsigned char *from, const unsigned char *to) {
    for (; from < to; from++)
        if (*from != POISON)
            die("something wrote outside an allocation");
}

/* The latest addresses stay reserved, so work that still uses them faults. A process may have only
 * so many mappings. */
static void retire(mapping freed) {
    static mapping reserved[RESERVED_MAPPINGS];
    static size_t count;
    mapping *oldest = &reserved[count++ % RESERVED_MAPPINGS];
    if (oldest->start)
        munmap(oldest->start, oldest->bytes);
    *oldest = freed;
}

outcome free_memory(const void *address) {
    range *memory = find_own(OBJECT_MEMORY, (uintptr_t)address);
    if (!memory)
        return INVALID_VALUE;
    mprotect(memory->pages, memory->page_bytes, PROT_READ);
    check_poison(memory->pages, memory->start);
    check_poison(memory->start + memory->bytes, memory->pages + memory->page_bytes);
    mprotect(memory->pages, memory->page_bytes, PROT_NONE);
    madvise(memory->pages, memory->page_bytes, MADV_DONTNEED);
    retire(memory->mapped);
    return object_destroy(memory, OBJECT_MEMORY);
}

outcome pin_memory(void *host, size_t bytes) {
    if (bytes == 0 || bytes % page_size() || (uintptr_t)host % page_size())
        return INVALID_VALUE;
    if (find_overlap(OBJECT_PINNED, (uintptr_t)host, bytes))
        return ALREADY_REGISTERED;
    range *pinned = object_create(OBJECT_PINNED, sizeof *pinned);
    pinned->start = host;
    pinned->bytes = bytes;
    return 0;
}

outcome unpin_memory(const void *host) {
    range *pinned = find_own(OBJECT_PINNED, (uintptr_t)host);
    return pinned ? object_destroy(pinned, OBJECT_PINNED) : NOT_REGISTERED;
}

outcome allocate_pinned(void **host, size_t bytes) {
    size_t pages = sw_round_up(bytes, page_size());
    *host = aligned_alloc(page_size(), pages);
    return *host ? pin_memory(*host, pages) : OUT_OF_MEMORY;
}

outcome free_pinned(void *host) {
    outcome refusal = unpin_memory(host);
    if (!refusal)
        free(host);
    return refusal;
}

typedef struct transfer {
    void *to;
    const void *from;
    size_t bytes;
    direction way;
    const void *pinned; /* The host's side, if that was pinned when the copy was queued. */
} transfer;

static void run_transfer(const void *data) {
    const transfer *copy = data;
    if (copy->pinned && !resolve(OBJECT_PINNED, (uintptr_t)copy->pinned, copy->bytes))
        die("memory was unpinned before its copy ran");
    if (copy->way != TO_HOST)
        expose_allocation(copy->to, copy->bytes);
    if (copy->way != TO_DEVICE)
        expose_allocation(copy->from, copy->bytes);
    memcpy(copy->to, copy->from, copy->bytes);
}

outcome queue_copy(void *stream, direction way, void *to, const void *from, size_t bytes) {
    transfer copy = {to, from, bytes, way, NULL};
    if ((way != TO_HOST && !resolve(OBJECT_MEMORY, (uintptr_t)to, bytes)) ||
        (way != TO_DEVICE && !resolve(OBJECT_MEMORY, (uintptr_t)from, bytes)))
        return INVALID_VALUE;
    if (way == ON_DEVICE)
        return enqueue_unexposed(stream, run_transfer, &copy, sizeof copy);
    uintptr_t host = (uintptr_t)(way == TO_HOST ? to : from);
    copy.pinned = resolve(OBJECT_PINNED, host, bytes);
    if (!host || find_overlap(OBJECT_MEMORY, host, bytes) ||
        (!copy.pinned && find_overlap(OBJECT_PINNED, host, bytes)))
        return INVALID_VALUE;
    outcome refusal = enqueue_unexposed(stream, run_transfer, &copy, sizeof copy);
    return refusal || copy.pinned ? refusal : finish_stream(stream);
}
