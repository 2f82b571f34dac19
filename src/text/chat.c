#include "text/chat.h"

#include "base/common.h"
#include "base/log.h"
#include "text/chat_form.h"
#include "text/json.h"

#include <stdlib.h>
#include <string.h>

struct chat_template {
    bytes text;
    chat_form plain;
    chat_form with_tools; /* zeroed unless the file has a second template for requests with tools */
};

static const char chatml[] = "{% for message in messages %}"
                             "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
                             "{% endfor %}"
                             "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

static json_t *special_tokens(const source *file)
{
    static const char *const names[][2] = {
        {"bos_token", "tokenizer.ggml.bos_token_id"},
        {"eos_token", "tokenizer.ggml.eos_token_id"},
        {"unk_token", "tokenizer.ggml.unknown_token_id"},
        {"pad_token", "tokenizer.ggml.padding_token_id"},
    };
    json_t *tokens = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        int64_t id;
        key_text text;
        if (!key_integer(source_find_key(file, names[i][1]), 0, &id) ||
            !key_string(source_find_key(file, "tokenizer.ggml.tokens"), (size_t)id, &text))
            text = (key_text){"", 0};
        if (json_object_set_new(tokens, names[i][0], json_from_bytes(text.data, text.length))) {
            json_decref(tokens);
            return NULL;
        }
    }
    return tokens;
}

static bool find_template(const source *file, const char *name, key_text *text)
{
    return key_string(source_find_key(file, name), 0, text) && text->length;
}

static key_text choose_text(const source *file, const char *override)
{
    key_text text = {override, override ? strlen(override) : 0};
    if (!override && !find_template(file, "tokenizer.chat_template", &text)) {
        log_line(LOG_NOTICE, "the model has no chat template, so ChatML is used; --chat-template-file gives another");
        text.data = "chatml";
    }
    return strcmp(text.data, "chatml") ? text : (key_text){chatml, strlen(chatml)};
}

static bool open_forms(chat_template *t, const source *file, const char *override, json_t *tokens, error *err)
{
    key_text text = choose_text(file, override);
    if (!strstr(text.data, "{{") && !strstr(text.data, "{%"))
        return FAIL(err, HEARTH_UNSUPPORTED, "\"%.40s\" is neither Jinja text nor the name \"chatml\"", text.data);
    bytes_append(&t->text, text.data, text.length);
    if (t->text.failed)
        return FAIL_NO_MEMORY(err);
    if (!chat_form_open(&t->plain, text.data, text.length, tokens, err))
        return false;
    return override || !find_template(file, "tokenizer.chat_template.tool_use", &text) ||
           chat_form_open(&t->with_tools, text.data, text.length, tokens, err);
}

chat_template *chat_template_open(const source *file, const char *override, error *err)
{
    chat_template *t = calloc(1, sizeof *t);
    json_t *tokens = special_tokens(file);
    bool ok = t && tokens ? open_forms(t, file, override, tokens, err) : FAIL_NO_MEMORY(err);
    json_decref(tokens);
    if (ok)
        return t;
    error_prefix(err, "chat template");
    chat_template_close(t);
    return NULL;
}

void chat_template_close(chat_template *t)
{
    if (!t)
        return;
    chat_form_close(&t->plain);
    chat_form_close(&t->with_tools);
    bytes_free(&t->text);
    free(t);
}

const char *chat_template_text(const chat_template *t)
{
    return t->text.data;
}

static bool render_mended(const chat_form *form, const json_t *request, chat_mending mending, bytes *out, error *err)
{
    json_t *messages = chat_mend_messages(json_object_get(request, "messages"), mending);
    bool ok = messages ? chat_form_render(form, request, messages, out, err) : FAIL_NO_MEMORY(err);
    json_decref(messages);
    return ok;
}

static const chat_form *form_for(const chat_template *t, const json_t *request)
{
    bool has_tools = json_array_size(json_object_get(request, "tools")) > 0;
    return has_tools && t->with_tools.template ? &t->with_tools : &t->plain;
}

bool chat_template_render_unmended(const chat_template *t, const json_t *request, bytes *out, error *err)
{
    return render_mended(form_for(t, request), request, MEND_NOTHING, out, err);
}

bool chat_template_render(const chat_template *t, const json_t *request, bytes *out, error *err)
{
    if (!chat_check_messages(json_object_get(request, "messages"), err))
        return false;
    const chat_form *form = form_for(t, request);
    error first, last;
    if (render_mended(form, request, MEND_NOTHING, out, &first))
        return true;
    last = first;
    for (chat_mending mending = MEND_SYSTEM; mending <= MEND_NO_SYSTEM && last.status == HEARTH_INVALID; mending++) {
        if (render_mended(form, request, mending, out, &last)) {
            log_line(LOG_INFO, "the messages were rearranged, since the chat template refused them: %s", first.message);
            return true;
        }
    }
    const error *cause = last.status == HEARTH_INVALID ? &first : &last;
    return FAIL(err, cause->status, "chat template: %s", cause->message);
}
