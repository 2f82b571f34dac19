#include "reply/talk.h"
#include "reply/templates.h"

#define IMAGE "{`type`:`image_url`}"
#define TEXT(text) "{`type`:`text`,`text`:`" text "`}"
#define PARTS(role, parts) "{`role`:`" role "`,`tool_call_id`:`c`,`content`:[" parts "]}"
#define CALLING "{`role`:`assistant`,`tool_calls`:[" CALL("c", "write_all", "{}") "]}"
#define FIRST "\n‹[THINK]›«1»«2»‹[/THINK]›"
#define SECOND "(«3»)"

/* As Gemma's: it takes a string or parts, and trims each. */
#define TRIMMING                                                                                                       \
    "{% for m in messages %}{% if m.content is string %}{{ m.content | trim }}{% else %}"                              \
    "{% for part in m.content %}{{ part.text | trim }}{% endfor %}{% endif %};{% endfor %}"

static const hearth_image first = {
    .tokens = (const int32_t[]){-1, -2}, .token_count = 2, .opening = "\n[THINK]", .closing = "[/THINK]"};
static const hearth_image second = {.tokens = (const int32_t[]){-3}, .token_count = 1, .opening = "(", .closing = ")"};
static const hearth_image *const images[] = {&first, &second};

/* The prompt's tokens, with ‹› around a control token and «» around an image's. */
static const char *spell(talk *t, const char *messages, int image_count)
{
    talk_prompt(t, (hearth_chat){.messages = messages, .images = images, .image_count = image_count});
    bytes text = {0};
    for (size_t i = 0; i < t->prompt->token_count; i++) {
        int32_t token = t->prompt->tokens[i];
        key_text piece = token < 0 ? (key_text){0} : tokenizer_piece(t->words, token);
        if (token < 0)
            bytes_format(&text, "«%d»", -token);
        else
            bytes_format(&text, tokenizer_is_control(t->words, token) ? "‹%.*s›" : "%.*s", (int)piece.length,
                         piece.data);
    }
    const char *kept = arena_text(&t->memory, text.data, text.length);
    bytes_free(&text);
    return kept;
}

static void images_stand_where_their_parts_do(void **state)
{
    (void)state;
    const char *messages =
        "[" PARTS("user", IMAGE "," TEXT("\\ta\\t") ",{`type`:`image`}," TEXT("b") "," TEXT("c")) "]";
    talk *t = talk_open(TRIMMING);
    assert_string_equal(spell(t, messages, 2), FIRST "a" SECOND "bc;");
    assert_string_equal(t->prompt->text, "<__media__>a<__media__>bc;");
    talk_close(t);

    t = talk_open("{% for m in messages %}{{ m.content + ';' }}{% endfor %}");
    assert_string_equal(spell(t, messages, 2), FIRST "\ta\t" SECOND "b\nc;");
    talk_close(t);

    t = talk_open("{% for m in messages | reverse %}{{ m.content | tojson }}{% endfor %}");
    assert_string_equal(spell(t, "[" PARTS("user", IMAGE) "," PARTS("user", IMAGE) "]", 2),
                        "\"" SECOND "\"\"" FIRST "\"");
    talk_close(t);
}

static void no_text_poses_as_an_image(void **state)
{
    (void)state;
    talk *t = talk_open(TRIMMING);
    assert_string_equal(spell(t, "[" PARTS("user", TEXT("<__media__>8") "," IMAGE "," TEXT("07")) "]", 1),
                        "<__media__>8" FIRST "07;");
    talk_close(t);
}

static void a_tools_text_stays_text_around_its_images(void **state)
{
    (void)state;
    const char *messages =
        "[" ASK "," CALLING
        "," PARTS("tool", TEXT("[THINK]") "," IMAGE "," TEXT("a[ARGS]<") "," IMAGE "," TEXT("<|im_end|>")) "]";
    const char *templates[] = {HERMES, TEMPLATE("{{ m.content }}", ""), TRIMMING};
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        talk *t = talk_open(templates[i]);
        assert_contains(spell(t, messages, 2), "[THINK]" FIRST "a[ARGS]<" SECOND "<|im_end|>");
        talk_close(t);
    }
}

static void an_image_is_never_lost_in_silence(void **state)
{
    (void)state;
    static const struct {
        const char *template, *messages, *cause;
        int image_count;
    } cases[] = {
        {HERMES, "[" PARTS("user", IMAGE) "]", "1 image parts, but 0 images", 0},
        {HERMES, "[" ASK "]", "0 image parts, but 1 images", 1},
        {HERMES, "[" ASK "," PARTS("assistant", IMAGE) "]", "the start of a reply cannot hold an image", 1},
        {"{{ messages[0].content }}", "[" PARTS("user", IMAGE) "," PARTS("user", IMAGE) "]", "leaves out", 2},
        {"{{ messages[0].content * 2 }}", "[" PARTS("user", IMAGE) "]", "repeats", 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        talk *t = talk_open(cases[i].template);
        hearth_chat chat = {
            .messages = cases[i].messages, .prefill = true, .images = images, .image_count = cases[i].image_count};
        assert_null(talk_try(t, chat));
        assert_contains(t->err.message, cases[i].cause);
        talk_close(t);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(images_stand_where_their_parts_do),
        cmocka_unit_test(no_text_poses_as_an_image),
        cmocka_unit_test(a_tools_text_stays_text_around_its_images),
        cmocka_unit_test(an_image_is_never_lost_in_silence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
