#include "text/jinja/evaluator.h"

typedef struct binding {
    size_t symbol;
    value item;
    struct binding *next;
} binding;

scope *scope_open(scope *parent)
{
    evaluator *e = parent->evaluator;
    jinja_spend(e->run, 2);
    scope *s = e->spare_scopes;
    if (s)
        e->spare_scopes = s->parent;
    else
        s = jinja_alloc(e->run, 1, sizeof *s);
    s->evaluator = e;
    s->parent = parent;
    s->was_read = false;
    return s;
}

void scope_close(scope *s)
{
    evaluator *e = s->evaluator;
    while (s->bindings) {
        binding *b = s->bindings;
        s->bindings = b->next;
        b->next = e->spare_bindings;
        e->spare_bindings = b;
    }
    if (++s->serial == UINT32_MAX) /* retired, so that no serial comes twice */
        return;
    s->parent = e->spare_scopes;
    e->spare_scopes = s;
}

static value *find(scope *s, size_t symbol)
{
    if (!s->parent)
        return &s->evaluator->globals[symbol];
    size_t passed = 0;
    binding *b = s->bindings;
    for (; b && b->symbol != symbol; b = b->next)
        passed++;
    jinja_spend(s->evaluator->run, (passed + 4) / 4);
    return b ? &b->item : NULL;
}

void scope_set(scope *s, size_t symbol, value v)
{
    value *found = find(s, symbol);
    if (found) {
        *found = v;
        return;
    }
    evaluator *e = s->evaluator;
    binding *b = e->spare_bindings ? e->spare_bindings : jinja_alloc(e->run, 1, sizeof *b);
    e->spare_bindings = b->next;
    *b = (binding){symbol, v, s->bindings};
    s->bindings = b;
}

value scope_get(scope *s, const node *name)
{
    const value *found;
    while (!(found = find(s, name->symbol)))
        s = s->parent;
    s->was_read = true;
    return *found;
}

void scope_assign(scope *s, const node *target, value v)
{
    jinja_run *r = s->evaluator->run;
    if (target->kind == NODE_NAME) {
        scope_set(s, target->symbol, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value holder = scope_get(s, target->left);
        if (holder.kind != VALUE_NAMESPACE)
            value_reject(r, holder, "a namespace to set an attribute of");
        dict_set(r, holder.dict, STRING(target->name), v);
        r->changes++;
    } else {
        const list *items = value_items(r, v);
        const node *part = target->items;
        size_t i = 0;
        for (; part && i < items->count; part = part->next)
            scope_assign(s, part, list_item(items, i++));
        if (part || i < items->count)
            jinja_fail(r, "too %s values to unpack", part ? "few" : "many");
    }
}

scope *scope_of(jinja_run *r, value v)
{
    if (v.scope->serial != v.serial)
        jinja_fail(r, "%s is used after the block that made it has ended", value_type_name(v));
    return v.scope;
}
