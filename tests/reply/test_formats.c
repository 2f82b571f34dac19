/* What holds for every format. */
#include "reply/round_trip.h"
#include "reply/templates.h"

#include "base/random.h"

enum { NO_REASONING = WITH_TEXT | WITH_TWO_CALLS };

static const round_trip trips[] = {
    {HERMES, WITH_ALL},           {XML, WITH_ALL},         {GLM, WITH_ALL},           {GEMMA, WITH_ALL},
    {MISTRAL, WITH_ALL},          {PYTHON, NO_REASONING},  {NEMO, NO_REASONING},      {DEEPSEEK_R1, NO_REASONING},
    {DEEPSEEK_V31, NO_REASONING}, {GRANITE, NO_REASONING}, {OLD_LFM, NO_REASONING},   {PHI, NO_REASONING},
    {"chatml", NO_REASONING},     {LLAMA, WITH_TEXT},      {HARMONY, WITH_REASONING}, {DSML, NO_REASONING},
};

static void a_rendered_message_is_read_back(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = talk_open(trips[i].template);
        check_round_trips(t, &trips[i]);
        talk_close(t);
    }
}

static void check_is_a_call(talk *t, const char *reply)
{
    const char *parts = talk_read(t, reply);
    json_t *message = message_of(parts);
    json_t *function = json_object_get(json_array_get(json_object_get(message, "tool_calls"), 0), "function");
    json_t *arguments = json_object_get(function, "arguments"), *count = json_object_get(arguments, "count");
    if (!function || json_string_length(json_object_get(message, "content")))
        fail_msg("\"%s\" was read as \"%s\"", reply, parts);
    if (!strcmp(json_string_value(json_object_get(function, "name")), "write"))
        assert_true(json_is_string(json_object_get(arguments, "path")) && (!count || json_is_number(count)));
    json_decref(message);
}

static void whatever_the_grammar_allows_is_read_as_a_call(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = talk_open(trips[i].template);
        talk_prompt(t, (hearth_chat){.tools = talk_tools, .tool_choice = "required"});
        int whole = 0;
        for (int draw = 0; draw < 40; draw++) {
            const char *reply = talk_draw(t, &seed);
            if (reply)
                check_is_a_call(t, reply);
            whole += reply != NULL;
        }
        assert_in_range(whole, 10, 40);
        talk_close(t);
    }
}

static size_t character_start(const char *text, size_t at)
{
    while ((text[at] & 0xc0) == 0x80)
        at--;
    return at;
}

/* Slices of good replies, glued together. talk_read does the comparing. */
static void damaged_replies_are_read_alike_however_they_are_cut(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = talk_open(trips[i].template);
        for (int draw = 0; draw < 8; draw++) {
            talk_prompt(t, (hearth_chat){.tools = talk_tools, .tool_name = "write"});
            const char *good = talk_draw(t, &seed);
            talk_prompt(t, (hearth_chat){.tools = talk_tools, .reasoning_in_text = draw == 0});
            for (int round = 0; good && round < 30; round++) {
                bytes reply = {0};
                for (int slice = 0; slice <= round % 4; slice++) {
                    size_t end = character_start(good, random_bits(&seed) % (strlen(good) + 1));
                    size_t start = slice % 2 ? character_start(good, random_bits(&seed) % (end + 1)) : 0;
                    bytes_format(&reply, "%.*s%.*s", (int)(end - start), good + start, round % 3, " \n");
                }
                talk_read(t, reply.data);
                bytes_free(&reply);
            }
        }
        talk_close(t);
    }
}

static void awkward_tools_are_accepted(void **state)
{
    (void)state;
    bytes tools = {0};
    bytes_append_text(&tools,
                      "[{`name`:`bare bones`},{`name`:`barejson`},{`name`:`bare/x`},"
                      "{`function`:{`name`:`bare`}},{`name`:`a \\`b\\`/é`,`parameters`:{`properties`:{`k: \\``:{}}}}");
    for (int i = 0; i < 60; i++)
        bytes_format(&tools,
                     "," TOOL("t%d",
                              "{`required`:[`a`,`b`,`c`,`d`,`e`,`gone`,1],`properties`:{`a`:{`type`:`string`,"
                              "`pattern`:`\\\\S`},`b`:{`type`:`string`,`maxLength`:65536},`c`:{`type`:`object`,"
                              "`properties`:{}},`d`:{`$ref`:`#/nowhere`},`e`:{`type`:[`integer`,`null`]},`f`:false,"
                              "`g`:{`type`:`array`,`items`:{`type`:`string`,`maxLength`:2000}}}}"),
                     i, i);
    bytes_append_text(&tools, "]");
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = talk_open(trips[i].template);
        assert_contains(talk_prompt(t, (hearth_chat){.tools = tools.data, .tool_choice = "required"})->text,
                        "Does t59");
        const char *reply = NULL;
        for (int draw = 0; !reply && draw < 50; draw++)
            reply = talk_draw(t, &seed);
        assert_non_null(reply);
        check_is_a_call(t, reply);
        talk_close(t);
    }
    bytes_free(&tools);
}

static json_t *drawn_arguments(talk *t, const char *key, uint64_t *seed)
{
    json_t *tools = json_pack("[{ss s{s{s{ss} s{ss}} s[ss]}}]", "name", "f", "parameters", "properties", "a", "type",
                              "null", key, "type", "boolean", "required", "a", key);
    char *text = json_dumps(tools, 0);
    talk_prompt(t, (hearth_chat){.tools = text, .tool_name = "f"});
    free(text);
    json_decref(tools);
    const char *reply = NULL;
    for (int draw = 0; !reply && draw < 50; draw++)
        reply = talk_draw(t, seed);
    assert_non_null(reply);
    json_t *message = message_of(talk_read(t, reply));
    json_t *function = json_object_get(json_array_get(json_object_get(message, "tool_calls"), 0), "function");
    json_t *arguments = json_incref(json_object_get(function, "arguments"));
    json_decref(message);
    return arguments;
}

static void an_argument_may_have_any_name(void **state)
{
    (void)state;
    char long_key[700] = {0};
    memset(long_key, 'k', sizeof long_key - 1);
    const char *keys[] = {"", "a<T>", "a>", "<function=", "a\"b", "a\\", "a\\n", "a\nb", " a", "<|\"|>", long_key};
    const char *templates[] = {HERMES, XML, GLM, GEMMA, PYTHON, DSML};
    uint64_t seed = 4;
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        talk *t = talk_open(templates[i]);
        for (size_t k = 0; k < COUNT_OF(keys); k++) {
            json_t *arguments = drawn_arguments(t, keys[k], &seed);
            bool is_left_out = !strcmp(templates[i], GEMMA) && !strcmp(keys[k], "<|\"|>");
            if (!json_is_null(json_object_get(arguments, "a")) ||
                json_is_boolean(json_object_get(arguments, keys[k])) == is_left_out)
                fail_msg("template %zu misreads the key \"%s\"", i, keys[k]);
            json_decref(arguments);
        }
        talk_close(t);
    }
}

static void a_call_that_was_cut_off_stays_in_the_history(void **state)
{
    (void)state;
    const char *messages = "[" ASK ",{`role`:`assistant`,`tool_calls`:[" CALL(
        "c", "write", "`{\\`path\\`:\\`a.c`") "]}," RESULT("c", "Bad JSON") "]";
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = talk_open(trips[i].template);
        for (int with_tools = 0; with_tools < 2; with_tools++) {
            talk_prompt(t, (hearth_chat){.messages = messages, .tools = with_tools ? talk_tools : NULL});
            assert_contains(t->prompt->text, "a.c");
            assert_contains(t->prompt->text, "Bad JSON");
        }
        talk_close(t);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rendered_message_is_read_back),
        cmocka_unit_test(whatever_the_grammar_allows_is_read_as_a_call),
        cmocka_unit_test(damaged_replies_are_read_alike_however_they_are_cut),
        cmocka_unit_test(awkward_tools_are_accepted),
        cmocka_unit_test(an_argument_may_have_any_name),
        cmocka_unit_test(a_call_that_was_cut_off_stays_in_the_history),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
