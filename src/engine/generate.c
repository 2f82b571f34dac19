/* Where a request enters the engine. The calls on a request are in request.c. */
#include "engine/engine.h"

hearth_request *hearth_generate(hearth_model *m, const hearth_generate_options *options, hearth_error *err)
{
    request_setup setup = {.words = {m->words, m->info.vocabulary, m->end_tokens, m->end_count, &m->lexicon},
                           .context = m->info.context,
                           .sequences = m->info.sequences,
                           .can_shift = m->info.can_shift,
                           .adapter_scales = m->adapter_scales,
                           .adapter_count = m->info.adapters,
                           .pictures = m->vision.terms};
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
