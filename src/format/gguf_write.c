#include "format/gguf.h"

#include "base/file.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct gguf_writer {
    file_writer *file;
    const source *layout;
    size_t tensor, tensor_bytes_done; /* the one being written */
};

static const char padding[GGUF_DEFAULT_ALIGNMENT];

static size_t padding_after(size_t byte_count)
{
    return ROUND_UP(byte_count, sizeof padding) - byte_count;
}

static void put_u32(bytes *header, uint32_t value)
{
    bytes_append(header, &value, sizeof value);
}

static void put_u64(bytes *header, uint64_t value)
{
    bytes_append(header, &value, sizeof value);
}

static void put_text(bytes *header, const char *text, size_t length)
{
    put_u64(header, length);
    bytes_append(header, text, length);
}

static bool is_written(const source_key *key)
{
    return strcmp(key->name, "general.alignment") != 0 && strncmp(key->name, "split.", 6) != 0;
}

static void put_key(bytes *header, const source_key *key)
{
    put_text(header, key->name, strlen(key->name));
    if (key->is_array)
        put_u32(header, GGUF_ARRAY);
    put_u32(header, key->type);
    if (key->is_array)
        put_u64(header, key->count);
    key_text text;
    for (size_t i = 0; key_string(key, i, &text); i++)
        put_text(header, text.data, text.length);
    bytes_append(header, key->items, key->count * key_item_bytes(key->type));
}

/* Returns the size of the data that will follow. */
static uint64_t put_header(bytes *header, const source *layout)
{
    uint64_t key_count = 0, offset = 0;
    for (size_t i = 0; i < source_key_count(layout); i++)
        key_count += is_written(source_key_at(layout, i));
    bytes_append_text(header, "GGUF");
    put_u32(header, GGUF_VERSION);
    put_u64(header, source_tensor_count(layout));
    put_u64(header, key_count);
    for (size_t i = 0; i < source_key_count(layout); i++)
        if (is_written(source_key_at(layout, i)))
            put_key(header, source_key_at(layout, i));
    for (size_t i = 0; i < source_tensor_count(layout); i++) {
        const source_tensor *tensor = source_tensor_at(layout, i);
        put_text(header, tensor->name, strlen(tensor->name));
        put_u32(header, (uint32_t)tensor->rank);
        bytes_append(header, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
        put_u32(header, tensor->type);
        put_u64(header, offset);
        offset += tensor->bytes + padding_after(tensor->bytes);
    }
    bytes_append(header, padding, padding_after(header->length));
    return offset;
}

static bool start_file(gguf_writer *w, const char *path, const source *layout, error *err)
{
    bytes header = {0};
    uint64_t data_bytes = put_header(&header, layout);
    *w = (gguf_writer){.file = file_writer_open(path, err), .layout = layout};
    bool ok = w->file && (!header.failed || FAIL_NO_MEMORY(err)) &&
              file_writer_reserve(w->file, header.length + data_bytes, err) &&
              file_writer_append(w->file, header.data, header.length, err);
    bytes_free(&header);
    return ok;
}

gguf_writer *gguf_writer_open(const char *path, const source *layout, error *err)
{
    gguf_writer *w = malloc(sizeof *w);
    if (w ? start_file(w, path, layout, err) : FAIL_NO_MEMORY(err))
        return w;
    gguf_writer_close(w);
    return NULL;
}

void gguf_writer_close(gguf_writer *w)
{
    if (w)
        file_writer_close(w->file);
    free(w);
}

bool gguf_writer_append(gguf_writer *w, const void *data, size_t byte_count, error *err)
{
    size_t tensor_bytes = source_tensor_at(w->layout, w->tensor)->bytes;
    assert(byte_count <= tensor_bytes - w->tensor_bytes_done);
    if (!file_writer_append(w->file, data, byte_count, err))
        return false;
    w->tensor_bytes_done += byte_count;
    if (w->tensor_bytes_done < tensor_bytes)
        return true;
    w->tensor++;
    w->tensor_bytes_done = 0;
    return file_writer_append(w->file, padding, padding_after(tensor_bytes), err);
}

bool gguf_writer_commit(gguf_writer *w, error *err)
{
    assert(w->tensor == source_tensor_count(w->layout));
    return file_writer_commit(w->file, err);
}
