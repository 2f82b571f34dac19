/* Regular expressions in the dialect of ECMA-262, as far as they are regular. */
#include "grammar/schema/kinds.h"

#include "text/unicode.h"

#include <ctype.h>
#include <math.h>

enum { PATTERN_BYTES = 16 << 10, GROUP_DEPTH = 64, A_CLASS = -1 };

/* A rule that is repeated. */
typedef struct term {
    const char *rule;
    counts length, turns; /* the length is that of one turn, in characters */
} term;

typedef LIST(term) term_list;

typedef struct scanner {
    schema_builder *b;
    const char *at, *end;
    int depth;
    counts allowed;
    bool exceeds_allowed;
    const char *obstacle; /* why it cannot be enforced */
} scanner;

static const range DIGITS[] = {{'0', '9'}};
static const range WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const range LINE_ENDS[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const range SPACES[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
                               {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
                               {0x3000, 0x3000}, {0xfeff, 0xfeff}};

static bool give_up(scanner *s, const char *obstacle)
{
    s->obstacle = obstacle;
    return false;
}

static bool accept(scanner *s, const char *text)
{
    bool found = strncmp(s->at, text, strlen(text)) == 0;
    s->at += found ? strlen(text) : 0;
    return found;
}

static void add_ranges(ranges *set, const range *members, size_t count, bool inverted)
{
    ranges more = {0};
    ranges_add_all(&more, members, count);
    if (inverted)
        ranges_invert(&more, LAST_CHARACTER);
    ranges_add_all(set, more.list.at, more.list.count);
    set->failed |= more.failed;
    ranges_free(&more);
}

static bool scan_code(scanner *s, int digits, int32_t *code)
{
    uint32_t value, second;
    if (!ranges_read_code(&s->at, digits, &value))
        return give_up(s, "has an escape that is not supported");
    const char *after = s->at;
    if (value >> 10 == 0xd800 >> 10 && accept(s, "\\u") && ranges_read_code(&s->at, 4, &second) &&
        second >> 10 == 0xdc00 >> 10)
        value = 0x10000 + ((value & 0x3ff) << 10 | (second & 0x3ff));
    else
        s->at = after;
    *code = (int32_t)value;
    return true;
}

/* One character; or A_CLASS, whose members are added to `set`. */
static bool scan_character(scanner *s, ranges *set, int32_t *code)
{
    static const char LETTERS[] = "tnvfr0", CONTROLS[] = "\t\n\v\f\r";
    bool is_escaped = accept(s, "\\");
    if (s->at == s->end)
        return give_up(s, "is malformed");
    character c = unicode_read(s->at, (size_t)(s->end - s->at));
    s->at += c.width;
    *code = c.code;
    if (!is_escaped || c.code >= 0x80 || c.code < 0 || !isalnum(c.code))
        return c.code >= 0 || give_up(s, "is malformed");
    if (c.code == 'x' || c.code == 'u')
        return scan_code(s, c.code == 'x' ? 2 : 4, code);
    const char *letter = strchr(LETTERS, c.code);
    *code = letter ? CONTROLS[letter - LETTERS] : A_CLASS;
    if (tolower(c.code) == 'd')
        add_ranges(set, DIGITS, COUNT_OF(DIGITS), isupper(c.code));
    else if (tolower(c.code) == 'w')
        add_ranges(set, WORD, COUNT_OF(WORD), isupper(c.code));
    else if (tolower(c.code) == 's')
        add_ranges(set, SPACES, COUNT_OF(SPACES), isupper(c.code));
    else if (!letter || (c.code == '0' && isdigit((uint8_t)*s->at)))
        return give_up(s, "has an escape that is not supported");
    return true;
}

static bool scan_member(scanner *s, ranges *set, bool may_be_range)
{
    int32_t first, last;
    if (!scan_character(s, set, &first))
        return false;
    last = first;
    if (may_be_range && first != A_CLASS && s->at[0] == '-' && s->at[1] != ']' && accept(s, "-")) {
        if (!scan_character(s, set, &last))
            return false;
        if (last == A_CLASS) {
            ranges_add(set, '-', '-');
            last = first;
        }
    }
    if (first != A_CLASS)
        ranges_add(set, (uint32_t)first, (uint32_t)last);
    return first <= last || give_up(s, "is malformed");
}

static bool scan_set(scanner *s, ranges *set)
{
    if (accept(s, ".")) {
        add_ranges(set, LINE_ENDS, COUNT_OF(LINE_ENDS), true);
        return true;
    }
    if (!accept(s, "["))
        return scan_member(s, set, false);
    bool inverted = accept(s, "^");
    while (!accept(s, "]"))
        if (!scan_member(s, set, true))
            return false;
    if (inverted)
        ranges_invert(set, LAST_CHARACTER);
    return true;
}

static bool scan_choice(scanner *s, term *out);

static bool scan_group(scanner *s, term *out)
{
    if (accept(s, "?<") || accept(s, "?P<")) {
        s->at += strspn(s->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        if (!accept(s, ">"))
            return give_up(s, "looks behind");
    } else if (!accept(s, "?:") && *s->at == '?') {
        return give_up(s, "looks ahead or sets flags");
    }
    if (++s->depth > GROUP_DEPTH)
        return give_up(s, "is nested too deeply");
    if (!scan_choice(s, out))
        return false;
    s->depth--;
    return accept(s, ")") || give_up(s, "is malformed");
}

static bool scan_atom(scanner *s, term *out)
{
    if (accept(s, "("))
        return scan_group(s, out);
    if (*s->at && strchr("^$*+?", *s->at))
        return give_up(s, strchr("^$", *s->at) ? "has an anchor inside it" : "is malformed");
    ranges set = {0};
    bool ok = scan_set(s, &set);
    *out = (term){builder_characters(s->b, &set), {1, 1}};
    return ok && (out->rule || give_up(s, "has a class without characters"));
}

static double scan_count(scanner *s, double otherwise)
{
    double count = isdigit((uint8_t)*s->at) ? 0 : otherwise;
    while (isdigit((uint8_t)*s->at))
        count = fmin(10 * count + (*s->at++ - '0'), UINT32_MAX);
    return count;
}

/* A brace that starts no counts is an ordinary character. */
static counts scan_turns(scanner *s)
{
    const char *start = s->at;
    counts turns = {1, 1};
    if (accept(s, "*") || accept(s, "+") || accept(s, "?")) {
        turns = (counts){*start == '+', *start == '?' ? 1 : INFINITY};
    } else if (accept(s, "{") && isdigit((uint8_t)*s->at)) {
        turns.least = scan_count(s, 0);
        turns.most = accept(s, ",") ? scan_count(s, INFINITY) : turns.least;
    }
    if (s->at == start || (*start == '{' && (s->at == start + 1 || !accept(s, "}")))) {
        s->at = start;
        return (counts){1, 1};
    }
    accept(s, "?"); /* being lazy changes nothing about what matches */
    return turns;
}

static counts total_length(const term_list *terms)
{
    counts total = {0, 0};
    for (size_t i = 0; i < terms->count; i++) {
        const term *t = &terms->at[i];
        total.least = fmin(total.least + t->length.least * t->turns.least, UINT32_MAX);
        total.most += t->length.most && t->turns.most ? t->length.most * t->turns.most : 0;
    }
    return total;
}

/* Where the length depends on the turns of a single class, these can be made to keep it within bounds. */
static bool fit_length(term_list *terms, counts allowed)
{
    counts total = total_length(terms);
    if (total.least >= allowed.least && total.most <= allowed.most)
        return true;
    term *varying = NULL;
    for (size_t i = 0; i < terms->count; i++) {
        term *t = &terms->at[i];
        if (t->length.least == t->length.most && t->turns.least == t->turns.most)
            continue;
        if (varying || t->length.least != 1 || t->length.most != 1)
            return false;
        varying = t;
    }
    if (!varying)
        return false;
    double others = total.least - varying->turns.least;
    counts turns = {fmax(varying->turns.least, allowed.least - others),
                    fmin(varying->turns.most, allowed.most - others)};
    if (turns.least <= turns.most)
        varying->turns = turns;
    return turns.least <= turns.most;
}

static bool ends_sequence(const scanner *s, const char *at)
{
    return at == s->end || *at == '|' || *at == ')';
}

/* Outside all groups, a side without an anchor may have any text beyond it. */
static bool scan_sequence(scanner *s, term_list *terms)
{
    const term any_text = {ANY_CHARACTER, {1, 1}, {0, INFINITY}};
    bool is_outermost = !s->depth;
    if (is_outermost && !accept(s, "^"))
        s->b->failed |= !LIST_ADD(*terms, any_text);
    while (!ends_sequence(s, s->at) && !(is_outermost && *s->at == '$' && ends_sequence(s, s->at + 1))) {
        term t;
        if (!scan_atom(s, &t))
            return false;
        t.turns = scan_turns(s);
        if (t.turns.least > t.turns.most)
            return give_up(s, "is malformed");
        s->b->failed |= !LIST_ADD(*terms, t);
    }
    if (is_outermost && !accept(s, "$"))
        s->b->failed |= !LIST_ADD(*terms, any_text);
    s->exceeds_allowed |= is_outermost && !fit_length(terms, s->allowed);
    return true;
}

static bool scan_choice(scanner *s, term *out)
{
    bytes body = {0};
    term_list terms = {0};
    counts length = {INFINITY, 0};
    bool ok;
    do {
        terms.count = 0;
        ok = scan_sequence(s, &terms);
        body_add_choice(&body, terms.count ? "" : "\"\"");
        for (size_t i = 0; i < terms.count; i++) {
            bytes_format(&body, "%s%s", i ? " " : "", terms.at[i].rule);
            body_add_counts(&body, terms.at[i].turns.least, terms.at[i].turns.most);
        }
        counts total = total_length(&terms);
        length = (counts){fmin(length.least, total.least), fmax(length.most, total.most)};
    } while (ok && accept(s, "|"));
    free(terms.at);
    *out = (term){builder_rule(s->b, &body), length};
    return ok;
}

const char *rule_for_pattern(schema_builder *b, const char *pattern, size_t length, counts allowed)
{
    scanner s = {b, pattern, pattern + length, .allowed = allowed};
    term whole = {0};
    if (!builder_spend(b, 0))
        return NULL;
    if (length > PATTERN_BYTES)
        give_up(&s, "is too long");
    else if (scan_choice(&s, &whole) && s.at != s.end)
        give_up(&s, "is malformed");
    if (s.obstacle)
        builder_note(b, "its pattern %s", s.obstacle);
    else if (s.exceeds_allowed)
        builder_note(b, "minLength and maxLength are not enforced beside this pattern or format");
    return s.obstacle ? NULL : whole.rule;
}
