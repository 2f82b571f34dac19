#include "cli/reply_flags.h"

#include "base/common.h"
#include "base/log.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "server/api/fields.h"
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
    {"--dry-multiplier", "N", GENERATES, NULL, NULL, set_float, AT(sampling.dry_multiplier), 0, 1e6},
    {"--dry-base", "N", GENERATES, NULL, NULL, set_float, AT(sampling.dry_base), 1, 1e6},
    {"--dry-allowed-length", "N", GENERATES, NULL, NULL, set_int, AT(sampling.dry_allowed_length), 0, INT_MAX},
    {"--dry-penalty-last-n", "N", GENERATES, NULL, NULL, set_int, AT(sampling.dry_last_n), -1, INT_MAX},
    {"--dry-sequence-breaker", "TEXT", GENERATES, NULL, NULL, add_text, TYPED(breakers)},
    {"--top-nsigma --top-n-sigma", "N", GENERATES, NULL, NULL, set_float, AT(sampling.top_n_sigma), -1e6, 1e6},
    {"--xtc-probability", "N", GENERATES, NULL, NULL, set_float, AT(sampling.xtc_probability), 0, 1},
    {"--xtc-threshold", "N", GENERATES, NULL, NULL, set_float, AT(sampling.xtc_threshold), 0, 1},
    {"--adaptive-target", "N", GENERATES, NULL, NULL, set_float, AT(sampling.adaptive_target), -1e6, 1},
    {"--adaptive-decay", "N", GENERATES, NULL, NULL, set_float, AT(sampling.adaptive_decay), 0, 0.99},
    {"--dynatemp-range", "N", GENERATES, NULL, NULL, set_float, AT(sampling.dynamic_range), 0, 1e6},
    {"--dynatemp-exp", "N", GENERATES, NULL, NULL, set_float, AT(sampling.dynamic_exponent), 0, 1e6},
    {"--mirostat", "N", GENERATES, NULL, NULL, set_int, AT(sampling.mirostat), 0, 2},
    {"--mirostat-lr", "N", GENERATES, NULL, NULL, set_float, AT(sampling.mirostat_eta), 0, 1e6},
    {"--mirostat-ent", "N", GENERATES, NULL, NULL, set_float, AT(sampling.mirostat_tau), 0, 1e6},
    {"--sampler-seq --sampling-seq", "LETTERS", GENERATES, NULL, NULL, set_text, TYPED(sampler_letters)},
    {"--samplers", "A;B;...", GENERATES, NULL, NULL, set_text, AT(sampling.order)},
    {"-l --logit-bias", "ID+BIAS", GENERATES, NULL, NULL, add_text, TYPED(biases)},
    {"--ignore-eos", NULL, GENERATES, NULL, NULL, set_switch, AT(sampling.ignore_end)},
    {"-r --reverse-prompt", "TEXT", GENERATES, NULL, NULL, add_text, TYPED(stops)},
    {"-sp --special", NULL, GENERATES, NULL, NULL, set_switch, AT(special)},
    {"--grammar", "GBNF", GENERATES, NULL, NULL, set_text, AT(grammar)},
    {"--grammar-file", "FILE", GENERATES, NULL, NULL, set_text, TYPED(grammar_file)},
    {"-j --json-schema", "JSON", GENERATES, NULL, "every reply keeps to this schema", set_text, AT(schema)},
    {"-jf --json-schema-file", "FILE", GENERATES, NULL, NULL, set_text, TYPED(schema_file)},
    {"--chat-template-kwargs", "JSON", GENERATES, "LLAMA_ARG_CHAT_TEMPLATE_KWARGS", NULL,
     set_text, AT(template_variables)},
    {"-rea --reasoning", "on|off|auto", GENERATES, "LLAMA_ARG_REASONING", "whether a thinking model thinks",
     set_choice, TYPED(reasoning)},
    {"--reasoning-effort", "LEVEL", GENERATES, "LLAMA_ARG_REASONING_EFFORT", NULL, set_text, TYPED(effort)},
    {"--reasoning-budget", "N", GENERATES, "LLAMA_ARG_THINK_BUDGET", NULL, set_int, AT(reasoning_budget), -1, INT_MAX},
    {"--reasoning-budget-message", "TEXT", GENERATES, "LLAMA_ARG_THINK_BUDGET_MESSAGE", NULL,
     set_text, AT(reasoning_message)},
    {"--reasoning-format", REASONING_FORMATS, GENERATES, "LLAMA_ARG_THINK", NULL, set_choice, AT(reasoning_format)},
    {"--reasoning-preserve", NULL, GENERATES, "LLAMA_ARG_REASONING_PRESERVE", NULL,
     set_switch_off, TYPED(drops_reasoning)},
    {"--no-reasoning-preserve", NULL, GENERATES, NULL, NULL, set_switch, TYPED(drops_reasoning)},
    {"--skip-chat-parsing", NULL, SERVE, "LLAMA_ARG_SKIP_CHAT_PARSING", NULL, set_switch, AT(no_parsing)},
    {"--no-skip-chat-parsing", NULL, SERVE, NULL, NULL, set_switch_off, AT(no_parsing)},
    {"--context-shift", NULL, GENERATES, "LLAMA_ARG_CONTEXT_SHIFT", NULL, set_switch, AT(shift)},
    {"--no-context-shift", NULL, GENERATES, NULL, NULL, set_switch_off, AT(shift)},
    {"--keep", "N", GENERATES, NULL, NULL, set_int, AT(keep), -1, INT_MAX},
    {"--cache-reuse", "N", SERVE, "LLAMA_ARG_CACHE_REUSE", NULL, set_int, AT(least_reuse), 0, INT_MAX},
    {"--embd-normalize", "N", SERVE, NULL, NULL, set_int, AT(embedding_norm), -1, INT_MAX},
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
        .reasoning_format = "auto",
        .reasoning_budget = -1,
        .ping_seconds = 5,
        .embedding_norm = 2,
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
    if (!r->sampler_letters)
        return true;
    if (s->order)
        return FAIL(err, HEARTH_INVALID, "give only one of --samplers and --sampler-seq");
    bytes names = {0};
    if (!sampler_letters_spell(r->sampler_letters, &names))
        log_line(LOG_NOTICE, "--sampler-seq: a letter of '%s' names no sampler, and is skipped", r->sampler_letters);
    return text_keep(&names, memory, &s->order, err);
}

/* The first breaker replaces the usual ones, and "none" drops all before it. A shell makes a line break hard to give.
 */
static void complete_breakers(text_list given, hearth_sampling *s)
{
    int first = 0;
    for (int i = 0; i < given.count; i++) {
        if (!strcmp(given.items[i], "none"))
            first = i + 1;
        else if (!strcmp(given.items[i], "\\n"))
            given.items[i] = "\n";
    }
    if (given.count) {
        s->dry_breakers = given.items + first;
        s->dry_breaker_count = given.count - first;
    }
}

static bool read_file(const char *path, arena *memory, const char **out, error *err)
{
    bytes text = {0};
    bool ok = !path || (input_read_file(path, TEXT_PLAIN_NEWLINES, &text, err) &&
                        (strlen(text.data) == text.length || FAIL(err, HEARTH_INVALID, "%s is not text", path)) &&
                        text_keep(&text, memory, out, err));
    bytes_free(&text);
    return ok;
}

static bool complete_rules(reply_settings *r, arena *memory, error *err)
{
    reply_defaults *d = &r->defaults;
    d->grammar = d->grammar && *d->grammar ? d->grammar : NULL;
    if (!!d->grammar + !!r->grammar_file + !!d->schema + !!r->schema_file > 1)
        return FAIL(err, HEARTH_INVALID, "give only one of --grammar, --grammar-file, -j and -jf");
    if (!read_file(r->grammar_file, memory, &d->grammar, err) || !read_file(r->schema_file, memory, &d->schema, err))
        return false;
    if (!d->schema)
        return true;
    char *grammar = hearth_schema_grammar(d->schema, err);
    if (!grammar) {
        error_prefix(err, "%s", r->schema_file ? r->schema_file : "--json-schema");
        return false;
    }
    d->schema_grammar = arena_text(memory, grammar, strlen(grammar));
    hearth_free(grammar);
    return d->schema_grammar || FAIL_NO_MEMORY(err);
}

static bool merge_variables(const reply_settings *r, json_t *given, json_t *all)
{
    bool thinks, preserves = !r->drops_reasoning && !json_is_false(json_object_get(given, "preserve_reasoning"));
    return all && variables_set_preserving(all, preserves) && !json_object_update(all, given) &&
           (!r->effort || !strcmp(r->effort, "default") || variables_set_effort(all, r->effort)) &&
           (!r->reasoning || !parse_truth(r->reasoning, &thinks) ||
            !json_object_set_new(all, "enable_thinking", json_boolean(thinks)));
}

static bool complete_variables(reply_settings *r, arena *memory, error *err)
{
    const char **text = &r->defaults.template_variables;
    json_t *given = json_parse(*text, strlen(*text), err), *all = json_object();
    bool ok = given && (json_is_object(given) || FAIL(err, HEARTH_INVALID, "the value must be a JSON object")) &&
              (merge_variables(r, given, all) || FAIL_NO_MEMORY(err)) && value_keep(all, memory, text, err);
    if (!ok)
        error_prefix(err, "--chat-template-kwargs");
    json_decref(given);
    json_decref(all);
    return ok;
}

bool reply_flags_complete(reply_settings *r, arena *memory, error *err)
{
    r->defaults.stops = (server_texts){r->stops.items, r->stops.count};
    complete_breakers(r->breakers, &r->defaults.sampling);
    return complete_sampling(r, memory, err) && complete_rules(r, memory, err) && complete_variables(r, memory, err);
}
