/* A chunk's `next` is its next sibling, and its `previous` the sibling before it or else its
 * parent. */
#include "tensor/memory/heap.h"

static sw_chunk *chunk_of(sw_link *link) {
    return link ? SW_MEMBER_OF(link, sw_chunk, link) : NULL;
}

static sw_link *link_of(sw_chunk *chunk) {
    return chunk ? &chunk->link : NULL;
}

/* Both are roots, or NULL. */
static sw_chunk *meld(sw_chunk *a, sw_chunk *b) {
    if (!a || !b)
        return a ? a : b;
    sw_chunk *top = b->rank > a->rank ? b : a;
    sw_chunk *under = top == a ? b : a;
    under->link = (sw_link){.next = link_of(top->child), .previous = &top->link};
    if (top->child)
        top->child->link.previous = &under->link;
    top->child = under;
    return top;
}

static sw_chunk *take_first(sw_chunk **siblings) {
    sw_chunk *first = *siblings;
    if (first) {
        *siblings = chunk_of(first->link.next);
        first->link = (sw_link){0};
    }
    return first;
}

/* In pairs from the left, and then those from the right. */
static sw_chunk *meld_all(sw_chunk *siblings) {
    sw_chunk *pairs = NULL;
    while (siblings) {
        sw_chunk *first = take_first(&siblings);
        sw_chunk *pair = meld(first, take_first(&siblings));
        pair->link.next = link_of(pairs);
        pairs = pair;
    }
    sw_chunk *root = NULL;
    while (pairs)
        root = meld(root, take_first(&pairs));
    return root;
}

void sw_heap_insert(sw_chunk **heap, sw_chunk *chunk) {
    chunk->link = (sw_link){0};
    chunk->child = NULL;
    *heap = meld(*heap, chunk);
}

void sw_heap_remove(sw_chunk **heap, sw_chunk *chunk) {
    sw_chunk *before = chunk_of(chunk->link.previous);
    if (!before)
        *heap = NULL;
    else if (before->child == chunk)
        before->child = chunk_of(chunk->link.next);
    else
        before->link.next = chunk->link.next;
    if (chunk->link.next)
        chunk->link.next->previous = chunk->link.previous;
    *heap = meld(*heap, meld_all(chunk->child));
}
