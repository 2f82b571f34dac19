/* A checkpoint's folder, as in files.h: its configuration and its safetensors files. */
#include "fuzz/files.h"
#include "fuzz/plans.h"

#include "format/checkpoint.h"
#include "format/checkpoint_tower.h"

bool fuzz_one(key_text input, error *err)
{
    files_lay_out(input);
    source *file = checkpoint_open(FOLDER, err);
    bool sees = file && checkpoint_has_tower(FOLDER);
    source *encoder = sees ? checkpoint_open_tower(FOLDER, err) : NULL;
    if (file)
        plans_touch(file);
    bool ok = file && (encoder || !sees) && plans_build(file, encoder, NULL, err);
    source_close(encoder);
    source_close(file);
    return ok;
}

void fuzz_seeds(seed_sink *take)
{
    (void)take;
}
