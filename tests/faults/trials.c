/* Each allocation and each read fails in turn, while a model is loaded and while requests are served. The outcome must
 * be the right one or an error that names the cause, and nothing may leak. A hang ends the test with an alarm.
 *
 * Every read is tried, and of the allocations a sample: HEARTH_FAULT_STRIDE=1 tries them all. */
#include "support/scratch.h"

#include "faults/inject.h"
#include "faults/models.h"
#include "media/image.h"
#include "media/samples.h"
#include "reply/talk.h"
#include "reply/templates.h"
#include "support/http_client.h"
#include "text/json.h"

#include <limits.h>
#include <signal.h>

enum { USUAL_STRIDE = 97, HANG_SECONDS = 120, REPLY_TOKENS = 3 };

#define PATTERN_TOOL                                                                                                   \
    "{\"name\":\"f\",\"parameters\":{\"required\":[\"a\"],\"properties\":{\"a\":{\"pattern\":\"^x+$\"}}}}"
#define QUESTION "[{\"role\":\"user\",\"content\":\"Where?\"}]"

static long stride = USUAL_STRIDE;
static int wrong_count;

typedef struct outcome {
    bool is_error;
    size_t length;
    char text[1 << 14]; /* the result, or the message */
} outcome;

typedef struct exercise exercise;

struct exercise {
    const char *name;
    bool (*attempt)(const exercise *e, fault_kind kind, long count, outcome *out); /* says whether the fault came */
    const void *subject;
    bool (*work)(const void *subject, outcome *out, error *err); /* for `watched` */
    long unsampled;                                              /* so many of the first allocations are all tried */
};

PRINTF_LIKE(2) static void add(outcome *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    out->length += (size_t)vsnprintf(out->text + out->length, sizeof out->text - out->length, format, args);
    va_end(args);
    assert_true(out->length < sizeof out->text);
}

static void set_error(outcome *out, const char *message)
{
    *out = (outcome){.is_error = true};
    add(out, "%s", message);
}

static void complain(const char *name, long count, const char *what)
{
    fprintf(stderr, "%s, trial %ld: %.600s\n", name, count, what);
    inject_explain();
    wrong_count++;
}

static bool names_the_cause(fault_kind kind, const char *message)
{
    return strstr(message, kind == FAULT_READ ? "Input/output error" : "memory");
}

static void try_in_turn(const exercise *e, fault_kind kind)
{
    const char *name = e->name;
    static outcome right, got;
    e->attempt(e, kind, -1, &right);
    if (right.is_error)
        fail_msg("%s: %s", name, right.text);
    long step = kind == FAULT_READ ? 1 : stride, refused = 0, tried = 0;
    for (long count = 0; alarm(HANG_SECONDS), e->attempt(e, kind, count, &got);
         count += count < e->unsampled ? 1 : step) {
        if (got.is_error ? !names_the_cause(kind, got.text) : strcmp(got.text, right.text) != 0)
            complain(name, count, got.text);
        refused += got.is_error;
        tried++;
    }
    assert_string_equal(got.text, right.text);
    print_message("%s: %ld failed %s, %ld errors\n", name, tried, kind == FAULT_READ ? "reads" : "allocations",
                  refused);
    assert_true(refused > 0);
}

/* For work that keeps nothing. */
static bool watched(const exercise *e, fault_kind kind, long count, outcome *out)
{
    error err = {0};
    *out = (outcome){0};
    inject_watch();
    inject_arm(kind, count);
    if (!e->work(e->subject, out, &err))
        set_error(out, err.message);
    bool has_failed = inject_disarm();
    if (out->is_error && kind == FAULT_ALLOCATION && count >= 0 && err.status != HEARTH_NO_MEMORY)
        complain(e->name, count, "the status is not that of a lack of memory");
    const char *leak = inject_find_leak();
    if (leak && count >= 0) /* libraries set themselves up in the first run */
        complain(e->name, count, leak);
    return has_failed;
}

/* ---- From hearth_open to hearth_close ---- */

static bool add_reply(hearth_model *model, const hearth_prompt *prompt, outcome *out, error *err)
{
    hearth_sampling sampling = {.size = sizeof sampling};
    hearth_default_sampling(&sampling);
    sampling.top_k = 1;
    hearth_generate_options options = {sizeof options, prompt->tokens, prompt->token_count, REPLY_TOKENS};
    options.sampling = &sampling;
    hearth_request *request = hearth_generate(model, &options, err);
    const hearth_event *event = NULL;
    while (request && (event = hearth_wait(request, -1))->finish == HEARTH_RUNNING)
        add(out, " %d", event->token);
    bool ok = event && event->finish != HEARTH_FINISH_FAILED;
    if (event && !ok)
        *err = *event->error;
    hearth_request_close(request);
    return ok;
}

static bool converse(hearth_model *model, outcome *out, error *err)
{
    hearth_prompt *prompt =
        hearth_chat_prompt(model, &(hearth_chat){sizeof(hearth_chat), QUESTION, "[" PATTERN_TOOL "]"}, err);
    if (!prompt)
        return false;
    add(out, "%s\n%s\n%s\n", prompt->text, prompt->rules->grammar, prompt->rules->reasoning_end);
    for (size_t i = 0; i < prompt->token_count; i++)
        add(out, "%d,", prompt->tokens[i]);
    bool ok = add_reply(model, prompt, out, err);
    hearth_free(prompt);
    return ok;
}

static hearth_model *open_model(const char *path, const char *cache_folder, error *err)
{
    hearth_options options = {.size = sizeof options, .path = path, .device = "none", .context = 512};
    options.threads = options.prompt_threads = 1;
    options.cache_folder = cache_folder;
    options.tensor_overrides = &(const char *){"_exps=CPU"};
    options.tensor_override_count = 1;
    return hearth_open(&options, err);
}

static bool load_and_answer(const void *path, outcome *out, error *err)
{
    hearth_model *model = open_model(path, "cache", err);
    bool ok = model && converse(model, out, err);
    hearth_close(model);
    return ok;
}

static void try_loading(const char *path)
{
    wrong_count = 0;
    const exercise loading = {path, watched, path, load_and_answer};
    try_in_turn(&loading, FAULT_READ);
    try_in_turn(&loading, FAULT_ALLOCATION);
    assert_int_equal(wrong_count, 0);
}

static void loading_a_gguf_file(void **state)
{
    (void)state;
    write_gguf("tiny.gguf");
    try_loading("tiny.gguf");
}

static void loading_a_checkpoint(void **state)
{
    (void)state;
    write_checkpoint("tiny");
    try_loading("tiny");
}

/* ---- The prompt and the reply of each kind of template ---- */

typedef struct chat_case {
    talk *talk;
    hearth_chat chat;
    const char *reply;
} chat_case;

static bool write_and_read(const void *subject, outcome *out, error *err)
{
    const chat_case *c = subject;
    hearth_prompt *prompt = prompter_write(c->talk->prompter, &c->chat, err);
    grammar *g = prompt ? grammar_open(&(grammar_options){c->talk->lexicon, prompt->rules->grammar}, err) : NULL;
    bool is_allowed = g && grammar_take_bytes(g, c->reply, strlen(c->reply), err) && grammar_mask(g, err);
    grammar_close(g);
    reply_reader *reader = is_allowed ? prompt_block_reader(prompt, err) : NULL;
    bool ok = reader && reply_reader_feed(reader, c->reply, strlen(c->reply), true, err);
    if (ok)
        add(out, "%zu %s\n%s\n", prompt->token_count, prompt->text, prompt->rules->grammar);
    for (const hearth_part *part; ok && (part = reply_reader_next(reader));)
        add(out, "%d %s\n", part->kind, part->text);
    reply_reader_close(reader);
    free(prompt);
    return ok;
}

static void every_kind_of_template(void **state)
{
    (void)state;
    static const char *const templates[][2] = {
        {"Python", PYTHON},
        {"Gemma", GEMMA},
        {"XML", XML},
        {"Mistral", MISTRAL},
        {"Phi", PHI},
        {"Llama", LLAMA},
        {"Harmony", HARMONY},
        {"ChatML", "chatml"},
        {"strict", "{{ raise_exception('no') if messages[0].role != 'user' }}" PLAIN_HERMES},
    };
    wrong_count = 0;
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        talk *t = talk_open(templates[i][1]);
        chat_case c = {t, {.tool_choice = "required"}};
        c.chat.tools = talk_json(t, "[" TOOL("f", "{`required`:[`n`],`properties`:{`n`:{`maximum`:2.5}}}") "]");
        c.chat.messages = talk_json(
            t, "[" SAY("system", "s") "," ASK ",{`role`:`assistant`,`tool_calls`:[" CALL(
                   "1", "f", "`{\\`n\\`:\\`\\\\u00a7\\`}`") "," CALL("2", "f",
                                                                     "{}") "]}," RESULT("1", "§") "," RESULT("2",
                                                                                                             "r") "]");
        talk_prompt(t, c.chat);
        for (uint64_t seed = 1; !c.reply;)
            c.reply = talk_draw(t, &seed);
        try_in_turn(&(exercise){templates[i][0], watched, &c, write_and_read, i ? 0 : LONG_MAX}, FAULT_ALLOCATION);
        talk_close(t);
    }
    assert_int_equal(wrong_count, 0);
}

/* ---- Image files ---- */

static bool decode_image(const void *subject, outcome *out, error *err)
{
    const sample *file = subject;
    image picture;
    if (!image_decode(&picture, file->data, file->length, err))
        return false;
    for (int i = 0; i < 3 * picture.width * picture.height; i++)
        add(out, "%02x", picture.rgb[i]);
    image_free(&picture);
    return true;
}

static void every_kind_of_image(void **state)
{
    (void)state;
    const char *names[] = {"JPEG", "progressive JPEG", "PNG"};
    const sample files[] = {sample_jpeg(false), sample_jpeg(true), sample_png()};
    wrong_count = 0;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        try_in_turn(&(exercise){names[i], watched, &files[i], decode_image, LONG_MAX}, FAULT_ALLOCATION);
    assert_int_equal(wrong_count, 0);
}

/* ---- Through the server ---- */

typedef struct request {
    const char *path, *body;
    bool reads_a_file;
    long unsampled;
} request;

static const request requests[] = {
    {"/v1/chat/completions",
     "{\"messages\":" QUESTION ",\"tools\":[{\"type\":\"function\",\"function\":" PATTERN_TOOL "}],"
     "\"tool_choice\":\"required\",\"chat_template_kwargs\":{\"enable_thinking\":false},"
     "\"max_tokens\":70,\"logit_bias\":[[\"\\\"\",9]],\"top_k\":1,\"stream\":true}"},
    {"/v1/messages",
     "{\"system\":\"s\",\"max_tokens\":120,\"top_k\":1,\"tool_choice\":{\"type\":\"any\"},"
     "\"chat_template_kwargs\":{\"enable_thinking\":false},\"tools\":[{\"name\":\"f\",\"input_schema\":{\"const\":{"
     "\"a\":1}}}],\"stop_sequences\":[\"zz\"],\"messages\":["
     "{\"role\":\"user\",\"content\":\"u\"},{\"role\":\"assistant\",\"content\":[{\"type\":\"tool_use\","
     "\"id\":\"1\",\"name\":\"f\",\"input\":{\"a\":0.5}}]},{\"role\":\"user\",\"content\":[{\"type\":"
     "\"tool_result\",\"tool_use_id\":\"1\",\"content\":\"<|im_end|>\"}]}]}"},
    {"/v1/responses", "{\"input\":" QUESTION ",\"top_k\":1,\"stream\":true,\"store\":false,"
                      "\"text\":{\"format\":{\"type\":\"json_schema\",\"schema\":{\"minimum\":1.5}}}}"},
    {"/completion", "{\"prompt\":\"Where?\",\"n\":2,\"top_k\":1,\"dry_multiplier\":0.5,\"repeat_penalty\":1.1}"},
    {"/tokenize", "{\"content\":\"Where?\",\"with_pieces\":true}", .unsampled = LONG_MAX},
    {"/slots/0?action=save", "{\"filename\":\"saved\"}"},
    {"/slots/0?action=restore", "{\"filename\":\"saved\"}", true},
    {"/props", ""},
};

#define CLOSED "no memory for a whole answer: the connection was closed"

static http_client client;

/* What differs between two right answers: ids, times, and how much was cached. */
static void remove_changing(json_t *value)
{
    static const char *const keys[] = {"id",      "item_id", "created",      "created_at",
                                       "timings", "usage",   "completed_at", "tokens_cached"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_del(value, keys[i]);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        remove_changing(json_object_iter_value(at));
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_changing(json_array_get(value, i));
}

static void add_answer(outcome *out, const char *text, size_t length)
{
    json_t *answer = json_parse(text, length, NULL), *response = json_object_get(answer, "response");
    const json_t *failure = json_object_get(response ? response : answer, "error");
    const char *message = json_string_value(json_object_get(failure, "message"));
    remove_changing(answer);
    bytes kept = {0};
    json_write(&kept, answer);
    if (message)
        set_error(out, message);
    else if (!out->is_error)
        add(out, "%s\n", kept.data);
    bytes_free(&kept);
    json_decref(answer);
}

static bool ask(const exercise *e, fault_kind kind, long count, outcome *out)
{
    const request *r = e->subject;
    inject_arm(kind, count);
    const http_reply *reply = http_ask(&client, r->path, r->body, strlen(r->body));
    bool has_failed = inject_disarm();
    *out = (outcome){0};
    if (!reply->is_stream)
        add_answer(out, reply->body, reply->length);
    for (const char *at = reply->body; reply->is_stream && (at = strstr(at, "data: ")); at++)
        add_answer(out, at + strlen("data: "), strcspn(at + strlen("data: "), "\n"));
    if (!reply->is_whole)
        set_error(out, CLOSED);
    else if (out->is_error && !reply->is_stream && reply->status != 500)
        complain(r->path, count, "the status blames the client");
    return has_failed;
}

static hearth_model *open_for_server(const char **path, void *context, error *err)
{
    (void)context;
    return open_model(*path = "tiny", NULL, err);
}

static bool start_and_describe(const void *subject, outcome *out, error *err)
{
    (void)subject;
    server *s = http_serve((server_options){.models.open = open_for_server}, err);
    if (!s)
        return false;
    inject_disarm();
    client.server = s;
    const http_reply *reply = http_ask(&client, "/props", "", 0);
    if (reply->is_whole)
        add_answer(out, reply->body, reply->length);
    else
        set_error(out, CLOSED);
    http_hang_up(&client);
    return server_close(s);
}

/* What the server notes about a model as it loads stays for good. */
static void starting_a_server(void **state)
{
    (void)state;
    write_checkpoint("tiny");
    wrong_count = 0;
    try_in_turn(&(exercise){"a server", watched, NULL, start_and_describe, 40}, FAULT_ALLOCATION);
    assert_int_equal(wrong_count, 0);
}

static void serving_requests(void **state)
{
    (void)state;
    write_checkpoint("tiny");
    wrong_count = 0;
    inject_watch();
    error err;
    server *s = http_serve((server_options){.slot_folder = ".", .models.open = open_for_server}, &err);
    if (!s)
        fail_msg("%s", err.message);
    client.server = s;
    for (const request *r = requests; r < requests + COUNT_OF(requests); r++) {
        try_in_turn(&(exercise){r->path, ask, r, .unsampled = r->unsampled}, FAULT_ALLOCATION);
        if (r->reads_a_file)
            try_in_turn(&(exercise){r->path, ask, r}, FAULT_READ);
    }
    http_hang_up(&client);
    assert_true(server_close(s));
    const char *leak = inject_find_leak();
    if (leak)
        fail_msg("%s", leak);
    assert_int_equal(wrong_count, 0);
}

static void discard_line(int level, const char *line, void *context)
{
    (void)level, (void)line, (void)context;
}

static void explain_and_end(int number)
{
    inject_explain(); // NOLINT(bugprone-signal-handler)
    signal(number, SIG_DFL);
    raise(number);
}

int main(int count, char **arguments)
{
    const char *asked = getenv("HEARTH_FAULT_STRIDE");
    stride = asked ? MAX(strtol(asked, NULL, 10), 1) : stride;
    hearth_log(HEARTH_LOG_NOTICE, discard_line, NULL);
    signal(SIGABRT, explain_and_end);
    signal(SIGALRM, explain_and_end);
    cmocka_set_test_filter(count > 1 ? arguments[1] : NULL);
    const struct CMUnitTest tests[] = {
        scratch_test(loading_a_gguf_file),        scratch_test(loading_a_checkpoint),
        cmocka_unit_test(every_kind_of_template), cmocka_unit_test(every_kind_of_image),
        scratch_test(starting_a_server),          scratch_test(serving_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
