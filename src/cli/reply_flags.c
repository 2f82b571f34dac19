#include "cli/reply_flags.h"

#include "base/common.h"
#include "cli/flags.h"
#include "server/api/sampler_order.h"
#include "text/json.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SERVE = COMMAND_SERVE, GENERATES = COMMAND_SERVE | COMMAND_CHAT };

#define AT(field) offsetof(settings, reply.defaults.field)
#define TYPED(field) offsetof(settings, reply.field)

/* clang-format off */
static const flag flags[] = {
    {"-n --n-predict --predict", "N", GENERATES, "LLAMA_ARG_N_PREDICT", "the most tokens in a reply (no limit)",
     set_int, AT(max_tokens), -2, INT_MAX},
    {"-s --seed", "N", GENERATES, NULL, "(random)", set_seed, AT(sampling.seed), -1, UINT32_MAX},
    {"--temp --temperature", "N", GENERATES, "LLAMA_ARG_TEMPERATURE", "0 always takes the best token (0.8)",
     set_float, AT(sampling.temperature), 0, 1e6},
    {"--top-k", "N", GENERATES, "LLAMA_ARG_TOP_K", "0 is off (40)", set_int, AT(sampling.top_k), -1, INT_MAX},
    {"--top-p", "N", GENERATES, "LLAMA_ARG_TOP_P", "1 is off (0.95)", set_float, AT(sampling.top_p), 0, 1},
    {"--min-p", "N", GENERATES, "LLAMA_ARG_MIN_P", "0 is off (0.05)", set_float, AT(sampling.min_p), 0, 1},
    {"--typical --typical-p", "N", GENERATES, NULL, NULL, set_float, AT(sampling.typical_p), 0, 1},
    {"--repeat-penalty", "N", GENERATES, "LLAMA_ARG_REPEAT_PENALTY", "1 is off (1)",
     set_float, AT(sampling.repeat_penalty), 1e-6, 1e6},
    {"--repeat-last-n", "N", GENERATES, NULL, NULL, set_int, AT(sampling.repeat_last_n), -1, INT_MAX},
    {"--presence-penalty", "N", GENERATES, "LLAMA_ARG_PRESENCE_PENALTY", NULL,
     set_float, AT(sampling.presence_penalty), -1e6, 1e6},
    {"--frequency-penalty", "N", GENERATES, "LLAMA_ARG_FREQUENCY_PENALTY", NULL,
     set_float, AT(sampling.frequency_penalty), -1e6, 1e6},
    {"--samplers", "A;B;...", GENERATES, NULL, NULL, set_text, AT(sampling.order)},
    {"-l --logit-bias", "ID+BIAS", GENERATES, NULL, NULL, add_text, TYPED(biases)},
    {"--ignore-eos", NULL, GENERATES, NULL, NULL, set_switch, AT(sampling.ignore_end)},
    {"-r --reverse-prompt", "TEXT", GENERATES, NULL, NULL, add_text, TYPED(stops)},
    {"-sp --special", NULL, GENERATES, NULL, NULL, set_switch, AT(special)},
    {"--chat-template-kwargs", "JSON", GENERATES, "LLAMA_ARG_CHAT_TEMPLATE_KWARGS", NULL,
     set_text, AT(template_variables)},
    {"-rea --reasoning", "on|off|auto", GENERATES, "LLAMA_ARG_REASONING", "whether a thinking model thinks",
     set_choice, TYPED(reasoning)},
    {"--sse-ping-interval", "SECONDS", SERVE, "LLAMA_ARG_SSE_PING_INTERVAL", NULL,
     set_int, AT(ping_seconds), -1, 1000000},
    {"--cache-prompt", NULL, SERVE, "LLAMA_ARG_CACHE_PROMPT", NULL, set_switch_off, AT(no_cache)},
    {"--no-cache-prompt", NULL, SERVE, NULL, NULL, set_switch, AT(no_cache)},
    {"--prefill-assistant", NULL, SERVE, "LLAMA_ARG_PREFILL_ASSISTANT", NULL, set_switch_off, AT(no_prefill)},
    {"--no-prefill-assistant", NULL, SERVE, NULL, NULL, set_switch, AT(no_prefill)},
};
/* clang-format on */

const flag_group reply_flag_group = {"Replies", flags, COUNT_OF(flags)};

void reply_flags_set_defaults(reply_settings *r)
{
    r->defaults = (reply_defaults){
        .sampling.size = sizeof(hearth_sampling),
        .max_tokens = -1,
        .template_variables = "{}",
        .ping_seconds = 5,
    };
    hearth_default_sampling(&r->defaults.sampling);
}

static bool parse_bias(const char *text, hearth_bias *out)
{
    size_t digits = strspn(text, "0123456789");
    if (digits < 1 || digits > 9 || (text[digits] != '+' && text[digits] != '-'))
        return false;
    char *end;
    *out = (hearth_bias){.token = (int32_t)strtol(text, NULL, 10), .bias = strtof(text + digits, &end)};
    return !*end && out->bias < INFINITY;
}

static bool complete_sampling(reply_settings *r, arena *memory, error *err)
{
    hearth_bias *biases = arena_alloc(memory, (size_t)r->biases.count + 1, sizeof *biases);
    if (!biases)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < r->biases.count; i++)
        if (!parse_bias(r->biases.items[i], &biases[i]))
            return FAIL(err, HEARTH_INVALID, "--logit-bias: '%s' is not like 15043+1 or 15043-inf", r->biases.items[i]);
    hearth_sampling *s = &r->defaults.sampling;
    s->biases = biases;
    s->bias_count = r->biases.count;
    s->top_k = MAX(0, s->top_k);
    const char *order = s->order;
    s->order = NULL;
    if (!order || sampler_order_apply(order, s, err))
        return true;
    error_prefix(err, "--samplers");
    return false;
}

static bool complete_variables(reply_settings *r, arena *memory, error *err)
{
    const char **text = &r->defaults.template_variables;
    json_t *variables = json_parse(*text, strlen(*text), err);
    bool ok = variables && (json_is_object(variables) || FAIL(err, HEARTH_INVALID, "the value must be a JSON object"));
    bool thinks;
    if (ok && r->reasoning && parse_truth(r->reasoning, &thinks))
        ok = !json_object_set_new(variables, "enable_thinking", json_boolean(thinks)) || FAIL_NO_MEMORY(err);
    bytes written = {0};
    json_write(&written, variables);
    ok = ok && ((!written.failed && (*text = arena_text(memory, written.data, written.length))) || FAIL_NO_MEMORY(err));
    if (!ok)
        error_prefix(err, "--chat-template-kwargs");
    bytes_free(&written);
    json_decref(variables);
    return ok;
}

bool reply_flags_complete(reply_settings *r, arena *memory, error *err)
{
    r->defaults.stops = (server_texts){r->stops.items, r->stops.count};
    return complete_sampling(r, memory, err) && complete_variables(r, memory, err);
}
