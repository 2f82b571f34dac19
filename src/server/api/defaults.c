#include "server/api/defaults.h"

#include "base/common.h"

bool reply_defaults_check(const reply_defaults *d, hearth_model *model, error *err)
{
    int vocabulary = hearth_describe(model)->vocabulary;
    for (int i = 0; i < d->sampling.bias_count; i++)
        if (d->sampling.biases[i].token >= vocabulary)
            return FAIL(err, HEARTH_INVALID, "--logit-bias: token %d is outside the vocabulary of %d",
                        d->sampling.biases[i].token, vocabulary);
    return true;
}

hearth_generate_options reply_defaults_options(const reply_defaults *d)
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
    };
}
