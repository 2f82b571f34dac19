/* Texts by their ids, in memory, for previous_response_id. The oldest make room for new ones. Any thread may call. */
#pragma once

#include "base/bytes.h"

typedef struct item_store item_store;

/* Each text counts with a little more than its length, so that their number is bounded too. */
item_store *item_store_open(size_t budget_bytes, error *err);
void item_store_close(item_store *s);

/* `id` must be new. A text that does not fit the budget, or for which memory is short, is not kept. */
void item_store_put(item_store *s, const char *id, const char *text, size_t length);

/* Appends the text. False if there is none. */
bool item_store_get(item_store *s, const char *id, bytes *out);
