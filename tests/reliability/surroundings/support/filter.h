/* Seccomp filters, which make the kernel refuse calls as a sandbox or another file system does.
 * They bind this thread, and the threads and processes that it starts. */
#ifndef TESTS_SURROUNDINGS_FILTER_H
#define TESTS_SURROUNDINGS_FILTER_H

/* Docker's default profile is this with EPERM. */
void refuse_io_uring(int error);
void refuse_libaio(int error);
void refuse_direct_io(void);
void refuse_nameless_files(void);
void refuse_call(int number, int error);

#endif
