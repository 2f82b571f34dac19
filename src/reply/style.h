/* What trial conversations show about the replies that a chat template expects. */
#pragma once

#include "reply/reader.h"
#include "text/chat.h"

typedef struct reply_style {
    const call_format *calls;
    const reasoning_format *reasoning;
    reply_seams seams;
    bool reasons;   /* the template names the tags of `reasoning` */
    bool is_taught; /* the template knows no call format, so the system message has to explain one */
    /* What the template renders by itself. */
    bool shows_tools, shows_calls, shows_parallel_calls, shows_results;
} reply_style;

/* For requests with or without tools, which may have a template each. Appends the trials' prompts to `seen`. */
bool reply_style_probe(reply_style *style, const chat_template *template, bool with_tools, bytes *seen, error *err);
