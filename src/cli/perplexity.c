#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "cli/input.h"
#include "cli/logit_files.h"
#include "cli/scores.h"
#include "cli/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CHUNK_TOKENS = 512 };

typedef struct evaluation {
    settings *settings;
    bytes input;
    int32_t *tokens; /* of the text or of --tokens */
    size_t token_count;
    file_map *base_map; /* with --kl-divergence */
    base_file base;
    hearth_model *model;
    const hearth_info *info;
    chunked_text text;
    int32_t *chunk;                     /* the tokens being evaluated */
    file_writer *base_out, *logits_out; /* or NULL */
    uint8_t *base_row;
    scores scores;
} evaluation;

static bool read_token_file(evaluation *e, error *err)
{
    e->tokens = input_read_tokens(e->settings, &e->token_count, err);
    if (!e->settings->model.context)
        e->settings->model.context = (int)e->token_count;
    return e->tokens != NULL;
}

static bool read_base(evaluation *e, const char *path, error *err)
{
    if (!path)
        return FAIL(err, HEARTH_INVALID, "--kl-divergence needs --kl-divergence-base FILE");
    e->base_map = file_map_open(path, err);
    if (!e->base_map)
        return false;
    if (!base_parse(e->base_map, &e->base, err)) {
        error_prefix(err, "%s", path);
        return false;
    }
    int *context = &e->settings->model.context;
    if (*context && *context != e->base.text.chunk_tokens)
        return FAIL(err, HEARTH_INVALID, "%s was made with -c %d, not %d", path, e->base.text.chunk_tokens, *context);
    *context = e->base.text.chunk_tokens;
    return true;
}

/* Before the model is loaded, so that a wrong path costs no wait. Settles the chunk length. */
static bool read_input(evaluation *e, error *err)
{
    settings *s = e->settings;
    if (s->perplexity.divergence) {
        if (input_has_prompt(s) || s->token_file)
            log_line(LOG_NOTICE, "--kl-divergence takes its tokens from the base file, so the text is not read");
        return read_base(e, s->perplexity.base_file, err);
    }
    if (s->token_file && input_has_prompt(s))
        return FAIL(err, HEARTH_INVALID, "give either a text or --tokens");
    if (s->token_file)
        return read_token_file(e, err);
    if (!s->model.context)
        s->model.context = DEFAULT_CHUNK_TOKENS;
    return input_read_prompt(s, TEXT_TRIM_NEWLINE, &e->input, err);
}

static bool tokenize_text(evaluation *e, error *err)
{
    int32_t *tokens =
        hearth_tokenize(e->model, e->input.data, e->input.length, HEARTH_ADD_SPECIAL, &e->token_count, err);
    if (!tokens)
        return false;
    e->tokens = arena_alloc(&e->settings->memory, e->token_count + 1, sizeof *tokens);
    if (e->tokens)
        memcpy(e->tokens, tokens, e->token_count * sizeof *tokens);
    hearth_free(tokens);
    return e->tokens || FAIL_NO_MEMORY(err);
}

static bool cut_chunks(evaluation *e, int chunk_tokens, error *err)
{
    const settings *s = e->settings;
    if (e->base_map && e->base.vocabulary != e->info->vocabulary)
        return FAIL(err, HEARTH_INVALID, "%s is for a vocabulary of %d tokens, and this model has %d",
                    s->perplexity.base_file, e->base.vocabulary, e->info->vocabulary);
    if (!e->base_map && !e->tokens && !tokenize_text(e, err))
        return false;
    for (size_t i = 0; i < e->token_count; i++)
        if (e->tokens[i] >= e->info->vocabulary)
            return FAIL(err, HEARTH_INVALID, "token %d is outside the vocabulary of %d", e->tokens[i],
                        e->info->vocabulary);
    e->text = e->base_map ? e->base.text
                          : (chunked_text){e->tokens, chunk_tokens, (int)(e->token_count / (size_t)chunk_tokens)};
    if (!e->text.chunk_count)
        return FAIL(err, HEARTH_INVALID, "the text has %zu tokens, fewer than one chunk of %d; lower -c",
                    e->token_count, chunk_tokens);
    if (scored_count(chunk_tokens) < 1 && (!s->perplexity.logit_file || s->perplexity.base_file))
        return FAIL(err, HEARTH_INVALID, "a chunk needs at least 3 tokens for one to be scored");
    if (s->perplexity.chunks > 0)
        e->text.chunk_count = MIN(e->text.chunk_count, s->perplexity.chunks);
    return true;
}

/* Opens an output, unless that would replace one of the inputs. */
static file_writer *open_output(const evaluation *e, const char *path, error *err)
{
    const settings *s = e->settings;
    const char *inputs[] = {s->model.path, s->prompt_file, s->binary_file, s->token_file,
                            e->base_map ? s->perplexity.base_file : NULL};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        if (inputs[i] && file_is_same(path, inputs[i])) {
            error_set(err, HEARTH_INVALID, "%s is an input, so it cannot be an output too", path);
            return NULL;
        }
    }
    return file_writer_open(path, err);
}

static bool prepare_outputs(evaluation *e, error *err)
{
    settings *s = e->settings;
    int vocabulary = e->info->vocabulary;
    size_t rows = (size_t)e->text.chunk_count * (size_t)e->text.chunk_tokens;
    e->chunk = arena_alloc(&s->memory, (size_t)e->text.chunk_tokens, sizeof *e->chunk);
    e->base_row = arena_alloc(&s->memory, base_row_bytes(vocabulary), 1);
    e->scores.divergences = e->base_map ? arena_alloc(&s->memory, rows, sizeof(float)) : NULL;
    if (!e->chunk || !e->base_row || (e->base_map && !e->scores.divergences))
        return FAIL_NO_MEMORY(err);
    if (s->perplexity.base_file && !e->base_map) {
        e->base_out = open_output(e, s->perplexity.base_file, err);
        if (!e->base_out || !base_write_header(e->base_out, &e->text, vocabulary, err))
            return false;
    }
    if (!s->perplexity.logit_file)
        return true;
    e->logits_out = open_output(e, s->perplexity.logit_file, err);
    return e->logits_out && npy_write_header(e->logits_out, (int64_t)rows, vocabulary, err);
}

static bool take_logits(evaluation *e, int chunk, int position, const float *logits, error *err)
{
    int vocabulary = e->info->vocabulary, length = e->text.chunk_tokens;
    prediction p = {.logits = logits, .vocabulary = vocabulary, .log_total = log_sum_exp(logits, vocabulary)};
    if (!isfinite(p.log_total))
        return FAIL(err, HEARTH_INVALID,
                    "the model gave NaN or infinite logits at token %d of chunk %d; its weights may be damaged",
                    position, chunk + 1);
    if (e->logits_out && !file_writer_append(e->logits_out, logits, (size_t)vocabulary * sizeof *logits, err))
        return false;
    if (position < first_scored(length) || position == length - 1)
        return true;
    p.truth = e->chunk[position + 1];
    size_t row_bytes = base_row_bytes(vocabulary);
    if (e->base_map)
        p.base_row = e->base.rows + (size_t)e->scores.surprise.count * row_bytes;
    if (!scores_add(&e->scores, &p))
        return FAIL(err, HEARTH_INVALID, "%s is damaged in chunk %d", e->settings->perplexity.base_file, chunk + 1);
    if (!e->base_out)
        return true;
    base_encode_row(logits, vocabulary, p.log_total, e->base_row);
    return file_writer_append(e->base_out, e->base_row, row_bytes, err);
}

static bool evaluate_chunk(evaluation *e, int chunk, error *err)
{
    int length = e->text.chunk_tokens, first_wanted = e->logits_out ? 0 : first_scored(length);
    memcpy(e->chunk, e->text.tokens + (size_t)chunk * (size_t)length, (size_t)length * sizeof *e->chunk);
    /* A base file cannot say that its ids are exact: whoever compares with it puts in the begin token. */
    bool is_exact = e->settings->token_file && !e->settings->perplexity.base_file;
    if (e->info->adds_begin && e->info->begin_token >= 0 && !is_exact)
        e->chunk[0] = e->info->begin_token;
    if (!hearth_rollback(e->model, 0, 0, err))
        return false;
    for (int start = 0, end; start < length; start = end) {
        int wanted_from = MAX(start, first_wanted);
        end = MIN(length, MIN(start + e->info->batch_rows, wanted_from + e->info->logit_rows));
        hearth_span span = {.tokens = e->chunk + start, .count = end - start, .wanted = MAX(0, end - wanted_from)};
        hearth_output output;
        if (!hearth_evaluate(e->model, &(hearth_batch){.size = sizeof(hearth_batch), .spans = &span, .span_count = 1},
                             &output, err))
            return false;
        for (int i = 0; i < span.wanted; i++)
            if (!take_logits(e, chunk, wanted_from + i, output.logits + (size_t)i * (size_t)e->info->vocabulary, err))
                return false;
    }
    return true;
}

static bool evaluate(evaluation *e, error *err)
{
    bool is_scored = scored_count(e->text.chunk_tokens) > 0, as_json = e->settings->format == FORMAT_JSON;
    for (int chunk = 0; chunk < e->text.chunk_count; chunk++) {
        if (!evaluate_chunk(e, chunk, err))
            return false;
        if (is_scored && !as_json)
            scores_print_chunk(&e->scores, chunk + 1);
    }
    if ((e->base_out && !file_writer_commit(e->base_out, err)) ||
        (e->logits_out && !file_writer_commit(e->logits_out, err)))
        return false;
    if (is_scored && !as_json)
        scores_print(&e->scores);
    return !is_scored || !as_json || scores_print_json(&e->scores, err);
}

bool run_perplexity(settings *s, error *err)
{
    evaluation e = {.settings = s};
    s->model.all_logits = true;
    e.model = read_input(&e, err) ? open_model(s, err) : NULL;
    e.info = e.model ? hearth_describe(e.model) : NULL;
    bool ok = e.model && cut_chunks(&e, s->model.context, err) && prepare_outputs(&e, err) && evaluate(&e, err);
    file_writer_close(e.base_out);
    file_writer_close(e.logits_out);
    file_map_close(e.base_map);
    hearth_close(e.model);
    bytes_free(&e.input);
    return ok;
}
