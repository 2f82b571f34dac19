/* Keeps text from tools from posing as the template's own: their results, their definitions and their calls.
 * Each special token that such text spells out gets a mark. The marks pass through the template, and are then taken out
 * of the prompt, leaving the places where the tokenizer must see plain text. */
#pragma once

#include "base/bytes.h"
#include "text/tokenizer.h"

#include <jansson.h>

typedef struct shield {
    const tokenizer *words;
    const bool *is_markup; /* for each token; control tokens count in any case */
    char mark[24];
} shield;

/* Chooses a mark that `prompt`, rendered without any, does not hold. */
void shield_choose_mark(shield *s, const bytes *prompt);

/* A new reference to a request of checked messages with marks in it, or to the same if it needs none.
 * NULL if memory is short. */
json_t *shield_request(const shield *s, json_t *request);

/* Takes the marks out of `prompt`, and appends to `places` a size_t for each, as `plain_at` of encode_options. */
void shield_remove_marks(const shield *s, bytes *prompt, bytes *places);
