/* /slots: what each sequence is doing. */
#include "server/routes.h"

static bool has_idle_slot(const json_t *slots)
{
    for (size_t i = 0; i < json_array_size(slots); i++)
        if (json_is_false(json_object_get(json_array_get(slots, i), "is_processing")))
            return true;
    return false;
}

bool route_slots(exchange *x, error *err)
{
    if (x->service->options.no_slots) {
        x->status = 404;
        return FAIL(err, HEARTH_INVALID, "the server was started with --no-slots");
    }
    const service *s = exchange_find_model(x, err);
    json_t *facts = s ? exchange_describe_model(x, s, err) : NULL;
    if (!facts)
        return false;
    int count = (int)json_integer_value(json_object_get(json_object_get(facts, "props"), "total_slots"));
    int context = (int)json_integer_value(json_object_get(json_object_get(facts, "meta"), "n_ctx"));
    bool drafts = json_is_true(json_object_get(facts, "speculative"));
    json_decref(facts);
    json_t *slots = activity_describe_slots(s->activity, count, context, drafts);
    if (!slots || has_idle_slot(slots) || !exchange_query_is_on(x, "fail_on_no_slot", false))
        return exchange_reply(x, slots, err);
    json_decref(slots);
    x->status = 503;
    return FAIL(err, HEARTH_BUSY, "no slot available");
}
