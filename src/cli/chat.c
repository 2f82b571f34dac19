#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/setup.h"
#include "cli/words.h"
#include "text/json.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef HAVE_LIBEDIT
#include <editline/readline.h>
#endif

enum { INTERRUPT_CHECK_US = 50000 };

typedef struct chat {
    settings *settings;
    hearth_model *model;
    json_t *messages;
    size_t kept_messages; /* by /clear: the system message, if there is one */
    bool is_interactive;
} chat;

static void report_end(const chat *c, const hearth_event *last)
{
    if (last->finish == HEARTH_FINISH_CONTEXT)
        log_line(LOG_NOTICE, "the reply stopped because the context of %d tokens is full; -c sets its size",
                 hearth_describe(c->model)->context);
    if (last->generated_tokens > 1 && last->prompt_us > 0 && last->generate_us > 0) {
        int read = last->prompt_tokens - last->cached_tokens;
        log_line(c->is_interactive ? LOG_INFO : LOG_DEBUG, "read %d tokens at %.1f/s, wrote %d at %.1f/s", read,
                 1e6 * read / (double)last->prompt_us, last->generated_tokens,
                 1e6 * (last->generated_tokens - 1) / (double)last->generate_us);
    }
}

/* Prints the reply as it comes, until it ends or Ctrl-C stops it. */
static const hearth_event *follow(hearth_request *request, bytes *reply)
{
    for (;;) {
        if (interrupt_seen() || ferror(stdout))
            hearth_cancel(request);
        const hearth_event *event = hearth_wait(request, INTERRUPT_CHECK_US);
        if (!event)
            continue;
        bytes_append(reply, event->text, event->length);
        console_print_text(event->text, event->length);
        fflush(stdout);
        if (event->finish != HEARTH_RUNNING)
            return event;
    }
}

static bool generate(chat *c, const int32_t *tokens, size_t count, bytes *reply, error *err)
{
    hearth_generate_options options = reply_defaults_options(&c->settings->reply.defaults);
    options.prompt = tokens;
    options.prompt_count = count;
    hearth_request *request = hearth_generate(c->model, &options, err);
    if (!request)
        return false;
    interrupt_catch(CATCH_CTRL_C);
    const hearth_event *last = follow(request, reply);
    interrupt_catch(CATCH_NOTHING);
    bool failed = last->finish == HEARTH_FINISH_FAILED;
    if (reply->length || !failed)
        putchar('\n');
    fflush(stdout);
    if (failed)
        *err = *last->error;
    else
        report_end(c, last);
    hearth_request_close(request);
    return !failed && (!reply->failed || FAIL_NO_MEMORY(err));
}

static bool add_message(chat *c, const char *role, const bytes *text, error *err)
{
    json_t *message = json_pack("{ss so}", "role", role, "content", json_from_bytes(text->data, text->length));
    return !json_array_append_new(c->messages, message) || FAIL_NO_MEMORY(err);
}

static void keep_messages(chat *c, size_t count)
{
    while (json_array_size(c->messages) > count)
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
}

static bool answer(chat *c, error *err)
{
    bytes messages = {0}, reply = {0};
    json_write(&messages, c->messages);
    hearth_chat request = {
        .size = sizeof request, .messages = messages.data, .variables = c->settings->reply.defaults.template_variables};
    bool ok = !messages.failed || FAIL_NO_MEMORY(err);
    hearth_prompt *prompt = ok ? hearth_chat_prompt(c->model, &request, err) : NULL;
    ok = prompt && generate(c, prompt->tokens, prompt->token_count, &reply, err) &&
         add_message(c, "assistant", &reply, err);
    hearth_free(prompt);
    bytes_free(&messages);
    bytes_free(&reply);
    return ok;
}

static bool continue_text(chat *c, const bytes *text, error *err)
{
    size_t count;
    bytes reply = {0};
    int32_t *tokens =
        hearth_tokenize(c->model, text->data, text->length, HEARTH_ADD_SPECIAL | HEARTH_PARSE_SPECIAL, &count, err);
    bool ok = tokens && generate(c, tokens, count, &reply, err);
    hearth_free(tokens);
    bytes_free(&reply);
    return ok;
}

/* Appends a line without its ending. False at the end of the input. */
static bool read_line(const chat *c, const char *prompt, bytes *line)
{
#ifdef HAVE_LIBEDIT
    if (c->is_interactive) {
        char *typed = readline(prompt);
        if (!typed)
            return false;
        if (*typed)
            add_history(typed);
        bytes_append_text(line, typed);
        free(typed);
        return true;
    }
#endif
    if (c->is_interactive) {
        fputs(prompt, stdout);
        fflush(stdout);
    }
    size_t start = line->length;
    int next;
    bytes_append_text(line, "");
    while (!line->failed && (next = getchar()) != EOF && next != '\n')
        bytes_append(line, &(char){(char)next}, 1);
    bool has_line = !feof(stdin) || line->length > start;
    if (line->length > start && line->data[line->length - 1] == '\r')
        bytes_truncate(line, line->length - 1);
    return has_line && !ferror(stdin);
}

/* A line that ends in a backslash goes on in the next. */
static bool read_turn(const chat *c, bytes *turn)
{
    bytes_truncate(turn, 0);
    if (!read_line(c, "> ", turn))
        return false;
    while (!turn->failed && turn->length && turn->data[turn->length - 1] == '\\') {
        turn->data[turn->length - 1] = '\n';
        if (!read_line(c, ". ", turn))
            break;
    }
    return true;
}

/* A turn that fails leaves the conversation as it was. */
static bool take_turn(chat *c, const bytes *turn, error *err)
{
    size_t before = json_array_size(c->messages);
    if (!strcmp(turn->data, "/clear")) {
        keep_messages(c, c->kept_messages);
        return true;
    }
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
    if (add_message(c, "user", turn, err) && answer(c, err))
        return true;
    keep_messages(c, before);
    return false;
}

static bool converse(chat *c, error *err)
{
    c->is_interactive = stream_is_terminal(stdin) && stream_is_terminal(stdout);
    if (c->is_interactive) {
        setlocale(LC_CTYPE, ""); /* for the line editor */
        puts("Ctrl-C stops a reply, /regen writes it again, /clear starts over, and /exit or Ctrl-D leaves.");
    }
    bytes turn = {0};
    bool ok = true;
    while (ok && read_turn(c, &turn)) {
        ok = !turn.failed || FAIL_NO_MEMORY(err);
        if (!ok || words_find("/exit /quit", turn.data) >= 0)
            break;
        if (!turn.length || take_turn(c, &turn, err))
            continue;
        ok = c->is_interactive;
        if (ok)
            fprintf(stderr, "hearth: error: %s%s\n", err->message,
                    err->status == HEARTH_TOO_LONG ? "; /clear starts over" : "");
    }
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
    unsigned options = TEXT_PLAIN_NEWLINES | TEXT_TRIM_NEWLINE | (s->no_escape ? 0 : TEXT_ESCAPES);
    if ((input_has_prompt(s) || s->no_conversation) && !input_read_prompt(s, options, prompt, err))
        return false;
    if (!add_system_message(c, options, err) || !reply_flags_complete(&s->reply, &s->memory, err))
        return false;
    c->model = choose_cache_folder(s, err) ? open_model(s, err) : NULL;
    return c->model && (s->no_conversation || hearth_chat_template(c->model, err));
}

bool run_chat(settings *s, error *err)
{
    chat c = {.settings = s, .messages = json_array()};
    bytes prompt = {0};
    bool ok = prepare(&c, &prompt, err);
    if (ok && s->no_conversation)
        ok = continue_text(&c, &prompt, err);
    else if (ok && input_has_prompt(s))
        ok = add_message(&c, "user", &prompt, err) && answer(&c, err);
    else if (ok)
        ok = converse(&c, err);
    hearth_close(c.model);
    json_decref(c.messages);
    bytes_free(&prompt);
    return ok;
}
