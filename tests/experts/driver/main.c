/* Records traces of routing, and replays them through the tiers and through other caches.
 * A trace file is "HEARTHRT", then as i32 its version, layers, experts, experts used and tokens, then u16 choices. */
#include "base/common.h"
#include "base/file.h"
#include "experts/driver/record.h"
#include "plan/step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: routing record MODEL TEXT TRACE\n"
                            "       routing invent drifting|uniform TRACE\n"
                            "       routing replay TRACE";

enum { TRACE_VERSION = 1, MOST_TRACE_BYTES = 1 << 30, MOST_LAYERS = 1024 };

typedef struct header {
    char magic[8];
    int32_t version, layers, experts, used, tokens;
} header;

static size_t choice_count(const trace *t)
{
    return (size_t)t->tokens * (size_t)t->layers * (size_t)t->used;
}

static bool write_trace(const char *path, const trace *t, error *err)
{
    header head = {{'H', 'E', 'A', 'R', 'T', 'H', 'R', 'T'}, TRACE_VERSION, t->layers, t->experts, t->used, t->tokens};
    file_writer *w = file_writer_open(path, err);
    bool ok = w && file_writer_append(w, &head, sizeof head, err) &&
              file_writer_append(w, t->choices, choice_count(t) * sizeof *t->choices, err) &&
              file_writer_commit(w, err);
    file_writer_close(w);
    return ok;
}

/* The choices move to the front of `content`, which becomes the trace's. */
static bool parse_trace(bytes *content, trace *t)
{
    header head = {0};
    memcpy(&head, content->data, MIN(sizeof head, content->length));
    bytes_drop_front(content, MIN(sizeof head, content->length));
    *t = (trace){head.layers, head.experts, head.used, head.tokens, (void *)content->data};
    bool ok = memcmp(head.magic, "HEARTHRT", sizeof head.magic) == 0 && head.version == TRACE_VERSION &&
              t->layers > 0 && t->layers <= MOST_LAYERS && t->used > 0 && t->used <= t->experts &&
              t->experts <= MAX_EXPERTS && t->tokens > 0 && content->length == choice_count(t) * sizeof *t->choices;
    for (size_t i = 0; ok && i < choice_count(t); i++)
        ok = t->choices[i] < t->experts;
    return ok;
}

static bool read_trace(const char *path, trace *t, error *err)
{
    bytes content = {0};
    bool read = file_read(path, MOST_TRACE_BYTES, &content, err);
    t->choices = (void *)content.data;
    return read && (parse_trace(&content, t) ||
                    FAIL(err, HEARTH_INVALID, "%s is not a whole trace of version %d", path, TRACE_VERSION));
}

static bool compare(const trace *t, error *err)
{
    static const double shares[] = {0.0625, 0.125, 0.25, 0.375, 0.5, 0.75};
    int opening = t->tokens / 4;
    printf("%d layers of %d experts, %d used. %d tokens counted, after %d that warm the caches.\n"
           "Each cell has the hit rate, and the experts copied in for each token.\n\n"
           "| cached | Hearth | LRU | frozen | Belady |\n| --- | --- | --- | --- | --- |\n",
           t->layers, t->experts, t->used, t->tokens - opening, opening);
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        printf("| %5.1f %% |", 100 * shares[i]);
        for (cache_policy policy = 0; policy < POLICY_COUNT; policy++) {
            replay_result result;
            if (!replay(t, opening, policy, (int)(shares[i] * t->layers * t->experts), &result, err))
                return false;
            printf(" %4.1f %%, %5.1f |", 100 * result.hit_rate, result.fills_per_token);
        }
        printf("\n");
    }
    return true;
}

static bool invent(const char *kind, trace *t, error *err)
{
    *t = (trace){.layers = 40, .experts = 256, .used = 8, .tokens = 4000};
    bool drifting = strcmp(kind, "drifting") == 0;
    if (!drifting && strcmp(kind, "uniform") != 0)
        return FAIL(err, HEARTH_INVALID, "a trace is drifting or uniform, not \"%s\"", kind);
    return trace_invent(t, (routing_habits){drifting ? 2 : 0, 500, drifting ? 0.3 : 0}) || FAIL_NO_MEMORY(err);
}

int main(int argc, char **argv)
{
    trace t = {0};
    error err;
    bool ok;
    if (argc == 5 && strcmp(argv[1], "record") == 0) {
        ok = record_trace(argv[2], argv[3], &t, &err) && write_trace(argv[4], &t, &err);
    } else if (argc == 4 && strcmp(argv[1], "invent") == 0) {
        ok = invent(argv[2], &t, &err) && write_trace(argv[3], &t, &err);
    } else if (argc == 3 && strcmp(argv[1], "replay") == 0) {
        ok = read_trace(argv[2], &t, &err) && compare(&t, &err);
    } else {
        fprintf(stderr, "%s\n", usage);
        return 2;
    }
    free(t.choices);
    if (!ok)
        fprintf(stderr, "routing: %s\n", err.message);
    return !ok;
}
