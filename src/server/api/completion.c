/* llama-server's own /completion. */
#include "server/api/fields.h"
#include "server/api/job.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <string.h>

typedef struct completion {
    const char *prompt; /* as the model sees it */
    size_t prompt_length;
    bool return_tokens;
} completion;

static void write_event(job *j, const hearth_event *event, bytes *out)
{
    if (event->token < 0 && !event->length)
        return;
    bytes_append_text(out, "data: {\"index\":0,\"content\":");
    json_write_string(out, event->text, event->length);
    bytes_append_text(out, ",\"tokens\":[");
    if (event->token >= 0)
        bytes_format(out, "%d", event->token);
    bytes_format(out, "],\"stop\":false,\"id_slot\":%d,\"tokens_predicted\":%d,\"tokens_evaluated\":%d",
                 event->sequence, event->generated_tokens, event->prompt_tokens);
    if (j->generation.timings_per_token)
        job_write_timings(event, out);
    bytes_append_text(out, "}\n\n");
}

static const char *stop_type(const hearth_event *last)
{
    return last->finish == HEARTH_FINISH_END ? "eos" : last->finish == HEARTH_FINISH_STOP ? "word" : "limit";
}

static void write_settings(job *j, const hearth_event *last, bytes *out)
{
    j->generation.sampling.seed = last->seed;
    json_t *settings = generation_describe(&j->generation);
    out->failed |= !settings;
    bytes_append_text(out, ",\"generation_settings\":");
    json_write(out, settings);
    json_decref(settings);
}

static void write_whole(job *j, const hearth_event *last, bytes *out)
{
    const completion *c = j->context;
    const char *word = last->finish == HEARTH_FINISH_STOP ? last->stop : "";
    bytes_append_text(out, "{\"index\":0,\"content\":");
    json_write_string(out, j->text.length ? j->text.data : "", j->text.length);
    bytes_append_text(out, ",\"tokens\":[");
    bytes_append(out, j->tokens.data, c->return_tokens ? j->tokens.length : 0);
    bytes_format(out, "],\"stop\":true,\"stop_type\":\"%s\",\"stopping_word\":", stop_type(last));
    json_write_string(out, word, strlen(word));
    bytes_format(
        out, ",\"truncated\":%s,\"id_slot\":%d,\"tokens_predicted\":%d,\"tokens_evaluated\":%d,\"tokens_cached\":%d",
        last->finish == HEARTH_FINISH_CONTEXT ? "true" : "false", last->sequence, last->generated_tokens,
        last->prompt_tokens, last->cached_tokens);
    bytes_append_text(out, ",\"model\":");
    json_write_string(out, j->service->name, strlen(j->service->name));
    bytes_append_text(out, ",\"prompt\":");
    json_write_string(out, c->prompt, c->prompt_length);
    write_settings(j, last, out);
    job_write_timings(last, out);
    bytes_append_text(out, "}");
}

static void write_ending(job *j, const hearth_event *last, bytes *out)
{
    bytes_append_text(out, "data: ");
    write_whole(j, last, out);
    bytes_append_text(out, "\n\n");
}

static const dialect completion_dialect = {NULL, write_event, write_ending, write_whole};

/* To llama-server, an array with no token id in it is a list of prompts. */
static bool check_one_prompt(const json_t *value, error *err)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_number(json_array_get(value, i)))
            return true;
    return json_array_size(value) < 2 ||
           FAIL(err, HEARTH_UNSUPPORTED, "'prompt' holds several prompts, which is not supported");
}

static bool read_prompt(exchange *x, prompt *p, completion *c, error *err)
{
    if (!check_one_prompt(field_get(x->request, "prompt"), err) || !prompt_check_size(x, "prompt", err) ||
        !prompt_from_field(x, "prompt", HEARTH_ADD_SPECIAL | HEARTH_PARSE_SPECIAL, p, err))
        return false;
    if (!prompt_count(p))
        return FAIL(err, HEARTH_INVALID, "'prompt' is empty");
    prompt_spell(x->service->model, p, &p->text);
    c->prompt = p->text.failed ? NULL : arena_text(&x->memory, p->text.data, p->text.length);
    c->prompt_length = p->text.length;
    return c->prompt || FAIL_NO_MEMORY(err);
}

bool route_completion(exchange *x, error *err)
{
    completion *c = arena_alloc(&x->memory, 1, sizeof *c);
    if (!c)
        return FAIL_NO_MEMORY(err);
    generation g;
    prompt p = {0};
    bool ok = generation_read(x, &g, err) && field_bool(x->request, "return_tokens", &c->return_tokens, err) &&
              read_prompt(x, &p, c, err) &&
              job_run(x, &(job_options){&g, prompt_tokens(&p), prompt_count(&p), &completion_dialect, c}, err);
    prompt_free(&p);
    return ok;
}
