/* A safetensors file is a u64 length, a JSON object of that length that describes each tensor, then the data. */
#include "format/safetensors.h"

#include "base/arena.h"
#include "base/file.h"
#include "format/json_read.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct shard {
    struct shard *older;
    file_map *file;
} shard;

struct safetensors {
    arena memory;
    shard *shards;
    bytes tensors; /* an array of safetensor */
};

/* One file's data, and how much of it tensors have claimed. */
typedef struct shard_data {
    const uint8_t *start;
    size_t bytes, claimed_bytes;
} shard_data;

static const struct {
    const char *name;
    size_t bits;
} dtypes[] = {
    {"F64", 64}, {"I64", 64}, {"U64", 64},    {"C64", 64},    {"F32", 32},    {"I32", 32},
    {"U32", 32}, {"F16", 16}, {"BF16", 16},   {"I16", 16},    {"U16", 16},    {"I8", 8},
    {"U8", 8},   {"BOOL", 8}, {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F4", 4},
};

static bool read_shape(const json_t *shape, safetensor *t)
{
    if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_MAX_RANK)
        return false;
    t->rank = (int)json_array_size(shape);
    t->count = 1;
    for (int axis = 0; axis < SAFETENSORS_MAX_RANK; axis++) {
        const json_t *item = json_array_get(shape, (size_t)axis);
        json_int_t length = !item ? 1 : json_is_integer(item) ? json_integer_value(item) : -1;
        if (length < 0 || (size_t)length > SIZE_MAX / 64 / MAX(t->count, 1))
            return false;
        t->shape[axis] = length;
        t->count *= (size_t)length;
    }
    return true;
}

static bool describe_tensor(const json_t *about, shard_data *data, safetensor *t, error *err)
{
    const char *dtype = json_string_value(json_object_get(about, "dtype"));
    const json_t *offsets = json_object_get(about, "data_offsets");
    const json_t *first = json_array_get(offsets, 0), *last = json_array_get(offsets, 1);
    json_int_t start = json_integer_value(first), end = json_integer_value(last);
    if (!dtype || !read_shape(json_object_get(about, "shape"), t) || !json_is_integer(first) ||
        !json_is_integer(last) || start < 0 || end < start)
        return FAIL(err, HEARTH_INVALID, "tensor %s lacks a valid dtype, shape or data_offsets", t->name);
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(dtype, dtypes[i].name) == 0) {
            t->dtype = dtypes[i].name;
            t->bytes = t->count * dtypes[i].bits / 8;
        }
    }
    if (!t->dtype)
        return FAIL(err, HEARTH_UNSUPPORTED, "tensor %s has type %s, which Hearth does not read", t->name, dtype);
    if ((size_t)(end - start) != t->bytes)
        return FAIL(err, HEARTH_INVALID, "tensor %s has %lld bytes, but its shape needs %zu", t->name, end - start,
                    t->bytes);
    if ((size_t)end > data->bytes)
        return FAIL(err, HEARTH_INVALID, "the file is truncated: tensor %s lies past its end; download it again",
                    t->name);
    data->claimed_bytes += t->bytes;
    if (data->claimed_bytes > data->bytes)
        return FAIL(err, HEARTH_INVALID, "the header is damaged: its tensors overlap");
    t->is_float = quant_find(dtype, &t->type) && quant_is_weight(t->type);
    t->data = data->start + start;
    return true;
}

static bool add_tensors(safetensors *s, json_t *header, shard_data *data, error *err)
{
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        safetensor t = {.name = arena_text(&s->memory, name, strlen(name))};
        if (!t.name)
            return FAIL_NO_MEMORY(err);
        if (!describe_tensor(json_object_iter_value(at), data, &t, err))
            return false;
        bytes_append(&s->tensors, &t, sizeof t);
    }
    return !s->tensors.failed || FAIL_NO_MEMORY(err);
}

static bool read_header(safetensors *s, const file_map *file, error *err)
{
    uint64_t length = 0;
    if (file->bytes >= 8)
        memcpy(&length, file->data, 8);
    if (memcmp(&length, "version ", 8) == 0)
        return FAIL(err, HEARTH_INVALID, "this is a Git LFS pointer; run `git lfs pull` to get the model");
    if (length > SAFETENSORS_MAX_JSON_BYTES)
        return FAIL(err, HEARTH_INVALID, "this is not a safetensors file");
    if (length + 8 > file->bytes)
        return FAIL(err, HEARTH_INVALID, "the file is truncated: its header runs past its %zu bytes; download it again",
                    file->bytes);
    json_t *header = json_read((const char *)file->data + 8, length, (json_rules){.has_unique_keys = true}, err);
    if (!header) {
        error_prefix(err, "cannot read the header");
        return false;
    }
    shard_data data = {.start = file->data + 8 + length, .bytes = file->bytes - 8 - length};
    bool ok = json_is_object(header) ? add_tensors(s, header, &data, err)
                                     : FAIL(err, HEARTH_INVALID, "the header is damaged: it is no JSON object");
    json_decref(header);
    return ok;
}

static bool add_shard(safetensors *s, const char *folder, const char *name, error *err)
{
    shard *added = arena_alloc(&s->memory, 1, sizeof *added);
    if (!added)
        return FAIL_NO_MEMORY(err);
    char *path = file_join(folder, name, err);
    *added = (shard){.older = s->shards, .file = path ? file_map_open(path, err) : NULL};
    s->shards = added;
    bool ok = added->file && read_header(s, added->file, err);
    if (added->file && !ok)
        error_prefix(err, "%s", path);
    free(path);
    return ok;
}

/* `places` maps each tensor's name to its file. `seen` is an empty object, used as a set. */
static bool add_listed_shards(safetensors *s, const char *folder, json_t *places, json_t *seen, error *err)
{
    for (void *at = json_object_iter(places); at; at = json_object_iter_next(places, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || strpbrk(name, "/\\"))
            return FAIL(err, HEARTH_INVALID, "%s: the index does not place %s in a file of this folder", folder,
                        json_object_iter_key(at));
        if (json_object_get(seen, name))
            continue;
        if (json_object_set_new(seen, name, json_true()))
            return FAIL_NO_MEMORY(err);
        if (!add_shard(s, folder, name, err))
            return false;
    }
    return true;
}

static bool add_indexed_shards(safetensors *s, const char *folder, const char *index_path, error *err)
{
    json_t *index = json_read_file(index_path, SAFETENSORS_MAX_JSON_BYTES, err), *seen = json_object();
    json_t *places = json_object_get(index, "weight_map");
    if (index && !json_object_size(places))
        error_set(err, HEARTH_INVALID, "%s is damaged: it has no weight_map", index_path);
    bool ok = json_object_size(places) && add_listed_shards(s, folder, places, seen, err);
    json_decref(seen);
    json_decref(index);
    return ok;
}

/* ExLlamaV3 writes an n-gram table to a file of its own, which the index may not list. */
static bool add_unlisted_table(safetensors *s, const char *folder, error *err)
{
    const char *name = "ngram_embedding.safetensors";
    for (const shard *listed = s->shards; listed; listed = listed->older)
        if (strcmp(file_name_of(listed->file->path), name) == 0)
            return true;
    char *path = file_join(folder, name, err);
    bool ok = path && (!file_exists(path) || add_shard(s, folder, name, err));
    free(path);
    return ok;
}

static bool add_shards(safetensors *s, const char *folder, error *err)
{
    char *index_path = file_join(folder, "model.safetensors.index.json", err);
    if (!index_path)
        return false;
    bool ok = file_exists(index_path) ? add_indexed_shards(s, folder, index_path, err)
                                      : add_shard(s, folder, "model.safetensors", err);
    free(index_path);
    return ok && add_unlisted_table(s, folder, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const safetensor *)a)->name, ((const safetensor *)b)->name);
}

static bool sort_tensors(safetensors *s, const char *folder, error *err)
{
    if (!safetensors_count(s))
        return FAIL(err, HEARTH_INVALID, "%s: the checkpoint has no tensors", folder);
    qsort(s->tensors.data, safetensors_count(s), sizeof(safetensor), compare_names);
    for (size_t i = 1; i < safetensors_count(s); i++)
        if (compare_names(safetensors_at(s, i - 1), safetensors_at(s, i)) == 0)
            return FAIL(err, HEARTH_INVALID, "%s: two files hold the tensor %s", folder, safetensors_at(s, i)->name);
    return true;
}

safetensors *safetensors_open(const char *folder, error *err)
{
    safetensors *s = calloc(1, sizeof *s);
    if (s ? add_shards(s, folder, err) && sort_tensors(s, folder, err) : FAIL_NO_MEMORY(err))
        return s;
    safetensors_close(s);
    return NULL;
}

safetensors *safetensors_open_file(const char *folder, const char *name, error *err)
{
    safetensors *s = calloc(1, sizeof *s);
    if (s ? add_shard(s, folder, name, err) && (!safetensors_count(s) || sort_tensors(s, folder, err))
          : FAIL_NO_MEMORY(err))
        return s;
    safetensors_close(s);
    return NULL;
}

void safetensors_close(safetensors *s)
{
    if (!s)
        return;
    for (const shard *next = s->shards; next; next = next->older)
        file_map_close(next->file);
    bytes_free(&s->tensors);
    arena_free(&s->memory);
    free(s);
}

size_t safetensors_count(const safetensors *s)
{
    return s->tensors.length / sizeof(safetensor);
}

const safetensor *safetensors_at(const safetensors *s, size_t index)
{
    assert(index < safetensors_count(s));
    return (const safetensor *)s->tensors.data + index;
}

const safetensor *safetensors_find(const safetensors *s, const char *name)
{
    return bsearch(&(safetensor){.name = name}, s->tensors.data, safetensors_count(s), sizeof(safetensor),
                   compare_names);
}
