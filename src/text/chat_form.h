/* One Jinja chat template, with what trial conversations showed about the input that it wants. */
#pragma once

#include "text/chat_messages.h"
#include "text/jinja.h"

typedef struct chat_form {
    jinja *template;
    json_t *defaults; /* variables that a request may replace */
    chat_habits habits;
} chat_form;

/* Fills a zeroed `form`, which needs closing even after a failure. `text` has a NUL after it. */
bool chat_form_open(chat_form *form, const char *text, size_t length, json_t *special_tokens, error *err);
void chat_form_close(chat_form *form);

/* Renders `messages`, which chat_check_messages passed, with the other variables of `request`. */
bool chat_form_render(const chat_form *form, const json_t *request, const json_t *messages, bytes *out, error *err);
