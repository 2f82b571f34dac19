#include "server/routes.h"

#include "base/common.h"
#include "server/api/api.h"

#include <string.h>

static const route own_routes[] = {
    {"GET", "/health", route_health, .is_public = true},
    {"GET", "/v1/health", route_health, .is_public = true},
    {"GET", "/props", route_props},
    {"GET", "/models", route_models},
    {"GET", "/v1/models", route_models},
    {"GET", "/v1/models/", route_models},
    {"POST", "/models/load", route_load},
    {"POST", "/models/unload", route_unload},
    {"GET", "/slots", route_slots},
    {"POST", "/slots/", route_slot_action, .needs_model = true, .takes_any_body = true},
    {"GET", "/metrics", route_metrics},
    {"GET", "/experts", route_experts},
    {"GET", "/lora-adapters", route_adapters},
    {"POST", "/lora-adapters", route_set_adapters, .takes_any_body = true},
    {NULL},
};

const route *routes_find(const char *method, const char *path)
{
    const route *const tables[] = {own_routes, api_routes}, *found = NULL;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const route *r = tables[i]; r->path; r++) {
            size_t length = strlen(r->path);
            if (strncmp(path, r->path, length) != 0 || (path[length] && r->path[length - 1] != '/'))
                continue;
            if (!strcmp(method, r->method))
                return r;
            found = r;
        }
    }
    return found;
}

static const char *model_name(const exchange *x, error *err)
{
    const json_t *field = json_object_get(x->request, "model");
    const char *name = field && !json_is_null(field) ? json_string_value(field) : exchange_query(x, "model");
    if (!name || !*name || (json_is_string(field) && strlen(name) != json_string_length(field))) {
        error_set(err, HEARTH_INVALID, "model name is missing from the request: 'model' must be one of GET /models");
        return NULL;
    }
    return name;
}

const service *exchange_find_model(exchange *x, error *err)
{
    catalog *c = x->service->catalog;
    if (!x->service->options.models.folder)
        return catalog_find(c, NULL);
    const char *name = model_name(x, err);
    const service *s = name ? catalog_find(c, name) : NULL;
    if (s || !name || !catalog_refresh(c, err))
        return s;
    s = catalog_find(c, name);
    if (!s) {
        x->status = 404;
        error_set(err, HEARTH_INVALID, "there is no model '%.200s'; GET /models lists them", name);
    }
    return s;
}

static bool may_load(const exchange *x)
{
    const server_models *models = &x->service->options.models;
    return !models->folder || exchange_query_is_on(x, "autoload", !models->no_autoload);
}

bool exchange_hold_model(exchange *x, const route *r, error *err)
{
    const service *s = exchange_find_model(x, err);
    if (!s || !catalog_hold(s, may_load(x), x, err))
        return false;
    x->service = s;
    x->holds_model = true;
    if (s->info->policy && !r->suits_policy)
        return FAIL(err, HEARTH_UNSUPPORTED, "%s is a robot policy, which answers only POST /v1/actions", s->name);
    if (!s->options.adapter_count)
        return true;
    float *scales = arena_alloc(&x->memory, (size_t)s->options.adapter_count, sizeof *scales);
    if (!scales)
        return FAIL_NO_MEMORY(err);
    catalog_get_scales(s, scales);
    x->adapter_scales = scales;
    return true;
}

json_t *exchange_describe_model(exchange *x, const service *s, error *err)
{
    json_t *facts = catalog_describe(s);
    if (facts && !json_object_get(facts, "props")) {
        json_decref(facts);
        if (!catalog_hold(s, may_load(x), x, err))
            return NULL;
        facts = catalog_describe(s);
        catalog_release(s);
    }
    if (!facts)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return facts;
}

void exchange_close(exchange *x)
{
    if (x->stream.close)
        x->stream.close(x->stream.state);
    if (x->holds_model)
        catalog_release(x->service);
    arena_free(&x->memory);
    bytes_free(&x->reply);
}
