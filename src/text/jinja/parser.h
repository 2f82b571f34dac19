/* What the parsers of statements and of expressions share. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct parser {
    jinja_run *run;
    const lexeme *token;
    dict *symbols;
    int nesting;
    bool in_loop;
    bool saw_extra_arguments; /* the name varargs or kwargs, in the current macro */
} parser;

static inline bool parser_sees(const parser *p, const char *word)
{
    return (p->token->kind == LEXEME_NAME || p->token->kind == LEXEME_SYMBOL) && span_is(p->token->text, word);
}

static inline const lexeme *parser_advance(parser *p)
{
    const lexeme *token = p->token;
    p->token = token->next;
    p->run->line = token->line;
    return token;
}

static inline bool parser_skip(parser *p, const char *word)
{
    return parser_sees(p, word) && parser_advance(p);
}

/* Adds `n` to the chain that ends at `*link`, and returns the new end. */
static inline node **parser_append(node **link, node *n)
{
    *link = n;
    return &n->next;
}

_Noreturn void parser_unexpected(parser *p, const char *wanted);
void parser_expect(parser *p, const char *word);
void parser_nest(parser *p); /* the caller lowers `nesting` again */
node *parser_node(parser *p, node fields);
size_t parser_symbol(parser *p, span name);
span parser_word(parser *p);

node *parser_name(parser *p);
node *parser_expression(parser *p);
node *parser_unconditional(parser *p); /* stops at `if` */

/* One `item`, or a tuple of several with commas between. */
node *parser_tuple(parser *p, node *(*item)(parser *p));

/* `name(arguments)|...`, applied to `operand`. */
node *parser_filters(parser *p, node *operand);
