#include "model/adapter.h"

#include "base/common.h"
#include "base/random.h"
#include "format/gguf.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool expect_text(const source *file, const char *name, const char *expected, error *err)
{
    key_text text;
    return (key_string(source_find_key(file, name), 0, &text) && strcmp(text.data, expected) == 0) ||
           FAIL(err, HEARTH_INVALID, "key %s is not \"%s\", so this is no LoRA adapter", name, expected);
}

static bool read_keys(adapter *a, double *alpha, error *err)
{
    if (!expect_text(a->file, "general.type", "adapter", err) || !expect_text(a->file, "adapter.type", "lora", err))
        return false;
    key_text architecture;
    if (!key_string(source_find_key(a->file, "general.architecture"), 0, &architecture))
        return FAIL(err, HEARTH_INVALID, "key general.architecture is missing");
    a->architecture = architecture.data;

    const source_key *key = source_find_key(a->file, "adapter.alora.invocation_tokens");
    if (key && key->count)
        return FAIL(err, HEARTH_UNSUPPORTED, "it has the key %s, and activated LoRA (aLoRA) is not supported",
                    key->name);
    key = source_find_key(a->file, "adapter.lora.alpha");
    return !key || (key_number(key, 0, alpha) && fabs(*alpha) <= FLT_MAX) ||
           FAIL(err, HEARTH_INVALID, "key %s is not a finite number", key->name);
}

/* Adds the pair if `tensor` is its A. */
static bool read_tensor(adapter *a, const source_tensor *tensor, double alpha, error *err)
{
    const char *ending = strrchr(tensor->name, '.');
    bool is_a = ending && strcmp(ending, ".lora_a") == 0;
    if (!is_a && !(ending && strcmp(ending, ".lora_b") == 0))
        return FAIL(err, HEARTH_UNSUPPORTED, "tensor %s is neither a lora_a nor a lora_b, and cannot be applied",
                    tensor->name);
    size_t length = strlen(tensor->name);
    char *name = arena_text(&a->memory, tensor->name, length);
    if (!name)
        return FAIL_NO_MEMORY(err);
    name[length - 1] = is_a ? 'b' : 'a';
    const source_tensor *other = source_find_tensor(a->file, name);
    if (!other)
        return FAIL(err, HEARTH_INVALID, "tensor %s is missing", name);
    if (!is_a)
        return true;

    int64_t rank = other->shape[0];
    if (rank < 1 || rank > MAX_RANK)
        return FAIL(err, HEARTH_UNSUPPORTED, "tensor %s has the rank %lld, but the limits are 1 and %d", name,
                    (long long)rank, MAX_RANK);
    name[ending - tensor->name] = '\0';
    a->pairs[a->pair_count++] =
        (adapter_pair){name, tensor, other, (int)rank, alpha != 0 ? (float)(alpha / (double)rank) : 1};
    return true;
}

static int compare_targets(const void *left, const void *right)
{
    return strcmp(((const adapter_pair *)left)->target, ((const adapter_pair *)right)->target);
}

static bool read_pairs(adapter *a, double alpha, error *err)
{
    size_t count = source_tensor_count(a->file);
    if (!count)
        return FAIL(err, HEARTH_INVALID, "it has no tensors");
    a->pairs = arena_alloc(&a->memory, count, sizeof *a->pairs);
    if (!a->pairs)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        if (!read_tensor(a, source_tensor_at(a->file, i), alpha, err))
            return false;
    qsort(a->pairs, a->pair_count, sizeof *a->pairs, compare_targets);
    return true;
}

bool adapter_open(adapter *a, const char *path, error *err)
{
    a->path = arena_text(&a->memory, path, strlen(path));
    if (!a->path)
        return FAIL_NO_MEMORY(err);
    double alpha = 0;
    a->file = gguf_open(path, err);
    if (!a->file) {
        error_prefix(err, "adapter");
        return false;
    }
    if (read_keys(a, &alpha, err) && read_pairs(a, alpha, err))
        return true;
    error_prefix(err, "adapter %s", path);
    return false;
}

void adapter_close(adapter *a)
{
    source_close(a->file);
    arena_free(&a->memory);
}

const adapter_pair *adapter_find(const adapter *a, const char *target)
{
    return bsearch(&(adapter_pair){.target = target}, a->pairs, a->pair_count, sizeof *a->pairs, compare_targets);
}

static void mix_in(uint64_t *hash, const void *data, size_t byte_count)
{
    *hash += byte_count;
    for (size_t i = 0; i < byte_count; i += sizeof(uint64_t)) {
        uint64_t state = 0;
        memcpy(&state, (const char *)data + i, MIN(sizeof state, byte_count - i));
        state ^= *hash;
        *hash = random_bits(&state);
    }
}

static bool mix_in_tensor(uint64_t *hash, source *file, const source_tensor *tensor, error *err)
{
    const void *data = source_tensor_data(file, tensor, err);
    if (!data)
        return false;
    mix_in(hash, tensor->name, strlen(tensor->name));
    mix_in(hash, &tensor->type, sizeof tensor->type);
    mix_in(hash, data, tensor->bytes);
    source_tensor_release(file, tensor);
    return true;
}

bool adapter_identify(const adapter *a, uint64_t *identity, error *err)
{
    *identity = 0;
    for (const adapter_pair *pair = a->pairs; pair < a->pairs + a->pair_count; pair++) {
        mix_in(identity, &pair->factor, sizeof pair->factor);
        if (!mix_in_tensor(identity, a->file, pair->a, err) || !mix_in_tensor(identity, a->file, pair->b, err))
            return false;
    }
    return true;
}
