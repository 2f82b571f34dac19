/* What a request's sampling settings come to: whether they are sound, and which samplers run in which order. */
#pragma once

#include "base/error.h"

typedef enum stage_kind {
    STAGE_END,
    STAGE_PENALTIES,
    STAGE_DRY,
    STAGE_TOP_N_SIGMA,
    STAGE_TOP_K,
    STAGE_TYPICAL,
    STAGE_TOP_P,
    STAGE_MIN_P,
    STAGE_XTC,
    STAGE_TEMPERATURE,
    STAGE_ADAPTIVE, /* this and the next choose the token, so they come last */
    STAGE_MIROSTAT,
    STAGE_KINDS
} stage_kind;

/* A temperature up to this one takes the best token. */
#define FREEZING 1e-9f

/* A setting out of range is an error that names it. */
bool settings_check(const hearth_sampling *s, int vocabulary, error *err);

/* Lists the samplers that can make a difference, each once, and then STAGE_END. */
void settings_list_stages(const hearth_sampling *s, stage_kind stages[STAGE_KINDS]);
