#include "server/api/generation.h"

#include "base/common.h"
#include "server/api/api.h"
#include "server/api/fields.h"
#include "server/api/sampler_order.h"
#include "text/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STOPS = 1024, STOP_LIMIT_BYTES = 4096 };

static const double HUGE_SETTING = 1e6; /* past any use, and far from overflowing a float */

generation generation_defaults(const service *s)
{
    return (generation){
        .sampling = s->options.reply.sampling,
        .max_tokens = s->options.reply.max_tokens,
        .stops = s->options.reply.stops,
        .cache_prompt = !s->options.reply.no_cache,
        .ping_seconds = s->options.reply.ping_seconds,
    };
}

/* Of synonyms, the one read last counts. */
static bool read_numbers(const json_t *request, generation *g, error *err)
{
    hearth_sampling *s = &g->sampling;
    bool ok = field_int(request, "max_tokens", -2, &g->max_tokens, err) &&
              field_int(request, "max_completion_tokens", -2, &g->max_tokens, err) &&
              field_int(request, "n_predict", -2, &g->max_tokens, err) &&
              field_int(request, "sse_ping_interval", -1, &g->ping_seconds, err) &&
              field_float(request, "temperature", -HUGE_SETTING, HUGE_SETTING, &s->temperature, err) &&
              field_int(request, "top_k", -1, &s->top_k, err) && field_float(request, "top_p", 0, 1, &s->top_p, err) &&
              field_float(request, "min_p", 0, 1, &s->min_p, err) &&
              field_float(request, "typical_p", 0, 1, &s->typical_p, err) &&
              field_int(request, "repeat_last_n", -1, &s->repeat_last_n, err) &&
              field_float(request, "repeat_penalty", 1 / HUGE_SETTING, HUGE_SETTING, &s->repeat_penalty, err) &&
              field_float(request, "presence_penalty", -HUGE_SETTING, HUGE_SETTING, &s->presence_penalty, err) &&
              field_float(request, "frequency_penalty", -HUGE_SETTING, HUGE_SETTING, &s->frequency_penalty, err);
    s->temperature = MAX(0, s->temperature);
    s->top_k = MAX(0, s->top_k);
    return ok;
}

/* Clients send 64-bit seeds, of which llama-server keeps the low half. */
static bool read_seed(const json_t *request, uint32_t *seed, error *err)
{
    const json_t *value = field_get(request, "seed");
    if (value && !value_is_whole(value))
        return FAIL(err, HEARTH_INVALID, "'seed' must be a whole number");
    if (value)
        *seed = (uint32_t)(json_is_integer(value) ? json_integer_value(value)
                                                  : (json_int_t)fmod(json_real_value(value), 0x1p32));
    return true;
}

static bool read_stops(exchange *x, server_texts *stops, error *err)
{
    const json_t *value = field_get(x->request, "stop");
    if (!value)
        return true;
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (count > MOST_STOPS)
        return FAIL(err, HEARTH_INVALID, "'stop' may hold up to %d strings", MOST_STOPS);
    const char **items = (const char **)arena_alloc(&x->memory, count + 1, sizeof *items);
    if (!items)
        return FAIL_NO_MEMORY(err);
    *stops = (server_texts){.items = items};
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        size_t length = json_string_length(item);
        if (!json_is_string(item) || length > STOP_LIMIT_BYTES || strlen(json_string_value(item)) != length)
            return FAIL(err, HEARTH_INVALID,
                        "'stop' must be a string or an array of strings, each of up to %d bytes and "
                        "without a NUL",
                        STOP_LIMIT_BYTES);
        if (length && !(items[stops->count++] = arena_text(&x->memory, json_string_value(item), length)))
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

/* `totals` has a place for each token of the vocabulary. As in llama-server, an id beyond it is skipped: front ends
 * send such ids when they have fallen back on another tokenizer. */
static void add_bias(const hearth_info *info, float *totals, double token, float bias)
{
    if (token >= 0 && token < info->vocabulary)
        totals[(int)token] += bias;
}

static bool bias_text(const service *s, float *totals, const char *text, size_t length, float bias, error *err)
{
    size_t count;
    int32_t *tokens = hearth_tokenize(s->model, text, length, 0, &count, err);
    for (size_t i = 0; tokens && i < count; i++)
        add_bias(s->info, totals, tokens[i], bias);
    hearth_free(tokens);
    return tokens;
}

static bool refuse_bias(error *err)
{
    return FAIL(err, HEARTH_INVALID,
                "'logit_bias' must map tokens to numbers or false, as an object or an array of pairs");
}

static bool read_bias(const json_t *value, float *bias, error *err)
{
    double number = json_number_value(value);
    *bias = json_is_false(value) || number < -HUGE_SETTING ? -INFINITY : (float)MIN(number, HUGE_SETTING);
    return json_is_false(value) || json_is_number(value) || refuse_bias(err);
}

static bool add_bias_pairs(const service *s, const json_t *pairs, float *totals, error *err)
{
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i), *token = json_array_get(pair, 0);
        float bias;
        if (json_array_size(pair) != 2 || !(value_is_whole(token) || json_is_string(token)))
            return refuse_bias(err);
        if (!read_bias(json_array_get(pair, 1), &bias, err))
            return false;
        if (json_is_number(token))
            add_bias(s->info, totals, json_number_value(token), bias);
        else if (!bias_text(s, totals, json_string_value(token), json_string_length(token), bias, err))
            return false;
    }
    return true;
}

static bool add_bias_map(const service *s, json_t *map, float *totals, error *err)
{
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *key = json_object_iter_key(at);
        float bias;
        if (!read_bias(json_object_iter_value(at), &bias, err))
            return false;
        if (*key && !key[strspn(key, "0123456789")])
            add_bias(s->info, totals, strtod(key, NULL), bias);
        else if (!bias_text(s, totals, key, strlen(key), bias, err))
            return false;
    }
    return true;
}

static bool list_biases(exchange *x, const float *totals, hearth_sampling *sampling, error *err)
{
    int vocabulary = x->service->info->vocabulary;
    size_t count = 0;
    for (int token = 0; token < vocabulary; token++)
        count += totals[token] != 0;
    hearth_bias *biases = arena_alloc(&x->memory, count + 1, sizeof *biases);
    if (!biases)
        return FAIL_NO_MEMORY(err);
    sampling->biases = biases;
    sampling->bias_count = 0;
    for (int token = 0; token < vocabulary; token++)
        if (totals[token] != 0)
            biases[sampling->bias_count++] = (hearth_bias){token, totals[token]};
    return true;
}

/* Summed by token, so that a long list costs the sampler no more than the vocabulary does. */
static bool read_biases(exchange *x, hearth_sampling *sampling, error *err)
{
    json_t *value = field_get(x->request, "logit_bias");
    if (value && !json_is_array(value) && !json_is_object(value))
        return refuse_bias(err);
    if (!json_array_size(value) && !json_object_size(value))
        return true;
    float *totals = calloc((size_t)x->service->info->vocabulary, sizeof *totals);
    if (!totals)
        return FAIL_NO_MEMORY(err);
    bool ok = add_bias_pairs(x->service, value, totals, err) && add_bias_map(x->service, value, totals, err) &&
              list_biases(x, totals, sampling, err);
    free(totals);
    return ok;
}

static bool read_order(const json_t *request, hearth_sampling *sampling, error *err)
{
    json_t *list = NULL;
    if (!field_of_type(request, "samplers", JSON_ARRAY, &list, err))
        return false;
    if (!list)
        return true;
    bytes names = {0};
    bytes_append_text(&names, "");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        ok = name || FAIL(err, HEARTH_INVALID, "each item must be a string");
        bytes_format(&names, "%s;", ok ? name : "");
    }
    ok = ok && (names.failed ? FAIL_NO_MEMORY(err) : sampler_order_apply(names.data, sampling, err));
    if (!ok)
        error_prefix(err, "'samplers'");
    bytes_free(&names);
    return ok;
}

bool generation_read(exchange *x, generation *g, error *err)
{
    const json_t *request = x->request;
    *g = generation_defaults(x->service);
    return fields_check_supported(request, err) && read_numbers(request, g, err) &&
           read_seed(request, &g->sampling.seed, err) && read_stops(x, &g->stops, err) &&
           read_biases(x, &g->sampling, err) && read_order(request, &g->sampling, err) &&
           field_bool(request, "ignore_eos", &g->sampling.ignore_end, err) &&
           field_bool(request, "cache_prompt", &g->cache_prompt, err) &&
           field_bool(request, "stream", &g->stream, err) &&
           field_bool(request, "timings_per_token", &g->timings_per_token, err);
}

/* 0.8, not 0.800000011920929. */
static double as_typed(float value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.7g", value);
    return strtod(digits, NULL);
}

json_t *generation_describe(const generation *g)
{
    json_t *stops = json_array();
    for (int i = 0; i < g->stops.count; i++) {
        if (json_array_append_new(stops, json_from_bytes(g->stops.items[i], strlen(g->stops.items[i])))) {
            json_decref(stops);
            return NULL;
        }
    }
    const hearth_sampling *s = &g->sampling;
    /* clang-format off */
    return json_pack("{sI sf si sf sf sf si sf sf sf sb si si so sb}",
                     "seed", (json_int_t)s->seed, "temperature", as_typed(s->temperature), "top_k", s->top_k,
                     "top_p", as_typed(s->top_p), "min_p", as_typed(s->min_p), "typical_p", as_typed(s->typical_p),
                     "repeat_last_n", s->repeat_last_n, "repeat_penalty", as_typed(s->repeat_penalty),
                     "presence_penalty", as_typed(s->presence_penalty),
                     "frequency_penalty", as_typed(s->frequency_penalty), "ignore_eos", s->ignore_end,
                     "n_predict", g->max_tokens, "max_tokens", g->max_tokens, "stop", stops, "stream", g->stream);
    /* clang-format on */
}

json_t *api_describe_defaults(const service *s)
{
    generation defaults = generation_defaults(s);
    return generation_describe(&defaults);
}
