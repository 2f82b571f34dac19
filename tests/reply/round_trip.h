/* Renders an assistant's message, takes that for the model's reply, and holds the grammar and the reader to it. */
#pragma once

#include "reply/talk.h"

enum { WITH_REASONING = 1, WITH_TEXT = 2, WITH_TWO_CALLS = 4, WITH_ALL = 7 };

typedef struct round_trip {
    const char *template; /* its text, or its name */
    unsigned shows;       /* what it renders beside a call */
    const char *turn_end; /* default: <|im_end|> */
    const char *variables;
} round_trip;

void check_round_trips(talk *t, const round_trip *trip);

/* The assistant's message for what talk_read gave, or NULL if a call's arguments are no JSON object. */
json_t *message_of(const char *parts);
