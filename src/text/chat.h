/* A conversation as the text that a model expects, by the model's own template. Any thread may render. */
#pragma once

#include "base/bytes.h"
#include "format/source.h"

#include <jansson.h>

typedef struct chat_template chat_template;

/* Copies what it needs of the `tokenizer.*` keys of `file`. `override` is NULL, Jinja text to use instead of the
 * file's template, or the name "chatml". A file with no template gets ChatML and a notice in the log. */
chat_template *chat_template_open(const source *file, const char *override, error *err);
void chat_template_close(chat_template *t);

/* The Jinja text in use. Lives as long as `t`. */
const char *chat_template_text(const chat_template *t);

/* Appends the prompt for `request`, which it does not change: an object of "messages" (in OpenAI's form) and,
 * optionally, "tools", "add_generation_prompt" (true if absent) and any other variables for the template.
 *
 * The template also gets bos_token and eos_token, so the text may begin with BOS: do not add a second.
 * Content in text parts is joined where the template wants a string, and tool-call arguments become an object, even
 * if they were cut off. If the template refuses the messages, leading system messages are joined, later ones
 * become user text in place, and turns are made to alternate. HEARTH_INVALID means that it refused those too. */
bool chat_template_render(const chat_template *t, const json_t *request, bytes *out, error *err);

/* The same for messages that are known to be well formed, but fails where the template refuses them. */
bool chat_template_render_unmended(const chat_template *t, const json_t *request, bytes *out, error *err);
