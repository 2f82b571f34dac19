/* For the APIs that send a message in pieces: gathers those of one role into a message of OpenAI's chat form. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

typedef struct history {
    json_t *messages; /* borrowed */
    const char *role; /* of the message at hand, or NULL */
    bytes text, reasoning;
    json_t *parts; /* if it has images: its content up to the last one, which `text` follows */
    json_t *calls, *call_id;
    bool failed;
} history;

/* Pieces of one kind are joined by line breaks. */
void history_add_text(history *h, const char *role, const json_t *text);
void history_add_reasoning(history *h, const json_t *text);
void history_add_call(history *h, json_t *id, json_t *name, json_t *arguments);

/* `data` is a URL, or else base64. The part is as prompt_take_images wants it. */
void history_add_image(history *h, const char *role, json_t *data, bool is_url);

/* Ends the message at hand. The second also begins a tool's result, which takes texts of the role "tool". */
void history_end_message(history *h);
void history_start_result(history *h, json_t *call_id);

/* Always call it. */
bool history_finish(history *h, error *err);
