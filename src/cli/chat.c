#include "cli/commands.h"

#include "base/process.h"
#include "cli/chat_images.h"
#include "cli/chat_reply.h"
#include "cli/input.h"
#include "cli/line_input.h"
#include "cli/setup.h"
#include "cli/words.h"
#include "text/json.h"

#include <stdio.h>
#include <string.h>

typedef struct chat {
    settings *settings;
    hearth_model *model;
    json_t *messages;
    chat_images images;
    size_t kept_messages; /* by /clear: the system message, if there is one */
    bool is_interactive;
} chat;

/* The images that wait come first. */
static json_t *make_content(const chat *c, const bytes *text)
{
    json_t *string = json_from_bytes(text->data, text->length);
    if (c->images.sent == c->images.count)
        return string;
    json_t *parts = json_pack("[{ss so}]", "type", "text", "text", string);
    for (int i = c->images.sent; i < c->images.count; i++) {
        if (json_array_insert_new(parts, 0, json_pack("{ss}", "type", "image"))) {
            json_decref(parts);
            return NULL;
        }
    }
    return parts;
}

static bool add_message(chat *c, const char *role, const bytes *text, error *err)
{
    json_t *message = json_pack("{ss so}", "role", role, "content", make_content(c, text));
    return !json_array_append_new(c->messages, message) || FAIL_NO_MEMORY(err);
}

static bool add_reply(chat *c, const chat_reply *r, error *err)
{
    json_t *message = json_pack("{ss so so*}", "role", "assistant", "content",
                                json_from_bytes(r->text.data, r->text.length), "reasoning_content",
                                r->reasoning.length ? json_from_bytes(r->reasoning.data, r->reasoning.length) : NULL);
    return !json_array_append_new(c->messages, message) || FAIL_NO_MEMORY(err);
}

/* With a reader, the reply joins the conversation. */
static bool generate(chat *c, const hearth_prompt *prompt, hearth_reader *reader, error *err)
{
    const reply_defaults *defaults = &c->settings->reply.defaults;
    hearth_rules rules = reply_defaults_rules(defaults, prompt->rules);
    hearth_generate_options options =
        reply_defaults_options(defaults, hearth_describe(c->model), chat_images_items(&c->images), c->images.sent);
    options.prompt = prompt->tokens;
    options.prompt_count = prompt->token_count;
    options.rules = &rules;
    chat_reply reply = {.model = c->model, .reader = reader, .shows_rates = c->is_interactive};
    bool ok = chat_reply_run(&reply, &options, err) && (!reader || add_reply(c, &reply, err));
    bytes_free(&reply.text);
    bytes_free(&reply.reasoning);
    return ok;
}

static void keep_messages(chat *c, size_t count)
{
    while (json_array_size(c->messages) > count)
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
}

static bool answer(chat *c, error *err)
{
    bytes messages = {0};
    json_write(&messages, c->messages);
    hearth_chat request = reply_defaults_chat(&c->settings->reply.defaults);
    request.messages = messages.data;
    request.images = chat_images_items(&c->images);
    request.image_count = c->images.sent;
    bool ok = !messages.failed || FAIL_NO_MEMORY(err);
    hearth_prompt *prompt = ok ? hearth_chat_prompt(c->model, &request, err) : NULL;
    hearth_reader *reader = prompt ? hearth_reader_open(prompt, err) : NULL;
    ok = reader && generate(c, prompt, reader, err);
    hearth_reader_close(reader);
    hearth_free(prompt);
    bytes_free(&messages);
    return ok;
}

/* If that fails, the conversation is as it was, and the images that waited are dropped. */
static bool ask(chat *c, const bytes *text, error *err)
{
    size_t messages_before = json_array_size(c->messages);
    int images_before = c->images.sent;
    bool ok = add_message(c, "user", text, err);
    c->images.sent = c->images.count;
    if (ok && answer(c, err))
        return true;
    keep_messages(c, messages_before);
    chat_images_keep(&c->images, images_before);
    return false;
}

static bool continue_text(chat *c, const bytes *text, error *err)
{
    size_t count;
    int32_t *tokens =
        hearth_tokenize(c->model, text->data, text->length, HEARTH_ADD_SPECIAL | HEARTH_PARSE_SPECIAL, &count, err);
    bool ok = tokens && generate(c, &(hearth_prompt){.tokens = tokens, .token_count = count}, NULL, err);
    hearth_free(tokens);
    return ok;
}

/* A line that ends in a backslash goes on in the next. Ctrl-C counts as the end of the input, so that the model is
 * closed and keeps the conversation. */
static bool read_turn(const chat *c, line_input *in, bytes *turn)
{
    bytes_truncate(turn, 0);
    interrupt_catch(CATCH_CTRL_C_IN_READ);
    bool has_turn = line_input_read(in, "> ", turn), has_more = has_turn;
    while (has_more && !turn->failed && turn->length && turn->data[turn->length - 1] == '\\') {
        turn->data[turn->length - 1] = '\n';
        has_more = line_input_read(in, ". ", turn);
    }
    has_turn &= !interrupt_seen();
    interrupt_catch(CATCH_NOTHING);
    if (!has_turn && c->is_interactive)
        putchar('\n');
    return has_turn;
}

/* A turn that fails leaves the conversation as it was. */
static bool take_turn(chat *c, const bytes *turn, error *err)
{
    size_t before = json_array_size(c->messages);
    if (!strcmp(turn->data, "/clear")) {
        keep_messages(c, c->kept_messages);
        chat_images_keep(&c->images, 0);
        return true;
    }
    if (!strcmp(turn->data, "/image") || !strncmp(turn->data, "/image ", strlen("/image ")))
        return chat_images_add(&c->images, c->model, turn->data + strlen("/image"), err);
    if (!strcmp(turn->data, "/regen")) {
        if (before == c->kept_messages)
            return FAIL(err, HEARTH_INVALID, "there is no reply to write again");
        json_t *old = json_incref(json_array_get(c->messages, before - 1));
        keep_messages(c, before - 1);
        bool ok = answer(c, err);
        if (!ok)
            json_array_append(c->messages, old);
        json_decref(old);
        return ok;
    }
    return ask(c, turn, err);
}

static bool converse(chat *c, error *err)
{
    c->is_interactive = stream_is_terminal(stdin) && stream_is_terminal(stdout);
    line_input *in = line_input_open(c->is_interactive, err);
    if (!in)
        return false;
    if (c->is_interactive)
        puts("Ctrl-C stops a reply, /regen writes it again, /clear starts over, and /exit or Ctrl-D leaves.");
    if (c->is_interactive && hearth_describe(c->model)->image_tokens)
        puts("/image FILE shows an image with your next message.");
    bytes turn = {0};
    bool ok = true;
    while (ok && read_turn(c, in, &turn)) {
        ok = !turn.failed || FAIL_NO_MEMORY(err);
        if (!ok || words_find("/exit /quit", turn.data) >= 0)
            break;
        if (!turn.length || take_turn(c, &turn, err))
            continue;
        ok = c->is_interactive;
        if (ok)
            fprintf(stderr, "hearth: error: %s%s\n", err->message,
                    err->status == HEARTH_TOO_LONG ? "; /clear starts over" : "");
        fflush(stderr);
    }
    line_input_close(in);
    bytes_free(&turn);
    return ok;
}

static bool add_system_message(chat *c, unsigned options, error *err)
{
    const settings *s = c->settings;
    if (!s->system_prompt && !s->system_file)
        return true;
    if (s->no_conversation || (s->system_prompt && s->system_file))
        return FAIL(err, HEARTH_INVALID, "give only one of -sys, -sysf and -no-cnv");
    bytes text = {0};
    bool ok = s->system_file ? input_read_file(s->system_file, options, &text, err)
                             : input_read_flag(s->system_prompt, options, &text, err);
    ok = ok && add_message(c, "system", &text, err);
    c->kept_messages = 1;
    bytes_free(&text);
    return ok;
}

static bool prepare(chat *c, bytes *prompt, error *err)
{
    settings *s = c->settings;
    if (!c->messages)
        return FAIL_NO_MEMORY(err);
    if (s->no_conversation && s->images.count)
        return FAIL(err, HEARTH_INVALID, "--image needs a conversation, so not -no-cnv");
    s->shows_images = s->images.count || !(input_has_prompt(s) || s->no_conversation);
    unsigned options = TEXT_PLAIN_NEWLINES | TEXT_TRIM_NEWLINE | (s->no_escape ? 0 : TEXT_ESCAPES);
    if ((input_has_prompt(s) || s->no_conversation) && !input_read_prompt(s, options, prompt, err))
        return false;
    if (!add_system_message(c, options, err) || !reply_flags_complete(&s->reply, &s->memory, err))
        return false;
    c->model = choose_cache_folder(s, err) ? open_model(s, err) : NULL;
    for (int i = 0; c->model && i < s->images.count; i++)
        if (!chat_images_add(&c->images, c->model, s->images.items[i], err))
            return false;
    return c->model && reply_defaults_check(&s->reply.defaults, c->model, err) &&
           (s->no_conversation || hearth_chat_template(c->model, err));
}

bool run_chat(settings *s, error *err)
{
    chat c = {.settings = s, .messages = json_array()};
    bytes prompt = {0};
    bool ok = prepare(&c, &prompt, err);
    if (ok && s->no_conversation)
        ok = continue_text(&c, &prompt, err);
    else if (ok && input_has_prompt(s))
        ok = ask(&c, &prompt, err);
    else if (ok)
        ok = converse(&c, err);
    chat_images_keep(&c.images, 0);
    hearth_close(c.model);
    json_decref(c.messages);
    bytes_free(&prompt);
    return ok;
}
