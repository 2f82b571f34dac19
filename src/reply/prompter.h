/* Makes a model's chat prompts, each with the rules for its reply. Any thread may use an open one. */
#pragma once

#include "reply/prompt_block.h"
#include "text/chat.h"
#include "text/tokenizer.h"

typedef struct prompter prompter;

/* Borrows `words`. The other arguments are those of chat_template_open. */
prompter *prompter_open(const source *file, const char *override, const tokenizer *words, error *err);
void prompter_close(prompter *p);

const char *prompter_template_text(const prompter *p);

/* hearth_chat_prompt, for a `chat` that has every field. */
hearth_prompt *prompter_write(const prompter *p, const hearth_chat *chat, error *err);
