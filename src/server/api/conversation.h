/* The core of the three chat APIs. Each reads its request into a conversation, and from there they share one path. */
#pragma once

#include "server/api/job.h"

/* Messages and tools are in the form of OpenAI's chat completions. The texts may be the request's. */
typedef struct conversation {
    json_t *fields; /* the request's, under those of `extra_params` */
    generation *generation;
    json_t *messages, *tools;
    const char *tool_choice, *tool_name; /* as in hearth_chat */
    bool parallel_calls;
    const char *effort;
    json_t *thinks; /* true, false, or NULL to leave it to the template */
    void *context;  /* for the job */
} conversation;

/* Gets one with `fields` and `generation` read, and `messages` and `tools` empty. */
typedef bool conversation_reader(exchange *x, conversation *c, error *err);

/* Reads the exchange's request into the job. Without `generates`, no prompt is too long. */
bool conversation_prepare(job *j, conversation_reader *read, bool generates, error *err);

/* Replies with the length of the prompt, after the fields that `head` has. */
bool conversation_count(exchange *x, conversation_reader *read, const char *head, error *err);

/* Keeps only the tools that the list `tools` of `given` names, and takes its `mode` as the tool choice. `name_of`
 * makes the name of an item of that list, or NULL. */
bool conversation_allow_tools(conversation *c, const json_t *given, json_t *(*name_of)(const json_t *item), error *err);

/* Reads tools where a function's name, description and schema lie side by side. A tool whose type is not
 * `function_type` would run on the provider's side. It is left out with a line in the log: agents send those unasked.
 */
bool conversation_read_flat_tools(conversation *c, const json_t *list, const char *function_type,
                                  const char *schema_field, error *err);
