#include "server/api/conversation.h"

#include "base/log.h"
#include "server/api/fields.h"
#include "server/api/prompt_images.h"
#include "text/json.h"

#include <string.h>

static bool add_flat_tool(conversation *c, const json_t *tool, const char *schema_field, error *err)
{
    json_t *name, *description = NULL, *schema = NULL;
    if (!field_required(tool, "name", JSON_STRING, &name, err) ||
        !field_of_type(tool, "description", JSON_STRING, &description, err) ||
        !field_of_type(tool, schema_field, JSON_OBJECT, &schema, err))
        return false;
    json_t *wrapped = json_pack("{ss s{sO so so}}", "type", "function", "function", "name", name, "description",
                                description ? json_incref(description) : json_string(""), "parameters",
                                schema ? json_incref(schema) : json_pack("{ss s{}}", "type", "object", "properties"));
    return !json_array_append_new(c->tools, wrapped) || FAIL_NO_MEMORY(err);
}

bool conversation_read_flat_tools(conversation *c, const json_t *list, const char *function_type,
                                  const char *schema_field, error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *tool = json_array_get(list, i);
        const char *type = function_type;
        if (!field_text(tool, "type", &type, err) ||
            (!strcmp(type, function_type) && !add_flat_tool(c, tool, schema_field, err)))
            return field_within_item("tools", i, err);
    }
    size_t left_out = json_array_size(list) - json_array_size(c->tools);
    if (left_out)
        log_line(LOG_INFO, "the model is not shown %zu of a request's tools, which are not functions", left_out);
    return true;
}

/* The server's variables, under the request's. */
static bool keep_variables(exchange *x, const conversation *c, const char **text, error *err)
{
    json_t *own = NULL;
    if (!field_of_type(c->fields, "chat_template_kwargs", JSON_OBJECT, &own, err))
        return false;
    const json_t *preserves = field_get(own, "preserve_reasoning");
    json_t *all = json_parse(*text, strlen(*text), NULL);
    bool ok = all && (!c->effort || variables_set_effort(all, c->effort)) &&
              (!c->thinks || !json_object_set(all, "enable_thinking", c->thinks)) &&
              (!json_is_boolean(preserves) || variables_set_preserving(all, json_is_true(preserves))) &&
              (!own || !json_object_update(all, own));
    ok = ok ? value_keep(all, &x->memory, text, err) : FAIL_NO_MEMORY(err);
    json_decref(all);
    return ok;
}

static bool has_tool(const json_t *tools, const char *name)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (value_is_text(field_get(field_get(json_array_get(tools, i), "function"), "name"), name))
            return true;
    return false;
}

bool conversation_allow_tools(conversation *c, const json_t *given, json_t *(*name_of)(const json_t *item), error *err)
{
    json_t *list;
    if (!field_choice(given, "mode", "auto|required", &c->tool_choice, err) ||
        !field_required(given, "tools", JSON_ARRAY, &list, err))
        return field_within("tool_choice", err);
    json_t *allowed = json_object(), *kept = json_array();
    bool ok = allowed && kept;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        json_t *name = name_of(json_array_get(list, i));
        ok = !json_is_string(name) || !json_object_set_nocheck(allowed, json_string_value(name), json_true());
        json_decref(name);
    }
    for (size_t i = 0; ok && i < json_array_size(c->tools); i++) {
        json_t *tool = json_array_get(c->tools, i);
        if (json_object_get(allowed, json_string_value(field_get(field_get(tool, "function"), "name"))))
            ok = !json_array_append(kept, tool);
    }
    json_decref(allowed);
    json_decref(c->tools);
    c->tools = kept;
    return ok || FAIL_NO_MEMORY(err);
}

static bool check_tool_choice(const conversation *c, error *err)
{
    if (!c->tool_name && strcmp(c->tool_choice, "required") != 0)
        return true;
    if (c->tool_name && !has_tool(c->tools, c->tool_name))
        return FAIL(err, HEARTH_INVALID, "'tool_choice' names '%.100s', which is not a function in 'tools'",
                    c->tool_name);
    if (!json_array_size(c->tools))
        return FAIL(err, HEARTH_INVALID, "'tool_choice' asks for a call, but 'tools' has no function");
    return !c->generation->settings.grammar ||
           FAIL(err, HEARTH_INVALID, "'tool_choice' cannot ask for a call beside a 'grammar'");
}

static const json_t *last_message(const conversation *c)
{
    return json_array_get(c->messages, json_array_size(c->messages) - 1);
}

static bool read_prefill(const conversation *c, hearth_chat *chat, error *err)
{
    const json_t *last = last_message(c);
    bool opens = true, continues = false;
    if (!field_bool(c->fields, "add_generation_prompt", &opens, err) ||
        !field_bool(c->fields, "continue_final_message", &continues, err))
        return false;
    bool can = value_is_text(field_get(last, "role"), "assistant") && !json_array_size(field_get(last, "tool_calls"));
    bool is_usual = opens && !c->generation->settings.no_prefill && json_array_size(c->messages) > 1;
    chat->prefill = can && (continues || is_usual);
    chat->no_generation_prompt = !opens && !chat->prefill;
    return can || !continues ||
           FAIL(err, HEARTH_INVALID, "'continue_final_message' needs a last message of the assistant, without calls");
}

static bool keep_echo(exchange *x, const json_t *value, hearth_part_kind kind, hearth_part *out, error *err)
{
    bytes text = {0};
    bytes_append(&text, json_string_value(value), json_string_length(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *part = field_get(json_array_get(value, i), "text");
        bytes_append_text(&text, i ? "\n" : "");
        bytes_append(&text, json_string_value(part), json_string_length(part));
    }
    *out = (hearth_part){kind, .length = text.length};
    return text_keep(&text, &x->memory, &out->text, err);
}

static bool keep_echoes(exchange *x, const json_t *message, prompt *out, error *err)
{
    return keep_echo(x, field_get(message, "reasoning_content"), HEARTH_PART_REASONING, &out->echoes[0], err) &&
           keep_echo(x, field_get(message, "content"), HEARTH_PART_TEXT, &out->echoes[1], err);
}

static bool render(exchange *x, const conversation *c, prompt *out, error *err)
{
    const generation *g = c->generation;
    hearth_chat chat = reply_defaults_chat(&g->settings);
    if (!check_tool_choice(c, err) || !read_prefill(c, &chat, err) || !keep_variables(x, c, &chat.variables, err) ||
        (chat.prefill && g->echo && !keep_echoes(x, last_message(c), out, err)) ||
        !prompt_take_images(x, c->messages, out, err))
        return false;
    bytes messages = {0}, tools = {0};
    json_write(&messages, c->messages);
    if (json_array_size(c->tools))
        json_write(&tools, c->tools);
    chat.messages = messages.data;
    chat.images = prompt_images(out);
    chat.image_count = prompt_image_count(out);
    chat.tools = tools.data;
    chat.tool_choice = c->tool_choice;
    chat.tool_name = c->tool_name;
    chat.single_call = !c->parallel_calls;
    chat.reasoning_in_text |= g->stream && !strcmp(g->settings.reasoning_format, "deepseek-legacy");
    bool ok = (!(messages.failed || tools.failed) || FAIL_NO_MEMORY(err)) &&
              prompt_adopt(hearth_chat_prompt(x->service->model, &chat, err), out, err);
    bytes_free(&messages);
    bytes_free(&tools);
    return ok;
}

static bool read_shared(exchange *x, conversation *c, error *err)
{
    json_t *extra = NULL;
    if (!field_of_type(x->request, "extra_params", JSON_OBJECT, &extra, err))
        return false;
    if (!c->fields || !c->messages || !c->tools || (extra && json_object_update(c->fields, extra)))
        return FAIL_NO_MEMORY(err);
    return generation_read(x, c->fields, c->generation, err) &&
           field_bool(c->fields, "parallel_tool_calls", &c->parallel_calls, err) &&
           field_text(c->fields, "reasoning_effort", &c->effort, err);
}

bool conversation_prepare(job *j, conversation_reader *read, bool generates, error *err)
{
    exchange *x = j->exchange;
    conversation c = {
        .fields = json_shallow_copy(x->request),
        .generation = &j->generation,
        .messages = json_array(),
        .tools = json_array(),
        .tool_choice = "auto",
        .parallel_calls = true,
    };
    bool ok = read_shared(x, &c, err) && read(x, &c, err) && (!generates || prompt_check_size(x, c.messages, err)) &&
              prompts_start(x, 1, &j->prompts, err) && render(x, &c, j->prompts.items, err);
    j->parses = !j->generation.settings.no_parsing;
    j->context = c.context;
    json_decref(c.fields);
    json_decref(c.messages);
    json_decref(c.tools);
    return ok;
}

bool conversation_count(exchange *x, conversation_reader *read, const char *head, error *err)
{
    job *j = job_create(x, NULL, err);
    if (!j || !conversation_prepare(j, read, false, err))
        return false;
    bytes_format(&x->reply, "{%s\"input_tokens\":%zu}", head, prompt_count(j->prompts.items));
    return true;
}
