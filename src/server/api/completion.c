/* llama-server's own /completion and /infill. */
#include "server/api/fields.h"
#include "server/api/figures.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <string.h>

enum { MOST_KEPT_FIELDS = 64 };

typedef struct completion {
    bool return_tokens;
    server_texts kept; /* response_fields */
} completion;

static void write_counts(const choice *c, bytes *out)
{
    bytes_format(out, ",\"id_slot\":%d,\"tokens_predicted\":%d,\"tokens_evaluated\":%d", c->latest.sequence,
                 c->latest.generated_tokens, c->latest.prompt_tokens);
}

static void write_chances(job *j, choice *c, bytes *out)
{
    if (c->sent_chances == choice_chance_count(c))
        return;
    bytes_append_text(out, ",\"completion_probabilities\":");
    figures_send_chances(j, c, out);
}

static void write_progress(job *j, choice *c, bytes *out)
{
    (void)j;
    bytes_format(out, "data: {\"index\":%d,\"content\":\"\",\"tokens\":[],\"stop\":false", c->index);
    write_counts(c, out);
    figures_write_progress(&c->latest, out);
    bytes_append_text(out, "}\n\n");
}

static void write_token(job *j, choice *c, const hearth_event *event, bytes *out)
{
    bytes_format(out, "data: {\"index\":%d,\"content\":", c->index);
    json_write_string(out, event->text, event->length);
    bytes_append_text(out, ",\"tokens\":[");
    if (event->token >= 0)
        bytes_format(out, "%d", event->token);
    bytes_append_text(out, "],\"stop\":false");
    write_counts(c, out);
    write_chances(j, c, out);
    figures_write_running_timings(j, c, out);
    bytes_append_text(out, "}\n\n");
}

static void write_request(const job *j, const choice *c, bytes *out)
{
    bytes text = {0};
    prompt_spell(j->exchange->service->model, c->prompt, &text);
    bytes_format(out, ",\"model\":%s,\"prompt\":", j->model);
    json_write_string(out, text.data, text.length);
    generation used = j->generation;
    used.settings.sampling.seed = c->latest.seed;
    json_t *settings = generation_describe(&used);
    bytes_append_text(out, ",\"generation_settings\":");
    json_write(out, settings);
    out->failed |= text.failed || !settings;
    json_decref(settings);
    bytes_free(&text);
}

static void write_all_fields(job *j, choice *c, bytes *out)
{
    const hearth_event *last = &c->latest;
    bool is_whole = !j->generation.stream, has_tokens = is_whole && ((const completion *)j->context)->return_tokens;
    bool has_new_line = c->text.length && memchr(c->text.data, '\n', c->text.length);
    const char *stop_type = choice_was_cut(c) ? "limit" : last->finish == HEARTH_FINISH_STOP ? "word" : "eos";
    bytes_format(out, "{\"index\":%d,\"content\":", c->index);
    json_write_string(out, c->text.length ? c->text.data : "", is_whole ? c->text.length : 0);
    bytes_append_text(out, ",\"tokens\":[");
    bytes_append(out, c->tokens.data, has_tokens ? c->tokens.length : 0);
    bytes_format(out, "],\"stop\":true,\"stop_type\":\"%s\",\"stopping_word\":", stop_type);
    json_write_string(out, last->stop, strlen(last->stop));
    bytes_format(out, ",\"truncated\":%s,\"has_new_line\":%s,\"tokens_cached\":%d",
                 last->finish == HEARTH_FINISH_CONTEXT || last->shifted ? "true" : "false",
                 has_new_line ? "true" : "false", last->cached_tokens);
    write_counts(c, out);
    write_request(j, c, out);
    write_chances(j, c, out);
    figures_write_timings(last, out);
    bytes_append_text(out, "}");
}

/* The path is names between slashes. */
static json_t *find_path(json_t *value, const char *path)
{
    for (char name[64]; value && *path; path += *path == '/') {
        size_t length = strcspn(path, "/");
        if (length >= sizeof name)
            return NULL;
        memcpy(name, path, length);
        name[length] = 0;
        value = json_object_get(value, name);
        path += length;
    }
    return value;
}

static void write_result(job *j, choice *c, bytes *out)
{
    server_texts kept = ((const completion *)j->context)->kept;
    if (!kept.count) {
        write_all_fields(j, c, out);
        return;
    }
    bytes text = {0};
    write_all_fields(j, c, &text);
    json_t *all = text.failed ? NULL : json_parse(text.data, text.length, NULL), *chosen = json_object();
    out->failed |= !all || !chosen;
    for (int i = 0; i < kept.count; i++) {
        json_t *value = find_path(all, kept.items[i]);
        out->failed |= value && json_object_set(chosen, kept.items[i], value);
    }
    json_write(out, chosen);
    json_decref(chosen);
    json_decref(all);
    bytes_free(&text);
}

static void write_finish(job *j, choice *c, bytes *out)
{
    bytes_append_text(out, "data: ");
    write_result(j, c, out);
    bytes_append_text(out, "\n\n");
}

static void write_whole(job *j, bytes *out)
{
    for (int i = 0; i < j->count; i++) {
        bytes_append_text(out, i ? "," : j->count > 1 ? "[" : "");
        write_result(j, &j->choices[i], out);
    }
    bytes_append_text(out, j->count > 1 ? "]" : "");
}

static job *open_completion(exchange *x, error *err)
{
    static const dialect native = {write_whole, .progress = write_progress, .token = write_token,
                                   .finish = write_finish};
    job *j = job_create(x, &native, err);
    if (!j)
        return NULL;
    completion *c = j->context = arena_alloc(&x->memory, 1, sizeof *c);
    bool ok = (c || FAIL_NO_MEMORY(err)) && generation_read(x, x->request, &j->generation, err) &&
              generation_compile_schema(x, &j->generation, err) &&
              field_bool(x->request, "return_tokens", &c->return_tokens, err) &&
              field_texts(x->request, "response_fields", MOST_KEPT_FIELDS, &x->memory, &c->kept, err);
    return ok ? j : NULL;
}

bool route_completion(exchange *x, error *err)
{
    job *j = open_completion(x, err);
    return j && prompts_read(x, "prompt", MOST_CHOICES, &j->prompts, err) && job_run(j, err);
}

static bool read_gap_text(exchange *x, const char *name, const char **out, error *err)
{
    return field_text(x->request, name, out, err) && (*out || FAIL(err, HEARTH_INVALID, "'%s' is required", name));
}

static bool read_files(exchange *x, const char **out, error *err)
{
    json_t *files = NULL, *text;
    if (!field_of_type(x->request, "input_extra", JSON_ARRAY, &files, err))
        return false;
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!field_required(json_array_get(files, i), "text", JSON_STRING, &text, err) ||
            !field_of_type(json_array_get(files, i), "filename", JSON_STRING, &text, err))
            return field_within_item("input_extra", i, err);
    return !files || value_keep(files, &x->memory, out, err);
}

bool route_infill(exchange *x, error *err)
{
    hearth_infill gap = {sizeof gap, .start = ""};
    job *j = open_completion(x, err);
    return j && read_gap_text(x, "input_prefix", &gap.prefix, err) &&
           read_gap_text(x, "input_suffix", &gap.suffix, err) && read_gap_text(x, "prompt", &gap.start, err) &&
           read_files(x, &gap.files, err) && prompts_start(x, 1, &j->prompts, err) &&
           prompt_adopt(hearth_infill_prompt(x->service->model, &gap, err), j->prompts.items, err) && job_run(j, err);
}
