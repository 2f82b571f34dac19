/* Splits a reply into reasoning, text and calls as it arrives, in linear time. However the text is cut into pieces,
 * the parts are the same once neighbours of one kind are joined. The calls are those of hearth_reader. */
#pragma once

#include "reply/formats.h"

/* White space that the template writes by itself, and that a part must therefore not bring along. */
typedef struct seam {
    char text[8];
    size_t most_bytes; /* to drop */
} seam;

typedef struct reply_seams {
    seam after_start, before_end, after_end; /* of the reasoning */
    seam before_calls;
} reply_seams;

/* Where the prompt leaves off. */
typedef enum reply_place { PLACE_IN_TEXT, PLACE_START, PLACE_IN_REASONING, PLACE_AFTER_REASONING } reply_place;

/* All that a reader needs to know. Zeroed, it makes everything text. */
typedef struct reply_setup {
    const reasoning_format *reasoning;
    const call_format *calls; /* NULL if the reply has none */
    reply_seams seams;
    reply_place place;
    size_t lead_bytes;  /* of white space to drop first */
    bool text_or_calls; /* once there is text, no call follows */
    bool reasoning_in_text;
    bool repeats_start; /* the text begins with the start of the reasoning, which the prompt wrote */
} reply_setup;

typedef struct hearth_reader reply_reader;

/* `tools` is JSON text: an object that holds, for each tool, the `key_types` of tagged.h. */
reply_reader *reply_reader_open(const reply_setup *setup, const char *tools, error *err);
void reply_reader_close(reply_reader *r);
bool reply_reader_feed(reply_reader *r, const char *text, size_t length, bool is_last, error *err);
const hearth_part *reply_reader_next(reply_reader *r);
