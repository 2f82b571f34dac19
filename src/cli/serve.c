#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "base/process.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/setup.h"
#include "cli/words.h"
#include "server/server.h"

#include <string.h>

/* One key a line. Lines that start with # are comments. */
static bool read_key_file(settings *s, error *err)
{
    if (!s->serve.key_file)
        return true;
    bytes text = {0};
    int before = s->serve.keys.count;
    bool ok = input_read_file(s->serve.key_file, TEXT_PLAIN_NEWLINES, &text, err);
    word line;
    for (const char *rest = text.data; ok && words_next(&rest, "\n", &line);) {
        size_t indent = strspn(line.text, " \t");
        line = (word){line.text + indent, line.length - indent};
        while (line.length && strchr(" \t", line.text[line.length - 1]))
            line.length--;
        if (line.length && line.text[0] != '#')
            ok = text_list_add(&s->memory, &s->serve.keys, line.text, line.length, err);
    }
    bytes_free(&text);
    return ok && (s->serve.keys.count > before || FAIL(err, HEARTH_INVALID, "%s holds no key", s->serve.key_file));
}

static server_texts as_texts(text_list list)
{
    return (server_texts){list.items, list.count};
}

static server *start_listening(const settings *s, error *err)
{
    server_options options = {
        .host = s->serve.host,
        .port = s->serve.port,
        .keys = as_texts(s->serve.keys),
        .origins = as_texts(s->serve.origins),
        .hosts = as_texts(s->serve.hosts),
        .timeout_seconds = s->serve.timeout_seconds,
        .reply = s->reply.defaults,
    };
    return server_open(&options, err);
}

/* A broken template from a flag is an error. One from the file spoils only the chat routes. */
static bool check_template(const settings *s, const hearth_model *model, error *err)
{
    if (hearth_chat_template(model, err))
        return true;
    if (!s->model.chat_template)
        log_line(LOG_NOTICE, "chat requests will fail without --chat-template-file: %s", err->message);
    return !s->model.chat_template;
}

static bool serve_until_stopped(settings *s, server *http, hearth_model *model, error *err)
{
    const char *alias = s->serve.alias;
    const char *name = alias ? arena_text(&s->memory, alias, strcspn(alias, ",")) : model_label(s);
    if (!name)
        return FAIL_NO_MEMORY(err);
    interrupt_catch(CATCH_CTRL_C_AND_TERMINATE);
    if (!server_offer(http, model, name, s->model.path, err))
        return false;
    const hearth_info *info = hearth_describe(model);
    log_line(LOG_INFO, "%s runs on %s, with a context of %d tokens", name, info->device, info->context);
    log_line(LOG_INFO, "listening on %s", server_url(http));
    interrupt_wait();
    log_line(LOG_INFO, "stopping");
    return true;
}

bool run_serve(settings *s, error *err)
{
    if (s->model.sequences <= 0)
        s->model.sequences = SERVE_SEQUENCES;
    if (!read_key_file(s, err) || !reply_flags_complete(&s->reply, &s->memory, err))
        return false;
    /* The port first, so that one in use costs no download. */
    server *http = start_listening(s, err);
    hearth_model *model = http ? open_model(s, err) : NULL;
    bool ok = model && check_template(s, model, err) && serve_until_stopped(s, http, model, err);
    server_close(http);
    hearth_close(model);
    return ok;
}
