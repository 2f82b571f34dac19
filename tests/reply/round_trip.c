#include "reply/round_trip.h"

#include "text/json.h"

#define ARGUMENTS                                                                                                      \
    "{`count`:-3,`force`:true,`lines`:[{`at`:1.5,`new`:`x y`,`old`:null}],`mode`:`add`,`path`:`12`,"                   \
    "`text`:`  if (a < b)\\n\\tgrüß[0] = {};\\n`}"

json_t *message_of(const char *parts)
{
    json_t *message = json_pack("{ssss}", "role", "assistant", "content", ""), *calls = json_array(), *function = NULL;
    bool ok = true;
    for (const char *at = parts, *end; *at; at = end) {
        const char *text = at + strlen("«T»");
        for (end = text; *end && (strncmp(end, "«", 2) != 0 || !end[2] || strncmp(end + 3, "»", 2) != 0);)
            end++;
        size_t length = (size_t)(end - text);
        if (at[2] == 'C') {
            function = json_pack("{ss%}", "name", text, MIN(length, strcspn(text, "#")));
            const char *id = json_array_size(calls) ? "second222" : "first1111";
            json_array_append_new(calls, json_pack("{ssssso}", "id", id, "type", "function", "function", function));
        } else if (at[2] == 'A') {
            json_object_set_new(function, "arguments", json_parse(text, length, NULL));
        } else {
            json_object_set_new(message, at[2] == 'R' ? "reasoning_content" : "content", json_stringn(text, length));
        }
    }
    for (size_t i = 0; i < json_array_size(calls); i++)
        ok &= json_is_object(json_object_get(json_object_get(json_array_get(calls, i), "function"), "arguments"));
    json_object_set_new(message, "tool_calls", calls);
    if (!ok)
        json_decref(message);
    return ok ? message : NULL;
}

static void write_message(bytes *out, unsigned parts)
{
    bytes_format(
        out, "{`role`:`assistant`,`content`:`%s`,%s`tool_calls`:[%s%s]}", parts & WITH_TEXT ? "I will.\\nNow." : "",
        parts & WITH_REASONING ? "`reasoning_content`:`Hm.\\n\\nYes.`," : "", CALL("first1111", "write", ARGUMENTS),
        parts & WITH_TWO_CALLS ? "," CALL("second222", "write_all", "{}") : "");
}

/* What the next turn's prompt adds to the first, up to the end of the assistant's turn. */
static const char *rendered_reply(talk *t, const round_trip *trip, const char *message, unsigned parts)
{
    bytes messages = {0};
    bytes_format(&messages, "[" ASK ",%s," RESULT("first1111", "Done") "%s]", message,
                 parts & WITH_TWO_CALLS ? "," RESULT("second222", "Done") : "");
    hearth_chat chat = {.messages = messages.data, .tools = talk_tools, .variables = trip->variables};
    talk_prompt(t, chat);
    char *next = arena_text(&t->memory, t->prompt->text, t->prompt->length);
    bytes_free(&messages);
    chat.messages = NULL;
    const hearth_prompt *first = talk_prompt(t, chat);
    if (strncmp(next, first->text, first->length) != 0)
        fail_msg("%.60s: \"%s\" does not start with \"%s\"", trip->template, next, first->text);
    char *end = strstr(next + first->length, trip->turn_end ? trip->turn_end : "<|im_end|>");
    assert_non_null(end);
    return arena_text(&t->memory, next + first->length, (size_t)(end - next) - first->length);
}

static void check_one(talk *t, const round_trip *trip, unsigned parts)
{
    bytes message = {0};
    write_message(&message, parts);
    const char *reply = rendered_reply(t, trip, message.data, parts), *shown = talk_read(t, reply);
    json_t *read = message_of(shown), *given = json_parse(talk_json(t, message.data), message.length, NULL);
    if (!json_equal(read, given))
        fail_msg("%.60s: \"%s\" was read as \"%s\"", trip->template, reply, shown);
    if (!talk_allows(t, reply))
        fail_msg("%.60s: the grammar refuses \"%s\"", trip->template, reply);
    talk_prompt(t, (hearth_chat){.tools = talk_tools, .variables = trip->variables, .tool_choice = "required"});
    if (talk_allows(t, reply) == (bool)(parts & WITH_TEXT))
        fail_msg("%.60s: a required call is wrong about \"%s\"", trip->template, reply);
    json_decref(read);
    json_decref(given);
    bytes_free(&message);
}

void check_round_trips(talk *t, const round_trip *trip)
{
    for (unsigned parts = 0; parts <= WITH_ALL; parts++)
        if (!(parts & ~trip->shows))
            check_one(t, trip, parts);
}
