/* A library that leaves a file in the current folder as soon as it is loaded. */
#include <fcntl.h>
#include <unistd.h>

__attribute__((constructor)) static void leave_trace(void) {
    close(open("loaded", O_WRONLY | O_CREAT, 0600));
}
