/* A circular, doubly linked list whose links live inside its members. */
#ifndef SW_BASE_LIST_H
#define SW_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* The list itself is one more link, which belongs to no member. */
typedef struct sw_link {
    struct sw_link *next;
    struct sw_link *previous;
} sw_link;

#define SW_MEMBER_OF(link, type, field) ((type *)(void *)((char *)(link)-offsetof(type, field)))

static inline void sw_list_init(sw_link *list) {
    list->next = list->previous = list;
}

static inline bool sw_list_is_empty(const sw_link *list) {
    return list->next == list;
}

/* Before the list itself is its end. */
static inline void sw_link_insert_before(sw_link *place, sw_link *link) {
    link->next = place;
    link->previous = place->previous;
    link->previous->next = link;
    place->previous = link;
}

static inline void sw_link_remove(sw_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#endif
