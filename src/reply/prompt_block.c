#include "reply/prompt_block.h"

#include <stdlib.h>
#include <string.h>

typedef struct prompt_block {
    hearth_prompt prompt;
    hearth_rules rules;
    reply_setup setup;
    const char *tools;
    const char *triggers[]; /* and then the tokens and the texts */
} prompt_block;

static void *put(char **at, const void *data, size_t length)
{
    char *start = *at;
    if (length)
        memcpy(start, data, length);
    *at += length;
    return start;
}

static const char *put_text(char **at, const char *data, size_t length)
{
    const char *start = put(at, data, length);
    put(at, "", 1);
    return start;
}

static hearth_prompt *pack(const prompt_draft *d)
{
    size_t triggers = 0, grammar_bytes = d->grammar ? strlen(d->grammar) : 0;
    for (size_t i = 0; i < d->triggers.length; i++)
        triggers += !d->triggers.data[i];
    prompt_block *b = malloc(sizeof *b + triggers * sizeof *b->triggers + d->tokens.length + d->spelt_tokens.length +
                             d->triggers.length + d->text.length + 1 + grammar_bytes + 1 + d->tools.length + 1);
    if (!b)
        return NULL;
    char *at = (char *)(b->triggers + triggers);
    b->setup = d->setup;
    b->prompt = (hearth_prompt){.length = d->text.length, .token_count = d->tokens.length / sizeof(int32_t)};
    b->prompt.rules = &b->rules;
    b->prompt.tokens = put(&at, d->tokens.data, d->tokens.length);
    b->rules = (hearth_rules){
        .size = sizeof b->rules,
        .triggers = b->triggers,
        .trigger_count = (int)triggers,
        .spelt_tokens = put(&at, d->spelt_tokens.data, d->spelt_tokens.length),
        .spelt_count = (int)(d->spelt_tokens.length / sizeof(int32_t)),
        .reasoning_start = d->setup.reasoning ? d->setup.reasoning->start : NULL,
        .reasoning_end = d->setup.reasoning ? d->setup.reasoning->end : NULL,
        .reasoning_is_open = d->setup.place == PLACE_IN_REASONING,
    };
    const char *trigger = put(&at, d->triggers.data, d->triggers.length);
    for (size_t i = 0; i < triggers; i++, trigger += strlen(trigger) + 1)
        b->triggers[i] = trigger;
    b->prompt.text = put_text(&at, d->text.data, d->text.length);
    b->rules.grammar = d->grammar ? put_text(&at, d->grammar, grammar_bytes) : NULL;
    b->tools = d->tools.length ? put_text(&at, d->tools.data, d->tools.length) : "{}";
    return &b->prompt;
}

hearth_prompt *prompt_block_finish(prompt_draft *d, bool ok, error *err)
{
    bool failed = d->text.failed || d->tokens.failed || d->spelt_tokens.failed || d->triggers.failed || d->tools.failed;
    hearth_prompt *prompt = ok && !failed ? pack(d) : NULL;
    if (ok && !prompt)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    bytes_free(&d->text);
    bytes_free(&d->tokens);
    bytes_free(&d->spelt_tokens);
    bytes_free(&d->triggers);
    bytes_free(&d->tools);
    free(d->grammar);
    return prompt;
}

reply_reader *prompt_block_reader(const hearth_prompt *prompt, error *err)
{
    const prompt_block *b = (const prompt_block *)prompt;
    return reply_reader_open(&b->setup, b->tools, err);
}
