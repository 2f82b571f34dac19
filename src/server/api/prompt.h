/* From a request's fields to tokens, and back to text. */
#pragma once

#include "server/exchange.h"

/* A zeroed one is empty. */
typedef struct prompt {
    bytes tokens; /* of int32_t */
    bytes images; /* of const hearth_image *, whose tokens are among those */
    size_t image_tokens;
    hearth_prompt *rendered; /* of a chat or an infill */
    hearth_part echoes[2];   /* what the reply starts with, if they have a length; they live as long as the exchange */
} prompt;

typedef struct prompt_list {
    prompt *items;
    int count;
} prompt_list;

static inline const int32_t *prompt_tokens(const prompt *p)
{
    return (const int32_t *)p->tokens.data;
}

static inline size_t prompt_count(const prompt *p)
{
    return p->tokens.length / sizeof(int32_t);
}

static inline const hearth_image *const *prompt_images(const prompt *p)
{
    return (const hearth_image *const *)p->images.data;
}

static inline int prompt_image_count(const prompt *p)
{
    return (int)(p->images.length / sizeof(const hearth_image *));
}

/* Both leave empty prompts. Call them after a failure too. */
void prompt_free(prompt *p);
void prompts_free(prompt_list *list);

/* Takes over what a call of the library returned, and fails if that did. */
bool prompt_adopt(hearth_prompt *rendered, prompt *out, error *err);

/* The value is a string, or an array of strings and token ids. HEARTH_ADD_SPECIAL acts only on a string at the start.
 */
bool prompt_from_value(const service *s, const json_t *value, const char *name, unsigned flags, prompt *out,
                       error *err);

/* The field is such a value, an object with images, or a list of them. Each comes to at least one token, and fits the
 * context. */
bool prompts_read(exchange *x, const char *name, size_t most, prompt_list *out, error *err);

/* A list of empty prompts. */
bool prompts_start(exchange *x, size_t count, prompt_list *out, error *err);

/* Refuses a huge request whose value, a prompt or an array of messages, holds twice the context or more. This takes
 * time in proportion to the context, where tokenizing all of it could take many seconds. */
bool prompt_check_size(exchange *x, const json_t *value, error *err);

/* Appends the tokens' bytes. Those of images have none. */
void prompt_spell(const hearth_model *model, const prompt *p, bytes *out);
