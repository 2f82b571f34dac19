/* OpenAI's chat completions. */
#include "server/api/conversation.h"
#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <string.h>

/* ---- The request ---- */

static bool check_content(const json_t *content, error *err)
{
    if (content && !json_is_string(content) && !json_is_array(content))
        return FAIL(err, HEARTH_INVALID, "'content' must be a string or an array of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *type = field_get(part, "type");
        if (value_is_text(type, "image_url")) {
            const json_t *image = field_get(part, "image_url");
            if (!json_is_string(image) && !json_is_string(field_get(image, "url")))
                return FAIL(err, HEARTH_INVALID, "'image_url' must be an object with a string 'url'");
            continue;
        }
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
    if (!content && !value_is_text(role, "assistant") && !value_is_text(role, "tool"))
        return FAIL(err, HEARTH_INVALID, "'content' is required");
    return check_content(content, err) && field_of_type(message, "tool_calls", JSON_ARRAY, &unused, err) &&
           field_of_type(message, "reasoning_content", JSON_STRING, &unused, err);
}

static bool read_messages(conversation *c, error *err)
{
    json_t *messages = field_get(c->fields, "messages");
    if (!json_array_size(messages))
        return FAIL(err, HEARTH_INVALID, "'messages' must be an array of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!check_message(json_array_get(messages, i), err))
            return field_within_item("messages", i, err);
    return !json_array_extend(c->messages, messages) || FAIL_NO_MEMORY(err);
}

static bool read_tools(conversation *c, error *err)
{
    json_t *tools = NULL, *function, *name;
    if (!field_of_type(c->fields, "tools", JSON_ARRAY, &tools, err))
        return false;
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!field_required(json_array_get(tools, i), "function", JSON_OBJECT, &function, err) ||
            !field_required(function, "name", JSON_STRING, &name, err))
            return field_within_item("tools", i, err);
    return !tools || !json_array_extend(c->tools, tools) || FAIL_NO_MEMORY(err);
}

static json_t *name_of(const json_t *tool)
{
    return json_incref(field_get(field_get(tool, "function"), "name"));
}

static bool read_tool_choice(conversation *c, error *err)
{
    const json_t *given = field_get(c->fields, "tool_choice");
    if (!json_is_object(given))
        return field_choice(c->fields, "tool_choice", "auto|none|required", &c->tool_choice, err);
    if (value_is_text(field_get(given, "type"), "allowed_tools"))
        return conversation_allow_tools(c, field_get(given, "allowed_tools"), name_of, err);
    return (field_text(field_get(given, "function"), "name", &c->tool_name, NULL) && c->tool_name) ||
           FAIL(err, HEARTH_INVALID, "'tool_choice' as an object must have a 'function' with a 'name'");
}

static bool read_chat(exchange *x, conversation *c, error *err)
{
    (void)x;
    return field_refuse(c->fields, "functions", err) && field_refuse(c->fields, "web_search_options", err) &&
           read_messages(c, err) && read_tools(c, err) && read_tool_choice(c, err);
}

/* ---- The reply ---- */

static void write_opening(job *j, bytes *out)
{
    for (choice *c = j->choices; c < j->choices + j->count; c++) {
        openai_open_chunk(j, c, out);
        bytes_append_text(out, "\"delta\":{\"role\":\"assistant\",\"content\":\"\"}");
        openai_close_chunk(j, c, out);
    }
}

/* All but the opening brace. */
static void write_call(const choice *c, const block *b, bytes *out)
{
    bytes_append_text(out, "\"id\":");
    json_write_string(out, b->call_id, strlen(b->call_id));
    bytes_append_text(out, ",\"type\":\"function\",\"function\":{\"name\":");
    json_write_string(out, b->name, strlen(b->name));
    bytes_append_text(out, ",\"arguments\":");
    json_write_string(out, block_text(c, b), b->length);
    bytes_append_text(out, "}}");
}

static void write_block_start(job *j, choice *c, const block *b, bytes *out)
{
    if (b->kind != HEARTH_PART_CALL)
        return;
    openai_open_chunk(j, c, out);
    bytes_format(out, "\"delta\":{\"tool_calls\":[{\"index\":%d,", c->calls - 1);
    write_call(c, b, out);
    bytes_append_text(out, "]}");
    openai_close_chunk(j, c, out);
}

static void write_block_text(job *j, choice *c, const block *b, const hearth_part *part, bytes *out)
{
    bool is_call = b->kind == HEARTH_PART_CALL;
    openai_open_chunk(j, c, out);
    if (is_call)
        bytes_format(out, "\"delta\":{\"tool_calls\":[{\"index\":%d,\"function\":{\"arguments\":", c->calls - 1);
    else
        bytes_append_text(out, b->kind == HEARTH_PART_TEXT ? "\"delta\":{\"content\":"
                                                           : "\"delta\":{\"reasoning_content\":");
    json_write_string(out, part->text, part->length);
    bytes_append_text(out, is_call ? "}}]}" : "}");
    openai_close_chunk(j, c, out);
}

static void write_message(job *j, choice *c, bytes *out)
{
    (void)j;
    bytes_append_text(out, "\"message\":{\"role\":\"assistant\",\"content\":");
    choice_write_joined(c, HEARTH_PART_TEXT, out);
    if (choice_has(c, HEARTH_PART_REASONING)) {
        bytes_append_text(out, ",\"reasoning_content\":");
        choice_write_joined(c, HEARTH_PART_REASONING, out);
    }
    for (int i = 0, calls = 0; i < choice_block_count(c); i++) {
        if (choice_block(c, i)->kind == HEARTH_PART_CALL) {
            bytes_append_text(out, calls++ ? ",{" : ",\"tool_calls\":[{");
            write_call(c, choice_block(c, i), out);
        }
    }
    bytes_append_text(out, c->calls ? "]}" : "}");
}

bool route_chat(exchange *x, error *err)
{
    static const dialect chat = {
        .whole = openai_write_whole,
        .opening = write_opening,
        .progress = openai_write_progress,
        .block_start = write_block_start,
        .block_text = write_block_text,
        .finish = openai_write_finish,
        .ending = openai_write_ending,
    };
    openai_reply reply = {.write_content = write_message, .nothing = "\"delta\":{}"};
    job *j = job_create(x, &chat, err);
    return j && conversation_prepare(j, read_chat, true, err) &&
           openai_start(j, "chatcmpl", j->generation.stream ? "chat.completion.chunk" : "chat.completion", reply,
                        err) &&
           job_run(j, err);
}

bool route_chat_count(exchange *x, error *err)
{
    return conversation_count(x, read_chat, "\"object\":\"response.input_tokens\",", err);
}

bool route_apply_template(exchange *x, error *err)
{
    job *j = job_create(x, NULL, err);
    if (!j || !conversation_prepare(j, read_chat, false, err))
        return false;
    const hearth_prompt *p = j->prompts.items->rendered;
    return exchange_reply(x, json_pack("{so}", "prompt", json_from_bytes(p->text, p->length)), err);
}
