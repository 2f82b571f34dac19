#include "server/api/history.h"

#include <string.h>

static json_t *take_string(bytes *text)
{
    json_t *string = text->failed ? NULL : json_stringn_nocheck(text->length ? text->data : "", text->length);
    bytes_free(text);
    return string;
}

static void end_text_part(history *h)
{
    if (h->text.length || h->text.failed)
        h->failed |=
            json_array_append_new(h->parts, json_pack("{ss so}", "type", "text", "text", take_string(&h->text))) != 0;
    bytes_free(&h->text);
}

void history_end_message(history *h)
{
    if (!h->role)
        return;
    if (h->parts)
        end_text_part(h);
    json_t *content = h->parts ? h->parts : take_string(&h->text);
    json_t *message = json_pack("{ss so so* so*}", "role", h->role, "content", content, "tool_calls", h->calls,
                                "tool_call_id", h->call_id);
    if (h->reasoning.length || h->reasoning.failed)
        h->failed |= json_object_set_new(message, "reasoning_content", take_string(&h->reasoning)) != 0;
    h->failed |= json_array_append_new(h->messages, message) != 0;
    bytes_free(&h->reasoning);
    *h = (history){.messages = h->messages, .failed = h->failed};
}

static void turn_to(history *h, const char *role)
{
    if (h->role && strcmp(h->role, role) != 0)
        history_end_message(h);
    h->role = role;
}

static void add_line(bytes *lines, const json_t *text)
{
    bytes_append_text(lines, lines->length && json_string_length(text) ? "\n" : "");
    bytes_append(lines, json_string_value(text), json_string_length(text));
}

void history_add_text(history *h, const char *role, const json_t *text)
{
    turn_to(h, role);
    add_line(&h->text, text);
}

void history_add_image(history *h, const char *role, json_t *data, bool is_url)
{
    turn_to(h, role);
    h->parts = h->parts ? h->parts : json_array();
    end_text_part(h);
    json_t *part = json_pack("{ss sO}", "type", is_url ? "image_url" : "image", is_url ? "image_url" : "data", data);
    h->failed |= json_array_append_new(h->parts, part) != 0;
}

void history_add_reasoning(history *h, const json_t *text)
{
    turn_to(h, "assistant");
    add_line(&h->reasoning, text);
}

void history_add_call(history *h, json_t *id, json_t *name, json_t *arguments)
{
    turn_to(h, "assistant");
    h->calls = h->calls ? h->calls : json_array();
    json_t *call =
        json_pack("{sO ss s{sO sO}}", "id", id, "type", "function", "function", "name", name, "arguments", arguments);
    h->failed |= json_array_append_new(h->calls, call) != 0;
}

void history_start_result(history *h, json_t *call_id)
{
    history_end_message(h);
    h->role = "tool";
    h->call_id = json_incref(call_id);
}

bool history_finish(history *h, error *err)
{
    history_end_message(h);
    return !h->failed || FAIL_NO_MEMORY(err);
}
