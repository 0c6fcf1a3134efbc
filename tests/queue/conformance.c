#include "conformance.h"

#include "fixture.h"

int main(void) {
    if (!choose_engine(ENGINE))
        return 77;
    int failures = run_transfer_tests();
    failures += run_concurrency_tests();
    failures += run_fault_tests();
    failures += run_file_tests();
    failures += run_named_file_tests();
    return failures != 0;
}
