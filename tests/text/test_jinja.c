#include "support/unit.h"

#include "base/common.h"
#include "text/jinja.h"

static bool render(const char *text, const json_t *variables, bytes *out, error *err)
{
    jinja *template = jinja_open(text, strlen(text), err);
    bool ok = template && jinja_render(template, variables, out, err);
    jinja_close(template);
    return ok;
}

static void expect_text(const char *text, const json_t *variables, const char *expected)
{
    bytes out = {0};
    error err;
    if (!render(text, variables, &out, &err))
        fail_msg("%.200s: %s", text, err.message);
    else if (!out.data || strcmp(out.data, expected) != 0)
        fail_msg("%.200s gave \"%s\", not \"%s\"", text, out.data, expected);
    bytes_free(&out);
}

static void expect_failure(const char *text, const json_t *variables, hearth_status status, const char *words)
{
    bytes out = {0};
    error err;
    if (render(text, variables, &out, &err))
        fail_msg("%.200s did not fail", text);
    assert_contains(err.message, words);
    assert_int_equal(err.status, status);
    assert_null(out.data);
}

/* Each case is a template and Jinja2's text for it, or null where Jinja2 fails. */
static void renders_the_language(void **state)
{
    (void)state;
    json_t *table = json_load_file(TESTS_DIR "/templates/language.json", 0, NULL), *cases;
    const json_t *variables = json_object_get(table, "variables");
    assert_non_null(variables);
    const char *topic;
    json_object_foreach(json_object_get(table, "cases"), topic, cases)
    {
        for (size_t i = 0; i < json_array_size(cases); i++) {
            const char *text = json_string_value(json_array_get(json_array_get(cases, i), 0));
            const char *expected = json_string_value(json_array_get(json_array_get(cases, i), 1));
            if (expected)
                expect_text(text, variables, expected);
            else
                expect_failure(text, variables, HEARTH_INVALID, "line 1: ");
        }
    }
    json_decref(table);
    expect_text("\xef\xbb\xbf{{ strftime_now('%Y-%m-%d %%') | length }}", NULL, "12");
}

static void errors_give_line_and_construct(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a\r\n{% for x in y %}\n\n", "line 2: `for` is not closed"},
        {"{% if a %}\n{% endfor %}", "line 2: expected `endif`, not `endfor`"},
        {"{#\n#}\n{% include 'a' %}", "line 3: unexpected tag `include`"},
        {"\n{% endif %}", "line 2: unexpected tag `endif`"},
        {"\n{{ a\n\n", "line 2: `{{` is not closed"},
        {"{{ f(1 }}\n", "line 1: `{{` has unbalanced brackets"},
        {"\n{{ 'a }}\n\n", "line 2: a string is not closed"},
        {"\n{# a\n\n", "line 2: a comment is not closed"},
        {"{{ 1 +\n-}}", "line 2: expected an expression, not `}}`"},
        {"{{ a b }}", "line 1: expected the end of the tag, not `b`"},
        {"{% break %}", "line 1: `break` is outside a loop"},
        {"{{ 99999999999999999999 }}", "cannot read the number"},
        {"{{ 2 ** 63 }}", "64 bits"},
        {"\n\n{{ 1 | nonesuch }}", "line 3: unknown filter `nonesuch`"},
        {"{{ 1 is nonesuch }}", "line 1: unknown test `nonesuch`"},
        {"{{ 'a'.nonesuch() }}", "line 1: a string has no method `nonesuch`"},
        {"\n{{ message.role }}", "line 2: `message` is undefined"},
        {"{{ 'a' +\n[\n1] }}", "line 1: `+` cannot take a string and a list"},
        {"{{ 'a'.split(1) }}", "line 1: split: expected a string, not an integer"},
        {"{{ 1 | tojson(width=2) }}", "line 1: tojson: too many arguments"},
        {"{% macro f() %}\n{{ raise_exception('No ' ~ 1) }}\n{% endmacro %}\n{{ f() }}", "line 2: No 1"},
        {"{% set n = namespace() %}{% for x in [1] %}{% set n.l = loop %}{% endfor %}{{ n.l.index }}", "has ended"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_failure(cases[i][0], NULL, HEARTH_INVALID, cases[i][1]);
}

#define REPEAT(times, body) "{% for _ in range(" #times ") %}" body "{% endfor %}"
#define START(value) "{% set n = namespace(v=" value ") %}"

static void stops_templates_that_run_away(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{{ range(100001) }}", "100000 items"},
        {REPEAT(99999, "{% set a = _ %}" REPEAT(99999, "{% set b = _ %}")), "steps"},
        {REPEAT(99999, REPEAT(99999, "some text")), "steps"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "256 levels"},
        {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "256 levels"},
        {"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}", "steps"},
        {START("'a'") REPEAT(99, "{% set n.v = n.v + n.v %}"), "memory"},
        {START("[1]") REPEAT(99, "{% set n.v = n.v + n.v %}"), "memory"},
        {"{{ 'ab' * 9223372036854775807 }}", "memory"},
        {"{{ [1] * 9223372036854775807 }}", "memory"},
        {"{{ [1] | batch(-1, 0) }}", "memory"},
        {"{{ [[1]] | tojson(indent=999999999999) }}", "memory"},
        {START("1") REPEAT(99, "{% set n.v = [n.v, n.v] %}") "{{ n.v == n.v }}", "steps"},
        {START("1") REPEAT(9999, "{% set n.v = [n.v] %}") "{{ n.v | tojson }}", "too deeply"},
        {START("1") "{% set n.v = n %}{{ n }}", "too deeply"},
        {"{% set a = 'a' * 99999 %}{{ a ~ 'b' in a ~ a }}", "steps"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_failure(cases[i][0], NULL, HEARTH_UNSUPPORTED, cases[i][1]);
}

static bytes nested(const char *const parts[5], int depth)
{
    bytes text = {0};
    for (int part = 0; part < 5; part++)
        for (int i = 0; i < (part % 2 ? depth : 1); i++)
            bytes_append_text(&text, parts[part]);
    return text;
}

static void limits_nesting(void **state)
{
    (void)state;
    static const char *const cases[][5] = {
        {"", "{% if 1 %}", "1", "{% endif %}", ""},
        {"{{ ", "(", "1", ")", " }}"},
        {"{{ ", "[", "1", "][0]", " }}"},
        {"{{ 1 if ", "not ", "1", "", " }}"},
        {"{{ ", "- ", "1", "", " }}"},
        {"{{ ", "0 if 0 else ", "1", "", " }}"},
        {"{{ 1", "", "", " * 1", " }}"},
        {"{{ 1", "", "", "|int", " }}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bytes within = nested(cases[i], 254), beyond = nested(cases[i], *cases[i][1] ? 257 : 20000);
        expect_text(within.data, NULL, "1");
        expect_failure(beyond.data, NULL, HEARTH_UNSUPPORTED, *cases[i][1] ? "256 levels" : "too deeply");
        bytes_free(&within);
        bytes_free(&beyond);
    }
}

/* Were any of these quadratic, it would pass a budget many times over. */
static void long_conversations_stay_within_the_budgets(void **state)
{
    (void)state;
    json_t *messages = json_array(), *by_id = json_object();
    for (int i = 0; i < 20000; i++) {
        json_t *id = json_sprintf("id%05d", i);
        json_object_set(by_id, json_string_value(id), id);
        json_array_append_new(messages, id);
    }
    json_t *variables = json_pack("{soso}", "messages", messages, "by_id", by_id);
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
    static const char *const cases[][2] = {
        {START("''") EACH("{% set n.v = n.v + m + ',' %}") "{{ n.v | length }}", "160000"},
        {START("[]") EACH("{% set n.v = n.v + [m] %}") "{{ n.v | length }}", "20000"},
        {START("0") EACH("{% set n.v = n.v + messages[loop.index:][:1] | length %}") "{{ n.v }}", "19999"},
        {START("0") EACH("{% set n.v = by_id[m] %}") "{{ n.v }}", "id19999"},
        {START("0") EACH("{% set n.found = false %}{% for j in range(loop.index0, -1, -1) %}{% if not n.found %}"
                         "{% set n.v = messages[j] %}{% set n.found = true %}{% endif %}{% endfor %}") "{{ n.v }}",
         "id19999"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_text(cases[i][0], variables, cases[i][1]);
    json_decref(variables);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_the_language),
        cmocka_unit_test(errors_give_line_and_construct),
        cmocka_unit_test(stops_templates_that_run_away),
        cmocka_unit_test(limits_nesting),
        cmocka_unit_test(long_conversations_stay_within_the_budgets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
