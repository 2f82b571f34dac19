/* describe_checkpoint FOLDER prints a checkpoint as the GGUF files that it stands for, in the form of files.h. */
#include "base/bytes.h"
#include "format/checkpoint.h"
#include "format/checkpoint_tower.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

static json_t *describe_item(const source_key *key, size_t index)
{
    key_text text;
    int64_t whole;
    double real = 0;
    if (key_string(key, index, &text))
        return json_stringn(text.data, text.length);
    if (key_integer(key, index, &whole))
        return key->type == KEY_BOOL ? json_boolean(whole) : json_integer(whole);
    key_number(key, index, &real);
    return json_real(real);
}

/* With the start of the data where that may not be zeros: short lists of factors, and tables of experts. */
static json_t *describe_tensor(source *file, const source_tensor *tensor)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
    bool is_kept = tensor->bytes <= 16 || strstr(tensor->name, "rope_") || tensor->type == QUANT_I32;
    const uint8_t *data = is_kept ? source_tensor_data(file, tensor, NULL) : NULL;
    bytes hex = {0};
    for (size_t i = 0; data && i < MIN(tensor->bytes, 16); i++)
        bytes_format(&hex, "%02x", data[i]);
    json_t *described = json_pack("[sos*]", quant_describe(tensor->type)->name, shape, hex.data);
    bytes_free(&hex);
    return described;
}

static bool describe(const char *name, source *file)
{
    if (!file)
        return false;
    json_t *all = json_object(), *tensors = json_object();
    for (size_t i = 0; i < source_key_count(file); i++) {
        const source_key *key = source_key_at(file, i);
        if (!strncmp(key->name, "tokenizer.", strlen("tokenizer.")))
            continue;
        json_t *value = key->is_array ? json_array() : describe_item(key, 0);
        for (size_t item = 0; key->is_array && item < key->count; item++)
            json_array_append_new(value, describe_item(key, item));
        json_object_set_new(all, key->name, value);
    }
    for (size_t i = 0; i < source_tensor_count(file); i++)
        json_object_set_new(tensors, source_tensor_at(file, i)->name, describe_tensor(file, source_tensor_at(file, i)));
    json_object_set_new(all, "tensors", tensors);
    printf("%s\n", name);
    json_dumpf(all, stdout, JSON_COMPACT);
    json_decref(all);
    source_close(file);
    return true;
}

int main(int count, char **arguments)
{
    error err = {HEARTH_INVALID, "usage: describe_checkpoint FOLDER"};
    const char *folder = arguments[1];
    if (count == 2 && describe("model.gguf", checkpoint_open(folder, &err)) &&
        (!checkpoint_has_tower(folder) || describe("\n----\nmmproj.gguf", checkpoint_open_tower(folder, &err))))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
