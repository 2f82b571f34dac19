#include "sample/amounts.h"

#include <stdlib.h>

bool amounts_open(amounts *a, int vocabulary, error *err)
{
    *a = (amounts){.blocks = DIVIDE_UP(vocabulary, CHOICE_BLOCK)};
    a->values = calloc((size_t)a->blocks, CHOICE_BLOCK * sizeof *a->values);
    a->filled = calloc((size_t)a->blocks, sizeof *a->filled);
    return (a->values && a->filled) || FAIL_NO_MEMORY(err);
}

void amounts_close(amounts *a)
{
    free(a->values);
    free(a->filled);
}

void amounts_set(amounts *a, int32_t token, float value)
{
    int change = (value != 0) - (a->values[token] != 0);
    a->filled[token / CHOICE_BLOCK] += change;
    a->count += change;
    a->values[token] = value;
}

/* The values for a block of entries, or NULL if all are 0. */
static const float *values_for(const amounts *a, const choices *c, int first, float gathered[CHOICE_BLOCK])
{
    if (c->is_whole)
        return a->filled[first / CHOICE_BLOCK] ? a->values + first : NULL;
    for (int i = 0; i < CHOICE_BLOCK; i++)
        gathered[i] = first + i < c->count ? a->values[c->ids[first + i]] : 0;
    return gathered;
}

WIDE void amounts_add_to(const amounts *a, choices *c)
{
    for (int first = 0; a->count && first < c->count; first += CHOICE_BLOCK) {
        float gathered[CHOICE_BLOCK], *logits = c->logits + first;
        const float *values = values_for(a, c, first, gathered);
        for (int i = 0; values && i < CHOICE_BLOCK; i++)
            logits[i] = limit_logit(logits[i] + values[i]);
        c->largest = NAN;
    }
}

WIDE void amounts_penalize(const amounts *a, penalty p, choices *c)
{
    float shrink = 1 / p.repeat;
    for (int first = 0; first < c->count; first += CHOICE_BLOCK) {
        float gathered[CHOICE_BLOCK], *logits = c->logits + first;
        const float *repeats = values_for(a, c, first, gathered);
        for (int i = 0; repeats && i < CHOICE_BLOCK; i++) {
            float lowered = logits[i] * (logits[i] > 0 ? shrink : p.repeat) - (repeats[i] * p.frequency + p.presence);
            logits[i] = repeats[i] != 0 ? limit_logit(lowered) : logits[i];
        }
    }
    c->largest = NAN;
}
