#include "conformance.h"

#include <stdio.h>

#include "fixture.h"

int main(void) {
    engine = ENGINE;
    int error = machine_refuses(engine);
    if (error) {
        printf("Skipped: this machine refuses %s: %s\n", engine, sw_errno_text(error).text);
        return 77;
    }
    int failures = run_transfer_tests();
    failures += run_concurrency_tests();
    failures += run_fault_tests();
    failures += run_file_tests();
    return failures != 0;
}
