#include "text/jinja/lexer.h"

#include "text/jinja/reals.h"
#include "text/jinja/utf8.h"

#include <errno.h>
#include <stdlib.h>

typedef struct lexer {
    jinja_run *run;
    const char *start, *at, *end; /* a NUL stands at `end`, so looking ahead for other bytes is safe */
    const char *counted;          /* the run's line is that of this place */
    const lexeme **link;
} lexer;

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_name_byte(char c)
{
    return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80);
}

static bool skip(lexer *l, const char *word)
{
    bool found = !strncmp(l->at, word, strlen(word));
    l->at += found ? strlen(word) : 0;
    return found;
}

static span between(const char *start, const char *end)
{
    return (span){start, (size_t)(end - start)};
}

static void skip_spaces(lexer *l)
{
    l->at = jinja_strip(l->run, between(l->at, l->end), NULL, STRIP_LEFT).data;
}

static void count_lines(lexer *l, const char *place)
{
    for (; l->counted < place; l->counted++)
        l->run->line += *l->counted == '\n';
}

static lexeme *emit(lexer *l, lexeme_kind kind, span text)
{
    count_lines(l, text.data);
    lexeme *t = jinja_alloc(l->run, 1, sizeof *t);
    *t = (lexeme){.kind = kind, .line = l->run->line, .text = text, .next = t};
    *l->link = t;
    l->link = &t->next;
    return t;
}

static int32_t read_code(lexer *l, int base, int least_digits, int most_digits)
{
    char digits[9] = {0};
    size_t count = 0;
    while ((int)count < most_digits && *l->at && strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", *l->at))
        digits[count++] = *l->at++;
    long long code = strtoll(digits, NULL, base);
    if ((int)count < least_digits || code > 0x10ffff)
        jinja_fail(l->run, "a string has a bad escape");
    return (int32_t)code;
}

/* After a backslash. As in Python, an unknown escape keeps its backslash. */
static void read_escape(lexer *l)
{
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *named = memchr(names, *l->at, strlen(names));
    int hex_digits = skip(l, "x") ? 2 : skip(l, "u") ? 4 : skip(l, "U") ? 8 : 0;
    if (hex_digits) {
        jinja_write_character(l->run, read_code(l, 16, hex_digits, hex_digits));
    } else if (*l->at >= '0' && *l->at <= '7') {
        jinja_write_character(l->run, read_code(l, 8, 1, 3));
    } else if (named) {
        jinja_write_character(l->run, meanings[named - names]);
        l->at++;
    } else if (!skip(l, "\n")) {
        jinja_write_text(l->run, "\\");
    }
}

static value read_string(lexer *l)
{
    char quote = *l->at++;
    size_t mark = l->run->text.length;
    while (*l->at != quote) {
        if (l->at == l->end)
            jinja_fail(l->run, "a string is not closed");
        if (skip(l, "\\"))
            read_escape(l);
        else
            jinja_write(l->run, (span){l->at++, 1});
    }
    l->at++;
    return STRING(jinja_take(l->run, mark));
}

static void copy_digits(lexer *l, const char *digits)
{
    for (; *l->at && (*l->at == '_' || strchr(digits, *l->at)); l->at++)
        if (*l->at != '_')
            jinja_write(l->run, (span){l->at, 1});
}

/* Copies `marker` and the digits after it, if both are there. */
static bool copy_part(lexer *l, const char *marker)
{
    size_t length = strlen(marker);
    if (strncmp(l->at, marker, length) != 0 || !is_digit(l->at[length]))
        return false;
    jinja_write_text(l->run, marker);
    l->at += length;
    copy_digits(l, "0123456789");
    return true;
}

static value read_number(lexer *l)
{
    static const char *const exponents[] = {"e", "e-", "e+", "E", "E-", "E+"};
    size_t mark = l->run->text.length;
    bool may_be_real = l->at[-1] != '.', is_real = false; /* `a.0.1` is two subscripts */
    int base = skip(l, "0x") ? 16 : skip(l, "0o") ? 8 : skip(l, "0b") ? 2 : 10;
    copy_digits(l, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");
    if (base == 10 && may_be_real) {
        is_real = copy_part(l, ".");
        for (size_t i = 0; i < COUNT_OF(exponents); i++)
            is_real |= copy_part(l, exponents[i]);
    }
    jinja_write(l->run, (span){"", 1});
    const char *digits = jinja_take(l->run, mark).data;
    double real;
    if (is_real && jinja_read_real(l->run, digits, &real))
        return REAL(real);
    char *rest;
    errno = 0;
    value number = INTEGER(strtoll(digits, &rest, base));
    if (*rest || !*digits || errno)
        jinja_fail(l->run, "cannot read the number `%s`", digits);
    return number;
}

/* Skips the end of a tag, a comment or a print, and the white space that it takes along. */
static bool skip_close(lexer *l, const char *close)
{
    const char *start = l->at;
    bool is_print = *close == '}', strips = skip(l, "-"), keeps = !strips && !is_print && skip(l, "+");
    if (!skip(l, close)) {
        l->at = start;
        return false;
    }
    if (strips)
        skip_spaces(l);
    else if (!keeps && !is_print)
        skip(l, "\n");
    return true;
}

/* Returns how the token changes the depth of brackets. */
static int read_token(lexer *l)
{
    const char *start = l->at;
    if (*start == '"' || *start == '\'' || is_digit(*start)) {
        value constant = is_digit(*start) ? read_number(l) : read_string(l);
        emit(l, LEXEME_CONSTANT, between(start, l->at))->constant = constant;
    } else if (is_name_byte(*start)) {
        while (is_name_byte(*l->at))
            l->at++;
        emit(l, LEXEME_NAME, between(start, l->at));
    } else {
        if (!(skip(l, "//") || skip(l, "**") || skip(l, "==") || skip(l, "!=") || skip(l, "<=") || skip(l, ">=")))
            l->at++;
        emit(l, LEXEME_SYMBOL, between(start, l->at));
    }
    return (*start == '(' || *start == '[' || *start == '{') - (*start == ')' || *start == ']' || *start == '}');
}

static void read_code_until(lexer *l, const lexeme *open, const char *close)
{
    for (int brackets = 0;; brackets += read_token(l)) {
        skip_spaces(l);
        count_lines(l, l->at);
        if (l->at == l->end) {
            l->run->line = open->line;
            jinja_fail(l->run, "`%.*s` %s", SPAN_ARGS(open->text),
                       brackets ? "has unbalanced brackets" : "is not closed");
        }
        if (brackets <= 0 && skip_close(l, close))
            break;
    }
    emit(l, LEXEME_CLOSE, (span){l->counted + (*l->counted != *close), 2});
}

/* Emits the text from `start` to the `{{`, `{%` or `{#` at `open`, less the white space that this takes. */
static void emit_text(lexer *l, const char *start, const char *open)
{
    span text = between(start, open);
    if (open < l->end && open[2] == '-') {
        text = jinja_strip(l->run, text, NULL, STRIP_RIGHT);
    } else if (open < l->end && open[2] != '+' && open[1] != '{') {
        const char *line = open;
        while (line > start && line[-1] != '\n')
            line--;
        if ((line == l->start || line[-1] == '\n') &&
            !jinja_strip(l->run, between(line, open), NULL, STRIP_LEFT).length)
            text = between(start, line);
    }
    if (text.length)
        emit(l, LEXEME_TEXT, text);
}

static const char *after_open(const char *open)
{
    return open + 2 + (open[2] == '-' || open[2] == '+');
}

/* Whether `{% name` and perhaps white space stand at `open`; if so, moves past them. */
static bool skip_tag_name(lexer *l, const char *open, const char *name)
{
    if (open[0] != '{' || open[1] != '%')
        return false;
    l->at = after_open(open);
    skip_spaces(l);
    bool found = skip(l, name);
    skip_spaces(l);
    return found;
}

static void read_raw(lexer *l)
{
    const char *start = l->at;
    for (const char *open = start; open < l->end; open++) {
        if (skip_tag_name(l, open, "endraw") && skip_close(l, "%}")) {
            emit_text(l, start, open);
            return;
        }
    }
    jinja_fail(l->run, "`raw` is not closed");
}

static void read_construct(lexer *l, const char *open)
{
    count_lines(l, open);
    if (skip_tag_name(l, open, "raw") && (skip(l, "%}") || skip_close(l, "%}"))) {
        read_raw(l);
        return;
    }
    l->at = after_open(open);
    if (open[1] != '#') {
        bool is_tag = open[1] == '%';
        read_code_until(l, emit(l, is_tag ? LEXEME_OPEN_TAG : LEXEME_OPEN_PRINT, (span){open, 2}),
                        is_tag ? "%}" : "}}");
        return;
    }
    for (; !skip_close(l, "#}"); l->at++)
        if (l->at == l->end)
            jinja_fail(l->run, "a comment is not closed");
}

/* A copy with a NUL after it, every line ended by \n alone, and neither a byte-order mark nor a last line end. */
static span normalize(jinja_run *r, span text)
{
    char *copy = jinja_alloc(r, text.length + 1, 1);
    size_t length = 0, start = text.length >= 3 && !memcmp(text.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    for (size_t at = start; at < text.length; at++)
        if (text.data[at] != '\n' || !at || text.data[at - 1] != '\r')
            copy[length++] = (char)(text.data[at] == '\r' ? '\n' : text.data[at]);
    if (length && copy[length - 1] == '\n')
        copy[--length] = 0;
    return (span){copy, length};
}

const lexeme *jinja_lex(jinja_run *r, span text)
{
    text = normalize(r, text);
    const lexeme *first;
    lexer l = {r, text.data, text.data, text.data + text.length, text.data, &first};
    while (l.at < l.end) {
        const char *open = l.at;
        while (open < l.end && !(open[0] == '{' && (open[1] == '{' || open[1] == '%' || open[1] == '#')))
            open++;
        emit_text(&l, l.at, open);
        if (open == l.end)
            break;
        read_construct(&l, open);
    }
    emit(&l, LEXEME_END, between(l.end, l.end));
    return first;
}
