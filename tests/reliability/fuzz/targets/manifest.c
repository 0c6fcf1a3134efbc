/* An input is a manifest without its checksum. */
#include "exercise.h"
#include "json_mutation.h"
#include "saved_story.h"

static void prepare(void) {
    json_t *manifests = save_story();
    for (size_t i = 0; i < json_array_size(manifests); i++)
        add_json_seed(json_array_get(manifests, i));
    json_decref(manifests);
}

static void compact(finding before) {
    sw_status status = sw_checkpoint_compact(shared_context(), FOLDER, NULL);
    if (before.loads) {
        OK(status);
        finding after = examine(FOLDER);
        assert_true(after.loads && !after.has_increments);
        assert_int_equal(after.fingerprint, before.fingerprint);
    } else if (status != SW_OK) {
        expect_refusal(status, FOLDER);
    }
    renew_folder();
}

static bool run(contents input) {
    write_manifest_text(input.bytes, input.size);
    finding found = exercise(FOLDER, input.size);
    if (found.has_increments)
        compact(found);
    expect_nothing_left_the_folder();
    return found.loads;
}

const fuzz_target target = {"manifests", 2000, prepare, run, mutate_json};
