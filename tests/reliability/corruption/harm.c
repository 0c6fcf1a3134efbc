#include "harm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_file.h"
#include "table/support/fault.h"

WRAPPED(sw_os_file_create_nameless);

/* The quick forms swap through the page cache, in a fraction of the time. */
int __wrap_sw_os_file_create_nameless(const char *folder, bool direct, int *descriptor) {
    return direct && !soaking() ? EINVAL
                                : __real_sw_os_file_create_nameless(folder, direct, descriptor);
}

const char *harm_name(harm kind) {
    static const char *const names[HARMS] = {
        [FLIP_BIT] = "a flipped bit",
        [ZERO_BLOCK] = "a zeroed block",
        [GARBLE_BLOCK] = "a garbled block",
        [PUNCH_HOLE] = "a hole",
        [SWAP_BLOCKS] = "swapped blocks",
        [LOSE_WRITE] = "a lost write",
        [MISDIRECT_WRITE] = "a misdirected write",
        [TRUNCATE] = "a cut",
        [EXTEND] = "an extension",
    };
    return names[kind];
}

static size_t size_of(int file) {
    struct stat about;
    assert_int_equal(fstat(file, &about), 0);
    return (size_t)about.st_size;
}

contents read_descriptor(int file) {
    size_t size = size_of(file);
    contents all = {size, NEW(char, size + 1)};
    assert_int_equal(pread(file, all.bytes, size, 0), size);
    return all;
}

void overwrite(int file, size_t offset, const void *bytes, size_t size) {
    assert_int_equal(pwrite(file, bytes, size, (off_t)offset), size);
}

/* The last block of a file may be short. */
typedef struct place {
    size_t offset;
    size_t size;
} place;

static place pick_block(size_t file_size, size_t block, rng *random) {
    size_t offset = random_below(random, file_size) / block * block;
    return (place){offset, smaller(block, file_size - offset)};
}

static void garble(char *bytes, size_t size, rng *random) {
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)random_below(random, 256);
}

static void flip_bit(int file, size_t offset, rng *random) {
    unsigned char byte;
    assert_int_equal(pread(file, &byte, 1, (off_t)offset), 1);
    byte ^= 1 << random_below(random, 8);
    overwrite(file, offset, &byte, 1);
}

static void punch_hole(int file, place at, const char *zeros) {
    if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at.offset,
                  (off_t)at.size) == 0)
        return;
    assert_int_equal(errno, EOPNOTSUPP);
    overwrite(file, at.offset, zeros, at.size);
}

static void swap_blocks(int file, place one, place another) {
    size_t size = smaller(one.size, another.size);
    char *bytes = NEW(char, 2 * size);
    assert_int_equal(pread(file, bytes, size, (off_t)one.offset), size);
    assert_int_equal(pread(file, bytes + size, size, (off_t)another.offset), size);
    overwrite(file, one.offset, bytes + size, size);
    overwrite(file, another.offset, bytes, size);
    free(bytes);
}

static void copy_block(int file, place to, contents other, size_t from) {
    if (from < other.size)
        overwrite(file, to.offset, other.bytes + from, smaller(to.size, other.size - from));
}

size_t do_harm(int file, harm kind, size_t block, contents other, rng *random) {
    size_t size = size_of(file);
    if (size == 0)
        return 0;
    place at = pick_block(size, block, random);
    size_t within = random_below(random, at.size);
    size_t lost = at.size;
    char *bytes = NEW(char, block);
    switch (kind) {
    case FLIP_BIT:
        flip_bit(file, at.offset + within, random);
        lost = 1;
        break;
    case GARBLE_BLOCK:
        garble(bytes, at.size, random);
        overwrite(file, at.offset, bytes, at.size);
        break;
    case ZERO_BLOCK:
        overwrite(file, at.offset, bytes, at.size);
        break;
    case PUNCH_HOLE:
        punch_hole(file, at, bytes);
        break;
    case SWAP_BLOCKS:
        swap_blocks(file, at, pick_block(size, block, random));
        lost *= 2;
        break;
    case LOSE_WRITE:
        copy_block(file, at, other, at.offset);
        break;
    case MISDIRECT_WRITE:
        copy_block(file, at, other, pick_block(other.size, block, random).offset);
        break;
    case TRUNCATE:
        lost = size - at.offset - (random_below(random, 2) ? within : 0);
        assert_int_equal(ftruncate(file, (off_t)(size - lost)), 0);
        break;
    default:
        garble(bytes, random_below(random, 2) ? block : 0, random);
        overwrite(file, size, bytes, 1 + random_below(random, block));
        lost = 0;
    }
    free(bytes);
    return lost;
}
