/* The draw is the largest logit / temperature + Gumbel noise. A token's noise depends on the key and on the size of the
 * vocabulary alone, so the draw does not depend on which hopeless tokens were left out. */
#pragma once

#include "sample/choices.h"

enum {
    DRAW_DOUBTFUL = -1, /* the winner may be out */
    DRAW_OPEN = -2,     /* a token without an entry may win */
};

/* The entry that wins, or why that is not known. The temperature is above 0. */
int draw_entry(choices *c, float temperature, uint64_t key);

/* How far the winner's score is ahead of the next, up to `most`. */
double draw_lead(choices *c, float temperature, uint64_t key, double most);

/* The tokens that have no entry. The samplers would have left each at most (logit + lift) / divisor. */
typedef struct outsiders {
    const float *logits; /* the model's, of all tokens */
    float lift, divisor;
    const candidate *known; /* not outsiders, with an entry or without */
    int known_count;

    /* Zero at first. What the last search showed of those who remain, which spares the next if its challenger wins. */
    double largest, ceiling;
} outsiders;

/* After DRAW_OPEN: the outsider with the best hope of beating every entry, or -1 if none has any. It reads few logits,
 * however flat they are. Its margin for rounding holds only for numbers far within LOGIT_LIMIT. */
int32_t draw_challenger(choices *c, float temperature, uint64_t key, outsiders *others);
