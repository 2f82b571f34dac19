#include "reply/talk.h"
#include "reply/templates.h"

/* Both texts have ` for a quote. */
typedef struct reading {
    const char *template, *reply, *parts;
} reading;

#define HEAD "<tool_call>\n{`name`: `write`, `arguments`: "
#define FUNCTION "</think><tool_call>\n<function=write>\n"
#define VALUE(key, text) FUNCTION "<parameter=" key ">\n" text "\n</parameter>\n</function>\n</tool_call>"
#define MARKED(key, is_string, text)                                                                                   \
    "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=`write`>\n<｜DSML｜parameter name=`" key "` string=`" is_string        \
    "`>" text "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>"
#define WRITE "«C»write«A»"

static void check_all(const reading *cases, size_t count, hearth_chat chat, const char *(*read)(talk *, const char *))
{
    for (size_t i = 0; i < count; i++) {
        talk *t = talk_open(cases[i].template);
        talk_prompt(t, chat);
        assert_string_equal(read(t, talk_json(t, cases[i].reply)), talk_json(t, cases[i].parts));
        talk_close(t);
    }
}

#define CHECK(cases) check_all(cases, COUNT_OF(cases), (hearth_chat){.tools = talk_tools}, talk_read)

static void drops_only_the_space_that_the_template_writes(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, "<think>\n a \n\n</think>\n\n\n b \n", "«R» a \n«T»\n b \n"},
        {HERMES, "\n<think>\n\n</think>\n\nb", "«T»b"},
        {HERMES, " b\n\n" HEAD "{}}\n</tool_call>\n", "«T» b\n" WRITE "{}"},
        {HERMES, "\n\n" HEAD "{}}\n</tool_call>\n\nafter", WRITE "{}«T»after"},
        {XML, "a\n</think>\n\nb", "«R»a«T»b"},
        {GLM, "<think>\na\n</think>\nb", "«R»\na\n«T»\nb"},
        {"chatml", "<think>\n\na \n</think>\n\n\nb", "«R»a«T»b"},
    };
    CHECK(cases);
}

static void what_is_no_markup_is_text(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, "a <think>b</think>", "«T»a <think>b</think>"},
        {HERMES, "<thin", "«T»<thin"},
        {HERMES, "use <tool_call> tags", "«T»use <tool_call> tags"},
        {HERMES, "a\n<tool_call>\n{`name`: `writer`, `arguments`: {}}",
         "«T»a\n<tool_call>\n{`name`: `writer`, `arguments`: {}}"},
        {HERMES, HEAD "3}", "«T»" HEAD "3}"},
        {HERMES, "<think>" HEAD "{}}</think>", "«R»" HEAD "{}}"},
        {HERMES, "<tool_call><tool_call>{`name`:`write`,`arguments`:{}}</tool_call>", "«T»<tool_call>" WRITE "{}"},
        {HERMES, HEAD "{`a`: 1 oops}}", WRITE "{`a`: 1 «T»oops}}"},
        {LLAMA, "{`name`: `Ada`, `parameters`: {}}", "«T»{`name`: `Ada`, `parameters`: {}}"},
    };
    CHECK(cases);
    static const reading no_calls[] = {{HERMES, HEAD "{}}", "«T»" HEAD "{}}"}};
    check_all(no_calls, 1, (hearth_chat){0}, talk_read);
    check_all(no_calls, 1, (hearth_chat){.tools = talk_tools, .tool_choice = "none"}, talk_read);
    static const reading in_json[] = {
        {LLAMA, "\n[{`name`: `write`, `parameters`: {}}]", "«T»[{`name`: `write`, `parameters`: {}}]"}};
    check_all(in_json, 1, (hearth_chat){.tools = talk_tools, .schema = "{}"}, talk_read);
}

static void a_reply_that_is_cut_off_loses_nothing(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, "<think>\na\n</thi", "«R»a\n</thi"},
        {HERMES, "a\n<tool_call>\n{`name`: `wri", "«T»a\n<tool_call>\n{`name`: `wri"},
        {HERMES, HEAD "{`path`: `a\\u00", WRITE "{`path`: `a\\u00"},
        {HERMES, HEAD "{`force`: tr", WRITE "{`force`: tr"},
        {HERMES, HEAD "{}}\n</tool_c", WRITE "{}"},
        {XML, FUNCTION "<parameter=path>\na\n</par", WRITE "{`path`:`a\\n</par"},
        {XML, FUNCTION "<parameter=count>\n12", WRITE "{`count`:`12"},
        {XML, FUNCTION "<parameter=pa", "«C»write«T»\n<parameter=pa"},
        {GEMMA, "<|tool_call>call:write{path:<|`|>a<|", WRITE "{`path`:`a<|"},
    };
    CHECK(cases);
}

static void the_schema_gives_a_tagged_value_its_type(void **state)
{
    (void)state;
    static const reading cases[] = {
        {XML, VALUE("path", "12"), WRITE "{`path`:`12`}"},
        {XML, VALUE("path", "{`a`: null}"), WRITE "{`path`:`{\\`a\\`: null}`}"},
        {XML, VALUE("path", ""), WRITE "{`path`:``}"},
        {XML, VALUE("path", "\n x</parameter>\\\n"), WRITE "{`path`:`\\n x</parameter>\\\\\\n`}"},
        {XML, VALUE("count", "12"), WRITE "{`count`:12}"},
        {XML, VALUE("count", "true"), WRITE "{`count`:`true`}"},
        {XML, VALUE("force", "False"), WRITE "{`force`:false}"},
        {XML, VALUE("lines", "[{'a': None}]"), WRITE "{`lines`:[{`a`: null}]}"},
        {XML, VALUE("extra", "[1, 2]"), WRITE "{`extra`:[1, 2]}"},
        {XML, VALUE("extra", "[1, 2] or so"), WRITE "{`extra`:`[1, 2] or so`}"},
        {XML, VALUE("extra", "007"), WRITE "{`extra`:`007`}"},
        {XML, VALUE("unknown", "-1.5"), WRITE "{`unknown`:-1.5}"},
        {DSML, MARKED("unknown", "false", "-1.5"), WRITE "{`unknown`:-1.5}"},
        {DSML, MARKED("unknown", "true", "-1.5"), WRITE "{`unknown`:`-1.5`}"},
        {DSML, MARKED("extra", "true", "[1, 2]"), WRITE "{`extra`:`[1, 2]`}"},
        {DSML, MARKED("extra", "false", "[1, 2]"), WRITE "{`extra`:[1, 2]}"},
        {DSML, MARKED("path", "true", ""), WRITE "{`path`:``}"},
    };
    CHECK(cases);
}

static void reads_the_variants_that_models_write(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, HEAD "{`text`: `a\n\\d}`}}", WRITE "{`text`: `a\\n\\\\d}`}"},
        {PYTHON, "<|tool_call_start|>[write(path='it\\'s `\\xe9`', text=`'`)]<|tool_call_end|>Done",
         WRITE "{`path`:`it's \\`\\u00e9\\``, `text`:`'`}«T»Done"},
        {GLM,
         "<tool_call>write_all\n</tool_call>\n<tool_call>write\n<arg_key>path</arg_key>\n<arg_value> "
         "a</arg_value>\n</tool_call>",
         "«C»write_all«A»{}" WRITE "{`path`:` a`}"},
        {MISTRAL, "[TOOL_CALLS]write[CALL_ID]abcdefghi[ARGS]{}[TOOL_CALLS]write[ARGS]{}",
         "«C»write#abcdefghi«A»{}" WRITE "{}"},
        {XML, "</think>a\n\n<function=write>\n</function>\n</tool_call>", "«T»a" WRITE "{}"},
        {"chatml", "a\n{`name`: `write`, `arguments`: {}}", "«T»a" WRITE "{}"},
        {LLAMA, "{`type`: `function`, `name`: `write`, `parameters`: {}}", WRITE "{}"},
        {GRANITE, "<|tool_call|>[\n  {\n    `name`: `write`,\n    `arguments`: {}\n  }\n]", WRITE "{}"},
        {HARMONY, "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|> b", "«R»a«T» b"},
        {HARMONY,
         "<|channel|>commentary<|message|>b<|end|><|start|>assistant<|channel|>commentary to=functions.write "
         "<|constrain|>json<|message|>{}",
         "«T»b" WRITE "{}"},
    };
    CHECK(cases);
}

static void holds_back_only_what_may_be_markup(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, "<think>\na b", "«R»a b"},
        {HERMES, "a <b", "«T»a <b"},
        {HERMES, "a\n<tool", "«T»a"},
        {HERMES, HEAD "{`text`: `a b", WRITE "{`text`: `a b"},
        {XML, FUNCTION "<parameter=text>\n1\n<p>\n</", WRITE "{`text`:`1\\n<p>"},
        {XML, FUNCTION "<parameter=lines>\n[{`new`: `a", WRITE "{`lines`:[{`new`: `a"},
        {XML, FUNCTION "<parameter=extra>\nnot yet", WRITE "{`extra`:`not yet"},
        {GEMMA, "<|tool_call>call:write{text:<|`|>a`", WRITE "{`text`:`a\\`"},
        {PYTHON, "<|tool_call_start|>[write(text='a", WRITE "{`text`:`a"},
    };
    check_all(cases, COUNT_OF(cases), (hearth_chat){.tools = talk_tools}, talk_read_so_far);
}

static void can_leave_the_reasoning_in_the_text(void **state)
{
    (void)state;
    static const reading cases[] = {
        {HERMES, "<think>\na\n</think>\n\nb\n" HEAD "{}}", "«T»<think>\na\n</think>\n\nb" WRITE "{}"},
        {XML, "a\n</think>\n\nb", "«T»<think>\na\n</think>\n\nb"},
    };
    check_all(cases, COUNT_OF(cases), (hearth_chat){.tools = talk_tools, .reasoning_in_text = true}, talk_read);
}

/* A byte at a time. If any of these took quadratic time, the test would not end. */
static void reads_long_runs(void **state)
{
    (void)state;
    enum { LENGTH = 300000 };
    static const char *const runs[][3] = {
        {XML, "", " "},
        {XML, "</think>", "\n"},
        {XML, "</think>a", "<"},
        {XML, FUNCTION "<parameter=extra>\n", "["},
        {XML, FUNCTION "<parameter=count>\n", "1"},
        {XML, FUNCTION "<parameter=", "k"},
        {HERMES, HEAD "{`a`:", "["},
        {HERMES, HEAD "{`a`:", "1"},
        {LLAMA, "{", " "},
    };
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        talk *t = talk_open(runs[i][0]);
        reply_reader *reader = prompt_block_reader(talk_prompt(t, (hearth_chat){.tools = talk_tools}), NULL);
        assert_true(reply_reader_feed(reader, talk_json(t, runs[i][1]), strlen(runs[i][1]), false, NULL));
        size_t total = 0;
        for (int count = 1; count <= LENGTH; count++) {
            assert_true(reply_reader_feed(reader, runs[i][2], 1, count == LENGTH, NULL));
            for (const hearth_part *part; (part = reply_reader_next(reader));)
                total += part->length;
        }
        assert_in_range(total, LENGTH - 2, LENGTH + 20);
        reply_reader_close(reader);
        talk_close(t);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drops_only_the_space_that_the_template_writes),
        cmocka_unit_test(what_is_no_markup_is_text),
        cmocka_unit_test(a_reply_that_is_cut_off_loses_nothing),
        cmocka_unit_test(the_schema_gives_a_tagged_value_its_type),
        cmocka_unit_test(reads_the_variants_that_models_write),
        cmocka_unit_test(holds_back_only_what_may_be_markup),
        cmocka_unit_test(can_leave_the_reasoning_in_the_text),
        cmocka_unit_test(reads_long_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
