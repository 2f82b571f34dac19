/* Reads a request of OpenAI's Responses API. */
#include "server/api/fields.h"
#include "server/api/history.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <string.h>

enum { MOST_NAMESPACE_BYTES = 256 }; /* it is repeated for each member */

/* Appends the stored items of a response, or one stored item. */
static bool recall(exchange *x, const char *id, size_t *recalled_bytes, json_t *items, error *err)
{
    bytes text = {0};
    bool is_kept = item_store_get(x->service->api->responses, id, &text);
    *recalled_bytes += text.length;
    bool ok = (is_kept || FAIL(err, HEARTH_INVALID, "'%.100s' was not stored, or is no longer", id)) &&
              (*recalled_bytes <= STORE_BYTES ||
               FAIL(err, HEARTH_INVALID, "a request may refer to up to %d MiB of items", STORE_BYTES >> 20));
    ok = ok && (!text.failed || FAIL_NO_MEMORY(err));
    json_t *stored = ok ? json_parse(text.data, text.length, err) : NULL;
    ok = stored && (!(json_is_array(stored) ? json_array_extend(items, stored) : json_array_append(items, stored)) ||
                    FAIL_NO_MEMORY(err));
    json_decref(stored);
    bytes_free(&text);
    return ok;
}

static bool read_parts(history *h, const char *role, const json_t *item, const char *name, error *err)
{
    const json_t *content = field_get(item, name);
    if (!json_is_string(content) && !json_is_array(content))
        return FAIL(err, HEARTH_INVALID, "'%s' must be a string or an array of parts", name);
    history_add_text(h, role, content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        const char *type = "text";
        json_t *text;
        if (!field_text(part, "type", &type, err))
            return field_within_item(name, i, err);
        if (!strcmp(type, "input_image")) {
            if (!field_refuse(part, "file_id", err) || !field_required(part, "image_url", JSON_STRING, &text, err))
                return field_within_item(name, i, err);
            history_add_image(h, role, text, true);
            continue;
        }
        bool is_refusal = !strcmp(type, "refusal");
        if (!is_refusal && !field_choice(part, "type", "input_text|output_text|text", &type, NULL))
            return FAIL(err, HEARTH_UNSUPPORTED, "'%s' of type '%.40s' is not supported", name, type);
        if (!field_required(part, is_refusal ? "refusal" : "text", JSON_STRING, &text, err))
            return field_within_item(name, i, err);
        history_add_text(h, role, text);
    }
    return true;
}

/* The assistant's items in a row are one message. */
static bool read_message(history *h, const json_t *item, error *err)
{
    const char *role = NULL;
    if (!field_choice(item, "role", "user|assistant|system|developer", &role, err))
        return false;
    if (!role)
        return FAIL(err, HEARTH_INVALID, "a message must be an object with a 'role'");
    if (strcmp(role, "assistant") != 0)
        history_end_message(h);
    return read_parts(h, role, item, "content", err);
}

static bool read_reasoning_item(history *h, const json_t *item, error *err)
{
    json_t *parts = NULL, *text;
    const char *name = json_array_size(field_get(item, "content")) ? "content" : "summary";
    if (!field_of_type(item, name, JSON_ARRAY, &parts, err))
        return false;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        if (!field_required(json_array_get(parts, i), "text", JSON_STRING, &text, err))
            return field_within_item(name, i, err);
        history_add_reasoning(h, text);
    }
    return true;
}

/* The name that the model sees, for a function in the namespace that may be given. NULL without a string `name`. */
static json_t *shown_name(const json_t *namespace, json_t *name)
{
    if (!json_is_string(name))
        return NULL;
    if (!json_string_length(namespace))
        return json_incref(name);
    bytes text = {0};
    bytes_format(&text, "%s" NAMESPACE_END "%s", json_string_value(namespace), json_string_value(name));
    json_t *shown = text.failed ? NULL : json_stringn_nocheck(text.data, text.length);
    bytes_free(&text);
    return shown;
}

static json_t *name_of(const json_t *item)
{
    return shown_name(field_get(item, "namespace"), field_get(item, "name"));
}

static bool read_item(history *h, const json_t *item, error *err)
{
    const char *type = "message";
    json_t *id, *name, *arguments;
    if (!field_text(item, "type", &type, err))
        return false;
    if (!strcmp(type, "message"))
        return read_message(h, item, err);
    if (!strcmp(type, "reasoning"))
        return read_reasoning_item(h, item, err);
    bool is_call = !strcmp(type, "function_call");
    if (!is_call && strcmp(type, "function_call_output") != 0)
        return FAIL(err, HEARTH_UNSUPPORTED, "an item of type '%.40s' is not supported", type);
    if (!field_required(item, "call_id", JSON_STRING, &id, err))
        return false;
    if (!is_call) {
        history_start_result(h, id);
        return read_parts(h, "tool", item, "output", err);
    }
    if (!field_required(item, "name", JSON_STRING, &name, err) ||
        !field_required(item, "arguments", JSON_STRING, &arguments, err))
        return false;
    json_t *shown = name_of(item);
    if (!shown)
        return FAIL_NO_MEMORY(err);
    history_add_call(h, id, shown, arguments);
    json_decref(shown);
    return true;
}

/* Reads the items from `*done` on. */
static bool read_new_items(history *h, const json_t *items, size_t *done, error *err)
{
    for (; *done < json_array_size(items); ++*done)
        if (!read_item(h, json_array_get(items, *done), err))
            return false;
    return true;
}

static bool add_item(exchange *x, json_t *item, size_t *recalled_bytes, json_t *items, error *err)
{
    const char *id = "";
    const json_t *type = field_get(item, "type");
    if (type ? value_is_text(type, "item_reference") : field_get(item, "id") && !field_get(item, "role"))
        return field_text(item, "id", &id, err) && recall(x, id, recalled_bytes, items, err);
    return !json_array_append(items, item) || FAIL_NO_MEMORY(err);
}

/* Fills `items` with those of the previous response and this request's, and reads them. */
static bool read_input(exchange *x, const json_t *fields, history *h, json_t *items, error *err)
{
    json_t *input = field_get(fields, "input");
    const char *previous = NULL;
    size_t done = 0, recalled_bytes = 0;
    if (!field_text(fields, "previous_response_id", &previous, err))
        return false;
    if (previous && !(recall(x, previous, &recalled_bytes, items, err) && read_new_items(h, items, &done, err)))
        return field_within("previous_response_id", err);
    if (json_is_string(input) && json_array_append_new(items, json_pack("{ss sO}", "role", "user", "content", input)))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < json_array_size(input); i++)
        if (!add_item(x, json_array_get(input, i), &recalled_bytes, items, err) ||
            !read_new_items(h, items, &done, err))
            return field_within_item("input", i, err);
    return read_new_items(h, items, &done, err) &&
           ((h->role && (!input || json_is_string(input) || json_is_array(input))) ||
            FAIL(err, HEARTH_INVALID, "'input' must be a string or an array with a message"));
}

static bool read_history(exchange *x, conversation *c, response *r, error *err)
{
    history h = {.messages = c->messages};
    json_t *instructions = NULL, *items = json_array();
    bool stores = true, ok = field_of_type(c->fields, "instructions", JSON_STRING, &instructions, err) &&
                             field_bool(c->fields, "store", &stores, err);
    if (json_string_length(instructions))
        history_add_text(&h, "system", instructions);
    history_end_message(&h);
    ok = ok && read_input(x, c->fields, &h, items, err) && (!stores || value_keep(items, &x->memory, &r->input, err));
    ok = history_finish(&h, err) && ok;
    json_decref(items);
    return ok;
}

/* Appends a copy of the member under its shown name. */
static bool ungroup(exchange *x, const json_t *namespace, json_t *member, response *r, json_t *flat, error *err)
{
    json_t *name;
    if (!field_required(member, "name", JSON_STRING, &name, err))
        return false;
    json_t *copy = json_shallow_copy(member);
    if (json_array_append_new(flat, copy) || json_object_set_new(copy, "name", shown_name(namespace, name)))
        return FAIL_NO_MEMORY(err);
    grouped_function *f = r->grouped + r->grouped_count++;
    f->namespace_bytes = strlen(json_string_value(namespace));
    return field_copy(copy, "name", &x->memory, &f->shown, err);
}

/* The members of a namespace run on the client's side too, so they join the other tools. */
static bool ungroup_tools(exchange *x, const json_t *tools, response *r, json_t *flat, error *err)
{
    size_t most = 0;
    for (size_t i = 0; i < json_array_size(tools); i++)
        most += json_array_size(field_get(json_array_get(tools, i), "tools"));
    if (!flat || !(r->grouped = arena_alloc(&x->memory, most + 1, sizeof *r->grouped)))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i), *members, *name = field_get(tool, "name");
        if (!value_is_text(field_get(tool, "type"), "namespace")) {
            if (json_array_append(flat, tool))
                return FAIL_NO_MEMORY(err);
            continue;
        }
        const char *text = "";
        bool ok = field_text(tool, "name", &text, err) &&
                  ((*text && strlen(text) <= MOST_NAMESPACE_BYTES) ||
                   FAIL(err, HEARTH_INVALID, "'name' must be a string of 1 to %d bytes", MOST_NAMESPACE_BYTES)) &&
                  field_required(tool, "tools", JSON_ARRAY, &members, err);
        for (size_t m = 0; ok && m < json_array_size(members); m++)
            ok = ungroup(x, name, json_array_get(members, m), r, flat, err) || field_within_item("tools", m, err);
        if (!ok)
            return field_within_item("tools", i, err);
    }
    return true;
}

static bool read_tools(exchange *x, conversation *c, response *r, error *err)
{
    json_t *tools = NULL, *flat = json_array();
    bool ok = field_of_type(c->fields, "tools", JSON_ARRAY, &tools, err) && ungroup_tools(x, tools, r, flat, err) &&
              conversation_read_flat_tools(c, flat, "function", "parameters", err);
    json_decref(flat);
    return ok;
}

static bool read_tool_choice(conversation *c, error *err)
{
    const json_t *given = field_get(c->fields, "tool_choice");
    if (!json_is_object(given))
        return field_choice(c->fields, "tool_choice", "auto|none|required", &c->tool_choice, err);
    if (value_is_text(field_get(given, "type"), "allowed_tools"))
        return conversation_allow_tools(c, given, name_of, err);
    return (field_text(given, "name", &c->tool_name, NULL) && c->tool_name) ||
           FAIL(err, HEARTH_INVALID, "'tool_choice' as an object must have the 'name' of a function");
}

static bool read_output(exchange *x, conversation *c, error *err)
{
    generation *g = c->generation;
    json_t *text = NULL, *reasoning = NULL, *include = NULL;
    bool ok = field_int(c->fields, "max_output_tokens", -1, &g->settings.max_tokens, err) &&
              field_of_type(c->fields, "include", JSON_ARRAY, &include, err) &&
              field_of_type(c->fields, "text", JSON_OBJECT, &text, err) &&
              (generation_read_format(x, text, "format", g, err) || field_within("text", err)) &&
              field_of_type(c->fields, "reasoning", JSON_OBJECT, &reasoning, err) &&
              (field_text(reasoning, "effort", &c->effort, err) || field_within("reasoning", err));
    for (size_t i = 0; i < json_array_size(include); i++)
        g->chances |= value_is_text(json_array_get(include, i), "message.output_text.logprobs");
    g->choices = 1;
    return ok;
}

static bool keep_settings(exchange *x, const conversation *c, response *r, error *err)
{
    static const char *const settings[][2] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"temperature", "null"},
        {"parallel_tool_calls", "true"},
        {"previous_response_id", "null"},
        {"reasoning", "null"},
        {"tool_choice", "\"auto\""},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tools", "[]"},
        {"top_p", "null"},
        {"store", "true"},
        {NULL},
    };
    bytes text = {0};
    for (size_t i = 0; settings[i][0]; i++) {
        const json_t *given = field_get(c->fields, settings[i][0]);
        bytes_format(&text, ",\"%s\":%s", settings[i][0], given ? "" : settings[i][1]);
        if (given)
            json_write(&text, given);
    }
    return text_keep(&text, &x->memory, &r->settings, err);
}

bool responses_read(exchange *x, conversation *c, error *err)
{
    response *r = c->context = arena_alloc(&x->memory, 1, sizeof *r);
    return (r || FAIL_NO_MEMORY(err)) && field_refuse(c->fields, "background", err) &&
           field_refuse(c->fields, "conversation", err) &&
           (!json_is_object(field_get(c->fields, "prompt")) || field_refuse(c->fields, "prompt", err)) &&
           read_history(x, c, r, err) && read_tools(x, c, r, err) && read_tool_choice(c, err) &&
           read_output(x, c, err) && keep_settings(x, c, r, err);
}
