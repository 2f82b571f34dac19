/* The calls of hearth.h under "Rows". They run on the caller's thread, while the scheduler is paused. */
#include "engine/engine.h"
#include "engine/sized.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool engine_check_sequence(const hearth_model *m, int sequence, error *err)
{
    return (sequence >= 0 && sequence < m->info.sequences) ||
           FAIL(err, HEARTH_INVALID, "there is no sequence %d: the model was opened with %d", sequence,
                m->info.sequences);
}

bool engine_check_tokens(const hearth_model *m, const int32_t *tokens, int count, error *err)
{
    for (int i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= m->info.vocabulary)
            return FAIL(err, HEARTH_INVALID, "there is no token %d: the model has %d", tokens[i], m->info.vocabulary);
    return true;
}

static bool check_span_tokens(const hearth_model *m, const hearth_batch *b, const hearth_span *s, error *err)
{
    for (int i = 0; i < s->count; i++)
        if ((s->tokens[i] >= 0 || !b->image_count) && !engine_check_tokens(m, s->tokens + i, 1, err))
            return false;
    return true;
}

static bool check_span(hearth_model *m, const hearth_batch *b, const hearth_span *s, error *err)
{
    if (!engine_check_sequence(m, s->sequence, err))
        return false;
    if (m->in_batch[s->sequence])
        return FAIL(err, HEARTH_INVALID, "sequence %d has two spans in one batch", s->sequence);
    m->in_batch[s->sequence] = true;
    if (!s->tokens || s->count < 1 || s->wanted < 0 || s->wanted > s->count || s->tentative < 0 ||
        s->tentative > MIN(s->count, MAX_TENTATIVE))
        return FAIL(err, HEARTH_INVALID, "a span of %d tokens cannot have %d wanted and %d tentative (at most %d)",
                    s->count, s->wanted, s->tentative, MAX_TENTATIVE);
    if (!check_span_tokens(m, b, s, err))
        return false;
    int64_t length = (int64_t)state_length(runner_state(m->steps), s->sequence) + s->count;
    return length <= m->info.context ||
           FAIL(err, HEARTH_TOO_LONG, "prompt (%lld tokens) exceeds the available context size (%d tokens)",
                (long long)length, m->info.context);
}

static bool check_batch(hearth_model *m, const hearth_batch *b, error *err)
{
    if (!b->spans || b->span_count < 1)
        return FAIL(err, HEARTH_INVALID, "the batch is empty");
    const sequence_set *sequences = runner_state(m->steps);
    memset(m->in_batch, 0, (size_t)m->info.sequences * sizeof *m->in_batch);
    int rows = 0, wanted = 0, pages = 0;
    for (const hearth_span *s = b->spans; s < b->spans + b->span_count; s++) {
        if (!check_span(m, b, s, err))
            return false;
        int length = state_length(sequences, s->sequence);
        pages += state_pages_for(length + s->count) - state_pages_for(length);
        rows += s->count;
        wanted += s->wanted;
        if (rows > m->info.batch_rows)
            return FAIL(err, HEARTH_INVALID, "a batch holds at most %d rows; see batch_rows", m->info.batch_rows);
    }
    if (wanted > m->info.logit_rows)
        return FAIL(err, HEARTH_INVALID, "at most %d rows of a batch give logits; see all_logits", m->info.logit_rows);
    return pages <= state_spare_pages(sequences) ||
           FAIL(err, HEARTH_TOO_LONG, "the sequences together exceed the available context size (%d tokens)",
                m->info.context);
}

/* The embeddings of a batch's images, which are made before any row is added, since that cannot be undone. */
typedef struct batch_images {
    picture_list *spans;
    bytes embeddings; /* one after another */
} batch_images;

static size_t embedding_bytes(const hearth_model *m, const placed_picture *p)
{
    return (size_t)(p->end - p->first) * (size_t)m->info.width * sizeof(float);
}

static bool encode_images(hearth_model *m, const hearth_batch *b, batch_images *images, error *err)
{
    if (!b->image_count)
        return true;
    if (!(images->spans = calloc((size_t)b->span_count, sizeof *images->spans)))
        return FAIL_NO_MEMORY(err);
    runner_drain(m->steps);
    picture_offer offered = {b->images, b->image_count, m->vision.terms};
    for (int i = 0; i < b->span_count; i++) {
        if (!pictures_place(&images->spans[i], b->spans[i].tokens, b->spans[i].count, &offered, err))
            return false;
        for (int n = 0; n < images->spans[i].count; n++) {
            const placed_picture *p = &images->spans[i].items[n];
            const float *rows = encoder_recall(m->vision.steps, p->content);
            if (!rows && !(rows = encoder_run(m->vision.steps, p->content, err)))
                return false;
            bytes_append(&images->embeddings, rows, embedding_bytes(m, p));
        }
    }
    return !images->embeddings.failed || FAIL_NO_MEMORY(err);
}

/* Returns where the next span's embeddings are. */
static const char *give_images(hearth_model *m, const picture_list *list, const char *embeddings)
{
    for (int i = 0; i < list->count; i++) {
        const placed_picture *p = &list->items[i];
        runner_give(m->steps, &(given_rows){p->first, p->end - p->first, (const void *)embeddings,
                                            m->vision.network->sees_ahead});
        embeddings += embedding_bytes(m, p);
    }
    return embeddings;
}

static bool evaluate(hearth_model *m, const hearth_batch *b, const batch_images *images, hearth_output *output,
                     error *err)
{
    if (b->as_draft && m->draft.block.steps && !draft_block_rehearse(&m->draft.block, b, m->info.vocabulary, err))
        return false;
    int wanted = 0;
    const char *embeddings = images->embeddings.data;
    for (int i = 0; i < b->span_count; i++) {
        memory_before_run(m->conversations, b->spans[i].sequence, b->spans[i].count);
        runner_add(m->steps, &b->spans[i]);
        if (images->spans)
            embeddings = give_images(m, &images->spans[i], embeddings);
        wanted += b->spans[i].wanted;
    }
    runner_use_scales(m->steps, b->adapter_scales);
    if (b->may_lag && !wanted && !b->profile) {
        if (output)
            *output = (hearth_output){0};
        return runner_run_lagging(m->steps, err);
    }
    results out;
    if (!runner_run(m->steps, b->best_only, b->profile ? m->step_us : NULL, &out, err))
        return false;
    for (int i = 0; b->best_only && i < wanted; i++) {
        if (isnan(out.candidates[i].logit))
            return FAIL(err, HEARTH_INVALID, "the model's logits are NaN: its weights may be damaged");
        m->best[i] = out.candidates[i].id;
    }
    if (output)
        *output =
            b->best_only ? (hearth_output){.best = m->best} : (hearth_output){.logits = wanted ? out.outputs[0] : NULL};
    return true;
}

bool hearth_evaluate(hearth_model *m, const hearth_batch *rows, hearth_output *output, hearth_error *err)
{
    hearth_batch known = {0};
    if (!engine_can_run(m, err) || !sized_copy(&known, sizeof known, rows, err) ||
        !engine_check_scales(m, known.adapter_scales, err))
        return false;
    scheduler_pause(m->requests);
    batch_images images = {0};
    bool ran = check_batch(m, &known, err) && encode_images(m, &known, &images, err) &&
               evaluate(m, &known, &images, output, err);
    scheduler_resume(m->requests);
    for (int i = 0; images.spans && i < known.span_count; i++)
        pictures_free(&images.spans[i]);
    free(images.spans);
    bytes_free(&images.embeddings);
    return ran;
}

static bool roll_back(sequence_set *sequences, int sequence, int length, error *err)
{
    int held = state_length(sequences, sequence);
    if (length < 0 || length > held)
        return FAIL(err, HEARTH_INVALID, "sequence %d has %d tokens, so it cannot keep %d", sequence, held, length);
    if (!state_reaches(sequences, sequence, length))
        return FAIL(err, HEARTH_UNSUPPORTED,
                    "this model's caches do not reach back from %d tokens to %d: clear the sequence and run it again",
                    held, length);
    state_rollback(sequences, sequence, length);
    return true;
}

bool hearth_rollback(hearth_model *m, int sequence, int length, hearth_error *err)
{
    if (!engine_can_run(m, err) || !engine_check_sequence(m, sequence, err))
        return false;
    scheduler_pause(m->requests);
    bool done = roll_back(runner_state(m->steps), sequence, length, err);
    scheduler_resume(m->requests);
    return done;
}
