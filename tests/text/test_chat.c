#include "support/unit.h"

#include "base/common.h"
#include "base/log.h"
#include "text/chat.h"
#include "text/json.h"

/* Requests are written with ` for a quote. */
#define SAY(role, text) "{`role`:`" role "`,`content`:`" text "`}"
#define PARTS "{`role`:`user`,`content`:[{`type`:`text`,`text`:`a`},{`type`:`text`,`text`:`b`}]}"
#define CALL(arguments)                                                                                                \
    "{`role`:`assistant`,`tool_calls`:[{`id`:`c1`,`function`:{`name`:`f`,`arguments`:" arguments "}}]}"
#define RESULT "{`role`:`tool`,`tool_call_id`:`c1`,`content`:`r`}"
#define S SAY("system", "s")
#define U SAY("user", "u")
#define A SAY("assistant", "a")
#define MESSAGES(list) "{`messages`:[" list "]}"

#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define SHOW "{{ '[' + m.role + ':' + m.content + ']' }}"
#define REFUSE(condition) "{{ raise_exception('refused') if " condition " }}"
#define CALLS(body) "{% for c in m.tool_calls %}" body "{% endfor %}"

typedef struct chat_case {
    const char *template, *request, *expected; /* the prompt, or part of the error */
    hearth_status status;
} chat_case;

static void set_text(source *file, const char *name, const char *text)
{
    assert_true(source_set_key(file, &(source_key){name, KEY_TEXT, false, 1, &(key_text){text, strlen(text)}}, NULL));
}

static void check(const source *file, const chat_case *c)
{
    bytes text = {0}, out = {0};
    for (const char *at = c->request; *at; at++)
        bytes_append(&text, *at == '`' ? "\"" : at, 1);
    json_t *request = json_parse(text.data, text.length, NULL), *before = json_deep_copy(request);
    assert_non_null(request);
    error err = {0};
    chat_template *t = chat_template_open(file, c->template, &err);
    if ((t && chat_template_render(t, request, &out, &err)) != (c->status == HEARTH_OK))
        fail_msg("%s gave \"%s\"", c->request, out.data ? out.data : err.message);
    assert_int_equal(err.status, c->status);
    if (c->status == HEARTH_OK)
        assert_string_equal(out.data, c->expected);
    else
        assert_contains(err.message, c->expected);
    assert_true(json_equal(request, before));
    chat_template_close(t);
    json_decref(request);
    json_decref(before);
    bytes_free(&text);
    bytes_free(&out);
}

static void check_all(const chat_case *cases, size_t count)
{
    source *no_keys = source_new(NULL);
    for (size_t i = 0; i < count; i++)
        check(no_keys, &cases[i]);
    source_close(no_keys);
}

static void count_notices(int level, const char *line, void *count)
{
    *(int *)count += level == LOG_NOTICE && strstr(line, "ChatML");
}

static void takes_template_and_tokens_from_the_file(void **state)
{
    (void)state;
    static int notices;
    log_configure(LOG_NOTICE, count_notices, &notices);
    source *file = source_new(NULL);
    const char *chatml = "<|im_start|>user\nu<|im_end|>\n<|im_start|>assistant\n";
    check(file, &(chat_case){NULL, MESSAGES(U), chatml});
    assert_int_equal(notices, 1);

    key_text tokens[] = {{"</s>", 4}, {"<s>", 3}};
    source_set_key(file, &(source_key){"tokenizer.ggml.tokens", KEY_TEXT, true, 2, tokens}, NULL);
    source_set_key(file, &(source_key){"tokenizer.ggml.bos_token_id", KEY_I32, false, 1, &(int32_t){1}}, NULL);
    source_set_key(file, &(source_key){"tokenizer.ggml.eos_token_id", KEY_I32, false, 1, &(int32_t){0}}, NULL);
    source_set_key(file, &(source_key){"tokenizer.ggml.padding_token_id", KEY_I32, false, 1, &(int32_t){-1}}, NULL);
    set_text(file, "tokenizer.chat_template",
             "{{ bos_token + pad_token + eos_token }}{{ add_generation_prompt, tools }}{{ x }}");
    set_text(file, "tokenizer.chat_template.tool_use", "{{ tools }}");
    check(file, &(chat_case){NULL, MESSAGES(U), "<s></s>(True, None)"});
    check(file, &(chat_case){NULL, "{`messages`:[" U "],`tools`:[],`add_generation_prompt`:false,`x`:1}",
                             "<s></s>(False, None)1"});
    check(file, &(chat_case){NULL, "{`messages`:[" U "],`tools`:[1]}", "[1]"});
    check(file, &(chat_case){"chatml", "{`messages`:[" U "],`tools`:[1]}", chatml});
    assert_int_equal(notices, 1);
    source_close(file);
}

static void gives_each_template_the_shape_it_wants(void **state)
{
    (void)state;
    static const char objects[] =
        EACH(SHOW CALLS("{% for k, v in c.function.arguments | items %}{{ k }}={{ v }}{% endfor %}"));
    static const char texts[] = EACH(SHOW CALLS("{{ 'f' + c.function.arguments }}"));
    static const char only_parts[] = EACH("{% for p in m.content %}<{{ p.text }}>{% endfor %}");
    static const chat_case cases[] = {
        {EACH(SHOW), MESSAGES(PARTS), "[user:a\nb]"},
        {EACH("{{ m.content }}"), MESSAGES(PARTS), "a\nb"},
        {EACH("{{ m.content if m.content is string else m.content | join(attribute='text') }}"), MESSAGES(PARTS), "ab"},
        {only_parts, MESSAGES(S "," PARTS), "<s><a><b>"},
        {EACH(SHOW), MESSAGES(SAY("developer", "d") ",{`role`:`user`,`content`:null}"), "[system:d][user:]"},
        {EACH("{{ m.role == 'developer' }}"), MESSAGES(SAY("developer", "d")), "True"},
        {EACH("{{ 'tool_calls' in m }}"), MESSAGES("{`role`:`assistant`,`tool_calls`:[]}"), "False"},
        {"{{ tools | length }}", MESSAGES(U), "0"},
        {objects, MESSAGES(CALL("`{\\`x\\`:1}`")), "[assistant:]x=1"},
        {objects, MESSAGES(CALL("`{\\`path\\`:\\`a.c`")), "[assistant:]arguments={\"path\":\"a.c"},
        {objects, MESSAGES(CALL("`[1]`") "," CALL("``") "," CALL("null")),
         "[assistant:]arguments=[1][assistant:][assistant:]"},
        {texts, MESSAGES(CALL("`{ cut`") "," CALL("{`x`:1}")), "[assistant:]f{ cut[assistant:]f{\"x\":1}"},
        {EACH("{{ m.tool_calls[0].function.arguments.x if m.content is none }}"), MESSAGES(CALL("{`x`:1}")), "1"},
    };
    check_all(cases, COUNT_OF(cases));
}

static void rearranges_only_what_the_template_refuses(void **state)
{
    (void)state;
    static const char system_first[] = REFUSE("'user' not in messages | map(attribute='role')")
        EACH(REFUSE("m.role == 'system' and not loop.first") SHOW);
    static const char alternating[] = EACH(REFUSE("m.role != loop.cycle('user', 'assistant')") SHOW);
    static const char short_ids[] = "{% if messages | length > 2 %}" REFUSE(
        "messages[2].tool_call_id | length != 9") "{{ messages[1].tool_calls[0].id == messages[2].tool_call_id }}{% "
                                                  "endif %}";
    static const chat_case cases[] = {
        {EACH(SHOW), MESSAGES(S "," S "," A "," S), "[system:s][system:s][assistant:a][system:s]"},
        {system_first, MESSAGES(S "," S "," A "," U), "[system:s\n\ns][assistant:a][user:u]"},
        {system_first, MESSAGES(U "," A "," S "," U), "[user:u][assistant:a][user:s][user:u]"},
        {system_first, MESSAGES(S), "[system:s][user:]"},
        {system_first, MESSAGES(S "," A), "[system:s][user:][assistant:a]"},
        {alternating, MESSAGES(A "," A "," U "," PARTS), "[user:][assistant:a\n\na][user:u\n\na\nb]"},
        {alternating, MESSAGES(S "," U "," A), "[user:s\n\nu][assistant:a]"},
        {alternating, MESSAGES(U "," CALL("{}") "," RESULT),
         "[user:u][assistant:{\"name\":\"f\",\"arguments\":{}}][user:r]"},
        {short_ids, MESSAGES(U "," CALL("{}") "," RESULT), "True"},
    };
    check_all(cases, COUNT_OF(cases));
}

static void refuses_with_the_cause(void **state)
{
    (void)state;
    static const chat_case cases[] = {
        {EACH(SHOW), "{}", "\"messages\" must be an array", HEARTH_INVALID},
        {EACH(SHOW), MESSAGES(U ",1"), "messages[1]: a message must be", HEARTH_INVALID},
        {EACH(SHOW), MESSAGES("{`role`:`user`,`content`:1}"), "\"content\" must be", HEARTH_INVALID},
        {EACH(SHOW), MESSAGES("{`role`:`user`,`content`:[1]}"), "no \"text\"", HEARTH_INVALID},
        {EACH(SHOW), MESSAGES("{`role`:`user`,`content`:[{`type`:`image_url`}]}"), "image_url", HEARTH_UNSUPPORTED},
        {EACH(SHOW), MESSAGES("{`role`:`assistant`,`tool_calls`:[{`function`:1}]}"), "\"name\"", HEARTH_INVALID},
        {REFUSE("true"), MESSAGES(S "," U), "chat template: line 1: refused", HEARTH_INVALID},
        {"{% if %}", MESSAGES(U), "chat template: line 1: expected an expression", HEARTH_INVALID},
        {"{{ range(999999) }}", MESSAGES(U), "100000 items", HEARTH_UNSUPPORTED},
        {"llama3", MESSAGES(U), "\"llama3\" is neither Jinja text", HEARTH_UNSUPPORTED},
    };
    check_all(cases, COUNT_OF(cases));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_template_and_tokens_from_the_file),
        cmocka_unit_test(gives_each_template_the_shape_it_wants),
        cmocka_unit_test(rearranges_only_what_the_template_refuses),
        cmocka_unit_test(refuses_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
