#include "text/chat_form.h"

#include "base/common.h"
#include "text/json.h"

#include <string.h>

#define MARK "h3arth"
#define USER "{\"role\":\"user\",\"content\":\"a\"}"
#define MARKED(role) "{\"role\":\"" role "\",\"content\":\"" MARK "\"}"
#define CALLS(value)                                                                                                   \
    "\"tool_calls\":[{\"id\":\"call12345\",\"type\":\"function\",\"function\":{\"name\":\"f\",\"arguments\":"          \
    "{\"x\":\"" value "\"}}}]"
#define CALL(value) "{\"role\":\"assistant\"," CALLS(value) "}"
#define RESULT(value) "{\"role\":\"tool\",\"tool_call_id\":\"call12345\",\"name\":\"f\",\"content\":\"" value "\"}"
#define TOOLS                                                                                                          \
    "\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"description\":\"d\",\"parameters\":{\"type\":"   \
    "\"object\",\"properties\":{\"x\":{\"type\":\"string\",\"description\":\"d\"}},\"required\":[\"x\"]}}}]"

/* Requests with MARK as the content of one role's message. */
static const char *const content_trials[] = {
    [ROLE_SYSTEM] = "{\"messages\":[" MARKED("system") "," USER "]}",
    [ROLE_USER] = "{\"messages\":[" MARKED("user") "]}",
    [ROLE_ASSISTANT] = "{\"messages\":[" USER "," MARKED("assistant") "," USER "]}",
    [ROLE_TOOL] = "{\"messages\":[" USER "," CALL("b") "," RESULT(MARK) "]," TOOLS "}",
};
static const char call_trial[] = "{\"messages\":[" USER "," CALL(MARK) "," RESULT("b") "]," TOOLS "}";

#define REASONED(more)                                                                                                 \
    "{\"messages\":[" USER ",{\"role\":\"assistant\",\"reasoning_content\":\"" MARK "\",\"content\":\"b\"" more "}],"  \
    "\"add_generation_prompt\":false}"
static const char reasoning_trial[] = REASONED("");
static const char reasoned_call_trial[] = REASONED("," CALLS("b"));

typedef struct prober {
    chat_form *form;
    bytes text;    /* of the last trial; empty if it failed */
    bool ran_away; /* past a limit, which further trials would only hit again */
    bool out_of_memory;
} prober;

bool chat_form_render(const chat_form *form, const json_t *request, const json_t *messages, bytes *out, error *err)
{
    json_t *variables = json_shallow_copy(request);
    if (!json_array_size(json_object_get(variables, "tools")))
        json_object_del(variables, "tools");
    bool ok = !json_object_update_missing(variables, form->defaults) &&
              !json_object_set_new(variables, "messages", chat_shape_messages(messages, &form->habits));
    ok = ok ? jinja_render(form->template, variables, out, err) : FAIL_NO_MEMORY(err);
    json_decref(variables);
    return ok;
}

/* Whether the template shows MARK as text, and not inside Python's picture of a list or a dict. */
static bool shows_mark(prober *p, const char *trial)
{
    bytes_truncate(&p->text, 0);
    if (p->ran_away)
        return false;
    error err = {HEARTH_NO_MEMORY};
    json_t *request = json_parse(trial, strlen(trial), NULL);
    bool ok = request && chat_form_render(p->form, request, json_object_get(request, "messages"), &p->text, &err);
    json_decref(request);
    p->ran_away = !ok && err.status == HEARTH_UNSUPPORTED;
    p->out_of_memory |= !ok && err.status == HEARTH_NO_MEMORY;
    return ok && strstr(p->text.data, MARK) && !strstr(p->text.data, "': '" MARK);
}

static void probe_content(prober *p, chat_role role)
{
    content_form *form = &p->form->habits.content[role];
    bool takes_string = shows_mark(p, content_trials[role]);
    bytes from_string = p->text;
    p->text = (bytes){0};
    *form = CONTENT_PARTS;
    if (!shows_mark(p, content_trials[role]) || strstr(p->text.data, "\"text\""))
        *form = CONTENT_STRING;
    else if (takes_string)
        *form = strcmp(from_string.data, p->text.data) ? CONTENT_STRING : CONTENT_EITHER;
    bytes_free(&from_string);
}

static void probe_calls(prober *p)
{
    chat_habits *habits = &p->form->habits;
    for (int choice = 0; choice < 4; choice++) {
        habits->arguments_as_text = choice & 1;
        habits->null_beside_calls = choice & 2;
        if (shows_mark(p, call_trial))
            return;
    }
    habits->arguments_as_text = habits->null_beside_calls = false;
}

static void probe_reasoning(prober *p)
{
    chat_habits *habits = &p->form->habits;
    for (habits->reasoning = 0; habits->reasoning <= REASONING_THINKING_PART; habits->reasoning++) {
        if (shows_mark(p, reasoning_trial) && !strstr(p->text.data, "\"" MARK)) {
            habits->reasoning_or_text = !shows_mark(p, reasoned_call_trial) && !p->text.length;
            return;
        }
    }
    habits->reasoning = REASONING_CONTENT;
}

/* transformers passes none for no tools, but some templates then count or walk them. */
static void probe_no_tools(prober *p)
{
    json_t *defaults = p->form->defaults;
    if (shows_mark(p, content_trials[ROLE_USER]) || p->text.length)
        return;
    p->out_of_memory |= json_object_set_new(defaults, "tools", json_array()) != 0;
    if (!shows_mark(p, content_trials[ROLE_USER]) && !p->text.length)
        p->out_of_memory |= json_object_set_new(defaults, "tools", json_null()) != 0;
}

bool chat_form_open(chat_form *form, const char *text, size_t length, json_t *special_tokens, error *err)
{
    form->template = jinja_open(text, length, err);
    if (!form->template)
        return false;
    form->defaults = json_pack("{sbsnsn}", "add_generation_prompt", true, "tools", "documents");
    if (json_object_update(form->defaults, special_tokens))
        return FAIL_NO_MEMORY(err);
    form->habits.knows_developer = strstr(text, "'developer'") || strstr(text, "\"developer\"");

    prober p = {.form = form};
    probe_no_tools(&p);
    probe_content(&p, ROLE_USER); /* first, since every other trial has a user message */
    probe_content(&p, ROLE_SYSTEM);
    probe_content(&p, ROLE_ASSISTANT);
    probe_calls(&p);
    probe_reasoning(&p);
    probe_content(&p, ROLE_TOOL);
    bytes_free(&p.text);
    return !p.out_of_memory || FAIL_NO_MEMORY(err);
}

void chat_form_close(chat_form *form)
{
    jinja_close(form->template);
    json_decref(form->defaults);
}
