#include "support/scratch.h"

#include "fuzz/files.h"

#include "format/gguf.h"

#include <fcntl.h>

enum {
    MOST_DATA_BYTES = 32 << 20,  /* a longer file is cut short */
    MOST_FILLED_BYTES = 8 << 10, /* of one tensor */
};

typedef struct layout {
    bytes header;
    uint64_t data_bytes;
    json_t *starts; /* of the tensors that have some: [offset, "hex", bytes] */
} layout;

static void put_number(bytes *out, uint64_t value, size_t size)
{
    bytes_append(out, &value, size);
}

static void put_text(bytes *out, const char *text, size_t length)
{
    put_number(out, length, 8);
    bytes_append(out, text, length);
}

/* Returns the tensor's offset. Sizes may wrap round, as those of a hostile file do. */
static uint64_t place_tensor(layout *l, const json_t *tensor, uint64_t block_values, uint64_t block_bytes)
{
    uint64_t count = 1, offset = l->data_bytes;
    const json_t *shape = json_array_get(tensor, 1);
    for (size_t i = 0; i < json_array_size(shape); i++)
        count *= (uint64_t)json_integer_value(json_array_get(shape, i));
    uint64_t byte_count = count / block_values * block_bytes;
    l->data_bytes += byte_count;
    if (json_is_string(json_array_get(tensor, 2)) && offset < MOST_DATA_BYTES)
        json_array_append_new(l->starts, json_pack("[IOi]", (json_int_t)offset, json_array_get(tensor, 2),
                                                   (int)MIN(byte_count, MOST_FILLED_BYTES)));
    return offset;
}

static const char *type_name(const json_t *tensor)
{
    const char *name = json_string_value(json_array_get(tensor, 0));
    return name ? name : "";
}

/* ---- GGUF ---- */

static key_type type_of(const json_t *value)
{
    json_int_t n = json_integer_value(value);
    return json_is_string(value)    ? KEY_TEXT
           : json_is_real(value)    ? KEY_F32
           : json_is_boolean(value) ? KEY_BOOL
           : n == (uint32_t)n       ? KEY_U32
           : n == (int32_t)n        ? KEY_I32
                                    : KEY_I64;
}

static void put_item(bytes *out, key_type type, const json_t *item)
{
    if (type == KEY_TEXT)
        put_text(out, json_string_value(item), json_string_length(item));
    else if (type == KEY_F32)
        bytes_append(out, &(float){(float)json_number_value(item)}, 4);
    else
        put_number(out, (uint64_t)json_integer_value(item) + json_is_true(item), key_item_bytes(type));
}

static void put_value(bytes *out, const json_t *value)
{
    key_type type = type_of(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        type = MAX(type, type_of(json_array_get(value, i)));
    put_number(out, json_is_array(value) ? GGUF_ARRAY : type, 4);
    if (!json_is_array(value)) {
        put_item(out, type, value);
        return;
    }
    put_number(out, type, 4);
    put_number(out, json_array_size(value), 8);
    for (size_t i = 0; i < json_array_size(value); i++)
        put_item(out, type, json_array_get(value, i));
}

static void put_tensor(layout *l, const json_t *tensor)
{
    const json_t *shape = json_array_get(tensor, 1);
    put_number(&l->header, json_array_size(shape), 4);
    for (size_t i = 0; i < json_array_size(shape); i++)
        put_number(&l->header, (uint64_t)json_integer_value(json_array_get(shape, i)), 8);
    quant_type type = (quant_type)json_integer_value(json_array_get(tensor, 0));
    quant_find(type_name(tensor), &type);
    const quant_info *info = quant_describe(quant_describe(type) ? type : QUANT_F32);
    put_number(&l->header, type, 4);
    put_number(&l->header, place_tensor(l, tensor, (uint64_t)info->block_values, (uint64_t)info->block_bytes), 8);
    l->data_bytes = ROUND_UP(l->data_bytes, GGUF_DEFAULT_ALIGNMENT);
}

static void lay_out_gguf(layout *l, json_t *description)
{
    json_t *tensors = json_object_get(description, "tensors");
    bytes_append(&l->header, "GGUF\3\0\0", 8);
    put_number(&l->header, json_object_size(tensors), 8);
    put_number(&l->header, json_object_size(description) - !!tensors, 8);
    for (void *at = json_object_iter(description); at; at = json_object_iter_next(description, at)) {
        if (!strcmp(json_object_iter_key(at), "tensors"))
            continue;
        put_text(&l->header, json_object_iter_key(at), json_object_iter_key_len(at));
        put_value(&l->header, json_object_iter_value(at));
    }
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at)) {
        put_text(&l->header, json_object_iter_key(at), json_object_iter_key_len(at));
        put_tensor(l, json_object_iter_value(at));
    }
    while (l->header.length % GGUF_DEFAULT_ALIGNMENT)
        put_number(&l->header, 0, 1);
}

void files_make_gguf(json_t *description, bytes *out)
{
    layout l = {*out};
    lay_out_gguf(&l, description);
    memset(bytes_extend(&l.header, l.data_bytes), 0, l.data_bytes);
    *out = l.header;
}

/* ---- safetensors ---- */

static void lay_out_safetensors(layout *l, json_t *description)
{
    for (void *at = json_object_iter(description); at; at = json_object_iter_next(description, at)) {
        const json_t *tensor = json_object_iter_value(at);
        if (!json_is_array(tensor))
            continue;
        const char *type = type_name(tensor);
        uint64_t bits = strtoull(type + strcspn(type, "123456789"), NULL, 10);
        json_int_t start = (json_int_t)place_tensor(l, tensor, 1, bits ? bits / 8 : 1);
        json_object_iter_set_new(description, at,
                                 json_pack("{sssO*s[II]}", "dtype", type, "shape", json_array_get(tensor, 1),
                                           "data_offsets", start, (json_int_t)l->data_bytes));
    }
    char *text = json_dumps(description, JSON_COMPACT);
    put_text(&l->header, text, strlen(text));
    free(text);
}

/* ---- The folder ---- */

static void write_starts(const layout *l, const char *path)
{
    int file = open(path, O_WRONLY);
    for (size_t i = 0; i < json_array_size(l->starts); i++) {
        const json_t *start = json_array_get(l->starts, i);
        const char *hex = json_string_value(json_array_get(start, 1));
        size_t period = strlen(hex) / 2, length = period ? (size_t)json_integer_value(json_array_get(start, 2)) : 0;
        uint8_t data[MOST_FILLED_BYTES];
        for (size_t at = 0; at < length; at++)
            data[at] =
                at < period ? (uint8_t)strtoul((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16) : data[at - period];
        off_t offset = (off_t)l->header.length + json_integer_value(json_array_get(start, 0));
        REQUIRE(pwrite(file, data, length, offset) >= 0);
    }
    close(file);
}

static void write_part(const char *path, key_text content)
{
    bool is_gguf = strstr(path, ".gguf"), may_be_described = is_gguf || strstr(path, ".safetensors");
    json_t *description = may_be_described ? json_loadb(content.data, content.length, JSON_ALLOW_NUL, NULL) : NULL;
    if (json_is_object(description) && !strstr(path, ".json")) {
        layout l = {.starts = json_array()};
        (is_gguf ? lay_out_gguf : lay_out_safetensors)(&l, description);
        put_file(path, (key_text){l.header.data, l.header.length},
                 l.header.length + MIN(l.data_bytes, MOST_DATA_BYTES));
        write_starts(&l, path);
        json_decref(l.starts);
        bytes_free(&l.header);
    } else {
        put_file(path, content, 0);
    }
    json_decref(description);
}

void files_lay_out(key_text input)
{
    scratch_remove(FOLDER, ".");
    REQUIRE(path_make_folder(FOLDER));
    while (input.length) {
        key_text content = take_part(&input), name = take_line(&content);
        char path[128];
        snprintf(path, sizeof path, FOLDER "/%.*s", (int)MIN(name.length, 100), name.data);
        char *slash = strrchr(path, '/');
        *slash = 0;
        bool has_folder = !strstr(path, "..") && file_make_folders(path, NULL);
        *slash = '/';
        if (has_folder && !file_exists(path) && slash[1])
            write_part(path, content);
    }
}
