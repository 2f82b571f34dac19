#include "server/api/sampling_fields.h"

#include "base/common.h"
#include "server/api/fields.h"
#include "text/json.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SAMPLERS = 64, MOST_BREAKERS = 256, MOST_BANNED = 16384 };

#define HUGE_SETTING 1e6 /* past any use, and far from overflowing a float */
#define AT(field) offsetof(hearth_sampling, field)

static const struct number_field {
    const char *name;
    size_t offset;
    double least, most;
} real_fields[] = {
    {"temperature", AT(temperature), -HUGE_SETTING, HUGE_SETTING},
    {"dynatemp_range", AT(dynamic_range), -HUGE_SETTING, HUGE_SETTING},
    {"dynatemp_exponent", AT(dynamic_exponent), 0, HUGE_SETTING},
    {"top_p", AT(top_p), 0, 1},
    {"min_p", AT(min_p), 0, 1},
    {"typical_p", AT(typical_p), 0, 1},
    {"top_n_sigma", AT(top_n_sigma), -HUGE_SETTING, HUGE_SETTING},
    {"xtc_probability", AT(xtc_probability), 0, 1},
    {"xtc_threshold", AT(xtc_threshold), 0, 1},
    {"repeat_penalty", AT(repeat_penalty), 1 / HUGE_SETTING, HUGE_SETTING},
    {"presence_penalty", AT(presence_penalty), -HUGE_SETTING, HUGE_SETTING},
    {"frequency_penalty", AT(frequency_penalty), -HUGE_SETTING, HUGE_SETTING},
    {"dry_multiplier", AT(dry_multiplier), 0, HUGE_SETTING},
    {"dry_base", AT(dry_base), 0, HUGE_SETTING},
    {"adaptive_target", AT(adaptive_target), -HUGE_SETTING, 1},
    {"adaptive_decay", AT(adaptive_decay), 0, 0.99},
    {"mirostat_tau", AT(mirostat_tau), 0, HUGE_SETTING},
    {"mirostat_eta", AT(mirostat_eta), 0, HUGE_SETTING},
};

static const struct number_field whole_fields[] = {
    {"top_k", AT(top_k), -1, INT_MAX},
    {"min_keep", AT(min_keep), 0, INT_MAX},
    {"repeat_last_n", AT(repeat_last_n), -1, INT_MAX},
    {"dry_allowed_length", AT(dry_allowed_length), 0, INT_MAX},
    {"dry_penalty_last_n", AT(dry_last_n), -1, INT_MAX},
    {"mirostat", AT(mirostat), 0, 2},
};

static bool read_numbers(const json_t *request, hearth_sampling *s, error *err)
{
    float usual_base = s->dry_base;
    for (const struct number_field *f = real_fields; f < real_fields + COUNT_OF(real_fields); f++)
        if (!field_float(request, f->name, f->least, f->most, (void *)((char *)s + f->offset), err))
            return false;
    for (const struct number_field *f = whole_fields; f < whole_fields + COUNT_OF(whole_fields); f++)
        if (!field_int_up_to(request, f->name, (int)f->least, (int)f->most, (void *)((char *)s + f->offset), err))
            return false;
    /* What front ends send for "off". */
    s->temperature = MAX(0, s->temperature);
    s->dynamic_range = MAX(0, s->dynamic_range);
    s->top_k = MAX(0, s->top_k);
    s->dry_base = s->dry_base < 1 ? usual_base : s->dry_base;
    return true;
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

/* `totals` has a place for each token of the vocabulary. As in llama-server, an id beyond it is skipped: front ends
 * send such ids when they have fallen back on another tokenizer. */
static void add_bias(const hearth_info *info, float *totals, double token, float bias)
{
    if (token >= 0 && token < info->vocabulary)
        totals[(int)token] += bias;
}

static bool bias_text(const service *s, float *totals, const char *text, size_t length, float bias, error *err)
{
    enum { MOST_TEXT_BYTES = 1024 };
    if (length > MOST_TEXT_BYTES)
        return FAIL(err, HEARTH_INVALID, "a text in 'logit_bias' may have up to %d bytes", MOST_TEXT_BYTES);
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
static bool read_biases(exchange *x, const json_t *request, hearth_sampling *sampling, error *err)
{
    json_t *value = field_get(request, "logit_bias");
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

static bool read_order(const json_t *request, arena *memory, const char **order, error *err)
{
    server_texts given = {0};
    if (!field_texts(request, "samplers", MOST_SAMPLERS, memory, &given, err))
        return false;
    if (!given.items)
        return true;
    bool is_letters = json_is_string(field_get(request, "samplers"));
    bytes names = {0};
    for (int i = 0; i < given.count; i++) {
        if (is_letters)
            sampler_letters_spell(given.items[i], &names);
        else
            bytes_format(&names, "%s%s", i ? ";" : "", given.items[i]);
    }
    return text_keep(&names, memory, order, err);
}

static bool read_lists(const json_t *request, arena *memory, hearth_sampling *s, error *err)
{
    server_texts breakers = {s->dry_breakers, s->dry_breaker_count}, banned = {s->banned, s->banned_count};
    bool ok = field_texts(request, "dry_sequence_breakers", MOST_BREAKERS, memory, &breakers, err) &&
              field_texts(request, "banned_strings", MOST_BANNED, memory, &banned, err);
    s->dry_breakers = breakers.items;
    s->dry_breaker_count = breakers.count;
    s->banned = banned.items;
    s->banned_count = banned.count;
    return ok;
}

bool sampling_read(exchange *x, const json_t *request, hearth_sampling *s, error *err)
{
    return read_numbers(request, s, err) && read_seed(request, &s->seed, err) && read_biases(x, request, s, err) &&
           read_order(request, &x->memory, &s->order, err) && read_lists(request, &x->memory, s, err) &&
           field_bool(request, "ignore_eos", &s->ignore_end, err);
}

/* 0.8, not 0.800000011920929. */
static json_t *as_typed(float value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.7g", value);
    return json_real(strtod(digits, NULL));
}

static json_t *append(json_t *array, const char *text, size_t length)
{
    if (!json_array_append_new(array, json_from_bytes(text, length)))
        return array;
    json_decref(array);
    return NULL;
}

json_t *texts_describe(server_texts texts)
{
    json_t *all = json_array();
    for (int i = 0; i < texts.count; i++)
        all = append(all, texts.items[i], strlen(texts.items[i]));
    return all;
}

static json_t *describe_order(const char *names)
{
    json_t *all = json_array();
    for (size_t length; *(names += strspn(names, ";")); names += length) {
        length = strcspn(names, ";");
        all = append(all, names, length);
    }
    return all;
}

json_t *sampling_describe(const hearth_sampling *s)
{
    const char *order = s->order ? s->order : "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature";
    json_t *all = json_pack("{sI sb so so}", "seed", (json_int_t)s->seed, "ignore_eos", s->ignore_end, "samplers",
                            describe_order(order), "dry_sequence_breakers",
                            texts_describe((server_texts){s->dry_breakers, s->dry_breaker_count}));
    int failed = 0;
    for (const struct number_field *f = real_fields; f < real_fields + COUNT_OF(real_fields); f++)
        failed |= json_object_set_new(all, f->name, as_typed(*(const float *)((const char *)s + f->offset)));
    for (const struct number_field *f = whole_fields; f < whole_fields + COUNT_OF(whole_fields); f++)
        failed |= json_object_set_new(all, f->name, json_integer(*(const int *)((const char *)s + f->offset)));
    if (!failed)
        return all;
    json_decref(all);
    return NULL;
}
