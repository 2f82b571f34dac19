#include "server/api/generation.h"

#include "base/common.h"
#include "server/api/api.h"
#include "server/api/fields.h"
#include "server/api/sampling_fields.h"

#include <string.h>

enum { MOST_TRIGGERS = 256, MOST_PRESERVED = 1024, USUAL_TOP_CHANCES = 20 };

static generation generation_defaults(const service *s)
{
    return (generation){.settings = s->options.reply, .schema_field = "json_schema", .choices = 1, .slot = -1};
}

/* Of synonyms, here and below, the one read last counts. */
static bool read_limits(exchange *x, const json_t *request, generation *g, error *err)
{
    reply_defaults *s = &g->settings;
    server_texts stops = {0};
    bool ok = field_int(request, "max_tokens", -2, &s->max_tokens, err) &&
              field_int(request, "max_completion_tokens", -2, &s->max_tokens, err) &&
              field_int(request, "n_predict", -2, &s->max_tokens, err) &&
              field_int_up_to(request, "n", 1, MOST_CHOICES, &g->choices, err) &&
              field_int_up_to(request, "n_cmpl", 1, MOST_CHOICES, &g->choices, err) &&
              field_int(request, "n_indent", 0, &g->least_indent, err) &&
              field_int(request, "t_max_predict_ms", -1, &g->most_ms, err) &&
              field_texts(request, "stop", MOST_STOPS, &x->memory, &stops, err);
    s->stops = stops.count ? stops : s->stops;
    return ok;
}

static bool read_caching(const json_t *request, const hearth_info *info, generation *g, error *err)
{
    reply_defaults *s = &g->settings;
    bool caches = !s->no_cache;
    int discard = 0;
    if (!field_bool(request, "cache_prompt", &caches, err) || !field_int(request, "n_keep", -1, &s->keep, err) ||
        !field_int(request, "n_cache_reuse", 0, &s->least_reuse, err) ||
        !field_int(request, "n_discard", 0, &discard, err) ||
        !field_int_up_to(request, "id_slot", -1, info->sequences - 1, &g->slot, err))
        return false;
    s->no_cache = !caches;
    return !(discard && s->shift && info->can_shift) ||
           FAIL(err, HEARTH_UNSUPPORTED, "'n_discard' is not supported unless it is 0");
}

/* `logprobs` is a switch in a chat, and a count in a completion. */
static bool read_chances(const json_t *request, generation *g, error *err)
{
    const json_t *asked = field_get(request, "logprobs");
    g->top_chances = json_is_true(asked) ? USUAL_TOP_CHANCES : 0;
    bool ok =
        (json_is_boolean(asked) || field_int_up_to(request, "logprobs", 0, MOST_TOP_CHANCES, &g->top_chances, err)) &&
        field_int_up_to(request, "top_logprobs", 0, MOST_TOP_CHANCES, &g->top_chances, err) &&
        field_int_up_to(request, "n_probs", 0, MOST_TOP_CHANCES, &g->top_chances, err) &&
        field_bool(request, "post_sampling_probs", &g->sampled_chances, err);
    g->chances = g->top_chances || (asked && !json_is_false(asked));
    return ok;
}

static bool read_streaming(const json_t *request, generation *g, error *err)
{
    json_t *options = NULL;
    return field_bool(request, "stream", &g->stream, err) &&
           field_of_type(request, "stream_options", JSON_OBJECT, &options, err) &&
           (field_bool(options, "include_usage", &g->include_usage, err) || field_within("stream_options", err)) &&
           field_bool(request, "timings_per_token", &g->timings_per_token, err) &&
           field_bool(request, "return_progress", &g->progress, err) && field_bool(request, "echo", &g->echo, err) &&
           field_int(request, "sse_ping_interval", -1, &g->settings.ping_seconds, err);
}

static bool read_reasoning(exchange *x, const json_t *request, generation *g, error *err)
{
    reply_defaults *s = &g->settings;
    const char *format;
    int budget = -1;
    bool ok = field_choice(request, "reasoning_format", REASONING_FORMATS, &format, err) &&
              field_copy(request, "reasoning_format", &x->memory, &s->reasoning_format, err) &&
              field_int(request, "thinking_budget_tokens", -1, &budget, err) &&
              field_int(request, "reasoning_budget_tokens", -1, &budget, err) &&
              field_copy(request, "reasoning_budget_message", &x->memory, &s->reasoning_message, err) &&
              field_copy(request, "reasoning_budget_start_tag", &x->memory, &g->reasoning_start, err) &&
              field_copy(request, "reasoning_budget_end_tag", &x->memory, &g->reasoning_end, err) &&
              field_refuse(request, "reasoning_budget_end_tags", err);
    s->reasoning_budget = budget < 0 ? s->reasoning_budget : budget;
    return ok;
}

/* Adapters that the list leaves out are off. */
static bool read_adapters(exchange *x, const json_t *request, generation *g, error *err)
{
    json_t *list = NULL;
    g->adapter_scales = x->adapter_scales;
    if (!field_of_type(request, "lora", JSON_ARRAY, &list, err))
        return false;
    if (!json_array_size(list))
        return true;
    int count = x->service->info->adapters;
    float *scales = arena_alloc(&x->memory, (size_t)count + 1, sizeof *scales);
    if (!scales)
        return FAIL_NO_MEMORY(err);
    g->adapter_scales = scales;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        int id = count;
        if (!field_int(item, "id", 0, &id, NULL) || id >= count)
            return FAIL(err, HEARTH_INVALID, "'lora'[%zu] needs the 'id' of an adapter; the server has %d", i, count);
        if (!field_float(item, "scale", -1e6, 1e6, &scales[id], err))
            return field_within_item("lora", i, err);
    }
    return true;
}

bool generation_set_schema(exchange *x, const char *field, const json_t *schema, generation *g, error *err)
{
    g->schema_field = field;
    g->settings.grammar = g->settings.schema_grammar = NULL;
    g->settings.schema = "{\"type\":\"object\"}";
    return !json_object_size(schema) || value_keep(schema, &x->memory, &g->settings.schema, err);
}

bool generation_read_format(exchange *x, const json_t *object, const char *name, generation *g, error *err)
{
    json_t *format = NULL, *wrapper = NULL, *schema = NULL;
    const char *type = "text";
    if (!field_of_type(object, name, JSON_OBJECT, &format, err))
        return false;
    if (!field_choice(format, "type", "text|json_object|json_schema", &type, err) ||
        !field_of_type(format, "json_schema", JSON_OBJECT, &wrapper, err) ||
        !field_of_type(format, "schema", JSON_OBJECT, &schema, err) ||
        !field_of_type(wrapper, "schema", JSON_OBJECT, &schema, err))
        return field_within(name, err);
    return !strcmp(type, "text") || generation_set_schema(x, name, schema, g, err);
}

/* A trigger is a text, or llama-server's object: its types 0 and 1 are a token and a word, and the rest patterns. */
static bool read_triggers(exchange *x, const json_t *list, server_texts *out, error *err)
{
    size_t count = json_array_size(list);
    if (!count || count > MOST_TRIGGERS)
        return FAIL(err, HEARTH_INVALID, "'grammar_lazy' needs from 1 to %d 'grammar_triggers'", MOST_TRIGGERS);
    json_t *texts = json_array(), *holder = json_pack("{so}", "grammar_triggers", texts);
    bool ok = holder || FAIL_NO_MEMORY(err);
    for (size_t i = 0; ok && i < count; i++) {
        json_t *item = json_array_get(list, i), *text = json_is_object(item) ? field_get(item, "value") : item;
        int type = 1;
        if (!field_int_up_to(item, "type", 0, 1, &type, NULL) || !json_string_length(text))
            ok = FAIL(err, HEARTH_UNSUPPORTED, "'grammar_triggers'[%zu] must be a word or a token, not a pattern", i);
        else
            ok = !json_array_append(texts, text) || FAIL_NO_MEMORY(err);
    }
    ok = ok && field_texts(holder, "grammar_triggers", MOST_TRIGGERS, &x->memory, out, err);
    json_decref(holder);
    return ok;
}

static bool read_rules(exchange *x, const json_t *request, generation *g, error *err)
{
    const char *grammar = "";
    json_t *schema = NULL, *triggers = NULL;
    bool is_lazy = false;
    if (!field_copy(request, "grammar", &x->memory, &grammar, err) ||
        !field_of_type(request, "json_schema", JSON_OBJECT, &schema, err) ||
        (schema && !generation_set_schema(x, "json_schema", schema, g, err)) ||
        !generation_read_format(x, request, "response_format", g, err) ||
        !field_bool(request, "grammar_lazy", &is_lazy, err) ||
        !field_of_type(request, "grammar_triggers", JSON_ARRAY, &triggers, err) ||
        !field_texts(request, "preserved_tokens", MOST_PRESERVED, &x->memory, &g->preserved, err))
        return false;
    reply_defaults *s = &g->settings;
    if (*grammar && s->schema && !s->schema_grammar)
        return FAIL(err, HEARTH_INVALID, "give only one of 'grammar' and '%s'", g->schema_field);
    if (*grammar) {
        s->grammar = grammar;
        s->schema = s->schema_grammar = NULL;
    }
    return !is_lazy || !(s->grammar || s->schema) || read_triggers(x, triggers, &g->triggers, err);
}

static bool check_text_only(const json_t *request, error *err)
{
    const json_t *kinds = field_get(request, "modalities");
    if (kinds && !(json_array_size(kinds) == 1 && value_is_text(json_array_get(kinds, 0), "text")))
        return FAIL(err, HEARTH_UNSUPPORTED, "'modalities' is not supported unless it is [\"text\"]");
    return field_refuse(request, "image_data", err) && field_refuse(request, "audio", err);
}

bool generation_read(exchange *x, const json_t *request, generation *g, error *err)
{
    *g = generation_defaults(x->service);
    return check_text_only(request, err) && read_limits(x, request, g, err) &&
           sampling_read(x, request, &g->settings.sampling, err) && read_caching(request, x->service->info, g, err) &&
           read_chances(request, g, err) && read_streaming(request, g, err) && read_reasoning(x, request, g, err) &&
           read_adapters(x, request, g, err) && read_rules(x, request, g, err);
}

bool generation_compile_schema(exchange *x, generation *g, error *err)
{
    reply_defaults *s = &g->settings;
    if (!s->schema || s->schema_grammar)
        return true;
    char *grammar = hearth_schema_grammar(s->schema, err);
    if (!grammar)
        return field_within(g->schema_field, err);
    s->schema_grammar = arena_text(&x->memory, grammar, strlen(grammar));
    hearth_free(grammar);
    return s->schema_grammar || FAIL_NO_MEMORY(err);
}

/* A text of several tokens is never hidden, so it needs nothing. */
static bool add_preserved(exchange *x, server_texts texts, hearth_rules *rules, error *err)
{
    int32_t *spelt = arena_alloc(&x->memory, (size_t)rules->spelt_count + (size_t)texts.count, sizeof *spelt);
    if (!spelt)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < rules->spelt_count; i++)
        spelt[i] = rules->spelt_tokens[i];
    rules->spelt_tokens = spelt;
    for (int i = 0; i < texts.count; i++) {
        size_t count;
        const char *text = texts.items[i];
        int32_t *tokens = hearth_tokenize(x->service->model, text, strlen(text), HEARTH_PARSE_SPECIAL, &count, err);
        if (!tokens)
            return false;
        if (count == 1)
            spelt[rules->spelt_count++] = tokens[0];
        hearth_free(tokens);
    }
    return true;
}

bool generation_rules(exchange *x, const generation *g, const hearth_rules *of_prompt, hearth_rules *out, error *err)
{
    *out = reply_defaults_rules(&g->settings, of_prompt);
    if (g->triggers.count) {
        out->triggers = g->triggers.items;
        out->trigger_count = g->triggers.count;
    }
    if (!out->reasoning_end && g->reasoning_start && *g->reasoning_start && g->reasoning_end && *g->reasoning_end) {
        out->reasoning_start = g->reasoning_start;
        out->reasoning_end = g->reasoning_end;
    }
    return !g->preserved.count || add_preserved(x, g->preserved, out, err);
}

json_t *generation_describe(const generation *g)
{
    const reply_defaults *s = &g->settings;
    json_t *all = sampling_describe(&s->sampling);
    /* clang-format off */
    json_t *rest = json_pack("{si si si so sb si sb sb ss}",
                             "n_predict", s->max_tokens, "max_tokens", s->max_tokens, "n_keep", s->keep,
                             "stop", texts_describe(s->stops), "stream", g->stream, "n_probs", g->top_chances,
                             "post_sampling_probs", g->sampled_chances, "timings_per_token", g->timings_per_token,
                             "reasoning_format", s->reasoning_format);
    /* clang-format on */
    if (!json_object_update_new(all, rest))
        return all;
    json_decref(all);
    return NULL;
}

json_t *api_describe_defaults(const service *s)
{
    generation defaults = generation_defaults(s);
    return generation_describe(&defaults);
}
