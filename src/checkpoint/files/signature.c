#include "checkpoint/files/signature.h"

#include <stdbool.h>
#include <string.h>

#include "base/numbers.h"

#define CONVERT "; convert it with the program that wrote it"
#define PICKLE "it is a Python pickle, as older releases of torch.save write" CONVERT
#define MARK(text) text, sizeof(text) - 1

static const struct {
    const char *mark;
    size_t size;
    const char *description;
} kinds[] = {
    {MARK("version https://git-lfs"), "it is a Git LFS pointer; fetch the file with git lfs pull"},
    {MARK("PK\3\4"), "it is a zip archive, as torch.save and numpy.savez write" CONVERT},
    {MARK("\x80\2"), PICKLE},
    {MARK("\x80\3"), PICKLE},
    {MARK("\x80\4"), PICKLE},
    {MARK("\x80\5"), PICKLE},
    {MARK("\x93NUMPY"), "it is a NumPy array" CONVERT},
    {MARK("\x89HDF"), "it is an HDF5 file" CONVERT},
    {MARK("GGUF"), "it is a GGUF file" CONVERT},
    {MARK("\x1f\x8b"), "it is compressed with gzip; decompress it"},
    {MARK("\0\0\0\0\0\0\0\0"),
     "it starts with zeros, as one does that was never finished; save or copy it again"},
};

static bool is_text(const unsigned char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r')
            return false;
    return true;
}

const char *sw_signature_describe(const void *start, size_t size) {
    if (size == 0)
        return "it is empty; save or copy it again";
    for (size_t i = 0; i < SW_COUNT_OF(kinds); i++)
        if (size >= kinds[i].size && memcmp(start, kinds[i].mark, kinds[i].size) == 0)
            return kinds[i].description;
    return is_text(start, size) ? "it is text; check the path, or download it again" : NULL;
}
