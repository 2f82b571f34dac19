/* /lora-adapters: the scales for requests that give none. Neither route needs the model loaded. */
#include "server/routes.h"

#include "server/api/fields.h"
#include "text/json.h"

#include <string.h>

enum { MOST_ADAPTER_SCALE = 1000 };

static float *zero_scales(exchange *x, error *err)
{
    float *scales = arena_alloc(&x->memory, (size_t)x->service->options.adapter_count + 1, sizeof *scales);
    if (!scales)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return scales;
}

bool route_adapters(exchange *x, error *err)
{
    const service *s = exchange_find_model(x, err);
    float *scales = s ? zero_scales(x, err) : NULL;
    if (!scales)
        return false;
    catalog_get_scales(s, scales);
    bytes_append_text(&x->reply, "[");
    for (int i = 0; i < s->options.adapter_count; i++) {
        const char *path = s->options.adapters[i].path;
        bytes_format(&x->reply, "%s{\"id\":%d,\"scale\":%.7g,\"path\":", i ? "," : "", i, scales[i]);
        json_write_string(&x->reply, path, strlen(path));
        bytes_append_text(&x->reply, "}");
    }
    bytes_append_text(&x->reply, "]");
    return !x->reply.failed || FAIL_NO_MEMORY(err);
}

static bool read_scale(const json_t *item, int count, float *scales, error *err)
{
    int id = -1;
    if (!field_int(item, "id", 0, &id, err))
        return false;
    if (id < 0 || id >= count)
        return FAIL(err, HEARTH_INVALID, "each 'id' must be one of the %d that GET /lora-adapters lists", count);
    if (!field_get(item, "scale"))
        return FAIL(err, HEARTH_INVALID, "each adapter needs a 'scale'");
    return field_float(item, "scale", -MOST_ADAPTER_SCALE, MOST_ADAPTER_SCALE, &scales[id], err);
}

bool route_set_adapters(exchange *x, error *err)
{
    if (!json_is_array(x->request))
        return FAIL(err, HEARTH_INVALID, "the request body must be an array of {\"id\", \"scale\"}");
    if (x->service->options.embeds && x->service->options.adapter_count)
        return FAIL(err, HEARTH_UNSUPPORTED, "embeddings keep the scales of --lora and --lora-scaled");
    const service *s = exchange_find_model(x, err);
    float *scales = s ? zero_scales(x, err) : NULL;
    if (!scales)
        return false;
    for (size_t i = 0; i < json_array_size(x->request); i++)
        if (!read_scale(json_array_get(x->request, i), s->options.adapter_count, scales, err))
            return false;
    catalog_set_scales(s, scales);
    return exchange_reply(x, json_pack("{sb}", "success", true), err);
}
