/* Usage: make_format_fixture NEW_FOLDER > digests.txt
 *
 * This made version1/. Never make that again: it stands for the checkpoints that users have stored,
 * and a fresh one would only show that a release reads what it writes. A later version of the
 * format gets a folder of its own.
 *
 * version1/split is its `folder` from a build whose data files held 900 bytes of a table and 120 of
 * arrays, in place of 1 GiB. So it has what large checkpoints do: saves and arrays in several
 * files. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "story.h"

int main(int argc, char **argv) {
    if (argc != 2 || mkdir(argv[1], 0777) != 0 || chdir(argv[1]) != 0) {
        (void)fputs("Usage: make_format_fixture NEW_FOLDER > digests.txt\n", stderr);
        return 2;
    }
    sw_context *context = open_context(64 * MIB, 64 * MIB);
    story_save_tensors(context, "tensors");
    story_save_tensors(context, "tensors.safetensors");

    story_table tables[STORY_TABLES];
    story_play(context, "folder", tables);
    story_close(tables);

    story_play(context, NULL, tables);
    story_save(context, "single.safetensors", tables);
    for (size_t i = 0; i < STORY_TABLES; i++) {
        char line[64];
        story_finish(&tables[i], line);
        (void)fputs(line, stdout);
    }
    story_close(tables);
    close_context(context);
    return 0;
}
