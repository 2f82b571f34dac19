/* Where a request enters the engine. The calls on a request are in request.c. */
#include "engine/engine.h"

#include <string.h>

void hearth_default_sampling(hearth_sampling *sampling)
{
    hearth_sampling defaults = {
        .size = sampling->size,
        .repeat_last_n = 64,
        .repeat_penalty = 1,
        .top_k = 40,
        .typical_p = 1,
        .top_p = 0.95f,
        .min_p = 0.05f,
        .temperature = 0.8f,
        .seed = HEARTH_RANDOM_SEED,
    };
    memcpy(sampling, &defaults, MIN(sampling->size, sizeof defaults));
}

hearth_request *hearth_generate(hearth_model *m, const hearth_generate_options *options, hearth_error *err)
{
    request_setup setup = {.words = m->words,
                           .vocabulary = m->info.vocabulary,
                           .context = m->info.context,
                           .end_tokens = m->end_tokens,
                           .end_count = m->end_count};
    job *j = engine_can_run(m, err) ? job_open(&setup, options, err) : NULL;
    if (!j)
        return NULL;
    hearth_request *request = j->request;
    if (scheduler_submit(m->requests, j, err))
        return request;
    hearth_request_close(request);
    job_finish(j, HEARTH_FINISH_CANCELLED, NULL);
    return NULL;
}
