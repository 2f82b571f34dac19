/* Ministral 3 and Devstral 2: Llama with a flatter YaRN, and queries that grow past the original context. */
#include "model/families.h"

/* Within the original context the queries' factor is 1. No step applies it, so the model ends there. */
static void end_before_queries_grow(loader *l)
{
    int original = load_count(l, "rope.scaling.original_context_length", MAX_CONTEXT);
    l->model->trained_context = MIN(l->model->trained_context, original);
    if (l->options->context > original)
        plan_fail(l->plan, HEARTH_UNSUPPORTED,
                  "past %d tokens this model scales its attention by position, which is not supported; use -c %d",
                  original, original);
}

void mistral3_build(loader *l)
{
    float damping = 0.1f * load_number(l, "rope.scaling.yarn_log_multiplier", 0);
    attention a = attention_load(l, (rope_style){.adjacent = true, .damping = damping});
    if (load_number(l, "attention.temperature_scale", 0) != 0)
        end_before_queries_grow(l);
    layers_plain_decoder(l, &a);
}
