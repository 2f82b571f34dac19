/* The `for` statement and its variable `loop`. */
#include "text/jinja/evaluator.h"

/* Whether the loop has an item `index`. Its condition runs as late as can be, since the body may change the answer. */
static bool reaches(scope *s, size_t index)
{
    loop_state *loop = &s->loop;
    while (loop->statement->condition && loop->passed->count <= index && loop->examined < loop->source.count) {
        value item = list_item(&loop->source, loop->examined++);
        scope *trial = scope_open(s);
        scope_assign(trial, loop->statement->left, item);
        if (value_truth(scope_evaluate(trial, loop->statement->condition)))
            list_push(s->evaluator->run, loop->passed, item);
        scope_close(trial);
    }
    return index < loop->passed->count;
}

/* Runs one pass, and says whether another is worth running. A pass that neither looked at its item nor did anything
 * would be repeated exactly by all the rest. Templates that search with `if not ns.found` and no `break`, once for
 * each message, are linear because of this. */
static bool run_pass(scope *s)
{
    jinja_run *r = s->evaluator->run;
    const node *statement = s->loop.statement;
    uint64_t changes = r->changes;
    size_t written = r->text.length;

    scope *pass = scope_open(s);
    scope_set(pass, SYMBOL_LOOP, (value){.kind = VALUE_LOOP, .serial = s->serial, .scope = s});
    scope_assign(pass, statement->left, list_item(s->loop.passed, s->loop.index));
    flow next = scope_execute(pass, statement->body);
    bool idle = !pass->was_read && r->changes == changes && r->text.length == written;
    scope_close(pass);
    return next != FLOW_BREAK && !(idle && !statement->condition && statement->left->kind == NODE_NAME);
}

flow loop_execute(scope *s, const node *statement, value items, int depth)
{
    jinja_run *r = s->evaluator->run;
    s = scope_open(s);
    s->loop = (loop_state){.statement = statement, .source = *value_items(r, items), .depth = depth};
    s->loop.passed = statement->condition ? value_new_list(r, LIST_PLAIN, 0).list : &s->loop.source;
    while (reaches(s, s->loop.index) && run_pass(s))
        s->loop.index++;
    flow next = s->loop.passed->count ? FLOW_NEXT : scope_execute(s, statement->otherwise);
    scope_close(s);
    return next;
}

value loop_attribute(jinja_run *r, value loop, span name)
{
    scope *s = scope_of(r, loop);
    s->evaluator->run->changes++; /* to run_pass, this is a look at the item, even through another name */
    size_t index = s->loop.index;
    if (span_is(name, "index") || span_is(name, "index0"))
        return INTEGER(index + span_is(name, "index"));
    if (span_is(name, "first"))
        return BOOLEAN(index == 0);
    if (span_is(name, "last"))
        return BOOLEAN(!reaches(s, index + 1));
    if (span_is(name, "previtem") && index)
        return list_item(s->loop.passed, index - 1);
    if (span_is(name, "nextitem") && reaches(s, index + 1))
        return list_item(s->loop.passed, index + 1);
    if (span_is(name, "depth") || span_is(name, "depth0"))
        return INTEGER(s->loop.depth + span_is(name, "depth"));
    if (!span_is(name, "length") && !span_is(name, "revindex") && !span_is(name, "revindex0"))
        return UNDEFINED(name);
    reaches(s, SIZE_MAX);
    return INTEGER(s->loop.passed->count - (span_is(name, "length") ? 0 : index + span_is(name, "revindex0")));
}
