#include "reply/shield.h"

#include "reply/pattern.h"
#include "text/chat_messages.h"
#include "text/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Digits survive every escaping and change of case. They depend on the whole prompt, so that no text can foresee them.
 */
void shield_choose_mark(shield *s, const bytes *prompt)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < prompt->length; i++)
        sum = (sum ^ sum >> 29 ^ (uint8_t)prompt->data[i]) * 0x9e3779b97f4a7c15u;
    cursor search;
    do {
        /* Only the first digit is a nine, so the mark cannot overlap itself or a number beside it. */
        (void)snprintf(s->mark, sizeof s->mark, "9%022" PRIo64, sum++);
        search = (cursor){prompt->data, prompt->data + prompt->length, true};
    } while (cursor_find(&search, s->mark) == MATCH_YES);
}

static bool is_guarded(const shield *s, int32_t token)
{
    return s->is_markup[token] || tokenizer_is_control(s->words, token);
}

/* Appends the text from `*copied` through the character at `at`, and a mark. */
static void put_mark(const shield *s, key_text text, size_t at, size_t *copied, bytes *out)
{
    for (at++; at < text.length && (text.data[at] & 0xc0) == 0x80;)
        at++;
    bytes_append(out, text.data + *copied, at - *copied);
    bytes_append_text(out, s->mark);
    *copied = at;
}

/* Some templates make a tag of a schema's key. Plain names are left alone, since templates look them up. */
static bool makes_a_token(const shield *s, key_text key)
{
    size_t plain = 0, at = 0;
    while (plain < key.length && (isalnum((uint8_t)key.data[plain]) || key.data[plain] == '_'))
        plain++;
    if (plain == key.length)
        return false;
    char tag[WORD_BYTES_LIMIT];
    (void)snprintf(tag, sizeof tag, "<%s>", key.data);
    int32_t token = tokenizer_find_special(s->words, (key_text){tag, strlen(tag)}, &at, 0);
    return token >= 0 && at == 0 && is_guarded(s, token);
}

/* Appends `text` with a mark after the first character of each token, or nothing if there is none.
 * That includes a token which the text only begins, for whatever follows in the prompt may complete it. */
static void mark_text(const shield *s, key_text text, bool is_key, bytes *out)
{
    size_t copied = 0, trimmed = text.length - space_before(text.data, text.data + text.length, SIZE_MAX);
    if (is_key && makes_a_token(s, text))
        put_mark(s, text, 0, &copied, out);
    for (size_t at = 0; at < trimmed; at++) {
        int32_t token = tokenizer_find_special(s->words, text, &at, trimmed);
        if (at >= copied && at < text.length && (token < 0 ? !isalnum((uint8_t)text.data[at]) : is_guarded(s, token)))
            put_mark(s, text, at, &copied, out);
    }
    if (copied)
        bytes_append(out, text.data + copied, text.length - copied);
}

typedef enum origin { FROM_CLIENT, FROM_TOOL } origin;

static json_t *shield_value(const shield *s, json_t *value, origin from);

static json_t *shield_string(const shield *s, json_t *string)
{
    bytes marked = {0};
    mark_text(s, (key_text){json_string_value(string), json_string_length(string)}, false, &marked);
    json_t *result = marked.failed   ? NULL
                     : marked.length ? json_stringn_nocheck(marked.data, marked.length)
                                     : json_incref(string);
    bytes_free(&marked);
    return result;
}

/* JSON text, whose escapes may hide a token until it is parsed. */
static json_t *shield_arguments(const shield *s, json_t *given)
{
    json_t *text = shield_string(s, given);
    if (!text || !memchr(json_string_value(text), '\\', json_string_length(text)))
        return text;
    bool failed = false;
    json_t *parsed = json_parse_if_valid(json_string_value(text), json_string_length(text), &failed);
    json_t *marked = parsed ? shield_value(s, parsed, FROM_TOOL) : NULL;
    if (marked != parsed || failed) {
        bytes written = {0};
        json_write_spaced(&written, marked);
        json_decref(text);
        text = marked && !written.failed ? json_stringn_nocheck(written.data, written.length) : NULL;
        bytes_free(&written);
    }
    json_decref(parsed);
    json_decref(marked);
    return text;
}

static json_t *shield_field(const shield *s, const char *key, json_t *value, origin from)
{
    if (from != FROM_CLIENT)
        return !strcmp(key, "arguments") && json_is_string(value) ? shield_arguments(s, value)
                                                                  : shield_value(s, value, from);
    if (!strcmp(key, "tools") || !strcmp(key, "tool_calls"))
        return shield_value(s, value, FROM_TOOL);
    return !strcmp(key, "messages") ? shield_value(s, value, FROM_CLIENT) : json_incref(value);
}

/* Takes over `copy`, which is made at the first change. */
static json_t *copy_or_original(json_t *copy, json_t *original, bool ok)
{
    if (ok)
        return copy ? copy : json_incref(original);
    json_decref(copy);
    return NULL;
}

/* A copy of the fields before `stop`. */
static json_t *fields_before(json_t *object, const char *stop)
{
    json_t *copy = json_object();
    for (void *at = json_object_iter(object); json_object_iter_key(at) != stop; at = json_object_iter_next(object, at))
        if (json_object_set_nocheck(copy, json_object_iter_key(at), json_object_iter_value(at)))
            return copy_or_original(copy, NULL, false);
    return copy;
}

static json_t *shield_object(const shield *s, json_t *object, origin from)
{
    if (from == FROM_CLIENT && json_is_string(json_object_get(object, "role")) && chat_role_of(object) >= ROLE_TOOL)
        from = FROM_TOOL;
    json_t *copy = NULL, *value;
    const char *key;
    bool ok = true;
    json_object_foreach(object, key, value)
    {
        bytes marked_key = {0};
        if (from != FROM_CLIENT)
            mark_text(s, (key_text){key, strlen(key)}, true, &marked_key);
        json_t *marked = shield_field(s, key, value, from);
        if (ok && !copy && (marked != value || marked_key.length))
            ok = (copy = fields_before(object, key)) != NULL;
        ok = ok && !marked_key.failed &&
             !(copy && json_object_set_nocheck(copy, marked_key.length ? marked_key.data : key, marked));
        json_decref(marked);
        bytes_free(&marked_key);
    }
    return copy_or_original(copy, object, ok);
}

static json_t *shield_array(const shield *s, json_t *array, origin from)
{
    json_t *copy = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(array); i++) {
        json_t *item = json_array_get(array, i), *marked = shield_value(s, item, from);
        if (marked != item) {
            copy = copy ? copy : json_shallow_copy(array);
            ok = !json_array_set(copy, i, marked);
        }
        json_decref(marked);
    }
    return copy_or_original(copy, array, ok);
}

static json_t *shield_value(const shield *s, json_t *value, origin from)
{
    if (json_is_object(value))
        return shield_object(s, value, from);
    if (json_is_array(value))
        return shield_array(s, value, from);
    bool is_suspect = json_is_string(value) && from != FROM_CLIENT;
    return is_suspect ? shield_string(s, value) : json_incref(value);
}

json_t *shield_request(const shield *s, json_t *request)
{
    return shield_object(s, request, FROM_CLIENT);
}

void shield_remove_marks(const shield *s, bytes *prompt, bytes *places)
{
    size_t kept = 0;
    for (cursor c = {prompt->data, prompt->data + prompt->length, true}; c.at < c.end;) {
        const char *start = c.at;
        bool found = cursor_find(&c, s->mark) == MATCH_YES;
        memmove(prompt->data + kept, start, (size_t)(c.at - start));
        kept += (size_t)(c.at - start);
        c.at += found ? strlen(s->mark) : 0;
        if (found)
            bytes_append(places, &kept, sizeof kept);
    }
    bytes_truncate(prompt, kept);
}
