/* Device memory, pinned ranges, and copies between them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "double.h"

enum {
    ALIGNMENT = 256,
    POISON = 0xa5,
};

/* Device memory ends as near to an inaccessible page as its alignment allows. */
typedef struct range {
    object header;
    unsigned char *start;
    size_t bytes;
    unsigned char *pages;
    size_t page_bytes;
} range;

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static range *find_overlap(object_kind kind, uintptr_t start, size_t bytes) {
    for (object *live = first_object(); live; live = live->next) {
        range *found = (range *)live;
        if (live->kind == kind && start < (uintptr_t)found->start + found->bytes &&
            (uintptr_t)found->start < start + bytes)
            return found;
    }
    return NULL;
}

/* The bytes at `start`, if they lie within one range. */
static unsigned char *resolve(object_kind kind, uintptr_t start, size_t bytes) {
    const range *found = find_overlap(kind, start, 1);
    if (!found || start + bytes > (uintptr_t)found->start + found->bytes)
        return NULL;
    return found->start + (start - (uintptr_t)found->start);
}

static range *find_own(object_kind kind, uintptr_t start) {
    range *found = find_overlap(kind, start, 1);
    return found && (uintptr_t)found->start == start && object_is_usable(found, kind) ? found
                                                                                      : NULL;
}

void expose_device_memory(bool exposed) {
    for (const object *live = first_object(); live; live = live->next) {
        const range *memory = (const range *)live;
        if (live->kind == OBJECT_MEMORY)
            mprotect(memory->pages, memory->page_bytes,
                     exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
}

static size_t unused_bytes(void) {
    size_t unused = DEVICE_BYTES;
    for (const object *live = first_object(); live; live = live->next)
        if (live->kind == OBJECT_MEMORY && live->context == current_context())
            unused -= ((const range *)live)->bytes;
    return unused;
}

static sw_cuda_result measure(size_t *unused, size_t *total) {
    *unused = unused_bytes();
    *total = DEVICE_BYTES;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuMemGetInfo_v2(size_t *unused, size_t *total) {
    RETURN_IN_CONTEXT(measure(unused, total));
}

/* The middle of a huge allocation is left alone, so that it takes no host memory. */
static void poison(unsigned char *pages, size_t bytes) {
    size_t edge = sw_min(bytes, 16 * SW_MIB);
    memset(pages, POISON, edge);
    memset(pages + bytes - edge, POISON, edge);
}

static sw_cuda_result allocate(sw_cuda_address *address, size_t bytes) {
    if (bytes == 0)
        return INVALID_VALUE;
    if (bytes > unused_bytes())
        return SW_CUDA_OUT_OF_MEMORY;
    range *memory = object_create(OBJECT_MEMORY, sizeof *memory);
    memory->bytes = bytes;
    memory->page_bytes = sw_round_up(bytes, page_size());
    size_t guarded = memory->page_bytes + page_size();
    memory->pages = mmap(NULL, guarded, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory->pages == MAP_FAILED)
        die("out of host memory");
    poison(memory->pages, memory->page_bytes);
    mprotect(memory->pages, guarded, PROT_NONE);
    memory->start = memory->pages + memory->page_bytes - sw_round_up(bytes, ALIGNMENT);
    *address = (uintptr_t)memory->start;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuMemAlloc_v2(sw_cuda_address *address, size_t bytes) {
    RETURN_IN_CONTEXT(allocate(address, bytes));
}

static void check_poison(const unsigned char *from, const unsigned char *to) {
    for (; from < to; from++)
        if (*from != POISON)
            die("something wrote outside an allocation");
}

/* The addresses stay reserved, so work that still uses them faults. */
static sw_cuda_result free_memory(sw_cuda_address address) {
    range *memory = find_own(OBJECT_MEMORY, address);
    if (!memory)
        return INVALID_VALUE;
    mprotect(memory->pages, memory->page_bytes, PROT_READ);
    check_poison(memory->pages, memory->start);
    check_poison(memory->start + memory->bytes, memory->pages + memory->page_bytes);
    mprotect(memory->pages, memory->page_bytes, PROT_NONE);
    madvise(memory->pages, memory->page_bytes, MADV_DONTNEED);
    object_destroy(&memory->header);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuMemFree_v2(sw_cuda_address address) {
    RETURN_IN_CONTEXT(free_memory(address));
}

static sw_cuda_result pin(void *host, size_t bytes) {
    if (bytes == 0 || bytes % page_size() || (uintptr_t)host % page_size())
        return INVALID_VALUE;
    if (find_overlap(OBJECT_PINNED, (uintptr_t)host, bytes))
        return ALREADY_REGISTERED;
    range *pinned = object_create(OBJECT_PINNED, sizeof *pinned);
    pinned->start = host;
    pinned->bytes = bytes;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags) {
    RETURN_IN_CONTEXT(flags == SW_CUDA_REGISTER_PORTABLE ? pin(host, bytes) : INVALID_VALUE);
}

static sw_cuda_result unpin(void *host) {
    range *pinned = find_own(OBJECT_PINNED, (uintptr_t)host);
    if (!pinned)
        return NOT_REGISTERED;
    object_destroy(&pinned->header);
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuMemHostUnregister(void *host) {
    RETURN_IN_CONTEXT(unpin(host));
}

static sw_cuda_result allocate_pinned(void **host, size_t bytes) {
    size_t pages = sw_round_up(bytes, page_size());
    *host = aligned_alloc(page_size(), pages);
    return *host ? pin(*host, pages) : SW_CUDA_OUT_OF_MEMORY;
}

sw_cuda_result cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    RETURN_IN_CONTEXT(bytes && !flags ? allocate_pinned(host, bytes) : INVALID_VALUE);
}

sw_cuda_result cuMemFreeHost(void *host) {
    sw_cuda_result result = cuMemHostUnregister(host);
    if (result == SW_CUDA_SUCCESS)
        free(host);
    return result;
}

typedef struct transfer {
    void *to;
    const void *from;
    size_t bytes;
    const void *pinned; /* The host's side, if that was pinned when the copy was queued. */
} transfer;

static void run_transfer(const void *data) {
    const transfer *copy = data;
    if (copy->pinned && !resolve(OBJECT_PINNED, (uintptr_t)copy->pinned, copy->bytes))
        die("memory was unpinned before its copy ran");
    memcpy(copy->to, copy->from, copy->bytes);
}

/* A copy of pageable memory is done by the time that the call returns. */
static sw_cuda_result queue_transfer(sw_cuda_stream stream, transfer copy, const void *host) {
    if (!copy.to || !copy.from || find_overlap(OBJECT_MEMORY, (uintptr_t)host, copy.bytes))
        return INVALID_VALUE;
    copy.pinned = resolve(OBJECT_PINNED, (uintptr_t)host, copy.bytes);
    if (!copy.pinned && find_overlap(OBJECT_PINNED, (uintptr_t)host, copy.bytes))
        return INVALID_VALUE;
    sw_cuda_result result = enqueue(stream, run_transfer, &copy, sizeof copy);
    return result || copy.pinned ? result : finish_stream(stream);
}

static void *on_device(sw_cuda_address address, size_t bytes) {
    return resolve(OBJECT_MEMORY, address, bytes);
}

sw_cuda_result cuMemcpyHtoDAsync_v2(sw_cuda_address to, const void *from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(
        queue_transfer(stream, (transfer){on_device(to, bytes), from, bytes, NULL}, from));
}

sw_cuda_result cuMemcpyDtoHAsync_v2(void *to, sw_cuda_address from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(
        queue_transfer(stream, (transfer){to, on_device(from, bytes), bytes, NULL}, to));
}

static sw_cuda_result queue_on_device(sw_cuda_address to, sw_cuda_address from, size_t bytes,
                                      sw_cuda_stream stream) {
    transfer copy = {on_device(to, bytes), on_device(from, bytes), bytes, NULL};
    return copy.to && copy.from ? enqueue(stream, run_transfer, &copy, sizeof copy) : INVALID_VALUE;
}

sw_cuda_result cuMemcpyDtoDAsync_v2(sw_cuda_address to, sw_cuda_address from, size_t bytes,
                                    sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(queue_on_device(to, from, bytes, stream));
}

typedef struct word_fill {
    uint32_t *words;
    size_t count;
    uint32_t value;
} word_fill;

static void run_fill(const void *data) {
    const word_fill *fill = data;
    for (size_t i = 0; i < fill->count; i++)
        fill->words[i] = fill->value;
}

static sw_cuda_result queue_fill(sw_cuda_address to, unsigned value, size_t count,
                                 sw_cuda_stream stream) {
    word_fill fill = {on_device(to, count * sizeof value), count, value};
    return fill.words ? enqueue(stream, run_fill, &fill, sizeof fill) : INVALID_VALUE;
}

sw_cuda_result cuMemsetD32Async(sw_cuda_address to, unsigned value, size_t count,
                                sw_cuda_stream stream) {
    RETURN_IN_CONTEXT(queue_fill(to, value, count, stream));
}
