#include "reply/tagged.h"

#include "grammar/schema.h"

#include <string.h>

/* The longest key that the tool declares, since one may hold what ends a word; or else any word. */
static match match_key(const tagged *t, cursor *c)
{
    const char *key;
    const json_t *unused;
    cursor longest = *c;
    json_object_foreach((json_t *)t->key_types, key, unused)
    {
        cursor trial = *c;
        trial.only_key = key;
        if (cursor_match(&trial, t->format->key) == MATCH_UNFINISHED && !c->is_last)
            return MATCH_UNFINISHED;
        if (trial.at > longest.at)
            longest = trial;
    }
    if (longest.at == c->at)
        return cursor_match(c, t->format->key);
    c->at = longest.at;
    c->key = longest.key;
    return MATCH_YES;
}

static match read_key(tagged *t, cursor *c, bytes *out)
{
    match found = match_key(t, c);
    if (found != MATCH_YES)
        return found;
    bytes_append_text(out, t->has_key ? "," : "{");
    json_write_string(out, c->key.data, c->key.length);
    bytes_append_text(out, ":");
    const json_t *types = json_object_getn(t->key_types, c->key.data, c->key.length);
    t->types = types ? (unsigned)json_integer_value(types) : SCHEMA_ANY;
    t->has_key = true;
    t->place = AT_VALUE;
    return found;
}

static bool starts_container(const tagged *t, char first)
{
    return t->types & (first == '{' ? SCHEMA_OBJECT : first == '[' ? SCHEMA_ARRAY : 0);
}

static void start_string(tagged *t, bytes *out)
{
    bytes_append_text(out, "\"");
    t->place = IN_STRING;
}

static match start_value(tagged *t, cursor *c, bytes *out)
{
    cursor value = *c;
    const char *string_start = t->format->string_start;
    match is_string = string_start ? cursor_take(&value, string_start) : MATCH_NO;
    match started = is_string == MATCH_NO ? cursor_take(&value, t->format->value_start) : is_string;
    if (started == MATCH_UNFINISHED || value.at == value.end)
        return MATCH_UNFINISHED;
    *c = value;
    if (is_string == MATCH_YES)
        t->types = SCHEMA_STRING;
    t->searched_bytes = 0;
    t->place = IN_UNKNOWN;
    if (starts_container(t, *c->at) && !(t->types & SCHEMA_STRING)) {
        t->nested = (literal){0};
        t->place = IN_LITERAL;
    } else if (t->types == SCHEMA_STRING || !(starts_container(t, *c->at) || strchr("-0123456789tTfFnN", *c->at))) {
        start_string(t, out);
    }
    return MATCH_YES;
}

static bool write_container(const cursor *value, bytes *out)
{
    size_t before = out->length;
    cursor rest = *value;
    if (literal_read(&(literal){0}, &rest, out) == MATCH_YES && rest.at == rest.end)
        return true;
    bytes_truncate(out, before);
    return false;
}

/* A value is a string unless all of it reads as another type that the schema allows. */
static match read_unknown(tagged *t, cursor *c, bytes *out)
{
    cursor search = *c;
    search.at += t->searched_bytes;
    bool is_whole = cursor_find(&search, t->format->value_end) == MATCH_YES, is_container = starts_container(t, *c->at);
    t->searched_bytes = (size_t)(search.at - c->at);
    bool may_be_other =
        is_container || (t->searched_bytes < WORD_BYTES_LIMIT && !memchr(c->at, ' ', t->searched_bytes));
    if (may_be_other && !is_whole && !c->is_last)
        return MATCH_UNFINISHED;
    if (may_be_other && is_whole &&
        (is_container ? write_container(&(cursor){c->at, search.at, true}, out)
                      : literal_write_word(out, (key_text){c->at, t->searched_bytes}, t->types))) {
        c->at = search.at;
        t->place = AT_VALUE_END;
    } else {
        start_string(t, out);
    }
    return MATCH_YES;
}

static match read_string(tagged *t, cursor *c, bytes *out)
{
    const char *start = c->at;
    match found = cursor_find(c, t->format->value_end);
    json_write_escaped(out, start, (size_t)(c->at - start));
    bytes_append_text(out, found == MATCH_YES ? "\"" : "");
    t->place = found == MATCH_YES ? AT_VALUE_END : IN_STRING;
    return found;
}

static match read_piece(tagged *t, cursor *c, bytes *out)
{
    match found;
    switch (t->place) {
    case AT_KEY:
        return read_key(t, c, out);
    case AT_VALUE:
        return start_value(t, c, out);
    case IN_UNKNOWN:
        return read_unknown(t, c, out);
    case IN_STRING:
        return read_string(t, c, out);
    case IN_LITERAL:
        found = literal_read(&t->nested, c, out);
        t->place = found == MATCH_YES ? AT_VALUE_END : IN_LITERAL;
        return found;
    default:
        found = cursor_match(c, t->format->value_end);
        t->place = found == MATCH_YES ? AT_KEY : AT_VALUE_END;
        return found;
    }
}

match tagged_read(tagged *t, cursor *c, bytes *out)
{
    for (;;) {
        match ended = t->place == AT_KEY ? cursor_match(c, t->format->last_tag) : MATCH_NO;
        if (ended == MATCH_YES)
            bytes_append_text(out, t->has_key ? "}" : "{}");
        if (ended != MATCH_NO)
            return ended;
        match found = read_piece(t, c, out);
        if (found != MATCH_YES)
            return found;
    }
}
