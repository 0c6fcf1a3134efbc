/* Running without root's privileges, and under its limits. */
#ifndef TESTS_SURROUNDINGS_USER_H
#define TESTS_SURROUNDINGS_USER_H

#include <stdint.h>
#include <sys/resource.h>

/* Root becomes a user who has no other process and no capability, and who owns the working
 * directory. Another user stays as they are. */
void become_ordinary_user(void);

/* Sets the soft limit, as far as the hard one allows. */
void set_limit(int resource, uint64_t value);

#endif
