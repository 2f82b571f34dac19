#include "server/api/prompt.h"

#include "base/common.h"
#include "server/api/errors.h"
#include "server/api/fields.h"
#include "text/json.h"

#include <string.h>

void prompt_free(prompt *p)
{
    bytes_free(&p->tokens);
    bytes_free(&p->text);
}

void prompt_spell(const hearth_model *model, const prompt *p, bytes *out)
{
    bytes_append_text(out, "");
    for (size_t i = 0; i < prompt_count(p); i++) {
        size_t length = 0;
        const char *piece = hearth_piece(model, prompt_tokens(p)[i], &length);
        bytes_append(out, piece, length);
    }
}

static bool append_text(const service *s, const char *text, size_t length, unsigned flags, prompt *out, error *err)
{
    size_t count;
    int32_t *tokens = hearth_tokenize(s->model, text, length, flags, &count, err);
    if (!tokens)
        return false;
    /* A front end that writes the begin token itself must not end up with two. */
    bool repeats_begin = flags & HEARTH_ADD_SPECIAL && s->info->adds_begin && count > 1 && tokens[0] == tokens[1];
    bytes_append(&out->tokens, tokens + repeats_begin, (count - repeats_begin) * sizeof *tokens);
    hearth_free(tokens);
    return true;
}

bool prompt_from_field(const exchange *x, const char *name, unsigned flags, prompt *out, error *err)
{
    const service *s = x->service;
    const json_t *value = field_get(x->request, name);
    if (!value)
        return FAIL(err, HEARTH_INVALID, "'%s' is required", name);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++, flags &= ~(unsigned)HEARTH_ADD_SPECIAL) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        double id = json_number_value(item);
        if (json_is_string(item)) {
            if (!append_text(s, json_string_value(item), json_string_length(item), flags, out, err))
                return false;
        } else if (item == value || !value_is_whole(item)) {
            return FAIL(err, HEARTH_INVALID, "'%s' must be a string, or an array of strings and token ids", name);
        } else if (id < 0 || id >= s->info->vocabulary) {
            return FAIL(err, HEARTH_INVALID, "'%s' has token %g, outside the vocabulary of %d", name, id,
                        s->info->vocabulary);
        } else {
            bytes_append(&out->tokens, &(int32_t){(int32_t)id}, sizeof(int32_t));
        }
    }
    return !out->tokens.failed || FAIL_NO_MEMORY(err);
}

/* The bytes up to the last tag that may close a reply's reasoning, which templates drop. */
static size_t reasoning_bytes(const char *reply)
{
    static const char *const closers[] = {"think>", "THINK]", "|>"};
    const char *rest = reply;
    for (size_t i = 0; i < COUNT_OF(closers); i++)
        for (const char *found; (found = strstr(rest, closers[i]));)
            rest = found + strlen(closers[i]);
    return (size_t)(rest - reply);
}

/* Adds the tokens of a string, or of the ids, strings, parts and messages in an array, until `total` passes `enough`.
 */
static void count_tokens(const service *s, const json_t *value, bool is_reply, size_t enough, size_t *total)
{
    enum { PIECE_BYTES = 64 << 10 };
    const char *text = json_string_value(value);
    size_t length = json_string_length(value);
    *total += json_is_number(value);
    for (size_t at = text && is_reply ? reasoning_bytes(text) : 0; at < length && *total <= enough; at += PIECE_BYTES) {
        size_t count;
        int32_t *tokens =
            hearth_tokenize(s->model, text + at, MIN(PIECE_BYTES, length - at), HEARTH_PARSE_SPECIAL, &count, NULL);
        *total += tokens ? count : 0;
        hearth_free(tokens);
    }
    for (size_t i = 0; i < json_array_size(value) && *total <= enough; i++)
        count_tokens(s, json_array_get(value, i), is_reply, enough, total);
    if (json_is_object(value)) {
        is_reply |= value_is_text(field_get(value, "role"), "assistant");
        count_tokens(s, field_get(value, "content"), is_reply, enough, total);
        count_tokens(s, field_get(value, "text"), is_reply, enough, total);
    }
}

bool prompt_check_size(exchange *x, const char *name, error *err)
{
    enum { QUICK_BYTES = 1 << 20, USUAL_TOKEN_BYTES = 4 };
    size_t enough = 2 * (size_t)x->service->info->context, total = 0;
    if (x->request_bytes > QUICK_BYTES + USUAL_TOKEN_BYTES * enough)
        count_tokens(x->service, field_get(x->request, name), false, enough, &total);
    return total <= enough || refuse_length(x, total, false, err);
}

static bool check_content(const json_t *content, error *err)
{
    if (content && !json_is_string(content) && !json_is_array(content))
        return FAIL(err, HEARTH_INVALID, "'content' must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *type = field_get(part, "type");
        if (json_is_string(type) && !value_is_text(type, "text"))
            return FAIL(err, HEARTH_UNSUPPORTED, "'content' of type '%.40s' is not supported", json_string_value(type));
        if (!json_is_string(field_get(part, "text")))
            return FAIL(err, HEARTH_INVALID, "each part of 'content' must be an object with a string 'text'");
    }
    return true;
}

static bool check_message(const json_t *message, error *err)
{
    json_t *unused;
    const json_t *role = field_get(message, "role"), *content = field_get(message, "content");
    if (!json_is_string(role))
        return FAIL(err, HEARTH_INVALID, "a message must be an object with a string 'role'");
    if (!content && !value_is_text(role, "assistant"))
        return FAIL(err, HEARTH_INVALID, "'content' is required");
    return check_content(content, err) && field_of_type(message, "tool_calls", JSON_ARRAY, &unused, err) &&
           field_of_type(message, "reasoning_content", JSON_STRING, &unused, err);
}

static bool check_messages(const json_t *messages, error *err)
{
    if (!json_array_size(messages))
        return FAIL(err, HEARTH_INVALID, "'messages' must be an array of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!check_message(json_array_get(messages, i), err)) {
            error_prefix(err, "'messages'[%zu]", i);
            return false;
        }
    }
    return true;
}

/* The server's variables, under the request's. */
static bool write_variables(const exchange *x, bytes *out, error *err)
{
    json_t *own = NULL, *effort = NULL;
    if (!field_of_type(x->request, "chat_template_kwargs", JSON_OBJECT, &own, err) ||
        !field_of_type(x->request, "reasoning_effort", JSON_STRING, &effort, err))
        return false;
    const char *defaults = x->service->options.reply.template_variables;
    json_t *all = json_parse(defaults, strlen(defaults), NULL);
    bool failed = !all;
    if (value_is_text(effort, "none"))
        failed |= json_object_set_new(all, "enable_thinking", json_false()) != 0;
    else if (effort)
        failed |= json_object_set(all, "reasoning_effort", effort) != 0;
    failed |= own && json_object_update(all, own);
    json_write(out, all);
    json_decref(all);
    return !failed || FAIL_NO_MEMORY(err);
}

static hearth_prompt *render(const exchange *x, const json_t *messages, size_t count, bool opens_reply, error *err)
{
    bytes history = {0}, tools = {0}, variables = {0};
    for (size_t i = 0; i < count; i++) {
        bytes_append_text(&history, i ? "," : "[");
        json_write(&history, json_array_get(messages, i));
    }
    bytes_append_text(&history, "]");
    json_t *tool_list = NULL;
    bool ok = field_of_type(x->request, "tools", JSON_ARRAY, &tool_list, err) && write_variables(x, &variables, err);
    if (json_array_size(tool_list))
        json_write(&tools, tool_list);
    ok = ok && (!(history.failed || tools.failed || variables.failed) || FAIL_NO_MEMORY(err));
    hearth_chat chat = {sizeof chat, history.data, tools.data, variables.data, .no_generation_prompt = !opens_reply};
    hearth_prompt *rendered = ok ? hearth_chat_prompt(x->service->model, &chat, err) : NULL;
    bytes_free(&history);
    bytes_free(&tools);
    bytes_free(&variables);
    return rendered;
}

static bool is_prefill(const exchange *x, const json_t *messages)
{
    size_t count = json_array_size(messages);
    const json_t *last = json_array_get(messages, count - 1);
    return !x->service->options.reply.no_prefill && count > 1 && value_is_text(field_get(last, "role"), "assistant") &&
           !json_array_size(field_get(last, "tool_calls"));
}

/* The whole text is tokenized again, since a token may span the seam. */
static bool append_prefill(const service *s, const json_t *content, prompt *out, error *err)
{
    bytes_append(&out->text, json_string_value(content), json_string_length(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *text = field_get(json_array_get(content, i), "text");
        bytes_append(&out->text, json_string_value(text), json_string_length(text));
    }
    if (out->text.failed)
        return FAIL_NO_MEMORY(err);
    return append_text(s, out->text.data, out->text.length, HEARTH_ADD_SPECIAL | HEARTH_PARSE_SPECIAL, out, err);
}

bool prompt_from_messages(const exchange *x, prompt *out, error *err)
{
    const json_t *messages = field_get(x->request, "messages");
    bool opens_reply = true;
    if (!check_messages(messages, err) || !field_bool(x->request, "add_generation_prompt", &opens_reply, err))
        return false;
    bool prefills = opens_reply && is_prefill(x, messages);
    size_t count = json_array_size(messages) - prefills;
    hearth_prompt *rendered = render(x, messages, count, opens_reply, err);
    if (!rendered)
        return false;
    bytes_append(&out->text, rendered->text, rendered->length);
    if (!prefills)
        bytes_append(&out->tokens, rendered->tokens, rendered->token_count * sizeof(int32_t));
    hearth_free(rendered);
    if (prefills && !append_prefill(x->service, field_get(json_array_get(messages, count), "content"), out, err))
        return false;
    return !(out->text.failed || out->tokens.failed) || FAIL_NO_MEMORY(err);
}
