/* The inside of a sampler, which sampler.c keeps up to date and chain.c chooses with. */
#pragma once

#include "sample/dry.h"
#include "sample/sampler.h"
#include "sample/settings.h"

struct sampler {
    hearth_sampling settings; /* its pointers are stale */
    stage_kind stages[STAGE_KINDS];
    int vocabulary;
    bool chances, sampled_chances;
    int top_chances;
    int observed; /* the position of the next token */

    amounts biases;
    float largest_bias;

    amounts repeats; /* among the last `look_back` tokens; that is 0 without penalties */
    int look_back;
    penalty penalty;
    dry *runs; /* NULL without DRY */
};

static inline bool has_stage(const sampler *s, stage_kind kind)
{
    const stage_kind *at = s->stages;
    while (*at != STAGE_END && *at != kind)
        at++;
    return *at == kind;
}

static inline bool is_dynamic(const sampler *s)
{
    return s->settings.dynamic_range > 0 && !s->settings.mirostat;
}

static inline bool only_lowers(const sampler *s, stage_kind kind)
{
    penalty p = s->penalty;
    return kind == STAGE_DRY ? s->settings.dry_multiplier > 0 : p.repeat >= 1 && p.presence >= 0 && p.frequency >= 0;
}
