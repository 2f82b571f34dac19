/* Tokens to statements. */
#include "text/jinja/parser.h"

#include <stdio.h>

void parser_unexpected(parser *p, const char *wanted)
{
    p->run->line = p->token->line;
    jinja_fail(p->run, "expected %s, not `%.*s`", wanted, SPAN_ARGS(p->token->text));
}

void parser_expect(parser *p, const char *word)
{
    if (parser_skip(p, word))
        return;
    char quoted[32];
    (void)snprintf(quoted, sizeof quoted, "`%s`", word);
    parser_unexpected(p, quoted);
}

void parser_nest(parser *p)
{
    if (++p->nesting > JINJA_NESTING_LIMIT)
        jinja_fail_limit(p->run, "the template is nested deeper than 256 levels");
}

node *parser_node(parser *p, node fields)
{
    node *n = jinja_alloc(p->run, 1, sizeof *n);
    *n = fields;
    n->line = p->run->line;
    return n;
}

size_t parser_symbol(parser *p, span name)
{
    const value *known = dict_find(p->run, p->symbols, STRING(name));
    if (known)
        return (size_t)known->integer;
    dict_set(p->run, p->symbols, STRING(name), INTEGER(p->symbols->count));
    return p->symbols->count - 1;
}

span parser_word(parser *p)
{
    if (p->token->kind != LEXEME_NAME)
        parser_unexpected(p, "a name");
    return parser_advance(p)->text;
}

static void expect_close(parser *p)
{
    if (p->token->kind != LEXEME_CLOSE)
        parser_unexpected(p, "the end of the tag");
    parser_advance(p);
}

static node *statement(parser *p);

static bool sees_end_of_block(const parser *p)
{
    span name = p->token->next->text;
    bool ends = (name.length > 3 && !memcmp(name.data, "end", 3)) || span_is(name, "else") || span_is(name, "elif");
    return p->token->kind == LEXEME_END || (p->token->kind == LEXEME_OPEN_TAG && ends);
}

static node *statements(parser *p)
{
    node *first = NULL, **link = &first;
    while (!sees_end_of_block(p))
        link = parser_append(link, statement(p));
    return first;
}

/* From the `%}` of a tag in the construct named at `opener` to the name of the tag that ends its body. */
static node *block(parser *p, const lexeme *opener)
{
    parser_skip(p, ":");
    expect_close(p);
    parser_nest(p);
    node *body = statements(p);
    p->nesting--;
    if (parser_advance(p)->kind == LEXEME_END) {
        p->run->line = opener->line;
        jinja_fail(p->run, "`%.*s` is not closed", SPAN_ARGS(opener->text));
    }
    return body;
}

/* A block that `break` and `continue` cannot leave. */
static node *sealed_block(parser *p, const lexeme *opener, const char *end)
{
    bool in_loop = p->in_loop;
    p->in_loop = false;
    node *body = block(p, opener);
    p->in_loop = in_loop;
    parser_expect(p, end);
    return body;
}

static node *target(parser *p)
{
    if (!parser_skip(p, "("))
        return parser_name(p);
    parser_nest(p);
    node *inside = parser_tuple(p, target);
    p->nesting--;
    parser_expect(p, ")");
    return inside;
}

static node *if_statement(parser *p, const lexeme *opener)
{
    node *n = parser_node(p, (node){NODE_IF}), **link = &n->items;
    do {
        node *branch = parser_node(p, (node){NODE_IF, .condition = parser_tuple(p, parser_expression)});
        branch->body = block(p, opener);
        link = parser_append(link, branch);
    } while (parser_skip(p, "elif"));
    if (parser_skip(p, "else"))
        *link = parser_node(p, (node){NODE_IF, .body = block(p, opener)});
    parser_expect(p, "endif");
    return n;
}

static node *for_statement(parser *p, const lexeme *opener)
{
    node *n = parser_node(p, (node){NODE_FOR, .left = parser_tuple(p, target)});
    parser_expect(p, "in");
    n->right = parser_tuple(p, parser_unconditional);
    if (parser_skip(p, "if"))
        n->condition = parser_expression(p);
    n->flag = parser_skip(p, "recursive");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    n->body = block(p, opener);
    p->in_loop = in_loop;
    if (parser_skip(p, "else"))
        n->otherwise = block(p, opener);
    parser_expect(p, "endfor");
    return n;
}

static node *filtered_block(parser *p, const lexeme *opener, bool has_filters, const char *end)
{
    node *capture = parser_node(p, (node){NODE_CAPTURE});
    node *filtered = has_filters ? parser_filters(p, capture) : capture;
    capture->body = sealed_block(p, opener, end);
    return filtered;
}

static node *set_statement(parser *p, const lexeme *opener)
{
    node *n = parser_node(p, (node){NODE_SET, .left = parser_tuple(p, target)});
    if (n->left->kind == NODE_NAME && parser_skip(p, "."))
        n->left = parser_node(p, (node){NODE_ATTRIBUTE, .left = n->left, .name = parser_word(p)});
    if (parser_skip(p, "="))
        n->right = parser_tuple(p, parser_expression);
    else
        n->right = filtered_block(p, opener, parser_skip(p, "|"), "endset");
    return n;
}

static node *filter_statement(parser *p, const lexeme *opener)
{
    return parser_node(p, (node){NODE_PRINT, .left = filtered_block(p, opener, true, "endfilter")});
}

static node *with_statement(parser *p, const lexeme *opener)
{
    node *n = parser_node(p, (node){NODE_WITH}), **link = &n->items;
    while (p->token->kind != LEXEME_CLOSE) {
        if (n->items)
            parser_expect(p, ",");
        node *set = parser_node(p, (node){NODE_SET, .left = target(p)});
        parser_expect(p, "=");
        set->right = parser_expression(p);
        link = parser_append(link, set);
    }
    n->body = block(p, opener);
    parser_expect(p, "endwith");
    return n;
}

/* It marks the assistant's words for training, and otherwise only opens a scope. */
static node *generation_statement(parser *p, const lexeme *opener)
{
    return parser_node(p, (node){NODE_WITH, .body = sealed_block(p, opener, "endgeneration")});
}

/* After the opening parenthesis. */
static node *parameters(parser *p)
{
    node *first = NULL, **link = &first;
    while (!parser_sees(p, ")")) {
        node *parameter = parser_name(p);
        parameter->kind = NODE_KEYWORD;
        if (parser_skip(p, "="))
            parameter->left = parser_expression(p);
        link = parser_append(link, parameter);
        if (!parser_skip(p, ","))
            break;
    }
    parser_expect(p, ")");
    return first;
}

static void macro_body(parser *p, node *macro, const lexeme *opener, const char *end)
{
    bool saw_outside = p->saw_extra_arguments;
    p->saw_extra_arguments = false;
    macro->body = sealed_block(p, opener, end);
    macro->flag = p->saw_extra_arguments;
    p->saw_extra_arguments = saw_outside;
}

static node *macro_statement(parser *p, const lexeme *opener)
{
    node *n = parser_name(p);
    n->kind = NODE_MACRO;
    parser_expect(p, "(");
    n->items = parameters(p);
    macro_body(p, n, opener, "endmacro");
    return n;
}

/* Prints a call that has the body, as a macro, for its argument `caller`. */
static node *call_statement(parser *p, const lexeme *opener)
{
    node *caller = parser_node(p, (node){NODE_MACRO, .name = span_of("caller")});
    if (parser_skip(p, "("))
        caller->items = parameters(p);
    node *call = parser_expression(p);
    if (call->kind != NODE_CALL)
        jinja_fail(p->run, "`call` needs a call of a macro");
    call->items = parser_node(p, (node){NODE_KEYWORD, .name = caller->name, .left = caller, .next = call->items});
    macro_body(p, caller, opener, "endcall");
    return parser_node(p, (node){NODE_PRINT, .left = call});
}

static node *jump_statement(parser *p, const lexeme *opener)
{
    if (!p->in_loop)
        jinja_fail(p->run, "`%.*s` is outside a loop", SPAN_ARGS(opener->text));
    return parser_node(p, (node){span_is(opener->text, "break") ? NODE_BREAK : NODE_CONTINUE});
}

static _Noreturn void fail_tag(parser *p)
{
    span name = parser_word(p);
    jinja_fail(p->run, "unexpected tag `%.*s`", SPAN_ARGS(name));
}

static node *tag(parser *p)
{
    static const struct {
        const char *name;
        node *(*parse)(parser *p, const lexeme *opener);
    } tags[] = {
        {"if", if_statement},         {"for", for_statement},
        {"set", set_statement},       {"macro", macro_statement},
        {"call", call_statement},     {"with", with_statement},
        {"break", jump_statement},    {"continue", jump_statement},
        {"filter", filter_statement}, {"generation", generation_statement},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (parser_sees(p, tags[i].name))
            return tags[i].parse(p, parser_advance(p));
    fail_tag(p);
}

static node *statement(parser *p)
{
    const lexeme *first = parser_advance(p);
    if (first->kind == LEXEME_TEXT) {
        node *text = parser_node(p, (node){NODE_CONSTANT, .constant = STRING(first->text)});
        return parser_node(p, (node){NODE_PRINT, .left = text});
    }
    node *n = first->kind == LEXEME_OPEN_TAG
                  ? tag(p)
                  : parser_node(p, (node){NODE_PRINT, .left = parser_tuple(p, parser_expression)});
    expect_close(p);
    return n;
}

syntax_tree jinja_parse(jinja_run *r, span text)
{
    static const char *const first_symbols[] = {
        [SYMBOL_LOOP] = "loop", [SYMBOL_CALLER] = "caller", [SYMBOL_VARARGS] = "varargs", [SYMBOL_KWARGS] = "kwargs"};
    parser p = {.run = r, .token = jinja_lex(r, text), .symbols = value_new_dict(r).dict};
    for (size_t i = 0; i < COUNT_OF(first_symbols); i++)
        parser_symbol(&p, span_of(first_symbols[i]));
    const node *body = statements(&p);
    if (parser_advance(&p)->kind != LEXEME_END)
        fail_tag(&p);
    return (syntax_tree){body, p.symbols};
}
