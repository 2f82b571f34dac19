#include "server/api/defaults.h"

#include "base/common.h"
#include "base/log.h"

#include <string.h>

/* The engine reads a grammar when it takes a request. */
static bool check_grammar(const reply_defaults *d, hearth_model *model, error *err)
{
    hearth_rules rules = reply_defaults_rules(d, NULL);
    hearth_generate_options options = {sizeof options, &(int32_t){0}, 1, .prompt_only = true, .rules = &rules};
    hearth_request *request = hearth_generate(model, &options, err);
    if (!request)
        error_prefix(err, "--grammar");
    hearth_request_close(request);
    return request;
}

bool reply_defaults_check(const reply_defaults *d, hearth_model *model, error *err)
{
    const hearth_info *info = hearth_describe(model);
    for (int i = 0; i < d->sampling.bias_count; i++)
        if (d->sampling.biases[i].token >= info->vocabulary)
            return FAIL(err, HEARTH_INVALID, "--logit-bias: token %d is outside the vocabulary of %d",
                        d->sampling.biases[i].token, info->vocabulary);
    if (!info->can_shift && (d->shift || d->least_reuse))
        log_line(LOG_NOTICE, "%s has no effect: this model's cache cannot be shifted",
                 d->shift ? "--context-shift" : "--cache-reuse");
    return !d->grammar || check_grammar(d, model, err);
}

hearth_chat reply_defaults_chat(const reply_defaults *d)
{
    return (hearth_chat){
        .size = sizeof(hearth_chat),
        .variables = d->template_variables,
        .schema = d->schema,
        .reasoning_in_text = !strcmp(d->reasoning_format, "none"),
    };
}

hearth_rules reply_defaults_rules(const reply_defaults *d, const hearth_rules *of_prompt)
{
    hearth_rules rules = of_prompt ? *of_prompt : (hearth_rules){sizeof rules, d->schema_grammar};
    if (d->grammar) {
        rules.grammar = d->grammar;
        rules.trigger_count = 0;
    }
    return rules;
}

hearth_generate_options reply_defaults_options(const reply_defaults *d, const hearth_info *info,
                                               const hearth_image *const *images, int image_count)
{
    return (hearth_generate_options){
        .size = sizeof(hearth_generate_options),
        .max_tokens = MAX(0, d->max_tokens),
        .prompt_only = d->max_tokens == 0,
        .no_reuse = d->no_cache,
        .special = d->special,
        .sampling = &d->sampling,
        .stops = d->stops.items,
        .stop_count = d->stops.count,
        .reasoning_tokens = d->reasoning_budget ? MAX(0, d->reasoning_budget) : -1,
        .reasoning_message = d->reasoning_message,
        .least_reuse = info->can_shift ? d->least_reuse : 0,
        .shift = d->shift && info->can_shift && !image_count,
        .shift_keep = d->keep < 0 ? -1 : MIN(d->keep, info->context) + info->adds_begin,
        .images = images,
        .image_count = image_count,
    };
}

bool variables_set_effort(json_t *variables, const char *effort)
{
    if (!strcmp(effort, "none"))
        return !json_object_set_new(variables, "enable_thinking", json_false());
    return !json_object_set_new(variables, "reasoning_effort", json_string_nocheck(effort)) &&
           !json_object_set_new(variables, "reasoning_strength", json_string_nocheck(effort));
}

bool variables_set_preserving(json_t *variables, bool keeps_old_reasoning)
{
    int keeps = keeps_old_reasoning, drops = !keeps;
    return !json_object_update_new(variables,
                                   json_pack("{sb sb sb sb}", "preserve_thinking", keeps, "clear_thinking", drops,
                                             "truncate_history_thinking", drops, "drop_thinking", drops));
}

bool sampler_letters_spell(const char *letters, bytes *names)
{
    static const char known[] = "edskypmxta";
    static const char *const spelt[] = {"penalties", "dry",   "top_n_sigma", "top_k",       "typ_p",
                                        "top_p",     "min_p", "xtc",         "temperature", "adaptive_p"};
    bytes_append_text(names, "");
    for (const char *at = letters, *found; *at; at++)
        if ((found = strchr(known, *at)))
            bytes_format(names, "%s%s", names->length ? ";" : "", spelt[found - known]);
    return !letters[strspn(letters, known)];
}
