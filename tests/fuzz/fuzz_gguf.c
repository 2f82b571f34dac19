/* A folder, as in files.h, with a GGUF file or the first part of one, and perhaps a projector and an adapter. */
#include "support/scratch.h"

#include "fuzz/files.h"
#include "fuzz/plans.h"

#include "base/file.h"
#include "format/gguf.h"

enum { MOST_COPIED_BYTES = 16 << 10 };

static const char *if_there(const char *path)
{
    return file_exists(path) ? path : NULL;
}

static void write_copy(source *file)
{
    gguf_writer *w = gguf_writer_open("copy", file, NULL);
    REQUIRE(w);
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *tensor = source_tensor_at(file, i);
        REQUIRE(gguf_writer_append(w, source_tensor_data(file, tensor, NULL), tensor->bytes, NULL));
    }
    REQUIRE(gguf_writer_commit(w, NULL));
    gguf_writer_close(w);
}

/* What can be read can be written, and reads the same again. */
static void check_copy(source *file)
{
    size_t total_bytes = 0;
    for (size_t i = 0; i < source_tensor_count(file); i++)
        total_bytes += source_tensor_at(file, i)->bytes;
    if (total_bytes > MOST_COPIED_BYTES)
        return;
    write_copy(file);
    source *copy = gguf_open("copy", NULL);
    REQUIRE(copy && source_tensor_count(copy) == source_tensor_count(file));
    for (size_t i = 0; i < source_key_count(copy); i++) {
        const source_key *key = source_key_at(copy, i), *old = source_find_key(file, key->name);
        REQUIRE(old && old->type == key->type && old->count == key->count && old->is_array == key->is_array);
        REQUIRE(!key->count || !memcmp(old->items, key->items, key->count * key_item_bytes(key->type)));
    }
    for (size_t i = 0; i < source_tensor_count(copy); i++) {
        const source_tensor *tensor = source_tensor_at(copy, i), *old = source_tensor_at(file, i);
        REQUIRE(old->type == tensor->type && !memcmp(old->shape, tensor->shape, sizeof old->shape));
        REQUIRE(!memcmp(source_tensor_data(file, old, NULL), source_tensor_data(copy, tensor, NULL), old->bytes));
    }
    source_close(copy);
}

/* A described file always has a whole header, so each is also cut somewhere in it. */
static void try_cut(const char *path, key_text input)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < input.length; i++)
        hash = hash * 131 + (uint8_t)input.data[i];
    REQUIRE(!truncate(path, (off_t)(hash % MAX(input.length, 1))));
    error err = {0};
    source *cut = gguf_open(path, &err);
    if (fuzz_check(cut, &err))
        plans_touch(cut);
    source_close(cut);
}

bool fuzz_one(key_text input, error *err)
{
    files_lay_out(input);
    const char *first_part = if_there(FOLDER "/m-00001-of-00002.gguf"), *projector = if_there(FOLDER "/mmproj.gguf");
    const char *path = first_part ? first_part : FOLDER "/model.gguf";
    source *file = gguf_open(path, err);
    source *encoder = file && projector ? gguf_open(projector, err) : NULL;
    if (file) {
        plans_touch(file);
        check_copy(file);
    }
    bool ok = file && (encoder || !projector) && plans_build(file, encoder, if_there(FOLDER "/lora.gguf"), err);
    bool has_opened = file;
    source_close(encoder);
    source_close(file);
    if (has_opened)
        try_cut(path, input);
    return ok;
}

/* A whole file in bytes, for the changes that no description can make. */
void fuzz_seeds(seed_sink *take)
{
    json_t *description = json_load_file(TESTS_DIR "/fuzz/seeds/smallest.json", 0, NULL);
    bytes file = {0}, seed = {0};
    files_make_gguf(description, &file);
    bytes_append_text(&seed, "model.gguf\n");
    bytes_append(&seed, file.data, file.length);
    give_seed(take, &seed);
    bytes_free(&file);
    json_decref(description);
}
