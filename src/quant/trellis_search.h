/* Finds the bits of a tile whose codes are near to given values. */
#pragma once

#include "quant/trellis.h"

/* The tables of one form, which threads may share; and one thread's memory for a search. */
typedef struct trellis_book trellis_book;
typedef struct trellis_search trellis_search;

/* Both come from malloc, and are NULL if memory is short. A search borrows its book. */
trellis_book *trellis_book_new(trellis_form form);
trellis_search *trellis_search_new(const trellis_book *book);

/* The root mean square of normal values that this form encodes best. */
float trellis_best_size(trellis_form form);

/* `values` are finite, and by position. They are replaced by the codes of the tile. */
void trellis_encode_tile(trellis_search *s, float values[TRELLIS_POSITIONS], void *tile);
