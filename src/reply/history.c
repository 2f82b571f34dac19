#include "reply/history.h"

#include "text/chat_messages.h"
#include "text/json.h"

#include <string.h>

typedef struct adapter {
    const reply_style *style;
    const json_t *given;
    json_t *messages;
    bytes text;
    bool failed;
} adapter;

/* Takes over `message`. */
static void add(adapter *a, json_t *message)
{
    a->failed |= json_array_append_new(a->messages, message) != 0;
}

/* Moves `text` into a field. */
static void put_text(adapter *a, json_t *message, const char *key)
{
    a->failed |= json_object_set_new(message, key, json_from_bytes(a->text.data, a->text.length)) != 0;
    bytes_truncate(&a->text, 0);
}

static void write_value(bytes *out, const call_format *format, const json_t *value)
{
    bool is_python = format->notation == NOTATION_PYTHON;
    if (json_is_string(value) && !is_python) {
        const char *quote = format->notation == NOTATION_GEMMA ? GEMMA_QUOTE : "";
        bytes_format(out, "%s%s%s", quote, json_string_value(value), quote);
    } else if (is_python && (json_is_boolean(value) || json_is_null(value))) {
        bytes_append_text(out, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
    } else {
        json_write_spaced(out, value);
    }
}

static void write_arguments(bytes *out, const call_format *format, json_t *arguments)
{
    if (format->notation == NOTATION_JSON) {
        json_write_spaced(out, arguments);
        return;
    }
    bool has_tags = format->notation == NOTATION_TAGS, is_python = format->notation == NOTATION_PYTHON;
    const char *key, *comma = "";
    json_t *value;
    bytes_append_text(out, has_tags ? "" : is_python ? "(" : "{");
    json_object_foreach(arguments, key, value)
    {
        bytes_append_text(out, comma);
        pattern_write(out, has_tags ? format->key : is_python ? KEY_NAME "=" : KEY_NAME ":", key);
        bool is_marked = format->string_start && json_is_string(value);
        bytes_append_text(out, is_marked ? format->string_start : has_tags ? format->value_start : "");
        write_value(out, format, value);
        bytes_append_text(out, has_tags ? format->value_end : "");
        comma = has_tags ? "" : is_python ? ", " : ",";
    }
    pattern_write(out, has_tags ? format->last_tag : is_python ? ")" : "}", "");
}

static void write_calls(adapter *a, const json_t *calls)
{
    const call_format *format = a->style->calls;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = chat_function_of(json_array_get(calls, i));
        json_t *arguments = chat_arguments_as_object(json_object_get(function, "arguments"));
        a->failed |= !arguments;
        pattern_write(&a->text, i ? format->between : format->open, "");
        pattern_write(&a->text, format->head, json_string_value(json_object_get(function, "name")));
        write_arguments(&a->text, format, arguments);
        pattern_write(&a->text, format->tail, "");
        json_decref(arguments);
    }
    pattern_write(&a->text, format->close, "");
}

static void describe_tools(adapter *a, const json_t *tools)
{
    bytes_append_text(&a->text, a->text.length ? "\n\n" : "");
    bytes_append_text(&a->text, "You can call these tools. Each line describes one, with a JSON Schema for its "
                                "arguments.\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        bytes_append_text(&a->text, "\n");
        json_write_spaced(&a->text, chat_function_of(json_array_get(tools, i)));
    }
    bytes_append_text(&a->text, "\n\nTo call a tool, write the call in exactly this form and end your reply:\n");
    json_t *example = json_pack("[{sss{ss}}]", "name", "tool_name", "arguments", "argument_name", "value");
    a->failed |= !example;
    write_calls(a, example);
    json_decref(example);
    bytes_append_text(&a->text, "\nIts result comes in the next message. Once you have it, or if none of "
                                "these tools fits, answer the user in plain words.");
}

/* Returns how many of the given messages it used. */
static size_t add_system_message(adapter *a, const json_t *tools)
{
    json_t *first = json_array_get(a->given, 0);
    bool has_one = chat_role_of(first) == ROLE_SYSTEM;
    json_t *message = has_one ? json_shallow_copy(first) : json_pack("{ssss}", "role", "system", "content", "");
    if (a->style->calls->tools_in_system) {
        for (size_t i = 0; i < json_array_size(tools); i++) {
            bytes_append_text(&a->text, i ? ", " : "[");
            json_write_spaced(&a->text, chat_function_of(json_array_get(tools, i)));
        }
        bytes_append_text(&a->text, "]");
        put_text(a, message, "tools");
    } else {
        chat_append_content(&a->text, message);
        describe_tools(a, tools);
        put_text(a, message, "content");
    }
    add(a, message);
    return has_one;
}

static void add_calls_as_text(adapter *a, json_t *given)
{
    json_t *message = json_shallow_copy(given);
    chat_append_content(&a->text, given);
    bytes_append_text(&a->text, a->text.length ? a->style->seams.before_calls.text : "");
    write_calls(a, json_object_get(given, "tool_calls"));
    put_text(a, message, "content");
    json_object_del(message, "tool_calls");
    add(a, message);
}

static bool is_result(const adapter *a, size_t index)
{
    return index < json_array_size(a->given) && chat_role_of(json_array_get(a->given, index)) == ROLE_TOOL;
}

/* Neighbouring results share one user message. These two return the index after what they used. */
static size_t add_results_as_text(adapter *a, size_t index)
{
    for (; is_result(a, index); index++) {
        bytes_append_text(&a->text, a->text.length ? "\n" RESULT_START "\n" : RESULT_START "\n");
        chat_append_content(&a->text, json_array_get(a->given, index));
        bytes_append_text(&a->text, "\n" RESULT_END);
    }
    json_t *message = json_pack("{ss}", "role", "user");
    put_text(a, message, "content");
    add(a, message);
    return index;
}

static const char *id_of(const json_t *holder, const char *key)
{
    const char *id = json_string_value(json_object_get(holder, key));
    return id ? id : "";
}

/* Each call gets a message of its own, followed by its result. */
static size_t add_calls_singly(adapter *a, size_t index)
{
    json_t *given = json_array_get(a->given, index++), *calls = json_object_get(given, "tool_calls");
    json_t *by_id = json_object();
    size_t end = index;
    for (; is_result(a, end); end++)
        a->failed |= json_object_set(by_id, id_of(json_array_get(a->given, end), "tool_call_id"),
                                     json_array_get(a->given, end)) != 0;
    bool ids_fit = json_object_size(by_id) == end - index && end - index == json_array_size(calls);
    for (size_t i = 0; i < json_array_size(calls); i++)
        ids_fit &= json_object_get(by_id, id_of(json_array_get(calls, i), "id")) != NULL;

    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i),
               *message = i ? json_pack("{ss}", "role", "assistant") : json_shallow_copy(given);
        a->failed |= json_object_set_new(message, "tool_calls", json_pack("[O]", call)) != 0;
        add(a, message);
        if (index < end)
            add(a, json_incref(ids_fit ? json_object_get(by_id, id_of(call, "id")) : json_array_get(a->given, index)));
        index += index < end;
    }
    json_decref(by_id);
    return index;
}

/* gpt-oss's template refuses a reply that was handed out with its reasoning in the text. */
static void split_reasoning(adapter *a, json_t *message)
{
    chat_append_content(&a->text, message);
    reply_setup setup = {a->style->reasoning, .place = PLACE_START};
    reply_reader *reader = reply_reader_open(&setup, "{}", NULL);
    a->failed |= !reader || !reply_reader_feed(reader, a->text.data, a->text.length, true, NULL);
    bytes_truncate(&a->text, 0);
    for (const hearth_part *part; reader && (part = reply_reader_next(reader));) {
        if (part->kind == HEARTH_PART_TEXT)
            bytes_append(&a->text, part->text, part->length);
        else
            a->failed |= json_object_set_new(message, "reasoning_content", json_from_bytes(part->text, part->length));
    }
    reply_reader_close(reader);
    put_text(a, message, "content");
}

static void split_all_reasoning(adapter *a)
{
    for (size_t i = 0; !a->failed && i < json_array_size(a->messages); i++) {
        json_t *message = json_array_get(a->messages, i);
        if (chat_role_of(message) != ROLE_ASSISTANT)
            continue;
        a->failed |= json_array_set_new(a->messages, i, json_shallow_copy(message)) != 0;
        if (!a->failed)
            split_reasoning(a, json_array_get(a->messages, i));
    }
}

static size_t add_next(adapter *a, size_t index)
{
    json_t *message = json_array_get(a->given, index);
    size_t calls = json_array_size(json_object_get(message, "tool_calls"));
    if (!a->style->shows_results && is_result(a, index))
        return add_results_as_text(a, index);
    if (calls > 1 && a->style->shows_calls && a->style->shows_results && !a->style->shows_parallel_calls)
        return add_calls_singly(a, index);
    if (calls && !a->style->shows_calls)
        add_calls_as_text(a, message);
    else
        add(a, json_incref(message));
    return index + 1;
}

json_t *history_adapt(const reply_style *style, const json_t *request)
{
    adapter a = {style, json_object_get(request, "messages"), json_array()};
    json_t *adapted = json_shallow_copy(request);
    const json_t *tools = json_object_get(request, "tools");
    size_t index = 0;
    if (json_array_size(tools) && !style->shows_tools) {
        index = add_system_message(&a, tools);
        json_object_del(adapted, "tools");
    }
    while (index < json_array_size(a.given))
        index = add_next(&a, index);
    if (style->reasoning->filler)
        split_all_reasoning(&a);
    a.failed |= json_object_set_new(adapted, "messages", a.messages) || a.text.failed;
    bytes_free(&a.text);
    if (!a.failed)
        return adapted;
    json_decref(adapted);
    return NULL;
}
