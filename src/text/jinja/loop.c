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

static bool is_item(const node *n, size_t item)
{
    return n->kind == NODE_NAME && n->symbol == item;
}

/* Whether an expression looks at nothing but constants and the item's own fields. */
static bool tests_only(const node *n, size_t item, int depth)
{
    if (!depth)
        return false;
    switch (n->kind) {
    case NODE_ATTRIBUTE:
    case NODE_SUBSCRIPT:
        return is_item(n->left, item) && (n->kind == NODE_ATTRIBUTE || n->right->kind == NODE_CONSTANT);
    case NODE_NOT:
        return tests_only(n->left, item, depth - 1);
    case NODE_BINARY:
        return (n->op == OP_AND || n->op == OP_OR) && tests_only(n->left, item, depth - 1) &&
               tests_only(n->right, item, depth - 1);
    case NODE_COMPARE:
        return !n->items->next && tests_only(n->left, item, depth - 1) &&
               tests_only(n->items->right, item, depth - 1) &&
               (n->left->kind == NODE_CONSTANT || n->items->right->kind == NODE_CONSTANT);
    default:
        return n->kind == NODE_CONSTANT || is_item(n, item);
    }
}

/* {% for item in items %}{% if TEST %}{% set ns.flag = CONSTANT %}{% endif %}{% endfor %} */
static bool is_search(const node *statement)
{
    enum { TEST_DEPTH_LIMIT = 5 };
    const node *body = statement->body;
    if (statement->condition || statement->left->kind != NODE_NAME || !body || body->next || body->kind != NODE_IF)
        return false;
    const node *branch = body->items, *set = branch->body;
    return !branch->next && set && !set->next && set->kind == NODE_SET && set->left->kind == NODE_ATTRIBUTE &&
           set->right->kind == NODE_CONSTANT &&
           tests_only(branch->condition, statement->left->symbol, TEST_DEPTH_LIMIT);
}

/* A search through the end of a list that it has been through before needs only the pass of its last hit. Templates
 * that look ahead from each message are linear because of this. */
static void run_search(scope *s)
{
    jinja_run *r = s->evaluator->run;
    loop_state *loop = &s->loop;
    finished_search *known = &s->evaluator->search;
    finished_search now = {loop->statement, loop->source.items, loop->source.items + loop->source.count, NULL,
                           r->edits};
    if (known->statement == now.statement && known->end == now.end && known->first <= now.first &&
        known->edits == now.edits) {
        if (known->last_hit && known->last_hit >= now.first) {
            loop->index = (size_t)(known->last_hit - now.first);
            run_pass(s);
        }
        return;
    }
    bool has_only_dicts = true; /* a namespace's fields may change without an edit */
    for (; loop->index < loop->source.count; loop->index++) {
        uint64_t changes = r->changes;
        run_pass(s);
        now.last_hit = r->changes != changes ? &now.first[loop->index] : now.last_hit;
        has_only_dicts &= now.first[loop->index].kind == VALUE_DICT;
    }
    if (has_only_dicts)
        *known = now;
}

flow loop_execute(scope *s, const node *statement, value items, int depth)
{
    jinja_run *r = s->evaluator->run;
    s = scope_open(s);
    s->loop = (loop_state){.statement = statement, .source = *value_items(r, items), .depth = depth};
    s->loop.passed = statement->condition ? value_new_list(r, LIST_PLAIN, 0).list : &s->loop.source;
    if (s->loop.source.count && s->loop.source.form != LIST_RANGE && is_search(statement))
        run_search(s);
    else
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
