/* Follows a reply through its hearth_rules: whether it is reasoning and for how long, whether a trigger has woken the
 * grammar, and where in the grammar it is. */
#pragma once

#include "sample/matcher.h"
#include "sample/words.h"

typedef struct guide guide;

/* Where a reply stands. The caller keeps it, and so can go back. */
typedef struct guide_place {
    bool is_reasoning, grammar_is_awake;
    int reasoned_tokens;
    int owed_bytes; /* of an unfinished character */
    matcher_state tag, trigger;
    size_t grammar_steps;
} guide_place;

typedef struct guide_setup {
    const word_list *words; /* borrowed */
    const hearth_rules *rules;
    int reasoning_tokens; /* these two as in hearth_generate_options */
    const char *reasoning_message;
} guide_setup;

guide *guide_open(const guide_setup *setup, error *err);
void guide_close(guide *g);

guide_place guide_first_place(const guide *g);

/* What the next token has to keep to, or NULL. */
grammar *guide_grammar(const guide *g, const guide_place *place);

/* Moves on from the latest place. HEARTH_INVALID if the grammar refuses the token, which it may also do while asleep,
 * for what follows a trigger in the same token. After a failure, only guide_return may follow. */
bool guide_step(guide *g, guide_place *place, int32_t token, error *err);

/* Makes an earlier place the latest. */
bool guide_return(guide *g, const guide_place *place, error *err);

/* If the reasoning has used up its budget, the tokens that close it; else `count` is 0.
 * After stepping through them, call guide_leave_reasoning. */
bool guide_closing(guide *g, const guide_place *place, const int32_t **tokens, int *count, error *err);
void guide_leave_reasoning(guide_place *place);
