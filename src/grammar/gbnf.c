/* The text of a grammar, read into a program. */
#include "grammar/program.h"

#include "text/unicode.h"

#include <ctype.h>
#include <jansson.h>

enum { NESTING_LIMIT = 256, SHOWN_BYTES = 64 };

#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

typedef struct reader {
    const char *text, *at, *end;
    const char *rule_name; /* of the rule being read */
    int depth;             /* of parentheses */
    program *p;
    const lexicon *words;
    json_t *rule_ids;
    error *err;
} reader;

static bool blame(const reader *r, const char *place)
{
    size_t line = 1;
    for (const char *c = r->text; c < place; c++)
        line += *c == '\n' || (*c == '\r' && c[1] != '\n');
    error_prefix(r->err, "grammar, line %zu", line);
    return false;
}

#define FAULT(r, place, ...) (error_set((r)->err, HEARTH_INVALID, __VA_ARGS__), blame(r, place), false)

static bool expected(const reader *r, const char *what)
{
    if (!*r->at || *r->at == '\n' || *r->at == '\r')
        return FAULT(r, r->at, "expected %s before the end of the %s", what, *r->at ? "line" : "text");
    character c = unicode_read(r->at, (size_t)(r->end - r->at));
    if (c.code < 0)
        return FAULT(r, r->at, "the text is not UTF-8");
    return FAULT(r, r->at, "expected %s, not '%.*s'", what, (int)c.width, r->at);
}

static bool has_room(const reader *r)
{
    if (r->p->failed && r->p->nodes.count == NODE_LIMIT)
        return FAULT(r, r->at, "the grammar is too large: the limit is %d parts", NODE_LIMIT);
    return !r->p->failed || FAIL_NO_MEMORY(r->err);
}

static bool skip(reader *r, char c)
{
    if (*r->at != c)
        return false;
    r->at++;
    return true;
}

static void skip_space(reader *r, bool lines_too)
{
    r->at += strspn(r->at, lines_too ? " \t\r\n" : " \t");
    while (*r->at == '#') {
        r->at += strcspn(r->at, "\r\n");
        r->at += strspn(r->at, lines_too ? " \t\r\n" : "");
    }
}

static int shown_name(const char *name)
{
    return (int)MIN(strspn(name, NAME_BYTES), SHOWN_BYTES);
}

static bool read_name(reader *r, uint32_t *id)
{
    size_t length = strspn(r->at, NAME_BYTES);
    if (!length)
        return expected(r, "the name of a rule");
    const json_t *known = json_object_getn(r->rule_ids, r->at, length);
    *id = known ? (uint32_t)json_integer_value(known) : program_rule(r->p, r->at);
    if (!known)
        r->p->failed |= json_object_setn_new_nocheck(r->rule_ids, r->at, length, json_integer(*id)) != 0;
    r->at += length;
    return has_room(r);
}

static bool read_number(reader *r, uint32_t *value)
{
    if (!isdigit((uint8_t)*r->at))
        return expected(r, "a number");
    uint64_t sum = 0;
    while (isdigit((uint8_t)*r->at) && sum <= COUNT_LIMIT)
        sum = 10 * sum + (uint64_t)(*r->at++ - '0');
    *value = (uint32_t)sum;
    return sum <= COUNT_LIMIT || FAULT(r, r->at, "a number is past the limit of %d", COUNT_LIMIT);
}

static bool read_character(reader *r, uint32_t *code)
{
    if (!skip(r, '\\')) {
        character c = unicode_read(r->at, (size_t)(r->end - r->at));
        if (c.code < 0)
            return FAULT(r, r->at, "the text is not UTF-8");
        *code = (uint32_t)c.code;
        r->at += c.width;
        return true;
    }
    uint8_t c = (uint8_t)*r->at;
    if (c >= 0x80 || !c || !(ispunct(c) || strchr("nrtxuU", c)))
        return expected(r, "one of n, r, t, x, u, U or punctuation after a backslash");
    r->at++;
    *code = c == 'n' ? '\n' : c == 'r' ? '\r' : c == 't' ? '\t' : c;
    int digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    return !digits || ranges_read_code(&r->at, digits, code) || expected(r, "a hexadecimal digit");
}

static bool read_literal(reader *r, piece *out)
{
    const char *opening = r->at - 1;
    *out = program_node(r->p, (node){NODE_EMPTY});
    while (!skip(r, '"')) {
        uint32_t code;
        if (!*r->at)
            return FAULT(r, opening, "a quote is never closed");
        if (!read_character(r, &code) || !has_room(r))
            return false;
        if (code > LAST_CHARACTER || !utf8proc_codepoint_valid((int32_t)code))
            return FAULT(r, r->at, "U+%04X is not a character", code);
        uint8_t spelt[4];
        for (utf8proc_ssize_t i = 0, length = utf8proc_encode_char((int32_t)code, spelt); i < length; i++) {
            piece byte = program_node(r->p, (node){NODE_BYTE, .low = spelt[i], .high = spelt[i]});
            *out = program_sequence(r->p, *out, byte);
        }
    }
    return true;
}

static bool add_characters(reader *r, ranges *set, piece *out)
{
    ranges_remove(set, FIRST_SURROGATE, LAST_SURROGATE);
    r->p->failed |= set->failed;
    *out = program_characters(r->p, set);
    return has_room(r) && (set->list.count || FAULT(r, r->at, "a class holds no character"));
}

static bool read_class(reader *r, ranges *set, piece *out)
{
    const char *opening = r->at - 1;
    bool inverted = skip(r, '^');
    while (!skip(r, ']')) {
        uint32_t first;
        if (!*r->at)
            return FAULT(r, opening, "a '[' is never closed");
        if (!read_character(r, &first))
            return false;
        uint32_t last = first;
        if (r->at[0] == '-' && r->at[1] && r->at[1] != ']' && skip(r, '-') && !read_character(r, &last))
            return false;
        ranges_add(set, first, MIN(last, LAST_CHARACTER));
    }
    if (inverted)
        ranges_invert(set, LAST_CHARACTER);
    return add_characters(r, set, out);
}

static bool read_token_ids(reader *r, ranges *set)
{
    do {
        uint32_t first, last;
        if (!read_number(r, &first))
            return false;
        last = first;
        if (skip(r, '-') && !read_number(r, &last))
            return false;
        if (first > last)
            return FAULT(r, r->at, "the range of tokens %u-%u runs backwards", first, last);
        if (last >= (uint32_t)r->words->count)
            return FAULT(r, r->at, "there is no token %u among the model's %d", last, r->words->count);
        ranges_add(set, first, last);
    } while (skip(r, ','));
    return (skip(r, ']') && skip(r, '>')) || expected(r, "']>'");
}

static bool read_token_text(reader *r, ranges *set)
{
    const char *opening = r->at - 1;
    r->at += strcspn(r->at, ">");
    if (!skip(r, '>'))
        return FAULT(r, opening, "a '<' is never closed");
    int32_t token = lexicon_find_tag(r->words, opening, (size_t)(r->at - opening));
    if (token < 0)
        return FAULT(r, opening, "%.*s is not one token of the model", (int)MIN(r->at - opening, SHOWN_BYTES), opening);
    ranges_add(set, (uint32_t)token, (uint32_t)token);
    return true;
}

static bool read_tokens(reader *r, ranges *set, piece *out)
{
    bool inverted = skip(r, '!');
    if (!skip(r, '<'))
        return expected(r, "a token after '!'");
    if (!(skip(r, '[') ? read_token_ids(r, set) : read_token_text(r, set)))
        return false;
    program *p = r->p;
    ranges_sort(set);
    ranges_add_all(&p->named_tokens, set->list.at, set->list.count);
    if (inverted)
        ranges_invert(set, (uint32_t)r->words->count - 1);
    *out = program_node(p, (node){NODE_TOKEN, .low = p->token_ranges.list.count, .high = set->list.count});
    ranges_add_all(&p->token_ranges, set->list.at, set->list.count);
    p->failed |= set->failed || p->named_tokens.failed || p->token_ranges.failed;
    return true;
}

static bool read_choice(reader *r, piece *out);

static bool read_group(reader *r, piece *out)
{
    if (++r->depth > NESTING_LIMIT)
        return FAULT(r, r->at, "parentheses are nested past the limit of %d levels", NESTING_LIMIT);
    if (!read_choice(r, out))
        return false;
    r->depth--;
    return skip(r, ')') || expected(r, "')'");
}

static bool read_atom(reader *r, piece *out)
{
    if (skip(r, '"'))
        return read_literal(r, out);
    if (skip(r, '('))
        return read_group(r, out);
    ranges set = {0};
    uint32_t called = 0;
    bool ok;
    if (skip(r, '[')) {
        ok = read_class(r, &set, out);
    } else if (skip(r, '.')) {
        ranges_add(&set, 0, LAST_CHARACTER);
        ok = add_characters(r, &set, out);
    } else if (*r->at == '<' || *r->at == '!') {
        ok = read_tokens(r, &set, out);
    } else {
        ok = strchr(NAME_BYTES, *r->at) ? read_name(r, &called) : expected(r, "a literal, a class, a token or a name");
        *out = program_node(r->p, (node){NODE_CALL, .target = called});
    }
    ranges_free(&set);
    return ok;
}

static bool read_counts(reader *r, uint32_t *least, uint32_t *most)
{
    skip_space(r, r->depth);
    if (!read_number(r, least))
        return false;
    *most = *least;
    skip_space(r, r->depth);
    if (skip(r, ',')) {
        skip_space(r, r->depth);
        *most = UNBOUNDED;
        if (*r->at != '}' && !read_number(r, most))
            return false;
        skip_space(r, r->depth);
    }
    if (*least > *most)
        return FAULT(r, r->at, "the counts {%u,%u} run backwards", *least, *most);
    return skip(r, '}') || expected(r, "'}'");
}

static bool read_repeats(reader *r, piece *atom)
{
    for (skip_space(r, r->depth); *r->at && strchr("*+?{", *r->at); skip_space(r, r->depth)) {
        char sign = *r->at++;
        uint32_t least = sign == '+', most = sign == '?' ? 1 : UNBOUNDED;
        if (sign == '{' && !read_counts(r, &least, &most))
            return false;
        *atom = program_repeat(r->p, *atom, least, most, r->rule_name);
    }
    return has_room(r);
}

static bool read_sequence(reader *r, piece *out)
{
    skip_space(r, true);
    *out = program_node(r->p, (node){NODE_EMPTY});
    while (*r->at && !strchr("|)\r\n", *r->at)) {
        piece atom;
        if (!read_atom(r, &atom) || !read_repeats(r, &atom))
            return false;
        *out = program_sequence(r->p, *out, atom);
    }
    return has_room(r);
}

static bool read_choice(reader *r, piece *out)
{
    if (!read_sequence(r, out))
        return false;
    while (skip(r, '|')) {
        piece other;
        if (!read_sequence(r, &other))
            return false;
        *out = program_choice(r->p, *out, other);
    }
    return true;
}

static bool read_rule(reader *r)
{
    uint32_t id;
    piece body;
    r->rule_name = r->at;
    if (!read_name(r, &id))
        return false;
    skip_space(r, false);
    if (strncmp(r->at, "::=", 3) != 0)
        return expected(r, "'::='");
    r->at += 3;
    if (!read_choice(r, &body))
        return false;
    r->p->rules.at[id].name = r->rule_name;
    program_define(r->p, id, body);
    return *r->at == ')' ? FAULT(r, r->at, "a ')' closes nothing") : has_room(r);
}

static bool read_rules(reader *r)
{
    for (skip_space(r, true); *r->at; skip_space(r, true))
        if (!read_rule(r))
            return false;
    for (size_t i = 0; i < r->p->rules.count; i++) {
        const char *name = r->p->rules.at[i].name;
        if (!r->p->rules.at[i].start)
            return FAULT(r, name, "the rule '%.*s' is not defined", shown_name(name), name);
    }
    const json_t *root = json_object_get(r->rule_ids, "root");
    if (!root)
        return FAIL(r->err, HEARTH_INVALID, "grammar: there is no rule 'root'");
    r->p->root = (uint32_t)json_integer_value(root);
    ranges_sort(&r->p->named_tokens);
    const rule *looped = program_finish(r->p);
    if (looped)
        return FAULT(r, looped->name, "the rule '%.*s' is left-recursive; write it with * or +",
                     shown_name(looped->name), looped->name);
    return has_room(r);
}

bool gbnf_read(program *p, const char *text, const lexicon *words, error *err)
{
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    reader r = {text, text, text + strlen(text), .p = p, .words = words, .rule_ids = json_object(), .err = err};
    bool ok = r.rule_ids && program_start(p) ? read_rules(&r) : FAIL_NO_MEMORY(err);
    json_decref(r.rule_ids);
    return ok;
}
