/* Reads a request of Anthropic's Messages API. */
#include "server/api/fields.h"
#include "server/api/history.h"
#include "server/api/routes.h"

#include <string.h>

static bool read_content(history *h, const char *role, const json_t *content, error *err);

static bool read_text(history *h, const char *role, const json_t *piece, error *err)
{
    static const char billing[] = "x-anthropic-billing-header:";
    json_t *text;
    if (!field_required(piece, "text", JSON_STRING, &text, err))
        return false;
    /* Claude Code starts with a line that changes with each request, which would spoil the whole cache. */
    if (strcmp(role, "system") != 0 || strncmp(json_string_value(text), billing, strlen(billing)) != 0)
        history_add_text(h, role, text);
    return true;
}

static bool read_image(history *h, const char *role, const json_t *piece, error *err)
{
    json_t *source, *data;
    if (!field_required(piece, "source", JSON_OBJECT, &source, err))
        return false;
    const char *type = "base64";
    if (!field_choice(source, "type", "base64|url", &type, err))
        return field_within("source", err);
    bool is_url = !strcmp(type, "url");
    if (!field_required(source, is_url ? "url" : "data", JSON_STRING, &data, err))
        return field_within("source", err);
    history_add_image(h, role, data, is_url);
    return true;
}

static bool read_call(history *h, const json_t *piece, error *err)
{
    json_t *id, *name, *input;
    if (!field_required(piece, "id", JSON_STRING, &id, err) || !field_required(piece, "name", JSON_STRING, &name, err))
        return false;
    input = field_get(piece, "input");
    history_add_call(h, id, name, input ? input : json_null());
    return true;
}

static bool read_result(history *h, const json_t *piece, error *err)
{
    json_t *id, *content = field_get(piece, "content");
    if (!field_required(piece, "tool_use_id", JSON_STRING, &id, err))
        return false;
    history_start_result(h, id);
    return !content || read_content(h, "tool", content, err) || field_within("content", err);
}

static bool read_block(history *h, const char *role, const json_t *piece, error *err)
{
    json_t *type, *thought;
    if (!field_required(piece, "type", JSON_STRING, &type, err))
        return false;
    bool is_reply = !strcmp(role, "assistant");
    if (value_is_text(type, "text"))
        return read_text(h, role, piece, err);
    if (value_is_text(type, "image"))
        return read_image(h, role, piece, err);
    if (value_is_text(type, "tool_result") && !strcmp(role, "user"))
        return read_result(h, piece, err);
    if (value_is_text(type, "tool_use") && is_reply)
        return read_call(h, piece, err);
    if (value_is_text(type, "redacted_thinking") && is_reply) /* only its maker can read it */
        return true;
    if (!value_is_text(type, "thinking") || !is_reply)
        return FAIL(err, HEARTH_UNSUPPORTED, "a block of type '%.40s' is not supported for the role %s",
                    json_string_value(type), role);
    if (!field_required(piece, "thinking", JSON_STRING, &thought, err))
        return false;
    history_add_reasoning(h, thought);
    return true;
}

static bool read_content(history *h, const char *role, const json_t *content, error *err)
{
    if (!json_is_string(content) && !json_is_array(content))
        return FAIL(err, HEARTH_INVALID, "must be a string or an array of blocks");
    if (!json_array_size(content))
        history_add_text(h, role, content);
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!read_block(h, role, json_array_get(content, i), err))
            return false;
    return true;
}

/* Messages of one role in a row are one turn, as the API has it. */
static bool read_history(history *h, const json_t *fields, error *err)
{
    const json_t *system = field_get(fields, "system"), *messages = field_get(fields, "messages");
    bool has_system = system && !value_is_text(system, "") && !(json_is_array(system) && !json_array_size(system));
    if (has_system && !read_content(h, "system", system, err))
        return field_within("system", err);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const char *role = NULL;
        bool ok = field_choice(message, "role", "user|assistant|system", &role, err) &&
                  (role || FAIL(err, HEARTH_INVALID, "'role' is required")) &&
                  (read_content(h, role, field_get(message, "content"), err) || field_within("content", err));
        if (!ok)
            return field_within_item("messages", i, err);
    }
    return (json_array_size(messages) && h->role) ||
           FAIL(err, HEARTH_INVALID, "'messages' must be an array of at least one message");
}

static bool read_tool_choice(conversation *c, error *err)
{
    json_t *given = NULL, *name;
    const char *type = "auto";
    bool is_single = !c->parallel_calls;
    if (!field_of_type(c->fields, "tool_choice", JSON_OBJECT, &given, err))
        return false;
    if (!field_choice(given, "type", "auto|any|tool|none", &type, err) ||
        !field_bool(given, "disable_parallel_tool_use", &is_single, err))
        return field_within("tool_choice", err);
    c->parallel_calls = !is_single;
    if (strcmp(type, "tool") != 0) {
        c->tool_choice = strcmp(type, "any") ? type : "required";
        return true;
    }
    return (field_required(given, "name", JSON_STRING, &name, err) && field_text(given, "name", &c->tool_name, err)) ||
           field_within("tool_choice", err);
}

/* The API counts "between_tools" as thinking that is turned off. */
static bool read_thinking(conversation *c, error *err)
{
    json_t *given = NULL;
    const char *type = NULL;
    if (!field_of_type(c->fields, "thinking", JSON_OBJECT, &given, err))
        return false;
    if (!field_choice(given, "type", "enabled|disabled|adaptive|between_tools", &type, err) ||
        !field_int(given, "budget_tokens", 0, &c->generation->settings.reasoning_budget, err))
        return field_within("thinking", err);
    if (type && strcmp(type, "adaptive") != 0)
        c->thinks = json_boolean(!strcmp(type, "enabled"));
    return true;
}

static bool read_output(exchange *x, conversation *c, error *err)
{
    generation *g = c->generation;
    json_t *config = NULL;
    server_texts stops = {0};
    bool ok = field_texts(c->fields, "stop_sequences", MOST_STOPS, &x->memory, &stops, err) &&
              generation_read_format(x, c->fields, "output_format", g, err) &&
              field_of_type(c->fields, "output_config", JSON_OBJECT, &config, err) &&
              ((field_text(config, "effort", &c->effort, err) && generation_read_format(x, config, "format", g, err)) ||
               field_within("output_config", err));
    g->settings.stops = stops.count ? stops : g->settings.stops;
    g->choices = 1;
    g->chances = false;
    g->top_chances = 0;
    return ok;
}

bool messages_read(exchange *x, conversation *c, error *err)
{
    history h = {.messages = c->messages};
    json_t *tools = NULL;
    bool ok = read_history(&h, c->fields, err);
    return history_finish(&h, err) && ok && field_refuse(c->fields, "mcp_servers", err) &&
           field_of_type(c->fields, "tools", JSON_ARRAY, &tools, err) &&
           conversation_read_flat_tools(c, tools, "custom", "input_schema", err) && read_tool_choice(c, err) &&
           read_thinking(c, err) && read_output(x, c, err);
}
