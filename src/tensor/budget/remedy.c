#include "tensor/budget/remedy.h"

#include <stdio.h>

#include "base/os_memory.h"
#include "tensor/access/view.h"
#include "tensor/budget/share.h"
#include "tensor/tensor.h"

#define LARGEST_BUDGET (UINT64_C(1) << 60)

typedef struct question {
    const sw_tensor_store *store;
    const sw_tensor *newcomer; /* This and the next may be NULL. */
    const sw_hold *view;
    sw_tables_test tables_fit; /* NULL without tables. */
    void *tables;
} question;

/* On paper */

typedef struct paper {
    size_t chunk_bytes;
    uint64_t disk; /* What the tensors may take. */
    uint64_t chunks;
    sw_tensor_demand demand;
} paper;

static uint64_t whole_chunks(const paper *on, uint64_t offset, uint64_t size) {
    if (size == 0)
        return 0;
    return sw_round_up(offset + size, on->chunk_bytes) - sw_round_down(offset, on->chunk_bytes);
}

static uint64_t viewed_bytes(const paper *on, const sw_tensor *tensor, const sw_hold *asked) {
    uint64_t bytes = 0;
    if (asked && asked->tensor == tensor)
        bytes = whole_chunks(on, asked->offset, asked->size);
    for (sw_link *link = tensor->views.next; link != &tensor->views; link = link->next) {
        const sw_view *view = SW_MEMBER_OF(link, sw_view, link);
        bytes += whole_chunks(on, view->offset, view->size);
    }
    return sw_min(bytes, tensor->mapped_bytes);
}

static void place(paper *on, const sw_tensor *tensor, uint64_t viewed) {
    sw_tensor_demand *demand = &on->demand;
    uint64_t on_disk = sw_disk_slots_disk_for(tensor->mapped_bytes, on->chunk_bytes);
    demand->fixed += sw_tensor_twin_bytes(tensor, on->chunk_bytes);
    if (tensor->rests_in_memory || (!tensor->rests_on_disk && demand->disk + on_disk > on->disk)) {
        demand->fixed += sw_tensor_struct_bytes(tensor->rank, 0) + tensor->mapped_bytes;
        return;
    }
    uint64_t chunks = sw_divide_up(tensor->mapped_bytes, on->chunk_bytes);
    on->chunks += chunks;
    demand->fixed += sw_tensor_struct_bytes(tensor->rank, chunks);
    demand->movable += tensor->mapped_bytes;
    demand->viewed += viewed;
    demand->disk += on_disk;
}

static sw_share least_share(const question *asked, uint64_t host, paper on) {
    const sw_tensor_store *store = asked->store;
    for (sw_link *link = store->tensors.next; link != &store->tensors; link = link->next) {
        const sw_tensor *tensor = SW_MEMBER_OF(link, sw_tensor, link);
        place(&on, tensor, viewed_bytes(&on, tensor, asked->view));
    }
    if (asked->newcomer)
        place(&on, asked->newcomer, 0);
    on.demand.fixed +=
        sw_share_overhead(store, host) + sw_disk_slots_host_for(on.chunks, on.chunk_bytes);

    /* Of the ranges that were released, only the total is known. */
    sw_tensor_demand lately = sw_share_lately(store);
    on.demand.movable += lately.movable - store->movable_bytes;
    if (lately.viewed > store->viewed_bytes)
        on.demand.viewed = sw_max(on.demand.viewed, lately.viewed + 2 * on.chunk_bytes);
    return sw_share_least(on.demand, host, on.chunk_bytes);
}

static bool any_rests_on_disk(const question *asked) {
    const sw_link *tensors = &asked->store->tensors;
    for (sw_link *link = tensors->next; link != tensors; link = link->next)
        if (SW_MEMBER_OF(link, sw_tensor, link)->rests_on_disk)
            return true;
    return asked->newcomer && asked->newcomer->rests_on_disk;
}

/* Beside tables, the tensors may take all the disk that they want and leave a place for every row.
 * If not, what they get depends on who came first: so the tables must do both without that disk,
 * and without the memory of tensors that keep to the disk that they have. */
static bool suffices(const question *asked, const sw_budgets *budgets, bool disk_is_sought) {
    sw_layout layout = sw_layout_make(budgets);
    paper on = {.chunk_bytes = sw_max(layout.chunk_bytes, sw_os_page_bytes()),
                .disk = disk_is_sought ? UINT64_MAX : budgets->disk};
    sw_share least = least_share(asked, budgets->host, on);
    if (!sw_layout_is_usable(&layout) || least.disk > budgets->disk)
        return false;
    if (!asked->tables_fit)
        return least.host <= layout.shared_bytes + layout.table_bytes;
    if (asked->tables_fit(asked->tables, budgets, least, true))
        return true;
    on.disk = asked->store->share.disk;
    least.host = sw_max(least.host, least_share(asked, budgets->host, on).host);
    /* Such a tensor cannot fall back on memory, and rows that have left do not come back for it. */
    if (any_rests_on_disk(asked))
        least = (sw_share){sw_max(least.host, layout.shared_bytes / 2), budgets->disk};
    return !disk_is_sought && asked->tables_fit(asked->tables, budgets, least, false);
}

static uint64_t next_candidate(uint64_t budget) {
    uint64_t next = sw_round_up(budget + budget / 64 + 1, 4 * SW_KIB);
    uint64_t power = sw_floor_power_of_two(next);
    return power > budget ? power : next;
}

/* Chunks double at powers of two, so a budget is named only if those well above it work too. */
static uint64_t seek(const question *asked, sw_budgets budgets, bool disk) {
    uint64_t *budget = disk ? &budgets.disk : &budgets.host;
    uint64_t found = 0;
    while (found == 0 || *budget < found + found / 4) {
        *budget = next_candidate(*budget);
        if (*budget > LARGEST_BUDGET)
            return 0;
        if (!suffices(asked, &budgets, disk))
            found = 0;
        else if (found == 0)
            found = *budget;
    }
    return found;
}

static uint64_t seek_host_with_ample_disk(const question *asked) {
    sw_budgets budgets = asked->store->context->budgets;
    budgets.disk = LARGEST_BUDGET;
    return seek(asked, budgets, false);
}

uint64_t sw_remedy_seek(sw_tensor_store *store, bool disk, sw_tables_test tables_fit,
                        void *tables) {
    question asked = {.store = store, .tables_fit = tables_fit, .tables = tables};
    sw_tensor_store_lock(store);
    uint64_t found = seek(&asked, store->context->budgets, disk);
    if (found == 0 && !disk && seek(&asked, store->context->budgets, true) == 0)
        found = seek_host_with_ample_disk(&asked);
    sw_tensor_store_unlock(store);
    return found;
}

/* Refusing */

typedef struct advice {
    char text[384];
} advice;

/* Needs the context's lock. */
static advice advise(question asked) {
    const sw_context *context = asked.store->context;
    asked.tables = context->table_store;
    asked.tables_fit = context->table_store ? context->sharing.tables_fit : NULL;
    sw_budgets budgets = context->budgets;
    uint64_t host = seek(&asked, budgets, false);
    uint64_t disk = seek(&asked, budgets, true);
    const char *joint = ", or";
    if (host == 0 && disk == 0) {
        budgets.host = host = seek_host_with_ample_disk(&asked);
        disk = host > 0 ? seek(&asked, budgets, true) : 0;
        joint = " and";
    }

    advice made;
    const char *ratio = context->config->cpu_ratio < 1 ? ", divided by cpu_ratio" : "";
    if (host > 0 && disk > 0)
        snprintf(made.text, sizeof made.text,
                 "set offload_disk_size to at least %s%s offload_cpu_size to at least %s%s",
                 sw_size_text(disk).text, joint, sw_size_text(host).text, ratio);
    else
        snprintf(made.text, sizeof made.text, "set %s to at least %s%s",
                 host > 0 ? "offload_cpu_size" : "offload_disk_size",
                 sw_size_text(host + disk).text, host > 0 ? ratio : "");
    return made;
}

static advice lock_and_advise(sw_tensor_store *store, const sw_tensor *newcomer,
                              const sw_hold *view) {
    sw_tensor_store_lock_context(store);
    advice made = advise((question){.store = store, .newcomer = newcomer, .view = view});
    sw_fair_lock_release(&store->context->lock);
    return made;
}

sw_status sw_remedy_refuse_tensor(const sw_tensor *newcomer) {
    const sw_budgets *budgets = &newcomer->store->context->budgets;
    const char *unset = "";
    if (newcomer->rests_on_disk || newcomer->rests_in_memory)
        unset = newcomer->role == SW_ROLE_PARAMETER ? "; or unset offload_param"
                                                    : "; or unset offload_checkpoint";
    return sw_fail(SW_ERROR_BUDGET,
                   "host budget of %s and disk budget of %s have no room for another tensor of %s; "
                   "%s%s",
                   sw_size_text(budgets->host).text, sw_size_text(budgets->disk).text,
                   sw_size_text(newcomer->bytes).text,
                   lock_and_advise(newcomer->store, newcomer, NULL).text, unset);
}

sw_status sw_remedy_refuse_view(const sw_hold *view) {
    sw_tensor_store *store = view->tensor->store;
    sw_text viewed = sw_size_text(store->viewed_bytes + sw_hold_unviewed_bytes(view));
    return sw_fail(SW_ERROR_BUDGET,
                   "host budget of %s cannot hold %s of tensors in use at once; %s, or use them in "
                   "smaller ranges",
                   sw_size_text(store->context->budgets.host).text, viewed.text,
                   lock_and_advise(store, NULL, view).text);
}
