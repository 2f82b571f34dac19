#include "reply/talk.h"
#include "reply/templates.h"

#define PREFILL(fields) "[" ASK ",{`role`:`assistant`," fields "}]"
#define CALLING(calls) "{`role`:`assistant`,`tool_calls`:[" calls "]}"

static const char *opening_of(const talk *t)
{
    const char *last = t->prompt->text;
    for (const char *found; (found = strstr(last, "assistant:"));)
        last = found + strlen("assistant:");
    return last;
}

static void a_prefill_opens_the_reply(void **state)
{
    (void)state;
    static const struct {
        const char *template, *messages, *opening, *parts, *variables;
    } cases[] = {
        {HERMES, PREFILL("`content`:`Well `"), "Well ", "«T» a</think>b"},
        {HERMES, PREFILL("`content`:[{`type`:`text`,`text`:`So`}]"), "So", "«T» a</think>b"},
        {HERMES, PREFILL("`content`:`<think>Hm`"), "<think>Hm", "«R» a«T»b"},
        {HERMES, PREFILL("`content`:`<think>Hm</think>`"), "<think>Hm</think>", "«T»a</think>b"},
        {HERMES, PREFILL("`reasoning_content`:`Hm`"), "<think>\nHm", "«R» a«T»b"},
        {HERMES, PREFILL("`reasoning_content`:`Hm`"), "<think>\nHm", "«R» a«T»b", "{`enable_thinking`:false}"},
        {HERMES, PREFILL("`content`:`So`"), "<think>\n\n</think>\n\nSo", "«T» a</think>b", "{`enable_thinking`:false}"},
        {XML, PREFILL("`content`:``"), "<think>\n", "«R» a«T»b"},
        {XML, "[" ASK "]", "<think>\n\n</think>\n\n", "«T» a</think>b", "{`enable_thinking`:false}"},
        {XML, PREFILL("`content`:`So`"), "<think>\n\n</think>\n\nSo", "«T» a</think>b"},
        {XML, PREFILL("`content`:`<think>Hm`"), "<think>Hm", "«R» a«T»b"},
        {XML, PREFILL("`content`:`Hm</think>So`"), "<think>\nHm</think>So", "«T» a</think>b"},
        {XML, PREFILL("`content`:`So`,`reasoning_content`:`Hm`"), "<think>\nHm\n</think>\n\nSo", "«T» a</think>b"},
        {HARMONY, PREFILL("`content`:`So`"), "<|channel|>final<|message|>So", "«T» a</think>b"},
        {HARMONY, PREFILL("`content`:`So`,`reasoning_content`:`Hm`"),
         "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>So", "«T» a</think>b"},
        {GLM, "[" SAY("assistant", "Hello") "]", "", "«T» a</think>b"},
        {GLM, "[" ASK "," CALLING(CALL("c", "f", "{}")) "]", "", "«T» a</think>b"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        talk *t = talk_open(cases[i].template);
        talk_prompt(t, (hearth_chat){.messages = cases[i].messages, .variables = cases[i].variables, .prefill = true});
        assert_string_equal(opening_of(t), cases[i].opening);
        assert_string_equal(talk_read(t, " a</think>b"), cases[i].parts);
        assert_int_equal(t->prompt->rules->reasoning_is_open, strstr(cases[i].parts, "«R»") != NULL);
        talk_close(t);
    }
}

#define HERMES_CALL(name, arguments) "<tool_call>\n{`name`: `" name "`, `arguments`: " arguments "}\n</tool_call>"
#define ALL HERMES_CALL("write_all", "{}")
#define ONE HERMES_CALL("write", "{`path`: `a`}")
#define NUMBERS "{`type`:`array`,`items`:{`type`:`integer`}}"
#define TAGS(parameters) "</think>\n\n<tool_call>\n<function=write>\n" parameters "</function>\n</tool_call>"
#define TAG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define LIST(arguments) "<|tool_call_start|>[write(" arguments ")]<|tool_call_end|>"

static void the_rules_follow_the_request(void **state)
{
    (void)state;
    static const struct {
        const char *template;
        hearth_chat chat;
        const char *allowed[3], *refused[4];
    } cases[] = {
        {HERMES,
         {.tools = talk_tools},
         {"Hi", "Hi\n" ONE "\n" ALL},
         {HERMES_CALL("other", "{}"), HERMES_CALL("write", "{}"), "<tool_call>", ONE "Hi"}},
        {HERMES, {.tools = talk_tools, .single_call = true}, {"Hi", ONE}, {ONE "\n" ALL}},
        {HERMES,
         {.tools = talk_tools, .tool_choice = "required"},
         {ONE "\n" ALL, "<think>\nHm\n</think>\n\n" ALL},
         {"Hi", ""}},
        {HERMES, {.tools = talk_tools, .tool_name = "write"}, {ONE}, {ALL, ONE "\n" ONE, "Hi"}},
        {HERMES, {.schema = NUMBERS}, {"[1]", "<think>[a]</think>\n\n[1]"}, {"[a]", "<think>[1]"}},
        {HERMES, {.schema = NUMBERS, .variables = "{`enable_thinking`:false}"}, {"[1]"}, {"<think></think>[1]"}},
        {HERMES, {.schema = NUMBERS, .tools = talk_tools}, {"[1]", ONE}, {"Hi", "[1]" ONE}},
        {HERMES, {.schema = NUMBERS, .tools = talk_tools, .tool_choice = "none"}, {"[1]"}, {ONE}},
        {HERMES, {.schema = NUMBERS, .tools = talk_tools, .tool_choice = "required"}, {ONE}, {"[1]"}},
        {PLAIN_HERMES, {.schema = NUMBERS}, {"[1]"}, {"<think></think>[1]", " [1]"}},
        {XML, {.schema = NUMBERS}, {"Hm\n</think>\n\n[1]"}, {"[1]"}},
        {XML,
         {.tools = talk_tools},
         {TAGS(TAG("force", "True") TAG("path", "a") TAG("mode", "new"))},
         {TAGS(TAG("text", "a")), TAGS(TAG("path", "a") TAG("count", "x")), TAGS(TAG("path", "a") TAG("mode", "old")),
          TAGS(TAG("path", "a") TAG("path", "a"))}},
        {XML, {.tools = "[" TOOL("write", "{`type`:`object`}") "]"}, {TAGS(TAG("any", "a"))}, {TAGS("a")}},
        {PYTHON,
         {.tools = talk_tools},
         {LIST("mode='new', path=`a`"), LIST("path='', mode=`add`")},
         {LIST(""), LIST("path='', mode='old'"), LIST("path=1"), LIST("path='', ")}},
        {LLAMA, {.tools = talk_tools}, {"{`name`: `Ada`}"}, {"{`name`: `write`}", "{`name`:`write_all`}"}},
        {HARMONY,
         {.schema = NUMBERS},
         {"<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>[1]"},
         {"[1]"}},
        {"chatml", {.tools = talk_tools}, {"Hi", ONE}, {"<tool_call>{`name`:`write_all`,`arguments`:{}}</tool_call>"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        talk *t = talk_open(cases[i].template);
        talk_prompt(t, cases[i].chat);
        for (size_t k = 0; k < COUNT_OF(cases->allowed) && cases[i].allowed[k]; k++)
            if (!talk_allows(t, talk_json(t, cases[i].allowed[k])))
                fail_msg("case %zu refuses %s", i, cases[i].allowed[k]);
        for (size_t k = 0; k < COUNT_OF(cases->refused) && cases[i].refused[k]; k++)
            if (talk_allows(t, talk_json(t, cases[i].refused[k])))
                fail_msg("case %zu allows %s", i, cases[i].refused[k]);
        talk_close(t);
    }
}

static bool is_spelt(const talk *t, const char *spelling)
{
    for (int i = 0; i < t->prompt->rules->spelt_count; i++)
        if (t->prompt->rules->spelt_tokens[i] == tokenizer_find(t->words, spelling))
            return true;
    return false;
}

static void the_control_tokens_of_the_format_are_spelt(void **state)
{
    (void)state;
    talk *t = talk_open(MISTRAL);
    const hearth_rules *rules = talk_prompt(t, (hearth_chat){0})->rules;
    assert_null(rules->grammar);
    assert_string_equal(rules->reasoning_start, "[THINK]");
    assert_string_equal(rules->reasoning_end, "[/THINK]");
    assert_true(is_spelt(t, "[THINK]") && is_spelt(t, "[/THINK]") && !is_spelt(t, "[ARGS]"));
    talk_prompt(t, (hearth_chat){.tools = talk_tools});
    assert_true(is_spelt(t, "[TOOL_CALLS]") && is_spelt(t, "[ARGS]") && !is_spelt(t, "<|im_start|>"));
    talk_close(t);
}

static void refuses_with_the_cause(void **state)
{
    (void)state;
    static const struct {
        hearth_chat chat;
        const char *cause;
    } cases[] = {
        {{.tools = talk_tools, .tool_choice = "any"}, "not \"any\""},
        {{.tool_choice = "required"}, "there are no tools"},
        {{.tools = talk_tools, .tool_name = "read"}, "\"read\", which is not among the tools"},
        {{.tools = talk_tools, .tool_name = "write", .tool_choice = "none"}, "yet names"},
        {{.tools = "[1]"}, "tools[0] must have a function \"name\""},
        {{.tools = "[{`name`:`f\\``},{`name`:`f`}]"}, "tool \"f\" could be taken for one to \"f\"\""},
        {{.tools = "[{`name`:`f`},{`name`:`f <`}]"}, "could be taken for one to \"f <\""},
        {{.tools = "{}"}, "tools must be a JSON array"},
        {{.schema = "{"}, "schema: invalid JSON"},
        {{.schema = "[]"}, "schema must be"},
        {{.schema = "{}", .prefill = true, .messages = PREFILL("`content`:`{`")}, "prefilled"},
        {{.messages = "[]", .prefill = true}, "at least one message"},
    };
    talk *t = talk_open(HERMES);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(talk_try(t, cases[i].chat));
        assert_int_equal(t->err.status, HEARTH_INVALID);
        assert_contains(t->err.message, cases[i].cause);
    }
    talk_close(t);
}

#define TWO_CALLS CALLING(CALL("a", "write", "{`path`:`a`}") "," CALL("b", "write_all", "{}"))

static void writes_what_the_template_leaves_out(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"chatml", "system\nBe brief\n\nYou can call these tools."},
        {"chatml", "\n{`name`: `write_all`, `description`: `Does write_all`,"},
        {"chatml", "assistant\n" ONE "\n" ALL "<|im_end|>\n<|im_start|>user\n<tool_response>\nB\n</tool_response>\n"
                   "<tool_response>\nA\n</tool_response><|im_end|>"},
        {PHI, "system:Be brief<|tool|>[{`name`: `write`,"},
        {OLD_LFM, "[write(path=`a`), write_all()]<|tool_call_end|><|im_end|><|im_start|>tool:"},
        {LLAMA,
         "{`path`: `a`}}<|im_end|><|im_start|>tool:<tool_response>A</tool_response><|im_end|><|im_start|>assistant:"
         "{`name`: `write_all`, `parameters`: {}}<|im_end|><|im_start|>tool:<tool_response>B"},
        {"{% for t in tools or [] %}{{ t.function.parameters.required[0] }}{% endfor %}" XML,
         "<tool_call>\n<function=tool_name>\n<parameter=argument_name>\nvalue\n</parameter>\n</function>\n</"
         "tool_call>"},
    };
    const char *messages =
        "[" SAY("system", "Be brief") "," ASK "," TWO_CALLS "," RESULT("b", "B") "," RESULT("a", "A") "]";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        talk *t = talk_open(cases[i][0]);
        talk_prompt(t, (hearth_chat){.messages = messages, .tools = talk_tools});
        assert_contains(t->prompt->text, talk_json(t, cases[i][1]));
        talk_close(t);
    }
}

static void reasoning_goes_where_the_template_looks_for_it(void **state)
{
    (void)state;
    talk *t = talk_open(HARMONY);
    const char *messages =
        "[" ASK
        ",{`role`:`assistant`,`content`:`So`,`reasoning_content`:`Hm`,`tool_calls`:[" CALL("a", "f", "{}") "]}]";
    assert_contains(talk_prompt(t, (hearth_chat){.messages = messages})->text,
                    "Hm<|end|><|start|>assistant to=functions.f");
    talk_close(t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefill_opens_the_reply),
        cmocka_unit_test(the_rules_follow_the_request),
        cmocka_unit_test(the_control_tokens_of_the_format_are_spelt),
        cmocka_unit_test(refuses_with_the_cause),
        cmocka_unit_test(writes_what_the_template_leaves_out),
        cmocka_unit_test(reasoning_goes_where_the_template_looks_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
