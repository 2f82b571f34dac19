#include "text/chat_messages.h"

#include "text/json.h"

#include <string.h>

static bool check_content(const json_t *content, error *err)
{
    if (content && !json_is_null(content) && !json_is_string(content) && !json_is_array(content))
        return FAIL(err, HEARTH_INVALID, "\"content\" must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        const char *type = json_string_value(json_object_get(part, "type"));
        if (type && strcmp(type, "text") != 0)
            return FAIL(err, HEARTH_UNSUPPORTED, "content of type \"%s\" is not supported", type);
        if (!json_is_string(json_object_get(part, "text")))
            return FAIL(err, HEARTH_INVALID, "a part of \"content\" has no \"text\" string");
    }
    return true;
}

static bool check_message(const json_t *message, error *err)
{
    if (!json_is_string(json_object_get(message, "role")))
        return FAIL(err, HEARTH_INVALID, "a message must be an object with a \"role\" string");
    const json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_null(calls) && !json_is_array(calls))
        return FAIL(err, HEARTH_INVALID, "\"tool_calls\" must be an array");
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!json_is_string(json_object_get(chat_function_of(json_array_get(calls, i)), "name")))
            return FAIL(err, HEARTH_INVALID, "a tool call has no function \"name\"");
    return check_content(json_object_get(message, "content"), err);
}

bool chat_check_messages(const json_t *messages, error *err)
{
    if (!json_array_size(messages))
        return FAIL(err, HEARTH_INVALID, "\"messages\" must be an array of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!check_message(json_array_get(messages, i), err)) {
            error_prefix(err, "messages[%zu]", i);
            return false;
        }
    }
    return true;
}

chat_role chat_role_of(const json_t *message)
{
    static const char *const names[] = {"system", "user", "assistant", "tool"};
    const char *name = json_string_value(json_object_get(message, "role"));
    chat_role role = ROLE_SYSTEM;
    while (role < ROLE_OTHER && strcmp(name, names[role]) != 0)
        role++;
    return !strcmp(name, "developer") ? ROLE_SYSTEM : role;
}

void chat_append_content(bytes *out, const json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    bytes_append(out, json_string_value(content), json_string_length(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *text = json_object_get(part, "text");
        if (i && !json_object_get(part, CHAT_JOINS) && !json_object_get(json_array_get(content, i - 1), CHAT_JOINS))
            bytes_append_text(out, "\n");
        bytes_append(out, json_string_value(text), json_string_length(text));
    }
}

json_t *chat_function_of(json_t *call)
{
    json_t *function = json_object_get(call, "function");
    return function ? function : call;
}

static json_t *take_string(bytes *text)
{
    json_t *string = text->failed ? NULL : json_stringn_nocheck(text->data, text->length);
    bytes_free(text);
    return string;
}

static json_t *shape_content(const json_t *message, const chat_habits *habits)
{
    json_t *content = json_object_get(message, "content");
    content_form form = habits->content[chat_role_of(message)];
    if (json_array_size(content) ? form != CONTENT_STRING : json_string_length(content) && form != CONTENT_PARTS)
        return json_incref(content);
    bytes text = {0};
    chat_append_content(&text, message);
    if (!text.length && habits->null_beside_calls && json_object_get(message, "tool_calls")) {
        bytes_free(&text);
        return json_null();
    }
    json_t *string = take_string(&text);
    return form == CONTENT_PARTS ? json_pack("[{ssso}]", "type", "text", "text", string) : string;
}

json_t *chat_arguments_as_object(json_t *given)
{
    if (json_is_object(given))
        return json_incref(given);
    if (!given || json_is_null(given) || (json_is_string(given) && !json_string_length(given)))
        return json_object();
    bool failed = false;
    json_t *parsed = json_parse_if_valid(json_string_value(given), json_string_length(given), &failed);
    if (json_is_object(parsed) || failed)
        return parsed;
    json_decref(parsed);
    return json_pack("{sO}", "arguments", given);
}

static json_t *arguments_as_text(json_t *given)
{
    if (json_is_string(given))
        return json_incref(given);
    if (!given || json_is_null(given))
        return json_string("{}");
    bytes text = {0};
    json_write(&text, given);
    return take_string(&text);
}

/* Changes `calls`, which must share nothing with the request. */
static bool shape_calls(json_t *calls, const chat_habits *habits)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = chat_function_of(json_array_get(calls, i)), *given = json_object_get(function, "arguments");
        json_t *shaped = habits->arguments_as_text ? arguments_as_text(given) : chat_arguments_as_object(given);
        if (json_object_set_new(function, "arguments", shaped))
            return false;
    }
    return true;
}

/* These two change `message`, a shallow copy. */
static bool shape_reasoning(json_t *message, const chat_habits *habits)
{
    json_t *reasoning = json_object_get(message, "reasoning_content");
    if (!json_string_length(reasoning) || habits->reasoning == REASONING_CONTENT)
        return true;
    if (habits->reasoning == REASONING_THINKING_FIELD) {
        bool drops_text = habits->reasoning_or_text && json_object_get(message, "tool_calls");
        return !json_object_set(message, "thinking", reasoning) &&
               !(drops_text && json_object_set_new(message, "content", json_string("")));
    }
    bytes text = {0};
    chat_append_content(&text, message);
    json_t *parts = json_pack("[{sssO}{ssso}]", "type", "thinking", "thinking", reasoning, "type", "text", "text",
                              take_string(&text));
    return !json_object_set_new(message, "content", parts);
}

static bool shape_message(json_t *message, const chat_habits *habits)
{
    const json_t *calls = json_object_get(message, "tool_calls");
    if (!json_array_size(calls))
        json_object_del(message, "tool_calls"); /* templates ask `'tool_calls' in message` */
    else if (json_object_set_new(message, "tool_calls", json_deep_copy(calls)))
        return false;
    bool renames = chat_role_of(message) == ROLE_SYSTEM && !habits->knows_developer;
    return shape_calls(json_object_get(message, "tool_calls"), habits) &&
           !(renames && json_object_set_new(message, "role", json_string("system"))) &&
           !json_object_set_new(message, "content", shape_content(message, habits)) && shape_reasoning(message, habits);
}

json_t *chat_shape_messages(const json_t *messages, const chat_habits *habits)
{
    json_t *shaped = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_shallow_copy(json_array_get(messages, i));
        if (json_array_append_new(shaped, message) || !shape_message(message, habits)) {
            json_decref(shaped);
            return NULL;
        }
    }
    return shaped;
}
