#include "reply/pattern.h"

#include "base/common.h"

#include <ctype.h>
#include <string.h>

size_t space_after(const char *at, const char *end, size_t most)
{
    size_t count = 0;
    while (count < most && at + count < end && is_space(at[count]))
        count++;
    return count;
}

size_t space_before(const char *start, const char *at, size_t most)
{
    size_t count = 0;
    while (count < most && at - count > start && is_space(*(at - count - 1)))
        count++;
    return count;
}

match cursor_take(cursor *c, const char *text)
{
    size_t length = strlen(text), left = (size_t)(c->end - c->at);
    if (memcmp(c->at, text, MIN(length, left)) != 0)
        return MATCH_NO;
    if (left < length)
        return MATCH_UNFINISHED;
    c->at += length;
    return MATCH_YES;
}

match cursor_find(cursor *c, const char *text)
{
    for (; c->at < c->end; c->at++) {
        cursor trial = *c;
        match found = *c->at == *text ? cursor_take(&trial, text) : MATCH_NO;
        if (found == MATCH_YES || (found == MATCH_UNFINISHED && !c->is_last))
            return found;
    }
    return MATCH_UNFINISHED;
}

/* From inside a choice to just past its own `mark`. */
static const char *skip_to(const char *pattern, char mark)
{
    for (int depth = 0; depth || *pattern != mark; pattern++)
        depth += (*pattern == MARK_EITHER) - (*pattern == MARK_END);
    return pattern + 1;
}

bool is_name_byte(char byte)
{
    return isalnum((uint8_t)byte) || byte == '_' || byte == '-' || byte == '.';
}

/* The longest name that is not the start of a longer word. */
static match take_name(cursor *c)
{
    const char *name;
    const json_t *unused;
    size_t longest = 0;
    json_object_foreach((json_t *)c->tools, name, unused)
    {
        cursor trial = *c;
        match found = cursor_take(&trial, name);
        if (found == MATCH_YES && trial.at == c->end)
            found = MATCH_UNFINISHED;
        if (found == MATCH_UNFINISHED && !c->is_last)
            return found;
        if (found == MATCH_YES && !is_name_byte(*trial.at))
            longest = MAX(longest, strlen(name));
    }
    c->name = (key_text){c->at, longest};
    c->at += longest;
    return longest ? MATCH_YES : MATCH_NO;
}

/* A word ends at the byte that comes next in the pattern. */
static match take_word(cursor *c, char stop, key_text *word)
{
    const char *start = c->at;
    while (c->at < c->end && *c->at != stop && *c->at != '\n' && *c->at && c->at - start < WORD_BYTES_LIMIT)
        c->at++;
    *word = (key_text){start, (size_t)(c->at - start)};
    return c->at == c->end ? MATCH_UNFINISHED : word->length ? MATCH_YES : MATCH_NO;
}

static match take_one(cursor *c, const char *pattern)
{
    if (is_space(*pattern) || *pattern == MARK_BLANK || *pattern == MARK_SPACE) {
        c->at += space_after(c->at, c->end, SPACE_BYTES_LIMIT);
        return c->at == c->end && !c->is_last ? MATCH_UNFINISHED : MATCH_YES;
    }
    if (*pattern == MARK_NAME)
        return take_name(c);
    if (*pattern == MARK_KEY && c->only_key) {
        c->key = (key_text){c->at, strlen(c->only_key)};
        return cursor_take(c, c->only_key);
    }
    if (*pattern == MARK_ID || *pattern == MARK_KEY)
        return take_word(c, pattern[1], *pattern == MARK_ID ? &c->id : &c->key);
    return c->at == c->end ? MATCH_UNFINISHED : *c->at++ == *pattern ? MATCH_YES : MATCH_NO;
}

static match match_either(cursor *c, const char *usual)
{
    match first = cursor_match(c, usual);
    if (first == MATCH_YES || (first == MATCH_UNFINISHED && !c->is_last))
        return first;
    match second = cursor_match(c, skip_to(usual, MARK_OR));
    return second == MATCH_NO ? first : second;
}

match cursor_match(cursor *c, const char *pattern)
{
    cursor trial = *c;
    match found = MATCH_YES;
    for (; found == MATCH_YES && *pattern && *pattern != MARK_EITHER; pattern++) {
        if (*pattern == MARK_OR)
            pattern = skip_to(pattern, MARK_END) - 1;
        else if (*pattern != MARK_END)
            found = take_one(&trial, pattern);
    }
    if (found == MATCH_YES && *pattern)
        found = match_either(&trial, pattern + 1);
    if (found == MATCH_YES)
        *c = trial;
    return found;
}

void pattern_write(bytes *out, const char *pattern, const char *word)
{
    for (; *pattern; pattern++) {
        if (*pattern == MARK_OR)
            pattern = skip_to(pattern, MARK_END) - 1;
        else if (*pattern == MARK_NAME || *pattern == MARK_KEY)
            bytes_append_text(out, word);
        else if (*pattern == MARK_BLANK)
            bytes_append_text(out, " ");
        else if ((uint8_t)*pattern > MARK_SPACE)
            bytes_append(out, pattern, 1);
    }
}
