#include "server/api/item_store.h"

#include "base/thread.h"

#include <jansson.h>
#include <stdlib.h>

enum { ENTRY_BYTES = 256 };

struct item_store {
    monitor *lock;
    json_t *texts; /* an object, which keeps the order of insertion */
    size_t used_bytes, budget_bytes;
};

item_store *item_store_open(size_t budget_bytes, error *err)
{
    item_store *s = malloc(sizeof *s);
    if (s)
        *s = (item_store){.lock = monitor_open(NULL), .texts = json_object(), .budget_bytes = budget_bytes};
    if (s && s->lock && s->texts)
        return s;
    item_store_close(s);
    error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return NULL;
}

void item_store_close(item_store *s)
{
    if (!s)
        return;
    monitor_close(s->lock);
    json_decref(s->texts);
    free(s);
}

void item_store_put(item_store *s, const char *id, const char *text, size_t length)
{
    if (length + ENTRY_BYTES > s->budget_bytes)
        return;
    json_t *copy = json_stringn_nocheck(text, length);
    monitor_lock(s->lock);
    if (!json_object_set_new(s->texts, id, copy))
        s->used_bytes += length + ENTRY_BYTES;
    while (s->used_bytes > s->budget_bytes) {
        void *oldest = json_object_iter(s->texts);
        s->used_bytes -= json_string_length(json_object_iter_value(oldest)) + ENTRY_BYTES;
        json_object_del(s->texts, json_object_iter_key(oldest));
    }
    monitor_unlock(s->lock);
}

bool item_store_get(item_store *s, const char *id, bytes *out)
{
    monitor_lock(s->lock);
    const json_t *text = json_object_get(s->texts, id);
    bytes_append(out, json_string_value(text), json_string_length(text));
    monitor_unlock(s->lock);
    return text;
}
