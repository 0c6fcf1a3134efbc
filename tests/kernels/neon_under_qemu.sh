#!/bin/sh
# neon_under_qemu.sh SOURCE_DIR NATIVE_COMPARE_KERNELS
#
# Cross-compiles compare_kernels for arm64 and runs it under qemu-user. The NEON kernels must match
# the scalar ones there, and give the digest that this machine's scalar kernels give.
set -eu
source=$1
native=$2

for tool in aarch64-linux-gnu-gcc qemu-aarch64; do
    if ! command -v "$tool" >/dev/null; then
        echo "skipped: $tool is not installed"
        exit 77
    fi
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cross() {
    aarch64-linux-gnu-gcc -std=c11 -Wall -Wextra -Wshadow -Werror -ffp-contract=off \
        -fno-math-errno -D_GNU_SOURCE -I"$source/include" -I"$source/src" "$@"
}

# Only the kernels under test need the optimisation of a release.
cross -O3 -c "$source/src/kernels/isa/neon.c" -o "$work/neon.o"
cross -O1 -static "$work/neon.o" "$source/src/kernels/isa/scalar.c" "$source"/src/kernels/*.c \
    "$source/src/base/error.c" "$source/src/base/sized.c" "$source/tests/kernels/comparison.c" \
    "$source/tests/kernels/compare_kernels.c" -o "$work/compare_kernels"

emulated=$(qemu-aarch64 "$work/compare_kernels" neon)
expected=$("$native" scalar)
echo "arm64 gives $emulated; this machine gives $expected"
test "$emulated" = "$expected"
