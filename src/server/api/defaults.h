/* How replies are made when a request does not say otherwise. A request's fields change a copy. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

#define REASONING_FORMATS "auto|none|deepseek|deepseek-legacy"

typedef struct server_texts {
    const char *const *items;
    int count;
} server_texts;

typedef struct reply_defaults {
    hearth_sampling sampling;
    int max_tokens; /* negative for no limit */
    server_texts stops;
    const char *grammar;                 /* GBNF or NULL */
    const char *schema, *schema_grammar; /* a JSON Schema and its grammar, or NULL; never beside `grammar` */
    bool special, no_cache, shift;
    int least_reuse, keep;

    const char *template_variables; /* JSON: an object */
    bool no_prefill;                /* a last message from the assistant is a finished turn, not the reply's start */
    bool no_parsing;                /* reasoning and tool calls stay in the text */
    const char *reasoning_format;   /* one of REASONING_FORMATS */
    int reasoning_budget;           /* in tokens; negative for no limit */
    const char *reasoning_message;

    int ping_seconds;   /* of silence in a stream before a comment line; 0 or less for none */
    int embedding_norm; /* as embd_normalize */
} reply_defaults;

/* Fails, naming the flag, if they do not suit the model. */
bool reply_defaults_check(const reply_defaults *d, hearth_model *model, error *err);

/* All but the messages and tools. This and the next two borrow from `d`. */
hearth_chat reply_defaults_chat(const reply_defaults *d);

/* `of_prompt`, which may be NULL, with the grammar of `d` in place of its own. */
hearth_rules reply_defaults_rules(const reply_defaults *d, const hearth_rules *of_prompt);

/* All but the prompt and the rules. Where the model or the prompt's images rule out shifting, there is none. */
hearth_generate_options reply_defaults_options(const reply_defaults *d, const hearth_info *info,
                                               const hearth_image *const *images, int image_count);

/* Adds llama.cpp's general settings to a template's variables, under the names that templates know.
 * An effort of "none" turns thinking off. False if memory is short. */
bool variables_set_effort(json_t *variables, const char *effort);
bool variables_set_preserving(json_t *variables, bool keeps_old_reasoning);

/* Reads the samplers' order from one letter each, as in "edskypmxt". Appends their names, between semicolons.
 * False if it skipped a letter that it does not know. */
bool sampler_letters_spell(const char *letters, bytes *names);
