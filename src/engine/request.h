/* One request, as the engine's thread sees it. That thread chooses and records tokens;
 * the caller's thread turns them into text as it waits. A request is freed when both sides have let go. */
#pragma once

#include "engine/picture.h"
#include "sample/sampler.h"

typedef struct request_setup {
    word_list words;
    int context, sequences;
    bool can_shift;
    const float *adapter_scales; /* for a request that gives none */
    int adapter_count;
    picture_terms pictures;
} request_setup;

/* The part that belongs to the engine's thread. */
typedef struct job {
    hearth_request *request;
    const int32_t *tokens; /* the prompt, then the reply so far, whatever was shifted out; job_take may move it */
    int count, prompt_count;
    int unchanged; /* how many leading tokens job_take left as they were */
    picture_list pictures;

    /* As in hearth_generate_options. */
    bool prompt_only, no_reuse, shift;
    int max_tokens, slot, least_reuse, shift_keep;
    const float *adapter_scales; /* NULL if the model has no adapters */

    /* The scheduler's to set. */
    int sequence; /* -1 while it has none */
    bool shifted;
    int drafted, accepted;
} job;

/* Replaces HEARTH_RANDOM_SEED by a real one. */
bool request_choose_seed(uint32_t *seed, error *err);

/* Checks and copies the options. The caller holds two references: hearth_request_close drops one, job_finish the
 * other. Borrows what the words point to. */
job *job_open(const request_setup *setup, const hearth_generate_options *given, error *err);

bool job_cancelled(const job *j);

/* Records that work has begun on its sequence; the counts are those of hearth_event. Only the first call counts. */
void job_start(job *j, int cached_tokens, int known_tokens);

/* Records how many of its tokens have been read, the cached ones too. A count past the prompt means all of it. */
void job_progress(job *j, int read_tokens);

/* How many candidates it would like for the token after the last, up to MAX_PICK and the vocabulary; 0 for all logits.
 */
int job_candidates_wanted(job *j);

/* Goes on from the logits after the last token, and tells the caller. The reply may grow by several tokens, or lose
 * some. Returns why it ends there, or HEARTH_RUNNING; `why` is filled if it failed. */
hearth_finish job_take(job *j, const row_logits *logits, sampler_scratch *scratch, error *why);

/* As sampler_foresee. */
foresight job_foresee(job *j, int ahead, const candidate *best, int count, sampler_scratch *scratch);

/* Sends the last event and lets go. `why` is read if the job failed. */
void job_finish(job *j, hearth_finish finish, const error *why);
