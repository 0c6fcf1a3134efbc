/* The parts of the suite that every engine passes. Each returns its number of failures. */
#ifndef SW_TESTS_QUEUE_CONFORMANCE_H
#define SW_TESTS_QUEUE_CONFORMANCE_H

int run_transfer_tests(void);
int run_concurrency_tests(void);
int run_fault_tests(void);
int run_file_tests(void);
int run_named_file_tests(void);

#endif
