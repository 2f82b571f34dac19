#include "text/jinja/evaluator.h"

#include "text/jinja/print.h"

enum { FEW_ARGUMENTS = 4 }; /* this many stay on the C stack */

/* `few` has FEW_ARGUMENTS zeroed cells. */
static call_arguments evaluate_arguments(scope *s, const node *n, value *few)
{
    jinja_run *r = s->evaluator->run;
    list items = {.items = few, .room = FEW_ARGUMENTS};
    dict *named = NULL;
    for (const node *a = n->items; a; a = a->next) {
        bool is_named = a->kind == NODE_KEYWORD || (a->kind == NODE_SPREAD && a->flag);
        value v = scope_evaluate(s, is_named || a->kind == NODE_SPREAD ? a->left : a);
        if (is_named && !named)
            named = value_new_dict(r).dict;
        if (a->kind == NODE_KEYWORD)
            dict_set(r, named, STRING(a->name), v);
        else if (is_named)
            dict_update(r, named, v);
        else if (a->kind == NODE_SPREAD)
            list_extend(r, &items, value_items(r, v));
        else
            list_push(r, &items, v);
    }
    r->line = n->line;
    return (call_arguments){items.items, items.count, named};
}

static bool is_parameter(jinja_run *r, const node *parameter, span name)
{
    for (; parameter; parameter = parameter->next) {
        jinja_scan(r, name.length);
        if (span_equal(parameter->name, name))
            return true;
    }
    return false;
}

/* Binds `caller`, `varargs` and `kwargs`, given the parameters that arguments by position left over. */
static void bind_extras(scope *s, const node *macro, const call_arguments *a, size_t used, const node *unfilled)
{
    jinja_run *r = s->evaluator->run;
    value varargs = macro->flag ? value_new_list(r, LIST_TUPLE, 0) : NONE;
    value kwargs = macro->flag ? value_new_dict(r) : NONE;
    for (; used < a->count; used++) {
        if (!macro->flag)
            jinja_fail(r, "too many arguments for the macro `%.*s`", SPAN_ARGS(macro->name));
        list_push(r, varargs.list, a->items[used]);
    }
    for (size_t i = 0; a->named && i < a->named->count; i++) {
        const struct dict_entry *entry = &a->named->entries[i];
        span name = value_string(r, entry->key);
        if (is_parameter(r, unfilled, name))
            continue;
        if (span_is(name, "caller"))
            scope_set(s, SYMBOL_CALLER, entry->item);
        else if (macro->flag)
            dict_set(r, kwargs.dict, entry->key, entry->item);
        else
            jinja_fail(r, "the macro `%.*s` takes no argument `%.*s`", SPAN_ARGS(macro->name), SPAN_ARGS(name));
    }
    if (macro->flag) {
        scope_set(s, SYMBOL_VARARGS, varargs);
        scope_set(s, SYMBOL_KWARGS, kwargs);
    }
}

static void run_macro(jinja_run *r, value callee, const call_arguments *a)
{
    scope *s = scope_open(scope_of(r, callee));
    const node *parameter = callee.macro->items;
    size_t used = 0;
    for (; parameter && used < a->count; parameter = parameter->next)
        scope_set(s, parameter->symbol, a->items[used++]);
    bind_extras(s, callee.macro, a, used, parameter);
    for (; parameter; parameter = parameter->next) {
        const value *given = a->named ? dict_find(r, a->named, STRING(parameter->name)) : NULL;
        value v = given ? *given : parameter->left ? scope_evaluate(s, parameter->left) : UNDEFINED(parameter->name);
        scope_set(s, parameter->symbol, v);
    }
    scope_execute(s, callee.macro->body);
    scope_close(s);
}

static void run_loop_again(jinja_run *r, value callee, const call_arguments *a)
{
    scope *s = scope_of(r, callee);
    if (!s->loop.statement->flag || a->count != 1)
        jinja_fail(r, "`loop(items)` needs one argument and a loop marked `recursive`");
    loop_execute(s->parent, s->loop.statement, a->items[0], s->loop.depth + 1);
}

static value call(evaluator *e, value callee, const call_arguments *a)
{
    jinja_run *r = e->run;
    if (callee.kind == VALUE_FUNCTION)
        return builtin_call(r, callee.function, callee.self ? *callee.self : NONE, a);
    if (callee.kind != VALUE_MACRO && callee.kind != VALUE_LOOP)
        value_reject(r, callee, "something to call");
    if (++e->calls > JINJA_NESTING_LIMIT)
        jinja_fail_limit(r, "the template's calls are nested deeper than 256 levels");
    size_t mark = r->text.length;
    if (callee.kind == VALUE_MACRO)
        run_macro(r, callee, a);
    else
        run_loop_again(r, callee, a);
    e->calls--;
    return STRING(jinja_take(r, mark));
}

/* A call, a filter or a test. */
static value evaluate_call(scope *s, const node *n)
{
    jinja_run *r = s->evaluator->run;
    bool on_attribute = n->kind == NODE_CALL && n->left->kind == NODE_ATTRIBUTE;
    value subject = scope_evaluate(s, on_attribute ? n->left->left : n->left), few[FEW_ARGUMENTS] = {0};
    call_arguments a = evaluate_arguments(s, n, few);
    const builtin *f = on_attribute ? builtin_method(subject, n->left->name) : n->builtin;
    if (f)
        return builtin_call(r, f, subject, &a);
    if (n->kind != NODE_CALL)
        jinja_fail(r, "unknown %s `%.*s`", n->kind == NODE_TEST ? "test" : "filter", SPAN_ARGS(n->name));
    value callee = on_attribute ? value_attribute(r, subject, n->left->name) : subject;
    if (on_attribute && callee.kind == VALUE_UNDEFINED)
        jinja_fail(r, "%s has no method `%.*s`", value_type_name(subject), SPAN_ARGS(n->left->name));
    return call(s->evaluator, callee, &a);
}

static value evaluate_list(scope *s, const node *n)
{
    size_t count = 0;
    for (const node *item = n->items; item; item = item->next)
        count++;
    value v = value_new_list(s->evaluator->run, n->kind == NODE_TUPLE ? LIST_TUPLE : LIST_PLAIN, count);
    for (const node *item = n->items; item; item = item->next)
        list_push(s->evaluator->run, v.list, scope_evaluate(s, item));
    return v;
}

static value evaluate_dict(scope *s, const node *n)
{
    value v = value_new_dict(s->evaluator->run);
    for (const node *item = n->items; item; item = item->next->next) {
        value key = scope_evaluate(s, item);
        dict_set(s->evaluator->run, v.dict, key, scope_evaluate(s, item->next));
    }
    return v;
}

static value evaluate_slice(scope *s, const node *n)
{
    value whole = scope_evaluate(s, n->left), start = scope_evaluate(s, n->items);
    value stop = scope_evaluate(s, n->items->next), step = scope_evaluate(s, n->items->next->next);
    return value_slice(s->evaluator->run, whole, start, stop, step);
}

/* A binary operator or a subscript. */
static value evaluate_binary(scope *s, const node *n)
{
    jinja_run *r = s->evaluator->run;
    value left = scope_evaluate(s, n->left);
    if (n->op == OP_AND || n->op == OP_OR)
        return value_truth(left) == (n->op == OP_OR) ? left : scope_evaluate(s, n->right);
    value right = scope_evaluate(s, n->right);
    r->line = n->line;
    return n->kind == NODE_SUBSCRIPT ? value_subscript(r, left, right) : value_operate(r, n->op, left, right);
}

static value evaluate_comparisons(scope *s, const node *n)
{
    value left = scope_evaluate(s, n->left);
    for (const node *link = n->items; link; link = link->next) {
        value right = scope_evaluate(s, link->right);
        if (!value_truth(value_operate(s->evaluator->run, link->op, left, right)))
            return BOOLEAN(false);
        left = right;
    }
    return BOOLEAN(true);
}

static value evaluate_sign(scope *s, const node *n)
{
    value negated = value_negate(s->evaluator->run, scope_evaluate(s, n->left));
    return n->op == OP_SUBTRACT ? negated : value_negate(s->evaluator->run, negated);
}

static value evaluate_choice(scope *s, const node *n)
{
    const node *chosen = value_truth(scope_evaluate(s, n->condition)) ? n->left : n->right;
    return chosen ? scope_evaluate(s, chosen) : UNDEFINED(span_of("an `if` without `else`"));
}

static flow execute_block(scope *s, const node *n)
{
    scope *inner = scope_open(s);
    for (const node *set = n->items; set; set = set->next)
        scope_assign(inner, set->left, scope_evaluate(s, set->right));
    flow next = scope_execute(inner, n->body);
    scope_close(inner);
    return next;
}

static value evaluate_capture(scope *s, const node *n)
{
    size_t mark = s->evaluator->run->text.length;
    execute_block(s, n);
    return STRING(jinja_take(s->evaluator->run, mark));
}

static value evaluate_constant(scope *s, const node *n)
{
    (void)s;
    return n->constant;
}

static value evaluate_attribute(scope *s, const node *n)
{
    return value_attribute(s->evaluator->run, scope_evaluate(s, n->left), n->name);
}

static value evaluate_not(scope *s, const node *n)
{
    return BOOLEAN(!value_truth(scope_evaluate(s, n->left)));
}

static value evaluate_macro(scope *s, const node *n)
{
    return (value){.kind = VALUE_MACRO, .serial = s->serial, .scope = s, .macro = n};
}

value scope_evaluate(scope *s, const node *expression)
{
    static value (*const by_kind[])(scope *, const node *) = {
        [NODE_CONSTANT] = evaluate_constant, [NODE_NAME] = scope_get,           [NODE_LIST] = evaluate_list,
        [NODE_TUPLE] = evaluate_list,        [NODE_DICT] = evaluate_dict,       [NODE_ATTRIBUTE] = evaluate_attribute,
        [NODE_SUBSCRIPT] = evaluate_binary,  [NODE_SLICE] = evaluate_slice,     [NODE_CALL] = evaluate_call,
        [NODE_FILTER] = evaluate_call,       [NODE_TEST] = evaluate_call,       [NODE_NOT] = evaluate_not,
        [NODE_SIGN] = evaluate_sign,         [NODE_BINARY] = evaluate_binary,   [NODE_COMPARE] = evaluate_comparisons,
        [NODE_CHOICE] = evaluate_choice,     [NODE_CAPTURE] = evaluate_capture, [NODE_MACRO] = evaluate_macro,
    };
    jinja_run *r = s->evaluator->run;
    r->line = expression->line;
    jinja_enter(r);
    value v = by_kind[expression->kind](s, expression);
    jinja_leave(r);
    return v;
}

static flow execute_statement(scope *s, const node *n)
{
    switch (n->kind) {
    case NODE_PRINT:
        value_print(s->evaluator->run, scope_evaluate(s, n->left));
        return FLOW_NEXT;
    case NODE_IF:
        for (const node *branch = n->items; branch; branch = branch->next)
            if (!branch->condition || value_truth(scope_evaluate(s, branch->condition)))
                return scope_execute(s, branch->body);
        return FLOW_NEXT;
    case NODE_FOR:
        return loop_execute(s, n, scope_evaluate(s, n->right), 0);
    case NODE_SET:
        scope_assign(s, n->left, scope_evaluate(s, n->right));
        return FLOW_NEXT;
    case NODE_WITH:
        return execute_block(s, n);
    case NODE_MACRO:
        scope_set(s, n->symbol, scope_evaluate(s, n));
        return FLOW_NEXT;
    default:
        return n->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

flow scope_execute(scope *s, const node *statements)
{
    flow next = FLOW_NEXT;
    for (const node *n = statements; n && next == FLOW_NEXT; n = n->next) {
        jinja_enter(s->evaluator->run);
        next = execute_statement(s, n);
        jinja_leave(s->evaluator->run);
    }
    return next;
}

void jinja_evaluate(jinja_run *r, const syntax_tree *tree, const json_t *variables)
{
    evaluator e = {.run = r, .globals = jinja_alloc(r, tree->symbols->count, sizeof(value))};
    for (size_t i = 0; i < tree->symbols->count; i++) {
        span name = tree->symbols->entries[i].key.string;
        const json_t *given = json_object_getn(variables, name.data, name.length);
        const builtin *f = builtin_function(name);
        if (given)
            e.globals[i] = value_from_json(r, given);
        else
            e.globals[i] = f ? (value){.kind = VALUE_FUNCTION, .function = f} : UNDEFINED(name);
    }
    scope_execute(&(scope){.evaluator = &e}, tree->body);
}
