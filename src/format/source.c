#include "format/source.h"

#include "base/aligned.h"
#include "base/arena.h"
#include "base/file.h"
#include "base/random.h"
#include "base/thread.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DATA_ALIGNMENT = 64 };

/* Things in the order they came, and found by name. Each thing is a struct that starts with its name. */
typedef struct catalog {
    void **things;
    size_t *slots; /* 2 * capacity of them, probed in turn: 0 if free, else 1 + an index into `things` */
    size_t count, capacity;
    uint64_t salt; /* differs from run to run, so that no file can hold names that all collide */
} catalog;

typedef struct tensor_entry {
    source_tensor tensor;
    tensor_origin origin;
    void *made; /* the data, while a tensor that is not mapped has any */
} tensor_entry;

typedef struct adoption {
    struct adoption *older;
    void (*release)(void *thing);
    void *thing;
} adoption;

struct source {
    arena memory;
    arena vocabulary; /* the items of the tokenizer's lists */
    catalog keys, tensors;
    adoption *adopted;
};

static const char *name_of(const void *thing)
{
    return *(const char *const *)thing;
}

/* The slot that has `name`, or the free one where it belongs. */
static size_t *catalog_slot(const catalog *c, const char *name)
{
    uint64_t hash = c->salt;
    for (const char *next = name; *next; next++) {
        hash ^= (unsigned char)*next;
        hash = random_bits(&hash);
    }
    for (;; hash++) {
        size_t *slot = &c->slots[hash & (2 * c->capacity - 1)];
        if (!*slot || strcmp(name_of(c->things[*slot - 1]), name) == 0)
            return slot;
    }
}

static void *catalog_find(const catalog *c, const char *name)
{
    size_t slot = c->count ? *catalog_slot(c, name) : 0;
    return slot ? c->things[slot - 1] : NULL;
}

static bool catalog_grow(catalog *c, arena *memory)
{
    catalog grown = {
        .count = c->count, .capacity = MAX(64, 2 * c->capacity), .salt = (uint64_t)clock_us() ^ (uintptr_t)c};
    grown.things = arena_alloc(memory, grown.capacity, sizeof(void *));
    grown.slots = arena_alloc(memory, 2 * grown.capacity, sizeof *grown.slots);
    if (!grown.things || !grown.slots)
        return false;
    for (size_t i = 0; i < c->count; i++) {
        grown.things[i] = c->things[i];
        *catalog_slot(&grown, name_of(c->things[i])) = i + 1;
    }
    *c = grown;
    return true;
}

/* Adds `thing`, or puts it in the place of its namesake. */
static bool catalog_put(catalog *c, void *thing, arena *memory, error *err)
{
    if (c->count == c->capacity && !catalog_grow(c, memory))
        return FAIL_NO_MEMORY(err);
    size_t *slot = catalog_slot(c, name_of(thing));
    if (!*slot)
        *slot = ++c->count;
    c->things[*slot - 1] = thing;
    return true;
}

source *source_new(error *err)
{
    source *s = calloc(1, sizeof *s);
    if (!s)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return s;
}

void source_close(source *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < s->tensors.count; i++)
        aligned_free(((tensor_entry *)s->tensors.things[i])->made);
    for (const adoption *a = s->adopted; a; a = a->older)
        a->release(a->thing);
    arena_free(&s->memory);
    arena_free(&s->vocabulary);
    free(s);
}

bool source_adopt(source *s, void (*release)(void *thing), void *thing, error *err)
{
    adoption *a = arena_alloc(&s->memory, 1, sizeof *a);
    if (!a) {
        release(thing);
        return FAIL_NO_MEMORY(err);
    }
    *a = (adoption){.older = s->adopted, .release = release, .thing = thing};
    s->adopted = a;
    return true;
}

/* ---- Keys ---- */

size_t source_key_count(const source *s)
{
    return s->keys.count;
}

const source_key *source_key_at(const source *s, size_t index)
{
    assert(index < s->keys.count);
    return s->keys.things[index];
}

const source_key *source_find_key(const source *s, const char *name)
{
    return catalog_find(&s->keys, name);
}

size_t key_item_bytes(uint32_t type)
{
    static const uint8_t sizes[] = {
        [KEY_U8] = 1,  [KEY_I8] = 1,  [KEY_BOOL] = 1, [KEY_U16] = 2, [KEY_I16] = 2, [KEY_U32] = 4,
        [KEY_I32] = 4, [KEY_F32] = 4, [KEY_U64] = 8,  [KEY_I64] = 8, [KEY_F64] = 8};
    return type < COUNT_OF(sizes) ? sizes[type] : 0;
}

static const void *copy_texts(arena *memory, const key_text *texts, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += texts[i].length + 1;
    key_text *copies = arena_alloc(memory, count, sizeof *copies);
    char *next = arena_alloc(memory, total, 1);
    if (!copies || !next)
        return NULL;
    for (size_t i = 0; i < count; next += texts[i++].length + 1) {
        copies[i] = (key_text){next, texts[i].length};
        if (texts[i].length)
            memcpy(next, texts[i].data, texts[i].length);
    }
    return copies;
}

static bool is_of_vocabulary(const source_key *key)
{
    return key->is_array && strncmp(key->name, "tokenizer.", strlen("tokenizer.")) == 0;
}

bool source_set_key(source *s, const source_key *key, error *err)
{
    assert((key->type == KEY_TEXT || key_item_bytes(key->type)) && (key->is_array || key->count == 1));
    source_key *copy = arena_alloc(&s->memory, 1, sizeof *copy);
    if (!copy)
        return FAIL_NO_MEMORY(err);
    *copy = *key;
    copy->name = arena_text(&s->memory, key->name, strlen(key->name));
    arena *home = is_of_vocabulary(key) ? &s->vocabulary : &s->memory;
    copy->items = key->type == KEY_TEXT ? copy_texts(home, key->items, key->count)
                                        : arena_text(home, key->items, key->count * key_item_bytes(key->type));
    if (!copy->name || !copy->items)
        return FAIL_NO_MEMORY(err);
    return catalog_put(&s->keys, copy, &s->memory, err);
}

void source_forget_vocabulary(source *s)
{
    for (size_t i = 0; i < s->keys.count; i++) {
        source_key *key = s->keys.things[i];
        if (is_of_vocabulary(key))
            *key = (source_key){key->name, key->type, true, 0, ""};
    }
    arena_free(&s->vocabulary);
}

typedef union key_item {
    uint64_t u64; /* any unsigned item, since the rest is zero and the machine is little-endian */
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} key_item;

static bool read_item(const source_key *key, size_t index, key_item *item)
{
    if (!key || key->type == KEY_TEXT || index >= key->count)
        return false;
    item->u64 = 0;
    memcpy(item, (const char *)key->items + index * key_item_bytes(key->type), key_item_bytes(key->type));
    return true;
}

bool key_integer(const source_key *key, size_t index, int64_t *value)
{
    key_item item;
    if (!read_item(key, index, &item) || key->type == KEY_F32 || key->type == KEY_F64)
        return false;
    if (key->type == KEY_U64 && item.u64 > INT64_MAX)
        return false;
    *value = key->type == KEY_I8     ? item.i8
             : key->type == KEY_I16  ? item.i16
             : key->type == KEY_I32  ? item.i32
             : key->type == KEY_BOOL ? item.u64 != 0
                                     : item.i64;
    return true;
}

bool key_number(const source_key *key, size_t index, double *value)
{
    key_item item;
    int64_t integer;
    if (!read_item(key, index, &item))
        return false;
    if (key_integer(key, index, &integer))
        *value = (double)integer;
    else
        *value = key->type == KEY_F32 ? item.f32 : key->type == KEY_F64 ? item.f64 : (double)item.u64;
    return true;
}

bool key_string(const source_key *key, size_t index, key_text *value)
{
    if (!key || key->type != KEY_TEXT || index >= key->count)
        return false;
    *value = ((const key_text *)key->items)[index];
    return true;
}

/* ---- Tensors ---- */

size_t source_tensor_count(const source *s)
{
    return s->tensors.count;
}

const source_tensor *source_tensor_at(const source *s, size_t index)
{
    assert(index < s->tensors.count);
    return s->tensors.things[index];
}

const source_tensor *source_find_tensor(const source *s, const char *name)
{
    return catalog_find(&s->tensors, name);
}

bool source_tensor_measure(source_tensor *t, error *err)
{
    const quant_info *info = quant_describe(t->type);
    if (!info)
        return FAIL(err, HEARTH_UNSUPPORTED, "tensor %s has type number %u, which Hearth does not read", t->name,
                    (unsigned)t->type);
    if (t->rank < 0 || t->rank > 4)
        return FAIL(err, HEARTH_INVALID, "tensor %s has %d axes, but the limit is 4", t->name, t->rank);
    size_t count = 1;
    for (int axis = 0; axis < 4; axis++) {
        int64_t length = t->shape[axis] = axis < t->rank ? t->shape[axis] : 1;
        if (length < 1 || length > INT32_MAX || (size_t)length > SIZE_MAX / 16 / count)
            return FAIL(err, HEARTH_INVALID, "tensor %s has an impossible length, %" PRId64, t->name, length);
        count *= (size_t)length;
    }
    if (t->shape[0] % info->block_values)
        return FAIL(err, HEARTH_INVALID, "tensor %s is %" PRId64 " wide, but %s needs a multiple of %d", t->name,
                    t->shape[0], info->name, info->block_values);
    if (quant_is_trellis(t->type) && t->shape[1] % info->block_values)
        return FAIL(err, HEARTH_INVALID, "tensor %s has %" PRId64 " lines, but %s needs a multiple of %d", t->name,
                    t->shape[1], info->name, info->block_values);
    t->bytes = quant_bytes(t->type, count);
    return true;
}

bool source_add_tensor(source *s, const source_tensor *tensor, const tensor_origin *origin, error *err)
{
    if (source_find_tensor(s, tensor->name))
        return FAIL(err, HEARTH_INVALID, "there are two tensors named %s", tensor->name);
    tensor_entry *entry = arena_alloc(&s->memory, 1, sizeof *entry);
    char *name = arena_text(&s->memory, tensor->name, strlen(tensor->name));
    if (!entry || !name)
        return FAIL_NO_MEMORY(err);
    *entry = (tensor_entry){.tensor = *tensor, .origin = origin ? *origin : (tensor_origin){0}};
    entry->tensor.name = name;
    entry->tensor.shard_lines = entry->origin.shard_lines;
    entry->tensor.mapped =
        entry->origin.data && (uintptr_t)entry->origin.data % (tensor->type == QUANT_F32 ? 4 : 2) == 0;
    return source_tensor_measure(&entry->tensor, err) && catalog_put(&s->tensors, entry, &s->memory, err);
}

const void *source_tensor_data(source *s, const source_tensor *tensor, error *err)
{
    tensor_entry *entry = catalog_find(&s->tensors, tensor->name);
    assert(entry && (entry->origin.data || entry->origin.make || entry->origin.shards));
    if (entry->origin.shards) {
        error_set(err, HEARTH_UNSUPPORTED, "tensor %s is stored in shards, which only an n-gram table can be",
                  tensor->name);
        return NULL;
    }
    if (tensor->mapped || entry->made)
        return tensor->mapped ? entry->origin.data : entry->made;
    void *data = aligned_allocate(DATA_ALIGNMENT, ROUND_UP(tensor->bytes, DATA_ALIGNMENT));
    if (!data) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory for the %zu bytes of tensor %s", tensor->bytes, tensor->name);
        return NULL;
    }
    if (entry->origin.data) {
        memcpy(data, entry->origin.data, tensor->bytes);
    } else if (!entry->origin.make(entry->origin.context, tensor, data, err)) {
        aligned_free(data);
        return NULL;
    }
    return entry->made = data;
}

int source_shard_count(const source_tensor *tensor)
{
    return tensor->shard_lines ? (int)DIVIDE_UP(tensor->shape[1], tensor->shard_lines) : 0;
}

const void *const *source_shards(const source *s, const source_tensor *tensor)
{
    return ((const tensor_entry *)catalog_find(&s->tensors, tensor->name))->origin.shards;
}

source_tensor source_describe_shard(const source_tensor *tensor, int index)
{
    int64_t lines = MIN(tensor->shard_lines, tensor->shape[1] - (int64_t)index * tensor->shard_lines);
    size_t size = tensor->bytes / (size_t)tensor->shape[1] * (size_t)lines;
    return (source_tensor){tensor->name, tensor->type, 2, {tensor->shape[0], lines, 1, 1}, size, .mapped = true};
}

void source_tensor_release(source *s, const source_tensor *tensor)
{
    tensor_entry *entry = catalog_find(&s->tensors, tensor->name);
    if (entry->origin.data)
        file_release_pages(entry->origin.data, tensor->bytes);
    aligned_free(entry->made);
    entry->made = NULL;
}
