#include "reply/chat_request.h"

#include "base/common.h"
#include "text/chat_messages.h"
#include "text/json.h"

#include <string.h>

static bool add_array(json_t *variables, const char *name, const char *text, error *err)
{
    json_t *array = json_parse_field(name, text, JSON_ARRAY, err);
    return array && (!json_object_set_new(variables, name, array) || FAIL_NO_MEMORY(err));
}

static bool read_variables(chat_request *r, const hearth_chat *chat, error *err)
{
    r->variables = json_parse_field("variables", chat->variables ? chat->variables : "{}", JSON_OBJECT, err);
    if (!r->variables)
        return false;
    if (json_object_set_new(r->variables, "add_generation_prompt", json_boolean(!chat->no_generation_prompt)))
        return FAIL_NO_MEMORY(err);
    return add_array(r->variables, "messages", chat->messages ? chat->messages : "null", err) &&
           image_marks_put(&r->images, chat, json_object_get(r->variables, "messages"), err) &&
           chat_check_messages(json_object_get(r->variables, "messages"), err) &&
           (!chat->tools || add_array(r->variables, "tools", chat->tools, err));
}

static void take_prefill(chat_request *r)
{
    json_t *messages = json_object_get(r->variables, "messages");
    size_t last = json_array_size(messages) - 1;
    json_t *message = json_array_get(messages, last);
    if (!last || chat_role_of(message) != ROLE_ASSISTANT || json_array_size(json_object_get(message, "tool_calls")))
        return;
    r->prefill = json_incref(message);
    json_array_remove(messages, last);
}

/* Arguments are an object, whatever the tool declares. */
static json_t *schema_of_arguments(json_t *parameters)
{
    json_t *schema = json_object_size(parameters) ? json_shallow_copy(parameters)
                                                  : json_pack("{s{}sb}", "properties", "additionalProperties", false);
    if (!json_object_set_new(schema, "type", json_string("object")))
        return schema;
    json_decref(schema);
    return NULL;
}

/* Whether the text could be what follows a tool's name in some format of calls. */
static bool is_like_markup(const char *text)
{
    text += strspn(text, " \t\r\n");
    return !*text || strchr("\"<>{([`", *text) || !strcmp(text, "json") || !strncmp(text, "json<", 5);
}

static bool check_names_differ(json_t *tools, error *err)
{
    const char *name;
    const json_t *unused;
    json_object_foreach(tools, name, unused)
    {
        for (int length = 1; name[length]; length++)
            if (!is_name_byte(name[length]) && is_like_markup(name + length) &&
                json_object_getn(tools, name, (size_t)length))
                return FAIL(err, HEARTH_INVALID, "a call to the tool \"%.*s\" could be taken for one to \"%.80s\"",
                            MIN(length, 80), name, name);
    }
    return true;
}

static bool list_tools(chat_request *r, const char *only, bool any, error *err)
{
    const json_t *tools = json_object_get(r->variables, "tools");
    r->demands.tools = r->tools = json_object();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = chat_function_of(json_array_get(tools, i));
        const char *name = json_string_value(json_object_get(function, "name"));
        if (!name || !*name || strlen(name) > WORD_BYTES_LIMIT)
            return FAIL(err, HEARTH_INVALID, "tools[%zu] must have a function \"name\" of 1 to %d bytes", i,
                        WORD_BYTES_LIMIT);
        if (any && (!only || !strcmp(name, only)) &&
            json_object_set_new(r->tools, name, schema_of_arguments(json_object_get(function, "parameters"))))
            return FAIL_NO_MEMORY(err);
    }
    return check_names_differ(r->tools, err);
}

static bool read_tool_choice(chat_request *r, const hearth_chat *chat, error *err)
{
    const char *choice = chat->tool_choice ? chat->tool_choice : "auto";
    bool is_none = !strcmp(choice, "none"), is_required = !strcmp(choice, "required");
    if (!is_none && !is_required && strcmp(choice, "auto") != 0)
        return FAIL(err, HEARTH_INVALID, "tool_choice must be \"auto\", \"none\" or \"required\", not \"%.40s\"",
                    choice);
    if (is_none && chat->tool_name)
        return FAIL(err, HEARTH_INVALID, "tool_choice is \"none\", yet names the tool \"%.80s\"", chat->tool_name);
    r->demands.needs_call = is_required || chat->tool_name;
    r->demands.single_call = chat->single_call || chat->tool_name;
    if (!list_tools(r, chat->tool_name, !is_none, err))
        return false;
    if (json_object_size(r->tools) || !r->demands.needs_call)
        return true;
    if (chat->tool_name)
        return FAIL(err, HEARTH_INVALID, "tool_choice names \"%.80s\", which is not among the tools", chat->tool_name);
    return FAIL(err, HEARTH_INVALID, "tool_choice is \"required\", but there are no tools");
}

static bool read_schema(chat_request *r, const char *text, error *err)
{
    r->demands.schema = r->schema = json_parse(text, strlen(text), err);
    if (!r->schema) {
        error_prefix(err, "schema");
        return false;
    }
    return json_is_object(r->schema) || json_is_true(r->schema) ||
           FAIL(err, HEARTH_INVALID, "schema must be a JSON object");
}

bool chat_request_read(chat_request *r, const hearth_chat *chat, error *err)
{
    if (!read_variables(r, chat, err))
        return false;
    if (chat->prefill && !chat->no_generation_prompt)
        take_prefill(r);
    const json_t *parts = json_object_get(r->prefill, "content");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (json_object_get(json_array_get(parts, i), CHAT_JOINS))
            return FAIL(err, HEARTH_UNSUPPORTED, "the start of a reply cannot hold an image");
    return read_tool_choice(r, chat, err) && (!chat->schema || read_schema(r, chat->schema, err));
}

void chat_request_free(chat_request *r)
{
    json_decref(r->variables);
    json_decref(r->prefill);
    json_decref(r->tools);
    json_decref(r->schema);
}
