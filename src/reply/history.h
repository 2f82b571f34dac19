/* Writes into the messages what a template would leave out: the tools, earlier calls and their results. */
#pragma once

#include "reply/style.h"

/* Around a result that is given as user text. */
#define RESULT_START "<tool_response>"
#define RESULT_END "</tool_response>"

/* A request for chat_template_render like the one given, whose messages have been checked and are not changed.
 * NULL if memory is short. */
json_t *history_adapt(const reply_style *style, const json_t *request);
