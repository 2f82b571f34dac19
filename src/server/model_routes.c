#include "server/routes.h"

#include "server/describe.h"

#include <string.h>

bool route_health(exchange *x, error *err)
{
    return exchange_reply(x, json_pack("{ss}", "status", "ok"), err);
}

bool route_props(exchange *x, error *err)
{
    if (x->service->options.models.folder && !exchange_query(x, "model"))
        return exchange_reply(x, describe_router(x->service), err);
    const service *s = exchange_find_model(x, err);
    json_t *facts = s ? exchange_describe_model(x, s, err) : NULL;
    if (!facts)
        return false;
    const char *status = json_string_value(json_object_get(json_object_get(facts, "status"), "value"));
    json_t *props = json_object_get(facts, "props");
    bool ok = !json_object_set_new(props, "is_sleeping", json_boolean(strcmp(status, "loaded") != 0));
    ok = exchange_reply(x, ok ? json_incref(props) : NULL, err);
    json_decref(facts);
    return ok;
}

/* With the fields of both OpenAI and Anthropic, whose clients ask at the same address. */
static json_t *list_item(const service *s)
{
    json_t *facts = catalog_describe(s);
    const json_t *modalities = json_object_get(json_object_get(facts, "props"), "modalities");
    bool sees = json_is_true(json_object_get(modalities, "vision"));
    /* clang-format off */
    json_t *item = json_pack("{so ss sI ss ss so ss ss sO? s{s[ss*] s[s]} so* sO sO?}",
                             "id", describe_text(s->name),
                             "object", "model",
                             "created", (json_int_t)s->started,
                             "owned_by", "hearth",
                             "type", "model",
                             "display_name", describe_text(s->name),
                             "created_at", "1970-01-01T00:00:00Z", /* Anthropic's "unknown" */
                             "lifecycle", "active",
                             "max_input_tokens", json_object_get(json_object_get(facts, "meta"), "n_ctx"),
                             "architecture", "input_modalities", "text", sees ? "image" : NULL,
                                             "output_modalities", "text",
                             "path", s->options.models.folder ? describe_text(s->path) : NULL,
                             "status", json_object_get(facts, "status"),
                             "meta", json_object_get(facts, "meta"));
    /* clang-format on */
    json_decref(facts);
    return item;
}

bool route_models(exchange *x, error *err)
{
    catalog *c = x->service->catalog;
    if (!catalog_refresh(c, err))
        return false;
    if (*x->subpath) {
        const service *s = catalog_find(c, x->subpath);
        if (s && !strcmp(s->name, x->subpath))
            return exchange_reply(x, list_item(s), err);
        x->status = 404;
        return FAIL(err, HEARTH_INVALID, "there is no model '%.200s'; GET /models lists them", x->subpath);
    }
    json_t *items = json_array();
    for (const service *s = NULL; (s = catalog_next(c, s));) {
        if (json_array_append_new(items, list_item(s))) {
            json_decref(items);
            return FAIL_NO_MEMORY(err);
        }
    }
    return exchange_reply(x, json_pack("{ss so}", "object", "list", "data", items), err);
}

static const service *model_in_folder(exchange *x, error *err)
{
    if (x->service->options.models.folder)
        return exchange_find_model(x, err);
    error_set(err, HEARTH_INVALID, "this server has one model; start it with --models-dir to load and unload others");
    return NULL;
}

bool route_load(exchange *x, error *err)
{
    const service *s = model_in_folder(x, err);
    if (!s || !catalog_hold(s, true, x, err))
        return false;
    catalog_release(s);
    return exchange_reply(x, json_pack("{sb}", "success", true), err);
}

bool route_unload(exchange *x, error *err)
{
    const service *s = model_in_folder(x, err);
    if (!s)
        return false;
    catalog_unload(s);
    return exchange_reply(x, json_pack("{sb}", "success", true), err);
}
