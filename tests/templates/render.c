/* Renders templates for the Python tests. Each line of standard input is {"template", "requests", "chat"}, and gets a
 * line of results: a string for each request, or {"error"}. With "chat" they go through chat.h, else jinja.h. */
#include "base/log.h"
#include "text/chat.h"
#include "text/jinja.h"
#include "text/json.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

static void write_result(bytes *out, bool ok, const bytes *text, const error *err)
{
    if (ok) {
        json_write_string(out, text->data, text->length);
        return;
    }
    bytes_append_text(out, "{\"error\":");
    json_write_string(out, err->message, strlen(err->message));
    bytes_append_text(out, "}");
}

static void answer(const json_t *job, const source *no_keys, bytes *out)
{
    const json_t *text = json_object_get(job, "template"), *requests = json_object_get(job, "requests");
    bool as_chat = json_is_true(json_object_get(job, "chat"));
    error err;
    chat_template *chat = as_chat ? chat_template_open(no_keys, json_string_value(text), &err) : NULL;
    jinja *template = as_chat ? NULL : jinja_open(json_string_value(text), json_string_length(text), &err);
    bytes_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(requests); i++) {
        bytes rendered = {0};
        bool ok = chat ? chat_template_render(chat, json_array_get(requests, i), &rendered, &err)
                       : template && jinja_render(template, json_array_get(requests, i), &rendered, &err);
        bytes_append_text(out, i ? "," : "");
        write_result(out, ok, &rendered, &err);
        bytes_free(&rendered);
    }
    bytes_append_text(out, "]");
    chat_template_close(chat);
    jinja_close(template);
}

static bool read_line(bytes *line)
{
    char piece[4096];
    bytes_truncate(line, 0);
    while ((!line->length || line->data[line->length - 1] != '\n') && fgets(piece, sizeof piece, stdin))
        bytes_append_text(line, piece);
    return line->length > 0;
}

int main(void)
{
    (void)setlocale(LC_NUMERIC, ""); /* as many programs do that embed a library */
    log_configure(LOG_NOTICE, NULL, NULL);
    source *no_keys = source_new(NULL);
    bytes line = {0}, out = {0};
    bool ok = no_keys != NULL;
    while (ok && read_line(&line)) {
        json_t *job = json_parse(line.data, line.length, NULL);
        bytes_truncate(&out, 0);
        if (job)
            answer(job, no_keys, &out);
        ok = job && !out.failed && puts(out.data) >= 0;
        json_decref(job);
    }
    bytes_free(&line);
    bytes_free(&out);
    source_close(no_keys);
    return !ok;
}
