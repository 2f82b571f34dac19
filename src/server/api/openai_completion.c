/* OpenAI's text completions. */
#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/api/routes.h"
#include "text/json.h"

static void write_text(job *j, choice *c, const block *b, const hearth_part *part, bytes *out)
{
    (void)b;
    openai_open_chunk(j, c, out);
    bytes_append_text(out, "\"text\":");
    json_write_string(out, part->text, part->length);
    openai_close_chunk(j, c, out);
}

static void write_content(job *j, choice *c, bytes *out)
{
    (void)j;
    bytes_append_text(out, "\"text\":");
    choice_write_joined(c, HEARTH_PART_TEXT, out);
}

static bool read_gap(exchange *x, const char *suffix, prompt_list *out, error *err)
{
    hearth_infill gap = {sizeof gap, .prefix = "", .suffix = suffix};
    bool ok = field_text(x->request, "prompt", &gap.prefix, err) && prompts_start(x, 1, out, err);
    return ok && (prompt_adopt(hearth_infill_prompt(x->service->model, &gap, err), out->items, err) ||
                  field_within("suffix", err));
}

/* The prompt as the model sees it, but for a begin token. */
static bool set_echo(exchange *x, prompt *p, error *err)
{
    const service *s = x->service;
    size_t skipped = 0;
    if (prompt_tokens(p)[0] == s->info->begin_token && s->info->adds_begin)
        hearth_piece(s->model, s->info->begin_token, &skipped);
    bytes text = {0};
    prompt_spell(s->model, p, &text);
    size_t length = text.length;
    const char *kept;
    if (!text_keep(&text, &x->memory, &kept, err))
        return false;
    p->echoes[0] = (hearth_part){HEARTH_PART_TEXT, kept + skipped, length - skipped};
    return true;
}

static bool read_prompts(exchange *x, job *j, error *err)
{
    const generation *g = &j->generation;
    const char *suffix = "";
    int best_of = 1;
    if (!field_text(x->request, "suffix", &suffix, err) || !field_int(x->request, "best_of", 1, &best_of, err))
        return false;
    if (best_of > g->choices)
        return FAIL(err, HEARTH_UNSUPPORTED, "'best_of' is not supported above 'n'");
    if (g->echo && (g->chances || *suffix))
        return FAIL(err, HEARTH_UNSUPPORTED, "'echo' is not supported with '%s'", *suffix ? "suffix" : "logprobs");
    bool ok =
        *suffix ? read_gap(x, suffix, &j->prompts, err) : prompts_read(x, "prompt", MOST_CHOICES, &j->prompts, err);
    for (int i = 0; ok && g->echo && i < j->prompts.count; i++)
        ok = set_echo(x, &j->prompts.items[i], err);
    return ok;
}

bool route_openai_completion(exchange *x, error *err)
{
    static const dialect completions = {openai_write_whole, .progress = openai_write_progress, .block_text = write_text,
                                        .finish = openai_write_finish, .ending = openai_write_ending};
    openai_reply reply = {.write_content = write_content, .nothing = "\"text\":\"\"", .is_text = true};
    job *j = job_create(x, &completions, err);
    return j && generation_read(x, x->request, &j->generation, err) &&
           generation_compile_schema(x, &j->generation, err) && read_prompts(x, j, err) &&
           openai_start(j, "cmpl", "text_completion", reply, err) && job_run(j, err);
}
