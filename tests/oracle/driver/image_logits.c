/* Writes the logits after each token of a prompt with images to standard output, as floats.
 * Arguments: the model, its projector or "", the device, its layers, and then tokens and the paths of images.
 *
 * All runs as one span but the last few tokens. Those run one by one, each with a wrong row that is taken back. */
#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_PART_ARGUMENT = 5, MOST_TOKENS = 256, MOST_IMAGES = 4, LONE_TOKENS = 4, MOST_FILE_BYTES = 1 << 24 };

typedef struct prompt {
    int32_t tokens[MOST_TOKENS];
    const hearth_image *images[MOST_IMAGES];
    int count, image_count;
} prompt;

static bool add_part(const hearth_model *m, const char *argument, prompt *p, error *err)
{
    char *end;
    int32_t token = (int32_t)strtol(argument, &end, 10);
    const hearth_image *part = &(hearth_image){.tokens = &token, .token_count = 1};
    if (*end && p->image_count < MOST_IMAGES) {
        bytes file = {0};
        bool is_read = file_read(argument, MOST_FILE_BYTES, &file, err);
        part = p->images[p->image_count++] = is_read ? hearth_image_open(m, file.data, file.length, err) : NULL;
        bytes_free(&file);
    }
    if (!part)
        return false;
    if (part->token_count > (size_t)(MOST_TOKENS - p->count))
        return FAIL(err, HEARTH_TOO_LONG, "the prompt has over %d tokens", MOST_TOKENS);
    memcpy(p->tokens + p->count, part->tokens, part->token_count * sizeof token);
    p->count += (int)part->token_count;
    return true;
}

static bool run(hearth_model *m, const prompt *p, const hearth_span *rows, int written_rows, error *err)
{
    hearth_batch work = {sizeof work, rows, 1, .images = p->images, .image_count = p->image_count};
    hearth_output out;
    if (!hearth_evaluate(m, &work, &out, err))
        return false;
    fwrite(out.logits, sizeof(float) * (size_t)hearth_describe(m)->vocabulary, (size_t)written_rows, stdout);
    return true;
}

static bool walk(hearth_model *m, const prompt *p, error *err)
{
    int first = p->count - LONE_TOKENS;
    bool done = run(m, p, &(hearth_span){0, p->tokens, first, first}, first, err);
    for (int at = first; done && at < p->count; at++)
        done = run(m, p, &(hearth_span){0, (int32_t[]){p->tokens[at], 1}, 2, 2, 2}, 1, err) &&
               hearth_rollback(m, 0, at + 1, err);
    return done;
}

int main(int argc, char **argv)
{
    if (argc <= FIRST_PART_ARGUMENT + LONE_TOKENS)
        return 2;
    hearth_options options = {.size = sizeof options,
                              .path = argv[1],
                              .vision_path = *argv[2] ? argv[2] : NULL,
                              .device = argv[3],
                              .gpu_layers = (int)strtol(argv[4], NULL, 10),
                              .threads = 1,
                              .context = MOST_TOKENS + 1,
                              .batch_rows = MOST_TOKENS,
                              .all_logits = true};
    error err;
    prompt p = {0};
    hearth_model *m = hearth_open(&options, &err);
    bool done = m != NULL;
    for (int i = FIRST_PART_ARGUMENT; done && i < argc; i++)
        done = add_part(m, argv[i], &p, &err);
    done = done && walk(m, &p, &err);
    if (!done)
        fprintf(stderr, "%s\n", err.message);
    for (int i = 0; i < p.image_count; i++)
        hearth_image_close(p.images[i]);
    hearth_close(m);
    return !done;
}
