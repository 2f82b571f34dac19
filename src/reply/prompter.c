#include "reply/prompter.h"

#include "base/common.h"
#include "base/log.h"
#include "grammar/schema.h"
#include "reply/chat_request.h"
#include "reply/history.h"
#include "reply/opening.h"
#include "reply/shield.h"
#include "text/chat_messages.h"
#include "text/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct prompter {
    const tokenizer *words;
    token_memo *memo;
    chat_template *template;
    reply_style styles[2]; /* for requests without tools, and with */
    bool *is_markup;       /* for each token: the template or the reply's format spells it out */
};

/* Appends the format's texts, which hold all of its special tokens. */
static void write_markup(bytes *out, const reasoning_format *reasoning, const call_format *calls)
{
    bytes_format(out, "%s %s %s ", reasoning->start, reasoning->end, reasoning->filler ? reasoning->filler : "");
    if (!calls)
        return;
    bytes_format(out, "%s %s %s %s ", calls->open, calls->head, calls->tail, calls->close);
    if (calls->notation == NOTATION_TAGS)
        bytes_format(out, "%s %s %s ", calls->key, calls->value_end, calls->last_tag);
    bytes_append_text(out, calls->notation == NOTATION_GEMMA ? GEMMA_QUOTE : "");
}

/* The special token at or after `*at`, which moves past its first byte; or -1. */
static int32_t next_special(const prompter *p, const bytes *text, size_t *at)
{
    int32_t token = tokenizer_find_special(p->words, (key_text){text->data, text->length}, at, 0);
    ++*at;
    return token;
}

static bool learn_template(prompter *p, error *err)
{
    bytes seen = {0};
    bool ok = true;
    for (int with_tools = 0; ok && with_tools < 2; with_tools++) {
        reply_style *style = &p->styles[with_tools];
        ok = reply_style_probe(style, p->template, with_tools, &seen, err);
        write_markup(&seen, style->reasoning, style->calls);
    }
    bytes_format(&seen, "%s %s", RESULT_START RESULT_END, chat_template_text(p->template));
    p->is_markup = calloc((size_t)tokenizer_describe(p->words).size + 1, sizeof *p->is_markup);
    ok = ok && ((p->is_markup && !seen.failed) || FAIL_NO_MEMORY(err));
    size_t at = 0;
    for (int32_t token; ok && (token = next_special(p, &seen, &at)) >= 0;) {
        /* Some vocabularies list runs of white space, signs and plain words among their special tokens. */
        key_text piece = tokenizer_piece(p->words, token);
        p->is_markup[token] = piece.length > 2 && !is_space(*piece.data) && !isalnum((uint8_t)*piece.data);
    }
    bytes_free(&seen);
    return ok;
}

prompter *prompter_open(const source *file, const char *override, const tokenizer *words, error *err)
{
    prompter *p = calloc(1, sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    p->words = words;
    p->memo = token_memo_open(err);
    p->template = p->memo ? chat_template_open(file, override, err) : NULL;
    if (p->template && learn_template(p, err))
        return p;
    prompter_close(p);
    return NULL;
}

void prompter_close(prompter *p)
{
    if (!p)
        return;
    chat_template_close(p->template);
    token_memo_close(p->memo);
    free(p->is_markup);
    free(p);
}

const char *prompter_template_text(const prompter *p)
{
    return chat_template_text(p->template);
}

static bool render_in_style(const prompter *p, const reply_style *style, const json_t *variables, bytes *out,
                            error *err)
{
    json_t *adapted = history_adapt(style, variables);
    bool ok = adapted ? chat_template_render(p->template, adapted, out, err) : FAIL_NO_MEMORY(err);
    json_decref(adapted);
    return ok;
}

/* A template that chokes on a tool's schema would refuse every turn, so then the system message lists the tools. */
static bool render(const prompter *p, const reply_style *style, const json_t *variables, bytes *out, error *err)
{
    error first;
    if (render_in_style(p, style, variables, out, &first))
        return true;
    reply_style without_list = *style;
    without_list.shows_tools = false;
    if (first.status == HEARTH_NO_MEMORY || !style->shows_tools ||
        !render_in_style(p, &without_list, variables, out, NULL))
        return FAIL(err, first.status, "%s", first.message);
    log_line(LOG_INFO, "the system message lists the tools, since the template refused them: %s", first.message);
    return true;
}

/* Appends the tokens of the text from `start` to `end`. Changes the plain places within it. */
static bool tokenize_stretch(const prompter *p, const bytes *text, size_t start, size_t end, size_t **plain_at,
                             const size_t *plain_end, bytes *out, error *err)
{
    encode_options options = {.parse_special = true, .memo = p->memo, .plain_at = *plain_at};
    for (; *plain_at != plain_end && **plain_at <= end; options.plain_count++)
        *(*plain_at)++ -= start;
    int32_t *tokens;
    size_t count;
    if (!tokenizer_encode(p->words, (key_text){text->data + start, end - start}, options, &tokens, &count, err))
        return false;
    tokenizer_info info = tokenizer_describe(p->words);
    if (!start && info.adds_begin && (!count || tokens[0] != info.begin))
        bytes_append(out, &info.begin, sizeof info.begin);
    bytes_append(out, tokens, count * sizeof *tokens);
    free(tokens);
    return true;
}

static bool tokenize(const prompter *p, const image_marks *images, const bytes *text, bytes *plain_places, bytes *out,
                     error *err)
{
    bytes_append_text(plain_places, "");
    if (text->failed || plain_places->failed)
        return FAIL_NO_MEMORY(err);
    size_t *plain_at = (size_t *)(void *)plain_places->data;
    const size_t *plain_end = plain_at + plain_places->length / sizeof *plain_at;
    for (size_t start = 0;;) {
        image_place place = image_marks_find(images, text, start);
        if (!tokenize_stretch(p, text, start, place.start, &plain_at, plain_end, out, err))
            return false;
        if (!place.image)
            return true;
        bytes_append(out, place.image->tokens, place.image->token_count * sizeof *place.image->tokens);
        start = place.end;
    }
}

/* The tokens come from a second text, with the frames of the images. If a tool's text spells out special tokens, that
 * is a second rendering, which marks them. */
static bool write_prompt(const prompter *p, const reply_style *style, const chat_request *r, prompt_draft *d,
                         error *err)
{
    if (!render(p, style, r->variables, &d->text, err))
        return false;
    shield guard = {p->words, p->is_markup};
    shield_choose_mark(&guard, &d->text);
    json_t *marked = shield_request(&guard, r->variables);
    bytes second = {0}, plain_places = {0};
    bool ok = marked || FAIL_NO_MEMORY(err), is_marked = ok && marked != r->variables;
    if (is_marked)
        ok = render(p, style, marked, &second, err);
    else
        bytes_append(&second, d->text.data, d->text.length);
    ok = ok && (!second.failed || FAIL_NO_MEMORY(err)) && image_marks_frame(&r->images, &second, err);
    if (ok && is_marked)
        shield_remove_marks(&guard, &second, &plain_places);
    if (ok)
        opening_write(&second, style, r, &d->setup);
    opening_write(&d->text, style, r, &d->setup);
    image_marks_publish(&r->images, &d->text);
    ok = ok && tokenize(p, &r->images, &second, &plain_places, &d->tokens, err);
    json_decref(marked);
    bytes_free(&second);
    bytes_free(&plain_places);
    return ok;
}

static void list_spelt_tokens(const prompter *p, prompt_draft *d)
{
    bytes markup = {0};
    write_markup(&markup, d->setup.reasoning, d->setup.calls);
    size_t at = 0;
    for (int32_t token; (token = next_special(p, &markup, &at)) >= 0;)
        if (tokenizer_is_control(p->words, token) && !tokenizer_ends_reply(p->words, token))
            bytes_append(&d->spelt_tokens, &token, sizeof token);
    d->spelt_tokens.failed |= markup.failed;
    bytes_free(&markup);
}

static void list_triggers(const call_format *format, json_t *tools, bytes *out)
{
    for (size_t i = 0; i < COUNT_OF(format->triggers) && format->triggers[i]; i++) {
        const char *name;
        json_t *unused;
        json_object_foreach(tools, name, unused)
        {
            pattern_write(out, format->triggers[i], name);
            bytes_append(out, "", 1);
            if (!strchr(format->triggers[i], MARK_NAME))
                break;
        }
    }
}

static void list_key_types(const call_format *format, json_t *tools, bytes *out)
{
    const char *name, *key;
    json_t *all = json_object(), *schema, *unused;
    json_object_foreach(tools, name, schema)
    {
        json_t *types = json_object();
        json_t *properties = format->notation == NOTATION_TAGS ? json_object_get(schema, "properties") : NULL;
        json_object_foreach(properties, key, unused)
        {
            out->failed |= json_object_set_new(types, key, json_integer(schema_property_types(schema, key))) != 0;
        }
        out->failed |= json_object_set_new(all, name, types) != 0;
    }
    json_write(out, all);
    json_decref(all);
}

static bool write_rules(const prompter *p, const reply_style *style, const chat_request *r, prompt_draft *d, error *err)
{
    if (r->schema && !r->demands.needs_call && d->setup.place == PLACE_IN_TEXT)
        return FAIL(err, HEARTH_INVALID, "a schema cannot apply to a reply whose text is prefilled");
    if (json_object_size(r->tools)) {
        d->setup.calls = style->calls;
        list_key_types(style->calls, r->tools, &d->tools);
        if (reply_grammar_is_lazy(&r->demands))
            list_triggers(style->calls, r->tools, &d->triggers);
    }
    list_spelt_tokens(p, d);
    if (r->schema) {
        d->setup.text_or_calls = true;
        d->setup.seams.after_end.most_bytes = SPACE_BYTES_LIMIT;
        d->setup.lead_bytes = d->setup.place == PLACE_IN_REASONING ? d->setup.lead_bytes : SPACE_BYTES_LIMIT;
    }
    return !(d->setup.calls || r->schema) || (d->grammar = reply_grammar_write(style, &d->setup, &r->demands, err));
}

hearth_prompt *prompter_write(const prompter *p, const hearth_chat *chat, error *err)
{
    chat_request request = {0};
    bool ok = chat_request_read(&request, chat, err);
    const reply_style *style = &p->styles[json_array_size(json_object_get(request.variables, "tools")) > 0];
    prompt_draft draft = {
        .setup = {style->reasoning, .seams = style->seams, .reasoning_in_text = chat->reasoning_in_text}};
    ok = ok && write_prompt(p, style, &request, &draft, err) && write_rules(p, style, &request, &draft, err);
    chat_request_free(&request);
    return prompt_block_finish(&draft, ok, err);
}
