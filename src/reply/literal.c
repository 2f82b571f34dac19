#include "reply/literal.h"

#include "base/common.h"
#include "grammar/schema.h"
#include "reply/formats.h"

#include <ctype.h>
#include <string.h>

static bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

static unsigned number_type(key_text word, bool *failed)
{
    bool may_be = word.length && is_among(*word.data, "-0123456789") && isdigit((uint8_t)word.data[word.length - 1]);
    json_t *number = may_be ? json_parse_if_valid(word.data, word.length, failed) : NULL;
    unsigned type = !number ? 0 : json_is_integer(number) ? SCHEMA_INTEGER : SCHEMA_FRACTION;
    json_decref(number);
    return type;
}

bool literal_write_word(bytes *out, key_text word, unsigned types)
{
    static const char *const names[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool is_named = word.length == strlen(names[i][0]) &&
                        (!memcmp(word.data, names[i][0], word.length) || !memcmp(word.data, names[i][1], word.length));
        if (is_named && types & (i ? SCHEMA_BOOLEAN : SCHEMA_NULL)) {
            bytes_append_text(out, names[i][0]);
            return true;
        }
    }
    if (!(types & SCHEMA_STRING) && types & SCHEMA_INTEGER)
        types |= SCHEMA_FRACTION; /* 1e3 and 1.0 are integers too */
    bool is_number = number_type(word, &out->failed) & types;
    if (is_number)
        bytes_append(out, word.data, word.length);
    return is_number;
}

/* As in Python, a backslash that starts no escape stands for itself. */
static match read_escape(cursor *c, bytes *out)
{
    size_t left = (size_t)(c->end - c->at);
    if (left < 2)
        return MATCH_UNFINISHED;
    char name = c->at[1];
    size_t digits = name == 'u' ? 4 : name == 'x' ? 2 : 0, found = 0;
    while (found < digits && 2 + found < left && isxdigit((uint8_t)c->at[2 + found]))
        found++;
    if (found < digits && 2 + found == left)
        return MATCH_UNFINISHED;
    if (digits ? found < digits : !is_among(name, "\"'\\/bfnrt")) {
        bytes_append_text(out, "\\\\");
        c->at++;
        return MATCH_YES;
    }
    if (name == 'x')
        bytes_format(out, "\\u00%.2s", c->at + 2);
    else
        bytes_append(out, c->at + (name == '\''), name == '\'' ? 1 : 2 + digits);
    c->at += 2 + digits;
    return MATCH_YES;
}

static match read_string(literal *l, cursor *c, bytes *out)
{
    const char *start = c->at;
    bool has_escapes = !l->quote[1];
    while (has_escapes && c->at < c->end && *c->at != '\\' && *c->at != *l->quote)
        c->at++;
    if (!has_escapes)
        cursor_find(c, l->quote);
    json_write_escaped(out, start, (size_t)(c->at - start));
    match ended = cursor_take(c, l->quote);
    if (ended != MATCH_YES)
        return ended == MATCH_NO ? read_escape(c, out) : ended;
    bytes_append_text(out, "\"");
    l->quote = NULL;
    return MATCH_YES;
}

static match read_quote(literal *l, cursor *c, bytes *out)
{
    const char *quote = *c->at == '"' ? "\"" : *c->at == '\'' ? "'" : GEMMA_QUOTE;
    match found = cursor_take(c, quote);
    if (found == MATCH_YES) {
        l->quote = quote;
        bytes_append_text(out, "\"");
    }
    return found;
}

static match read_word(cursor *c, bool is_key, bytes *out)
{
    const char *stops = is_key ? ":=,{}[]()<\"'\n" : ",}])<\"' \t\r\n", *at = c->at;
    while (at < c->end && !is_among(*at, stops) && at - c->at < WORD_BYTES_LIMIT)
        at++;
    if (at == c->end)
        return MATCH_UNFINISHED;
    key_text word = {c->at, (size_t)(at - c->at) - space_before(c->at, at, SIZE_MAX)};
    if (is_key ? !word.length || !is_among(*at, ":=") : !literal_write_word(out, word, SCHEMA_ANY))
        return MATCH_NO;
    if (is_key)
        json_write_string(out, word.data, word.length);
    c->at = at;
    return MATCH_YES;
}

static match read_mark(cursor *c, const char *as_json, bytes *out)
{
    c->at++;
    bytes_append_text(out, as_json);
    return MATCH_YES;
}

static match read_bracket(literal *l, cursor *c, bytes *out)
{
    if (l->depth == JSON_NESTING_LIMIT || (l->depth && *c->at == '('))
        return MATCH_NO;
    bool is_array = *c->at == '[';
    l->closers[l->depth++] = is_array ? ']' : *c->at == '{' ? '}' : ')';
    l->expects = is_array ? EXPECT_VALUE : EXPECT_KEY;
    l->is_empty = true;
    return read_mark(c, is_array ? "[" : "{", out);
}

/* A key or a value. */
static match read_item(literal *l, cursor *c, bytes *out)
{
    bool is_key = l->expects == EXPECT_KEY;
    if (!is_key && is_among(*c->at, "{[("))
        return read_bracket(l, c, out);
    if (!l->depth)
        return MATCH_NO;
    match found = is_among(*c->at, "\"'<") ? read_quote(l, c, out) : read_word(c, is_key, out);
    if (found == MATCH_YES) {
        l->expects = is_key ? EXPECT_COLON : EXPECT_COMMA;
        l->is_empty = false;
    }
    return found;
}

static match read_piece(literal *l, cursor *c, bytes *out)
{
    if (l->quote)
        return read_string(l, c, out);
    if (is_space(*c->at))
        return read_mark(c, (char[]){*c->at, 0}, out);
    if (l->depth && *c->at == l->closers[l->depth - 1] && (l->is_empty || l->expects == EXPECT_COMMA)) {
        l->depth--;
        l->expects = EXPECT_COMMA;
        l->is_empty = false;
        return read_mark(c, *c->at == ']' ? "]" : "}", out);
    }
    if (l->expects == EXPECT_COMMA && *c->at == ',') {
        l->expects = l->closers[l->depth - 1] == ']' ? EXPECT_VALUE : EXPECT_KEY;
        return read_mark(c, ",", out);
    }
    if (l->expects == EXPECT_COLON && is_among(*c->at, ":=")) {
        l->expects = EXPECT_VALUE;
        return read_mark(c, ":", out);
    }
    return l->expects == EXPECT_VALUE || l->expects == EXPECT_KEY ? read_item(l, c, out) : MATCH_NO;
}

match literal_read(literal *l, cursor *c, bytes *out)
{
    match found = MATCH_YES;
    while (found == MATCH_YES && (l->depth || l->expects != EXPECT_COMMA))
        found = c->at < c->end ? read_piece(l, c, out) : MATCH_UNFINISHED;
    return found;
}
