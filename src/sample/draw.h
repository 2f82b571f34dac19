/* The draw is the largest logit / temperature + Gumbel noise. A token's noise depends on the key and on the size of the
 * vocabulary alone, so the draw does not depend on which hopeless tokens were left out. */
#pragma once

#include "sample/choices.h"

/* The entry that wins, or -1 if the marks leave that open. The temperature is above 0. */
int draw_entry(choices *c, float temperature, uint64_t key);
