/* Writes one reply, a row of logits at a time: samples within the rules, closes the reasoning when its budget is spent,
 * goes back when a banned text appears, and tells where the reply ends. One thread at a time.
 *
 * A token is *settled* once no banned text can begin in it. Only settled tokens are handed out, and none of those is
 * ever taken back. */
#pragma once

#include "sample/sampler.h"

enum { MAX_STOPS = 1024, MAX_BANNED_BYTES = 1024 /* of one text */ };

typedef struct composer composer;

typedef struct composer_setup {
    const word_list *words; /* borrowed */
    int context;
    const hearth_generate_options
        *options; /* with a sound prompt, and whole `sampling`, with a real seed, and `rules` */
} composer_setup;

/* Checks and copies the options. */
composer *composer_open(const composer_setup *setup, error *err);
void composer_close(composer *c);

/* What composer_take has made so far. */
typedef struct composition {
    const int32_t *tokens; /* the prompt, then the reply */
    int count;
    int unchanged;    /* how many leading tokens the last composer_take left as they were */
    const char *stop; /* the stop text that has appeared, or NULL */
} composition;

composition composer_describe(const composer *c);

int composer_candidates_wanted(const composer *c);

/* Goes on from the logits after the last token: adds one token or several, or takes some back.
 * Returns why the reply ends there, or HEARTH_RUNNING; `why` is filled if it failed. */
hearth_finish composer_take(composer *c, const row_logits *logits, sampler_scratch *scratch, error *why);

/* As sampler_foresee. */
foresight composer_foresee(const composer *c, int ahead, const candidate *best, int count, sampler_scratch *scratch);

typedef struct settled_token {
    int32_t token;
    size_t clear_bytes; /* of the reply's text so far, that no stop text can take back */
    float log_probability;
    int top_count;
    const hearth_chance *top;
} settled_token;

/* Hands out the next settled token, valid until the next composer_take. Once the reply `has_ended`, all are settled. */
bool composer_next(composer *c, bool has_ended, settled_token *out);

/* What the token adds to the reply's text. Any thread may ask. */
key_text composer_text(const composer *c, int32_t token);
