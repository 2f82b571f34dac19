/* OpenAI's messages, reshaped for one template. No call changes the array that it is given. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, ROLE_OTHER } chat_role;
typedef enum { CONTENT_STRING, CONTENT_EITHER, CONTENT_PARTS } content_form;

/* Where a template looks for an assistant's reasoning. */
typedef enum { REASONING_CONTENT, REASONING_THINKING_FIELD, REASONING_THINKING_PART } reasoning_form;

/* What a template wants, where templates differ. Zero is the most common. */
typedef struct chat_habits {
    content_form content[ROLE_OTHER + 1];
    reasoning_form reasoning;
    bool knows_developer;
    bool arguments_as_text;
    bool null_beside_calls; /* it shows tool calls only if the content is null */
    bool reasoning_or_text; /* beside tool calls it refuses to have both */
} chat_habits;

/* Ever larger departures from the messages, for a template that refuses them. Each includes those before it. */
typedef enum chat_mending {
    MEND_NOTHING,
    MEND_SYSTEM,    /* one system message, at the top; at least one user message */
    MEND_TURNS,     /* turns alternate; call ids have nine letters; reasoning is never missing, nor a reply empty */
    MEND_TOOLS,     /* tool calls and results are plain text; there is no reasoning */
    MEND_NO_SYSTEM, /* the system message is user text too */
} chat_mending;

/* Parts of content are joined by line breaks, but not beside one that has this key. */
#define CHAT_JOINS "joins_neighbours"

/* The other calls need messages that passed. */
bool chat_check_messages(const json_t *messages, error *err);

chat_role chat_role_of(const json_t *message); /* a developer counts as the system */
void chat_append_content(bytes *out, const json_t *message);

/* A tool call's name and arguments: its "function", or else the call itself. */
json_t *chat_function_of(json_t *call);

/* A new reference. What is no object, such as a call that was cut off, stays visible under the key "arguments". */
json_t *chat_arguments_as_object(json_t *given);

/* A new array, or NULL if memory is short. */
json_t *chat_shape_messages(const json_t *messages, const chat_habits *habits);
json_t *chat_mend_messages(const json_t *messages, chat_mending mending);
