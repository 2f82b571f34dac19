#include "format/gguf.h"

#include "base/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME_BYTES = 1023, LEAST_KEY_BYTES = 14, LEAST_TENSOR_BYTES = 25 };

typedef struct reader {
    const file_map *file;
    size_t at;
    error *err;
    char name[MAX_NAME_BYTES + 1]; /* of the key or tensor being read */
} reader;

static bool fail_short_header(const reader *r)
{
    return FAIL(r->err, HEARTH_INVALID,
                "the file is truncated or damaged: its header runs past its %zu bytes; download it again",
                r->file->bytes);
}

/* False unless `count` things of at least `least_bytes` each can still follow. */
static bool has_room(const reader *r, uint64_t count, size_t least_bytes)
{
    return count <= (r->file->bytes - r->at) / least_bytes || fail_short_header(r);
}

static const void *take(reader *r, uint64_t count, size_t item_bytes)
{
    if (!has_room(r, count, item_bytes))
        return NULL;
    const uint8_t *start = r->file->data + r->at;
    r->at += count * item_bytes;
    return start;
}

static bool read_bytes(reader *r, void *value, size_t byte_count)
{
    const void *stored = take(r, byte_count, 1);
    if (stored)
        memcpy(value, stored, byte_count);
    return stored;
}

static bool read_text(reader *r, key_text *text)
{
    uint64_t length;
    if (!read_bytes(r, &length, 8))
        return false;
    *text = (key_text){take(r, length, 1), length};
    return text->data;
}

static bool read_name(reader *r)
{
    size_t start = r->at;
    key_text name;
    if (!read_text(r, &name))
        return false;
    if (name.length == 0 || name.length > MAX_NAME_BYTES || memchr(name.data, 0, name.length))
        return FAIL(r->err, HEARTH_INVALID, "the header is damaged: there is no valid name at byte %zu", start);
    memcpy(r->name, name.data, name.length);
    r->name[name.length] = 0;
    return true;
}

static bool read_texts(reader *r, source_key *key, source *s)
{
    if (!has_room(r, key->count, 8))
        return false;
    /* Once without storing, so that a damaged count costs no memory. */
    size_t start = r->at;
    for (size_t i = 0; i < key->count; i++)
        if (!read_text(r, &(key_text){0}))
            return false;
    key_text *texts = calloc(key->count + 1, sizeof *texts);
    if (!texts)
        return FAIL_NO_MEMORY(r->err);
    r->at = start;
    bool ok = true;
    for (size_t i = 0; ok && i < key->count; i++)
        ok = read_text(r, &texts[i]);
    key->items = texts;
    ok = ok && source_set_key(s, key, r->err);
    free(texts);
    return ok;
}

static bool read_key(reader *r, source *s)
{
    uint32_t type;
    uint64_t count = 1;
    if (!read_name(r) || !read_bytes(r, &type, 4))
        return false;
    bool is_array = type == GGUF_ARRAY;
    if (is_array && !(read_bytes(r, &type, 4) && read_bytes(r, &count, 8)))
        return false;
    if (type != KEY_TEXT && !key_item_bytes(type))
        return FAIL(r->err, HEARTH_INVALID, "key %s has type number %" PRIu32 ", which is not valid there", r->name,
                    type);
    if (source_find_key(s, r->name))
        return FAIL(r->err, HEARTH_INVALID, "there are two keys named %s", r->name);
    source_key key = {.name = r->name, .type = (key_type)type, .is_array = is_array, .count = count};
    if (type == KEY_TEXT)
        return read_texts(r, &key, s);
    key.items = take(r, count, key_item_bytes(type));
    return key.items && source_set_key(s, &key, r->err);
}

static bool read_tensor(reader *r, source_tensor *tensor, uint64_t *offset)
{
    uint32_t rank, type;
    if (!read_name(r) || !read_bytes(r, &rank, 4))
        return false;
    if (rank > 4)
        return FAIL(r->err, HEARTH_INVALID, "tensor %s has %" PRIu32 " axes, but the limit is 4", r->name, rank);
    *tensor = (source_tensor){.name = r->name, .rank = (int)rank};
    if (!read_bytes(r, tensor->shape, rank * sizeof(int64_t)) || !read_bytes(r, &type, 4) || !read_bytes(r, offset, 8))
        return false;
    tensor->type = (quant_type)type;
    return source_tensor_measure(tensor, r->err);
}

/* Walks the tensor list to find where the data starts and to check that all of it is there. */
static bool check_tensors(reader *r, uint64_t count, uint64_t alignment, uint64_t *data_start)
{
    uint64_t end = 0;
    for (uint64_t i = 0; i < count; i++) {
        source_tensor tensor;
        uint64_t offset;
        if (!read_tensor(r, &tensor, &offset))
            return false;
        if (offset < end || offset % alignment || offset > UINT64_MAX / 2)
            return FAIL(r->err, HEARTH_INVALID, "the header is damaged: tensor %s cannot start at offset %" PRIu64,
                        tensor.name, offset);
        end = offset + tensor.bytes;
    }
    *data_start = ROUND_UP(r->at, alignment);
    if (count && *data_start + end > r->file->bytes)
        return FAIL(r->err, HEARTH_INVALID,
                    "the file is truncated: it has %zu bytes, but its tensors need %" PRIu64 "; download it again",
                    r->file->bytes, *data_start + end);
    return true;
}

static bool read_tensors(reader *r, uint64_t count, const source *keys, source *s)
{
    int64_t alignment = GGUF_DEFAULT_ALIGNMENT;
    const source_key *key = source_find_key(keys, "general.alignment");
    if (key &&
        (!key_integer(key, 0, &alignment) || alignment < 1 || alignment > INT32_MAX || alignment & (alignment - 1)))
        return FAIL(r->err, HEARTH_INVALID, "general.alignment is not a power of two below 2^31");
    size_t list_start = r->at;
    uint64_t data_start;
    if (!check_tensors(r, count, (uint64_t)alignment, &data_start))
        return false;
    r->at = list_start;
    for (uint64_t i = 0; i < count; i++) {
        source_tensor tensor;
        uint64_t offset;
        if (!read_tensor(r, &tensor, &offset) ||
            !source_add_tensor(s, &tensor, &(tensor_origin){.data = r->file->data + data_start + offset}, r->err))
            return false;
    }
    return true;
}

static bool has_at(const file_map *file, size_t offset, const char *text)
{
    return file->bytes >= offset + strlen(text) && memcmp(file->data + offset, text, strlen(text)) == 0;
}

/* Says what a file is instead, if it is something that people mistake for a model. */
static const char *hint_for(const file_map *file)
{
    if (has_at(file, 0, "version https://git-lfs"))
        return ": it is a Git LFS pointer; run `git lfs pull` to get the model";
    if (has_at(file, 0, "<!") || has_at(file, 0, "<html"))
        return ": it is a web page, saved in place of the model";
    if (has_at(file, 8, "{\""))
        return ": for a safetensors checkpoint, give its folder";
    if (has_at(file, 0, "lmgg") || has_at(file, 0, "fmgg") || has_at(file, 0, "tjgg"))
        return ": it has the older GGML format";
    return "";
}

static bool read_version(reader *r)
{
    if (r->file->bytes == 0)
        return FAIL(r->err, HEARTH_INVALID, "the file is empty");
    if (memcmp(r->file->data, "GGUF", MIN(r->file->bytes, 4)) != 0)
        return FAIL(r->err, HEARTH_INVALID, "this is not a GGUF file%s", hint_for(r->file));
    uint32_t version;
    if (!take(r, 4, 1) || !read_bytes(r, &version, 4))
        return false;
    if (version == 2u << 24 || version == 3u << 24)
        return FAIL(r->err, HEARTH_UNSUPPORTED, "this GGUF file is big-endian, and Hearth reads little-endian ones");
    if (version != 2 && version != 3)
        return FAIL(r->err, HEARTH_UNSUPPORTED, "this is GGUF version %" PRIu32 ", and Hearth reads 2 and 3", version);
    return true;
}

static bool read_header(reader *r, source *keys, source *s)
{
    uint64_t tensor_count, key_count;
    if (!read_version(r) || !read_bytes(r, &tensor_count, 8) || !read_bytes(r, &key_count, 8) ||
        !has_room(r, tensor_count, LEAST_TENSOR_BYTES) || !has_room(r, key_count, LEAST_KEY_BYTES))
        return false;
    for (uint64_t i = 0; i < key_count; i++)
        if (!read_key(r, keys))
            return false;
    return read_tensors(r, tensor_count, keys, s);
}

static void release_map(void *map)
{
    file_map_close(map);
}

/* Adds one file's keys to `keys` and its tensors to `s`. */
static bool read_file(const char *path, source *keys, source *s, error *err)
{
    file_map *file = file_map_open(path, err);
    if (!file || !source_adopt(s, release_map, file, err))
        return false;
    reader r = {.file = file, .err = err};
    if (!read_header(&r, keys, s)) {
        error_prefix(err, "%s", path);
        return false;
    }
    file_release_pages(file->data, r.at);
    return true;
}

/* ---- Split files ---- */

#define PART_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"
enum { PART_SUFFIX_BYTES = sizeof "-00001-of-00002.gguf" - 1, MAX_PARTS = 99999 };

static int64_t integer_or(const source *s, const char *name, int64_t absent)
{
    int64_t value;
    return key_integer(source_find_key(s, name), 0, &value) ? value : absent;
}

static bool read_later_part(const char *path, int64_t index, int64_t count, source *s, error *err)
{
    if (!file_exists(path))
        return FAIL(err, HEARTH_IO, "%s is missing: it is part %" PRId64 " of %" PRId64 " of this model", path,
                    index + 1, count);
    source *keys = source_new(err);
    bool ok = keys && read_file(path, keys, s, err);
    if (ok && (integer_or(keys, "split.no", -1) != index || integer_or(keys, "split.count", -1) != count))
        ok = FAIL(err, HEARTH_INVALID, "%s is not the part that its name says", path);
    source_close(keys);
    return ok;
}

static bool read_later_parts(const char *path, source *s, error *err)
{
    int64_t count = integer_or(s, "split.count", 1), index = integer_or(s, "split.no", 0);
    if (count <= 1)
        return true;
    if (count > MAX_PARTS || index < 0 || index >= count)
        return FAIL(err, HEARTH_INVALID, "%s: split.no and split.count are damaged", path);
    char suffix[64];
    snprintf(suffix, sizeof suffix, PART_SUFFIX, (int64_t)1, count);
    if (index != 0)
        return FAIL(err, HEARTH_INVALID, "%s is part %" PRId64 " of a split model; give the part that ends in %s", path,
                    index + 1, suffix);
    size_t length = strlen(path);
    if (length < PART_SUFFIX_BYTES || strcmp(path + length - PART_SUFFIX_BYTES, suffix) != 0)
        return FAIL(err, HEARTH_INVALID, "%s is the first part of a split model, so its name must end in %s", path,
                    suffix);
    bool ok = true;
    for (index = 1; ok && index < count; index++) {
        bytes part = {0};
        bytes_format(&part, "%.*s" PART_SUFFIX, (int)(length - PART_SUFFIX_BYTES), path, index + 1, count);
        ok = part.failed ? FAIL_NO_MEMORY(err) : read_later_part(part.data, index, count, s, err);
        bytes_free(&part);
    }
    int64_t found = (int64_t)source_tensor_count(s), promised = integer_or(s, "split.tensors.count", found);
    if (ok && found != promised)
        return FAIL(err, HEARTH_INVALID,
                    "%s: the parts hold %" PRId64 " tensors, not %" PRId64 "; are they from one download?", path, found,
                    promised);
    return ok;
}

source *gguf_open(const char *path, error *err)
{
    source *s = source_new(err);
    if (s && read_file(path, s, s, err) && read_later_parts(path, s, err))
        return s;
    source_close(s);
    return NULL;
}
