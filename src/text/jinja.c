#include "text/jinja.h"

#include "text/jinja/evaluator.h"

#include <stdlib.h>

struct jinja {
    arena memory;
    syntax_tree tree;
    size_t text_bytes;
};

typedef struct parse_task {
    jinja *template;
    span text;
} parse_task;

typedef struct render_task {
    const jinja *template;
    const json_t *variables;
} render_task;

static void parse(jinja_run *r, void *context)
{
    parse_task *task = context;
    jinja_allow(r, task->text.length);
    task->template->tree = jinja_parse(r, task->text);
}

static void render(jinja_run *r, void *context)
{
    const render_task *task = context;
    jinja_allow(r, task->template->text_bytes);
    jinja_evaluate(r, &task->template->tree, task->variables);
}

jinja *jinja_open(const char *text, size_t length, error *err)
{
    jinja *template = calloc(1, sizeof *template);
    if (!template) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    jinja_run run = {.err = err};
    bool ok = jinja_guard(&run, parse, &(parse_task){template, {text, length}});
    bytes_free(&run.text);
    template->memory = run.memory;
    template->text_bytes = length;
    if (ok)
        return template;
    jinja_close(template);
    return NULL;
}

void jinja_close(jinja *template)
{
    if (template)
        arena_free(&template->memory);
    free(template);
}

bool jinja_render(const jinja *template, const json_t *variables, bytes *out, error *err)
{
    jinja_run run = {.err = err};
    bool ok = jinja_guard(&run, render, &(render_task){template, variables});
    arena_free(&run.memory);
    if (ok)
        bytes_append(out, run.text.data, run.text.length);
    bytes_free(&run.text);
    return ok && (!out->failed || FAIL_NO_MEMORY(err));
}
