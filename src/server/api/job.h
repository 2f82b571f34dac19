/* Runs one generation for an exchange, streamed or not. It watches for a client that leaves and a server that stops,
 * and keeps a silent stream alive. The route supplies the prompt and the shape of the reply. */
#pragma once

#include "server/api/generation.h"

typedef struct job job;

/* One API's way to write a reply. The first three append server-sent events; the last a JSON object. */
typedef struct dialect {
    void (*write_opening)(job *j, bytes *out);                          /* may be NULL */
    void (*write_event)(job *j, const hearth_event *event, bytes *out); /* each one, the last too */
    void (*write_ending)(job *j, const hearth_event *last, bytes *out);
    void (*write_whole)(job *j, const hearth_event *last, bytes *out);
} dialect;

struct job {
    const service *service;
    generation generation;
    const dialect *dialect;
    void *context;      /* the dialect's; it must live as long as the exchange */
    bytes text, tokens; /* of a reply that is not streamed; the tokens as "1,2,3" */
    hearth_request *request;
    task *task;
    int64_t spoke_us; /* when the stream last sent something */
};

typedef struct job_options {
    const generation *generation;
    const int32_t *prompt;
    size_t prompt_count;
    const dialect *dialect;
    void *context;
} job_options;

/* Gives the exchange its reply or its stream. */
bool job_run(exchange *x, const job_options *options, error *err);

/* Appends `,"timings":{...}`, with llama-server's fields. */
void job_write_timings(const hearth_event *event, bytes *out);
