#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARE,
    LEVEL_SUM,
    LEVEL_CONCATENATE,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY,
} precedence;

/* The operators of each level, from its first to its last. */
static const jinja_operator operators[LEVEL_UNARY][2] = {
    [LEVEL_OR] = {OP_OR, OP_OR},
    [LEVEL_AND] = {OP_AND, OP_AND},
    [LEVEL_COMPARE] = {OP_EQUAL, OP_IN},
    [LEVEL_SUM] = {OP_ADD, OP_SUBTRACT},
    [LEVEL_CONCATENATE] = {OP_CONCATENATE, OP_CONCATENATE},
    [LEVEL_PRODUCT] = {OP_MULTIPLY, OP_REMAINDER},
    [LEVEL_POWER] = {OP_POWER, OP_POWER},
};

static node *constant(parser *p, value v)
{
    return parser_node(p, (node){NODE_CONSTANT, .constant = v});
}

node *parser_name(parser *p)
{
    span name = parser_word(p);
    size_t symbol = parser_symbol(p, name);
    p->saw_extra_arguments |= symbol == SYMBOL_VARARGS || symbol == SYMBOL_KWARGS;
    return parser_node(p, (node){NODE_NAME, .name = name, .symbol = symbol});
}

node *parser_tuple(parser *p, node *(*item)(parser *p))
{
    node *first = item(p), **link = &first->next;
    if (!parser_sees(p, ","))
        return first;
    while (parser_skip(p, ",") && p->token->kind != LEXEME_CLOSE && !parser_sees(p, ")") && !parser_sees(p, "in"))
        link = parser_append(link, item(p));
    return parser_node(p, (node){NODE_TUPLE, .items = first});
}

/* The items up to and including `close`. An item may be a chain itself. */
static node *separated(parser *p, node *(*item)(parser *p), const char *close)
{
    node *first = NULL, **link = &first;
    while (!parser_sees(p, close)) {
        for (*link = item(p); *link;)
            link = &(*link)->next;
        if (!parser_skip(p, ","))
            break;
    }
    parser_expect(p, close);
    return first;
}

static node *dict_entry(parser *p)
{
    node *key = parser_expression(p);
    parser_expect(p, ":");
    key->next = parser_expression(p);
    return key;
}

static node *argument(parser *p)
{
    if (parser_sees(p, "*") || parser_sees(p, "**")) {
        bool named = span_is(parser_advance(p)->text, "**");
        return parser_node(p, (node){NODE_SPREAD, .flag = named, .left = parser_expression(p)});
    }
    if (p->token->kind != LEXEME_NAME || p->token->next->kind != LEXEME_SYMBOL || !span_is(p->token->next->text, "="))
        return parser_expression(p);
    span name = parser_word(p);
    parser_advance(p);
    return parser_node(p, (node){NODE_KEYWORD, .name = name, .left = parser_expression(p)});
}

static node *literal(parser *p)
{
    value v = parser_advance(p)->constant;
    while (v.kind == VALUE_STRING && p->token->constant.kind == VALUE_STRING)
        v = value_join_strings(p->run, v, parser_advance(p)->constant.string);
    v.room = 0; /* or a rendering would write into the shared tree */
    return constant(p, v);
}

static node *primary(parser *p)
{
    if (p->token->kind == LEXEME_CONSTANT)
        return literal(p);
    if (parser_skip(p, "true") || parser_skip(p, "True"))
        return constant(p, BOOLEAN(true));
    if (parser_skip(p, "false") || parser_skip(p, "False"))
        return constant(p, BOOLEAN(false));
    if (parser_skip(p, "none") || parser_skip(p, "None"))
        return constant(p, NONE);
    if (p->token->kind == LEXEME_NAME)
        return parser_name(p);
    if (parser_skip(p, "["))
        return parser_node(p, (node){NODE_LIST, .items = separated(p, parser_expression, "]")});
    if (parser_skip(p, "{"))
        return parser_node(p, (node){NODE_DICT, .items = separated(p, dict_entry, "}")});
    if (!parser_skip(p, "("))
        parser_unexpected(p, "an expression");
    node *inside = parser_sees(p, ")") ? parser_node(p, (node){NODE_TUPLE}) : parser_tuple(p, parser_expression);
    parser_expect(p, ")");
    return inside;
}

static node *slice_bound(parser *p)
{
    return parser_sees(p, ":") || parser_sees(p, "]") ? constant(p, NONE) : parser_expression(p);
}

static node *subscript(parser *p, node *operand)
{
    node *n, *first = parser_sees(p, ":") ? slice_bound(p) : parser_expression(p);
    if (parser_skip(p, ":")) {
        first->next = slice_bound(p);
        first->next->next = parser_skip(p, ":") ? slice_bound(p) : constant(p, NONE);
        n = parser_node(p, (node){NODE_SLICE, .left = operand, .items = first});
    } else {
        n = parser_node(p, (node){NODE_SUBSCRIPT, .left = operand, .right = first});
    }
    parser_expect(p, "]");
    return n;
}

static node *call(parser *p, node *callee)
{
    node *n = parser_node(p, (node){NODE_CALL, .left = callee});
    n->items = separated(p, argument, ")");
    return n;
}

static node *postfix(parser *p, node *n)
{
    for (;;) {
        if (parser_skip(p, "["))
            n = subscript(p, n);
        else if (parser_skip(p, "("))
            n = call(p, n);
        else if (!parser_skip(p, "."))
            return n;
        else if (p->token->constant.kind == VALUE_INTEGER)
            n = parser_node(p, (node){NODE_SUBSCRIPT, .left = n, .right = literal(p)});
        else
            n = parser_node(p, (node){NODE_ATTRIBUTE, .left = n, .name = parser_word(p)});
    }
}

node *parser_filters(parser *p, node *operand)
{
    do {
        span name = parser_word(p);
        operand = parser_node(p, (node){NODE_FILTER, .left = operand, .name = name, .builtin = builtin_filter(name)});
        if (parser_skip(p, "("))
            operand->items = separated(p, argument, ")");
    } while (parser_skip(p, "|"));
    return operand;
}

/* As in `x is divisibleby 3`. */
static bool sees_bare_argument(const parser *p)
{
    if (p->token->kind == LEXEME_NAME)
        return !parser_sees(p, "else") && !parser_sees(p, "or") && !parser_sees(p, "and") && !parser_sees(p, "if");
    return p->token->kind == LEXEME_CONSTANT || parser_sees(p, "[") || parser_sees(p, "{");
}

static node *test(parser *p, node *operand)
{
    bool negated = parser_skip(p, "not");
    span name = parser_word(p);
    node *n = parser_node(p, (node){NODE_TEST, .left = operand, .name = name, .builtin = builtin_test(name)});
    if (parser_skip(p, "("))
        n->items = separated(p, argument, ")");
    else if (sees_bare_argument(p))
        n->items = postfix(p, primary(p));
    return negated ? parser_node(p, (node){NODE_NOT, .left = n}) : n;
}

static node *signed_operand(parser *p)
{
    if (!parser_sees(p, "-") && !parser_sees(p, "+"))
        return postfix(p, primary(p));
    node *n = parser_node(p, (node){NODE_SIGN, .op = parser_sees(p, "-") ? OP_SUBTRACT : OP_ADD});
    parser_advance(p);
    parser_nest(p);
    n->left = signed_operand(p);
    p->nesting--;
    return n;
}

static node *unary(parser *p)
{
    for (node *n = signed_operand(p);;) {
        if (parser_skip(p, "|"))
            n = parser_filters(p, n);
        else if (parser_skip(p, "is"))
            n = test(p, n);
        else if (parser_skip(p, "("))
            n = call(p, n);
        else
            return n;
    }
}

static bool skip_operator(parser *p, precedence level, jinja_operator *op)
{
    if (level == LEVEL_COMPARE && parser_skip(p, "not")) {
        parser_expect(p, "in");
        *op = OP_NOT_IN;
        return true;
    }
    for (*op = operators[level][0]; *op <= operators[level][1]; ++*op)
        if (parser_skip(p, jinja_operator_text(*op)))
            return true;
    return false;
}

static node *binary(parser *p, precedence level);

static node *negation(parser *p)
{
    if (!parser_skip(p, "not"))
        return binary(p, LEVEL_COMPARE);
    parser_nest(p);
    node *operand = negation(p);
    p->nesting--;
    return parser_node(p, (node){NODE_NOT, .left = operand});
}

static node *binary(parser *p, precedence level)
{
    if (level == LEVEL_NOT)
        return negation(p);
    if (level == LEVEL_UNARY)
        return unary(p);
    node *left = binary(p, level + 1), *comparisons = NULL, **link = &comparisons;
    for (jinja_operator op; skip_operator(p, level, &op);) {
        node *n = parser_node(p, (node){NODE_BINARY, .op = op, .left = left});
        n->right = binary(p, level + 1);
        if (level == LEVEL_COMPARE)
            link = parser_append(link, n);
        else
            left = n;
    }
    return comparisons ? parser_node(p, (node){NODE_COMPARE, .left = left, .items = comparisons}) : left;
}

node *parser_unconditional(parser *p)
{
    return binary(p, LEVEL_OR);
}

node *parser_expression(parser *p)
{
    parser_nest(p);
    node *n = parser_unconditional(p);
    while (parser_skip(p, "if")) {
        n = parser_node(p, (node){NODE_CHOICE, .left = n, .condition = parser_unconditional(p)});
        if (parser_skip(p, "else"))
            n->right = parser_expression(p);
    }
    p->nesting--;
    return n;
}
