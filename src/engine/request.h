/* One request, as the engine's thread sees it. That thread only records tokens, in memory set aside beforehand;
 * the caller's thread turns them into text as it waits. A request is freed when both sides have let go. */
#pragma once

#include "engine/sampler.h"
#include "text/tokenizer.h"

typedef struct request_setup {
    const tokenizer *words; /* or NULL, for a model without one */
    int vocabulary, context;
    const int32_t *end_tokens;
    int end_count;
} request_setup;

/* The part that belongs to the engine's thread. */
typedef struct job {
    hearth_request *request;
    const int32_t *tokens; /* the prompt, then the reply so far */
    int count, prompt_count;
    bool prompt_only, no_reuse;
    sampler *chooser;
    int sequence; /* -1 while it has none */
} job;

/* Checks and copies the options. The caller holds two references: hearth_request_close drops one, job_finish the
 * other. Borrows the tokenizer. */
job *job_open(const request_setup *setup, const hearth_generate_options *given, error *err);

bool job_cancelled(const job *j);

/* Records that work has begun on its sequence, with that many tokens found in the cache. Only the first call counts. */
void job_start(job *j, int cached_tokens);

/* Adds a token to the reply and tells the caller. Returns why the reply ends there, or HEARTH_RUNNING. */
hearth_finish job_emit(job *j, int32_t token);

/* Sends the last event and lets go. `why` is read if the job failed. */
void job_finish(job *j, hearth_finish finish, const error *why);
