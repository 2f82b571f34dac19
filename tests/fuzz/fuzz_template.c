/* A Jinja template, and then its variables. With "messages" among them it is a chat's, and is also probed as one. */
#include "fuzz/fuzz.h"

#include "reply/style.h"
#include "reply/templates.h"
#include "text/jinja.h"
#include "text/json.h"

static bool is_utf8(const char *data, size_t length)
{
    json_t *text = json_stringn(length ? data : "", length);
    json_decref(text);
    return text;
}

/* A template keeps nothing from one rendering to the next. */
static bool render(const jinja *template, key_text text, const json_t *variables, error *err)
{
    bytes first = {0}, second = {0};
    bool ok = jinja_render(template, variables, &first, err);
    if (ok && !strstr(text.data, "strftime_now")) {
        REQUIRE(jinja_render(template, variables, &second, err) && second.length == first.length);
        REQUIRE(!first.length || !memcmp(first.data, second.data, first.length));
        REQUIRE(is_utf8(first.data, first.length) || !is_utf8(text.data, text.length));
    }
    bytes_free(&first);
    bytes_free(&second);
    return ok;
}

static bool render_chat(const char *text, const json_t *request, error *err)
{
    source *file = source_new(err);
    chat_template *template = chat_template_open(file, text, err);
    bytes out = {0};
    bool ok = template && chat_template_render(template, request, &out, err) &&
              reply_style_probe(&(reply_style){0}, template, json_object_get(request, "tools"), &out, err);
    bytes_free(&out);
    chat_template_close(template);
    source_close(file);
    return ok;
}

bool fuzz_one(key_text input, error *err)
{
    key_text text = take_part(&input);
    char *exact = exact_copy(text, false), *ended = exact_copy(text, true);
    jinja *template = jinja_open(exact, text.length, err);
    free(exact);
    json_t *variables = json_parse(input.data, input.length, NULL);
    if (!json_is_object(variables)) {
        json_decref(variables);
        variables = json_object();
    }
    json_t *before = json_deep_copy(variables);
    bool ok = template && (json_object_get(variables, "messages")
                               ? render_chat(ended, variables, err)
                               : render(template, (key_text){ended, text.length}, variables, err));
    REQUIRE(json_equal(before, variables));
    json_decref(before);
    json_decref(variables);
    jinja_close(template);
    free(ended);
    return ok;
}

static void give_language_cases(seed_sink *take)
{
    json_t *table = json_load_file(TESTS_DIR "/templates/language.json", JSON_ALLOW_NUL, NULL);
    json_t *groups = json_object_get(table, "cases");
    REQUIRE(groups);
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        const json_t *cases = json_object_iter_value(at);
        for (size_t i = 0; i < json_array_size(cases); i++) {
            const json_t *pair = json_array_get(cases, i);
            if (!json_is_string(json_array_get(pair, 1)))
                continue;
            bytes seed = {0};
            bytes_format(&seed, "%s" NEXT_PART, json_string_value(json_array_get(pair, 0)));
            json_write(&seed, json_object_get(table, "variables"));
            give_seed(take, &seed);
        }
    }
    json_decref(table);
}

void fuzz_seeds(seed_sink *take)
{
    static const char *const chats[] = {XML, GEMMA, MISTRAL, LLAMA};
    static const char request[] =
        "{\"tools\":[{\"function\":{\"name\":\"f\"}}],\"messages\":[{\"role\":\"system\",\"content\":\"s\"},"
        "{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"u\"}]},{\"role\":\"assistant\","
        "\"reasoning_content\":\"r\",\"tool_calls\":[{\"id\":\"1\",\"function\":{\"name\":\"f\",\"arguments\":"
        "\"{\\\"a\\\":[1]}\"}}]},{\"role\":\"tool\",\"tool_call_id\":\"1\",\"content\":\"t\"}]}";
    give_language_cases(take);
    for (size_t i = 0; i < COUNT_OF(chats); i++) {
        bytes seed = {0};
        bytes_format(&seed, "%s" NEXT_PART "%s", chats[i], request);
        give_seed(take, &seed);
    }
}
