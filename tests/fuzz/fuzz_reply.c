/* Tool calls and reasoning. The first line is the name of a template, and JSON with the tools and the other fields of
 * a chat follows. The second part is a reply, which must be read alike however it is cut. Without one, a reply is drawn
 * from the grammar, and must be read as a call. */
#include "fuzz/fuzz.h"

#include "reply/round_trip.h"
#include "reply/templates.h"
#include "text/json.h"

/* clang-format off */
#define ROW(name) {#name, name}
static struct {
    const char *name, *template;
    talk *opened;
    char *chat; /* of its latest prompt */
} talks[] = {
    ROW(HERMES), ROW(XML), ROW(GLM), ROW(GEMMA), ROW(MISTRAL), ROW(PYTHON), ROW(NEMO), ROW(DEEPSEEK_R1), ROW(DSML),
    ROW(DEEPSEEK_V31), ROW(GRANITE), ROW(OLD_LFM), ROW(PHI), ROW(LLAMA), ROW(HARMONY), {"TAUGHT", "chatml"},
};
/* clang-format on */

static const char *text_of(talk *t, const json_t *chat, const char *field)
{
    bytes text = {0};
    json_write(&text, json_object_get(chat, field));
    const char *kept = json_object_get(chat, field) ? arena_text(&t->memory, text.data, text.length) : NULL;
    bytes_free(&text);
    return kept;
}

static void make_prompt(talk *t, const char *text)
{
    json_t *chat = json_parse(text, strlen(text), NULL);
    talk_try(t, (hearth_chat){.messages = text_of(t, chat, "messages"),
                              .tools = text_of(t, chat, "tools"),
                              .variables = text_of(t, chat, "variables"),
                              .schema = text_of(t, chat, "schema"),
                              .tool_choice = json_string_value(json_object_get(chat, "tool_choice")),
                              .tool_name = json_string_value(json_object_get(chat, "tool_name")),
                              .prefill = json_object_get(chat, "prefill"),
                              .single_call = json_object_get(chat, "single_call"),
                              .reasoning_in_text = json_object_get(chat, "reasoning_in_text")});
    json_decref(chat);
}

static void check_drawn_reply(talk *t, const char *chat)
{
    if (!t->prompt->rules->grammar || t->prompt->rules->trigger_count)
        return;
    const char *reply = talk_draw(t, &(uint64_t){strlen(chat)});
    const char *parts = reply ? talk_read(t, reply) : NULL;
    if (!parts || strstr(chat, "\"schema\"") || strstr(chat, "\"prefill\""))
        return;
    json_t *message = message_of(parts);
    if (!json_array_size(json_object_get(message, "tool_calls")))
        fuzz_fail("\"%s\" was read as \"%s\"", reply, parts);
    json_decref(message);
}

bool fuzz_one(key_text input, error *err)
{
    key_text head = take_part(&input), name = take_line(&head);
    size_t i = 0;
    while (i < COUNT_OF(talks) && !text_is(name, talks[i].name))
        i++;
    i = i < COUNT_OF(talks) ? i : name.length % COUNT_OF(talks);
    talk *t = talks[i].opened = talks[i].opened ? talks[i].opened : talk_open(talks[i].template);
    if (!talks[i].chat || !text_is(head, talks[i].chat)) {
        free(talks[i].chat);
        talks[i].chat = exact_copy(head, true);
        make_prompt(t, talks[i].chat);
    }
    json_t *reply = json_from_bytes(input.data, input.length); /* the engine gives whole characters */
    if (t->prompt && input.length)
        talk_read(t, json_string_value(reply));
    else if (t->prompt)
        check_drawn_reply(t, talks[i].chat);
    json_decref(reply);
    arena_free(&t->memory);
    *err = t->err;
    return t->prompt;
}

void fuzz_seeds(seed_sink *take)
{
    static const char tools[] = "[{`name`:`f`,`parameters`:{`required`:[`s`,`v`],`properties`:{`s`:{`type`:`string`,"
                                "`enum`:[`a b`]},`v`:{`const`:[1.5,{`k`:null},true,`\\n`]}}}}]";
    for (size_t i = 0; i < COUNT_OF(talks); i++) {
        talk *t = talk_open(talks[i].template);
        talk_prompt(t, (hearth_chat){.tools = tools, .tool_choice = "required"});
        const char *reply = NULL;
        for (uint64_t seed = 1; !reply;)
            reply = talk_draw(t, &seed);
        bytes seed = {0};
        bytes_format(&seed, "%s\n{\"tools\":%s}" NEXT_PART "%s", talks[i].name, talk_json(t, tools), reply);
        give_seed(take, &seed);
        bytes_format(&seed, "%s\n{\"tools\":%s,\"tool_choice\":\"required\"}", talks[i].name, talk_json(t, tools));
        give_seed(take, &seed);
        talk_close(t);
    }
}
