/* Writes the logits of a model's MTP block to standard output, as floats.
 * Arguments: the model, the device, its layers, the file of the block or "", the first row to draft from, and tokens.
 *
 * The tokens before that row run together. From each later row, DEPTH tokens are drafted as if each guess had been the
 * true token; then that row runs with wrong rows behind it, which are taken back. */
#include "engine/engine.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEPTH = 3, FIRST_TOKEN_ARGUMENT = 6, MOST_TOKENS = 256 };

static bool run(hearth_model *m, const hearth_span *rows, error *err)
{
    return hearth_evaluate(m, &(hearth_batch){.size = sizeof(hearth_batch), .spans = rows, .span_count = 1}, NULL, err);
}

static bool draft(hearth_model *m, const int32_t *tokens, error *err)
{
    for (int i = 0; i < DEPTH; i++) {
        results out;
        runner_add_draft(m->steps, 0, tokens[i]);
        if (!runner_run_drafts(m->steps, 0, 0, &out, err))
            return false;
        fwrite(out.outputs[0], sizeof(float), (size_t)m->info.vocabulary, stdout);
    }
    return true;
}

static bool walk(hearth_model *m, const int32_t *tokens, int first, int count, error *err)
{
    bool done = run(m, &(hearth_span){.tokens = tokens, .count = first}, err);
    for (int at = first; done && at + DEPTH <= count; at++) {
        const int32_t rows[] = {tokens[at], 1, 2};
        done = draft(m, tokens + at, err) && hearth_rollback(m, 0, at, err) &&
               run(m, &(hearth_span){.tokens = rows, .count = 1 + at % 3, .tentative = 1 + at % 3}, err) &&
               hearth_rollback(m, 0, at + 1, err);
    }
    return done;
}

int main(int argc, char **argv)
{
    int32_t tokens[MOST_TOKENS];
    int count = argc - FIRST_TOKEN_ARGUMENT;
    if (count < 1 || count > MOST_TOKENS)
        return 2;
    for (int i = 0; i < count; i++)
        tokens[i] = (int32_t)strtol(argv[FIRST_TOKEN_ARGUMENT + i], NULL, 10);
    hearth_options options = {.size = sizeof options,
                              .path = argv[1],
                              .device = argv[2],
                              .gpu_layers = (int)strtol(argv[3], NULL, 10),
                              .draft_path = *argv[4] ? argv[4] : NULL,
                              .draft_types = "draft-mtp",
                              .context = MOST_TOKENS,
                              .threads = 1};
    error err = {0};
    hearth_model *m = hearth_open(&options, &err);
    bool done = m && walk(m, tokens, (int)strtol(argv[5], NULL, 10), count, &err);
    if (!done)
        fprintf(stderr, "%s\n", err.message);
    hearth_close(m);
    return !done;
}
